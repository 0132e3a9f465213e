//! Who holds which transactions, so that a primary can propose those that need only be named.
//!
//! A validator that is left behind must fetch what was on its way to it anyway, which costs more than waiting for
//! it. So a primary waits for one whose link is somewhat slower than a quorum's, and not for one that is far slower.
//! All of it is hints. A peer that lies gets names that it must fetch, or slows a large load by a bounded factor.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{
    BatchNumber, Dialect, Message, Replica,
    messages::MAX_HOLDINGS,
    pace::Timer,
    pool::{Batch, Pooled},
};
use crate::crypto::PublicKey;

/// What a proposal may hold that its receiver is not known to have. So much goes whole, which saves a light
/// load the wait for acknowledgements and the round trip of a fetch.
pub(super) const WHOLE_BYTES: usize = 8 << 10;
/// Once this much has come, it is acknowledged at once and not with the next status.
const ACKNOWLEDGED_BYTES: usize = WHOLE_BYTES / 2;

/// A validator is waited for while it takes a node's batches at this fraction of the rate at which a quorum does.
const SLOWER: u64 = 8;

#[derive(Default)]
pub(super) struct Holdings {
    /// The last batch that this node has taken from each peer.
    taken: BTreeMap<PublicKey, BatchNumber>,
    /// Who is owed an acknowledgement, and for how much in all.
    owed: BTreeSet<PublicKey>,
    owed_bytes: usize,
    /// A batch of which nothing could be taken still fills its sender's window, but is no news for the primary.
    has_useless_batch: bool,
    /// The primary that knows `taken`, but for what is owed.
    told: Option<PublicKey>,
    /// What each validator has said that it has taken from each of its peers.
    claimed: BTreeMap<PublicKey, BTreeMap<PublicKey, BatchNumber>>,
    /// When a quorum came to hold each of this node's recent batches, and the last that it has held for long.
    own_at_quorum: VecDeque<(BatchNumber, u64)>,
    own_aged: BatchNumber,
    /// Until when each validator that was late is not waited for.
    stragglers: BTreeMap<PublicKey, u64>,
    /// For each spreader, when the slowest link that is waited for would have delivered what has been proposed.
    paced_ms: BTreeMap<PublicKey, u64>,
}

impl Holdings {
    pub fn on_batch(&mut self, Batch { spreader, number }: Batch, bytes: usize) {
        self.taken.insert(spreader, number);
        self.owed.insert(spreader);
        self.owed_bytes += bytes;
        self.has_useless_batch |= bytes == 0;
    }

    pub fn taken_from(&self, peer: &PublicKey) -> BatchNumber {
        self.taken.get(peer).copied().unwrap_or_default()
    }

    pub fn on_claim(&mut self, validator: PublicKey, claim: Vec<(PublicKey, BatchNumber)>) {
        self.claimed.insert(validator, claim.into_iter().collect());
    }

    pub fn on_link(&mut self, peer: &PublicKey) {
        self.claimed.remove(peer);
        self.told = None;
    }

    /// In case the primary has missed what it was told.
    pub fn tell_again(&mut self) {
        self.told = None;
    }

    /// What has committed needs no acknowledgement before the next status.
    pub fn on_pool_empty(&mut self) {
        if self.owed_bytes < ACKNOWLEDGED_BYTES {
            self.owed_bytes = 0;
        }
    }
}

/// Decides, for one block, which transactions are ready to be proposed.
pub(super) struct Readiness<'a> {
    replica: &'a Replica,
    /// The validators that it waits for.
    awaited: Vec<PublicKey>,
    aged_ms: u64,
    whole_bytes: usize,
    /// The last batch looked at and who lacks it, for each spreader.
    lacking: BTreeMap<PublicKey, (BatchNumber, Vec<PublicKey>)>,
    pub findings: Findings,
}

