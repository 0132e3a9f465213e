//! Counts how often transactions cross each link.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::Id;

#[derive(Default)]
pub(super) struct Carried {
    /// Of transactions, in whatever message.
    pub bytes: usize,
    /// The same, with each transaction counted once.
    pub distinct_bytes: usize,
    /// The ends of their signatures.
    seen: BTreeSet<[u8; 16]>,
}

/// By sender and receiver.
#[derive(Default)]
pub(super) struct Traffic(pub BTreeMap<(Id, Id), Carried>);

impl Traffic {
    pub fn count(&mut self, link: (Id, Id), transactions: Vec<&Bytes>) {
        for bytes in transactions {
            let carried = self.0.entry(link).or_default();
            carried.bytes += bytes.len();
            if carried.seen.insert(bytes.last_chunk().copied().unwrap_or_default()) {
                carried.distinct_bytes += bytes.len();
            }
        }
    }
}
