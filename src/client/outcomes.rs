//! Turns what a node says of transactions into what it can prove of them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

use super::{
    Answer, Client, Error, Node, Problem, ensure_honest,
    error::lie,
    lock,
    report::{Code, Report},
};
use crate::{
    api::{Entry, MAX_BATCH, RawEntry, ReceiptReply, Standing, requests},
    chain::{Height, Receipt},
    crypto::{Hash, Recent},
    ledger::{Body, Sender},
};

/// From this many transactions in one block, the whole block is cheaper than their receipts.
const MIN_CLAIMS_FOR_A_BLOCK: usize = 8;

/// A verified block, whose transactions are decoded only when they are asked for.
struct ProvedBlock {
    time_ms: u64,
    entries: HashMap<Hash, RawEntry>,
}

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

impl Client {
    /// What became of a transaction. `committed` and `failed` are proved; any other status is some
    /// node's word, and never final.
    pub async fn transaction(&self, hash: Hash) -> Result<Entry, Error> {
        let unproved = &Mutex::new(Entry::new(Some(hash), Standing::Unknown));
        let proved = self.find(|node| async move {
            let request = requests::GetTransaction {
                hash: Some(hash),
                sender: None,
                nonce: None,
            };
            let report: Report = node.call("get_transaction", request).await?;
            let body = report.body();
            let is_it = |body: &Body| body.hash(&self.chain_id()) == hash;
            ensure_honest(
                body.as_ref().is_none_or(is_it) && report.hash.is_none_or(|other| other == hash),
                "it gave another transaction",
            )?;
            if report.claims_a_block() {
                return self.prove_by_receipt(node, &report).await;
            }
            if report.status != Code::Known(Standing::Unknown) {
                *lock(unproved) = Entry {
                    transaction: body,
                    ..report.unproved_entry(hash)
                };
            }
            Err(Problem::NotFound("the transaction is in no block".into()))
        });
        Ok(proved.await?.unwrap_or_else(|| lock(unproved).clone()))
    }

    /// The transaction that spent a nonce, or `None` with proof that none had.
    pub async fn spent_by(&self, sender: Sender) -> Result<Option<Entry>, Error> {
        Ok(self.spent_by_as_of(sender).await?.0)
    }

    /// As [`Self::spent_by`], with the height of the state that says so.
    pub(crate) async fn spent_by_as_of(
        &self,
        sender: Sender,
    ) -> Result<(Option<Entry>, Height), Error> {
        self.ask(|node| async move {
            let nonce = self.nonce_at(node, sender).await?;
            if !nonce.spent {
                return Ok((None, nonce.height));
            }
            let spender = self.spenders_at(node, &[sender]).await?.pop().flatten();
            ensure_honest(
                spender.is_some(),
                "it hides the transaction that spent a nonce",
            )?;
            Ok((spender, nonce.height))
        })
        .await
    }

    /// As [`Self::spent_by`] for many, except that `None` is not proved. It need not be, where the
    /// next step is to spend the nonce.
    pub(crate) async fn spenders(&self, senders: &[Sender]) -> Result<Vec<Option<Entry>>, Error> {
        self.ask(|node| async move {
            node.wait_for_height(self.min_height()).await?;
            self.spenders_at(node, senders).await
        })
        .await
    }

    async fn spenders_at(&self, node: &Node, senders: &[Sender]) -> Answer<Vec<Option<Entry>>> {
        let request = |s: &Sender| requests::GetTransaction {
            hash: None,
            sender: Some(s.address),
            nonce: Some(s.nonce),
        };
        let mut reports: Vec<Report> = Vec::new();
        for page in senders.chunks(MAX_BATCH) {
            reports.extend(
                node.call_each("get_transaction", page.iter().map(request).collect())
                    .await?,
            );
        }
        let claims: Vec<_> = reports
            .iter()
            .map(|report| report.claims_a_block().then_some(report))
            .collect();
        let proved = self.prove(node, &claims).await?;
        let fit = proved
            .iter()
            .zip(senders)
            .all(|(entry, sender)| entry.as_ref().is_none_or(|e| e.spends(sender)));
        ensure_honest(
            fit,
            "it blamed a nonce on a transaction that did not spend it",
        )?;
        Ok(proved)
    }

