//! Orders blocks, and knows nothing of what is in them.
//!
//! A replica drives its network's protocol through one function, [`Consensus::step`]. The other
//! methods only read. Each protocol has a folder with all of its rules, and the files beside this
//! one hold what does not depend on the protocol.

mod io;
mod outline;
mod pace;
pub(crate) mod pbft;
mod refusal;
mod timers;

use std::sync::Arc;

pub(crate) use io::{Conditions, Contact, Input, Now, Output, Participation, PeerMessage, Status};
pub(crate) use outline::{Outline, Part, ShortName};
pub(crate) use pace::slowest_honest;
use pbft::Pbft;
pub(crate) use pbft::{Answer, EARLY_HEIGHTS, Message, PrePrepare as Proposal, Subject, VoteState};
pub(crate) use refusal::{Refusal, Stale};
pub(crate) use timers::{Backoff, Timer, Timers};

use crate::{
    chain::{Block, BlockHash, Evidence, Head},
    crypto::{Hash, PublicKey, Verifier},
};

/// What consensus starts from.
pub(crate) struct Setup {
    pub me: PublicKey,
    pub verifier: Arc<Verifier>,
    /// The journal's content, or `None` if it is lost.
    pub vote_state: Option<VoteState>,
    pub evidence: Vec<Evidence>,
    /// Random, and new at each start.
    pub seed: Hash,
    /// The operator's override: vote after a lost journal without hearing from a quorum.
    pub vote_without_journal: bool,
}

/// One node's part in ordering blocks, for as long as its process lives.
pub(crate) enum Consensus {
    Pbft(Pbft),
}

impl Consensus {
    /// Its first input must be [`Input::Start`].
    pub fn new(setup: Setup, head: &Head, now: Now) -> Self {
        Self::Pbft(Pbft::new(setup, head, now))
    }

    /// The outputs are to be carried out in their order.
    pub fn step(&mut self, input: Input, now: Now) -> Vec<Output> {
        let Self::Pbft(pbft) = self;
        pbft.step(input, now)
    }

    /// When a tick is next due, if these conditions last.
    pub fn deadline_ms(&self, conditions: &Conditions, now: Now) -> Option<u64> {
        let Self::Pbft(pbft) = self;
        pbft.deadline_ms(conditions, now)
    }

    pub fn status(&self) -> Status<'_> {
        let Self::Pbft(pbft) = self;
        pbft.status()
    }

    pub fn timers(&self) -> Timers {
        let Self::Pbft(pbft) = self;
        pbft.timers()
    }

    /// A valid block of the open height that may yet be decided.
    pub fn block(&self, hash: &BlockHash) -> Option<&Arc<Block>> {
        let Self::Pbft(pbft) = self;
        pbft.round()?.block(hash)
    }

    /// The blocks that it needs and lacks, each with validators that should hold it.
    pub fn missing(&self) -> Vec<(BlockHash, Vec<PublicKey>)> {
        let Self::Pbft(pbft) = self;
        pbft.round().map_or(Vec::new(), |round| round.missing())
    }

    /// Whether a validator is known to have voted for the present view's proposal.
    pub fn has_voted(&self, validator: &PublicKey) -> bool {
        let Self::Pbft(pbft) = self;
        pbft.round().is_some_and(|round| round.has_voted(validator))
    }

    /// The validators whose messages would take it a step further.
    pub fn waiting_for(&self) -> Vec<PublicKey> {
        let Self::Pbft(pbft) = self;
        pbft.round().map_or(Vec::new(), |round| round.waiting_for())
    }

    pub fn evidence(&self) -> &[Evidence] {
        let Self::Pbft(pbft) = self;
        pbft.evidence()
    }

    /// The most that it keeps of any one sender's messages for later heights, and the limit.
    pub fn early_bytes(&self) -> (usize, usize) {
        let Self::Pbft(pbft) = self;
        pbft.early_bytes()
    }
}
