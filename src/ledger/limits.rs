//! The fixed limits on transactions and blocks, and the measure of what counts against them.

use std::ops::Add;

pub(crate) const MAX_TRANSACTION_BYTES: usize = 256 << 10;
/// The most that `max_block_bytes` may be. Transport limits derive from it.
pub(crate) const MAX_BLOCK_BYTES: usize = 4 << 20;
/// The most that `max_block_signatures` may be, and so the most transactions in any block.
pub(crate) const MAX_BLOCK_SIGNATURES: usize = 8_192;

/// Checks that there are from `least` to `most` of something.
pub(super) fn check_count(
    what: &str,
    count: usize,
    least: usize,
    most: usize,
) -> Result<(), String> {
    if (least..=most).contains(&count) {
        return Ok(());
    }
    Err(format!(
        "{count} {what}, where {least} to {most} are allowed"
    ))
}

/// The room that transactions take in a block. Bytes alone do not bound the work.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub bytes: u64,
    pub signatures: u64,
    pub operations: u64,
}

impl Load {
    pub fn fits(self, limit: Self) -> bool {
        self.bytes <= limit.bytes
            && self.signatures <= limit.signatures
            && self.operations <= limit.operations
    }

    /// One of `parts` equal shares.
    pub fn share(self, parts: usize) -> Self {
        Self {
            bytes: self.bytes / parts as u64,
            signatures: self.signatures / parts as u64,
            operations: self.operations / parts as u64,
        }
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            signatures: self.signatures + other.signatures,
            operations: self.operations + other.operations,
        }
    }
}
