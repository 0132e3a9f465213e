//! Learns how long a block takes on this network: from the time that recent primaries took, from
//! the round trips of the links, and from this node's own disk.

use std::collections::BTreeMap;

use super::Timers;
use crate::{
    chain::{Head, View},
    crypto::PublicKey,
    ledger::Params,
};

/// A block takes four syncs one after the other, and each may first have to wait for another.
const SYNCS_A_BLOCK: u64 = 8;
/// A transaction may take this many round trips to reach the primary and to commit.
const ROUND_TRIPS_A_BLOCK: u64 = 3;

/// The greatest time once so many of the greatest are left out.
pub(crate) fn slowest_but(left_out: usize, times_ms: impl Iterator<Item = u64>) -> u64 {
    let mut times_ms: Vec<u64> = times_ms.collect();
    times_ms.sort_unstable();
    times_ms.into_iter().nth_back(left_out).unwrap_or(0)
}

/// A view's timer, as this node ran it.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub view: View,
    pub primary: PublicKey,
    pub since_ms: u64,
    pub timeout_ms: u64,
}

impl Wait {
    /// Bounded, so that an outage or a frozen process teaches no more than a slow block.
    fn length_ms(&self, now_ms: u64) -> u64 {
        now_ms
            .saturating_sub(self.since_ms)
            .min(self.timeout_ms.saturating_mul(2))
    }
}

#[derive(Default)]
pub(super) struct Pace {
    learned_ms: u64,
    slack_ms: u64,
    /// How long each validator has lately kept this node waiting, as primary.
    waits_ms: BTreeMap<PublicKey, u64>,
    /// The last timer that ran at the open height.
    last_wait: Option<Wait>,
}

impl Pace {
    pub fn timers(&self, params: &Params) -> Timers {
        Timers {
            setting_ms: params.view_timeout_ms,
            knee_ms: params.max_view_timeout_ms,
            learned_ms: self.learned_ms,
            slack_ms: self.slack_ms,
        }
    }

    pub fn on_measured(&mut self, sync_ms: u64, round_trip_ms: u64) {
        self.slack_ms = SYNCS_A_BLOCK * sync_ms + ROUND_TRIPS_A_BLOCK * round_trip_ms;
    }

    /// `wait` is the timer that runs now, so its primary has taken at least that long.
    pub fn observe(&mut self, wait: Wait, now_ms: u64) {
        self.last_wait = Some(wait);
        let held_ms = self.waits_ms.entry(wait.primary).or_default();
        *held_ms = wait.length_ms(now_ms).max(*held_ms);
    }

    /// The time that a node spends behind the others is no primary's doing.
    pub fn forget_wait(&mut self) {
        self.last_wait = None;
    }

    /// A block was decided in this view, and is now the head.
    pub fn on_commit(&mut self, view: View, head: &Head, now_ms: u64) {
        if let Some(wait) = self.last_wait.take().filter(|wait| wait.view == view) {
            // A quick block shows that the network may have become quicker for every primary.
            let waited_ms = wait.length_ms(now_ms);
            for held_ms in self.waits_ms.values_mut() {
                if *held_ms > waited_ms {
                    *held_ms = waited_ms.max(*held_ms - held_ms.div_ceil(16));
                }
            }
            let held_ms = self.waits_ms.entry(wait.primary).or_default();
            *held_ms = waited_ms.max(*held_ms);
        }
        self.waits_ms.retain(|key, _| head.validators.contains(key));
        // So an honest validator has taken as long.
        self.learned_ms = 2 * slowest_but(head.liars_tolerated(), self.waits_ms.values().copied());
    }
}
