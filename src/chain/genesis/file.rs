//! The genesis file as people write it.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{
    chain::{Protocol, Signed},
    crypto::PublicKey,
    ledger::{Address, AssetCode, Name, Params},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GenesisFile {
    pub format: u32,
    pub name: String,
    pub created_at: jiff::Timestamp,
    /// Whether nodes may be told to misbehave.
    #[serde(default)]
    pub testing: bool,
    /// Without it the network starts under version 1. Release 0.1.0 refuses a file that has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol_version: Option<u32>,
    #[serde(default)]
    pub consensus: Consensus,
    pub validators: Vec<MemberCard>,
    #[serde(default)]
    pub assets: Vec<GenesisAsset>,
    #[serde(default)]
    pub accounts: Vec<GenesisAccount>,
    /// The validators' node keys' signatures over the chain id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signatures: Vec<Signed>,
}

/// What a member hands to the others. It holds nothing secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MemberCard {
    pub name: Name,
    pub key: PublicKey,
    pub admin: Address,
    /// A multiaddr; only a hint.
    #[serde(default)]
    pub address: String,
}

/// [`Params`] beside the protocol's name. Flattening would lose the refusal of unknown fields.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Consensus {
    pub protocol: Protocol,
    pub view_timeout_ms: u64,
    pub max_view_timeout_ms: u64,
    pub term_ms: u64,
    pub max_clock_drift_ms: u64,
    pub max_block_bytes: u64,
    pub max_block_signatures: u64,
    pub max_block_operations: u64,
}

macro_rules! copy_params {
    ($from:ident to $to:ident { $($rest:tt)* }) => {
        $to {
            view_timeout_ms: $from.view_timeout_ms,
            max_view_timeout_ms: $from.max_view_timeout_ms,
            term_ms: $from.term_ms,
            max_clock_drift_ms: $from.max_clock_drift_ms,
            max_block_bytes: $from.max_block_bytes,
            max_block_signatures: $from.max_block_signatures,
            max_block_operations: $from.max_block_operations,
            $($rest)*
        }
    };
}

impl Default for Consensus {
    fn default() -> Self {
        Self::new(Protocol::default(), Params::default())
    }
}

impl Consensus {
    pub fn new(protocol: Protocol, params: Params) -> Self {
        copy_params!(params to Self { protocol })
    }

    pub fn params(self) -> Params {
        let consensus = self;
        copy_params!(consensus to Params {})
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GenesisAsset {
    pub code: AssetCode,
    pub decimals: u8,
    pub issuer: Address,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GenesisAccount {
    pub address: Address,
    /// Amounts by asset. A list, since a map would hide a repeated asset.
    #[serde(default, serialize_with = "write_map", deserialize_with = "read_map")]
    pub balances: Vec<(AssetCode, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<Vec<PublicKey>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threshold: Option<u8>,
}

fn write_map<S: Serializer>(
    pairs: &[(AssetCode, String)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(code, amount)| (code, amount)))
}

fn read_map<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<(AssetCode, String)>, D::Error> {
    struct Pairs;
    impl<'de> de::Visitor<'de> for Pairs {
        type Value = Vec<(AssetCode, String)>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str(r#"amounts by asset, such as {"USD": "12.50"}"#)
        }

        fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    input.deserialize_map(Pairs)
}
