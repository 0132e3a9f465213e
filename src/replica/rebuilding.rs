//! A backup's side of an [`Outline`]: it rebuilds the block from its pool, and fetches what it lacks.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;

use super::{
    Halt, Message, Replica,
    outline::{Assembly, Outline},
    pace::{Backoff, Timer},
};
use crate::{
    chain::{Block, BlockHash, View},
    consensus::Refusal,
    crypto::PublicKey,
};

/// How many full blocks' worth of the pool are searched for an outline's names.
const SEARCHED_BLOCKS: u64 = 8;
const KEPT_ANSWERS: usize = 2;

/// The outlined block of the open height that this node does not have whole yet.
pub(super) struct Rebuilding {
    assembly: Assembly,
    /// The clock when the outline came. Its time is judged by that, however long the rest takes.
    arrived_clock_ms: u64,
    /// Whether it came in time for this node's vote. If not, it is kept in case the others decide it.
    is_for_vote: bool,
    /// Whether the names gave other transactions than the header's, so that only the whole block will do.
    has_collided: bool,
    /// When it first asked the primary, and when it may ask again.
    asked: Option<(u64, Backoff)>,
}

impl Rebuilding {
    fn primary(&self) -> PublicKey {
        self.assembly.proposal.vote.key
    }

    fn view(&self) -> View {
        self.assembly.proposal.vote.view
    }
}

/// The latest answers to requests for parts. One that comes too late for its block serves the next that names
/// the same transactions, which would otherwise cross a slow link with every attempt.
#[derive(Default)]
pub(super) struct Fetched {
    /// The block of which each primary was last asked for parts, until it answers.
    asked: BTreeMap<PublicKey, BlockHash>,
    answers: VecDeque<Vec<Bytes>>,
}

impl Replica {
    pub(super) fn on_outline(
        &mut self,
        from: PublicKey,
        outline: Outline,
        clock_ms: u64,
    ) -> Result<(), Halt> {
        let pbft = self.pbft.as_mut().ok_or(Refusal::Stale)?;
        let vote = outline.proposal.vote;
        // One for each view, so that a primary cannot have the pool searched again and again.
        if self
            .rebuilding
            .as_ref()
            .is_some_and(|held| held.view() >= vote.view)
        {
            return Err(Refusal::Stale.into());
        }
        let is_for_vote =
            match pbft.screen(&from, outline.proposal.clone(), &outline.header, clock_ms) {
                Ok(screened) => {
                    pbft.await_block(&screened, self.now.steady_ms);
                    true
                }
                Err(Refusal::Stale) if pbft.is_late_proposal(&from, &vote, &outline.header) => {
                    false
                }
                Err(refusal) => return Err(refusal.into()),
            };
        let assembly = Assembly::new(outline, self.head.params().max_block_bytes as usize);
        self.rebuilding = Some(Rebuilding {
            assembly,
            arrived_clock_ms: clock_ms,
            is_for_vote,
            has_collided: false,
            asked: None,
        });
        self.search_pool();
        self.finish_rebuilding()
    }

    fn search_pool(&mut self) {
        let Some(rebuilding) = &mut self.rebuilding else {
            return;
        };
        let mut room = SEARCHED_BLOCKS * self.head.params().max_block_bytes;
        let pooled = self
            .pool
            .in_turn(|_| true)
            .map(|pooled| pooled.transaction.bytes());
        let pooled = pooled.take_while(|bytes| {
            room = room.saturating_sub(bytes.len() as u64);
            room > 0
        });
        let overdue = self
            .overdue
            .in_turn(0)
            .map(|transaction| transaction.bytes());
        rebuilding.assembly.fill(
            overdue
                .chain(pooled)
                .chain(self.fetched.answers.iter().flatten()),
        );
    }

    pub(super) fn on_parts(
        &mut self,
        from: PublicKey,
        block: BlockHash,
        parts: Vec<Bytes>,
    ) -> Result<(), Halt> {
        if self.fetched.asked.get(&from) != Some(&block) {
            return Err(Refusal::Stale.into());
        }
        self.fetched.asked.remove(&from);
        self.rebuilding
            .iter_mut()
            .for_each(|held| held.assembly.fill(&parts));
        self.fetched.answers.truncate(KEPT_ANSWERS - 1);
        self.fetched.answers.push_front(parts);
        // The block is judged in `rebuild`, against its own primary, who may be another.
        Ok(())
    }

