//! How a node comes to vote: after it has lost its journal, and as a newcomer.
//!
//! A node without a journal asks a quorum of the others for their heights, over a fresh challenge. To
//! have signed at height h it must have held block h−1. A quorum certified that block, so each of them
//! held h−2, and an honest one of them is among those who answer. Whatever it signed is therefore at
//! most two above the highest answer, and it votes again from three above.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Fatal, Halt, Message, Replica, Report};
use crate::{
    chain::Height,
    consensus::{Promises, Refusal},
    crypto::{Claim, Hash, PublicKey, SecretKey, Signature},
    ledger::{Body, Nonce, Operation, Sender, Verified},
};

const NOTICE_LIFETIME_MS: u64 = 24 * 3_600_000;

/// A validator's height at some time after it saw the challenge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub challenge: Hash,
    pub height: Height,
    pub signature: Signature,
}

fn digest(chain_id: &Hash, challenge: &Hash, height: Height) -> Hash {
    Hash::tagged("quorate/height/1", &(chain_id, challenge, height))
}

impl Answer {
    pub fn sign(key: &SecretKey, chain_id: &Hash, challenge: Hash, height: Height) -> Self {
        Self {
            challenge,
            height,
            signature: key.sign(&digest(chain_id, &challenge, height)),
        }
    }
}

pub(super) struct Recovery {
    seed: Hash,
    /// With the operator's override: since when it has been listening for peers.
    overridden_ms: Option<u64>,
    /// The first answer from each validator, with the challenge that it answers.
    answers: BTreeMap<PublicKey, (Hash, Height)>,
    /// This node's own latest transaction.
    notice: Option<Hash>,
}

impl Recovery {
    pub fn new(seed: Hash, overridden: bool, now_ms: u64) -> Self {
        Self {
            seed,
            overridden_ms: overridden.then_some(now_ms),
            answers: BTreeMap::new(),
            notice: None,
        }
    }
}

impl Replica {
    /// What binds this node at the next height, or `None` if it must not vote there.
    pub(super) fn promises_for_next_height(&mut self) -> Option<Promises> {
        let (next, epoch) = (self.next_height(), self.head.validators.epoch);
        // The validators that answered can speak only for their own epoch.
        self.promises
            .take_if(|promises| promises.asked_in_epoch.is_some_and(|asked| asked < epoch));
        let promises = self
            .promises
            .as_ref()
            .filter(|promises| promises.height <= next)?;
        if promises.asked_in_epoch.is_some() {
            self.promise(Promises::none_at(next));
        }
        Some(
            self.promises
                .clone()
                .filter(|promises| promises.height == next)
                .unwrap_or(Promises::none_at(next)),
        )
    }

    /// New in each epoch, so that answers from an earlier one do not count.
    fn current_challenge(&self) -> Hash {
        Hash::tagged(
            "quorate/challenge/1",
            &(self.recovery.seed, self.head.validators.epoch),
        )
    }

    fn answer_of(&self, validator: &PublicKey) -> Option<Height> {
        let (challenge, height) = self.recovery.answers.get(validator)?;
        (*challenge == self.current_challenge()).then_some(*height)
    }

    pub(super) fn challenge(&mut self) {
        if self.promises.is_none() && self.has_seat(&self.me) {
            let mut silent = self.other_validators();
            silent.retain(|validator| self.answer_of(validator).is_none());
            self.send(silent, Message::Challenge(self.current_challenge()));
        }
    }

    pub(super) fn on_challenge(&mut self, from: PublicKey, challenge: Hash) -> Result<(), Halt> {
        // One that does not vote may have lost blocks that it once held.
        if !self.is_voting() || !self.has_seat(&from) {
            return Err(Refusal::Stale.into());
        }
        let answer = Answer::sign(
            &self.key,
            &self.head.chain_id,
            challenge,
            self.head.height(),
        );
        self.send(vec![from], Message::Answer(answer));
        Ok(())
    }

