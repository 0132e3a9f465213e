//! When a view ends. Only progress depends on this file, and never safety.

use super::{Round, Step, Turn};
use crate::{
    chain::View,
    consensus::{
        Conditions, Timer, Timers,
        pace::{Pace, Wait},
    },
};

impl Round {
    /// V3 says when. A timer that runs is not started again.
    pub(super) fn start_timer(&mut self, turn: &Turn) {
        self.timer_started_ms.get_or_insert(turn.now.steady_ms);
    }

    /// Since when the primary has kept this node waiting. In view 0 a watched transaction counts
    /// too, except at the primary, which may be waiting until the others hold it.
    fn waiting_since_ms(&self, conditions: &Conditions) -> Option<u64> {
        let is_watching = self.view == View(0) && self.primary() != self.context.me;
        match (self.timer_started_ms, conditions.watched_since_ms) {
            (Some(started_ms), Some(watched_ms)) if is_watching => Some(started_ms.min(watched_ms)),
            (None, Some(watched_ms)) if is_watching => Some(watched_ms),
            (started_ms, _) => started_ms,
        }
    }

    /// When the view ends, if it is to.
    pub(super) fn deadline_ms(
        &self,
        conditions: &Conditions,
        timers: &Timers,
        now_ms: u64,
    ) -> Option<u64> {
        // Once the block is decided, another primary is no help in fetching it.
        if self.decided_block().is_some() || conditions.is_committing {
            return None;
        }
        // The primary is not to blame for the time that this node takes to execute a block.
        if matches!(self.step, Step::Building(_) | Step::Judging(..)) {
            return None;
        }
        let timeout_ms = timers.duration_ms(Timer::View(self.view));
        let is_primary = self.primary() == self.context.me;
        let gone_ms = if is_primary {
            u64::MAX
        } else {
            conditions.primary.gone_ms(timeout_ms)
        };
        let deadline_ms = match self.waiting_since_ms(conditions) {
            Some(since_ms) => since_ms.saturating_add(timeout_ms).min(gone_ms),
            None if self.view == View(0) && conditions.has_work && !is_primary => gone_ms,
            None => return None,
        };
        // Nor does a height that an honest validator has ended need another primary.
        if deadline_ms <= now_ms && conditions.is_behind {
            return None;
        }
        Some(deadline_ms)
    }

    /// V1.
    pub(super) fn check_timer(&mut self, conditions: &Conditions, turn: &mut Turn) {
        let now_ms = turn.now.steady_ms;
        let deadline_ms = self.deadline_ms(conditions, &turn.timers, now_ms);
        if deadline_ms.is_some_and(|deadline_ms| deadline_ms <= now_ms)
            && let Some(next) = self.view.0.checked_add(1)
        {
            self.enter_view(View(next), turn);
        }
    }

    /// Tells `pace` how long the primary has kept this node waiting so far.
    pub(super) fn report_wait(&self, pace: &mut Pace, conditions: &Conditions, turn: &Turn) {
        let Some(since_ms) = self.waiting_since_ms(conditions) else {
            return;
        };
        if conditions.is_behind {
            return pace.forget_wait();
        }
        let wait = Wait {
            view: self.view,
            primary: self.primary(),
            since_ms,
            timeout_ms: turn.timers.duration_ms(Timer::View(self.view)),
        };
        pace.observe(wait, turn.now.steady_ms);
    }
}
