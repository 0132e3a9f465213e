//! Slows the senders whose transactions keep failing.
//!
//! A failed transaction needs no funds, yet stays on every disk for ever. Each adds its size to its
//! sender's debt, which successes and time pay off.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::charge;
use crate::{chain::head::Executed, ledger::Address};

/// A debt that slows nobody: about 500 simple transfers.
const TOLERATED_BYTES: usize = 256 << 10;
/// So that one mistaken file is soon forgiven.
const MOST_BYTES: usize = 2 * TOLERATED_BYTES;
const FORGIVEN_BYTES_PER_MS: usize = 16;
/// What a slowed sender may submit. It is more than is forgiven, so one that goes on failing stays
/// slowed.
const ALLOWED_BYTES_PER_MS: usize = 64;
const MOST_ALLOWED_BYTES: usize = 1_000 * ALLOWED_BYTES_PER_MS;
const MAX_DEBTORS: usize = 16_384;

#[derive(Default)]
pub(super) struct Failures {
    debts: HashMap<Address, usize>,
    /// What each slowed sender may still submit. A large transaction takes it below zero.
    slowed: BTreeMap<Address, isize>,
    updated_ms: u64,
}

impl Failures {
    pub fn on_commit(&mut self, executed: &Executed) {
        for (transaction, outcome) in executed.transactions.iter().zip(&executed.outcomes) {
            let sender = transaction.body().senders[0].address;
            let bytes = charge(transaction.as_bytes().len());
            if outcome.failure.is_some() {
                self.add_debt(sender, bytes);
            } else if let Some(debt) = self.debts.get_mut(&sender)
                // An empty one needs no funds either.
                && !transaction.body().operations.is_empty()
            {
                *debt = debt.saturating_sub(bytes);
            }
        }
    }

    fn add_debt(&mut self, sender: Address, bytes: usize) {
        if self.debts.len() >= MAX_DEBTORS && !self.debts.contains_key(&sender) {
            return;
        }
        let debt = self.debts.entry(sender).or_default();
        *debt = MOST_BYTES.min(*debt + bytes);
        if *debt > TOLERATED_BYTES {
            self.slowed.entry(sender).or_default();
        }
    }

    pub fn on_heartbeat(&mut self, now_ms: u64) {
        let passed_ms = now_ms.saturating_sub(self.updated_ms).min(60_000) as usize;
        self.updated_ms = now_ms;
        self.debts.retain(|_, debt| {
            *debt = debt.saturating_sub(passed_ms * FORGIVEN_BYTES_PER_MS);
            *debt > 0
        });
        self.slowed.retain(|sender, allowed| {
            *allowed += (passed_ms * ALLOWED_BYTES_PER_MS) as isize;
            *allowed = (MOST_ALLOWED_BYTES as isize).min(*allowed);
            // Well below the mark, so that a sender which is just at it is not let off at once.
            let debt = self.debts.get(sender).copied().unwrap_or(0);
            debt > TOLERATED_BYTES / 2
        });
    }

    pub fn on_accepted(&mut self, sender: &Address, bytes: usize) {
        if let Some(allowed) = self.slowed.get_mut(sender) {
            *allowed -= bytes as isize;
        }
    }

    /// The slowed senders, with what each may still submit.
    pub fn allowances(&self) -> BTreeMap<Address, usize> {
        let slowed = self.slowed.iter();
        slowed
            .map(|(sender, allowed)| (*sender, usize::try_from(*allowed).unwrap_or(0)))
            .collect()
    }
}
