//! Turns what a node says of transactions into what it can prove of them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

use super::{Answer, Client, Error, Node, Problem, error::lie, expect, lock, node::quoted};
use crate::{
    api::{Entry, MAX_BATCH, ReceiptReply, Standing, requests},
    chain::{Height, Receipt},
    crypto::{Hash, Recent},
    ledger::{Body, Operation, Outcome, Reason, Sender},
};

/// From this many transactions in one block, the whole block is cheaper than their receipts.
const WORTH_A_BLOCK: usize = 8;

type ProvedBlock = HashMap<Hash, Entry>;

/// The last few verified blocks, since neighbouring batches share them.
pub(super) struct BlockCache(Mutex<Recent<Height, Arc<OnceCell<ProvedBlock>>>>);

impl Default for BlockCache {
    fn default() -> Self {
        Self(Mutex::new(Recent::new(8)))
    }
}

impl BlockCache {
    fn slot(&self, height: Height) -> Arc<OnceCell<ProvedBlock>> {
        let mut recent = lock(&self.0);
        let slot = recent.get(&height).cloned().unwrap_or_default();
        recent.insert(height, slot.clone());
        slot
    }
}

/// The entry of a transaction that is proved to be in a block.
pub(super) fn settled(hash: Hash, height: Height, body: Body, outcome: Outcome) -> Entry {
    let entry = Entry::in_block(hash, height, outcome.failure);
    Entry {
        transaction: Some(body),
        outcome: Some(outcome),
        ..entry
    }
}

/// A node's word, with nothing left in it that would need a proof.
pub(super) fn hearsay(hash: Hash, told: &Entry) -> Entry {
    let status = if told.is_in_block() {
        Standing::Unknown
    } else {
        told.status
    };
    Entry {
        reason: told.reason,
        message: told.message.as_deref().map(quoted),
        ..Entry::new(Some(hash), status)
    }
}

impl Entry {
    /// The entry of a transaction whose nonce `other` is proved to have spent.
    pub(crate) fn superseded(hash: Hash, other: Self) -> Self {
        let spent_by = Some(Box::new(other));
        Self {
            is_final: true,
            spent_by,
            ..Self::rejected(Some(hash), Reason::NonceUsed)
        }
    }

    /// Whether it committed exactly these operations.
    pub(crate) fn did(&self, operations: &[Operation]) -> bool {
        let is_same = self
            .transaction
            .as_ref()
            .is_some_and(|body| body.operations == operations);
        is_same && self.status == Standing::Committed
    }

    pub(crate) fn is_in_block(&self) -> bool {
        matches!(self.status, Standing::Committed | Standing::Failed)
    }

    pub(super) fn agrees_with(&self, told: &Self) -> bool {
        let gist = |entry: &Self| {
            (
                entry.hash,
                entry.status,
                entry.height,
                entry.reason,
                entry.operation,
            )
        };
        gist(self) == gist(told)
    }

    pub(super) fn spends(&self, sender: &Sender) -> bool {
        self.transaction
            .as_ref()
            .is_some_and(|body| body.senders.contains(sender))
    }
}

impl Client {
    /// What became of a transaction. `committed` and `failed` are proved; any other status is some
    /// node's word, and never final.
    pub async fn transaction(&self, hash: Hash) -> Result<Entry, Error> {
        let heard = &Mutex::new(Entry::new(Some(hash), Standing::Unknown));
        let proved = self.find(|node| async move {
            let request = requests::GetTransaction {
                hash: Some(hash),
                sender: None,
                nonce: None,
            };
            let told: Entry = node.call("get_transaction", request).await?;
            let is_it = told
                .transaction
                .as_ref()
                .is_none_or(|body| body.hash(&self.chain_id()) == hash);
            expect(
                is_it && told.hash.is_none_or(|other| other == hash),
                "it gave another transaction",
            )?;
            if told.is_in_block() {
                return self.prove_one(node, &told).await;
            }
            if told.status != Standing::Unknown {
                *lock(heard) = Entry {
                    transaction: told.transaction.clone(),
                    ..hearsay(hash, &told)
                };
            }
            Err(Problem::NotFound("the transaction is in no block".into()))
        });
        Ok(proved.await?.unwrap_or_else(|| lock(heard).clone()))
    }

    /// The transaction that spent a nonce, or `None` with proof that none had.
    pub async fn spent_by(&self, sender: Sender) -> Result<Option<Entry>, Error> {
        self.ask(|node| async move {
            if !self.nonce_at(node, sender).await?.spent {
                return Ok(None);
            }
            let spender = self.spenders_at(node, &[sender]).await?.pop().flatten();
            spender
                .ok_or_else(|| lie("it hides the transaction that spent a nonce"))
                .map(Some)
        })
        .await
    }

