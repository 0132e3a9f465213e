//! What every part of a replica may read: who it is, the time, the chain, the peers and consensus.

use std::sync::Arc;

use super::{
    peers::{Peer, Peers},
    signatures::Signer,
};
use crate::{
    chain::{BlockHash, Head, Height},
    consensus::{Consensus, Now, Participation, Timer},
    crypto::{PublicKey, Verifier},
    ledger::execution::Execution,
};

/// How far behind a node may be while blocks are flowing, and still count as caught up.
const SLACK_BLOCKS: u64 = 3;
const IDLE_LINK_BYTES: u64 = 8 << 10;

pub(super) struct Context {
    pub me: PublicKey,
    pub verifier: Arc<Verifier>,
    pub now: Now,
    pub head: Head,
    /// When it last committed.
    pub committed_ms: Option<u64>,
    /// How long its disk has lately taken to sync.
    pub sync_ms: u64,
    pub signer: Signer,
    pub peers: Peers,
    pub consensus: Consensus,
}

impl Context {
    pub fn next_height(&self) -> Height {
        self.head.height().next()
    }

    /// The time by which the pool judges expiry.
    pub fn ledger_time_ms(&self) -> u64 {
        super::intake::ledger_time_ms(&self.head, self.now.clock_ms)
    }

    pub fn ledger(&self) -> Execution {
        Execution::new(&self.head.state.on_one_thread(), self.ledger_time_ms())
    }

    pub fn is_validator(&self, key: &PublicKey) -> bool {
        self.head.validators.contains(key)
    }

    pub fn other_validators(&self) -> Vec<PublicKey> {
        self.head
            .validators
            .keys()
            .filter(|key| *key != self.me)
            .collect()
    }

    pub fn primary(&self) -> PublicKey {
        self.consensus.status().primary.key
    }

    pub fn is_voting(&self) -> bool {
        self.consensus.status().participation == Participation::Voting
    }

    pub fn signer_fault(&self) -> Option<&str> {
        self.signer.fault(self.now.steady_ms, self.timeout_ms())
    }

    /// Whether the others can count on its votes.
    pub fn can_vote(&self) -> bool {
        self.is_voting() && self.signer_fault().is_none()
    }

    /// Whether consensus needs this block, and lacks it.
    pub fn is_missing(&self, block: &BlockHash) -> bool {
        self.consensus
            .missing()
            .iter()
            .any(|(missing, _)| missing == block)
    }

    pub fn duration_ms(&self, timer: Timer) -> u64 {
        self.consensus.timers().duration_ms(timer)
    }

    /// T, the time that view 0 lasts at present.
    pub fn timeout_ms(&self) -> u64 {
        self.consensus.timers().timeout_ms()
    }

    pub fn since_commit_ms(&self) -> u64 {
        self.committed_ms
            .map_or(u64::MAX, |ms| self.now.steady_ms - ms)
    }

    /// A peer can make its link look as slow as it likes, and gains no more than a timeout by that.
    pub fn round_trip_ms(&self, peer: &PublicKey) -> u64 {
        let measured_ms = self.peers.gauge(peer).round_trip_ms.unwrap_or(0);
        measured_ms.min(self.duration_ms(Timer::LongestRoundTrip))
    }

    /// How long this peer may be silent over a request.
    pub fn patience_ms(&self, peer: &PublicKey) -> u64 {
        self.duration_ms(Timer::Answer) + 2 * self.round_trip_ms(peer)
    }

    /// Whether something is held up on the link to this peer.
    pub fn is_link_busy(&self, peer: &PublicKey) -> bool {
        self.peers.gauge(peer).backlog_bytes > IDLE_LINK_BYTES
    }

    /// Whether an answer that was sent then may have yet to leave. Its receiver cannot tell a
    /// crowded line from a loss and asks again, so the sender must.
    pub fn may_be_on_its_way(&self, peer: &PublicKey, sent_ms: u64) -> bool {
        self.is_link_busy(peer)
            && self.now.steady_ms < sent_ms + self.duration_ms(Timer::SlowestAnswer)
    }

    /// A peer that has really been heard, and is not gone.
    pub fn live_peer(&self, key: &PublicKey) -> Option<&Peer> {
        self.peers.heard_within(key, self.timeout_ms(), self.now)
    }

    pub fn live_validators(&self) -> impl Iterator<Item = &Peer> {
        self.head
            .validators
            .keys()
            .filter_map(|key| self.live_peer(&key))
    }

    /// Whether gossip is the only way to a peer. Nothing is gossiped for one that is long silent.
    pub fn is_only_heard(&self, key: &PublicKey) -> bool {
        let unlinked = self.peers.get(key).filter(|peer| !peer.is_linked());
        unlinked
            .and_then(|peer| peer.heard_ms)
            .is_some_and(|ms| self.now.steady_ms < ms + self.timeout_ms())
    }

    /// Whether so many validators claim more blocks that an honest one does.
    pub fn is_behind(&self) -> bool {
        let is_flowing = self.since_commit_ms() < self.timeout_ms();
        let in_step = self.head.height().0 + if is_flowing { SLACK_BLOCKS } else { 0 };
        let ahead = self
            .live_validators()
            .filter(|peer| peer.height.0 > in_step);
        ahead.count() > self.head.liars_tolerated()
    }
}
