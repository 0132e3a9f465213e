//! Fetches the blocks that this node lacks.
//!
//! Different peers are asked for different ranges at once, which fills a slow link.

mod refetching;
mod requests;
mod serving;

use std::{collections::BTreeMap, ops::Range};

use refetching::Refetcher;
use requests::{Asked, Requests};
pub(crate) use serving::{PAGE_BLOCKS, PAGE_BYTES};
pub(super) use serving::{Server, Wanted};

use super::{Context, Failure, Outbox, Report};
use crate::{
    chain::{Block, BlockHash, CertifiedBlock, Height, head::Invalid},
    consensus::{Refusal, Stale, Timer},
    crypto::PublicKey,
};

/// Requests under way at once, late ones aside. While one peer is being asked again, the others
/// fill the link.
const REQUESTS: usize = 3;
/// With this much waiting for earlier blocks, only those are asked for.
const WAITING_BYTES: usize = 8 << 20;
const WAITING_PAGES: usize = 16;

/// Blocks of consecutive heights, which cannot be checked before those below them.
pub(super) struct Page {
    pub from: PublicKey,
    pub blocks: Vec<CertifiedBlock>,
    bytes: usize,
}

/// The block that is being rebuilt from an outline, and until when that is likely to be quickest.
type Rebuilding = Option<(BlockHash, u64)>;

#[derive(Default)]
pub(super) struct CatchUp {
    requests: Requests,
    refetcher: Refetcher,
    /// By their first heights and their senders.
    pages: BTreeMap<(u64, PublicKey), Page>,
    /// The average in the last page, from which the next ranges are sized.
    block_bytes: usize,
    /// Since when a peer has claimed more than this node holds.
    behind_since_ms: Option<u64>,
    /// Since when consensus has lacked a block.
    missing_since_ms: Option<u64>,
}

impl CatchUp {
    pub fn on_commit(&mut self) {
        self.behind_since_ms = None;
        self.missing_since_ms = None;
    }

    pub fn on_link(&mut self, peer: &PublicKey) {
        self.requests.forget(peer);
    }

    pub fn on_receiving(&mut self, context: &Context, peer: PublicKey, bytes: usize) {
        self.requests
            .on_receiving(peer, bytes, context.now.steady_ms);
    }

    pub fn refetch(&mut self, height: Height) {
        self.refetcher.want(height);
    }

    /// Takes blocks from a chain that was set aside. They are checked as a peer's are.
    pub fn on_salvaged(&mut self, context: &Context, blocks: Vec<CertifiedBlock>) {
        let Some(first) = blocks.first().map(|first| first.block.header.height.0) else {
            return;
        };
        let page = Page {
            from: context.me,
            bytes: blocks.iter().map(CertifiedBlock::size).sum(),
            blocks,
        };
        self.pages.retain(|_, page| page.from != context.me);
        self.pages.insert((first, context.me), page);
    }

    /// Whether the next block is on its way in a page.
    pub fn is_next_block_coming(&self, context: &Context) -> bool {
        let mut ranges = self.requests.awaited_ranges(context);
        ranges.any(|range| range.contains(&context.next_height().0)) && context.is_behind()
    }

    /// `first_lacked` is above the open height while blocks are being executed or synced.
    pub fn fetch(
        &mut self,
        context: &Context,
        first_lacked: Height,
        rebuilding: Rebuilding,
        outbox: &mut Outbox,
    ) {
        if context.head.needs_upgrade().is_some() {
            return;
        }
        if first_lacked > context.next_height() {
            self.fetch_ranges(context, first_lacked, None, outbox);
        } else if !self.fetch_missing_blocks(context, rebuilding, outbox) {
            self.fetch_ranges(context, first_lacked, rebuilding, outbox);
        }
        self.refetcher.ask(context, &mut self.requests, outbox);
        for (_, late_ms) in self.requests.awaited(context) {
            outbox.wake_at(late_ms);
        }
    }

