//! Counts how often transactions cross each link.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::{Id, net::Kind};

#[derive(Default)]
pub(super) struct Carried {
    /// Of transactions, by the kind of message that held them.
    pub bytes: BTreeMap<Kind, usize>,
    /// Their sum, with each transaction counted once.
    pub distinct_bytes: usize,
    /// The ends of their signatures.
    seen: BTreeSet<[u8; 16]>,
}

impl Carried {
    pub fn total_bytes(&self) -> usize {
        self.bytes.values().sum()
    }
}

/// By sender and receiver.
#[derive(Default)]
pub(super) struct Traffic(pub BTreeMap<(Id, Id), Carried>);

impl Traffic {
    pub fn count(&mut self, link: (Id, Id), kind: Kind, transactions: Vec<&Bytes>) {
        for bytes in transactions {
            let carried = self.0.entry(link).or_default();
            *carried.bytes.entry(kind).or_default() += bytes.len();
            if carried
                .seen
                .insert(bytes.last_chunk().copied().unwrap_or_default())
            {
                carried.distinct_bytes += bytes.len();
            }
        }
    }
}
