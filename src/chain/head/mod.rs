//! The tip of the chain, and the rules for what may follow it.

mod draft;
mod rebuilt;

use std::sync::Arc;

use draft::Draft;
pub(crate) use rebuilt::Rebuilt;

use super::{
    Block, BlockHash, Certificate, Header, Height, Phase, ProofError, Protocol, ValidatorSet,
};
use crate::{
    crypto::{Hash, Verifier, merkle::Frontier},
    ledger::{
        Load, Malformed, Name, Outcome, PROTOCOL_VERSION, Params, ReadError, Reason, Rules, State,
        Transaction, Verified, execution::Changes,
    },
};

/// A block's header and everything needed to go on from it. Immutable, and cheap to clone.
#[derive(Clone)]
pub(crate) struct Head {
    pub chain_id: Hash,
    pub protocol: Protocol,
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
    pub changes: Changes,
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
pub(crate) type BlockVerdict = Result<Result<Executed, Invalid>, ReadError>;

impl Head {
    /// `history` already includes this header.
    pub fn new(
        chain_id: Hash,
        protocol: Protocol,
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
            protocol,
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

    /// How many validators decide the next block.
    pub fn quorum(&self) -> usize {
        self.protocol.quorum(self.validators.len())
    }

    pub fn liars_tolerated(&self) -> usize {
        self.protocol.liars_tolerated(self.validators.len())
    }

    /// Checks that a certificate decides this as the next block.
    pub fn check_certificate(
        &self,
        block: BlockHash,
        certificate: &Certificate,
        verifier: &Verifier,
    ) -> Result<(), ProofError> {
        let subject = (Phase::Commit, self.height().next(), block);
        certificate.check(
            self.protocol,
            &self.chain_id,
            &self.validators,
            verifier,
            subject,
        )
    }

    /// The chain's protocol version, if this binary does not know it. It must then neither build
    /// nor judge the next block.
    pub fn needs_upgrade(&self) -> Option<u32> {
        let version = Rules::after(&self.state).version();
        (version > PROTOCOL_VERSION).then_some(version)
    }

    /// Starts the next block, at the proposer's clock or the parent's time, whichever is later.
    pub fn draft(&self, proposer: Name, clock_ms: u64) -> Draft<'_> {
        Draft::new(self, proposer, clock_ms.max(self.header.time_ms))
    }

    /// Checks a block in full, cheapest things first.
    pub fn execute(&self, block: &Arc<Block>, verifier: &Verifier) -> BlockVerdict {
        self.execute_knowing(block, None, verifier)
    }

    /// As [`Self::execute`], less the checks that rebuilding the block has made.
    pub fn execute_knowing(
        &self,
        block: &Arc<Block>,
        rebuilt: Option<&Rebuilt>,
        verifier: &Verifier,
    ) -> BlockVerdict {
        // A hash covers only the header, so those checks hold for that very copy alone.
        let rebuilt = rebuilt.filter(|rebuilt| Arc::ptr_eq(rebuilt.block(), block));
        let transactions = match self.decode_body(block, rebuilt) {
            Ok(transactions) => transactions,
            Err(invalid) => return Ok(Err(invalid)),
        };
        let is_new = |&index: &usize| rebuilt.is_none_or(|known| known.verified(index).is_none());
        let new = Vec::from_iter((0..transactions.len()).filter(is_new));
        let unchecked = new
            .iter()
            .map(|&index| transactions[index].clone())
            .collect();
        if let Some(bad) = Verified::all(verifier, unchecked)
            .iter()
            .position(Option::is_none)
        {
            return Ok(Err(Invalid::Rejected(new[bad], Reason::BadSignature)));
        }
        self.execute_body(block, transactions)
    }

    /// As [`Self::execute`], for a block that this node itself checked and stored before a restart.
    pub fn replay(&self, block: &Arc<Block>) -> BlockVerdict {
        match self.decode_body(block, None) {
            Ok(transactions) => self.execute_body(block, transactions),
            Err(invalid) => Ok(Err(invalid)),
        }
    }

    /// Checks all that needs neither signatures nor state, and returns the transactions.
    fn decode_body(
        &self,
        block: &Block,
        rebuilt: Option<&Rebuilt>,
    ) -> Result<Vec<Arc<Transaction>>, Invalid> {
        let (header, limit) = (&block.header, self.params().block_limit());
        if header.parent != self.hash || header.height != self.height().next() {
            return Err(Invalid::Parent);
        }
        if header.time_ms < self.header.time_ms {
            return Err(Invalid::Time);
        }
        let validators = &self.validators.validators;
        if !validators.iter().any(|v| v.name == header.proposer) {
            return Err(Invalid::Proposer);
        }
        if rebuilt.is_none() && !block.is_whole() {
            return Err(Invalid::Body);
        }
        let (mut load, mut transactions) = (Load::default(), Vec::new());
        for (index, bytes) in block.transactions.iter().enumerate() {
            let transaction = match rebuilt.and_then(|rebuilt| rebuilt.verified(index)) {
                Some(transaction) => transaction.shared().clone(),
                None => Transaction::from_bytes(&self.chain_id, bytes.clone())
                    .map_err(|error| Invalid::Malformed(index, error))?
                    .into(),
            };
            load = load + transaction.load();
            if !load.fits(limit) {
                return Err(Invalid::TooLarge);
            }
            transactions.push(transaction);
        }
        Ok(transactions)
    }

    fn execute_body(
        &self,
        block: &Arc<Block>,
        transactions: Vec<Arc<Transaction>>,
    ) -> BlockVerdict {
        let mut draft = self.draft(block.header.proposer.clone(), block.header.time_ms);
        draft.read_ahead(transactions.iter().map(|transaction| &**transaction))?;
        for (index, transaction) in transactions.iter().enumerate() {
            if let Err(reason) = draft.apply(transaction)? {
                return Ok(Err(Invalid::Rejected(index, reason)));
            }
        }
        let body_hash = block.header.body_hash;
        let executed = draft.finish(body_hash, |_| block.clone())?;
        if executed.head.header != block.header {
            return Ok(Err(Invalid::Results));
        }
        Ok(Ok(executed))
    }
}
