//! Holds the primary to the oldest transaction in the pool, and to those whose turn is next.
//!
//! Other blocks reset nothing, so if the primary leaves a transaction out, or commits too slowly,
//! the others replace it. A third of the way to that, the primary is told of the watched
//! transactions, and puts those first. Past half way every validator is told, and comes to
//! watch them. All n batches fit in the smallest block, so overload under an honest primary changes
//! no view.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use super::{
    Spreader,
    pending::{Choice, Pending, Place, Pooled},
};
use crate::{
    consensus::{Backoff, Stale, Timer},
    crypto::{Hash, PublicKey},
    ledger::{Load, MAX_LIFETIME_MS, Verified},
    replica::{Context, Dialect, Message, Outbox, Outgoing, block_size::BlockSize},
};

/// An observer has sent its transactions to every validator already, so it waits this many times
/// as long to do so again.
const OBSERVERS_PATIENCE: u64 = 4;

pub(super) struct Watch {
    /// Places in the pool, in order, each with the time at which it became watched.
    watched: Vec<(Place, u64)>,
    /// The oldest transaction that could be watched, when they were last chosen.
    oldest: Place,
    /// The earliest of those times.
    earliest_ms: Option<u64>,
    /// Whether the pool holds more than is watched, so that an arrival changes nothing.
    is_full: bool,
    is_stale: bool,
    pub primary_since_ms: u64,
    forwarded_ms: u64,
    /// The oldest transaction that it last forwarded whole, and when it may again.
    whole: Option<(Place, Backoff)>,
    /// Who has been told names since it last asked for any. Each telling allows one request.
    told: BTreeSet<PublicKey>,
    /// What each validator was last served on its present link, and when.
    served: BTreeMap<PublicKey, (BTreeSet<Hash>, u64)>,
}

impl Watch {
    pub fn new(now_ms: u64) -> Self {
        Self {
            watched: Vec::new(),
            oldest: 0,
            earliest_ms: None,
            is_full: false,
            is_stale: false,
            primary_since_ms: now_ms,
            forwarded_ms: 0,
            whole: None,
            told: BTreeSet::new(),
            served: BTreeMap::new(),
        }
    }

    /// A new primary gets the full time for every transaction.
    pub fn on_new_primary(&mut self, now_ms: u64) {
        self.primary_since_ms = now_ms;
    }

    pub fn on_arrival(&mut self) {
        self.is_stale |= !self.is_full;
    }

    pub fn on_removal(&mut self) {
        self.is_stale = true;
    }

    /// The old link may have lost what a validator forwarded.
    pub fn on_link(&mut self, validator: &PublicKey) {
        self.served.remove(validator);
        self.whole = None;
    }

    /// Since when this primary has kept a watched transaction waiting.
    pub fn since_ms(&self) -> Option<u64> {
        self.earliest_ms
            .map(|earliest_ms| earliest_ms.max(self.primary_since_ms))
    }

    /// Chooses what to watch, if the pool has changed.
    pub fn refresh(&mut self, context: &Context, pending: &Pending, spreader: &Spreader) {
        if !mem::take(&mut self.is_stale) {
            return;
        }
        let (primary, time_ms) = (context.primary(), context.ledger_time_ms());
        let margin_ms = clock_margin_ms(context, &primary);
        let safe =
            time_ms.saturating_add(margin_ms)..time_ms.saturating_add(MAX_LIFETIME_MS - margin_ms);
        // The primary is not to blame for what this node's own link has yet to bring it.
        let is_due = |pooled: &Pooled| {
            safe.contains(&pooled.transaction.body().expires_at_ms)
                && !spreader.is_on_its_way(context, pooled.batch, &primary)
        };
        let limit = BlockSize::LEAST
            .limit(context.head.params())
            .share(context.head.validators.len());
        // The oldest comes first, so that a large one is not kept out by small ones for ever.
        let oldest = pending.iter().find(|(_, pooled)| is_due(pooled));
        // What is watched stays so, or a stream of newcomers would hide a censor. It gives way
        // only to an older one, such as a slow link has just brought to the primary.
        let before = mem::take(&mut self.watched);
        let oldest_before = mem::replace(&mut self.oldest, oldest.map_or(0, |(place, _)| place));
        if self.oldest >= oldest_before {
            let is_still_due = |(place, _): &&(Place, u64)| pending.at(*place).is_some_and(is_due);
            self.watched.extend(before.iter().filter(is_still_due));
        }
        let mut load = Load::default();
        for pooled in self.watched(pending) {
            load = load + pooled.transaction.load();
        }
        let in_turn = pending
            .governance()
            .chain(pending.in_turn(|_| Choice::Take));
        self.is_full = false;
        for (place, pooled) in oldest.into_iter().chain(in_turn) {
            let Err(index) = self
                .watched
                .binary_search_by_key(&place, |(place, _)| *place)
            else {
                continue;
            };
            if !is_due(pooled) {
                continue;
            }
            load = load + pooled.transaction.load();
            if !load.fits(limit) && !self.watched.is_empty() {
                self.is_full = true;
                break;
            }
            let known = before.binary_search_by_key(&place, |(place, _)| *place);
            let since_ms = known.map_or(context.now.steady_ms, |index| before[index].1);
            self.watched.insert(index, (place, since_ms));
        }
        self.earliest_ms = self.watched.iter().map(|(_, since_ms)| *since_ms).min();
    }

