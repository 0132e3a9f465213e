//! What validators say to each other under Raft and Paxos.
//!
//! Only acknowledgements are signed, since they make the certificate. For the rest it is enough
//! that the transport has proved who sent it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    chain::{Block, BlockHash, Certificate, Height, View, Vote},
    consensus::{Proposal, paxos::Phase1, raft::Election},
    crypto::{Hash, PublicKey},
};

/// At least the encoded size of any message, without its block or its certificate's signatures.
pub(crate) const SMALL_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Message {
    /// Raft's AppendEntries, or Paxos's Accept (2a).
    Proposal(Proposal, Arc<Block>),
    /// The reply to it (2b).
    Acknowledgement(Vote),
    /// Raft's commit index, or what Paxos tells its learners.
    Decision(Decision),
    /// Something that is not about one height, with the epoch and view that its sender is in.
    Note { epoch: u64, view: View, note: Note },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Decision {
    pub height: Height,
    pub block: BlockHash,
    pub certificate: Certificate,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Note {
    /// From a leader.
    Heartbeat,
    /// Would the receiver help to elect a sender that has come this far?
    PreVote(Position),
    /// Yes to either of those, with the sender's clock.
    Support {
        of: PublicKey,
        clock_ms: u64,
    },
    /// The sender is in a later view than the receiver.
    Outdated,

    /// From a validator that has lost its journal.
    Challenge(Hash),
    /// The height that the sender's journal has reached, or `None` if it is recovering too.
    Answer {
        challenge: Hash,
        height: Option<Height>,
    },

    Raft(Election),
    Paxos(Phase1),
}

/// How far a node has come. They compare by height first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position {
    pub open_height: Height,
    /// Under Raft, the term of its last uncommitted entry. Otherwise 0.
    pub last_term: View,
}

/// Names one process of a node. A reply counts only for the process that asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Process(pub u64);

impl Message {
    /// The height that is open at its sender, or was when it decided it.
    pub fn height(&self) -> Option<Height> {
        match self {
            Self::Proposal(proposal, _) => Some(proposal.height()),
            Self::Acknowledgement(vote) => Some(vote.height),
            Self::Decision(decision) => Some(decision.height),
            Self::Note { note, .. } => match note {
                Note::PreVote(position) => Some(position.open_height),
                Note::Paxos(Phase1::Promise(promise)) => Some(promise.open_height),
                _ => None,
            },
        }
    }
}
