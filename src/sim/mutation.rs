//! Makes small changes to a validator's real messages, and signs most of them again.

use std::sync::Arc;

use rand::{RngExt, SeedableRng, seq::IndexedRandom};

use super::Random;
use crate::{
    adversary::forge::{Forger, make_whole, phantom},
    chain::{Block, BlockHash, Height, Phase, View},
    consensus::{
        Message as Consensus, Outline, Part, ShortName,
        pbft::{Justification, Prepared},
    },
    crypto::SecretKey,
    replica::{Message, Outgoing, Replica},
};

pub(super) struct Mutator {
    forger: Forger,
    random: Random,
    /// What it has said before, to say again or to take parts from.
    said: Vec<Consensus>,
}

impl Mutator {
    pub fn new(key: Arc<SecretKey>, accomplices: Vec<Arc<SecretKey>>, seed: u64) -> Self {
        Self {
            forger: Forger::new(key, accomplices, seed),
            random: Random::seed_from_u64(seed),
            said: Vec::new(),
        }
    }

    /// Some receivers get a mutant: before the real message, after it, or in its place.
    pub fn distort(&mut self, outgoing: &mut Vec<Outgoing>, replica: &Replica) {
        for mut real in std::mem::take(outgoing) {
            let mut both = Vec::new();
            if let Outgoing::Message { message, .. } = &mut real {
                self.mutate_outline(message, replica);
            }
            if let Outgoing::Message {
                to,
                gossip,
                message: Message::Consensus(message),
            } = &mut real
            {
                let is_repeat = self.said.iter().rev().take(4).any(|said| said == message);
                self.said.extend((!is_repeat).then(|| message.clone()));
                if self.random.random_ratio(1, if is_repeat { 8 } else { 2 }) {
                    let some: Vec<_> = to
                        .iter()
                        .copied()
                        .filter(|_| self.random.random_ratio(2, 3))
                        .collect();
                    if self.random.random() {
                        to.retain(|key| !some.contains(key));
                        *gossip = false;
                    }
                    let message = self.mutate(message.clone(), replica);
                    both.push(Outgoing::Message {
                        to: some,
                        gossip: false,
                        message,
                    });
                }
            }
            both.insert(self.random.random_range(0..=both.len()), real);
            outgoing.extend(both);
        }
    }

    /// At times changes its parts, and at times makes it a whole proposal, which may then be
    /// changed as such.
    fn mutate_outline(&mut self, message: &mut Message, replica: &Replica) {
        let Message::Outline(Outline {
            parts, proposal, ..
        }) = message
        else {
            return;
        };
        match self.random.random_range(0..8) {
            0 => parts.reverse(),
            1 => drop(parts.pop()),
            2 => parts.extend(parts.first().cloned()),
            3 => parts.push(Part::Named(ShortName::new(
                &proposal.block(),
                b"no transaction",
            ))),
            4 | 5 => drop(make_whole(message, replica)),
            _ => {}
        }
    }

    fn mutate(&mut self, message: Consensus, replica: &Replica) -> Message {
        let head = replica.head();
        let message = match self.said.choose(&mut self.random) {
            Some(old) if self.random.random_ratio(1, 8) => return Message::Consensus(old.clone()),
            _ => message,
        };
        Message::Consensus(match message {
            Consensus::Vote(mut vote) => {
                match self.random.random_range(0..5) {
                    0 => {
                        vote.phase = if vote.phase == Phase::Commit {
                            Phase::Prepare
                        } else {
                            Phase::Commit
                        }
                    }
                    1 => vote.block = self.other_block(vote.block),
                    2 => vote.signature.0[1][0] ^= 1,
                    3 => {
                        vote.key = *self
                            .forger
                            .honest(head, vote.view)
                            .first()
                            .unwrap_or(&vote.key)
                    }
                    _ => (vote.height, vote.view) = self.near((vote.height, vote.view)),
                }
                let signed =
                    self.forger
                        .vote(head, vote.phase, (vote.height, vote.view), vote.block);
                Consensus::Vote(if self.random.random() { signed } else { vote })
            }
            Consensus::ViewChange(change) => {
                let (mut slot, mut prepared) =
                    ((change.signed.height, change.signed.view), change.prepared);
                match self.random.random_range(0..2) {
                    0 => slot = self.near(slot),
                    _ => self.mutate_claim(&mut prepared),
                }
                Consensus::ViewChange(self.forger.view_change(head, slot, prepared))
            }
            Consensus::PrePrepare(proposal, mut block) => {
                let (mut slot, mut why) = (
                    (proposal.vote.height, proposal.vote.view),
                    proposal.justification,
                );
                match (self.random.random_range(0..7), &mut why) {
                    (0, _) => slot = self.near(slot),
                    (1, _) => self.mutate_block(Arc::make_mut(&mut block), replica),
                    (2, Some(Justification { claims, .. })) => claims.truncate(claims.len() - 1),
                    (3, Some(Justification { prepared, .. })) => self.mutate_claim(prepared),
                    _ => block = self.forger.rival(replica, &block).unwrap_or(block),
                }
                return self.forger.proposal(head, slot, why, block);
            }
        })
    }

    fn near(&mut self, (Height(height), View(view)): (Height, View)) -> (Height, View) {
        let (up, on) = [(1, 0), (-1, 0), (0, 1), (0, -1), (0, 4)][self.random.random_range(0..5)];
        (
            Height(height.saturating_add_signed(up)),
            View(view.saturating_add_signed(on)),
        )
    }

    fn other_block(&mut self, block: BlockHash) -> BlockHash {
        match self.said.choose(&mut self.random) {
            Some(Consensus::Vote(old)) if old.block != block => old.block,
            _ => phantom(block),
        }
    }

    fn mutate_claim(&mut self, prepared: &mut Option<Prepared>) {
        match (self.random.random_range(0..4), &mut *prepared) {
            (0, Some(prepared)) => prepared.certificate.view.0 += 1,
            (1, Some(prepared)) => prepared.block = self.other_block(prepared.block),
            (2, Some(prepared)) => {
                let signatures = &mut prepared.certificate.signatures;
                let first = signatures[0];
                signatures.fill(first);
            }
            _ => {
                *prepared = match self.said.choose(&mut self.random) {
                    Some(Consensus::ViewChange(old)) => old.prepared.clone(),
                    _ => None,
                }
            }
        }
    }

    fn mutate_block(&mut self, block: &mut Block, replica: &Replica) {
        match (
            self.random.random_range(0..3),
            replica
                .head()
                .validators
                .validators
                .choose(&mut self.random),
        ) {
            (0, Some(other)) => block.header.proposer = other.name.clone(),
            (1, _) => block.header.time_ms = replica.head().header.time_ms - 1,
            _ => block.transactions.clear(),
        }
    }
}
