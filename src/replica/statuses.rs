//! Tells peers where this node stands. Statuses are only ever hints.

use super::{
    Context, Dialect, Message, Outbox, PeerStatus, Progress, admitted,
    peers::Peer,
    pool::{Pool, spreading_rate},
};
use crate::{
    chain::View,
    consensus::{self, PeerMessage, Timer},
    crypto::PublicKey,
};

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

pub(super) fn send(context: &Context, pool: &mut Pool, to: PublicKey, outbox: &mut Outbox) {
    let batch = pool.acknowledge(&to);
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
            batch,
            sync_ms: context.sync_ms,
            bytes_per_s: spreading_rate(context, &context.me),
        }),
    };
    outbox.send_direct(context, to, message);
}

/// Sends the statuses of each heartbeat.
///
/// A vote shows that its sender is alive, and at which height. So while blocks flow, the validators
/// leave out most statuses, which would otherwise outnumber the votes.
#[derive(Default)]
pub(super) struct Pulse {
    /// When this node last sent every validator a vote.
    voted_ms: Option<u64>,
    /// When it last left no status out. `None` if a peer may since have heard something else of
    /// it than that it votes in view 0.
    told_all_ms: Option<u64>,
}

impl Pulse {
    pub fn on_sent(&mut self, context: &Context, to: &[PublicKey], message: &PeerMessage) {
        if matches!(message, PeerMessage::Ordering(consensus::Message::Vote(_)))
            && to.len() + 1 == context.head.validators.len()
        {
            self.voted_ms = Some(context.now.steady_ms);
        }
    }

    /// Whatever was sent in this step may say something that soon passes.
    pub fn after_step(&mut self, context: &Context) {
        if !is_steady(context) {
            self.told_all_ms = None;
        }
    }

    pub fn on_link(&mut self) {
        self.told_all_ms = None;
    }

    pub fn on_heartbeat(&mut self, context: &Context, pool: &mut Pool, outbox: &mut Outbox) {
        // Every node needs to hear the validators, and the validators every node.
        let is_validator = context.is_validator(&context.me);
        let mut listeners = admitted(&context.head)
            .into_iter()
            .filter(|node| is_validator || node.is_validator);
        if listeners.any(|node| node.key != context.me && !context.peers.is_linked(&node.key)) {
            gossip(context, outbox);
        }

        let do_votes_serve = is_steady(context) && self.are_votes_fresh(context);
        if !do_votes_serve {
            self.told_all_ms = is_steady(context).then_some(context.now.steady_ms);
            pool.tell_primary_again();
        }
        for (key, peer) in context.peers.linked() {
            let hears_votes = context.is_validator(key) && peer.dialect == Some(Dialect::Second);
            let is_spared = do_votes_serve && hears_votes && !may_lack_proposal(context, key);
            if !is_spared {
                send(context, pool, *key, outbox);
            }
        }
    }

    fn are_votes_fresh(&self, context: &Context) -> bool {
        let is_within = |ms: u64, timer| context.now.steady_ms < ms + context.duration_ms(timer);
        // A primary that seems silent is replaced, so it keeps the wider margin.
        let freshness = if context.primary() == context.me {
            Timer::Heartbeat
        } else {
            Timer::FreshVote
        };
        self.voted_ms.is_some_and(|ms| is_within(ms, freshness))
            && self
                .told_all_ms
                .is_some_and(|ms| is_within(ms, Timer::LongestStatusGap))
            && context.since_commit_ms() < context.timeout_ms()
    }
}

fn is_steady(context: &Context) -> bool {
    context.can_vote() && context.consensus.status().view == View(0)
}

/// A primary learns who lacks its proposal by a status each way.
fn may_lack_proposal(context: &Context, peer: &PublicKey) -> bool {
    let has_proposal = context.consensus.status().has_proposal;
    if context.primary() == context.me {
        has_proposal && !context.consensus.has_voted(peer)
    } else {
        context.primary() == *peer && !has_proposal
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
