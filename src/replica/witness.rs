//! Notices double votes, and keeps and spreads the evidence.

use std::collections::{BTreeMap, VecDeque};

use super::{Halt, Message, Outgoing, Replica, Report, early::Addressed, outline::Outline};
use crate::{
    chain::{Evidence, Phase, Vote},
    consensus::{self, Proposal, Refusal},
    crypto::PublicKey,
};

const VOTES_REMEMBERED: usize = 16;
const EVIDENCE_PER_KEY: usize = 4;

pub(super) struct Witness {
    /// Each validator's latest votes. Their signatures are checked only if two conflict.
    votes: BTreeMap<PublicKey, VecDeque<Vote>>,
    pub evidence: Vec<Evidence>,
}

impl Witness {
    pub fn new(evidence: Vec<Evidence>) -> Self {
        Self {
            votes: BTreeMap::new(),
            evidence,
        }
    }

    fn wants(&self, vote: &Vote) -> bool {
        let against = || {
            self.evidence
                .iter()
                .filter(|evidence| evidence.first.key == vote.key)
        };
        against().count() < EVIDENCE_PER_KEY
            && !against().any(|evidence| same_slot(&evidence.first, vote))
    }
}

fn same_slot(a: &Vote, b: &Vote) -> bool {
    (a.height, a.view, a.phase) == (b.height, b.view, b.phase)
}

impl Replica {
    pub fn evidence(&self) -> &[Evidence] {
        &self.witness.evidence
    }

    pub(super) fn witness_message(&mut self, from: &PublicKey, message: &Addressed) {
        match message {
            Addressed::Outline(Outline {
                proposal: Proposal { vote, .. },
                ..
            })
            | Addressed::Whole(
                consensus::Message::Proposal(Proposal { vote, .. }, _)
                | consensus::Message::Vote(vote),
            ) => {
                if vote.key == *from {
                    self.witness_vote(*vote);
                }
            }
            // A certificate shows what an equivocator told the others. It is not remembered: unchecked,
            // it could push a validator's real votes out.
            Addressed::Whole(consensus::Message::ViewChange(change)) => {
                let Some(prepared) = &change.prepared else {
                    return;
                };
                let votes = prepared.certificate.votes(
                    Phase::Prepare,
                    change.signed.height,
                    prepared.block,
                );
                for vote in votes.take(self.head.validators.len()) {
                    if self.compare(vote).is_some_and(|is_genuine| !is_genuine) {
                        return;
                    }
                }
            }
        }
    }

    pub(super) fn witness_vote(&mut self, vote: Vote) {
        self.compare(vote);
        let votes = self.witness.votes.entry(vote.key).or_default();
        if !votes.contains(&vote) {
            votes.truncate(VOTES_REMEMBERED - 1);
            votes.push_front(vote);
        }
    }

    /// If a remembered vote conflicts with this one, whether both are genuine.
    fn compare(&mut self, vote: Vote) -> Option<bool> {
        let conflicts = |other: &&Vote| same_slot(other, &vote) && other.block != vote.block;
        let other = *self.witness.votes.get(&vote.key)?.iter().find(conflicts)?;
        Some(!matches!(
            self.on_evidence(other, vote),
            Err(Halt::Refused(Refusal::BadCertificate(_)))
        ))
    }

    pub(super) fn on_evidence(&mut self, a: Vote, b: Vote) -> Result<(), Halt> {
        let governance = &self.head.state.governance;
        let epochs = [
            (&governance.members, governance.epoch),
            (
                &governance.previous_members,
                governance.epoch.saturating_sub(1),
            ),
        ];
        let seat = epochs.into_iter().find_map(|(members, epoch)| {
            Some((
                members
                    .iter()
                    .find(|member| member.key == a.key)?
                    .name
                    .clone(),
                epoch,
            ))
        });
        let (validator, epoch) = seat
            .filter(|_| self.witness.wants(&a))
            .ok_or(Refusal::Stale)?;
        let (first, second) = if a.block < b.block { (a, b) } else { (b, a) };
        let evidence = Evidence {
            validator,
            epoch,
            first,
            second,
        };
        evidence
            .check_votes(&self.head.chain_id, &self.verifier)
            .map_err(Refusal::from)?;

        self.witness.evidence.push(evidence.clone());
        self.effects.evidence.push(evidence.clone());
        self.report(Report::Evidence(Box::new(evidence.clone())));
        let everyone = self.peers.linked().map(|(key, _)| *key).collect();
        let message = Message::Evidence(Box::new(evidence));
        self.effects.released.outgoing.push(Outgoing::Message {
            to: everyone,
            gossip: true,
            message,
        });
        Ok(())
    }

    pub(super) fn share_evidence(&mut self, to: PublicKey) {
        for evidence in self.witness.evidence.clone() {
            self.send_direct(to, Message::Evidence(Box::new(evidence)));
        }
    }
}
