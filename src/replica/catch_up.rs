//! Fetches the blocks that this node lacks.
//!
//! Different peers are asked for different ranges at once, which fills a slow link. A second peer is asked
//! for the same thing only when the first is silent, much slower than the others, or slow past all reason.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use super::{
    Dialect, Fatal, Halt, Message, Replica,
    pace::Timer,
    serving::{PAGE_BLOCKS, PAGE_BYTES},
};
use crate::{
    chain::{Block, BlockHash, CertifiedBlock, Height, Phase, head::Invalid},
    consensus::Refusal,
    crypto::PublicKey,
    ledger::PROTOCOL_VERSION,
};

/// Requests under way at once, late ones aside. While one peer is being asked again, the others fill the link.
const REQUESTS: usize = 3;
/// With this much waiting for earlier blocks, only those are asked for.
const WAITING_BYTES: usize = 8 << 20;
const WAITING_PAGES: usize = 16;
/// A range is sized to come in this time, so that on a thin link none is taken for lost.
const RANGE_SECONDS: u64 = 2;
const FIRST_PAGE_BYTES: usize = 256 << 10;
/// An answer is slow if another peer's has come this many times as fast.
const SLOWER: u64 = 5;
/// A smaller answer shows the round trip, and not the rate.
const TELLING_BYTES: usize = 64 << 10;

enum Wanted {
    Range(Range<u64>),
    Block(BlockHash),
}

struct Request {
    wanted: Wanted,
    asked_ms: u64,
    /// How fast its answer has come so far.
    bytes_per_s: u64,
}

impl Request {
    fn rate(&self, bytes: usize, now_ms: u64) -> u64 {
        bytes as u64 * 1_000 / (now_ms - self.asked_ms).max(1)
    }
}

/// Blocks of consecutive heights, which cannot be checked before those below them.
struct Page {
    from: PublicKey,
    blocks: Vec<CertifiedBlock>,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct CatchUp {
    /// What each peer owes.
    asked: BTreeMap<PublicKey, Request>,
    /// Peers not to be asked before some time.
    resting: BTreeMap<PublicKey, u64>,
    last_asked: Option<PublicKey>,
    /// By their first heights.
    pages: BTreeMap<u64, Page>,
    /// The average in the last page, from which the next ranges are sized.
    block_bytes: usize,
    /// How fast each peer's last large answer came, in bytes a second.
    rates: BTreeMap<PublicKey, u64>,
    /// Since when a peer has claimed more than this node holds, and since when consensus has lacked a block.
    behind_since_ms: Option<u64>,
    missing_since_ms: Option<u64>,
}

impl CatchUp {
    pub fn on_progress(&mut self) {
        (self.behind_since_ms, self.missing_since_ms) = (None, None);
    }

    pub fn forget(&mut self, peer: &PublicKey) {
        self.asked.remove(peer);
        self.resting.remove(peer);
        self.rates.remove(peer);
    }

    /// So many bytes of a peer's answer have come.
    pub fn on_receiving(&mut self, peer: PublicKey, bytes: usize, now_ms: u64) {
        if let Some(request) = self.asked.get_mut(&peer) {
            request.bytes_per_s = request.rate(bytes, now_ms);
        }
    }

    /// Whether an answer that has taken long is likely to come sooner from another peer.
    fn is_outpaced(&self, peer: &PublicKey, request: &Request) -> bool {
        self.rates
            .iter()
            .any(|(other, rate)| other != peer && request.bytes_per_s * SLOWER < *rate)
    }

    fn page_bytes(&self) -> usize {
        let bytes = self
            .rates
            .values()
            .max()
            .map_or(FIRST_PAGE_BYTES, |rate| (rate * RANGE_SECONDS) as usize);
        bytes.clamp(TELLING_BYTES, PAGE_BYTES)
    }

    /// The first heights from `next` on that are neither here nor in any of `coming`, up to a page.
    fn first_gap(&self, next: u64, coming: &[Range<u64>]) -> Range<u64> {
        let held = self
            .pages
            .iter()
            .map(|(first, page)| *first..first.saturating_add(page.blocks.len() as u64));
        let mut covered: Vec<Range<u64>> = held.chain(coming.iter().cloned()).collect();
        covered.sort_by_key(|range| range.start);
        let count = self
            .page_bytes()
            .div_ceil(self.block_bytes.max(1))
            .min(PAGE_BLOCKS) as u64;
        let mut start = next;
        for range in covered {
            if range.start > start {
                return start..range.start.min(start + count);
            }
            start = start.max(range.end);
        }
        start..start.saturating_add(count)
    }
}

impl Replica {
    fn needs_upgrade(&self) -> bool {
        self.head.state.governance.protocol_version > PROTOCOL_VERSION
    }

