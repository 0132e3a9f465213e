//! Who may be a peer, what is known of each, and how a message reaches them.

use std::collections::BTreeMap;

use super::{Dialect, Gauge, Message, Now, Outgoing, PeerStatus, Progress, Replica};
use crate::{
    chain::{Head, Height},
    crypto::PublicKey,
    ledger::Name,
};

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
        head.header.epoch < governance.epoch
            && !governance.nodes().any(|node| node.key == member.key)
    });
    let members = governance
        .nodes()
        .chain(retiring)
        .map(|m| (&m.name, m.key, m.address.as_str()));
    let observers = governance
        .observers
        .iter()
        .map(|observer| (&observer.name, observer.key, ""));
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
    /// That of its link, while there is one.
    pub dialect: Option<Dialect>,
    pub gauge: Gauge,
    /// When anything from it last arrived, by any way.
    heard_ms: Option<u64>,
    /// Whether its link has closed since.
    closed: bool,
    /// When part of a large message from it last arrived.
    answering_ms: u64,
    /// The height that it claims.
    pub height: Height,
    pub status: Option<PeerStatus>,
    pub clock_skew_ms: i64,
    /// From its last [`Progress`] on this link.
    pub has_proposal: bool,
    sent_ms: u64,
    pub echoed_ms: u64,
    pub sync_ms: Option<u64>,
    pub bytes_per_s: Option<u64>,
}

impl Peer {
    pub fn is_linked(&self) -> bool {
        self.dialect.is_some()
    }
}

/// The shell passes on only admitted and configured peers, which bounds this.
pub(super) struct Peers {
    pub known: BTreeMap<PublicKey, Peer>,
    started_ms: u64,
}

impl Peers {
    pub fn new(started_ms: u64) -> Self {
        Self {
            known: BTreeMap::new(),
            started_ms,
        }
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
            peer => peer
                .and_then(|peer| peer.heard_ms)
                .unwrap_or(self.started_ms)
                .saturating_add(timeout_ms),
        }
    }

    pub fn on_progress(&mut self, from: PublicKey, progress: Progress, now: Now) {
        self.on_status(from, progress.status, now);
        let peer = self.known.entry(from).or_default();
        (peer.sent_ms, peer.echoed_ms) = (progress.sent_ms, progress.echoed_ms);
        (peer.has_proposal, peer.sync_ms) = (progress.has_proposal, Some(progress.sync_ms));
        peer.bytes_per_s = progress.bytes_per_s;
    }

    pub fn on_receiving(&mut self, from: PublicKey, now: Now) {
        self.hear(from, now);
        self.known.entry(from).or_default().answering_ms = now.steady_ms;
    }

    pub fn on_gauge(&mut self, key: &PublicKey, gauge: Gauge) {
        if let Some(peer) = self.known.get_mut(key).filter(|peer| peer.is_linked()) {
            peer.gauge = gauge;
        }
    }

    pub fn gauge(&self, key: &PublicKey) -> Gauge {
        self.known
            .get(key)
            .map(|peer| peer.gauge)
            .unwrap_or_default()
    }

    pub fn answering_ms(&self, key: &PublicKey) -> u64 {
        self.known.get(key).map_or(0, |peer| peer.answering_ms)
    }

    pub fn dialect(&self, key: &PublicKey) -> Option<Dialect> {
        self.known.get(key)?.dialect
    }

    pub fn is_linked(&self, key: &PublicKey) -> bool {
        self.dialect(key).is_some()
    }

    pub fn linked(&self) -> impl Iterator<Item = (&PublicKey, &Peer)> {
        self.known.iter().filter(|(_, peer)| peer.is_linked())
    }
}

impl Replica {
    /// A peer that has really been heard, and is not gone.
    pub(super) fn live_peer(&self, key: &PublicKey) -> Option<&Peer> {
        let is_gone = self.peers.gone_ms(key, self.timeout_ms()) <= self.now.steady_ms;
        self.peers
            .known
            .get(key)
            .filter(|peer| peer.status.is_some() && !is_gone)
    }

    pub(super) fn other_validators(&self) -> Vec<PublicKey> {
        self.head
            .validators
            .keys()
            .filter(|key| *key != self.me)
            .collect()
    }

