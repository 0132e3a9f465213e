//! The tip of the chain, and the rules for what may follow it.

use std::{collections::BTreeSet, sync::Arc};

use super::{Block, BlockHash, Header, Height, ValidatorSet, result_leaf};
use crate::{
    crypto::{
        Hash, Verifier,
        merkle::{self, Frontier},
    },
    ledger::{
        Address, Load, Malformed, Name, Operation, Outcome, Params, ReadError, Reason, State,
        Transaction, Verified,
        execution::{Execution, Verdict},
    },
};

/// A block's header and everything needed to go on from it. Immutable, and cheap to clone.
#[derive(Clone)]
pub(crate) struct Head {
    pub chain_id: Hash,
    pub header: Header,
    pub hash: BlockHash,
    pub parent_time_ms: u64,
    pub state: State,
    /// The validators of the next height.
    pub validators: Arc<ValidatorSet>,
    /// Over every block hash up to this one.
    pub history: Frontier,
}

/// A block that is valid on its parent, with all that executing it gave. Commit reuses it.
#[derive(Clone)]
pub(crate) struct Executed {
    pub block: Arc<Block>,
    pub transactions: Vec<Arc<Transaction>>,
    pub outcomes: Vec<Outcome>,
    /// The roots of the history subtrees that this block completes, by level.
    pub subtrees: Vec<Hash>,
    /// The senders whose pooled transactions need admitting again.
    pub authority_changed: BTreeSet<Address>,
    pub head: Head,
}

/// Why a block may not follow the head.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Invalid {
    #[error("it does not follow this node's last block")]
    Parent,
    #[error("its time is before its parent's")]
    Time,
    #[error("its proposer is not a validator")]
    Proposer,
    #[error("it is over a block's limits")]
    TooLarge,
    #[error("its transactions are not those that its header names")]
    Body,
    #[error("transaction {0} is a {1}")]
    Malformed(usize, Malformed),
    #[error("transaction {0} is rejected as {1}")]
    Rejected(usize, Reason),
    #[error("executing it gives other results than its header names")]
    Results,
}

/// The outer error is fatal to the node; the inner one is about the block.
pub(crate) type Judged = Result<Result<Executed, Invalid>, ReadError>;

impl Head {
    /// `history` already includes this header.
    pub fn new(
        chain_id: Hash,
        header: Header,
        parent_time_ms: u64,
        state: State,
        history: Frontier,
    ) -> Self {
        let validators = Arc::new(ValidatorSet::new(
            state.governance.epoch,
            &state.governance.members,
        ));
        Self {
            chain_id,
            hash: header.hash(),
            header,
            parent_time_ms,
            state,
            validators,
            history,
        }
    }

    pub fn height(&self) -> Height {
        self.header.height
    }

    pub fn params(&self) -> &Params {
        &self.state.governance.params
    }

