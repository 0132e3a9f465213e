//! Measures a link, and decides how much bulk may be on it.
//!
//! The streams of a connection share its send buffer and the queues of its path. So bulk is written
//! only against credit, which the receiver returns as it reads: about enough to fill the link, so
//! that a vote finds the buffer almost empty.

use std::time::{Duration, Instant};

/// What may queue on the path is what the link carries in this time, or in a quarter of a long
/// round trip. While nothing does queue, the same allowance makes the window grow with each round
/// trip.
const QUEUEING: Duration = Duration::from_millis(10);
/// And this much, by which links that share a line come to share it evenly.
const QUEUED_BYTES: u64 = 8 << 10;
const FIRST_WINDOW_BYTES: u64 = 32 << 10;
const MOST_WINDOW_BYTES: u64 = 8 << 20;
/// Credit is spent in pieces of at least this size, and returned as soon as half as much has come.
pub(super) const LEAST_PIECE_BYTES: u64 = 4 << 10;
const SHORTEST_ROUND: Duration = Duration::from_millis(20);
/// The shortest round trip is forgotten after one to two of these, since routes change.
const MEMORY: Duration = Duration::from_secs(60);

/// The peer has acknowledged what was never sent.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Unsent;

/// One measurement of the rate, which lasts at least a round trip.
struct Round {
    started: Instant,
    taken_bytes: u64,
    /// Whether the sender has waited for credit, and whether it has had nothing to send.
    was_held_up: bool,
    has_run_dry: bool,
}

pub(super) struct Flow {
    sent_bytes: u64,
    taken_bytes: u64,
    window_bytes: u64,
    round: Round,
    bytes_per_s: Option<u64>,
    /// When the ping that is under way left.
    pinged: Option<Instant>,
    round_trip: Option<Duration>,
    shortest_us: Least,
    /// How long the peer's signals have lately queued on their way here, and the least that one has
    /// taken, by the difference of two unrelated clocks.
    returning: Duration,
    quickest_return_us: Least,
    opened: Instant,
}

/// The least of the samples of this period and the last.
struct Least {
    samples: [Option<i128>; 2],
    period: Instant,
}

impl Least {
    fn new(now: Instant) -> Self {
        Self {
            samples: [None; 2],
            period: now,
        }
    }

    fn get(&self) -> Option<i128> {
        self.samples.into_iter().flatten().min()
    }

    fn note(&mut self, sample: i128, now: Instant) {
        if now - self.period >= MEMORY {
            (self.samples, self.period) = ([self.samples[1], None], now);
        }
        self.samples[1] = Some(self.samples[1].map_or(sample, |least| least.min(sample)));
    }
}

fn micros(count: i128) -> Duration {
    Duration::from_micros(count.try_into().unwrap_or(u64::MAX))
}

impl Flow {
    pub fn new(now: Instant) -> Self {
        Self {
            sent_bytes: 0,
            taken_bytes: 0,
            window_bytes: FIRST_WINDOW_BYTES,
            round: Round {
                started: now,
                taken_bytes: 0,
                was_held_up: false,
                has_run_dry: true,
            },
            bytes_per_s: None,
            pinged: None,
            round_trip: None,
            shortest_us: Least::new(now),
            returning: Duration::ZERO,
            quickest_return_us: Least::new(now),
            opened: now,
        }
    }

    pub fn unacknowledged_bytes(&self) -> u64 {
        self.sent_bytes - self.taken_bytes
    }

    /// What the link carried when it last had all that it could take.
    pub fn bytes_per_s(&self) -> Option<u64> {
        self.bytes_per_s
    }

    /// A ping that is overdue counts already.
    pub fn round_trip(&self, now: Instant) -> Option<Duration> {
        Some(
            self.round_trip?
                .max(self.pinged.map_or(Duration::ZERO, |pinged| now - pinged)),
        )
    }

