//! Multi-Paxos, after Lamport, "Paxos Made Simple". Each height is one instance.
//!
//! Every validator is proposer, acceptor and learner. Ballots, the journal, the choice of who
//! stands, and certificates follow the rules S1 to S7 and L1 to L4 of
//! [`majority`](super::majority). Paxos's own are these.
//!
//! **Phase 1** ([`phase1`]), once for all heights from the proposer's open one
//! - P1a. A proposer takes a higher ballot of its own, and asks all to promise it. Of n validators,
//!   the i-th owns the ballots that leave i when divided by n.
//! - P1b. An acceptor promises to accept nothing below that ballot, at any height. It reports its
//!   open height, and what it last accepted there.
//! - P1c. A promise counts once the proposer has learned every block that the acceptor has. With a
//!   majority, it adopts the block of the highest ballot that they report for its own open height.
//!
//! **Phase 2** ([`phase2`]), alone for as long as the ballot stands
//! - P2a. The leader proposes the adopted block at its height, and new blocks above it.
//! - P2b. An acceptor accepts a proposal, unless it has promised a higher ballot.
//!
//! Raft elects only a node that already holds all that may be committed. Here any node may lead, and
//! learns that in phase 1. And a ballot has one owner, so there is no vote to remember or to split.
//!
//! **Why it is safe.** By P1a and S4 a ballot has one block for each height. Suppose that ballot b
//! chooses X at height h. A majority accepted it, and one of them promised any higher ballot that
//! gets to phase 2; by P1b, after accepting. If it had committed h by then, by P1c so has that
//! leader. Otherwise h was its open height, and it reported ballot b or a later one. By induction
//! the highest such report is of X, so by P1c and P2a *every proposal above a chosen ballot carries
//! the chosen value*.

mod phase1;
mod phase2;

use std::{collections::BTreeMap, sync::Arc};

pub(crate) use phase1::{Phase1, Promise};
pub(crate) use phase2::Accept;

use super::{
    Input, Now, Output, Proposal, Refusal, Turn,
    majority::{Event, Member, Note, Position},
};
use crate::{
    chain::{Block, View},
    crypto::PublicKey,
};

pub(crate) struct Paxos {
    pub(super) member: Member,
    /// The others' promises for this node's ballot, during its phase 1.
    promises: BTreeMap<PublicKey, Promise>,
    /// What its last phase 1 has bound it to propose, at that block's height.
    adopted: Option<Arc<Block>>,
}

impl Paxos {
    pub(super) fn new(member: Member) -> Self {
        Self {
            member,
            promises: BTreeMap::new(),
            adopted: None,
        }
    }

    pub(super) fn step(&mut self, input: Input, now: Now) -> Vec<Output> {
        let mut turn = Turn::new(now, self.member.timers());
        // Safety asks nothing of a proposer, but one that lacks no block leads soonest.
        let position = Position {
            open_height: self.member.context.height(),
            last_term: View(0),
        };
        for event in self.member.take(input, position, &mut turn) {
            self.on_event(event, &mut turn);
        }
        // A promise, a fetched block or a commit may each be the last thing that it waits for.
        self.finish_phase1(&mut turn);
        self.member.hand_over_decision(&mut turn);
        turn.outputs
    }

    pub(super) fn on_event(&mut self, event: Event, turn: &mut Turn) {
        match event {
            Event::Stand => self.start_phase1(turn),
            Event::Heartbeat => self.send_prepares(turn),
            Event::Note(from, note) => {
                let result = match note {
                    Note::Paxos(Phase1::Prepare { process }) => {
                        self.on_prepare(from, process, turn)
                    }
                    Note::Paxos(Phase1::Promise(promise)) => self.on_promise(from, promise),
                    _ => Err(Refusal::AnotherProtocol),
                };
                turn.report_refusal(from, result);
            }

            Event::ReadyToPropose => self.choose_value(turn),
            Event::ProposalSynced(accepted, block) => self.send_accept(accepted, block, turn),
            Event::Proposal(proposal, offer) => {
                let result = match proposal {
                    Proposal::Paxos(accept) => self.on_accept(accept, offer, turn),
                    _ => Err(Refusal::AnotherProtocol),
                };
                turn.report_refusal(proposal.proposer(), result);
            }
        }
    }

    /// P1a.
    fn owner(&self, ballot: View) -> PublicKey {
        let validators = &self.member.context.head.validators.validators;
        validators[(ballot.0 % validators.len() as u64) as usize].key
    }
}

#[cfg(test)]
impl Paxos {
    pub(super) fn fingerprint(&self) -> String {
        let promises = self.member.is_candidate().then_some(&self.promises);
        let adopted = self
            .adopted
            .as_ref()
            .filter(|_| self.member.leadership.is_leader());
        format!("{} {promises:?} {adopted:?}", self.member.fingerprint())
    }
}
