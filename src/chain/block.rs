//! Headers and blocks.

use std::{fmt, str::FromStr, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Certificate;
use crate::{
    crypto::{Hash, merkle},
    encoding::{at_most, encode_into},
    ledger::{MAX_BLOCK_SIGNATURES, Name, Outcome},
};

macro_rules! transparent {
    ($(#[$meta:meta])* $name:ident($inner:ty)) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = <$inner as FromStr>::Err;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    };
}

transparent! {
    /// A block's place in the chain. The genesis file is block 0.
    Height(u64)
}
transparent! {
    /// An attempt to agree on one height, counted from 0 at each.
    View(u64)
}
transparent! {
    /// The hash of a [`Header`].
    BlockHash(Hash)
}

impl Height {
    pub(crate) fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    pub(crate) fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

/// What a certificate certifies: a block, its results, and all history before it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Header {
    pub protocol_version: u32,
    pub height: Height,
    /// For block 0, the chain id.
    pub parent: BlockHash,
    pub time_ms: u64,
    /// The epoch whose validators certify this block.
    pub epoch: u64,
    pub proposer: Name,
    pub transaction_count: u64,
    /// Covers the transactions' exact bytes.
    pub body_hash: Hash,
    /// The Merkle list of (transaction hash, outcome).
    pub results_root: Hash,
    /// The state after this block.
    pub state_root: Hash,
    /// The Merkle list of all earlier block hashes.
    pub history_root: Hash,
    /// The hash of the validator set of the next height.
    pub next_validators: Hash,
}

impl Header {
    /// The block's hash.
    pub fn hash(&self) -> BlockHash {
        BlockHash(Hash::tagged("quorate/block/1", self))
    }
}

impl BlockHash {
    /// This block's leaf in the history list.
    pub(crate) fn leaf(&self) -> Hash {
        merkle::leaf(&self.0.0)
    }
}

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
        3 + transactions
            .iter()
            .map(|bytes| bytes.len() + 3)
            .sum::<usize>()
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
