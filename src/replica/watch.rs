//! Holds the primary to the oldest transactions in the pool.
//!
//! Other blocks reset nothing, so a primary that censors or drips loses its seat. Halfway to that, the
//! watched transactions go straight to every validator, and a primary puts those first; the n batches
//! fit in one block, so overload under an honest primary changes no view.

use super::{Message, Outgoing, Replica};
use crate::ledger::{Load, MAX_LIFETIME_MS};

pub(super) struct Watch {
    /// Places in the pool, in order, each with the time at which it became watched.
    watched: Vec<(u64, u64)>,
    /// The earliest of those times.
    earliest_ms: Option<u64>,
    /// Whether the pool holds more than is watched, so that an arrival changes nothing.
    is_full: bool,
    is_stale: bool,
    took_over_ms: u64,
    forwarded_ms: u64,
}

impl Watch {
    pub fn new(now_ms: u64) -> Self {
        Self {
            watched: Vec::new(),
            earliest_ms: None,
            is_full: false,
            is_stale: false,
            took_over_ms: now_ms,
            forwarded_ms: 0,
        }
    }

    /// A new primary gets the full time for every transaction.
    pub fn took_over(&mut self, now_ms: u64) {
        self.took_over_ms = now_ms;
    }

    pub fn on_arrival(&mut self) {
        self.is_stale |= !self.is_full;
    }

    pub fn on_removal(&mut self) {
        self.is_stale = true;
    }

    /// Since when this primary has kept a watched transaction waiting.
    pub fn since_ms(&self) -> Option<u64> {
        self.earliest_ms.map(|earliest_ms| earliest_ms.max(self.took_over_ms))
    }
}

impl Replica {
    /// One validator's share of a block.
    pub(super) fn watch_limit(&self) -> Load {
        self.head.params().block_limit().share(self.head.validators.len())
    }

    pub(super) fn refresh_watch(&mut self) {
        if !std::mem::take(&mut self.watch.is_stale) {
            return;
        }
        // An honest primary's clock may find a transaction near either end of its life invalid.
        let (time_ms, margin_ms) = (self.ledger_time_ms(), 2 * self.head.params().max_clock_drift_ms);
        let safe = time_ms.saturating_add(margin_ms)..time_ms.saturating_add(MAX_LIFETIME_MS - margin_ms);
        let (limit, mut load) = (self.watch_limit(), Load::default());
        let before = std::mem::take(&mut self.watch.watched);
        self.watch.is_full = false;
        for (place, pooled) in
            self.pool.iter().filter(|(_, p)| safe.contains(&p.transaction.body().expires_at_ms))
        {
            load = load + pooled.transaction.load();
            if !load.fits(limit) && !self.watch.watched.is_empty() {
                self.watch.is_full = true;
                break;
            }
            let known = before.binary_search_by_key(&place, |(place, _)| *place);
            self.watch.watched.push((place, known.map_or(self.now.steady_ms, |index| before[index].1)));
        }
        self.watch.earliest_ms = self.watch.watched.iter().map(|(_, since_ms)| *since_ms).min();
    }

    pub(super) fn forward_deadline_ms(&self) -> Option<u64> {
        Some(self.watch.since_ms()?.max(self.watch.forwarded_ms) + self.timeout_ms() / 2)
    }

    pub(super) fn forward_overdue(&mut self) {
        self.refresh_watch();
        if self.forward_deadline_ms().is_none_or(|deadline| deadline > self.now.steady_ms) {
            return;
        }
        self.watch.forwarded_ms = self.now.steady_ms;
        let watched = self.watch.watched.iter().filter_map(|(place, _)| self.pool.at(*place));
        let transactions = watched.map(|transaction| transaction.bytes().clone()).collect();
        if self.head.validators.contains(&self.me) {
            self.tell_validators(Message::Overdue(transactions));
        } else {
            let to = Some(self.other_validators());
            self.effects.released.outgoing.push(Outgoing::Transactions { to, transactions });
        }
    }
}
