//! Raft, after Ongaro and Ousterhout, "In Search of an Understandable Consensus Algorithm".
//!
//! The committed chain is Raft's snapshot, and catch-up is its InstallSnapshot. Above it a [`Log`]
//! holds at most one block, since the next cannot be built before this one's results are final.
//! Terms, the journal, pre-votes and certificates follow the rules S1 to S7 and L1 to L4 of
//! [`majority`](super::majority). Raft's own are these.
//!
//! **Election** ([`election`]; sections 5.2 and 5.4.1 of the paper)
//! - E1. A candidate enters the next term, votes for itself, and asks the others for their votes.
//! - E2. A validator votes at most once in a term.
//! - E3. It votes only for a candidate whose log is at least as up to date as its own: one with more
//!   committed blocks, or with as many and a last entry of no earlier term.
//! - E4. A candidate with a majority of its term's votes leads.
//!
//! **Replication** ([`replication`]; sections 5.3 and 5.4.2)
//! - A1. A leader never replaces an entry of its own log. If it has an uncommitted block, it appends
//!   an empty entry of its term and sends both. Otherwise it appends a new block.
//! - A2. A follower takes entries only on top of the same committed chain. They replace its own
//!   uncommitted ones.
//! - A3. An acknowledgement is for the term of the log's last entry. So a block of an earlier term
//!   is never committed by counting its copies, but only with the empty entry above it (figure 8).
//!
//! **Why it is safe.** Two majorities share a voter, so by E2 a term has one leader (*election
//! safety*), and by S4 one block for each height. A block names its parent's hash, so logs that
//! share an entry share all below it (*log matching*). Suppose that term t commits X at height h.
//! A majority then held X under a last entry of term t, and one of them voted for the leader of any
//! later term. By E3 that leader has committed h, or has a last entry there of term t or later,
//! which by induction and A1 stands on X (*leader completeness*). So no later term has another
//! block at h (*state machine safety*).

mod election;
mod log;
mod replication;

use std::collections::BTreeSet;

pub(crate) use election::Election;
use log::Log;
pub(crate) use replication::AppendEntries;

use super::{
    Input, Now, Output, Proposal, Refusal, Turn,
    majority::{Event, Member, Note},
};
use crate::crypto::PublicKey;

pub(crate) struct Raft {
    pub(super) member: Member,
    /// Who has voted for this node, while it is a candidate.
    votes: BTreeSet<PublicKey>,
}

impl Raft {
    pub(super) fn new(member: Member) -> Self {
        Self {
            member,
            votes: BTreeSet::new(),
        }
    }

    pub(super) fn step(&mut self, input: Input, now: Now) -> Vec<Output> {
        let mut turn = Turn::new(now, self.member.timers());
        for event in self.member.take(input, self.log().position(), &mut turn) {
            self.on_event(event, &mut turn);
        }
        self.member.hand_over_decision(&mut turn);
        turn.outputs
    }

    pub(super) fn on_event(&mut self, event: Event, turn: &mut Turn) {
        match event {
            Event::Stand => self.start_election(turn),
            Event::Heartbeat => self.request_votes(turn),
            Event::Note(from, note) => {
                let result = match note {
                    Note::Raft(Election::RequestVote { process, last }) => {
                        self.on_request_vote(from, process, last, turn)
                    }
                    Note::Raft(Election::Vote { process }) => self.on_vote(from, process, turn),
                    _ => Err(Refusal::AnotherProtocol),
                };
                turn.report_refusal(from, result);
            }

            Event::ReadyToPropose => self.append(turn),
            Event::ProposalSynced(accepted, block) => self.send_entries(accepted, block, turn),
            Event::Proposal(proposal, offer) => {
                let result = match proposal {
                    Proposal::Raft(entries) => self.on_append_entries(entries, offer, turn),
                    _ => Err(Refusal::AnotherProtocol),
                };
                turn.report_refusal(proposal.proposer(), result);
            }
        }
    }

    fn log(&self) -> Log {
        Log::new(self.member.context.height(), self.member.accepted())
    }
}

#[cfg(test)]
impl Raft {
    pub(super) fn fingerprint(&self) -> String {
        let votes = self.member.is_candidate().then_some(&self.votes);
        format!("{} {votes:?}", self.member.fingerprint())
    }
}