    fn is_decided(&self) -> bool {
        self.pbft
            .as_ref()
            .is_some_and(|pbft| pbft.decision().is_some())
    }

    pub(super) fn is_missing(&self, block: &BlockHash) -> bool {
        self.pbft
            .iter()
            .flat_map(|pbft| pbft.missing())
            .any(|(missing, _)| missing == *block)
    }

    fn silent_since_ms(&self, peer: &PublicKey, request: &Request) -> u64 {
        self.peers.answering_ms(peer).max(request.asked_ms)
    }

    /// When another peer may be asked for the same.
    fn late_ms(&self, peer: &PublicKey, request: &Request) -> u64 {
        let silent_ms = self.silent_since_ms(peer, request) + self.patience_ms(peer);
        // A voter that lacks the decided block may be holding up the next.
        let is_urgent = match &request.wanted {
            Wanted::Block(_) => true,
            Wanted::Range(range) => self.is_decided() && range.contains(&self.next_height().0),
        };
        let is_slow = is_urgent
            || !self.head.validators.contains(peer)
            || self.catch_up.is_outpaced(peer, request);
        silent_ms.min(
            request.asked_ms
                + self.duration_ms(if is_slow {
                    Timer::SlowAnswer
                } else {
                    Timer::SlowestAnswer
                }),
        )
    }

    /// The requests that are still counted on.
    fn awaited(&self) -> impl Iterator<Item = (&Wanted, u64)> {
        let all = self
            .catch_up
            .asked
            .iter()
            .map(|(peer, request)| (&request.wanted, self.late_ms(peer, request)));
        all.filter(|(_, late_ms)| *late_ms > self.now.steady_ms)
    }

    /// Whether the next block is on its way in a page.
    pub(super) fn is_next_block_coming(&self) -> bool {
        let next = self.next_height().0;
        self.is_behind()
            && self
                .awaited()
                .any(|(wanted, _)| matches!(wanted, Wanted::Range(range) if range.contains(&next)))
    }

    fn may_ask(&self, peer: &PublicKey) -> bool {
        let (now_ms, rest_ms) = (self.now.steady_ms, self.duration_ms(Timer::SilentPeerRests));
        let is_given_up = |request| self.silent_since_ms(peer, request) + rest_ms <= now_ms;
        self.peers.is_linked(peer)
            && self.catch_up.asked.get(peer).is_none_or(is_given_up)
            && self
                .catch_up
                .resting
                .get(peer)
                .is_none_or(|until_ms| *until_ms <= now_ms)
    }

    /// Asks the next of these peers in turn, and returns whether any could be asked.
    fn ask(&mut self, mut peers: Vec<PublicKey>, wanted: Wanted) -> bool {
        peers.retain(|peer| self.may_ask(peer));
        peers.sort_unstable();
        let later = peers
            .iter()
            .find(|peer| self.catch_up.last_asked.is_none_or(|last| **peer > last));
        let Some(&peer) = later.or(peers.first()) else {
            return false;
        };
        let message = match &wanted {
            Wanted::Block(hash) => Message::Fetch {
                height: self.next_height(),
                block: Some(*hash),
            },
            Wanted::Range(range) if self.peers.dialect(&peer) == Some(Dialect::Second) => {
                let (count, bytes) = (
                    (range.end - range.start) as u16,
                    self.catch_up.page_bytes() as u32,
                );
                Message::FetchRange {
                    first: Height(range.start),
                    count,
                    bytes,
                }
            }
            Wanted::Range(range) => Message::Fetch {
                height: Height(range.start),
                block: None,
            },
        };
        self.send_direct(peer, message);
        self.catch_up.last_asked = Some(peer);
        self.catch_up.asked.insert(
            peer,
            Request {
                wanted,
                asked_ms: self.now.steady_ms,
                bytes_per_s: 0,
            },
        );
        true
    }

