//! What all proofs share: their error, and the fields that open a proof file.

use crate::crypto::Hash;

/// The format of receipts, statements, evidence files and unsigned transactions.
pub(crate) const FILE_FORMAT: u32 = 1;

/// Why a proof does not hold.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ProofError(pub(crate) String);

pub(super) fn ensure(condition: bool, otherwise: &str) -> Result<(), ProofError> {
    if condition {
        Ok(())
    } else {
        Err(ProofError(otherwise.into()))
    }
}

/// The fields that open every proof file.
pub(super) struct Label<'a> {
    pub kind: &'a str,
    pub format: u32,
    pub chain_id: Hash,
}

impl Label<'_> {
    /// Checks that the file is of the `expected` kind, in a known format, and of `our_chain`.
    pub fn check(&self, expected: &str, our_chain: Hash) -> Result<(), ProofError> {
        let Self {
            kind,
            format,
            chain_id,
        } = *self;
        if kind != expected {
            return Err(ProofError(format!(
                "its kind is {kind:?}, not {expected:?}"
            )));
        }
        if format != FILE_FORMAT {
            return Err(ProofError(format!(
                "its format is {format}; this version reads {FILE_FORMAT}"
            )));
        }
        if chain_id != our_chain {
            return Err(ProofError(format!(
                "it is of chain {chain_id}, and the genesis file of {our_chain}"
            )));
        }
        Ok(())
    }
}