/// What a block's choice has shown of the validators' pace.
#[derive(Default)]
pub(super) struct Findings {
    /// Those that it has given up waiting for.
    stragglers: BTreeSet<PublicKey>,
    /// For each spreader, when the first transaction that all held arrived here, and the size of all such.
    delivered: BTreeMap<PublicKey, (u64, usize)>,
}

impl Readiness<'_> {
    pub fn is_ready(&mut self, pooled: &Pooled) -> bool {
        let Some(batch) = pooled.batch else {
            return true;
        };
        let replica = self.replica;
        let (number, lacking) = self.lacking.entry(batch.spreader).or_default();
        if *number != batch.number {
            let lacks = |peer: &&PublicKey| replica.holds(peer, batch) == Some(false);
            (*number, *lacking) = (
                batch.number,
                self.awaited.iter().filter(lacks).copied().collect(),
            );
        }
        let bytes = pooled.transaction.as_bytes().len();
        if lacking.is_empty() {
            self.findings
                .delivered
                .entry(batch.spreader)
                .or_insert((pooled.arrived_ms, 0))
                .1 += bytes;
            return true;
        }
        // Another node sent it to everybody at once. This node's own count from when a quorum had them.
        let is_aged = match batch.spreader == replica.me {
            true => batch.number <= replica.holdings.own_aged,
            false => pooled.arrived_ms + self.aged_ms <= replica.now.steady_ms,
        };
        let paced_ms = replica
            .holdings
            .paced_ms
            .get(&batch.spreader)
            .copied()
            .unwrap_or(0);
        if is_aged
            && paced_ms.max(replica.watch.took_over_ms) + self.aged_ms <= replica.now.steady_ms
        {
            self.findings.stragglers.extend(lacking.iter());
            return true;
        }
        let fits = self.whole_bytes + bytes <= WHOLE_BYTES;
        self.whole_bytes += if fits { bytes } else { 0 };
        fits
    }
}

impl Replica {
    /// Whether a peer holds a batch. `None` if it is not going to get it from the spreader.
    pub(super) fn holds(&self, peer: &PublicKey, batch: Batch) -> Option<bool> {
        if batch.spreader == *peer {
            return Some(true);
        }
        if batch.spreader == self.me {
            return Some(batch.number <= self.spreader.delivered_to(peer));
        }
        // A new primary has yet to be told.
        let Some(claim) = self.holdings.claimed.get(peer) else {
            return Some(false);
        };
        Some(batch.number <= *claim.get(&batch.spreader)?)
    }

    /// How fast a node's batches reach a quorum, by its own word. A validator's lie holds up only its own
    /// transactions. Observers share a queue, so their word is not taken.
    pub(super) fn spreading_rate(&self, spreader: &PublicKey) -> Option<u64> {
        if *spreader != self.me {
            return self
                .peers
                .known
                .get(spreader)?
                .bytes_per_s
                .filter(|_| self.head.validators.contains(spreader));
        }
        let mut rates: Vec<u64> = self
            .head
            .validators
            .keys()
            .filter_map(|key| self.peers.gauge(&key).bytes_per_s)
            .collect();
        rates.sort_unstable();
        rates.get(self.spare_validators()).copied()
    }

    /// The validators that get outlines from this node.
    fn outlined_validators(&self) -> Vec<PublicKey> {
        let mut validators = self.other_validators();
        validators.retain(|key| {
            let is_voting = self
                .live_peer(key)
                .and_then(|peer| peer.status.as_ref())
                .is_some_and(|s| s.voting);
            is_voting && self.peers.dialect(key) == Some(Dialect::Second)
        });
        validators
    }

    /// How many validators a quorum can do without.
    fn spare_validators(&self) -> usize {
        self.head.validators.len() - self.head.validators.quorum()
    }

