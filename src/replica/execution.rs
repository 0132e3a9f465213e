//! Executes each block once, and keeps the result for its commit.

use std::{collections::BTreeMap, sync::Arc};

use super::{Context, Failure, Fatal};
use crate::{
    chain::{
        Block, BlockHash, Height,
        head::{Executed, Invalid},
    },
    consensus::Refusal,
    ledger::{Transaction, Verified},
};

#[derive(Default)]
pub(super) struct Executor {
    /// The executions of the blocks that consensus holds.
    candidates: BTreeMap<BlockHash, Executed>,
    /// How far the disk had written state back when the tree's cache was last trimmed.
    evicted_at: Height,
}

impl Executor {
    /// Builds a block of as many of these as are valid and fit.
    pub fn build(
        &mut self,
        context: &Context,
        transactions: &[Verified],
        allows_empty: bool,
    ) -> Result<Option<Arc<Block>>, Fatal> {
        let proposer = context.consensus.status().primary.name.clone();
        let mut draft = context.head.draft(proposer, context.now.clock_ms);
        draft.read_ahead(transactions.iter().map(|transaction| &**transaction))?;
        for transaction in transactions {
            if !draft.has_room_for(transaction) {
                break;
            }
            // One that is rejected here leaves the pool at the commit that makes it so.
            let _ = draft.push(transaction)?;
        }
        if draft.is_empty() && !allows_empty {
            return Ok(None);
        }
        let executed = draft.seal()?;
        let block = executed.block.clone();
        self.candidates.insert(executed.head.hash, executed);
        Ok(Some(block))
    }

    pub fn judge(
        &mut self,
        context: &Context,
        block: &Arc<Block>,
    ) -> Result<Result<(), Invalid>, Fatal> {
        let hash = block.hash();
        if let Some(executed) = self.candidates.get(&hash) {
            // The hash covers only the header, so this copy's transactions are still unchecked.
            return Ok(if executed.block == *block {
                Ok(())
            } else {
                Err(Invalid::Body)
            });
        }
        let verdict = context.head.execute(block, &context.verifier)?;
        Ok(verdict.map(|executed| drop(self.candidates.insert(hash, executed))))
    }

    /// Checks a block that consensus lacks.
    pub fn judge_missing(&mut self, context: &Context, block: &Arc<Block>) -> Result<(), Failure> {
        match self.judge(context, block)? {
            Ok(()) => Ok(()),
            // A quorum voted for this header, so any fault but a swapped body is this node's.
            Err(cause) if block.is_whole() => Err(Fatal::Diverged {
                height: block.header.height,
                cause,
            }
            .into()),
            Err(_) => Err(Refusal::from(Invalid::Body).into()),
        }
    }

    pub fn transactions(&self, block: &BlockHash) -> Vec<Arc<Transaction>> {
        self.candidates
            .get(block)
            .map_or(Vec::new(), |executed| executed.transactions.clone())
    }

    pub fn drop_unneeded(&mut self, context: &Context) {
        self.candidates
            .retain(|hash, _| context.consensus.block(hash).is_some());
    }

    /// The execution of the block that ends the height. The caller has checked its certificate, and
    /// that its transactions are those that its header names.
    pub fn finish(
        &mut self,
        context: &Context,
        block: &Arc<Block>,
        written_back: Height,
    ) -> Result<Executed, Fatal> {
        let height = block.header.height;
        let mut executed = match self.candidates.remove(&block.hash()) {
            Some(executed) => executed,
            None => (context.head.execute(block, &context.verifier)?)
                .map_err(|cause| Fatal::Diverged { height, cause })?,
        };
        self.candidates.clear();
        if written_back > self.evicted_at {
            self.evicted_at = written_back;
            executed.head.state.tree = executed.head.state.tree.evict(written_back.0);
        }
        Ok(executed)
    }
}
