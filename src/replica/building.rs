//! Builds this node's blocks, no larger than the network has lately been able to decide in time.

use super::{Fatal, Replica, pace::Timer};
use crate::{
    chain::head::Executed,
    ledger::{Load, Params},
};

/// A block is at least an eighth of the limits.
const MOST_HALVINGS: u32 = 3;
/// Below this, a block is mostly its votes.
const LEAST_SIGNATURES: u64 = 32;

/// How often this node has halved its blocks, because its own proposals timed out.
#[derive(Clone, Copy, Default)]
pub(super) struct BlockSize(u32);

impl BlockSize {
    pub const LEAST: Self = Self(MOST_HALVINGS);

    pub fn shrink(&mut self) {
        self.0 = MOST_HALVINGS.min(self.0 + 1);
    }

    pub fn grow(&mut self) {
        self.0 = self.0.saturating_sub(1);
    }

    pub fn limit(self, params: &Params) -> Load {
        let limit = params.block_limit().share(1 << self.0);
        Load {
            signatures: limit.signatures.max(LEAST_SIGNATURES),
            ..limit
        }
    }
}

impl Replica {
    /// Builds and executes a block: the overdue transactions, and then those of each origin in turn.
    pub(super) fn build(&mut self, allow_empty: bool) -> Result<Option<Executed>, Fatal> {
        // Backups hold the primary to these, so they go in however small the block should be.
        let mut chosen: Vec<_> = self
            .overdue
            .in_turn(self.head.height().0 as usize)
            .collect();
        if chosen.is_empty() && self.pool.is_empty() && !allow_empty {
            return Ok(None);
        }
        let overdue: foldhash::HashSet<_> = chosen
            .iter()
            .map(|transaction| transaction.hash())
            .collect();
        let mut load = chosen.iter().fold(Load::default(), |load, transaction| {
            load + transaction.load()
        });
        let (limit, mut readiness) = (self.block_size.limit(self.head.params()), self.readiness());
        for pooled in self.pool.in_turn(|pooled| readiness.is_ready(pooled)) {
            if overdue.contains(&pooled.transaction.hash()) {
                continue;
            }
            load = load + pooled.transaction.load();
            if !load.fits(limit) && !chosen.is_empty() {
                break;
            }
            chosen.push(&pooled.transaction);
        }
        let findings = readiness.findings;
        // Small blocks cost more for each transaction, and take the processor from those that are being checked.
        let filled_ms = self
            .committed_ms
            .map_or(0, |ms| ms + self.duration_ms(Timer::Filling));
        let is_filling = load.fits(limit)
            && 2 * chosen.len() < self.pool.len()
            && self.now.steady_ms < filled_ms;
        if !allow_empty && (chosen.is_empty() || is_filling) {
            is_filling.then(|| self.wake.at(filled_ms));
            return Ok(None);
        }

        let mut draft = self.head.draft(
            self.schedule.primary(self.view()).name.clone(),
            self.now.clock_ms,
        );
        draft.read_ahead(chosen.iter().map(|transaction| &***transaction))?;
        for transaction in chosen {
            if !draft.has_room_for(transaction) {
                break;
            }
            // One that is rejected here leaves the pool at the commit that makes it so.
            let _ = draft.push(transaction)?;
        }
        if draft.is_empty() && !allow_empty {
            return self.revalidate().map(|()| None);
        }
        let executed = draft.seal()?;
        self.note_findings(findings);
        Ok(Some(executed))
    }
}
