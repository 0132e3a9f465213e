//! Which peer has been asked for what, and whom to ask next.
//!
//! A second peer is asked for the same thing only when the first is silent, much slower than the
//! others, or slow past all reason.

use std::{collections::BTreeMap, ops::Range};

use super::{PAGE_BYTES, refetching::REFETCHED_BLOCKS};
use crate::{
    chain::{BlockHash, Height},
    consensus::Timer,
    crypto::PublicKey,
    replica::{Context, Dialect, Message, Outbox},
};

/// A range is sized to come in this time, so that on a thin link none is taken for lost.
const RANGE_SECONDS: u64 = 2;
const FIRST_PAGE_BYTES: usize = 256 << 10;
/// An answer is slow if another peer's has come this many times as fast.
const SLOWER: u64 = 5;
/// A smaller answer shows the round trip, and not the rate.
const TELLING_BYTES: usize = 64 << 10;

pub(super) enum Asked {
    Range(Range<u64>),
    Block(BlockHash),
    /// Blocks from this height on, which this node has committed before.
    Again(Height),
}

struct Request {
    asked: Asked,
    asked_ms: u64,
    /// How fast its answer has come so far.
    bytes_per_s: u64,
}

impl Request {
    fn rate(&self, bytes: usize, now_ms: u64) -> u64 {
        bytes as u64 * 1_000 / (now_ms - self.asked_ms).max(1)
    }

    fn silent_since_ms(&self, context: &Context, peer: &PublicKey) -> u64 {
        context.peers.answering_ms(peer).max(self.asked_ms)
    }
}

#[derive(Default)]
pub(super) struct Requests {
    /// What each peer owes.
    open: BTreeMap<PublicKey, Request>,
    /// Peers not to be asked before some time.
    resting: BTreeMap<PublicKey, u64>,
    last_asked: Option<PublicKey>,
    /// How fast each peer's last large answer came, in bytes a second.
    rates: BTreeMap<PublicKey, u64>,
}

impl Requests {
    pub fn forget(&mut self, peer: &PublicKey) {
        self.open.remove(peer);
        self.resting.remove(peer);
        self.rates.remove(peer);
    }

    /// So many bytes of a peer's answer have come.
    pub fn on_receiving(&mut self, peer: PublicKey, bytes: usize, now_ms: u64) {
        if let Some(request) = self.open.get_mut(&peer) {
            request.bytes_per_s = request.rate(bytes, now_ms);
        }
    }

    /// Closes a peer's request, if it had one. `page_bytes` is 0 for a single block.
    pub fn on_answer(&mut self, peer: PublicKey, page_bytes: usize, now_ms: u64) -> Option<Asked> {
        let request = self.open.remove(&peer)?;
        if page_bytes >= TELLING_BYTES {
            self.rates.insert(peer, request.rate(page_bytes, now_ms));
        }
        Some(request.asked)
    }

    pub fn rest(&mut self, peer: PublicKey, until_ms: u64) {
        self.rates.remove(&peer);
        self.resting.insert(peer, until_ms);
    }

    pub fn page_bytes(&self) -> usize {
        let fastest = self.rates.values().max();
        let bytes = fastest.map_or(FIRST_PAGE_BYTES, |rate| (rate * RANGE_SECONDS) as usize);
        bytes.clamp(TELLING_BYTES, PAGE_BYTES)
    }

    /// The requests that are still counted on, each with the time until which it is.
    pub fn awaited(&self, context: &Context) -> impl Iterator<Item = (&Asked, u64)> {
        let all = self
            .open
            .iter()
            .map(|(peer, request)| (&request.asked, self.late_ms(context, peer, request)));
        all.filter(|(_, late_ms)| *late_ms > context.now.steady_ms)
    }

    pub fn awaited_ranges(&self, context: &Context) -> impl Iterator<Item = Range<u64>> {
        self.awaited(context).filter_map(|(asked, _)| match asked {
            Asked::Range(range) => Some(range.clone()),
            Asked::Block(_) | Asked::Again(_) => None,
        })
    }

    /// When another peer may be asked for the same.
    fn late_ms(&self, context: &Context, peer: &PublicKey, request: &Request) -> u64 {
        // A voter that lacks the decided block may be holding up the next.
        let is_urgent = match &request.asked {
            Asked::Block(_) => true,
            Asked::Again(_) => false,
            Asked::Range(range) => {
                context.consensus.status().is_decided && range.contains(&context.next_height().0)
            }
        };
        let mut rates = self.rates.iter();
        let is_outpaced =
            rates.any(|(other, rate)| other != peer && request.bytes_per_s * SLOWER < *rate);
        let timer = if is_urgent || is_outpaced || !context.is_validator(peer) {
            Timer::SlowAnswer
        } else {
            Timer::SlowestAnswer
        };
        let silent_ms = request.silent_since_ms(context, peer) + context.patience_ms(peer);
        silent_ms.min(request.asked_ms + context.duration_ms(timer))
    }

    fn may_ask(&self, context: &Context, peer: &PublicKey) -> bool {
        let (now_ms, rest_ms) = (
            context.now.steady_ms,
            context.duration_ms(Timer::SilentPeerRests),
        );
        let is_given_up =
            |request: &Request| request.silent_since_ms(context, peer) + rest_ms <= now_ms;
        context.peers.is_linked(peer)
            && self.open.get(peer).is_none_or(is_given_up)
            && self
                .resting
                .get(peer)
                .is_none_or(|until_ms| *until_ms <= now_ms)
    }

    fn page_request(
        &self,
        context: &Context,
        peer: &PublicKey,
        first: Height,
        count: u16,
    ) -> Message {
        match context.peers.dialect(peer) {
            Some(Dialect::Second) => Message::FetchRange {
                first,
                count,
                bytes: self.page_bytes() as u32,
            },
            Some(Dialect::First) | None => Message::Fetch {
                height: first,
                block: None,
            },
        }
    }

    /// Asks the next of these peers in turn, and returns whether any could be asked.
    pub fn ask(
        &mut self,
        context: &Context,
        mut peers: Vec<PublicKey>,
        asked: Asked,
        outbox: &mut Outbox,
    ) -> bool {
        peers.retain(|peer| self.may_ask(context, peer));
        peers.sort_unstable();
        let later = peers
            .iter()
            .find(|peer| self.last_asked.is_none_or(|last| **peer > last));
        let Some(&peer) = later.or(peers.first()) else {
            return false;
        };
        let message = match &asked {
            Asked::Block(hash) => Message::Fetch {
                height: context.next_height(),
                block: Some(*hash),
            },
            Asked::Range(range) => {
                let count = (range.end - range.start) as u16;
                self.page_request(context, &peer, Height(range.start), count)
            }
            Asked::Again(first) => self.page_request(context, &peer, *first, REFETCHED_BLOCKS),
        };
        outbox.send_direct(context, peer, message);
        self.last_asked = Some(peer);
        self.open.insert(
            peer,
            Request {
                asked,
                asked_ms: context.now.steady_ms,
                bytes_per_s: 0,
            },
        );
        true
    }
}
