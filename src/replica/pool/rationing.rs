//! Keeps blocks short during a flood, while somebody else is paying too.
//!
//! Turns put a light sender's transaction in the next block, but it must still wait for the block
//! that is under way and for its own. Where most of a block's time is work, the heavy senders
//! therefore get only a part of each. That costs them little, since blocks then come more often.

use std::collections::VecDeque;

use foldhash::HashSet;

use super::{
    pending::{Pending, Pooled},
    share::{BACKLOG_BYTES, Flow},
};
use crate::{
    ledger::{Address, Load},
    replica::{Context, block_size::BlockSize},
};

/// Heavy senders always get at least one part in so many.
const MOST_PARTS: u64 = 8;
/// For how many times `view_timeout_ms` a light sender is expected to pay again.
const REMEMBERED_TIMEOUTS: u64 = 5;
/// One is enough to ration a block, but some may prove to be heavy at another origin.
const REMEMBERED_SENDERS: usize = 4;

/// The last senders that were light when a transaction of theirs arrived, and when that was.
#[derive(Default)]
pub(super) struct LightSenders(VecDeque<(Flow, u64)>);

impl LightSenders {
    pub fn on_arrival(&mut self, flow: Flow, is_heavy: bool, now_ms: u64) {
        self.0.retain(|(known, _)| *known != flow);
        if !is_heavy && !flow.is_governance {
            self.0.truncate(REMEMBERED_SENDERS - 1);
            self.0.push_front((flow, now_ms));
        }
    }

    /// `None` if heavy senders may fill the next block.
    pub fn ration<'a>(&self, context: &Context, pending: &'a Pending) -> Option<Ration<'a>> {
        let params = context.head.params();
        // Round trips and syncs take as long for a small block as for a full one.
        let slack_ms = context.consensus.timers().slack_ms();
        let parts = (params.view_timeout_ms / 2 / slack_ms.max(1)).min(MOST_PARTS);
        if parts <= 1 {
            return None;
        }
        let heavy = Heavy {
            senders: pending.heavy().collect(),
            lines: pending.crowded_lines().collect(),
        };
        let remembered_ms = REMEMBERED_TIMEOUTS * params.view_timeout_ms;
        let is_expected = |(flow, arrived_ms): &(Flow, u64)| {
            context.now.steady_ms < arrived_ms + remembered_ms && !heavy.contains(flow)
        };
        if !self.0.iter().any(is_expected) {
            return None;
        }
        let mut part = params.block_limit().share(parts as usize);
        part.signatures = part
            .signatures
            .max(BlockSize::LEAST.limit(params).signatures);
        Some(Ration {
            pending,
            heavy,
            part,
            taken: Load::default(),
        })
    }
}

/// Those that are heavy at any origin.
struct Heavy {
    senders: HashSet<Flow>,
    lines: HashSet<Address>,
}

impl Heavy {
    fn contains(&self, flow: &Flow) -> bool {
        self.senders.contains(flow) || (!flow.is_governance && self.lines.contains(&flow.line))
    }
}

/// The heavy senders' part of one block. The transaction that fills it may go past it, so that one
/// of any size gets its turn.
pub(super) struct Ration<'a> {
    pending: &'a Pending,
    heavy: Heavy,
    part: Load,
    taken: Load,
}

impl Ration<'_> {
    /// Once it holds back one of a sender's at an origin, it holds back the later ones too.
    pub fn holds_back(&self, pooled: &Pooled) -> bool {
        let (taken, part) = (self.taken, self.part);
        let is_used_up = taken.bytes >= part.bytes
            || taken.signatures >= part.signatures
            || taken.operations >= part.operations;
        // Without a backlog, an origin's transactions keep their order whoever sends them.
        let has_backlog = || {
            let share = self.pending.share(&pooled.origin);
            share.is_some_and(|share| share.bytes > BACKLOG_BYTES)
        };
        is_used_up && self.heavy.contains(&pooled.flow) && has_backlog()
    }

    pub fn on_taken(&mut self, pooled: &Pooled) {
        if self.heavy.contains(&pooled.flow) {
            self.taken = self.taken + pooled.transaction.load();
        }
    }
}
