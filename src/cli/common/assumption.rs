//! Says what a proof assumes, wherever one is shown.

use serde_json::{Value, json};

use super::output::merge;
use crate::chain::{Genesis, Protocol};

/// Adds it to a result's JSON and text. Without a genesis file nothing was verified.
pub(crate) fn add(genesis: Option<&Genesis>, value: Value, text: String) -> (Value, String) {
    let Some(protocol) = genesis.map(Genesis::protocol) else {
        return (value, text);
    };
    let fields = json!({ "consensus": protocol, "assumes": protocol.assumption() });
    (
        merge(value, fields),
        format!("{text}\n{}", sentence(protocol)),
    )
}

pub(crate) fn sentence(protocol: Protocol) -> String {
    format!(
        "Under {protocol}, a proof assumes that {}.",
        protocol.assumption()
    )
}
