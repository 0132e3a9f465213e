//! What the vote journal holds under any protocol, as storage sees it.

use std::sync::Arc;

use super::{majority, pbft};
use crate::chain::{Block, BlockHash, Height, View};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum VoteRecord {
    /// A new journal is of this kind too, since it is made before its network is known.
    Pbft(pbft::VoteState),
    Majority(majority::State),
}

/// Nothing has been signed, under any protocol.
impl Default for VoteRecord {
    fn default() -> Self {
        Self::Pbft(pbft::VoteState::default())
    }
}

impl From<pbft::VoteState> for VoteRecord {
    fn from(state: pbft::VoteState) -> Self {
        Self::Pbft(state)
    }
}

impl VoteRecord {
    /// Its owner signs nothing below this height.
    pub fn height(&self) -> Height {
        match self {
            Self::Pbft(state) => state.height,
            Self::Majority(state) => state.height,
        }
    }

    /// Whether that height rests on what others said after a journal was lost.
    pub fn is_recovering(&self) -> bool {
        match self {
            Self::Pbft(state) => state.asked_in_epoch.is_some(),
            Self::Majority(state) => state.is_recovering,
        }
    }

    /// Whether it is from before its owner signed a COMMIT there.
    pub fn is_before_commit(&self, height: Height, view: View) -> bool {
        let reached = match self {
            Self::Pbft(state) => (state.height, state.view, state.commit.is_some()),
            Self::Majority(state) => match &state.accepted {
                Some(accepted) => (state.height, accepted.view(), true),
                None => (state.height, View(0), false),
            },
        };
        reached < (height, view, true)
    }

    /// The blocks that it refers to, each once.
    pub fn named_blocks(&self) -> Vec<BlockHash> {
        match self {
            Self::Pbft(state) => state.named_blocks().collect(),
            Self::Majority(state) => state.accepted.iter().map(|one| one.block()).collect(),
        }
    }

    /// Those blocks. The journal writes each once, apart from the rest.
    pub fn blocks(&self) -> &[Arc<Block>] {
        match self {
            Self::Pbft(state) => &state.blocks,
            Self::Majority(state) => state.block.as_slice(),
        }
    }

    pub fn set_blocks(&mut self, mut blocks: Vec<Arc<Block>>) {
        match self {
            Self::Pbft(state) => state.blocks = blocks,
            Self::Majority(state) => state.block = blocks.pop(),
        }
    }
}
