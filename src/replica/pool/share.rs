//! What one origin has in the pool, and the order in which its senders take turns.
//!
//! Transactions are taken by numbered round, and within a round as they arrived. Without a backlog
//! each joins the last round, so a light load keeps its order. With one, each sender fills rounds
//! of a fixed amount of work, starting from that of the oldest transaction. So a newcomer waits for
//! one round of a flood and not for all of it, and nothing that comes later passes the oldest.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::pending::{Place, Pooled};
use crate::ledger::{Address, Governance, Load, Operation, Transaction};

/// From this much on an origin has a backlog: about 256 simple transfers.
pub(super) const BACKLOG_BYTES: usize = 128 << 10;
/// About 64 simple transfers.
const ROUND_WORK: u64 = 32 << 10;
/// A sender is heavy once it holds this much: about 32 simple transfers.
const HEAVY_BYTES: usize = 16 << 10;

/// The part of a default block that a transaction fills, in bytes of that block.
pub(super) fn work(load: Load) -> u64 {
    load.bytes
        .max(512 * load.signatures)
        .max(256 * load.operations)
}

/// Whose turn a transaction takes: its first sender's. A member's votes have turns of their own,
/// so they never wait behind its payments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Flow {
    pub sender: Address,
    pub is_governance: bool,
}

impl Flow {
    pub fn of(transaction: &Transaction, governance: &Governance) -> Self {
        let body = transaction.body();
        // A well-formed transaction has at least one.
        let sender = body.senders[0].address;
        let is_vote = |operation: &Operation| {
            matches!(
                operation,
                Operation::Propose { .. } | Operation::Approve { .. }
            )
        };
        let is_governance = match &body.operations[..] {
            [] | [Operation::Ready { .. }] => governance.is_node_key(&sender.0),
            operations => {
                operations.iter().all(is_vote)
                    && governance
                        .members
                        .iter()
                        .any(|member| member.admin == sender)
            }
        };
        Self {
            sender,
            is_governance,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    round: u64,
    pub place: Place,
    pub is_batched: bool,
}

/// What one sender has here.
#[derive(Clone, Copy, Default)]
pub(super) struct Held {
    pub bytes: usize,
    pub transactions: usize,
    pub batched: usize,
    /// Where its last transaction ends, counting all rounds' work from the first.
    end: u64,
}

#[derive(Default)]
pub(super) struct Share {
    /// Each with its round.
    pub places: BTreeMap<Place, u64>,
    pub turns: BTreeSet<Turn>,
    pub bytes: usize,
    pub unbatched_bytes: usize,
    held: HashMap<Flow, Held>,
    heavy: BTreeSet<Flow>,
}

impl Share {
    pub fn held(&self, flow: &Flow) -> Held {
        self.held.get(flow).copied().unwrap_or_default()
    }

    pub fn is_heavy(&self, flow: &Flow) -> bool {
        self.heavy.contains(flow)
    }

    /// The heavy senders, with the bytes that each holds.
    pub fn heavy(&self) -> impl Iterator<Item = (Flow, usize)> {
        self.heavy.iter().map(|flow| (*flow, self.held(flow).bytes))
    }

    pub fn insert(&mut self, place: Place, pooled: &Pooled) {
        let (bytes, is_batched) = (pooled.charge(), pooled.batch.is_some());
        let held = self.held.entry(pooled.flow).or_default();
        let round = if self.bytes + bytes <= BACKLOG_BYTES {
            let last = self.turns.last().map_or(0, |last| last.round);
            held.end = held.end.max(last * ROUND_WORK + 1);
            last
        } else {
            let served = self.places.first_key_value().map_or(0, |(_, round)| *round);
            held.end = held.end.max(served * ROUND_WORK) + work(pooled.transaction.load());
            (held.end - 1) / ROUND_WORK
        };
        if held.bytes < HEAVY_BYTES && held.bytes + bytes >= HEAVY_BYTES {
            self.heavy.insert(pooled.flow);
        }
        held.bytes += bytes;
        held.transactions += 1;
        held.batched += usize::from(is_batched);
        self.bytes += bytes;
        self.unbatched_bytes += if is_batched { 0 } else { bytes };
        self.places.insert(place, round);
        self.turns.insert(Turn {
            round,
            place,
            is_batched,
        });
    }

    pub fn remove(&mut self, place: Place, pooled: &Pooled) {
        let (bytes, is_batched) = (pooled.charge(), pooled.batch.is_some());
        let round = self.places.remove(&place);
        let round = round.expect("each pooled transaction is in its origin's share");
        self.turns.remove(&Turn {
            round,
            place,
            is_batched,
        });
        self.bytes -= bytes;
        self.unbatched_bytes -= if is_batched { 0 } else { bytes };
        let held = self.held.get_mut(&pooled.flow);
        let held = held.expect("each pooled transaction is counted for its sender");
        if held.bytes >= HEAVY_BYTES && held.bytes - bytes < HEAVY_BYTES {
            self.heavy.remove(&pooled.flow);
        }
        held.bytes -= bytes;
        held.transactions -= 1;
        held.batched -= usize::from(is_batched);
        if held.transactions == 0 {
            self.held.remove(&pooled.flow);
        }
    }
}
