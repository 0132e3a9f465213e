//! How long things may take on this network, as far as this node has seen.
//!
//! No setting can suit every link and disk, and changing one takes a block. So the timeout is learned: from
//! the time that recent primaries took, from the round trips of the links, and from this node's own disk.

use std::collections::BTreeMap;

use super::Replica;
use crate::{
    chain::{ValidatorSet, View},
    consensus::Timeouts,
    crypto::PublicKey,
};

/// A block takes four syncs one after the other, and each may first have to wait for another.
const SYNCS_A_BLOCK: u64 = 8;
/// A transaction may take this many round trips to reach the primary and to commit.
const ROUND_TRIPS_A_BLOCK: u64 = 3;

/// The replica's deadlines, other than the end of a view.
#[derive(Clone, Copy)]
pub(super) enum Timer {
    /// Between two statuses. It does not learn, since peers that have learned less must go on hearing them.
    Heartbeat,
    /// Before the first repeat of a vote or a proposal, and the most between two repeats of a vote.
    FirstRepeat,
    LongestRepeat,
    /// Before watched transactions go to every validator, and the least between two batches of them.
    Overdue,
    OverdueGap,
    /// How long after a commit a primary lets a block fill, while most of its pool is about to become ready.
    Filling,
    /// How long a primary waits for the last validators to hold a transaction.
    Straggler,
    /// How long it then stops waiting for one that was late.
    StragglerIgnored,
    /// How long a peer may be silent over a request, beyond its round trips.
    Answer,
    /// How long an answer may trickle in before another peer is tried: one that is urgent or far slower than
    /// others, and any other.
    SlowAnswer,
    SlowestAnswer,
    /// How long a peer is not asked again after it was silent, and after it served a bad block.
    SilentPeerRests,
    LyingPeerRests,
    /// After which unacknowledged batches count as lost, if the link holds none of them.
    BatchLost,
}

impl Replica {
    pub(super) fn duration_ms(&self, timer: Timer) -> u64 {
        let (timeout_ms, unlearned_ms) = (self.timeout_ms(), self.unlearned_ms());
        match timer {
            Timer::Heartbeat => self.head.params().view_timeout_ms / 4,
            Timer::Filling => self.head.params().view_timeout_ms / 10,
            Timer::OverdueGap => self.head.params().view_timeout_ms / 8,
            Timer::FirstRepeat => timeout_ms / 4,
            Timer::Overdue => timeout_ms / 3,
            Timer::Straggler => timeout_ms / 2,
            Timer::LongestRepeat | Timer::BatchLost => timeout_ms,
            Timer::StragglerIgnored => 4 * timeout_ms,
            Timer::Answer => unlearned_ms / 4,
            Timer::SlowAnswer | Timer::SilentPeerRests => 2 * unlearned_ms,
            Timer::SlowestAnswer => 8 * unlearned_ms,
            Timer::LyingPeerRests => 5 * timeout_ms,
        }
    }

    /// How long view 0 lasts at present: `view_timeout_ms`, or more where that has proved too short.
    pub(super) fn timeout_ms(&self) -> u64 {
        self.pace.timeouts.of_view(self.head.params(), View(0))
    }

    /// The timeout without what primaries have taught it. Every wait for one peer's answer follows this, since
    /// such a wait lengthens a block, and a faulty peer could otherwise raise the timeout with each.
    fn unlearned_ms(&self) -> u64 {
        self.head.params().view_timeout_ms + self.pace.timeouts.slack_ms
    }

    /// How long this peer may be silent over a request.
    pub(super) fn patience_ms(&self, peer: &PublicKey) -> u64 {
        self.duration_ms(Timer::Answer) + 2 * self.round_trip_ms(peer)
    }

    /// A peer can make its link look as slow as it likes, and gains no more than a timeout by that.
    pub(super) fn round_trip_ms(&self, peer: &PublicKey) -> u64 {
        self.peers
            .gauge(peer)
            .round_trip_ms
            .unwrap_or(0)
            .min(self.unlearned_ms())
    }

