//! The timeouts and limits that all validators must agree on.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{Load, MAX_BLOCK_BYTES, MAX_BLOCK_SIGNATURES, MAX_TRANSACTION_BYTES};

/// Set in the genesis file and changed by governance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Params {
    /// The least that view 0 waits before the primary is replaced.
    pub view_timeout_ms: u64,
    /// Past this, each view waits only a little longer than the last.
    pub max_view_timeout_ms: u64,
    /// How long a primary serves before the next takes over.
    pub term_ms: u64,
    /// How far a new block's time may be from a validator's clock.
    pub max_clock_drift_ms: u64,
    pub max_block_bytes: u64,
    pub max_block_signatures: u64,
    pub max_block_operations: u64,
}

/// Genesis format 1 fixes these for ever: they are part of the chain id.
impl Default for Params {
    fn default() -> Self {
        Self {
            view_timeout_ms: 1_000,
            max_view_timeout_ms: 60_000,
            term_ms: 30_000,
            max_clock_drift_ms: 10_000,
            max_block_bytes: 1 << 20,
            max_block_signatures: 2_048,
            max_block_operations: 4_096,
        }
    }
}

impl Params {
    /// Each value with its name and safe range. The least block still holds any one transaction.
    fn fields(&mut self) -> [(&'static str, &mut u64, RangeInclusive<u64>); 7] {
        let block_bytes = MAX_TRANSACTION_BYTES as u64..=MAX_BLOCK_BYTES as u64;
        let longest_view = self.view_timeout_ms.max(2_000)..=600_000;
        [
            ("view_timeout_ms", &mut self.view_timeout_ms, 100..=60_000),
            (
                "max_view_timeout_ms",
                &mut self.max_view_timeout_ms,
                longest_view,
            ),
            ("term_ms", &mut self.term_ms, 1_000..=86_400_000),
            (
                "max_clock_drift_ms",
                &mut self.max_clock_drift_ms,
                1_000..=600_000,
            ),
            ("max_block_bytes", &mut self.max_block_bytes, block_bytes),
            (
                "max_block_signatures",
                &mut self.max_block_signatures,
                32..=MAX_BLOCK_SIGNATURES as u64,
            ),
            (
                "max_block_operations",
                &mut self.max_block_operations,
                1_024..=16_384,
            ),
        ]
    }

    /// Sets one value by its name. [`Self::check`] judges the result.
    pub(crate) fn set(&mut self, name: &str, value: u64) -> Result<(), String> {
        let names = self.fields().map(|field| field.0).join(", ");
        let shown: String = name.chars().take(64).collect();
        let field = self.fields().into_iter().find(|field| field.0 == name);
        let Some((_, field, _)) = field else {
            return Err(format!("{shown:?} is not a setting; there are {names}"));
        };
        *field = value;
        Ok(())
    }

    /// Names the first value that is outside its safe range.
    pub(crate) fn check(mut self) -> Result<(), String> {
        for (name, value, range) in self.fields() {
            if !range.contains(value) {
                let (least, most) = range.into_inner();
                return Err(format!("{name} must be {least} to {most}, not {value}"));
            }
        }
        Ok(())
    }

    pub(crate) fn block_limit(&self) -> Load {
        Load {
            bytes: self.max_block_bytes,
            signatures: self.max_block_signatures,
            operations: self.max_block_operations,
        }
    }
}
