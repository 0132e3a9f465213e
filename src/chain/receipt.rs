//! Proof of a transaction and its outcome.

use serde::{Deserialize, Serialize};

use super::{
    Anchor, Checkpoint, FILE_FORMAT, Genesis, Header, ProofError,
    proof::{Label, ensure},
    result_leaf,
};
use crate::{
    crypto::{Hash, merkle},
    ledger::{Body, Outcome},
};

/// A transaction and its outcome, tied to its block and that block to a certified one. It leaves
/// out the transaction's signatures, which the proof does not cover.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Inclusion {
    pub hash: Hash,
    pub transaction: Body,
    pub outcome: Outcome,
    /// The transaction's place in its block, and its path to `header.results_root`.
    pub index: u64,
    pub path: Vec<Hash>,
    pub header: Header,
    /// The block's path to the certified header's `history_root`; empty if they are one block.
    pub history: Vec<Hash>,
}

impl Inclusion {
    /// Checks it against a header that the caller has verified.
    pub(crate) fn verify(&self, chain_id: &Hash, certified: &Header) -> Result<(), ProofError> {
        ensure(
            self.transaction.hash(chain_id) == self.hash,
            "the transaction does not match its hash",
        )?;
        let header = &self.header;
        let leaf = result_leaf(&self.hash, &self.outcome);
        let results =
            merkle::root_from_path(leaf, self.index, header.transaction_count, &self.path);
        ensure(
            results == Some(header.results_root),
            "the block does not hold this transaction with this outcome",
        )?;
        if header == certified && self.history.is_empty() {
            return Ok(());
        }
        let history = merkle::root_from_path(
            header.hash().leaf(),
            header.height.0,
            certified.height.0,
            &self.history,
        );
        ensure(
            history == Some(certified.history_root),
            "the transaction's block is not in the certified history",
        )
    }
}

/// Offline proof of what became of a transaction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Receipt {
    /// Always `receipt`.
    pub kind: String,
    pub format: u32,
    pub chain_id: Hash,
    pub inclusion: Inclusion,
    pub anchor: Anchor,
}

impl Receipt {
    pub(crate) fn new(chain_id: Hash, inclusion: Inclusion, anchor: Anchor) -> Self {
        Self {
            kind: "receipt".into(),
            format: FILE_FORMAT,
            chain_id,
            inclusion,
            anchor,
        }
    }

    /// Returns the proved outcome, **which may be a failure**: a payment was made only if its
    /// `failure` is `None`. A `queue` operation may even then be unpaid: see [`Body::queued`].
    pub fn verify(
        &self,
        genesis: &Genesis,
        checkpoint: Option<Checkpoint>,
    ) -> Result<&Outcome, ProofError> {
        let label = Label {
            kind: &self.kind,
            format: self.format,
            chain_id: self.chain_id,
        };
        label.check("receipt", genesis.chain_id())?;
        // A checkpoint at the transaction's own block vouches for it directly.
        let checkpoint = checkpoint.filter(|checkpoint| !checkpoint.is(&self.inclusion.header));
        let certified = self.anchor.verify(genesis, checkpoint)?;
        self.inclusion.verify(&self.chain_id, certified)?;
        Ok(&self.inclusion.outcome)
    }
}
