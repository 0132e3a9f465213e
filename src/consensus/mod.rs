//! Orders blocks, and knows nothing of what is in them.
//!
//! A replica drives its network's protocol through one function, [`Consensus::step`]. The other
//! methods only read. Each protocol has a folder with its rules. [`majority`] holds what Raft and
//! Paxos do alike, and the files beside this one what does not depend on the protocol.

mod io;
pub(crate) mod majority;
mod outline;
mod pace;
pub(crate) mod paxos;
pub(crate) mod pbft;
mod proposal;
pub(crate) mod raft;
mod record;
mod refusal;
mod tally;
#[cfg(test)]
mod tests;
mod timers;
mod turn;
mod waiver;

use std::sync::Arc;

pub(crate) use io::{Conditions, Contact, Input, Now, Output, Participation, PeerMessage, Status};
use majority::Member;
pub(crate) use outline::{Outline, Part, ShortName};
pub(crate) use pace::slowest_but;
use paxos::Paxos;
use pbft::Pbft;
pub(crate) use pbft::{Answer, EARLY_HEIGHTS, Message, Subject};
pub(crate) use proposal::Proposal;
use raft::Raft;
pub(crate) use record::VoteRecord;
pub(crate) use refusal::{Refusal, Stale};
pub(crate) use timers::{Backoff, Timer, Timers};
use turn::Turn;

use crate::{
    chain::{Block, BlockHash, Evidence, Head, Protocol},
    crypto::{Hash, PublicKey, Verifier},
};

/// What consensus starts from.
pub(crate) struct Setup {
    pub me: PublicKey,
    pub verifier: Arc<Verifier>,
    /// The journal's content, or `None` if it is lost.
    pub vote_state: Option<VoteRecord>,
    pub evidence: Vec<Evidence>,
    /// Random, and new at each start.
    pub seed: Hash,
    /// The operator's override: vote after a lost journal without hearing from a quorum.
    pub vote_without_journal: bool,
}

/// One node's part in ordering blocks, for as long as its process lives.
pub(crate) enum Consensus {
    Pbft(Pbft),
    Raft(Raft),
    Paxos(Paxos),
}

/// To a reader, Raft and Paxos are alike.
enum Core<'a> {
    Pbft(&'a Pbft),
    Majority(&'a Member),
}

impl Consensus {
    /// Its first input must be [`Input::Start`].
    pub fn new(setup: Setup, head: &Head, now: Now) -> Self {
        match head.protocol {
            Protocol::Pbft => Self::Pbft(Pbft::new(setup, head, now)),
            Protocol::Raft => Self::Raft(Raft::new(Member::new(setup, head, now))),
            Protocol::Paxos => Self::Paxos(Paxos::new(Member::new(setup, head, now))),
        }
    }

    /// The outputs are to be carried out in their order.
    pub fn step(&mut self, input: Input, now: Now) -> Vec<Output> {
        match self {
            Self::Pbft(pbft) => pbft.step(input, now),
            Self::Raft(raft) => raft.step(input, now),
            Self::Paxos(paxos) => paxos.step(input, now),
        }
    }

    fn core(&self) -> Core<'_> {
        match self {
            Self::Pbft(pbft) => Core::Pbft(pbft),
            Self::Raft(raft) => Core::Majority(&raft.member),
            Self::Paxos(paxos) => Core::Majority(&paxos.member),
        }
    }

    /// When a tick is next due, if these conditions last.
    pub fn deadline_ms(&self, conditions: &Conditions, now: Now) -> Option<u64> {
        match self.core() {
            Core::Pbft(pbft) => pbft.deadline_ms(conditions, now),
            Core::Majority(member) => member.deadline_ms(conditions),
        }
    }

    /// Whether it is waiting for a block to be decided.
    pub fn is_under_way(&self, conditions: &Conditions, now: Now) -> bool {
        match self.core() {
            Core::Pbft(pbft) => pbft.deadline_ms(conditions, now).is_some(),
            Core::Majority(member) => member.status().has_proposal,
        }
    }

    pub fn status(&self) -> Status<'_> {
        match self.core() {
            Core::Pbft(pbft) => pbft.status(),
            Core::Majority(member) => member.status(),
        }
    }

    pub fn timers(&self) -> Timers {
        match self.core() {
            Core::Pbft(pbft) => pbft.timers(),
            Core::Majority(member) => member.timers(),
        }
    }

    /// A valid block of the open height that may yet be decided.
    pub fn block(&self, hash: &BlockHash) -> Option<&Arc<Block>> {
        match self.core() {
            Core::Pbft(pbft) => pbft.round()?.block(hash),
            Core::Majority(member) => member.block(hash),
        }
    }

    /// The blocks that it needs and lacks, each with validators that should hold it.
    pub fn missing(&self) -> Vec<(BlockHash, Vec<PublicKey>)> {
        match self {
            Self::Pbft(pbft) => pbft.round().map_or(Vec::new(), |round| round.missing()),
            Self::Raft(raft) => Vec::from_iter(raft.member.missing()),
            Self::Paxos(paxos) => Vec::from_iter(paxos.missing()),
        }
    }

    /// Whether a validator is known to have voted for the present view's proposal.
    pub fn has_voted(&self, validator: &PublicKey) -> bool {
        match self.core() {
            Core::Pbft(pbft) => pbft.round().is_some_and(|round| round.has_voted(validator)),
            Core::Majority(member) => member.has_acknowledged(validator),
        }
    }

    /// The validators whose messages would take it a step further.
    pub fn waiting_for(&self) -> Vec<PublicKey> {
        match self.core() {
            Core::Pbft(pbft) => pbft.round().map_or(Vec::new(), |round| round.waiting_for()),
            Core::Majority(member) => member.waiting_for(),
        }
    }

    /// Only PBFT looks for validators that lie.
    pub fn evidence(&self) -> &[Evidence] {
        match self.core() {
            Core::Pbft(pbft) => pbft.evidence(),
            Core::Majority(_) => &[],
        }
    }

    /// The most that it keeps of any one sender's messages for later heights, and the limit.
    pub fn early_bytes(&self) -> (usize, usize) {
        match self.core() {
            Core::Pbft(pbft) => pbft.early_bytes(),
            Core::Majority(member) => member.early_bytes(),
        }
    }
}
