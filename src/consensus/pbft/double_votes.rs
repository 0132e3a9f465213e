//! Notices validators that vote twice, and makes evidence of it. No rule of voting depends on this.

use std::collections::{BTreeMap, VecDeque};

use super::{Context, HeightMessage, Message, Turn, ViewChange};
use crate::{
    chain::{Evidence, Phase, Vote},
    consensus::{Output, Refusal, Stale},
    crypto::PublicKey,
};

const VOTES_REMEMBERED: usize = 16;
const EVIDENCE_PER_KEY: usize = 4;

pub(super) struct DoubleVoteDetector {
    /// Each validator's latest votes. Their signatures are checked only if two conflict.
    votes: BTreeMap<PublicKey, VecDeque<Vote>>,
    evidence: Vec<Evidence>,
}

fn is_same_slot(a: &Vote, b: &Vote) -> bool {
    (a.height, a.view, a.phase) == (b.height, b.view, b.phase)
}

impl DoubleVoteDetector {
    pub fn new(evidence: Vec<Evidence>) -> Self {
        Self {
            votes: BTreeMap::new(),
            evidence,
        }
    }

    pub fn evidence(&self) -> &[Evidence] {
        &self.evidence
    }

    pub fn on_message(
        &mut self,
        context: &Context,
        from: &PublicKey,
        message: &HeightMessage,
        turn: &mut Turn,
    ) {
        let vote = match message {
            HeightMessage::Outline(outline) => *outline.proposal.vote(),
            HeightMessage::Whole(Message::PrePrepare(pre_prepare, _)) => pre_prepare.vote,
            HeightMessage::Whole(Message::Vote(vote)) => *vote,
            HeightMessage::Whole(Message::ViewChange(change)) => {
                return self.on_view_change(context, change, turn);
            }
        };
        // Or anybody could push a validator's real votes out.
        if vote.key == *from {
            self.on_vote(context, vote, turn);
        }
    }

    /// A certificate shows what an equivocator told the others. Its votes are compared and not
    /// remembered, since they have not been checked.
    fn on_view_change(&mut self, context: &Context, change: &ViewChange, turn: &mut Turn) {
        let Some(prepared) = &change.prepared else {
            return;
        };
        let votes =
            prepared
                .certificate
                .votes(Phase::Prepare, change.signed.height, prepared.block);
        for vote in votes.take(context.validators().len()) {
            // One forged vote is as much work as a message may cause.
            if let Err(Refusal::BadCertificate(_)) = self.compare(context, vote, turn) {
                return;
            }
        }
    }

    pub fn on_vote(&mut self, context: &Context, vote: Vote, turn: &mut Turn) {
        // A vote with a wrong signature is refused where it is counted.
        let _ = self.compare(context, vote, turn);
        let votes = self.votes.entry(vote.key).or_default();
        if !votes.contains(&vote) {
            votes.truncate(VOTES_REMEMBERED - 1);
            votes.push_front(vote);
        }
    }

    fn compare(&mut self, context: &Context, vote: Vote, turn: &mut Turn) -> Result<(), Refusal> {
        let mut remembered = self.votes.get(&vote.key).into_iter().flatten();
        match remembered.find(|other| is_same_slot(other, &vote) && other.block != vote.block) {
            Some(other) => self.on_conflict(context, *other, vote, turn),
            None => Ok(()),
        }
    }

    /// Two votes that are said to conflict, by this node or by a peer.
    pub fn on_conflict(
        &mut self,
        context: &Context,
        a: Vote,
        b: Vote,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        let (validator, epoch) = context.owner_of(&a.key).ok_or(Stale::NoSeat)?;
        let mut held = self
            .evidence
            .iter()
            .filter(|evidence| evidence.first.key == a.key);
        if held.clone().count() >= EVIDENCE_PER_KEY {
            return Err(Stale::EnoughEvidence.into());
        }
        if held.any(|evidence| is_same_slot(&evidence.first, &a)) {
            return Err(Stale::Repeated.into());
        }
        let (first, second) = if a.block < b.block { (a, b) } else { (b, a) };
        let evidence = Evidence {
            validator,
            epoch,
            first,
            second,
        };
        evidence.check_votes(&context.chain_id, &context.verifier)?;
        self.evidence.push(evidence.clone());
        turn.emit(Output::Evidence(Box::new(evidence)));
        Ok(())
    }
}
