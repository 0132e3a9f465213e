//! A proposal of any protocol, as the layer that brings blocks to the validators sees it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{PeerMessage, majority, paxos::Accept, pbft, pbft::PrePrepare, raft::AppendEntries};
use crate::{
    chain::{Block, BlockHash, Height, View, Vote},
    crypto::PublicKey,
};

/// Without its block.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Proposal {
    Pbft(PrePrepare),
    Raft(AppendEntries),
    Paxos(Accept),
}

impl From<PrePrepare> for Proposal {
    fn from(pre_prepare: PrePrepare) -> Self {
        Self::Pbft(pre_prepare)
    }
}

impl Proposal {
    /// The proposer's own vote for the block.
    pub fn vote(&self) -> &Vote {
        match self {
            Self::Pbft(pre_prepare) => &pre_prepare.vote,
            Self::Raft(append) => &append.acknowledgement,
            Self::Paxos(accept) => &accept.acknowledgement,
        }
    }

    pub fn height(&self) -> Height {
        self.vote().height
    }

    pub fn view(&self) -> View {
        self.vote().view
    }

    pub fn block(&self) -> BlockHash {
        self.vote().block
    }

    pub fn proposer(&self) -> PublicKey {
        self.vote().key
    }

    /// At least its encoded size.
    pub fn size(&self) -> usize {
        match self {
            Self::Pbft(pre_prepare) => pre_prepare.size(),
            Self::Raft(_) | Self::Paxos(_) => majority::SMALL_BYTES,
        }
    }

    /// The message that brings it with its whole block.
    pub fn with(self, block: Arc<Block>) -> PeerMessage {
        match self {
            Self::Pbft(pre_prepare) => {
                PeerMessage::Ordering(pbft::Message::PrePrepare(pre_prepare, block))
            }
            Self::Raft(_) | Self::Paxos(_) => {
                PeerMessage::Majority(majority::Message::Proposal(self, block))
            }
        }
    }
}