    /// Whether it asked for this block whole, after a collision.
    pub(super) fn awaits_whole(&self, from: &PublicKey, block: &BlockHash) -> bool {
        let is_it = |held: &Rebuilding| held.primary() == *from && held.assembly.hash() == *block;
        self.rebuilding
            .as_ref()
            .is_some_and(|held| held.has_collided && is_it(held))
    }

    /// Hands the block on, if nothing is missing and consensus has a use for it.
    pub(super) fn finish_rebuilding(&mut self) -> Result<(), Halt> {
        let is_needed = self.needs_rebuilt_block();
        let Some(rebuilding) = self
            .rebuilding
            .as_mut()
            .filter(|held| is_needed && !held.has_collided)
        else {
            return Ok(());
        };
        let Some(block) = rebuilding.assembly.block() else {
            return Ok(());
        };
        if !block.is_whole() {
            (rebuilding.has_collided, rebuilding.asked) = (true, None);
            return Ok(());
        }
        self.on_rebuilt(block)
    }

    pub(super) fn on_rebuilt(&mut self, block: Arc<Block>) -> Result<(), Halt> {
        let may_vote = self.may_vote_on_rebuilt_block();
        let Some(rebuilding) = self.rebuilding.take() else {
            return Ok(());
        };
        if may_vote {
            let from = rebuilding.primary();
            self.on_proposal(
                from,
                rebuilding.assembly.proposal,
                block,
                rebuilding.arrived_clock_ms,
            )
        } else {
            self.take_missing_block(block)
        }
    }

    pub(super) fn may_vote_on_rebuilt_block(&self) -> bool {
        let (Some(rebuilding), Some(pbft)) = (&self.rebuilding, &self.pbft) else {
            return false;
        };
        rebuilding.is_for_vote && rebuilding.view() == pbft.view() && !pbft.has_judged_proposal()
    }

    fn needs_rebuilt_block(&self) -> bool {
        let Some(rebuilding) = &self.rebuilding else {
            return false;
        };
        self.may_vote_on_rebuilt_block() || self.is_missing(&rebuilding.assembly.hash())
    }

    /// Goes on with a block that has become needed, and asks its primary for what is missing.
    pub(super) fn rebuild(&mut self) -> Result<(), super::Fatal> {
        let Some(primary) = self.rebuilding.as_ref().map(Rebuilding::primary) else {
            return Ok(());
        };
        let result = self.finish_rebuilding();
        self.note(primary, result)?;
        if !self.needs_rebuilt_block() || self.is_next_block_coming() {
            return Ok(());
        }
        let (now_ms, height, patience_ms) = (
            self.now.steady_ms,
            self.next_height(),
            self.patience_ms(&primary),
        );
        let answering_ms = self.peers.answering_ms(&primary);
        let Some(rebuilding) = &mut self.rebuilding else {
            return Ok(());
        };
        match &mut rebuilding.asked {
            None => rebuilding.asked = Some((now_ms, Backoff::new(now_ms))),
            Some((_, backoff)) => {
                if now_ms < answering_ms + patience_ms
                    || !backoff.try_again(now_ms, patience_ms, u64::MAX)
                {
                    return Ok(());
                }
            }
        }
        let block = rebuilding.assembly.hash();
        self.fetched.asked.insert(primary, block);
        let request = match rebuilding.has_collided {
            true => Message::Fetch {
                height,
                block: Some(block),
            },
            false => Message::FetchParts {
                height,
                block,
                positions: rebuilding.assembly.missing_positions(),
            },
        };
        self.send_direct(primary, request);
        Ok(())
    }

    /// The block that is being rebuilt, and until when that is likely to be quicker than fetching it whole.
    pub(super) fn rebuilding_until_ms(&self) -> Option<(BlockHash, u64)> {
        let rebuilding = self
            .rebuilding
            .as_ref()
            .filter(|held| self.peers.is_linked(&held.primary()))?;
        let (asked_ms, _) = rebuilding.asked.as_ref()?;
        let silent_ms = self
            .peers
            .answering_ms(&rebuilding.primary())
            .max(*asked_ms);
        let until_ms = silent_ms + self.patience_ms(&rebuilding.primary());
        Some((
            rebuilding.assembly.hash(),
            until_ms.min(asked_ms + self.duration_ms(Timer::SlowAnswer)),
        ))
    }
}