    /// Notes which of this node's batches a quorum holds, and which it has held for long.
    pub(super) fn age_own_batches(&mut self) {
        let (now_ms, aged_ms) = (self.now.steady_ms, self.duration_ms(Timer::Straggler));
        let outlined = self.outlined_validators();
        let absent = self
            .other_validators()
            .iter()
            .filter(|key| self.live_peer(key).is_none())
            .count();
        let mut delivered: Vec<_> = outlined
            .iter()
            .map(|key| self.spreader.delivered_to(key))
            .collect();
        delivered.sort_unstable();
        let at_quorum = delivered
            .get(self.spare_validators().saturating_sub(absent))
            .or(delivered.last());
        let holdings = &mut self.holdings;
        let newest = holdings
            .own_at_quorum
            .back()
            .map_or(holdings.own_aged, |(number, _)| *number);
        holdings.own_at_quorum.extend(
            at_quorum
                .filter(|number| **number > newest)
                .map(|number| (*number, now_ms)),
        );
        while let Some((number, _)) = holdings
            .own_at_quorum
            .pop_front_if(|(_, ms)| *ms + aged_ms <= now_ms)
        {
            holdings.own_aged = number;
        }
        holdings.stragglers.retain(|_, until_ms| *until_ms > now_ms);
    }

    pub(super) fn readiness(&self) -> Readiness<'_> {
        let mut awaited = self.outlined_validators();
        // Where a quorum needs one of the late, it is the links that are slow, and waiting saves bytes.
        let absent = self
            .other_validators()
            .iter()
            .filter(|key| self.live_peer(key).is_none())
            .count();
        if self.holdings.stragglers.len() + absent <= self.spare_validators() {
            awaited.retain(|key| !self.holdings.stragglers.contains_key(key));
        }
        let (whole_bytes, lacking, findings) = Default::default();
        let aged_ms = self.duration_ms(Timer::Straggler);
        Readiness {
            replica: self,
            awaited,
            aged_ms,
            whole_bytes,
            lacking,
            findings,
        }
    }

    pub(super) fn note_findings(
        &mut self,
        Findings {
            stragglers,
            delivered,
        }: Findings,
    ) {
        // No validator earns more than a timeout of patience by having been quick.
        let latest_ms = self.now.steady_ms + self.timeout_ms();
        for (spreader, (arrived_ms, bytes)) in delivered {
            let Some(rate) = self.spreading_rate(&spreader) else {
                continue;
            };
            let paced_ms = self.holdings.paced_ms.entry(spreader).or_default();
            *paced_ms = latest_ms
                .min(arrived_ms.max(*paced_ms) + SLOWER * bytes as u64 * 1_000 / rate.max(1));
        }
        let until_ms = self.now.steady_ms + self.duration_ms(Timer::StragglerIgnored);
        self.holdings
            .stragglers
            .extend(stragglers.into_iter().map(|key| (key, until_ms)));
    }

    /// Tells the spreaders, whose windows it opens, and the primary what this node has taken.
    pub(super) fn acknowledge(&mut self) {
        let has_news = self.holdings.owed_bytes >= ACKNOWLEDGED_BYTES;
        if has_news {
            (self.holdings.owed_bytes, self.holdings.told) = (0, None);
        }
        if std::mem::take(&mut self.holdings.has_useless_batch) || has_news {
            for spreader in std::mem::take(&mut self.holdings.owed) {
                self.send_status(spreader);
            }
        }
        let primary = self.primary();
        let is_listening =
            self.is_voting() && self.peers.dialect(&primary) == Some(Dialect::Second);
        if is_listening && self.holdings.told != Some(primary) {
            self.holdings.told = Some(primary);
            let spreaders = super::admitted(&self.head).into_iter().map(|node| node.key);
            let linked = spreaders.filter(|key| self.peers.dialect(key) == Some(Dialect::Second));
            let claim = linked
                .map(|key| (key, self.holdings.taken_from(&key)))
                .take(MAX_HOLDINGS)
                .collect();
            self.send_direct(primary, Message::Holdings(claim));
        }
    }
}