    /// Whether gossip is the only way to a peer. Nothing is gossiped for one that has long been silent.
    pub(super) fn is_only_heard(&self, key: &PublicKey) -> bool {
        let unlinked = self.peers.known.get(key).filter(|peer| !peer.is_linked());
        unlinked
            .and_then(|peer| peer.heard_ms)
            .is_some_and(|ms| self.now.steady_ms < ms + self.timeout_ms())
    }

    /// Sends over the direct links, and by gossip too if that is the only way to one of these peers.
    pub(super) fn send(&mut self, mut to: Vec<PublicKey>, message: Message) {
        let gossip = to.iter().any(|key| self.is_only_heard(key));
        to.retain(|key| self.peers.is_linked(key));
        if gossip || !to.is_empty() {
            self.effects.released.outgoing.push(Outgoing::Message {
                to,
                gossip,
                message,
            });
        }
    }

    /// For what is too large, or too particular, to gossip.
    pub(super) fn send_direct(&mut self, to: PublicKey, message: Message) {
        if self
            .peers
            .dialect(&to)
            .is_some_and(|dialect| dialect >= message.dialect())
        {
            self.send(vec![to], message);
        }
    }

    pub(super) fn gossip(&mut self, message: Message) {
        self.effects.released.outgoing.push(Outgoing::Message {
            to: Vec::new(),
            gossip: true,
            message,
        });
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

    pub(super) fn send_status(&mut self, to: PublicKey) {
        let Some(peer) = self.peers.known.get(&to) else {
            return;
        };
        let status = self.own_status();
        let message = match peer.dialect {
            None => return,
            Some(Dialect::First) => Message::Status(status),
            Some(Dialect::Second) => Message::Progress(Progress {
                status,
                has_proposal: self.may_vote_on_rebuilt_block()
                    || self
                        .pbft
                        .as_ref()
                        .is_some_and(|pbft| pbft.has_judged_proposal()),
                sent_ms: self.now.steady_ms,
                echoed_ms: peer.sent_ms,
                batch: self.holdings.taken_from(&to),
                sync_ms: self.pace.sync_ms,
                bytes_per_s: self.spreading_rate(&self.me),
            }),
        };
        self.send_direct(to, message);
    }

    /// Peers that do not vote learn of a block only this way.
    pub(super) fn tell_followers(&mut self) {
        let follows = |peer: &Peer| {
            peer.height < self.head.height()
                && peer.status.as_ref().is_some_and(|status| !status.voting)
        };
        let followers = self
            .peers
            .linked()
            .filter(|(_, peer)| follows(peer))
            .map(|(key, _)| *key);
        self.send(followers.collect(), Message::Status(self.own_status()));
    }

    pub(super) fn heartbeat(&mut self) {
        // Every node needs to hear the validators, and the validators every node.
        let is_validator = self.head.validators.contains(&self.me);
        let mut listeners = admitted(&self.head)
            .into_iter()
            .filter(|node| is_validator || node.is_validator);
        if listeners.any(|node| node.key != self.me && !self.peers.is_linked(&node.key)) {
            self.gossip(Message::Status(self.own_status()));
        }
        for key in Vec::from_iter(self.peers.linked().map(|(key, _)| *key)) {
            self.send_status(key);
        }
        if !self.pool.is_empty() {
            self.holdings.tell_again();
        }
        self.repeat();
    }

    pub(super) fn on_link(&mut self, key: PublicKey, dialect: Option<Dialect>) {
        let peer = self.peers.known.entry(key).or_default();
        (peer.dialect, peer.closed, peer.gauge) = (dialect, dialect.is_none(), Gauge::default());
        (
            peer.has_proposal,
            peer.sent_ms,
            peer.echoed_ms,
            peer.sync_ms,
        ) = (false, 0, 0, None);
        self.catch_up.forget(&key);
        self.spreader.on_link(key, dialect);
        self.holdings.on_link(&key);
        if dialect.is_none() {
            // If only the link has failed, the peer learns at once that this node is not gone.
            return self.gossip(Message::Status(self.own_status()));
        }
        self.peers.hear(key, self.now);
        self.send_status(key);
        self.share_evidence(key);
        if self.head.validators.contains(&key) {
            if self.head.validators.contains(&self.me) {
                self.watch.on_link();
            }
            self.repeat_on_new_link(key);
        }
    }
}