    /// As [`Self::spent_by`] for many, except that `None` is not proved. It need not be, where the next
    /// step is to spend the nonce.
    pub(crate) async fn spenders(&self, senders: &[Sender]) -> Result<Vec<Option<Entry>>, Error> {
        self.ask(|node| self.spenders_at(node, senders)).await
    }

    async fn spenders_at(&self, node: &Node, senders: &[Sender]) -> Answer<Vec<Option<Entry>>> {
        let request = |s: &Sender| requests::GetTransaction {
            hash: None,
            sender: Some(s.address),
            nonce: Some(s.nonce),
        };
        let mut told: Vec<Entry> = Vec::new();
        for page in senders.chunks(MAX_BATCH) {
            told.extend(
                node.call_each("get_transaction", page.iter().map(request).collect())
                    .await?,
            );
        }
        let claims: Vec<_> = told
            .iter()
            .map(|entry| entry.is_in_block().then_some(entry))
            .collect();
        let proved = self.prove(node, &claims).await?;
        let fit = proved
            .iter()
            .zip(senders)
            .all(|(entry, sender)| entry.as_ref().is_none_or(|e| e.spends(sender)));
        expect(
            fit,
            "it blamed a nonce on a transaction that did not spend it",
        )?;
        Ok(proved)
    }

    /// Has a node prove each claim that a transaction is in a block. The results keep their places.
    pub(super) async fn prove(
        &self,
        node: &Node,
        claims: &[Option<&Entry>],
    ) -> Answer<Vec<Option<Entry>>> {
        let mut by_height = BTreeMap::<_, Vec<_>>::new();
        for (index, claim) in claims.iter().enumerate() {
            if let Some(claim) = claim {
                by_height
                    .entry(claim.height)
                    .or_default()
                    .push((index, *claim));
            }
        }
        let jobs: Vec<_> = by_height
            .into_iter()
            .map(|(height, claims)| self.prove_at(node, height, claims))
            .collect();
        let mut proved = vec![None; claims.len()];
        for (index, entry) in stream::iter(jobs).buffer_unordered(4).try_concat().await? {
            proved[index] = Some(entry);
        }
        Ok(proved)
    }

    async fn prove_at(
        &self,
        node: &Node,
        height: Option<Height>,
        claims: Vec<(usize, &Entry)>,
    ) -> Answer<Vec<(usize, Entry)>> {
        let mut proved = Vec::new();
        let Some(height) = height.filter(|_| claims.len() >= WORTH_A_BLOCK) else {
            for (index, claim) in claims {
                proved.push((index, self.prove_one(node, claim).await?));
            }
            return Ok(proved);
        };
        let slot = self.0.blocks.slot(height);
        let block = slot.get_or_try_init(|| async {
            let entries = self
                .block_at(node, Some(height), true)
                .await
                .map_err(unproved)?
                .transactions;
            let keyed = |entry: Entry| {
                Some((
                    entry.hash?,
                    Entry {
                        signatures: None,
                        ..entry
                    },
                ))
            };
            Ok::<_, Problem>(entries.into_iter().filter_map(keyed).collect())
        });
        let block = block.await?;
        for (index, claim) in claims {
            let entry = claim
                .hash
                .and_then(|hash| block.get(&hash))
                .filter(|entry| entry.agrees_with(claim));
            proved.push((index, entry.ok_or_else(misreported)?.clone()));
        }
        Ok(proved)
    }

    async fn prove_one(&self, node: &Node, claim: &Entry) -> Answer<Entry> {
        let hash = claim.hash.ok_or_else(misreported)?;
        let inclusion = self
            .receipt_at(node, hash, None)
            .await
            .map_err(unproved)?
            .inclusion;
        let entry = settled(
            hash,
            inclusion.header.height,
            inclusion.transaction,
            inclusion.outcome,
        );
        if entry.agrees_with(claim) {
            Ok(entry)
        } else {
            Err(misreported())
        }
    }

    /// Checks the inclusion, and leaves the file's label and links to whoever keeps the receipt.
    pub(super) async fn receipt_at(
        &self,
        node: &Node,
        hash: Hash,
        checkpoint_height: Option<Height>,
    ) -> Answer<Receipt> {
        let ReceiptReply { receipt } = node
            .call(
                "get_receipt",
                requests::GetReceipt {
                    hash,
                    checkpoint_height,
                },
            )
            .await?;
        expect(
            receipt.inclusion.hash == hash,
            "it gave the receipt of another transaction",
        )?;
        receipt
            .inclusion
            .verify(&self.chain_id(), &receipt.anchor.block.header)?;
        self.accept(node, &receipt.anchor.block).await?;
        Ok(receipt)
    }
}

fn misreported() -> Problem {
    lie("the outcome that it reported is not the one in the chain")
}

fn unproved(problem: Problem) -> Problem {
    match problem {
        Problem::NotFound(_) => {
            lie("it says that a transaction is in a block, and cannot prove it")
        }
        other => other,
    }
}
