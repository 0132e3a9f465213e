//! Who holds which transactions, so that a primary can propose those that need only be named.
//!
//! A validator that is left behind must fetch what was on its way to it anyway, which costs more
//! than waiting for it. So a primary waits for one whose link is somewhat slower than a quorum's,
//! and not for one that is far slower. All of it is hints. A peer that lies gets names that it must
//! fetch, or slows a large load by a bounded factor.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{
    Spreader,
    pending::{Batch, Pooled},
};
use crate::{
    consensus::Timer,
    crypto::PublicKey,
    replica::{BatchNumber, Context, Dialect},
};

/// What a proposal may hold that its receiver is not known to have. So much goes whole, which saves
/// a light load the wait for acknowledgements and the round trip of a fetch.
pub(in crate::replica) const WHOLE_BYTES: usize = 8 << 10;
/// A validator is waited for while it takes a node's batches at this fraction of a quorum's rate.
const SLOWER: u64 = 8;

#[derive(Default)]
pub(super) struct Holdings {
    /// What each validator has said that it has taken from each of its peers.
    claimed: BTreeMap<PublicKey, BTreeMap<PublicKey, BatchNumber>>,
    /// When a quorum came to hold each of this node's recent batches.
    own_at_quorum: VecDeque<(BatchNumber, u64)>,
    /// The last that a quorum has held for long.
    own_aged: BatchNumber,
    /// Until when each validator that was late is not waited for.
    stragglers: BTreeMap<PublicKey, u64>,
    /// For each spreader, when the slowest link that is waited for would have delivered what has
    /// been proposed.
    paced_ms: BTreeMap<PublicKey, u64>,
}

impl Holdings {
    pub fn on_claim(&mut self, validator: PublicKey, claim: Vec<(PublicKey, BatchNumber)>) {
        self.claimed.insert(validator, claim.into_iter().collect());
    }

    pub fn on_link(&mut self, peer: &PublicKey) {
        self.claimed.remove(peer);
    }

    /// Whether a peer holds a batch. `None` if it is not going to get it from the spreader.
    pub fn holds(&self, own: &Spreader, peer: &PublicKey, batch: Batch) -> Option<bool> {
        if batch.spreader == *peer {
            return Some(true);
        }
        if batch.spreader == own.me {
            return Some(batch.number <= own.delivered_to(peer));
        }
        // A new primary has yet to be told.
        let Some(claim) = self.claimed.get(peer) else {
            return Some(false);
        };
        Some(batch.number <= *claim.get(&batch.spreader)?)
    }

    /// Notes which of this node's batches a quorum holds, and which it has held for long.
    pub fn age_own_batches(&mut self, context: &Context, spreader: &Spreader) {
        let outlined = outlined_validators(context);
        let mut delivered: Vec<_> = outlined
            .iter()
            .map(|key| spreader.delivered_to(key))
            .collect();
        delivered.sort_unstable();
        let spare = spare_validators(context).saturating_sub(absent_validators(context));
        let newest = self
            .own_at_quorum
            .back()
            .map_or(self.own_aged, |(number, _)| *number);
        let now_ms = context.now.steady_ms;
        if let Some(&at_quorum) = delivered.get(spare).or(delivered.last())
            && at_quorum > newest
        {
            self.own_at_quorum.push_back((at_quorum, now_ms));
        }
        let aged_ms = context.duration_ms(Timer::Straggler);
        while let Some((number, _)) = self
            .own_at_quorum
            .pop_front_if(|(_, ms)| *ms + aged_ms <= now_ms)
        {
            self.own_aged = number;
        }
        self.stragglers.retain(|_, until_ms| *until_ms > now_ms);
    }

    pub fn readiness<'a>(
        &'a self,
        context: &Context,
        spreader: &'a Spreader,
        primary_since_ms: u64,
    ) -> Readiness<'a> {
        let mut awaited = outlined_validators(context);
        // Where a quorum needs one of the late, it is the links that are slow, and waiting saves
        // bytes.
        if self.stragglers.len() + absent_validators(context) <= spare_validators(context) {
            awaited.retain(|key| !self.stragglers.contains_key(key));
        }
        Readiness {
            holdings: self,
            spreader,
            awaited,
            now_ms: context.now.steady_ms,
            patience_ms: context.duration_ms(Timer::Straggler),
            primary_since_ms,
            whole_bytes: 0,
            lacking: BTreeMap::new(),
            findings: Findings::default(),
        }
    }

    pub fn learn(&mut self, context: &Context, findings: Findings) {
        // No validator earns more than a timeout of patience by having been quick.
        let latest_ms = context.now.steady_ms + context.timeout_ms();
        for (spreader, (arrived_ms, bytes)) in findings.delivered {
            let Some(rate) = spreading_rate(context, &spreader) else {
                continue;
            };
            let slowest_ms = SLOWER * bytes as u64 * 1_000 / rate.max(1);
            let paced_ms = self.paced_ms.entry(spreader).or_default();
            *paced_ms = latest_ms.min(arrived_ms.max(*paced_ms) + slowest_ms);
        }
        let until_ms = context.now.steady_ms + context.duration_ms(Timer::StragglerIgnored);
        self.stragglers
            .extend(findings.stragglers.into_iter().map(|key| (key, until_ms)));
    }
}

