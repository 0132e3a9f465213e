//! Blocks, as they travel between nodes.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{BlockHash, Certificate, Header};
use crate::{
    crypto::{Hash, merkle},
    encoding::{at_most, encode_into},
    ledger::{MAX_BLOCK_SIGNATURES, Outcome},
};

/// A transaction's leaf in the results list.
pub(crate) fn result_leaf(transaction: &Hash, outcome: &Outcome) -> Hash {
    let mut bytes = Vec::with_capacity(48 + 112 * outcome.movements.len());
    bytes.extend(transaction.0);
    encode_into(&mut bytes, outcome);
    merkle::leaf(&bytes)
}

/// A block as it travels. Nothing is known of it until a [`Head`](super::Head) has executed it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Block {
    pub header: Header,
    #[serde(deserialize_with = "at_most::<MAX_BLOCK_SIGNATURES, _, _>")]
    pub transactions: Vec<Bytes>,
}

impl Block {
    pub fn hash(&self) -> BlockHash {
        self.header.hash()
    }

    pub fn body_hash(transactions: &[Bytes]) -> Hash {
        let mut bytes = Vec::with_capacity(Self::body_bytes(transactions));
        encode_into(&mut bytes, transactions);
        Hash::of(&[b"quorate/body/1", &bytes])
    }

    /// Whether these are the transactions that the header names.
    pub fn is_whole(&self) -> bool {
        Self::body_hash(&self.transactions) == self.header.body_hash
    }

    fn body_bytes(transactions: &[Bytes]) -> usize {
        // Each length, of the list or of a transaction, takes at most 3 bytes.
        let contents: usize = transactions.iter().map(|bytes| 3 + bytes.len()).sum();
        3 + contents
    }

    /// At least its encoded size.
    pub fn size(&self) -> usize {
        320 + Self::body_bytes(&self.transactions)
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (hash, header) = (self.hash(), &self.header);
        write!(
            f,
            "block {} {hash:.8} by {}",
            header.height, header.proposer
        )
    }
}

/// A block with the COMMITs that decided it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CertifiedBlock {
    pub block: Arc<Block>,
    pub certificate: Certificate,
}

impl CertifiedBlock {
    /// At least its encoded size.
    pub fn size(&self) -> usize {
        self.block.size() + 16 + 96 * self.certificate.signatures.len()
    }
}
