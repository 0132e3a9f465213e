//! Block headers, and the numbers and hashes that name blocks.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    crypto::{Hash, merkle},
    ledger::Name,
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