/// Decides, for one block, which transactions are ready to be proposed.
pub(super) struct Readiness<'a> {
    holdings: &'a Holdings,
    spreader: &'a Spreader,
    /// The validators that it waits for.
    awaited: Vec<PublicKey>,
    now_ms: u64,
    patience_ms: u64,
    primary_since_ms: u64,
    whole_bytes: usize,
    /// The last batch looked at and who lacks it, for each spreader.
    lacking: BTreeMap<PublicKey, (BatchNumber, Vec<PublicKey>)>,
    pub findings: Findings,
}

/// What a block's choice has shown of the validators' pace.
#[derive(Default)]
pub(in crate::replica) struct Findings {
    /// Those that it has given up waiting for.
    stragglers: BTreeSet<PublicKey>,
    /// For each spreader, when the first transaction that all held arrived here, and the size of
    /// all such.
    delivered: BTreeMap<PublicKey, (u64, usize)>,
}

impl Readiness<'_> {
    pub fn is_ready(&mut self, pooled: &Pooled) -> bool {
        let Some(batch) = pooled.batch else {
            return true;
        };
        let (holdings, spreader) = (self.holdings, self.spreader);
        let (number, lacking) = self.lacking.entry(batch.spreader).or_default();
        if *number != batch.number {
            let lacks = |peer: &&PublicKey| holdings.holds(spreader, peer, batch) == Some(false);
            *number = batch.number;
            *lacking = self.awaited.iter().filter(lacks).copied().collect();
        }
        let bytes = pooled.transaction.as_bytes().len();
        if lacking.is_empty() {
            let delivered = self.findings.delivered.entry(batch.spreader);
            delivered.or_insert((pooled.arrived_ms, 0)).1 += bytes;
            return true;
        }
        // Another node sent it to everybody at once. This node's own count from when a quorum had
        // them.
        let is_aged = if batch.spreader == spreader.me {
            batch.number <= holdings.own_aged
        } else {
            pooled.arrived_ms + self.patience_ms <= self.now_ms
        };
        let paced_ms = holdings.paced_ms.get(&batch.spreader).copied().unwrap_or(0);
        if is_aged && paced_ms.max(self.primary_since_ms) + self.patience_ms <= self.now_ms {
            self.findings.stragglers.extend(lacking.iter());
            return true;
        }
        let fits = self.whole_bytes + bytes <= WHOLE_BYTES;
        if fits {
            self.whole_bytes += bytes;
        }
        fits
    }
}

/// How fast a node's batches reach a quorum, by its own word. A validator's lie holds up only its
/// own transactions. Observers share a queue, so their word is not taken.
pub(in crate::replica) fn spreading_rate(context: &Context, spreader: &PublicKey) -> Option<u64> {
    if *spreader != context.me {
        let claimed = context.peers.get(spreader)?.bytes_per_s;
        return claimed.filter(|_| context.is_validator(spreader));
    }
    let validators = context.head.validators.keys();
    let mut rates: Vec<u64> = validators
        .filter_map(|key| context.peers.gauge(&key).bytes_per_s)
        .collect();
    rates.sort_unstable();
    rates.get(spare_validators(context)).copied()
}

/// The validators that get outlines from this node.
fn outlined_validators(context: &Context) -> Vec<PublicKey> {
    let mut validators = context.other_validators();
    validators.retain(|key| {
        context
            .live_peer(key)
            .is_some_and(|peer| peer.is_voting() && peer.dialect == Some(Dialect::Second))
    });
    validators
}

/// How many validators a quorum can do without.
fn spare_validators(context: &Context) -> usize {
    context.head.validators.len() - context.head.quorum()
}

fn absent_validators(context: &Context) -> usize {
    let others = context.other_validators().into_iter();
    others
        .filter(|key| context.live_peer(key).is_none())
        .count()
}
