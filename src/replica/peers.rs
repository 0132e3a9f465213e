//! Who may be a peer, what is known of each, and how a message reaches them when any may be lost.

use std::collections::BTreeMap;

use super::{Message, Now, Outgoing, PeerStatus, Replica};
use crate::{
    chain::{Head, Height},
    consensus::Pbft,
    crypto::PublicKey,
    ledger::Name,
};

/// A proposal waits another quarter of the view timeout for each of these before it is repeated.
const REPEAT_STEP_BYTES: u64 = 64 << 10;

/// A node that may stay connected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Admitted {
    pub name: Name,
    pub key: PublicKey,
    /// Where the chain says to dial it; may be empty.
    pub address: String,
    pub is_validator: bool,
}

/// A removed validator stays until a block of the next epoch is certified: it may be the only one that
/// holds the last block of its own.
pub(crate) fn admitted(head: &Head) -> Vec<Admitted> {
    let governance = &head.state.governance;
    let retiring = governance.previous_members.iter().filter(|member| {
        head.header.epoch < governance.epoch && !governance.nodes().any(|node| node.key == member.key)
    });
    let members = governance.nodes().chain(retiring).map(|m| (&m.name, m.key, m.address.as_str()));
    let observers = governance.observers.iter().map(|observer| (&observer.name, observer.key, ""));
    let admit = |(name, key, address): (&Name, _, &str)| Admitted {
        name: name.clone(),
        key,
        address: address.into(),
        is_validator: head.validators.contains(&key),
    };
    members.chain(observers).map(admit).collect()
}

#[derive(Default)]
pub(super) struct Peer {
    pub linked: bool,
    /// When anything from it last arrived, by any way.
    heard_ms: Option<u64>,
    /// Whether its link has closed since.
    closed: bool,
    /// The height that it claims.
    pub height: Height,
    pub status: Option<PeerStatus>,
    pub clock_skew_ms: i64,
}

/// The shell passes on only admitted and configured peers, which bounds this.
pub(super) struct Peers {
    pub known: BTreeMap<PublicKey, Peer>,
    started_ms: u64,
}

impl Peers {
    pub fn new(started_ms: u64) -> Self {
        Self { known: BTreeMap::new(), started_ms }
    }

    pub fn hear(&mut self, from: PublicKey, now: Now) {
        let peer = self.known.entry(from).or_default();
        (peer.heard_ms, peer.closed) = (Some(now.steady_ms), false);
    }

    pub fn hint(&mut self, from: PublicKey, height: Height) {
        let peer = self.known.entry(from).or_default();
        peer.height = peer.height.max(height);
    }

    pub fn on_status(&mut self, from: PublicKey, status: PeerStatus, now: Now) {
        let peer = self.known.entry(from).or_default();
        let skew = i128::from(status.clock_ms) - i128::from(now.clock_ms);
        peer.clock_skew_ms = skew.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        peer.height = status.height;
        peer.status = Some(status);
    }

    /// From when a peer counts as gone. A starting node treats every peer as just heard.
    pub fn gone_ms(&self, key: &PublicKey, timeout_ms: u64) -> u64 {
        match self.known.get(key) {
            Some(peer) if peer.closed => 0,
            peer => peer.and_then(|peer| peer.heard_ms).unwrap_or(self.started_ms) + timeout_ms,
        }
    }

    pub fn is_linked(&self, key: &PublicKey) -> bool {
        self.known.get(key).is_some_and(|peer| peer.linked)
    }

    pub fn linked(&self) -> impl Iterator<Item = (&PublicKey, &Peer)> {
        self.known.iter().filter(|(_, peer)| peer.linked)
    }
}

impl Replica {
    /// A peer that has really been heard, and is not gone.
    pub(super) fn live_peer(&self, key: &PublicKey) -> Option<&Peer> {
        let is_gone = self.peers.gone_ms(key, self.timeout_ms()) <= self.now.steady_ms;
        self.peers.known.get(key).filter(|peer| peer.status.is_some() && !is_gone)
    }

    pub(super) fn other_validators(&self) -> Vec<PublicKey> {
        self.head.validators.keys().filter(|key| *key != self.me).collect()
    }

