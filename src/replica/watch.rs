//! Holds the primary to the oldest transactions in the pool.
//!
//! Other blocks reset nothing, so a primary that leaves a transaction out, or commits too slowly, is replaced.
//! A third of the way to that, every validator is told of the watched transactions, and a primary puts those first. All n
//! batches fit in the smallest block, so overload under an honest primary changes no view.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::{
    Dialect, Halt, Message, Outgoing, Replica,
    building::BlockSize,
    pace::{Backoff, Timer},
    pool::{Place, Pooled},
};
use crate::{
    consensus::Refusal,
    crypto::{Hash, PublicKey},
    ledger::{Load, MAX_LIFETIME_MS},
};

/// An observer has sent its transactions to every validator already, so it waits this much longer to do so again.
const OBSERVERS_PATIENCE: u64 = 4;

pub(super) struct Watch {
    /// Places in the pool, in order, each with the time at which it became watched.
    watched: Vec<(Place, u64)>,
    /// The earliest of those times.
    earliest_ms: Option<u64>,
    /// Whether the pool holds more than is watched, so that an arrival changes nothing.
    is_full: bool,
    is_stale: bool,
    pub took_over_ms: u64,
    forwarded_ms: u64,
    /// The oldest transaction that it last forwarded whole, and when it may again.
    whole: Option<(Place, Backoff)>,
    /// Who has been told names since it last asked for any. Each telling allows one request.
    told: BTreeSet<PublicKey>,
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
            whole: None,
            told: BTreeSet::new(),
        }
    }

    /// A new primary gets the full time for every transaction.
    pub fn took_over(&mut self, now_ms: u64) {
        self.took_over_ms = now_ms;
    }

    pub fn on_arrival(&mut self) {
        self.is_stale |= !self.is_full;
    }

    /// The old link may have lost what a validator forwarded. An observer's batches resume by themselves.
    pub fn on_link(&mut self) {
        self.whole = None;
    }

    pub fn on_removal(&mut self) {
        self.is_stale = true;
    }

    /// Since when this primary has kept a watched transaction waiting.
    pub fn since_ms(&self) -> Option<u64> {
        self.earliest_ms
            .map(|earliest_ms| earliest_ms.max(self.took_over_ms))
    }

    /// Counts a forwarding, and says whether those that cannot be told names are due the transactions.
    fn forward(&mut self, now_ms: u64, pause_ms: u64, is_validator: bool) -> bool {
        self.forwarded_ms = now_ms;
        let oldest = self.watched.first().map_or(0, |(place, _)| *place);
        if let Some((_, backoff)) = self.whole.as_mut().filter(|(place, _)| *place == oldest) {
            let pause_ms = if is_validator {
                pause_ms
            } else {
                OBSERVERS_PATIENCE * pause_ms
            };
            return backoff.try_again(now_ms, pause_ms, u64::MAX);
        }
        self.whole = Some((oldest, Backoff::new(now_ms)));
        is_validator
    }
}

impl Replica {
    /// How near to either end of its life a transaction may seem invalid to the primary, by its clock.
    fn clock_margin_ms(&self, primary: &PublicKey) -> u64 {
        let allowed_ms = 2 * self.head.params().max_clock_drift_ms;
        let skew_ms = self
            .live_peer(primary)
            .map_or(u64::MAX, |peer| peer.clock_skew_ms.unsigned_abs());
        skew_ms.saturating_add(self.timeout_ms()).min(allowed_ms)
    }

    pub(super) fn refresh_watch(&mut self) {
        if !std::mem::take(&mut self.watch.is_stale) {
            return;
        }
        let (primary, time_ms) = (self.primary(), self.ledger_time_ms());
        let margin_ms = self.clock_margin_ms(&primary);
        let safe =
            time_ms.saturating_add(margin_ms)..time_ms.saturating_add(MAX_LIFETIME_MS - margin_ms);
        // The primary is not to blame for what this node's own link has yet to bring it.
        let is_due = |pooled: &Pooled| {
            safe.contains(&pooled.transaction.body().expires_at_ms)
                && !self.is_on_its_way(pooled.batch, &primary)
        };
        let limit = BlockSize::LEAST
            .limit(self.head.params())
            .share(self.head.validators.len());
        let (mut watched, mut load, mut is_full) = (Vec::new(), Load::default(), false);
        for (place, pooled) in self.pool.iter().filter(|(_, pooled)| is_due(pooled)) {
            load = load + pooled.transaction.load();
            if !load.fits(limit) && !watched.is_empty() {
                is_full = true;
                break;
            }
            let before = &self.watch.watched;
            let known = before.binary_search_by_key(&place, |(place, _)| *place);
            watched.push((
                place,
                known.map_or(self.now.steady_ms, |index| before[index].1),
            ));
        }
        self.watch.earliest_ms = watched.iter().map(|(_, since_ms)| *since_ms).min();
        (self.watch.watched, self.watch.is_full) = (watched, is_full);
    }

    fn watched(&self) -> impl Iterator<Item = &Pooled> {
        self.watch
            .watched
            .iter()
            .filter_map(|(place, _)| self.pool.at(*place))
    }

    pub(super) fn forward_deadline_ms(&self) -> Option<u64> {
        Some(self.watch.since_ms()?.max(self.watch.forwarded_ms) + self.duration_ms(Timer::Overdue))
    }

    pub(super) fn forward_overdue(&mut self) {
        self.refresh_watch();
        if self
            .forward_deadline_ms()
            .is_none_or(|deadline| deadline > self.now.steady_ms)
        {
            return;
        }
        let pause_ms = self.whole_repeat_ms(
            self.watched()
                .map(|pooled| pooled.transaction.as_bytes().len())
                .sum(),
        );
        let is_validator = self.head.validators.contains(&self.me);
        let are_whole_due = self
            .watch
            .forward(self.now.steady_ms, pause_ms, is_validator);
        let mut unnamed = Vec::new();
        for peer in self.other_validators() {
            let due = self
                .watched()
                .filter(|pooled| !self.is_on_its_way(pooled.batch, &peer));
            let names: Vec<Hash> = due.map(|pooled| pooled.transaction.hash()).collect();
            if names.is_empty() {
                continue;
            }
            if is_validator && self.peers.dialect(&peer) == Some(Dialect::Second) {
                self.watch.told.insert(peer);
                self.send_direct(peer, Message::OverdueNames(names));
            } else if are_whole_due {
                unnamed.push(peer);
            }
        }
        if unnamed.is_empty() {
            return;
        }
        let transactions = self
            .watched()
            .map(|pooled| pooled.transaction.bytes().clone())
            .collect();
        if is_validator {
            self.send(unnamed, Message::Overdue(transactions));
        } else {
            self.effects.released.outgoing.push(Outgoing::Transactions {
                to: unnamed,
                batch: None,
                transactions,
            });
        }
    }

    pub(super) fn on_fetch_overdue(
        &mut self,
        from: PublicKey,
        names: Vec<Hash>,
    ) -> Result<(), Halt> {
        if !self.watch.told.remove(&from) {
            return Err(Refusal::Stale.into());
        }
        let names: BTreeSet<Hash> = names.into_iter().collect();
        let asked = self
            .watched()
            .filter(|pooled| names.contains(&pooled.transaction.hash()));
        let transactions: Vec<Bytes> = asked
            .map(|pooled| pooled.transaction.bytes().clone())
            .collect();
        self.send_direct(from, Message::OverdueParts(transactions));
        Ok(())
    }
}
