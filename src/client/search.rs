//! Searches an account's latest movements, and proves the transactions that it finds.

use std::time::Duration;

use tokio::time::timeout;

use super::{
    Client, Error, Problem,
    error::lie,
    pages::{History, Proof, proofs},
};
use crate::{
    api::MovementReply,
    crypto::Hash,
    ledger::{Address, Body},
};

/// What a node gets for each movement of a search, beyond the client's timeout.
const TIME_PER_MOVEMENT: Duration = Duration::from_millis(5);

/// A transaction that is proved to have committed.
pub(crate) struct Found {
    pub hash: Hash,
    pub time_ms: u64,
    pub body: Body,
}

pub(crate) struct Search {
    pub found: Vec<Found>,
    /// The time of the first movement that was looked at, if there are earlier ones.
    pub cut_at_ms: Option<u64>,
}

impl Client {
    /// Gives `choose` those of the last `limit` movements that `is_relevant` accepts, oldest first,
    /// and proves the transactions that it names. **What the node leaves out is not found**: to
    /// prove every movement would cost a hundred times as much.
    pub(crate) async fn search_movements(
        &self,
        address: Address,
        limit: u64,
        is_relevant: impl Fn(&MovementReply) -> bool,
        choose: impl Fn(&[MovementReply]) -> Vec<Hash>,
    ) -> Result<Search, Error> {
        let (is_relevant, choose) = (&is_relevant, &choose);
        self.ask(|node| async move {
            let reply = self.account_at(node, address).await?;
            let total = reply.account.map_or(0, |account| account.movements);
            let proof = reply.proof.ok_or_else(|| lie("it withheld a proof"))?;
            let header = &proof.block.header;
            let history = History {
                node,
                address,
                header,
            };
            let (mut relevant, mut first_ms) = (Vec::new(), None);
            let note = |movement: MovementReply| {
                first_ms.get_or_insert(movement.time_ms);
                if is_relevant(&movement) {
                    relevant.push(movement);
                }
                true
            };
            // A node chooses the size of its pages, so it could otherwise take days.
            let allowed = self.0.timeout + TIME_PER_MOVEMENT.mul_f64(total.min(limit) as f64);
            let walk = history.walk(total.saturating_sub(limit)..total, note);
            let too_slow = |_| Problem::Unavailable("is too slow in listing movements".into());
            timeout(allowed, walk).await.map_err(too_slow)??;

            let mut found = Vec::new();
            let mut hashes = &choose(&relevant)[..];
            while !hashes.is_empty() {
                let page = proofs(node, hashes, header.height).await?;
                hashes = &hashes[page.len()..];
                for proof in page {
                    // An operation from a later release is nothing that this one looks for.
                    let Proof::Readable(inclusion) = proof else {
                        continue;
                    };
                    inclusion.verify(&self.chain_id(), header)?;
                    if inclusion.outcome.failure.is_none() {
                        found.push(Found {
                            hash: inclusion.hash,
                            time_ms: inclusion.header.time_ms,
                            body: inclusion.transaction,
                        });
                    }
                }
            }
            Ok(Search {
                found,
                cut_at_ms: first_ms.filter(|_| total > limit),
            })
        })
        .await
    }
}