    /// Has a node prove each claim that a transaction is in a block. The results keep their places.
    pub(super) async fn prove(
        &self,
        node: &Node,
        claims: &[Option<&Report>],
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
        claims: Vec<(usize, &Report)>,
    ) -> Answer<Vec<(usize, Entry)>> {
        let wants_block = height.is_some() && claims.len() >= MIN_CLAIMS_FOR_A_BLOCK;
        let mut proved = Vec::new();
        for (index, claim) in claims {
            let entry = if wants_block {
                self.prove_by_block(node, claim).await?
            } else {
                self.prove_by_receipt(node, claim).await?
            };
            proved.push((index, entry));
        }
        Ok(proved)
    }

    async fn prove_by_receipt(&self, node: &Node, claim: &Report) -> Answer<Entry> {
        let hash = claim.hash.ok_or_else(misreported)?;
        let inclusion = match self.receipt_at(node, hash, None).await {
            // A receipt spells its operations and its reason out, and a block need not.
            Err(Problem::Unreadable(_)) => return self.prove_by_block(node, claim).await,
            receipt => receipt.map_err(absence_is_a_lie)?.inclusion,
        };
        let height = inclusion.header.height;
        let entry = Entry::proved(hash, height, inclusion.transaction, inclusion.outcome);
        if_as_claimed(entry, claim)
    }

    async fn prove_by_block(&self, node: &Node, claim: &Report) -> Answer<Entry> {
        let (hash, height) = claim.hash.zip(claim.height).ok_or_else(misreported)?;
        let (entry, _) = self.entry_in_block(node, height, hash).await?;
        if_as_claimed(entry, claim)
    }

    /// A transaction that the node has placed at this height, with its block's time.
    pub(super) async fn entry_in_block(
        &self,
        node: &Node,
        height: Height,
        hash: Hash,
    ) -> Answer<(Entry, u64)> {
        let slot = self.0.blocks.slot(height);
        let block = slot.get_or_try_init(|| async {
            let block = self.block_at(node, Some(height)).await;
            let block = block.map_err(absence_is_a_lie)?;
            let entries = block.transactions.into_iter().map(|raw| (raw.hash, raw));
            Ok::<_, Problem>(ProvedBlock {
                time_ms: block.header.time_ms,
                entries: entries.collect(),
            })
        });
        let block = block.await?;
        let raw = block.entries.get(&hash).ok_or_else(misreported)?;
        // A receipt has no signatures, and the entry must not depend on how it was proved.
        let entry = Entry {
            signatures: None,
            ..Entry::decode(&self.chain_id(), height, raw)
        };
        Ok((entry, block.time_ms))
    }

    /// Checks the inclusion, and leaves the file's label and links to whoever keeps the receipt.
    pub(super) async fn receipt_at(
        &self,
        node: &Node,
        hash: Hash,
        checkpoint_height: Option<Height>,
    ) -> Answer<Receipt> {
        let floor = self.min_height();
        let ReceiptReply { receipt } = node
            .call(
                "get_receipt",
                requests::GetReceipt {
                    hash,
                    checkpoint_height,
                },
            )
            .await?;
        ensure_honest(
            receipt.inclusion.hash == hash,
            "it gave the receipt of another transaction",
        )?;
        receipt
            .inclusion
            .verify(&self.chain_id(), &receipt.anchor.block.header)?;
        self.verify_anchor(node, &receipt.anchor.block, floor)
            .await?;
        Ok(receipt)
    }
}

fn misreported() -> Problem {
    lie("the outcome that it reported is not the one in the chain")
}

fn if_as_claimed(proved: Entry, claim: &Report) -> Answer<Entry> {
    if claim.agrees_with(&proved) {
        Ok(proved)
    } else {
        Err(misreported())
    }
}

fn absence_is_a_lie(problem: Problem) -> Problem {
    match problem {
        Problem::NotFound(_) => {
            lie("it says that a transaction is in a block, and cannot prove it")
        }
        other => other,
    }
}