    /// Starts the next block, at the proposer's clock or the parent's time, whichever is later.
    pub fn draft(&self, proposer: Name, clock_ms: u64) -> Draft<'_> {
        Draft {
            parent: self,
            proposer,
            time_ms: clock_ms.max(self.header.time_ms),
            execution: Execution::new(&self.state, clock_ms.max(self.header.time_ms)),
            load: Load::default(),
            transactions: Vec::new(),
            outcomes: Vec::new(),
        }
    }

    /// Checks a block in full, cheapest things first.
    pub fn execute(&self, block: &Arc<Block>, verifier: &Verifier) -> Judged {
        let transactions = match self.unpack(block) {
            Ok(transactions) => transactions,
            Err(invalid) => return Ok(Err(invalid)),
        };
        let verified = Verified::all(verifier, transactions.clone());
        if let Some(index) = verified.iter().position(Option::is_none) {
            return Ok(Err(Invalid::Rejected(index, Reason::BadSignature)));
        }
        self.run(block, transactions)
    }

    /// As [`Self::execute`], for a block that this node itself checked and stored before a restart.
    pub fn replay(&self, block: &Arc<Block>) -> Judged {
        match self.unpack(block) {
            Ok(transactions) => self.run(block, transactions),
            Err(invalid) => Ok(Err(invalid)),
        }
    }

    fn unpack(&self, block: &Block) -> Result<Vec<Arc<Transaction>>, Invalid> {
        let (header, limit) = (&block.header, self.params().block_limit());
        if header.parent != self.hash || header.height != self.height().next() {
            return Err(Invalid::Parent);
        }
        if header.time_ms < self.header.time_ms {
            return Err(Invalid::Time);
        }
        if !self
            .validators
            .validators
            .iter()
            .any(|v| v.name == header.proposer)
        {
            return Err(Invalid::Proposer);
        }
        if !block.is_whole() {
            return Err(Invalid::Body);
        }
        let (mut load, mut transactions) = (Load::default(), Vec::new());
        for (index, bytes) in block.transactions.iter().enumerate() {
            let transaction = Transaction::from_bytes(&self.chain_id, bytes.clone())
                .map_err(|error| Invalid::Malformed(index, error))?;
            load = load + transaction.load();
            if !load.fits(limit) {
                return Err(Invalid::TooLarge);
            }
            transactions.push(Arc::new(transaction));
        }
        Ok(transactions)
    }

    fn run(&self, block: &Arc<Block>, transactions: Vec<Arc<Transaction>>) -> Judged {
        let mut draft = self.draft(block.header.proposer.clone(), block.header.time_ms);
        draft.read_ahead(transactions.iter().map(|transaction| &**transaction))?;
        for (index, transaction) in transactions.iter().enumerate() {
            if let Err(reason) = draft.apply(transaction)? {
                return Ok(Err(Invalid::Rejected(index, reason)));
            }
        }
        let body_hash = block.header.body_hash;
        let executed = draft.finish(body_hash, |_| block.clone())?;
        Ok(if executed.head.header == block.header {
            Ok(executed)
        } else {
            Err(Invalid::Results)
        })
    }
}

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

impl Draft<'_> {
    pub fn has_room_for(&self, transaction: &Transaction) -> bool {
        (self.load + transaction.load()).fits(self.parent.params().block_limit())
    }

    pub fn is_empty(&self) -> bool {
        self.transactions.is_empty()
    }

    /// Reads what as many of these transactions as fit will need, which makes adding them faster.
    pub fn read_ahead<'a>(
        &mut self,
        transactions: impl Iterator<Item = &'a Transaction>,
    ) -> Result<(), ReadError> {
        let (mut load, limit) = (self.load, self.parent.params().block_limit());
        let fits = |transaction: &&Transaction| {
            load = load + transaction.load();
            load.fits(limit)
        };
        let transactions: Vec<_> = transactions.take_while(fits).collect();
        let payee = |operation: &Operation| match operation {
            Operation::Transfer { to, .. } | Operation::Open { address: to, .. } => Some(*to),
            _ => None,
        };
        let payees = transactions
            .iter()
            .flat_map(|t| &t.body().operations)
            .filter_map(payee);
        self.execution
            .read_ahead(transactions.iter().copied(), payees)
    }

    /// Adds a transaction for which there is room, unless it is rejected.
    pub fn push(&mut self, transaction: &Verified) -> Verdict<()> {
        self.apply(transaction.shared())
    }

    fn apply(&mut self, transaction: &Arc<Transaction>) -> Verdict<()> {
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

    fn finish(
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
        let (state, authority_changed) = self.execution.finish(height.0)?;
        let results = transactions.iter().zip(&outcomes);
        let leaves: Vec<Hash> = results
            .map(|(t, outcome)| result_leaf(&t.hash(), outcome))
            .collect();
        let header = Header {
            protocol_version: parent.state.governance.protocol_version,
            height,
            parent: parent.hash,
            time_ms: self.time_ms,
            epoch: parent.validators.epoch,
            proposer: self.proposer,
            transaction_count: transactions.len() as u64,
            body_hash,
            results_root: merkle::root(&leaves),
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
            authority_changed,
            head,
        })
    }
}