    pub(super) fn fetch(&mut self) {
        if self.needs_upgrade() {
            return;
        }
        if !self.fetch_missing_blocks() {
            self.fetch_ranges();
        }
        if let Some(late_ms) = self.awaited().map(|(_, late_ms)| late_ms).min() {
            self.wake.at(late_ms);
        }
    }

    /// Whether something is coming sooner than a fetch would, until that time.
    fn waits_until(&mut self, until_ms: u64) -> bool {
        let is_waiting = self.now.steady_ms < until_ms;
        if is_waiting {
            self.wake.at(until_ms);
        }
        is_waiting
    }

    /// Until when the primary's proposal may simply be slower than the votes for it.
    fn proposal_due_ms(&self, since_ms: u64) -> u64 {
        let primary = self.primary();
        let arriving_ms = match self.peers.answering_ms(&primary) {
            0 => 0,
            answering_ms => answering_ms + self.patience_ms(&primary),
        };
        let latest_ms = since_ms + self.duration_ms(Timer::SlowAnswer);
        arriving_ms
            .min(latest_ms)
            .max(since_ms + self.round_trip_ms(&primary))
    }

    /// Asks for the blocks that consensus needs, and returns whether the decided one is on its way.
    fn fetch_missing_blocks(&mut self) -> bool {
        let Some(pbft) = &self.pbft else { return false };
        let (missing, is_decided) = (pbft.missing(), pbft.decision().is_some());
        let mut is_coming = false;
        for (hash, holders) in missing {
            let since_ms = *self
                .catch_up
                .missing_since_ms
                .get_or_insert(self.now.steady_ms);
            let due_ms = match self.rebuilding_until_ms() {
                // It is this node's to propose, and others that hold it are waiting.
                _ if !is_decided => 0,
                Some((rebuilt, until_ms)) if rebuilt == hash => until_ms,
                _ => self.proposal_due_ms(since_ms),
            };
            let next = self.next_height().0;
            let is_asked = self.awaited().any(|(wanted, _)| match wanted {
                Wanted::Block(asked) => *asked == hash,
                Wanted::Range(range) => is_decided && range.contains(&next),
            });
            is_coming |=
                is_asked || self.waits_until(due_ms) || self.ask(holders, Wanted::Block(hash));
        }
        is_coming && is_decided && !self.is_behind()
    }

    fn fetch_ranges(&mut self) {
        let (now_ms, next) = (self.now.steady_ms, self.next_height().0);
        let claims = self.peers.linked().map(|(key, peer)| (*key, peer.height.0));
        let mut ahead: Vec<(PublicKey, u64)> =
            claims.filter(|(_, height)| *height >= next).collect();
        if ahead.is_empty() {
            return;
        }
        // A voter that is only just behind is probably about to commit by itself.
        let since_ms = *self.catch_up.behind_since_ms.get_or_insert(now_ms);
        let rebuilt_ms = self
            .rebuilding_until_ms()
            .map_or(0, |(_, until_ms)| until_ms);
        let due_ms = (since_ms + self.duration_ms(Timer::Answer))
            .max(self.proposal_due_ms(since_ms))
            .max(rebuilt_ms);
        if self.is_voting() && self.waits_until(due_ms) {
            ahead.retain(|(_, height)| *height > next + 1);
        }
        let is_rebuilding = now_ms < rebuilt_ms && self.is_decided();
        loop {
            let range = |(wanted, _): (&Wanted, u64)| match wanted {
                Wanted::Range(range) => range.clone(),
                Wanted::Block(_) => 0..0,
            };
            let mut coming: Vec<Range<u64>> = self.awaited().map(range).collect();
            coming.retain(|range| range.end > next);
            coming.extend(is_rebuilding.then_some(next..next + 1));
            let gap = self.catch_up.first_gap(next, &coming);
            let waiting_bytes: usize = self.catch_up.pages.values().map(|page| page.bytes).sum();
            let has_room = coming.len() < REQUESTS
                && waiting_bytes < WAITING_BYTES
                && self.catch_up.pages.len() < WAITING_PAGES;
            let holders = ahead
                .iter()
                .filter(|(_, height)| *height >= gap.start)
                .map(|(key, _)| *key)
                .collect();
            if !(has_room || gap.start == next) || !self.ask(holders, Wanted::Range(gap)) {
                return;
            }
        }
    }