    /// How many of these bytes may be written now. They count as written.
    pub fn spend(&mut self, bytes: usize) -> Option<usize> {
        let credit = self
            .window_bytes
            .saturating_sub(self.unacknowledged_bytes());
        let piece = credit.min(bytes as u64);
        self.round.was_held_up |= piece < bytes as u64;
        if piece < LEAST_PIECE_BYTES.min(bytes as u64) {
            return None;
        }
        self.sent_bytes += piece;
        Some(piece as usize)
    }

    pub fn on_nothing_to_send(&mut self) {
        self.round.has_run_dry = true;
    }

    /// Whether a ping may leave. One is under way at a time.
    pub fn ping(&mut self, now: Instant) -> bool {
        let is_free = self.pinged.is_none();
        self.pinged.get_or_insert(now);
        is_free
    }

    pub fn on_pong(&mut self, now: Instant) -> Result<(), Unsent> {
        let sample = now - self.pinged.take().ok_or(Unsent)?;
        self.round_trip = Some(
            self.round_trip
                .map_or(sample, |smoothed| (smoothed + sample) / 2),
        );
        self.shortest_us.note(sample.as_micros() as i128, now);
        Ok(())
    }

    /// This end's clock, for its signals.
    pub fn clock_us(&self, now: Instant) -> u64 {
        (now - self.opened).as_micros() as u64
    }

    /// A signal left at this time by the peer's clock. Credit that waits behind the peer's own bulk
    /// is no reason to send less.
    pub fn on_signal(&mut self, sent_us: u64, now: Instant) {
        let way_us = i128::from(self.clock_us(now)) - i128::from(sent_us);
        self.quickest_return_us.note(way_us, now);
        let queued = micros(way_us - self.quickest_return_us.get().unwrap_or(way_us));
        self.returning = (7 * self.returning + queued.min(self.round_trip.unwrap_or_default())) / 8;
    }

    /// The peer has read so much bulk in all. `is_idle` says that none waits to be written.
    pub fn on_taken(&mut self, bytes: u64, is_idle: bool, now: Instant) -> Result<(), Unsent> {
        if !(self.taken_bytes..=self.sent_bytes).contains(&bytes) {
            return Err(Unsent);
        }
        self.taken_bytes = bytes;
        let Some(shortest) = self.shortest_us.get().map(micros) else {
            return Ok(());
        };
        let elapsed = now - self.round.started;
        if bytes > self.round.taken_bytes
            && elapsed >= SHORTEST_ROUND.max(self.round_trip.unwrap_or(shortest))
        {
            self.adjust(
                (bytes - self.round.taken_bytes) as f64 / elapsed.as_secs_f64(),
                shortest,
            );
            self.round = Round {
                started: now,
                taken_bytes: bytes,
                was_held_up: false,
                has_run_dry: is_idle,
            };
        }
        Ok(())
    }

