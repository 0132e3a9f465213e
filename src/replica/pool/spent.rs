//! Remembers the nonces that the latest blocks spent.
//!
//! Under load the head often moves while the intake checks a transaction. Unless those blocks
//! changed who may send, only a spent nonce can have made it invalid, so its accounts need not be
//! read again.

use std::collections::VecDeque;

use foldhash::HashSet;

use crate::{
    chain::head::Executed,
    ledger::{Sender, Transaction},
};

const REMEMBERED_BLOCKS: usize = 3;

/// Newest first, back to the last block that changed who may send.
#[derive(Default)]
pub(super) struct SpentNonces(VecDeque<HashSet<Sender>>);

impl SpentNonces {
    pub fn on_commit(&mut self, executed: &Executed) {
        let changes = &executed.changes;
        if changes.is_any_line_changed || !changes.authority.is_empty() {
            return self.0.clear();
        }
        let mut spent = HashSet::default();
        spent.reserve(executed.transactions.len());
        spent.extend(executed.transactions.iter().flat_map(|t| &t.body().senders));
        self.0.truncate(REMEMBERED_BLOCKS - 1);
        self.0.push_front(spent);
    }

    /// Whether a transaction that was valid so many blocks ago surely still is, its expiry aside.
    pub fn leave_valid(&self, transaction: &Transaction, blocks: usize) -> bool {
        let senders = &transaction.body().senders;
        let spares_it = |spent: &HashSet<Sender>| !senders.iter().any(|one| spent.contains(one));
        blocks <= self.0.len() && self.0.iter().take(blocks).all(spares_it)
    }
}
