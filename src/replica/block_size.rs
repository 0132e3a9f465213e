//! Keeps a primary's blocks no larger than the network has lately been able to decide in time.

use crate::ledger::{Load, Params};

/// A block is at least an eighth of the limits.
const MOST_HALVINGS: u32 = 3;
/// Below this, a block is mostly its votes.
const LEAST_SIGNATURES: u64 = 32;

/// How often this node has halved its blocks, because its own proposals were slow or timed out.
#[derive(Clone, Copy, Default)]
pub(super) struct BlockSize(u32);

impl BlockSize {
    pub const LEAST: Self = Self(MOST_HALVINGS);

    pub fn shrink(&mut self) {
        self.0 = MOST_HALVINGS.min(self.0 + 1);
    }

    pub fn grow(&mut self) {
        self.0 = self.0.saturating_sub(1);
    }

    pub fn limit(self, params: &Params) -> Load {
        let limit = params.block_limit().share(1 << self.0);
        Load {
            signatures: limit.signatures.max(LEAST_SIGNATURES),
            ..limit
        }
    }
}
