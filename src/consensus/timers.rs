//! The one table of how long anything may take.
//!
//! No setting can suit every link and disk, and changing one takes a block. So most waits follow a
//! timeout, T, that is [learned](super::pace).

use crate::chain::View;

#[derive(Clone, Copy)]
pub(crate) enum Timer {
    /// How long a view lasts. T is that of view 0.
    View(View),
    /// Between two statuses.
    Heartbeat,
    /// How long a backup's vote stands in for a status.
    FreshVote,
    /// The most between two statuses, however many votes there are.
    LongestStatusGap,
    /// Before the first repeat of a vote or a proposal.
    FirstRepeat,
    /// Before so much is sent again in the first dialect, where nothing shows that it has arrived.
    BlindRepeat { bytes: usize },
    /// The most between two repeats of a vote.
    LongestRepeat,
    /// How long a node listens for peers before it obeys `--vote-without-journal`.
    Listening,

    /// Raft and Paxos: the most that a node waits, by chance, before it asks for pre-votes.
    Canvass,
    /// How long an election may take, after so many have failed.
    Election(View),

    /// Before watched transactions are named to the primary, and again to every validator.
    Overdue,
    /// The least between two such batches from one validator.
    OverdueGap,
    /// How long after a commit a primary lets a block fill, while most of its pool is not ready.
    Filling,
    /// A primary builds smaller blocks after one that took longer than this to commit, and otherwise
    /// larger ones. A watched transaction may wait for `Overdue` and then for two blocks.
    QuickBlock,
    /// How long a primary waits for the last validators to hold a transaction.
    Straggler,
    /// How long it then stops waiting for one that was late.
    StragglerIgnored,
    /// After which unacknowledged batches count as lost, if the link holds none of them.
    BatchLost,
    /// How long the backup in this place, from 0, waits for the primary to settle what can be.
    Settlement { place: u64 },

    /// The longest round trip that a peer is believed to have.
    LongestRoundTrip,
    /// How long a peer may be silent over a request, beyond its round trips.
    Answer,
    /// How long an answer may trickle in if it is urgent, or far slower than others.
    SlowAnswer,
    /// How long any other answer may trickle in.
    SlowestAnswer,
    /// How long a peer is not asked again after it was silent.
    SilentPeerRests,
    /// How long a peer is not asked again after it served a bad block.
    LyingPeerRests,
}

/// What the durations follow at present.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timers {
    /// The settings `view_timeout_ms` and `max_view_timeout_ms`.
    pub(super) setting_ms: u64,
    pub(super) knee_ms: u64,
    /// Takes the place of the setting where it is longer.
    pub(super) learned_ms: u64,
    /// For the time that syncs and round trips are known to take.
    pub(super) slack_ms: u64,
}

impl Timers {
    pub fn duration_ms(&self, timer: Timer) -> u64 {
        let timeout_ms = self.timeout_ms();
        // A wait for one peer lengthens a block. If it followed what blocks have taught, a faulty
        // peer could raise the timeout with each.
        let unlearned_ms = self.setting_ms + self.slack_ms;
        match timer {
            Timer::View(view) => self.view_ms(view),
            // Peers that have learned less must go on hearing them.
            Timer::Heartbeat => self.setting_ms / 4,
            Timer::FreshVote => self.setting_ms / 2,
            Timer::LongestStatusGap => 5 * self.setting_ms,
            Timer::FirstRepeat => timeout_ms / 4,
            Timer::BlindRepeat { bytes } => timeout_ms / 4 * (1 + bytes as u64 / (4 << 10)),
            Timer::LongestRepeat => timeout_ms,
            Timer::Listening => 2 * timeout_ms,

            Timer::Canvass => self.setting_ms / 50,
            // An election executes nothing, so the first ones get a part of a view's time.
            Timer::Election(failed @ View(0..3)) => {
                (self.setting_ms >> (3 - failed.0)) + self.slack_ms
            }
            Timer::Election(View(failed)) => self.view_ms(View(failed - 3)),

            Timer::Overdue => timeout_ms / 3,
            Timer::OverdueGap => self.setting_ms / 8,
            Timer::Filling => self.setting_ms / 10,
            // No block is small enough to save the slack.
            Timer::QuickBlock => (timeout_ms - self.slack_ms) / 3 + self.slack_ms,
            Timer::Straggler => timeout_ms / 2,
            Timer::StragglerIgnored => 4 * timeout_ms,
            Timer::BatchLost => timeout_ms,
            Timer::Settlement { place } => timeout_ms / 2 + place * timeout_ms,

            Timer::LongestRoundTrip => unlearned_ms,
            Timer::Answer => unlearned_ms / 4,
            Timer::SlowAnswer | Timer::SilentPeerRests => 2 * unlearned_ms,
            Timer::SlowestAnswer => 8 * unlearned_ms,
            Timer::LyingPeerRests => 5 * timeout_ms,
        }
    }

