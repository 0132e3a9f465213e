//! The named parameters of each method.

use std::{borrow::Cow, ops::Not};

use serde::{Deserialize, Serialize};

use crate::{
    chain::Height,
    crypto::{Hash, PublicKey},
    ledger::{Address, Body, Nonce},
};

macro_rules! requests {
    ($($(#[$meta:meta])* $name:ident $(<$life:lifetime>)? { $($fields:tt)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct $name $(<$life>)? { $($fields)* }
    )*};
}

fn yes() -> bool {
    true
}

/// Borrowed from the request where it holds no escapes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Base64<'a>(#[serde(borrow)] pub Cow<'a, str>);

requests! {
    RequestBlock { pub time_ms: u64, }

    DryRun {
        pub transaction: Body,
        /// Those that would sign it.
        pub keys: Vec<PublicKey>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub min_height: Option<Height>,
    }

    /// `status`, `get_evidence` and `rpc.discover`.
    Nothing {}

    Submit<'a> {
        #[serde(borrow)]
        pub transactions: Vec<Base64<'a>>,
        #[serde(default)]
        pub wait: bool,
    }

    /// By `hash`, or by `sender` and `nonce`.
    GetTransaction {
        pub hash: Option<Hash>,
        pub sender: Option<Address>,
        pub nonce: Option<Nonce>,
    }

    GetAccount {
        pub address: Address,
        pub min_height: Option<Height>,
        #[serde(default)]
        pub proof: bool,
    }

    GetNonce {
        pub sender: Address,
        pub nonce: Nonce,
        pub min_height: Option<Height>,
        #[serde(default)]
        pub proof: bool,
    }

    /// `get_assets` and `get_governance`.
    GetState {
        pub min_height: Option<Height>,
        #[serde(default)]
        pub proof: bool,
    }

    GetBlock {
        /// The latest, if left out.
        pub height: Option<Height>,
        #[serde(default = "yes")]
        pub transactions: bool,
        /// Gives them as bytes. Release 0.1.0 refuses this name, so it is sent only if it is set.
        #[serde(default, skip_serializing_if = "Not::not")]
        pub raw: bool,
    }

    SubscribeBlocks {
        /// The next, if left out.
        pub from_height: Option<Height>,
        #[serde(default = "yes")]
        pub transactions: bool,
        /// As in [`GetBlock`].
        #[serde(default, skip_serializing_if = "Not::not")]
        pub raw: bool,
    }

    GetMovements {
        pub address: Address,
        #[serde(default)]
        pub after_seq: u64,
        pub limit: Option<usize>,
        pub min_height: Option<Height>,
    }

    GetReceipt {
        pub hash: Hash,
        /// Makes the proof pass through this block.
        pub checkpoint_height: Option<Height>,
    }

    /// Proofs of transactions against the header at `anchor_height`.
    GetInclusions {
        pub hashes: Vec<Hash>,
        pub anchor_height: Height,
    }

    GetAnchor {
        pub height: Height,
        /// Makes the way pass through this earlier block.
        pub checkpoint_height: Option<Height>,
    }

    GetSettlement {
        pub address: Option<Address>,
        pub min_height: Option<Height>,
    }

    /// The last header of each epoch from `from_epoch` on.
    GetEpochs {
        #[serde(default)]
        pub from_epoch: u64,
    }
}
