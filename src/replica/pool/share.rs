//! What one origin has in the pool, and the order in which its senders take turns.
//!
//! Transactions are taken by numbered round, and within a round as they arrived. Without a backlog
//! each joins the last round, so a light load keeps its order. With one, each sender fills rounds
//! of a fixed amount of work, starting from that of the oldest transaction. So a newcomer waits for
//! one round of a flood and not for all of it, and nothing that comes later passes the oldest.
//! The senders of one line of registrars divide one sender's work among them, so that opening
//! accounts buys nothing.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::pending::{Place, Pooled};
use crate::ledger::{Address, Load, Operation, ReadError, Transaction, execution::Execution};

/// From this much on an origin has a backlog: about 256 simple transfers.
pub(super) const BACKLOG_BYTES: usize = 128 << 10;
/// About 64 simple transfers.
const ROUND_WORK: u64 = 32 << 10;
/// A sender is heavy once it holds this much: about 32 simple transfers.
const HEAVY_BYTES: usize = 16 << 10;

/// A line is crowded once so many of its accounts hold anything, and they then all count as heavy.
const CROWDED_SENDERS: u64 = 32;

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
    /// The registrar at the top of the sender's line. Under protocol version 1, the sender.
    pub line: Address,
    pub is_governance: bool,
}

impl Flow {
    pub fn of(transaction: &Transaction, ledger: &mut Execution) -> Result<Self, ReadError> {
        let governance = ledger.governance();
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
        Ok(Self {
            sender,
            line: ledger.line_of(&sender)?,
            is_governance,
        })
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

/// What the senders of one line have here together, governance aside.
#[derive(Clone, Copy, Default)]
struct HeldByLine {
    bytes: usize,
    senders: u64,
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
    lines: HashMap<Address, HeldByLine>,
    heavy_lines: BTreeSet<Address>,
}

impl Share {
    pub fn held(&self, flow: &Flow) -> Held {
        self.held.get(flow).copied().unwrap_or_default()
    }

    pub fn is_heavy(&self, flow: &Flow) -> bool {
        self.heavy.contains(flow) || self.is_crowded(flow)
    }

    pub fn is_crowded(&self, flow: &Flow) -> bool {
        let line = self.lines.get(&flow.line).filter(|_| !flow.is_governance);
        line.is_some_and(|line| line.senders >= CROWDED_SENDERS)
    }

    /// The lines that hold as much as a heavy sender, with their bytes.
    pub fn heavy_lines(&self) -> impl Iterator<Item = (Address, usize)> {
        self.heavy_lines
            .iter()
            .map(|top| (*top, self.lines[top].bytes))
    }

    pub fn crowded_lines(&self) -> impl Iterator<Item = Address> {
        let lines = self.heavy_lines.iter().copied();
        lines.filter(|top| self.lines[top].senders >= CROWDED_SENDERS)
    }

    /// Changes what a sender's line holds, and returns how many senders now share its turn.
    fn change_line(&mut self, flow: Flow, change: impl FnOnce(&mut HeldByLine)) -> u64 {
        if flow.is_governance {
            return 1;
        }
        let line = self.lines.entry(flow.line).or_default();
        let is_heavy =
            |line: &HeldByLine| line.bytes >= HEAVY_BYTES || line.senders >= CROWDED_SENDERS;
        let was_heavy = is_heavy(line);
        change(line);
        match (was_heavy, is_heavy(line)) {
            (false, true) => self.heavy_lines.insert(flow.line),
            (true, false) => self.heavy_lines.remove(&flow.line),
            _ => false,
        };
        let senders = line.senders;
        if senders == 0 {
            self.lines.remove(&flow.line);
        }
        senders
    }

    /// The heavy senders, with the bytes that each holds.
    pub fn heavy(&self) -> impl Iterator<Item = (Flow, usize)> {
        self.heavy.iter().map(|flow| (*flow, self.held(flow).bytes))
    }

    pub fn insert(&mut self, place: Place, pooled: &Pooled) {
        let (bytes, is_batched) = (pooled.charge(), pooled.batch.is_some());
        let is_new = !self.held.contains_key(&pooled.flow);
        let sharers = self.change_line(pooled.flow, |line| {
            line.bytes += bytes;
            line.senders += u64::from(is_new);
        });
        let held = self.held.entry(pooled.flow).or_default();
        let round = if self.bytes + bytes <= BACKLOG_BYTES {
            let last = self.turns.last().map_or(0, |last| last.round);
            held.end = held.end.max(last * ROUND_WORK + 1);
            last
        } else {
            let served = self.places.first_key_value().map_or(0, |(_, round)| *round);
            held.end =
                held.end.max(served * ROUND_WORK) + sharers * work(pooled.transaction.load());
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
        let was_its_last = held.transactions == 0;
        if was_its_last {
            self.held.remove(&pooled.flow);
        }
        self.change_line(pooled.flow, |line| {
            line.bytes -= bytes;
            line.senders -= u64::from(was_its_last);
        });
    }
}
