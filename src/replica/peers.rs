//! Who may be a peer, and what is known of each.

use std::collections::BTreeMap;

use super::{Dialect, Gauge, PeerStatus, Progress};
use crate::{
    chain::{Head, Height},
    consensus::{Contact, Now},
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

/// A removed validator stays until a block of the next epoch is certified: it may be the only one
/// that holds the last block of its own.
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
    pub heard_ms: Option<u64>,
    /// Whether its link has closed since.
    has_closed: bool,
    /// When part of a large message from it last arrived.
    answering_ms: u64,
    /// The height that it claims.
    pub height: Height,
    pub status: Option<PeerStatus>,
    pub clock_skew_ms: i64,
    /// From its last [`Progress`] on this link.
    pub has_proposal: bool,
    pub sent_ms: u64,
    pub echoed_ms: u64,
    pub sync_ms: Option<u64>,
    pub bytes_per_s: Option<u64>,
}

impl Peer {
    pub fn is_linked(&self) -> bool {
        self.dialect.is_some()
    }

    pub fn is_voting(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.voting)
    }
}

/// The shell passes on only admitted and configured peers, which bounds this.
pub(super) struct Peers {
    known: BTreeMap<PublicKey, Peer>,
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
        peer.heard_ms = Some(now.steady_ms);
        peer.has_closed = false;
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

    pub fn on_link(&mut self, key: PublicKey, dialect: Option<Dialect>, now: Now) {
        let peer = self.known.entry(key).or_default();
        peer.dialect = dialect;
        peer.gauge = Gauge::default();
        peer.has_proposal = false;
        (peer.sent_ms, peer.echoed_ms) = (0, 0);
        peer.sync_ms = None;
        match dialect {
            Some(_) => self.hear(key, now),
            None => peer.has_closed = true,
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

    pub fn get(&self, key: &PublicKey) -> Option<&Peer> {
        self.known.get(key)
    }

    /// A starting node treats every peer as just heard.
    pub fn contact(&self, key: &PublicKey) -> Contact {
        match self.known.get(key) {
            Some(peer) if peer.has_closed => Contact::LinkClosed,
            peer => Contact::HeardAt(
                peer.and_then(|peer| peer.heard_ms)
                    .unwrap_or(self.started_ms),
            ),
        }
    }

    /// A peer that has sent a status, and has not been silent for so long.
    pub fn heard_within(&self, key: &PublicKey, silence_ms: u64, now: Now) -> Option<&Peer> {
        let is_gone = self.contact(key).gone_ms(silence_ms) <= now.steady_ms;
        self.known
            .get(key)
            .filter(|peer| peer.status.is_some() && !is_gone)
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
