//! A backup's side: it rebuilds an outlined block from its pool, and fetches what it lacks.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
};

use bytes::Bytes;

use super::assembly::Assembly;
use crate::{
    chain::{Block, BlockHash, head::Rebuilt},
    consensus::{Backoff, Outline, Stale, Timer},
    crypto::PublicKey,
    replica::{Context, Message, Outbox, pool::Pool},
};

/// How many full blocks' worth of the pool are searched for an outline's names.
const SEARCHED_BLOCKS: u64 = 8;
const KEPT_ANSWERS: usize = 2;

/// The outlined block of the open height that this node does not have whole yet.
struct Outlined {
    assembly: Assembly,
    /// Whether the names gave other transactions than the header's, so that only the whole block
    /// will do.
    has_collided: bool,
    /// When it first asked the primary, and when it may ask again.
    asked: Option<(u64, Backoff)>,
}

impl Outlined {
    fn primary(&self) -> PublicKey {
        self.assembly.proposal.proposer()
    }

    /// Whether consensus would vote on it, or has found that it needs it.
    fn is_needed(&self, context: &Context) -> bool {
        context.consensus.status().is_rebuilding || context.is_missing(&self.assembly.hash())
    }
}

#[derive(Default)]
pub(in crate::replica) struct Rebuilder {
    outlined: Option<Outlined>,
    /// The block of which each primary was last asked for parts, until it answers.
    asked: BTreeMap<PublicKey, BlockHash>,
    /// The latest answers. One that comes too late for its block serves the next that names the
    /// same transactions, which would otherwise cross a slow link with every attempt.
    answers: VecDeque<Vec<Bytes>>,
    last: Option<Rebuilt>,
}

impl Rebuilder {
    /// Takes an outline whose view is above that of the one that it holds.
    pub fn on_outline(&mut self, context: &Context, pool: &Pool, outline: Outline) {
        let held_view = self
            .outlined
            .as_ref()
            .map(|held| held.assembly.proposal.view());
        if held_view.is_some_and(|view| view >= outline.proposal.view()) {
            return;
        }
        let block_bytes = context.head.params().max_block_bytes;
        let mut assembly = Assembly::new(outline, block_bytes as usize);
        assembly.fill_from_pool(pool.search(SEARCHED_BLOCKS * block_bytes));
        assembly.fill(self.answers.iter().flatten());
        self.outlined = Some(Outlined {
            assembly,
            has_collided: false,
            asked: None,
        });
    }

    pub fn on_parts(
        &mut self,
        from: PublicKey,
        block: BlockHash,
        parts: Vec<Bytes>,
    ) -> Result<(), Stale> {
        if self.asked.get(&from) != Some(&block) {
            return Err(Stale::Unasked);
        }
        self.asked.remove(&from);
        if let Some(outlined) = &mut self.outlined {
            outlined.assembly.fill(&parts);
        }
        self.answers.truncate(KEPT_ANSWERS - 1);
        self.answers.push_front(parts);
        Ok(())
    }

    /// Whether this is the block that it asked for whole, after a collision. If so, its work is
    /// done.
    pub fn on_whole(&mut self, from: &PublicKey, block: &BlockHash) -> bool {
        let is_awaited = |held: &mut Outlined| {
            held.has_collided && held.primary() == *from && held.assembly.hash() == *block
        };
        self.outlined.take_if(is_awaited).is_some()
    }

    pub fn on_commit(&mut self) {
        self.outlined = None;
    }

    /// The block, if nothing is missing and consensus has a use for it.
    pub fn take_rebuilt(&mut self, context: &Context) -> Option<Arc<Block>> {
        let outlined = self.outlined.as_mut()?;
        if outlined.has_collided || !outlined.is_needed(context) {
            return None;
        }
        let block = outlined.assembly.take_block()?;
        self.last = Rebuilt::new(block.clone(), mem::take(&mut outlined.assembly.known));
        if self.last.is_none() {
            outlined.has_collided = true;
            outlined.asked = None;
            return None;
        }
        self.outlined = None;
        Some(block)
    }

    /// The block that it rebuilt last, with what need not be checked again when that is judged.
    pub fn take_last(&mut self) -> Option<Rebuilt> {
        self.last.take()
    }

    /// Asks the primary for what is missing, unless its answer may still be on its way.
    pub fn fetch(&mut self, context: &Context, outbox: &mut Outbox) {
        let Some(outlined) = self
            .outlined
            .as_mut()
            .filter(|held| held.is_needed(context))
        else {
            return;
        };
        let (primary, now_ms) = (outlined.primary(), context.now.steady_ms);
        match &mut outlined.asked {
            None => outlined.asked = Some((now_ms, Backoff::new(now_ms))),
            Some((_, backoff)) => {
                let patience_ms = context.patience_ms(&primary);
                let is_answering = now_ms < context.peers.answering_ms(&primary) + patience_ms;
                if is_answering || !backoff.try_again(now_ms, patience_ms, u64::MAX) {
                    return;
                }
            }
        }
        let (height, block) = (context.next_height(), outlined.assembly.hash());
        self.asked.insert(primary, block);
        let request = if outlined.has_collided {
            Message::Fetch {
                height,
                block: Some(block),
            }
        } else {
            Message::FetchParts {
                height,
                block,
                positions: outlined.assembly.missing_positions(),
            }
        };
        outbox.send_direct(context, primary, request);
    }

    /// The block that is being rebuilt, and until when that is likely to beat fetching it whole.
    pub fn expected(&self, context: &Context) -> Option<(BlockHash, u64)> {
        let outlined = self.outlined.as_ref()?;
        let (primary, (asked_ms, _)) = (outlined.primary(), outlined.asked?);
        if !context.peers.is_linked(&primary) {
            return None;
        }
        let silent_ms = context.peers.answering_ms(&primary).max(asked_ms);
        let latest_ms = asked_ms + context.duration_ms(Timer::SlowAnswer);
        Some((
            outlined.assembly.hash(),
            latest_ms.min(silent_ms + context.patience_ms(&primary)),
        ))
    }
}
