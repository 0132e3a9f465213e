//! Reads queues, customers, names and holds, each answer worked out again from proved entries.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Serialize, de::IgnoredAny};

use super::{Answer, Client, Error, Node, ensure_honest, error::lie, lock};
use crate::{
    api::{
        SettlementReply,
        queries::{
            GetCustomer, GetDirectory, GetHolds, GetPayments, GetQueue, MAX_LISTED, Query,
            QueryReply,
        },
        requests::GetSettlement,
    },
    chain::Height,
    ledger::{
        Address, AssetCode, Customer, Directory, IncomingHolds, Operation, PaymentId, Queue,
        QueuedPayment, ReadError, Reader, Reason,
    },
};

/// How often a long list is read from its start, because the place that was reached has left it.
const MAX_RESTARTS: usize = 4;

/// Something that the state held after a certified block.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Proved<T> {
    pub height: Height,
    pub time_ms: u64,
    pub value: T,
}

impl Client {
    /// The protocol version of the next block.
    pub async fn protocol_version(&self) -> Result<u32, Error> {
        Ok(self.governance().await?.governance.protocol_version)
    }

    /// Whether the network has queues, servicers, names and sealed texts.
    pub(crate) async fn has_version_2(&self) -> Result<bool, Error> {
        // It never falls, so a header that says so saves the question.
        let is_known = lock(&self.0.progress).newest().protocol_version >= 2;
        Ok(is_known || self.protocol_version().await? >= 2)
    }

    /// Names the cure, if the network is still under version 1.
    pub(crate) async fn require_version_2(&self) -> Result<(), Error> {
        if self.has_version_2().await? {
            return Ok(());
        }
        Err(Error::Refused {
            reason: Reason::Malformed,
            message:
                "this needs protocol version 2, and the network is under version 1; once every \
                      node is upgraded, the members pass 'quorate gov propose upgrade 2'"
                    .into(),
        })
    }

    pub(crate) async fn require_version_of(&self, operations: &[Operation]) -> Result<(), Error> {
        if operations.iter().any(|one| one.protocol_version() > 1) {
            self.require_version_2().await?;
        }
        Ok(())
    }

    /// An account's line, its servicer and its sealing key.
    pub async fn customer(&self, address: Address) -> Result<Proved<Customer>, Error> {
        self.query(GetCustomer::new(address)).await
    }

    /// The names and BICs that the members have given to accounts.
    pub async fn directory(&self) -> Result<Proved<Directory>, Error> {
        self.query(GetDirectory::new()).await
    }

    /// As [`Self::directory`], with `None` under protocol version 1.
    pub async fn directory_or_none(&self) -> Result<Option<Directory>, Error> {
        if !self.has_version_2().await? {
            return Ok(None);
        }
        Ok(Some(self.directory().await?.value))
    }

    /// Each of these queued payments, or `None` with proof that nothing was queued under its id.
    pub async fn payments(
        &self,
        ids: &[PaymentId],
    ) -> Result<Vec<Proved<Option<QueuedPayment>>>, Error> {
        let pages: Vec<_> = ids
            .chunks(MAX_LISTED)
            .map(|page| self.query(GetPayments::new(page.into())))
            .collect();
        let pages: Vec<_> = stream::iter(pages).buffered(2).try_collect().await?;
        let mut payments = Vec::new();
        for Proved {
            height,
            time_ms,
            value,
        } in pages
        {
            payments.extend(value.into_iter().map(|value| Proved {
                height,
                time_ms,
                value,
            }));
        }
        Ok(payments)
    }

    /// The first `limit` payments of a queue. A long one is read in parts, and its front may have
    /// settled by the time that its end is read. The rest of the answer is as of the first part.
    pub async fn queue(
        &self,
        payer: Address,
        asset: AssetCode,
        limit: usize,
    ) -> Result<Proved<Queue>, Error> {
        let page = |after, limit| GetQueue::new(payer, asset, after, limit);
        self.list(
            limit,
            page,
            |queue: &mut Queue| &mut queue.payments,
            |last| last.id,
        )
        .await
    }

