//! Blocks as the bytes that their headers cover. A client can check these without decoding them,
//! and so without knowing every operation and reason.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::crypto::{Hash, merkle};

/// A transaction in a block, and its outcome, both in BCS.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RawEntry {
    pub hash: Hash,
    #[serde(with = "base64_text")]
    pub transaction_bytes: Bytes,
    #[serde(with = "base64_text")]
    pub outcome_bytes: Bytes,
}

impl RawEntry {
    /// Its leaf in the block's list of results.
    pub fn result_leaf(&self) -> Hash {
        merkle::leaf(&[&self.hash.0[..], &self.outcome_bytes].concat())
    }
}

mod base64_text {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &Bytes, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Bytes, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(input)?);
        bytes.map(Bytes::from).map_err(D::Error::custom)
    }
}
