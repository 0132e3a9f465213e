//! Blocks as the bytes that their headers cover. A client can check these without decoding them,
//! and so without knowing every operation and reason.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    crypto::{Hash, merkle},
    encoding::base64_in_json,
};

/// A transaction in a block, and its outcome, both in BCS.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RawEntry {
    pub hash: Hash,
    #[serde(with = "base64_in_json")]
    pub transaction_bytes: Bytes,
    #[serde(with = "base64_in_json")]
    pub outcome_bytes: Bytes,
}

impl RawEntry {
    /// Its leaf in the block's list of results.
    pub fn result_leaf(&self) -> Hash {
        merkle::leaf(&[&self.hash.0[..], &self.outcome_bytes].concat())
    }
}