    fn watched<'a>(&self, pending: &'a Pending) -> Vec<&'a Pooled> {
        self.watched
            .iter()
            .filter_map(|(place, _)| pending.at(*place))
            .collect()
    }

    /// When the watched transactions are next forwarded.
    pub fn deadline_ms(&self, context: &Context) -> Option<u64> {
        Some(self.since_ms()?.max(self.forwarded_ms) + context.duration_ms(Timer::Overdue))
    }

    pub fn forward(
        &mut self,
        context: &Context,
        pending: &Pending,
        spreader: &Spreader,
        outbox: &mut Outbox,
    ) {
        if self
            .deadline_ms(context)
            .is_none_or(|deadline_ms| deadline_ms > context.now.steady_ms)
        {
            return;
        }
        // Under load an honest primary is often this late, and telling it is then enough.
        let waited_ms = self.since_ms().map_or(0, |ms| context.now.steady_ms - ms);
        let tells_all = waited_ms >= context.timeout_ms() / 2;
        self.forwarded_ms = context.now.steady_ms;
        let watched = self.watched(pending);
        let is_validator = context.is_validator(&context.me);
        let are_whole_due = self.try_whole(context, &watched);
        let mut unnamed = Vec::new();
        for peer in context.other_validators() {
            let due = watched
                .iter()
                .filter(|pooled| !spreader.is_on_its_way(context, pooled.batch, &peer));
            let names: Vec<Hash> = due.map(|pooled| pooled.transaction.hash()).collect();
            if names.is_empty() {
                continue;
            }
            if is_validator && context.peers.dialect(&peer) == Some(Dialect::Second) {
                if tells_all || peer == context.primary() {
                    self.told.insert(peer);
                    outbox.send_direct(context, peer, Message::OverdueNames(names));
                }
            } else if are_whole_due {
                unnamed.push(peer);
            }
        }
        if unnamed.is_empty() {
            return;
        }
        let transactions = watched
            .iter()
            .map(|pooled| pooled.transaction.bytes().clone())
            .collect();
        if is_validator {
            outbox.send(context, unnamed, Message::Overdue(transactions));
        } else {
            outbox.push(Outgoing::Transactions {
                to: unnamed,
                batch: None,
                transactions,
            });
        }
    }

    /// Whether those that cannot be told names are due the transactions. If so, it counts as done.
    fn try_whole(&mut self, context: &Context, watched: &[&Pooled]) -> bool {
        let now_ms = context.now.steady_ms;
        let is_validator = context.is_validator(&context.me);
        let oldest = self.watched.first().map_or(0, |(place, _)| *place);
        let Some((_, backoff)) = self.whole.as_mut().filter(|(place, _)| *place == oldest) else {
            self.whole = Some((oldest, Backoff::new(now_ms)));
            return is_validator;
        };
        let bytes = watched
            .iter()
            .map(|pooled| pooled.transaction.as_bytes().len())
            .sum();
        let pause_ms = context.duration_ms(Timer::BlindRepeat { bytes });
        let patience = if is_validator { 1 } else { OBSERVERS_PATIENCE };
        backoff.try_again(now_ms, patience * pause_ms, u64::MAX)
    }

    pub fn on_fetch(
        &mut self,
        context: &Context,
        pending: &Pending,
        from: PublicKey,
        names: Vec<Hash>,
        outbox: &mut Outbox,
    ) -> Result<(), Stale> {
        if !self.told.remove(&from) {
            return Err(Stale::Unasked);
        }
        let names: BTreeSet<Hash> = names.into_iter().collect();
        let mut asked: Vec<&Verified> = self
            .watched(pending)
            .iter()
            .map(|pooled| &pooled.transaction)
            .collect();
        asked.retain(|transaction| names.contains(&transaction.hash()));
        let hashes: BTreeSet<Hash> = asked.iter().map(|transaction| transaction.hash()).collect();
        if let Some((sent, sent_ms)) = self.served.get(&from)
            && hashes.is_subset(sent)
            && context.may_be_on_its_way(&from, *sent_ms)
        {
            return Err(Stale::TooSoon);
        }
        self.served.insert(from, (hashes, context.now.steady_ms));
        let transactions = asked
            .iter()
            .map(|transaction| transaction.bytes().clone())
            .collect();
        outbox.send_direct(context, from, Message::OverdueParts(transactions));
        Ok(())
    }
}

/// How near to either end of its life a transaction may seem invalid to the primary, by its clock.
fn clock_margin_ms(context: &Context, primary: &PublicKey) -> u64 {
    let allowed_ms = 2 * context.head.params().max_clock_drift_ms;
    let skew_ms = context
        .live_peer(primary)
        .map_or(u64::MAX, |peer| peer.clock_skew_ms.unsigned_abs());
    skew_ms.saturating_add(context.timeout_ms()).min(allowed_ms)
}
