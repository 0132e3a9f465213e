//! Stored blocks that calls have opened, and the cache that lets calls share them.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use serde_json::value::RawValue;

use super::{Answer, Fault};
use crate::{
    api::{Entry, RawEntry},
    chain::{Height, Signed, result_leaf},
    crypto::{Hash, Recent, merkle::Levels},
    encoding::encode,
    ledger::{Outcome, Transaction},
    storage::Stored,
};

/// A call opens no more blocks once it has read this much.
pub(super) const READ_BYTES: usize = 16 << 20;

/// A stored block, decoded as far as calls have needed it.
pub(super) struct Opened {
    pub stored: Stored,
    chain_id: Hash,
    results: OnceLock<Levels>,
}

impl Opened {
    pub fn new(stored: Stored, chain_id: Hash) -> Self {
        Self {
            stored,
            chain_id,
            results: OnceLock::new(),
        }
    }

    pub fn transaction(&self, index: usize) -> Answer<(Transaction, &Outcome)> {
        let Stored {
            block, outcomes, ..
        } = &self.stored;
        let decode =
            |bytes: &bytes::Bytes| Transaction::from_bytes(&self.chain_id, bytes.clone()).ok();
        (block
            .transactions
            .get(index)
            .and_then(decode)
            .zip(outcomes.get(index)))
        .ok_or_else(|| {
            Fault::Read(format!(
                "transaction {index} of block {} is damaged",
                block.header.height
            ))
        })
    }

    pub fn entry(&self, index: usize) -> Answer<Entry> {
        let (transaction, outcome) = self.transaction(index)?;
        let entry = Entry::in_block(
            transaction.hash(),
            self.stored.block.header.height,
            outcome.failure,
        );
        Ok(Entry {
            outcome: Some(outcome.clone()),
            ..with_content(entry, &transaction)
        }
        .with_queued())
    }

    pub fn raw_entry(&self, index: usize) -> Answer<RawEntry> {
        let (transaction, outcome) = self.transaction(index)?;
        Ok(RawEntry {
            hash: transaction.hash(),
            transaction_bytes: transaction.bytes().clone(),
            outcome_bytes: encode(outcome).into(),
        })
    }

    /// About what the whole block takes as JSON.
    pub fn json_bytes(&self) -> usize {
        let outcomes = self.stored.outcomes.iter();
        let items: usize = outcomes.map(|outcome| 2 + outcome.movements.len()).sum();
        2 * self.stored.block.size() + 256 * items
    }

    /// Its Merkle list of results.
    pub fn results(&self) -> Answer<&Levels> {
        if let Some(results) = self.results.get() {
            return Ok(results);
        }
        let leaf = |index| {
            self.transaction(index)
                .map(|(t, outcome)| result_leaf(&t.hash(), outcome))
        };
        let leaves = (0..self.stored.outcomes.len())
            .map(leaf)
            .collect::<Answer<_>>()?;
        Ok(self.results.get_or_init(|| Levels::new(leaves)))
    }
}

pub(super) fn with_content(entry: Entry, transaction: &Transaction) -> Entry {
    let signatures = transaction
        .signatures()
        .iter()
        .map(|&(key, signature)| Signed { key, signature });
    Entry {
        transaction: Some(transaction.body().clone()),
        signatures: Some(signatures.collect()),
        ..entry
    }
}

/// How a reply gives a block's transactions.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Form {
    Omitted,
    Decoded,
    Raw,
}

impl Form {
    pub fn requested(transactions: bool, raw: bool) -> Self {
        match (transactions, raw) {
            (false, _) => Self::Omitted,
            (true, false) => Self::Decoded,
            (true, true) => Self::Raw,
        }
    }
}

/// The last few blocks that were read, and the last few that subscribers got, who mostly want the
/// same.
pub(super) struct Cache {
    pub opened: Mutex<Recent<Height, Arc<Opened>>>,
    pub notifications: Mutex<Recent<(Height, Form), Arc<RawValue>>>,
    /// Whole blocks are made into replies one at a time, which leaves a reader for payers' proofs.
    pub whole: tokio::sync::Mutex<()>,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            opened: Recent::new(8).into(),
            notifications: Recent::new(4).into(),
            whole: Default::default(),
        }
    }
}

pub(super) fn lock<T>(cache: &Mutex<T>) -> MutexGuard<'_, T> {
    cache.lock().unwrap_or_else(PoisonError::into_inner)
}
