//! Tells peers where this node stands. Statuses are only ever hints.

use super::{
    Context, Dialect, Message, Outbox, PeerStatus, Progress, admitted,
    peers::Peer,
    pool::{Pool, spreading_rate},
};
use crate::crypto::PublicKey;

pub(super) fn own(context: &Context) -> PeerStatus {
    let version = [
        env!("CARGO_PKG_VERSION_MAJOR"),
        env!("CARGO_PKG_VERSION_MINOR"),
        env!("CARGO_PKG_VERSION_PATCH"),
    ];
    PeerStatus {
        height: context.head.height(),
        view: context.consensus.status().view,
        voting: context.can_vote(),
        clock_ms: context.now.clock_ms,
        version: version.map(|number| number.parse().unwrap_or(0)),
    }
}

pub(super) fn send(context: &Context, pool: &Pool, to: PublicKey, outbox: &mut Outbox) {
    let Some(peer) = context.peers.get(&to) else {
        return;
    };
    let message = match peer.dialect {
        None => return,
        Some(Dialect::First) => Message::Status(own(context)),
        Some(Dialect::Second) => Message::Progress(Progress {
            status: own(context),
            has_proposal: context.consensus.status().has_proposal,
            sent_ms: context.now.steady_ms,
            echoed_ms: peer.sent_ms,
            batch: pool.taken_from(&to),
            sync_ms: context.sync_ms,
            bytes_per_s: spreading_rate(context, &context.me),
        }),
    };
    outbox.send_direct(context, to, message);
}

pub(super) fn send_to_all(context: &Context, pool: &Pool, outbox: &mut Outbox) {
    // Every node needs to hear the validators, and the validators every node.
    let is_validator = context.is_validator(&context.me);
    let mut listeners = admitted(&context.head)
        .into_iter()
        .filter(|node| is_validator || node.is_validator);
    if listeners.any(|node| node.key != context.me && !context.peers.is_linked(&node.key)) {
        gossip(context, outbox);
    }
    for (key, _) in context.peers.linked() {
        send(context, pool, *key, outbox);
    }
}

pub(super) fn gossip(context: &Context, outbox: &mut Outbox) {
    outbox.gossip(Message::Status(own(context)));
}

/// Peers that do not vote learn of a new block only this way.
pub(super) fn send_to_followers(context: &Context, outbox: &mut Outbox) {
    let follows = |peer: &Peer| {
        peer.height < context.head.height() && peer.status.is_some() && !peer.is_voting()
    };
    let followers = context.peers.linked().filter(|(_, peer)| follows(peer));
    let to = followers.map(|(key, _)| *key).collect();
    outbox.send(context, to, Message::Status(own(context)));
}