    /// The first `limit` open holds in an account's favour. Those from before protocol version 2 are
    /// listed only with their payers.
    pub async fn holds_for(
        &self,
        payee: Address,
        limit: usize,
    ) -> Result<Proved<IncomingHolds>, Error> {
        let page = |after, limit| GetHolds::new(payee, after, limit);
        self.list(
            limit,
            page,
            |all: &mut IncomingHolds| &mut all.holds,
            |last| (last.payer, last.hold.id),
        )
        .await
    }

    /// What a node finds that could settle now. With an address it gives what waits in that account's
    /// favour instead. **None of this is proved**, but the ledger checks whatever is made of it.
    pub async fn settlement(&self, address: Option<Address>) -> Result<SettlementReply, Error> {
        self.require_version_2().await?;
        let min_height = self.min_height();
        self.ask(|node| {
            node.call(
                "get_settlement",
                GetSettlement {
                    address,
                    min_height,
                },
            )
        })
        .await
    }

    async fn list<Q: Query<Answer = Option<L>>, L, T, C>(
        &self,
        limit: usize,
        page: impl Fn(Option<C>, usize) -> Q,
        items: impl Fn(&mut L) -> &mut Vec<T>,
        cursor: impl Fn(&T) -> C,
    ) -> Result<Proved<L>, Error> {
        'restart: for _ in 0..MAX_RESTARTS {
            let Proved {
                height,
                time_ms,
                value,
            } = self.query(page(None, limit.min(MAX_LISTED))).await?;
            let Some(mut value) = value else { continue };
            let all = items(&mut value);
            let mut is_page_full = all.len() == MAX_LISTED;
            while is_page_full && all.len() < limit {
                let next = page(all.last().map(&cursor), MAX_LISTED.min(limit - all.len()));
                let Some(mut more) = self.query(next).await?.value else {
                    continue 'restart;
                };
                is_page_full = items(&mut more).len() == MAX_LISTED;
                all.append(items(&mut more));
            }
            return Ok(Proved {
                height,
                time_ms,
                value,
            });
        }
        Err(Error::Invalid(
            "the list changes faster than it can be read; ask for fewer".into(),
        ))
    }

    async fn query<Q: Query>(&self, query: Q) -> Result<Proved<Q::Answer>, Error> {
        self.require_version_2().await?;
        self.ask(|node| self.query_at(node, query.clone())).await
    }

    async fn query_at<Q: Query>(&self, node: &Node, mut query: Q) -> Answer<Proved<Q::Answer>> {
        let floor = self.min_height();
        let (min_height, wants_proof) = query.options();
        (*min_height, *wants_proof) = (floor, true);
        let reply: QueryReply<IgnoredAny> = node.call(Q::METHOD, query.clone()).await?;
        let witness = reply.proof.ok_or_else(|| lie("it withheld a proof"))?;
        let header = &witness.block.header;
        ensure_honest(
            Some(header.height) >= floor,
            "it passed off old state as newer",
        )?;
        self.verify_certified(node, &witness.block).await?;

        let entries: HashMap<_, _> = witness.entries.iter().map(|one| (one.path, one)).collect();
        let value = query.answer(&mut Reader::new(|path| {
            let unproved = || ReadError("an entry is not proved".into());
            let entry = entries.get(&path).ok_or_else(unproved)?;
            let value = (!entry.value.is_empty()).then_some(&entry.value[..]);
            if !entry.state.proves(&header.state_root, &path, value) {
                return Err(unproved());
            }
            Ok(value.map(<[u8]>::to_vec))
        }));
        Ok(Proved {
            height: header.height,
            time_ms: header.time_ms,
            value: value.map_err(|_| lie("the entries that it gave do not prove its answer"))?,
        })
    }
}
