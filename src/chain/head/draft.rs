//! Builds the next block: applies transactions one by one, and derives the header.

use std::sync::Arc;

use super::{Executed, Head};
use crate::{
    chain::{Block, Header, ValidatorSet, result_leaf},
    crypto::{Hash, merkle},
    ledger::{
        Load, Name, Operation, Outcome, ReadError, Transaction, Verified,
        execution::{Execution, Verdict},
    },
};

/// Hashing the results of fewer is not worth another thread.
const LEAST_OPERATIONS: usize = 256;

/// The next block, in the making.
pub(crate) struct Draft<'a> {
    parent: &'a Head,
    proposer: Name,
    time_ms: u64,
    execution: Execution,
    load: Load,
    transactions: Vec<Arc<Transaction>>,
    outcomes: Vec<Outcome>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(parent: &'a Head, proposer: Name, time_ms: u64) -> Self {
        Self {
            parent,
            proposer,
            time_ms,
            execution: Execution::new(&parent.state, time_ms),
            load: Load::default(),
            transactions: Vec::new(),
            outcomes: Vec::new(),
        }
    }

    pub fn has_room_for(&self, transaction: &Transaction) -> bool {
        (self.load + transaction.load()).fits(self.parent.params().block_limit())
    }

    pub fn is_empty(&self) -> bool {
        self.transactions.is_empty()
    }

    /// Reads what as many of these transactions as fit will need, which makes adding them faster.
    pub fn read_ahead<'t>(
        &mut self,
        transactions: impl Iterator<Item = &'t Transaction>,
    ) -> Result<(), ReadError> {
        let (mut load, limit) = (self.load, self.parent.params().block_limit());
        let fits = |transaction: &&Transaction| {
            load = load + transaction.load();
            load.fits(limit)
        };
        let transactions: Vec<_> = transactions.take_while(fits).collect();
        let operations = transactions.iter().flat_map(|t| &t.body().operations);
        let others = operations.filter_map(Operation::account_to_prefetch);
        self.execution
            .read_ahead(transactions.iter().copied(), others)
    }

    /// Adds a transaction for which there is room, unless it is rejected.
    pub fn push(&mut self, transaction: &Verified) -> Verdict<()> {
        self.apply(transaction.shared())
    }

    pub(super) fn apply(&mut self, transaction: &Arc<Transaction>) -> Verdict<()> {
        Ok(self.execution.apply(transaction)?.map(|outcome| {
            self.load = self.load + transaction.load();
            self.transactions.push(transaction.clone());
            self.outcomes.push(outcome);
        }))
    }

    pub fn seal(self) -> Result<Executed, ReadError> {
        let transactions: Vec<_> = self
            .transactions
            .iter()
            .map(|t| t.bytes().clone())
            .collect();
        self.finish(Block::body_hash(&transactions), |header| {
            Arc::new(Block {
                header: header.clone(),
                transactions,
            })
        })
    }

    /// `block` makes the block from the derived header, or gives the one that is being checked.
    pub(super) fn finish(
        self,
        body_hash: Hash,
        block: impl FnOnce(&Header) -> Arc<Block>,
    ) -> Result<Executed, ReadError> {
        let Self {
            parent,
            transactions,
            outcomes,
            ..
        } = self;
        let height = parent.height().next();
        let rules = self.execution.rules();
        let (state, changes) = self.execution.finish(height.0)?;
        let results = Vec::from_iter(transactions.iter().zip(&outcomes));
        // As many transactions as hold that many operations, on average.
        let least = LEAST_OPERATIONS * results.len() / self.load.operations.max(1) as usize;
        let leaves = state.tree.workers().map_parts(&results, least, &|part| {
            Vec::from_iter(
                part.iter()
                    .map(|(t, outcome)| result_leaf(&t.hash(), outcome)),
            )
        });
        let header = Header {
            protocol_version: rules.version(),
            height,
            parent: parent.hash,
            time_ms: self.time_ms,
            epoch: parent.validators.epoch,
            proposer: self.proposer,
            transaction_count: transactions.len() as u64,
            body_hash,
            results_root: merkle::root_on(state.tree.workers(), &leaves),
            state_root: state.tree.root(),
            history_root: parent.history.root(),
            next_validators: ValidatorSet::new(state.governance.epoch, &state.governance.members)
                .hash(),
        };
        let mut history = parent.history.clone();
        let subtrees = history.push(header.hash().leaf());
        let block = block(&header);
        let head = Head::new(
            parent.chain_id,
            parent.protocol,
            header,
            parent.header.time_ms,
            state,
            history,
        );
        Ok(Executed {
            block,
            transactions,
            outcomes,
            subtrees,
            changes,
            head,
        })
    }
}
