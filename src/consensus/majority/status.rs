//! What a [`Member`] shows of itself.

use super::{EarlyOrders, Member, Step};
use crate::{
    chain::{Validator, View},
    consensus::{Conditions, Participation, Status, Timers},
    crypto::PublicKey,
};

impl Member {
    pub fn status(&self) -> Status<'_> {
        let heard_view = self.last_leader.map_or(View(0), |(view, _)| view);
        let is_changing_primary = self.is_voting && !self.leadership.has_leader();
        Status {
            participation: self.participation(),
            view: if self.is_voting {
                self.view()
            } else {
                heard_view
            },
            primary: self.primary(),
            is_changing_primary,
            leaderless_since_ms: self
                .leadership
                .leaderless_since_ms
                .filter(|_| is_changing_primary),
            has_proposal: !matches!(self.slot.step, Step::AwaitingProposal | Step::Building),
            is_rebuilding: matches!(self.slot.step, Step::Rebuilding(_)),
            is_decided: self.slot.decision.is_some(),
        }
    }

    /// Before it has heard of any leader, the proposer of the last block stands in.
    fn primary(&self) -> &Validator {
        let head = &self.context.head;
        let known = self.leadership.primary(self.context.me);
        let known = known.or(self.last_leader.map(|(_, leader)| leader));
        let validators = &head.validators.validators;
        let is_it = |validator: &&Validator| match known {
            Some(key) => validator.key == key,
            None => validator.name == head.header.proposer,
        };
        validators.iter().find(is_it).unwrap_or(&validators[0])
    }

    fn participation(&self) -> Participation {
        let Some(state) = &self.journal.state else {
            return Participation::JournalLost;
        };
        let votes_from = state.height;
        if self.is_voting {
            Participation::Voting
        } else if state.is_recovering {
            Participation::Recovering { votes_from }
        } else if votes_from > self.context.height() {
            Participation::BehindItsJournal { votes_from }
        } else {
            Participation::Following
        }
    }

    pub fn deadline_ms(&self, conditions: &Conditions) -> Option<u64> {
        let conditions = Conditions {
            is_committing: conditions.is_committing || self.is_busy(),
            ..*conditions
        };
        self.is_voting
            .then(|| self.leadership.deadline_ms(&conditions, &self.timers()))
    }

    pub fn timers(&self) -> Timers {
        self.pace.timers(self.context.head.params())
    }

    pub fn waiting_for(&self) -> Vec<PublicKey> {
        let mut others = self.context.other_validators();
        if self.leadership.is_leader() {
            others.retain(|key| !self.has_acknowledged(key));
        } else if self.leadership.has_leader() {
            others.retain(|key| *key == self.primary().key);
        }
        others
    }

    pub fn early_bytes(&self) -> (usize, usize) {
        let params = self.context.head.params();
        (self.early.bytes(), EarlyOrders::budget(params))
    }
}

/// All on which its next signatures depend, so that the exhaustive search can merge states. It
/// leaves out the timers, which the search fires at will, and the blocks, which it supplies.
#[cfg(test)]
impl Member {
    pub fn fingerprint(&self) -> String {
        let role = (
            self.is_voting,
            self.is_candidate(),
            self.leadership.is_leader(),
        );
        let recovery = self
            .journal
            .state
            .is_none()
            .then(|| self.recovery.fingerprint());
        format!(
            "{:?}",
            (&self.journal.state, role, self.slot.fingerprint(), recovery)
        )
    }
}