    /// Asks for the blocks that consensus needs, and returns whether the decided one is on its way.
    fn fetch_missing_blocks(
        &mut self,
        context: &Context,
        rebuilding: Rebuilding,
        outbox: &mut Outbox,
    ) -> bool {
        let (is_decided, next) = (
            context.consensus.status().is_decided,
            context.next_height().0,
        );
        // A page that ends this height may be waiting until an earlier one has been executed.
        let is_here = self.held_ranges().any(|range| range.contains(&next));
        let mut is_coming = false;
        for (hash, holders) in context.consensus.missing() {
            let since_ms = *self.missing_since_ms.get_or_insert(context.now.steady_ms);
            let due_ms = match rebuilding {
                // It is this node's to propose, and others that hold it are waiting.
                _ if !is_decided => 0,
                Some((rebuilt, until_ms)) if rebuilt == hash => until_ms,
                _ => proposal_due_ms(context, since_ms),
            };
            let is_asked = self
                .requests
                .awaited(context)
                .any(|(asked, _)| match asked {
                    Asked::Block(block) => *block == hash,
                    Asked::Range(range) => is_decided && range.contains(&next),
                    Asked::Again(_) => false,
                });
            is_coming |= is_asked
                || is_here
                || waits_until(context, due_ms, outbox)
                || self
                    .requests
                    .ask(context, holders, Asked::Block(hash), outbox);
        }
        is_coming && is_decided && !context.is_behind()
    }

    fn fetch_ranges(
        &mut self,
        context: &Context,
        Height(next): Height,
        rebuilding: Rebuilding,
        outbox: &mut Outbox,
    ) {
        let now_ms = context.now.steady_ms;
        let claims = context
            .peers
            .linked()
            .map(|(key, peer)| (*key, peer.height.0));
        let mut ahead: Vec<(PublicKey, u64)> =
            claims.filter(|(_, height)| *height >= next).collect();
        if ahead.is_empty() {
            return;
        }
        // A voter that is only just behind is probably about to commit by itself.
        let since_ms = *self.behind_since_ms.get_or_insert(now_ms);
        let rebuilt_ms = rebuilding.map_or(0, |(_, until_ms)| until_ms);
        let due_ms = (since_ms + context.duration_ms(Timer::Answer))
            .max(proposal_due_ms(context, since_ms))
            .max(rebuilt_ms);
        if context.is_voting() && waits_until(context, due_ms, outbox) {
            ahead.retain(|(_, height)| *height > next + 1);
        }
        let is_rebuilding_next = now_ms < rebuilt_ms && context.consensus.status().is_decided;
        loop {
            let mut coming: Vec<Range<u64>> = self.requests.awaited_ranges(context).collect();
            coming.retain(|range| range.end > next);
            if is_rebuilding_next {
                coming.push(next..next + 1);
            }
            let waiting_bytes: usize = self.pages.values().map(|page| page.bytes).sum();
            let has_room = coming.len() < REQUESTS
                && waiting_bytes < WAITING_BYTES
                && self.pages.len() < WAITING_PAGES;
            let gap = self.first_gap(next, coming);
            if !has_room && gap.start != next {
                return;
            }
            let holders = ahead.iter().filter(|(_, height)| *height >= gap.start);
            let holders = holders.map(|(key, _)| *key).collect();
            if !self
                .requests
                .ask(context, holders, Asked::Range(gap), outbox)
            {
                return;
            }
        }
    }

