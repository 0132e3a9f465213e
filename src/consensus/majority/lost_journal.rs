//! How a validator that has lost its journal comes to take part again: rule S6.
//!
//! It has forgotten a vote or a promise, and perhaps a block that it acknowledged. It asks *every*
//! other validator for its view and height. A majority would not do: it may leave out the one
//! candidate that has the forgotten vote, and is about to win with it.
//!
//! **Views.** Whoever has its vote or promise has journalled that view, and says so. If that node
//! has lost its journal too, its candidacy has ended with its process; and if it had won by then, a
//! majority was in that view, of whom one still knows. That one must answer after the loss, so each
//! newly heard loss starts the asking again. The validator then enters the highest view that it is
//! told, as if it had voted there.
//!
//! **Blocks.** To have acknowledged at height h, it must have held block h−1. A majority had
//! acknowledged that, of whom one still knows, so the highest answer is at least h−1. It takes no
//! part, not even in elections, until the others have committed one block above the highest answer.
//! By then all that it acknowledged is settled.
//!
//! Only answers from its own epoch count, and it asks again if that ends first.

use std::collections::BTreeMap;

use super::{Context, Note, State};
use crate::{
    chain::{Height, View},
    consensus::{Conditions, Stale, Turn, waiver::Waiver},
    crypto::{Hash, PublicKey},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Answer {
    Knows(View, Height),
    LostToo,
}

pub(super) struct Recovery {
    /// New at each start, in each epoch and after each other loss, so that no earlier answer counts.
    challenge: Hash,
    answers: BTreeMap<PublicKey, Answer>,
    pub waiver: Waiver,
}

impl Recovery {
    pub fn new(seed: Hash, waiver: Waiver) -> Self {
        Self {
            challenge: Hash::tagged("quorate/challenge/2", &seed),
            answers: BTreeMap::new(),
            waiver,
        }
    }

    fn renew_challenge(&mut self) {
        self.challenge = Hash::tagged("quorate/challenge/2", &self.challenge);
    }

    pub fn on_epoch(&mut self) {
        self.renew_challenge();
        self.answers.clear();
    }

    /// Those that have lost theirs are asked again too, since they may have recovered.
    pub fn unanswered(&self, context: &Context) -> Vec<PublicKey> {
        let mut others = context.other_validators();
        others.retain(|key| !matches!(self.answers.get(key), Some(Answer::Knows(..))));
        others
    }

    pub fn ask(&self, context: &Context, turn: &mut Turn) {
        if context.has_seat(&context.me) {
            let challenge = Note::Challenge(self.challenge);
            turn.emit(context.note(self.unanswered(context), View(0), challenge));
        }
    }

    pub fn on_answer(
        &mut self,
        from: PublicKey,
        challenge: Hash,
        (view, height): (View, Option<Height>),
    ) -> Result<(), Stale> {
        // An answer from before the loss would say nothing of what was done since.
        if challenge != self.challenge {
            return Err(Stale::OldChallenge);
        }
        let answer = height.map_or(Answer::LostToo, |height| Answer::Knows(view, height));
        match self.answers.insert(from, answer) {
            Some(earlier) if earlier == answer => return Err(Stale::Repeated),
            _ if answer == Answer::LostToo => {
                self.renew_challenge();
                self.answers.retain(|_, answer| *answer == Answer::LostToo);
            }
            _ => {}
        }
        Ok(())
    }

    /// What to write in a new journal, once that is known.
    pub fn state(&self, context: &Context, conditions: &Conditions, turn: &Turn) -> Option<State> {
        if !context.has_seat(&context.me) {
            return None;
        }
        let (mut view, mut highest, mut knowing) = (View(0), context.height(), 0);
        for answer in self.answers.values() {
            if let Answer::Knows(their_view, height) = *answer {
                (view, highest) = (view.max(their_view), highest.max(height));
                knowing += 1;
            }
        }
        let have_all_answered = self.answers.len() == context.other_validators().len();
        // They meet every other majority, and can commit the blocks that this node sits out.
        let is_majority_left = knowing >= context.majority();
        let height = if have_all_answered && is_majority_left {
            highest.next().next()
        } else if self.waiver.applies(conditions, turn) {
            context.height()
        } else {
            return None;
        };
        Some(State {
            epoch: context.epoch(),
            view,
            voted_for: Some(context.me),
            height,
            is_recovering: true,
            ..State::default()
        })
    }
}

#[cfg(test)]
impl Recovery {
    pub fn fingerprint(&self) -> String {
        format!("{:?}", (self.challenge, &self.answers))
    }
}
