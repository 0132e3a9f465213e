//! Tells the reader how old an answer is, since no proof shows that it is the newest.

use serde_json::{Value, json};

use super::{Output, times};
use crate::{chain::Height, client::Client, clock::now_ms};

/// The block whose state a command shows.
pub(crate) struct AsOf {
    height: Height,
    time_ms: u64,
    is_verified: bool,
    staleness: Option<String>,
}

impl AsOf {
    /// Warns if the node that answered says that it may be behind.
    pub fn new(client: &Client, height: Height, time_ms: u64, out: &Output) -> Self {
        Self {
            height,
            time_ms,
            is_verified: client.genesis().is_some(),
            staleness: warn_if_stale(client, out),
        }
    }

    /// `block 7 (verified), made 3 s ago`.
    pub fn words(&self) -> String {
        let verified = if self.is_verified { " (verified)" } else { "" };
        format!("block {}{verified}, {}", self.height, age(self.time_ms))
    }

    pub fn json(&self) -> Value {
        json!({
            "verified": self.is_verified,
            "time_ms": self.time_ms,
            "age_ms": now_ms().saturating_sub(self.time_ms),
            "stale": self.staleness,
        })
    }
}

/// Of a block: `made 3 s ago`.
pub(crate) fn age(time_ms: u64) -> String {
    let now = now_ms();
    match now.checked_sub(time_ms) {
        Some(age) => format!("made {} ago", times::length(age)),
        None => format!("dated {} ahead of this clock", times::length(time_ms - now)),
    }
}

/// Gives what it has warned of.
pub(crate) fn warn_if_stale(client: &Client, out: &Output) -> Option<String> {
    let staleness = client.staleness()?;
    out.note(format_args!(
        "warning: {staleness}, so this may be out of date; add other members' nodes to --rpc"
    ));
    Some(staleness)
}