    /// Brings the timeouts up to date with the disk and the links.
    pub(super) fn measure(&mut self) {
        let validators = &self.head.validators;
        let round_trips = validators
            .keys()
            .map(|key| self.peers.gauge(&key).round_trip_ms.unwrap_or(0));
        let round_trip_ms = slowest_honest(round_trips, validators);
        self.pace.timeouts.slack_ms =
            SYNCS_A_BLOCK * self.pace.sync_ms + ROUND_TRIPS_A_BLOCK * round_trip_ms;
        if let Some(pbft) = &mut self.pbft {
            pbft.set_timeouts(self.pace.timeouts);
        }
    }
}

/// The greatest time once the greatest f are left out, so that an honest validator has taken as long.
fn slowest_honest(times_ms: impl Iterator<Item = u64>, validators: &ValidatorSet) -> u64 {
    let mut times_ms: Vec<u64> = times_ms.collect();
    times_ms.sort_unstable();
    times_ms
        .into_iter()
        .nth_back(validators.faults_tolerated())
        .unwrap_or(0)
}

/// A view's timer, as this node ran it.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub view: View,
    pub primary: PublicKey,
    pub since_ms: u64,
    pub timeout_ms: u64,
}

#[derive(Default)]
pub(super) struct Pace {
    pub timeouts: Timeouts,
    /// How long this node's disk has lately taken to sync.
    pub sync_ms: u64,
    /// How long each validator has lately kept this node waiting, as primary.
    waits_ms: BTreeMap<PublicKey, u64>,
    /// The last timer that ran at the open height.
    last_wait: Option<Wait>,
}

impl Pace {
    /// `wait` is the timer that runs now. When one has stopped, its primary has taken at least that long.
    pub fn observe(&mut self, wait: Wait, now_ms: u64) {
        self.last_wait = Some(wait);
        let held_ms = self.waits_ms.entry(wait.primary).or_default();
        *held_ms = waited_ms(&wait, now_ms).max(*held_ms);
    }

    /// The time that a node spends behind the others is no primary's doing.
    pub fn forget_wait(&mut self) {
        self.last_wait = None;
    }

    /// A block was decided in this view, and these validators have the next height.
    pub fn on_commit(&mut self, view: View, validators: &ValidatorSet, now_ms: u64) {
        if let Some(wait) = self.last_wait.take().filter(|wait| wait.view == view) {
            let waited_ms = waited_ms(&wait, now_ms);
            // A quick block shows that the network may have become quicker for every primary.
            for held_ms in self
                .waits_ms
                .values_mut()
                .filter(|held_ms| **held_ms > waited_ms)
            {
                *held_ms = waited_ms.max(*held_ms - held_ms.div_ceil(16));
            }
            let held_ms = self.waits_ms.entry(wait.primary).or_default();
            *held_ms = waited_ms.max(*held_ms);
        }
        self.waits_ms.retain(|key, _| validators.contains(key));
        self.timeouts.learned_ms = 2 * slowest_honest(self.waits_ms.values().copied(), validators);
    }
}

/// Bounded, so that an outage or a frozen process teaches no more than a slow block.
fn waited_ms(wait: &Wait, now_ms: u64) -> u64 {
    now_ms
        .saturating_sub(wait.since_ms)
        .min(2 * wait.timeout_ms)
}

/// Spaces the repeats of something: each waits twice as long as the last.
#[derive(Clone, Copy, Default)]
pub(super) struct Backoff {
    pub last_ms: u64,
    repeats: u32,
}

impl Backoff {
    pub fn new(now_ms: u64) -> Self {
        Self {
            last_ms: now_ms,
            repeats: 0,
        }
    }

    /// Whether a repeat is due. If so, it counts as made.
    pub fn try_again(&mut self, now_ms: u64, first_pause_ms: u64, longest_pause_ms: u64) -> bool {
        let pause_ms = first_pause_ms
            .saturating_mul(1 << self.repeats.min(32))
            .min(longest_pause_ms);
        let is_due = now_ms - self.last_ms >= pause_ms;
        if is_due {
            *self = Self {
                last_ms: now_ms,
                repeats: self.repeats.saturating_add(1),
            };
        }
        is_due
    }
}
