//! How a validator that has lost its journal comes to vote again: rule R3.
//!
//! It asks q other validators for the heights of their last blocks, over a fresh challenge. To have
//! signed at height h it must have held block h−1. A quorum certified that block, so each of them
//! held h−2, and they share at least f+1 with those who answer. Whatever it signed is therefore at
//! most two above the highest answer, and it votes again from three above.
//!
//! That fails for the first height of an epoch, whose parent other validators certified. So it
//! also sits out the height that is open.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Context, Turn};
use crate::{
    chain::Height,
    consensus::{Conditions, PeerMessage, Refusal, Stale, waiver::Waiver},
    crypto::{Hash, PublicKey, SecretKey, Signature, SignatureCheck},
};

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

/// The side of the node that has lost its journal.
pub(super) struct Challenger {
    seed: Hash,
    /// The first answer from each validator.
    answers: BTreeMap<PublicKey, Answer>,
    waiver: Waiver,
}

impl Challenger {
    pub fn new(seed: Hash, is_overridden: bool, now_ms: u64) -> Self {
        Self {
            seed,
            answers: BTreeMap::new(),
            waiver: Waiver::new(is_overridden, now_ms),
        }
    }

    /// New at each start and in each epoch, so that no earlier answer counts.
    fn challenge(&self, context: &Context) -> Hash {
        Hash::tagged("quorate/challenge/1", &(self.seed, context.epoch()))
    }

    fn answered_height(&self, context: &Context, validator: &PublicKey) -> Option<Height> {
        let answer = self.answers.get(validator)?;
        (answer.challenge == self.challenge(context)).then_some(answer.height)
    }

    /// Challenges the validators that have not answered.
    pub fn ask(&self, context: &Context, turn: &mut Turn) {
        if context.has_seat(&context.me) {
            let mut silent = context.other_validators();
            silent.retain(|validator| self.answered_height(context, validator).is_none());
            turn.send(silent, PeerMessage::Challenge(self.challenge(context)));
        }
    }

    pub fn on_answer(
        &mut self,
        context: &Context,
        from: PublicKey,
        answer: Answer,
    ) -> Result<(), Refusal> {
        if !context.validators().contains(&from) {
            return Err(Stale::Unasked.into());
        }
        // An answer from before the loss would say nothing of what was signed since.
        if answer.challenge != self.challenge(context) {
            return Err(Stale::OldChallenge.into());
        }
        if self.answered_height(context, &from).is_some() {
            return Err(Stale::Repeated.into());
        }
        let digest = digest(&context.chain_id, &answer.challenge, answer.height);
        if !context
            .verifier
            .check(SignatureCheck::new(&from, &digest, &answer.signature))
        {
            return Err(Refusal::BadSignature);
        }
        self.answers.insert(from, answer);
        Ok(())
    }

    pub fn on_commit(&mut self, now_ms: u64) {
        self.waiver.on_commit(now_ms);
    }

    /// The height to vote from, once it is known.
    pub fn safe_height(
        &self,
        context: &Context,
        conditions: &Conditions,
        turn: &Turn,
    ) -> Option<Height> {
        if !context.has_seat(&context.me) {
            return None;
        }
        // An answer counts once this node holds that block. So nobody can name a height that never
        // comes, and the epoch that was asked is not an old one.
        let others = context.other_validators();
        let answers = others
            .iter()
            .filter_map(|validator| self.answered_height(context, validator));
        let reached: Vec<Height> = answers.filter(|height| *height < context.height).collect();
        if reached.len() >= context.quorum() {
            let highest = reached.into_iter().max()?;
            return Some(Height(highest.0 + 3).max(context.height.next()));
        }
        self.waiver
            .applies(conditions, turn)
            .then_some(context.height)
    }
}

struct UnsignedAnswer {
    challenge: Hash,
    height: Height,
    digest: Hash,
}

/// The side of a validator that is asked.
#[derive(Default)]
pub(super) struct Responder {
    /// At most one for each asker, so that none can keep the signer busy.
    unsigned: BTreeMap<PublicKey, UnsignedAnswer>,
}

impl Responder {
    pub fn on_challenge(
        &mut self,
        context: &Context,
        from: PublicKey,
        challenge: Hash,
    ) -> Result<(), Refusal> {
        if self.unsigned.contains_key(&from) {
            return Err(Stale::TooSoon.into());
        }
        let height = context.height.previous();
        let digest = digest(&context.chain_id, &challenge, height);
        self.unsigned.insert(
            from,
            UnsignedAnswer {
                challenge,
                height,
                digest,
            },
        );
        Ok(())
    }

    pub fn next_digest(&self) -> Option<Hash> {
        self.unsigned.values().next().map(|answer| answer.digest)
    }

    pub fn on_signed(&mut self, digest: Hash, signature: Signature, turn: &mut Turn) {
        for (asker, unsigned) in self
            .unsigned
            .extract_if(.., |_, unsigned| unsigned.digest == digest)
        {
            let answer = Answer {
                challenge: unsigned.challenge,
                height: unsigned.height,
                signature,
            };
            turn.send(vec![asker], PeerMessage::Answer(answer));
        }
    }
}
