//! Lies in votes and view changes: `equivocate`, `double-vote` and `lie-view-change`.

use super::{Adversary, Letter, forge::phantom};
use crate::{
    chain::{Phase, View, Vote},
    consensus::{
        Message::{PrePrepare, ViewChange, Vote as Ballot},
        pbft::{Justification, Prepared},
    },
    replica::{Input, Message, Replica},
};

/// The vote in a message, which for a proposal is the primary's PREPARE.
fn vote_in(message: &Message) -> Option<Vote> {
    match message {
        Message::Consensus(PrePrepare(proposal, _)) => Some(proposal.vote),
        Message::Outline(outline) => Some(*outline.proposal.vote()),
        Message::Consensus(Ballot(vote)) => Some(*vote),
        _ => None,
    }
}

impl Adversary {
    /// Half the honest validators get a rival block. Its votes come from [`Self::echo`] alone.
    pub(super) fn equivocate(&mut self, letter: Letter, replica: &Replica) {
        match &letter.message {
            Message::Consensus(Ballot(_)) => {}
            Message::Consensus(PrePrepare(proposal, block)) => {
                let Some(rival) = self.forger.rival(replica, block) else {
                    return self.pass(letter);
                };
                let (head, vote) = (replica.head(), proposal.vote);
                let justification = proposal.justification.clone();
                let lie =
                    self.forger
                        .proposal(head, (vote.height, vote.view), justification, rival);
                let honest = self.forger.honest(head, vote.view);
                let (deceived, rest) = letter
                    .to
                    .iter()
                    .partition(|key| honest[..honest.len() / 2].contains(key));
                self.whisper(deceived, lie);
                self.whisper(rest, letter.message);
            }
            _ => self.pass(letter),
        }
    }

    /// Backs, to each validator, whichever block that validator has voted for. So several
    /// equivocators pull the same way without a word between them.
    pub(super) fn echo(&mut self, input: &Input, replica: &Replica) {
        let Input::Message { from, message } = input else {
            return;
        };
        let Some(vote) = vote_in(message).filter(|vote| vote.phase == Phase::Prepare) else {
            return;
        };
        if self.echoed.insert(*from, vote) != Some(vote) {
            for phase in [Phase::Prepare, Phase::Commit] {
                let echo =
                    self.forger
                        .vote(replica.head(), phase, (vote.height, vote.view), vote.block);
                self.whisper(vec![*from], Message::Consensus(Ballot(echo)));
            }
        }
    }

    pub(super) fn double_vote(&mut self, letter: Letter, replica: &Replica) {
        let Some(vote) = vote_in(&letter.message) else {
            return self.pass(letter);
        };
        let slot = (vote.height, vote.view);
        let other = self
            .forger
            .vote(replica.head(), vote.phase, slot, phantom(vote.block));
        let message = Message::Consensus(Ballot(other));
        let mut both = [
            Letter {
                to: letter.to.clone(),
                gossip: letter.gossip,
                message,
            },
            letter,
        ];
        both.rotate_left(self.forger.pick(2, (slot, vote.phase)));
        both.into_iter().for_each(|letter| self.pass(letter));
    }

    pub(super) fn lie_in_view_change(&mut self, mut letter: Letter, replica: &Replica) {
        let (head, forger) = (replica.head(), &self.forger);
        let forged = |(height, View(view)), block| {
            let slot = (height, View(view.saturating_sub(1)));
            let certificate =
                forger.certificate(head, Phase::Prepare, slot, block, forger.pick(4, slot));
            Prepared { block, certificate }
        };
        match &letter.message {
            Message::Consensus(ViewChange(change)) => {
                let slot = (change.signed.height, change.signed.view);
                let prepared =
                    (forger.pick(3, slot) == 0).then(|| forged(slot, phantom(head.hash)));
                letter.message =
                    Message::Consensus(ViewChange(forger.view_change(head, slot, prepared)));
            }
            Message::Consensus(PrePrepare(proposal, block)) => {
                if let Some(Justification {
                    mut claims,
                    prepared: Some(prepared),
                }) = proposal.justification.clone()
                    && let Some(rival) = forger.rival(replica, block)
                {
                    let slot = (proposal.vote.height, proposal.vote.view);
                    let prepared = match forger.pick(5, slot) {
                        // The genuine justification, for another block.
                        0 => Some(prepared),
                        // The genuine claims, as if none had a certificate.
                        1 => None,
                        2 => {
                            claims.iter_mut().for_each(|signed| signed.claim = None);
                            None
                        }
                        3 => {
                            claims.fill(forger.view_change(head, slot, None).signed);
                            None
                        }
                        _ => {
                            let prepared = forged(slot, rival.hash());
                            let own = forger
                                .view_change(head, slot, Some(prepared.clone()))
                                .signed;
                            let place = claims.iter().position(|signed| signed.key == own.key);
                            claims[place.unwrap_or(0)] = own;
                            claims.sort_by_key(|signed| signed.key);
                            Some(prepared)
                        }
                    };
                    letter.message = forger.proposal(
                        head,
                        slot,
                        Some(Justification { claims, prepared }),
                        rival,
                    );
                }
            }
            // Withholding its COMMITs leaves more blocks prepared and undecided, to lie about.
            Message::Consensus(Ballot(vote)) if vote.phase == Phase::Commit => return,
            _ => {}
        }
        self.pass(letter);
    }
}