    /// One that could not help is not asked again at once, and one that lied is passed over.
    fn judge_answer(&mut self, from: PublicKey, result: &Result<(), Halt>) {
        let rest_ms = match result {
            Ok(()) => return,
            Err(Halt::Refused(Refusal::Stale)) => self.duration_ms(Timer::Answer),
            Err(_) => {
                self.catch_up.pages.retain(|_, page| page.from != from);
                self.duration_ms(Timer::LyingPeerRests)
            }
        };
        self.catch_up.rates.remove(&from);
        self.catch_up
            .resting
            .insert(from, self.now.steady_ms + rest_ms);
    }

    pub(super) fn on_page(
        &mut self,
        from: PublicKey,
        blocks: Vec<CertifiedBlock>,
    ) -> Result<(), Halt> {
        let bytes: usize = blocks.iter().map(CertifiedBlock::size).sum();
        let request = self.catch_up.asked.remove(&from).ok_or(Refusal::Stale)?;
        if bytes >= TELLING_BYTES {
            self.catch_up
                .rates
                .insert(from, request.rate(bytes, self.now.steady_ms));
        }
        let next = self.next_height().0;
        let heights = || {
            blocks
                .iter()
                .map(|certified| certified.block.header.height.0)
        };
        let first = heights().next().unwrap_or(0);
        let is_asked =
            first <= next || matches!(request.wanted, Wanted::Range(range) if range.start == first);
        let is_consecutive = heights().is_sorted_by(|a, b| a.checked_add(1) == Some(*b));
        if !is_asked || !is_consecutive || heights().next_back().is_none_or(|last| last < next) {
            let result = Err(Refusal::Stale.into());
            self.judge_answer(from, &result);
            return result;
        }
        self.catch_up.block_bytes = bytes / blocks.len();
        let page = Page {
            from,
            blocks,
            bytes,
        };
        if first > next {
            self.catch_up.pages.insert(first, page);
            return Ok(());
        }
        self.commit_page(page)
    }

    /// Commits one page that was waiting for earlier blocks. The next is left for the next step.
    pub(super) fn commit_waiting_page(&mut self) -> Result<(), Fatal> {
        let next = self.next_height().0;
        let Some(entry) = self
            .catch_up
            .pages
            .first_entry()
            .filter(|entry| *entry.key() <= next)
        else {
            return Ok(());
        };
        let page = entry.remove();
        let from = page.from;
        let result = self.commit_page(page);
        self.wake.at(self.now.steady_ms);
        self.note(from, result)
    }

    fn commit_page(&mut self, Page { from, blocks, .. }: Page) -> Result<(), Halt> {
        let result = blocks
            .into_iter()
            .try_for_each(|certified| self.commit_certified(certified));
        self.judge_answer(from, &result);
        result
    }

    fn commit_certified(
        &mut self,
        CertifiedBlock { block, certificate }: CertifiedBlock,
    ) -> Result<(), Halt> {
        if block.header.height != self.next_height() || self.needs_upgrade() {
            return Ok(());
        }
        let (head, subject) = (
            &self.head,
            (Phase::Commit, block.header.height, block.hash()),
        );
        certificate
            .check(&head.chain_id, &head.validators, &self.verifier, subject)
            .map_err(Refusal::from)?;
        if !block.is_whole() {
            return Err(Refusal::from(Invalid::Body).into());
        }
        Ok(self.commit(&block, certificate)?)
    }

    pub(super) fn on_block(&mut self, from: PublicKey, block: Arc<Block>) -> Result<(), Halt> {
        if self.awaits_whole(&from, &block.hash()) {
            return self.on_rebuilt(block);
        }
        self.catch_up.asked.remove(&from).ok_or(Refusal::Stale)?;
        let result = self.take_missing_block(block);
        self.judge_answer(from, &result);
        result
    }

    pub(super) fn take_missing_block(&mut self, block: Arc<Block>) -> Result<(), Halt> {
        if !self.is_missing(&block.hash()) {
            return Err(Refusal::Stale.into());
        }
        match self.validate(&block)? {
            Ok(()) => self
                .pbft
                .iter_mut()
                .for_each(|pbft| pbft.on_fetched(block.clone())),
            // A quorum voted for this header, so any fault but a swapped body is this node's.
            Err(cause) if block.is_whole() => {
                return Err(Fatal::Diverged {
                    height: block.header.height,
                    cause,
                }
                .into());
            }
            Err(_) => return Err(Refusal::from(Invalid::Body).into()),
        }
        Ok(())
    }
}