    /// The heights in the pages that wait for their turn.
    fn held_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let pages = self.pages.iter();
        pages.map(|((first, _), page)| *first..first.saturating_add(page.blocks.len() as u64))
    }

    /// The first heights from `next` on that are neither here nor `covered`, up to a page.
    fn first_gap(&self, next: u64, mut covered: Vec<Range<u64>>) -> Range<u64> {
        covered.extend(self.held_ranges());
        covered.sort_by_key(|range| range.start);
        let count = self.requests.page_bytes().div_ceil(self.block_bytes.max(1));
        let count = count.min(PAGE_BLOCKS) as u64;
        let mut start = next;
        for range in covered {
            if range.start > start {
                return start..range.start.min(start + count);
            }
            start = start.max(range.end);
        }
        start..start.saturating_add(count)
    }

    /// Keeps a page that was asked for, until its turn comes.
    pub fn on_page(
        &mut self,
        context: &Context,
        from: PublicKey,
        blocks: Vec<CertifiedBlock>,
        outbox: &mut Outbox,
    ) -> Result<(), Stale> {
        let bytes: usize = blocks.iter().map(CertifiedBlock::size).sum();
        let asked = self
            .requests
            .on_answer(from, bytes, context.now.steady_ms)
            .ok_or(Stale::Unasked)?;
        let next = context.next_height().0;
        let heights: Vec<u64> = blocks
            .iter()
            .map(|certified| certified.block.header.height.0)
            .collect();
        let first = heights.first().copied().unwrap_or(0);
        let start = match asked {
            Asked::Range(range) => range.start.max(next),
            Asked::Block(_) => next,
            Asked::Again(_) if self.refetcher.on_page(Height(first)) => {
                outbox.report(Report::Refetched(blocks));
                return Ok(());
            }
            Asked::Again(_) => return Err(Stale::Unasked),
        };
        let is_asked = first <= start;
        let is_consecutive = heights.is_sorted_by(|a, b| a.checked_add(1) == Some(*b));
        let has_news = heights.last().is_some_and(|last| *last >= start);
        if !is_asked || !is_consecutive || !has_news {
            self.judge_answer(context, from, &Err(Stale::Unasked.into()));
            return Err(Stale::Unasked);
        }
        self.block_bytes = bytes / blocks.len();
        // A page of false blocks must not put out another that begins at the same height.
        self.pages.insert(
            (first, from),
            Page {
                from,
                blocks,
                bytes,
            },
        );
        Ok(())
    }

    /// A page that leaves no gap below `next`, and reaches it.
    pub fn take_page(&mut self, next: Height) -> Option<Page> {
        loop {
            let entry = self.pages.first_entry()?;
            let (first, _) = *entry.key();
            if first > next.0 {
                return None;
            }
            let page = entry.remove();
            if first + page.blocks.len() as u64 > next.0 {
                return Some(page);
            }
        }
    }

    /// Succeeds if this is a block that was asked for, and that consensus still lacks.
    pub fn on_block(
        &mut self,
        context: &Context,
        from: PublicKey,
        block: &Block,
    ) -> Result<(), Failure> {
        self.requests
            .on_answer(from, 0, context.now.steady_ms)
            .ok_or(Stale::Unasked)?;
        let result = if !context.is_missing(&block.hash()) {
            Err(Stale::Unasked.into())
        } else if !block.is_whole() {
            Err(Refusal::from(Invalid::Body).into())
        } else {
            Ok(())
        };
        self.judge_answer(context, from, &result);
        result
    }

    /// A peer that could not help is not asked again at once, and one that lied is passed over.
    pub fn judge_answer(
        &mut self,
        context: &Context,
        from: PublicKey,
        result: &Result<(), Failure>,
    ) {
        let timer = match result {
            Ok(()) => return,
            Err(Failure::Refused(Refusal::Stale(_))) => Timer::Answer,
            Err(_) => {
                self.pages.retain(|_, page| page.from != from);
                Timer::LyingPeerRests
            }
        };
        self.requests
            .rest(from, context.now.steady_ms + context.duration_ms(timer));
    }
}

/// Whether that time is still to come. If so, a step is due then.
fn waits_until(context: &Context, until_ms: u64, outbox: &mut Outbox) -> bool {
    let is_waiting = context.now.steady_ms < until_ms;
    if is_waiting {
        outbox.wake_at(until_ms);
    }
    is_waiting
}

/// Until when the primary's proposal may simply be slower than the votes for it.
fn proposal_due_ms(context: &Context, since_ms: u64) -> u64 {
    let primary = context.primary();
    let arriving_ms = match context.peers.answering_ms(&primary) {
        0 => 0,
        answering_ms => answering_ms + context.patience_ms(&primary),
    };
    let latest_ms = since_ms + context.duration_ms(Timer::SlowAnswer);
    arriving_ms
        .min(latest_ms)
        .max(since_ms + context.round_trip_ms(&primary))
}
