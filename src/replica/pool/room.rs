//! Which of this node's own clients may add to the pool.
//!
//! What has been accepted is never dropped to make room, so room is kept back instead. Anybody may
//! fill the common part. The reserve after it is for governance, and for lines that hold at most
//! half of what the heaviest does. Within a heavy line, a sender that holds at most half of what the
//! heaviest sender does may use half of it. So a flooder is the one that is refused.

use std::collections::BTreeMap;

use super::share::{Flow, Share};
use crate::ledger::Address;

/// The pool's answer as of one moment. The intake gets a copy, so that it checks no signature of a
/// transaction that would be refused. The default has no room.
#[derive(Clone, Default)]
pub(crate) struct Room {
    common: usize,
    /// The common part and the reserve together.
    all: usize,
    /// The last part of the reserve.
    for_governance: usize,
    /// However small the pool is, it takes any one transaction.
    is_empty: bool,
    held: BTreeMap<Flow, usize>,
    heaviest: usize,
    held_by_line: BTreeMap<Address, usize>,
    heaviest_line: usize,
    /// The part of the reserve that a heavy line must leave.
    for_other_lines: usize,
    /// What each sender that is being slowed may still add.
    slowed: BTreeMap<Address, usize>,
}

impl Room {
    /// `share` is what every node allows one origin. Part of it stays free, so that peers that are
    /// a block behind still have room for all that this node accepts.
    pub(super) fn new(own: Option<&Share>, share: usize, slowed: BTreeMap<Address, usize>) -> Self {
        let used = own.map_or(0, |own| own.bytes);
        let held: BTreeMap<_, _> = own.into_iter().flat_map(Share::heavy).collect();
        let held_by_line: BTreeMap<_, _> = own.into_iter().flat_map(Share::heavy_lines).collect();
        Self {
            common: (share / 4 * 3).saturating_sub(used),
            all: (share / 8 * 7).saturating_sub(used),
            for_governance: share / 128,
            is_empty: own.is_none(),
            heaviest: held.values().copied().max().unwrap_or(0),
            held,
            heaviest_line: held_by_line.values().copied().max().unwrap_or(0),
            held_by_line,
            for_other_lines: share / 16,
            slowed,
        }
    }

    /// Whether there is room for so many bytes. If so, they count as taken.
    pub fn take(&mut self, flow: Flow, bytes: usize) -> bool {
        let is_slowed = !flow.is_governance && self.slowed.get(&flow.sender) == Some(&0);
        if is_slowed {
            return false;
        }
        if bytes > self.common && !self.is_empty && !self.take_from_reserve(flow, bytes) {
            return false;
        }
        if let Some(allowed) = self.slowed.get_mut(&flow.sender) {
            *allowed = allowed.saturating_sub(bytes);
        }
        self.is_empty = false;
        self.common = self.common.saturating_sub(bytes);
        self.all = self.all.saturating_sub(bytes);
        true
    }

    fn take_from_reserve(&mut self, flow: Flow, bytes: usize) -> bool {
        let held = self.held.get(&flow).copied().unwrap_or(0) + bytes;
        // The more a sender holds, the more it must leave for lighter ones.
        let needed = bytes + held / 8;
        let by_line = self.held_by_line.get(&flow.line).copied().unwrap_or(0) + bytes;
        let may_take = if flow.is_governance {
            held <= self.for_governance && needed <= self.all
        } else if by_line <= self.heaviest_line / 2 {
            bytes + by_line / 8 + self.for_governance <= self.all
        } else {
            held <= self.heaviest / 2 && needed + self.for_other_lines <= self.all
        };
        if may_take {
            self.held.insert(flow, held);
            if !flow.is_governance {
                self.held_by_line.insert(flow.line, by_line);
            }
        }
        may_take
    }
}
