//! What a validator must remember across a crash, so as never to contradict itself.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Prepared, Proposal, ViewChange};
use crate::chain::{Block, BlockHash, Height, View, Vote};

/// The content of the vote journal. Its owner signs nothing below `height`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Promises {
    pub height: Height,
    pub view: View,
    /// These four belong to `view`.
    pub view_change: Option<ViewChange>,
    pub proposal: Option<Proposal>,
    pub prepare: Option<Vote>,
    pub commit: Option<Vote>,
    /// The highest prepared certificate at this height.
    pub prepared: Option<Prepared>,
    /// Set while `height` rests on what the validators of this epoch said after a journal was lost.
    pub asked_in_epoch: Option<u64>,
    /// The [`named_blocks`](Self::named_blocks). The journal writes each once, apart from the rest.
    #[serde(skip)]
    pub blocks: Vec<Arc<Block>>,
}

impl Promises {
    /// Nothing signed at `height`, and nothing to be signed below it.
    pub fn none_at(height: Height) -> Self {
        Self {
            height,
            ..Self::default()
        }
    }

    /// The block voted for and the block prepared, each once.
    pub fn named_blocks(&self) -> impl Iterator<Item = BlockHash> + use<> {
        let voted = self.prepare.map(|vote| vote.block);
        let prepared = self.prepared.as_ref().map(|prepared| prepared.block);
        voted
            .into_iter()
            .chain(prepared.filter(|block| Some(*block) != voted))
    }
}