    /// T.
    pub fn timeout_ms(&self) -> u64 {
        self.view_ms(View(0))
    }

    /// The part of T that is for syncs and round trips.
    pub fn slack_ms(&self) -> u64 {
        self.slack_ms
    }

    /// Each view lasts half as long again as the last, up to `max_view_timeout_ms`, and from there
    /// an eighth of that longer. With no last limit, some view outlasts any delay.
    fn view_ms(&self, View(mut views): View) -> u64 {
        let mut timeout_ms = self.setting_ms.max(self.learned_ms);
        while views > 0 && timeout_ms < self.knee_ms {
            timeout_ms = (timeout_ms + timeout_ms / 2).min(self.knee_ms);
            views -= 1;
        }
        timeout_ms
            .saturating_add(views.saturating_mul(self.knee_ms / 8))
            .saturating_add(self.slack_ms)
    }
}

/// Spaces the repeats of something: each waits twice as long as the last.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backoff {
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
            self.last_ms = now_ms;
            self.repeats = self.repeats.saturating_add(1);
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The manual gives these, and a peer's patience rests on another's.
    #[test]
    fn each_wait_follows_the_setting_the_slack_or_all_of_the_timeout() {
        let timers = Timers {
            setting_ms: 1_200,
            knee_ms: 60_000,
            learned_ms: 4_400,
            slack_ms: 400,
        };
        let (setting, unlearned, timeout) = (1_200, 1_600, 4_800);
        for (row, (timer, ms)) in [
            (Timer::Heartbeat, setting / 4),
            (Timer::FreshVote, setting / 2),
            (Timer::LongestStatusGap, 5 * setting),
            (Timer::OverdueGap, setting / 8),
            (Timer::Filling, setting / 10),
            (Timer::LongestRoundTrip, unlearned),
            (Timer::Answer, unlearned / 4),
            (Timer::SlowAnswer, 2 * unlearned),
            (Timer::SlowestAnswer, 8 * unlearned),
            (Timer::FirstRepeat, timeout / 4),
            (Timer::BlindRepeat { bytes: 28 << 10 }, 2 * timeout),
            (Timer::Listening, 2 * timeout),
            (Timer::Overdue, timeout / 3),
            (Timer::QuickBlock, 4_400 / 3 + 400),
            (Timer::Straggler, timeout / 2),
            (Timer::StragglerIgnored, 4 * timeout),
            (Timer::LyingPeerRests, 5 * timeout),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(timers.duration_ms(timer), ms, "row {row}");
        }
    }

    #[test]
    fn the_view_timeout_grows_by_half_up_to_its_cap_then_slowly_for_ever_and_never_overflows() {
        let views_ms = |timers: Timers, views: [u64; 5]| {
            views.map(|view| timers.duration_ms(Timer::View(View(view))))
        };
        let unlearned = Timers {
            setting_ms: 1_000,
            knee_ms: 60_000,
            learned_ms: 0,
            slack_ms: 0,
        };
        assert_eq!(
            views_ms(unlearned, [0, 1, 2, 11, 13]),
            [1_000, 1_500, 2_250, 60_000, 75_000]
        );
        let learned = Timers {
            learned_ms: 4_000,
            slack_ms: 300,
            ..unlearned
        };
        assert_eq!(
            views_ms(learned, [0, 1, 2, 7, u64::MAX]),
            [4_300, 6_300, 9_300, 60_300, u64::MAX]
        );
    }
}
