//! The four things that a validator signs at a height, before it has signed them.

use std::sync::Arc;

use super::{Context, Justification, PrePrepare, Prepared, SignedClaim};
use crate::{
    chain::{Block, Phase, View, Vote},
    crypto::Hash,
};

/// Each holds all that the journal must keep with it.
pub(super) enum Statement {
    /// N1.
    PrePrepare {
        view: View,
        block: Arc<Block>,
        justification: Option<Justification>,
    },
    /// N2.
    Prepare {
        pre_prepare: PrePrepare,
        block: Arc<Block>,
    },
    /// N3.
    Commit(Prepared),
    /// V1.
    ViewChange {
        view: View,
        prepared: Option<Prepared>,
    },
}

impl Statement {
    pub fn view(&self) -> View {
        match self {
            Self::PrePrepare { view, .. } | Self::ViewChange { view, .. } => *view,
            Self::Prepare { pre_prepare, .. } => pre_prepare.view(),
            Self::Commit(prepared) => prepared.certificate.view,
        }
    }

    pub fn digest(&self, context: &Context) -> Hash {
        let (chain_id, height, view) = (&context.chain_id, context.height, self.view());
        match self {
            Self::PrePrepare { block, .. } | Self::Prepare { block, .. } => {
                Vote::digest(chain_id, Phase::Prepare, height, view, block.hash())
            }
            Self::Commit(prepared) => {
                Vote::digest(chain_id, Phase::Commit, height, view, prepared.block)
            }
            Self::ViewChange { prepared, .. } => SignedClaim::digest(
                chain_id,
                height,
                view,
                prepared.as_ref().map(Prepared::claim),
            ),
        }
    }
}
