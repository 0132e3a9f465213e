//! When a node obeys `--vote-without-journal`. The operator then vouches for safety, and the node
//! still takes the blocks that its peers have.

use super::{Conditions, Timer, Turn};

pub(super) struct Waiver {
    /// Since when the node has been listening for peers, if the operator has given the waiver.
    given_ms: Option<u64>,
    committed_ms: Option<u64>,
}

impl Waiver {
    pub fn new(is_given: bool, now_ms: u64) -> Self {
        Self {
            given_ms: is_given.then_some(now_ms),
            committed_ms: None,
        }
    }

    pub fn on_commit(&mut self, now_ms: u64) {
        self.committed_ms = Some(now_ms);
    }

    pub fn applies(&self, conditions: &Conditions, turn: &Turn) -> bool {
        let Some(given_ms) = self.given_ms else {
            return false;
        };
        let (now_ms, timers) = (turn.now.steady_ms, &turn.timers);
        let has_listened = now_ms - given_ms >= timers.duration_ms(Timer::Listening);
        let is_fetching = self
            .committed_ms
            .is_some_and(|ms| now_ms < ms + timers.timeout_ms());
        has_listened && !is_fetching && !conditions.is_behind
    }
}
