//! What goes into consensus, what comes out, and what it shows of itself.

use std::sync::Arc;

use super::{Answer, Message, Outline, Proposal, Refusal, VoteRecord, majority};
use crate::{
    chain::{Block, Certificate, Evidence, Head, Height, Validator, View, head::Invalid},
    crypto::{Hash, PublicKey, Signature},
};

/// The time of a step. Timers use a clock that never jumps; only blocks and expiry use the date.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Now {
    pub steady_ms: u64,
    pub clock_ms: u64,
}

/// Whatever one node's consensus says to another's.
pub(crate) enum PeerMessage {
    Ordering(Message),
    Outline(Outline),
    Challenge(Hash),
    Answer(Answer),
    Evidence(Box<Evidence>),
    /// All of Raft's and Paxos's, but for outlines.
    Majority(majority::Message),
}

/// What the replica sees around consensus. It decides when views end, and never what is signed.
#[derive(Clone, Copy)]
pub(crate) struct Conditions {
    /// Whether any transaction waits for a block.
    pub has_work: bool,
    /// Since when the primary has left out a transaction that this node holds it to.
    pub watched_since_ms: Option<u64>,
    pub primary: Contact,
    /// Whether so many validators claim more blocks that an honest one does.
    pub is_behind: bool,
    /// False while the signer fails, or is long overdue.
    pub can_sign: bool,
    /// Whether a certified block of the open height is being executed or synced.
    pub is_committing: bool,
}

/// The last sign of a peer.
#[derive(Clone, Copy)]
pub(crate) enum Contact {
    HeardAt(u64),
    LinkClosed,
}

impl Contact {
    /// From when the peer counts as gone, if it may be silent for so long.
    pub fn gone_ms(self, silence_ms: u64) -> u64 {
        match self {
            Self::HeardAt(heard_ms) => heard_ms.saturating_add(silence_ms),
            Self::LinkClosed => 0,
        }
    }
}

pub(crate) enum Input<'a> {
    Start,
    /// The transport has proved who sent it.
    Message {
        from: PublicKey,
        message: PeerMessage,
    },
    /// A link to a validator has come up. The last one may have lost anything.
    Linked(PublicKey),
    /// How long this node's disk and signer hold up a vote, and the slowest needed link for a round trip.
    Measured {
        sync_ms: u64,
        round_trip_ms: u64,
    },
    /// Time has passed, or the conditions may have changed.
    Tick(Conditions),
    /// Comes every [`Timer::Heartbeat`](super::Timer::Heartbeat).
    Heartbeat,
    /// The replica can build a block now, should one be wanted.
    ReadyToBuild,

    /// Answers [`Output::Build`] at the open height, with `None` if there is nothing to propose
    /// yet.
    Built {
        view: View,
        block: Option<Arc<Block>>,
    },
    /// Answers [`Output::Rebuild`], while [`Status::is_rebuilding`].
    Rebuilt(Arc<Block>),
    /// Answers [`Output::Judge`] at the open height, or brings a block that was
    /// [missing](super::Consensus::missing).
    Judged {
        block: Arc<Block>,
        verdict: Result<(), Invalid>,
    },
    /// Answers [`Output::Sign`].
    Signed {
        digest: Hash,
        signature: Signature,
    },
    /// Answers the oldest unanswered [`Output::Persist`]: it is synced.
    Persisted,
    /// The open height's block is synced, after [`Output::Decide`] or from catch-up.
    Committed {
        head: &'a Head,
        certificate: &'a Certificate,
        conditions: Conditions,
    },
}

pub(crate) enum Output {
    /// Write this to the journal.
    Persist(VoteRecord),
    Send {
        to: Vec<PublicKey>,
        message: PeerMessage,
    },
    /// Bring this to every validator, whole or as an outline, until its view or height ends.
    Propose(Proposal, Arc<Block>),

    /// Build and execute a block for this view.
    Build {
        view: View,
        allows_empty: bool,
    },
    /// Put this block together, for a vote or in case it becomes missing.
    Rebuild(Outline),
    /// Check this block in full, execution included.
    Judge(Arc<Block>),
    /// Sign this with the node's key.
    Sign(Hash),
    /// Commit this block, which has been judged valid.
    Decide(Arc<Block>, Certificate),

    EnteredView(View),
    /// The new height begins under another primary than the last one did, or a leader is elected.
    NewPrimary,
    /// After a lost journal: it signs nothing below this height.
    Recovered {
        votes_from: Height,
    },
    /// Keep and spread this.
    Evidence(Box<Evidence>),
    Refused {
        from: PublicKey,
        refusal: Refusal,
    },
}

/// Whether a node votes at the open height, and why not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Participation {
    Voting,
    /// It is asking the others how far they have come.
    JournalLost,
    /// They have answered, and it waits for the chain to reach this height.
    Recovering {
        votes_from: Height,
    },
    /// It has signed at this height before, and has yet to get the blocks below it again.
    BehindItsJournal {
        votes_from: Height,
    },
    /// Nothing binds it, but it is no validator or does not know the chain's protocol version.
    Following,
}

#[derive(Clone, Copy)]
pub(crate) struct Status<'a> {
    pub participation: Participation,
    /// Under Raft the term, and under Paxos the ballot.
    pub view: View,
    /// Under those the leader or, while there is none, the last that is known.
    pub primary: &'a Validator,
    /// Whether a view change or an election is under way.
    pub is_changing_primary: bool,
    /// Since when Raft or Paxos has had no leader.
    pub leaderless_since_ms: Option<u64>,
    /// Whether this view's proposal has come, if only as an outline.
    pub has_proposal: bool,
    /// Whether it would vote on the outlined block, once that is put together.
    pub is_rebuilding: bool,
    /// Whether the open height is decided, though the block may be missing.
    pub is_decided: bool,
}