    pub(super) fn on_answer(&mut self, from: PublicKey, answer: Answer) -> Result<(), Halt> {
        self.peers.hint(from, answer.height);
        let is_awaited = self.promises.is_none() && self.head.validators.contains(&from);
        if !is_awaited
            || answer.challenge != self.current_challenge()
            || self.answer_of(&from).is_some()
        {
            return Err(Refusal::Stale.into());
        }
        let digest = digest(&self.head.chain_id, &answer.challenge, answer.height);
        if !self
            .verifier
            .check(Claim::new(&from, &digest, &answer.signature))
        {
            return Err(Refusal::BadSignature.into());
        }
        self.recovery
            .answers
            .insert(from, (answer.challenge, answer.height));
        Ok(())
    }

    /// The height to vote from, once it is known.
    fn safe_height(&self) -> Option<Height> {
        // An answer counts once this node holds that block, so nobody can name a height that never comes.
        let answers = self
            .other_validators()
            .into_iter()
            .filter_map(|validator| self.answer_of(&validator));
        let certified: Vec<Height> = answers
            .filter(|height| *height <= self.head.height())
            .collect();
        if certified.len() >= self.head.validators.quorum() {
            return certified
                .into_iter()
                .max()
                .map(|highest| Height(highest.0 + 3));
        }
        let waited_ms = self.now.steady_ms - self.recovery.overridden_ms?;
        let is_fetching = self
            .committed_ms
            .is_some_and(|ms| self.now.steady_ms < ms + self.timeout_ms());
        (waited_ms >= 2 * self.timeout_ms() && !is_fetching && !self.is_behind())
            .then(|| self.next_height())
    }

    pub(super) fn recover(&mut self) {
        if self.promises.is_none()
            && self.has_seat(&self.me)
            && let Some(votes_from) = self.safe_height()
        {
            let asked_in_epoch = Some(self.head.validators.epoch);
            self.promise(Promises {
                asked_in_epoch,
                ..Promises::none_at(votes_from)
            });
            self.report(Report::Recovered { votes_from });
            self.open_height();
        }
    }

    pub(super) fn send_notices(&mut self) -> Result<(), Fatal> {
        if self.is_voting() || !self.has_seat(&self.me) {
            return Ok(());
        }
        let Some(promises) = &self.promises else {
            return Ok(());
        };
        if promises.asked_in_epoch.is_some() {
            // An idle chain would never reach that height by itself.
            return self.send_notice(Vec::new());
        }
        let validators = &self.head.validators;
        let live = validators
            .keys()
            .filter(|key| self.live_peer(key).is_some())
            .count();
        let is_newcomer = !validators.contains(&self.me) && promises.height <= self.next_height();
        if is_newcomer && live >= validators.quorum() && !self.is_behind() {
            return self.send_notice(vec![Operation::Ready {
                node: self.me.into(),
            }]);
        }
        Ok(())
    }

    /// Submits a transaction from the node's own key, unless the last is still pending.
    fn send_notice(&mut self, operations: Vec<Operation>) -> Result<(), Fatal> {
        if self
            .recovery
            .notice
            .is_some_and(|hash| self.pool.contains(&hash))
        {
            return Ok(());
        }
        let unique = Hash::tagged(
            "quorate/notice/1",
            &(self.recovery.seed, self.head.height()),
        );
        let sender = Sender {
            address: self.me.into(),
            nonce: Nonce(u64::from_le_bytes(unique.0.as_chunks().0[0])),
        };
        let body = Body::new(
            vec![sender],
            self.ledger_time_ms().saturating_add(NOTICE_LIFETIME_MS),
            operations,
        );
        let Ok(transaction) = body.sign(&self.head.chain_id, [&*self.key]) else {
            return Ok(());
        };
        self.recovery.notice = Some(transaction.hash());
        let verified = Verified::all(&self.verifier, vec![Arc::new(transaction)]);
        self.admit(
            Some(self.me),
            None,
            verified.into_iter().flatten().collect(),
        )
        .map(drop)
    }
}