    fn adjust(&mut self, bytes_per_s: f64, shortest: Duration) {
        let queueing = QUEUEING.max(shortest / 4);
        let shortest = shortest + self.returning;
        let fitting = ((bytes_per_s * (shortest + queueing).as_secs_f64()) as u64)
            .saturating_add(QUEUED_BYTES);
        // A sender with little to send shows a low rate, which says nothing of the link.
        let is_full = self.round.was_held_up && !self.round.has_run_dry;
        let is_queueing = self
            .round_trip
            .is_some_and(|round_trip| round_trip > shortest + 4 * queueing);
        if fitting > self.window_bytes {
            self.window_bytes = fitting.min(MOST_WINDOW_BYTES);
        } else if is_full || is_queueing {
            self.window_bytes = self.window_bytes.midpoint(fitting);
        }
        let measured = bytes_per_s as u64;
        self.bytes_per_s = match self.bytes_per_s {
            Some(known) if is_full => Some(known.midpoint(measured)),
            Some(known) => Some(known.max(measured)),
            None => is_full.then_some(measured),
        };
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// A sender with endless bulk, on a line with a queue.
    struct Path {
        flow: Flow,
        start: Instant,
        now_us: u64,
        line_free_us: u64,
        /// When each answer comes back: the bytes taken, or a pong.
        answers: VecDeque<(u64, Option<u64>)>,
    }

    impl Path {
        fn new() -> Self {
            let start = Instant::now();
            Self {
                flow: Flow::new(start),
                start,
                now_us: 0,
                line_free_us: 0,
                answers: VecDeque::new(),
            }
        }

        /// The share of the line that was used in the last ten seconds, and the longest wait for it
        /// in them.
        fn run(&mut self, seconds: u64, bytes_per_s: u64, round_trip_ms: u64) -> (f64, u64) {
            let (mut taken_before, mut longest_wait_us) = (0, 0);
            for ms_left in (0..seconds * 1_000).rev() {
                self.now_us += 1_000;
                self.line_free_us = self.line_free_us.max(self.now_us);
                let now = self.start + Duration::from_micros(self.now_us);
                while let Some((_, answer)) = self
                    .answers
                    .pop_front_if(|(at_us, _)| *at_us <= self.now_us)
                {
                    match answer {
                        Some(bytes) => self.flow.on_taken(bytes, false, now).unwrap(),
                        None => self.flow.on_pong(now).unwrap(),
                    }
                }
                if (ms_left + 1) % 500 == 0 && self.flow.ping(now) {
                    self.answers
                        .push_back((self.line_free_us + round_trip_ms * 1_000, None));
                }
                while let Some(piece) = self.flow.spend(16 << 10) {
                    self.line_free_us += piece as u64 * 1_000_000 / bytes_per_s;
                    self.answers.push_back((
                        self.line_free_us + round_trip_ms * 1_000,
                        Some(self.flow.sent_bytes),
                    ));
                }
                longest_wait_us = longest_wait_us.max(self.line_free_us - self.now_us);
                if ms_left == 10_000 {
                    (taken_before, longest_wait_us) = (self.flow.taken_bytes, 0);
                }
            }
            (
                (self.flow.taken_bytes - taken_before) as f64 / (10 * bytes_per_s) as f64,
                longest_wait_us / 1_000,
            )
        }
    }

    #[test]
    fn bulk_nearly_fills_any_link_and_leaves_a_short_queue_before_a_vote() {
        for (bytes_per_s, round_trip_ms, most_wait_ms) in [
            (30_000, 100, 600),
            (400_000, 100, 80),
            (6_000_000, 50, 30),
            (6_000_000, 600, 200),
        ] {
            let mut path = Path::new();
            let (used, wait_ms) = path.run(40, bytes_per_s, round_trip_ms);
            // Credit returns a piece at a time, so a link on which a piece outlasts the queue is
            // idle at times.
            assert!(
                used > 0.85 && wait_ms <= most_wait_ms,
                "{bytes_per_s} B/s: {used} used, {wait_ms} ms"
            );
            assert!(path.flow.bytes_per_s().unwrap().abs_diff(bytes_per_s) < bytes_per_s / 5);
        }
    }

    #[test]
    fn the_window_follows_a_link_that_grows_thinner_or_longer() {
        let mut path = Path::new();
        path.run(20, 6_000_000, 20);
        assert!(path.run(30, 400_000, 20).1 <= 80);
        assert!(path.run(150, 400_000, 400).0 > 0.95);
    }

    #[test]
    fn an_answer_to_what_was_never_sent_is_refused() {
        let (now, mut flow) = (Instant::now(), Flow::new(Instant::now()));
        assert_eq!(flow.spend(100), Some(100));
        assert_eq!(flow.on_taken(101, true, now), Err(Unsent));
        assert_eq!(flow.on_taken(100, true, now), Ok(()));
        assert_eq!(flow.on_taken(99, true, now), Err(Unsent));
        assert_eq!(flow.on_pong(now), Err(Unsent));
    }
}
