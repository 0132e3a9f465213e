//! What a node already knows of a block that it has put together from its pool.

use std::{ptr, sync::Arc};

use crate::{chain::Block, ledger::Verified};

/// A block whose transactions are those that its header names. Only checking that makes one.
pub(crate) struct Rebuilt {
    block: Arc<Block>,
    /// Those of its transactions that came from the pool, in their places.
    pooled: Vec<Option<Verified>>,
}

impl Rebuilt {
    pub fn new(block: Arc<Block>, pooled: Vec<Option<Verified>>) -> Option<Self> {
        block.is_whole().then_some(Self { block, pooled })
    }

    pub fn block(&self) -> &Arc<Block> {
        &self.block
    }

    /// The transaction in this place, if those very bytes have been decoded and checked before.
    pub(super) fn verified(&self, index: usize) -> Option<&Verified> {
        let transaction = self.pooled.get(index)?.as_ref()?;
        let (pooled, listed) = (transaction.as_bytes(), &*self.block.transactions[index]);
        (ptr::eq(pooled, listed) || pooled == listed).then_some(transaction)
    }
}