    /// Sends over the direct links, and by gossip too if that is the only way to somebody who may be
    /// there. Nothing is gossiped for the sake of a validator that has long been silent.
    pub(super) fn send(&mut self, mut to: Vec<PublicKey>, mut gossip: bool, message: Message) {
        let may_be_there = |key| {
            let heard_ms = self.peers.known.get(key).and_then(|peer: &Peer| peer.heard_ms);
            heard_ms.is_some_and(|heard_ms| self.now.steady_ms < heard_ms + self.timeout_ms())
        };
        gossip |= to.iter().any(|key| !self.peers.is_linked(key) && may_be_there(key));
        to.retain(|key| self.peers.is_linked(key));
        if gossip || !to.is_empty() {
            self.effects.released.outgoing.push(Outgoing::Message { to, gossip, message });
        }
    }

    /// For what is too large, or too particular, to gossip.
    pub(super) fn send_direct(&mut self, to: PublicKey, message: Message) {
        if self.peers.is_linked(&to) {
            self.send(vec![to], false, message);
        }
    }

    pub(super) fn tell_validators(&mut self, message: Message) {
        self.send(self.other_validators(), false, message);
    }

    pub(super) fn own_status(&self) -> PeerStatus {
        let number = |text: &str| text.parse().unwrap_or(0);
        let version = [
            env!("CARGO_PKG_VERSION_MAJOR"),
            env!("CARGO_PKG_VERSION_MINOR"),
            env!("CARGO_PKG_VERSION_PATCH"),
        ];
        PeerStatus {
            height: self.head.height(),
            view: self.view(),
            voting: self.is_voting(),
            clock_ms: self.now.clock_ms,
            version: version.map(number),
        }
    }

    /// Peers that do not vote learn of a block only this way.
    pub(super) fn tell_followers(&mut self) {
        let follows = |peer: &Peer| {
            peer.height < self.head.height() && peer.status.as_ref().is_some_and(|status| !status.voting)
        };
        let followers = self.peers.linked().filter(|(_, peer)| follows(peer)).map(|(key, _)| *key);
        self.send(followers.collect(), false, Message::Status(self.own_status()));
    }

    pub(super) fn heartbeat(&mut self) {
        self.send(
            self.peers.linked().map(|(key, _)| *key).collect(),
            true,
            Message::Status(self.own_status()),
        );
        let quiet_ms = self.now.steady_ms - self.spoke_ms;
        if quiet_ms >= self.timeout_ms() / 4 {
            // The delay may be from load and not from loss, and copies of a block would add to that load. So
            // a larger one waits longer, and is gossiped only as a last resort.
            let bytes = self.pbft.as_ref().and_then(Pbft::own_proposal).map_or(0, |proposal| proposal.size());
            let patience_ms = self.timeout_ms() / 4 * (1 + bytes as u64 / REPEAT_STEP_BYTES);
            if quiet_ms >= patience_ms {
                self.repeat_proposal(self.other_validators(), quiet_ms >= 2 * patience_ms);
            }
            self.repeat_votes(self.other_validators(), true);
        }
    }

    fn repeat_proposal(&mut self, mut to: Vec<PublicKey>, gossip: bool) {
        let Some(pbft) = &self.pbft else { return };
        let is_there = |key: &_| self.peers.gone_ms(key, self.timeout_ms()) > self.now.steady_ms;
        to.retain(|key| !pbft.has_prepared(key) && is_there(key));
        if let Some(proposal) = pbft.own_proposal().filter(|_| !to.is_empty()) {
            self.send(to, gossip, Message::Consensus(proposal));
        }
    }

    fn repeat_votes(&mut self, to: Vec<PublicKey>, gossip: bool) {
        for message in self.pbft.as_ref().map(Pbft::repeats).unwrap_or_default() {
            self.send(to.clone(), gossip, Message::Consensus(message));
        }
    }

    pub(super) fn on_link(&mut self, key: PublicKey, up: bool) {
        let peer = self.peers.known.entry(key).or_default();
        (peer.linked, peer.closed) = (up, !up);
        self.catch_up.forget(&key);
        if !up {
            // If only the link has failed, the peer learns at once that this node is not gone.
            return self.send(Vec::new(), true, Message::Status(self.own_status()));
        }
        self.peers.hear(key, self.now);
        self.send_direct(key, Message::Status(self.own_status()));
        self.share_evidence(key);
        if self.head.validators.contains(&key) {
            self.repeat_proposal(vec![key], false);
            self.repeat_votes(vec![key], false);
            self.offer_pool(key);
        }
    }
}
