//! Sends this validator's proposals and votes, and decides when any of them is worth sending again.
//!
//! A link loses nothing while it is up, so a delay is far more often load than loss, and copies would add to
//! that load. But a receiver drops what comes too early, and a link that closes loses what it held.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Dialect, Message, Outgoing, Replica,
    holdings::WHOLE_BYTES,
    outline::Outline,
    pace::{Backoff, Timer},
};
use crate::{
    chain::{Block, BlockHash, View},
    consensus::{self, Pbft, Proposal},
    crypto::PublicKey,
};

/// A repeat of what nobody acknowledges waits once more for each of these.
const WHOLE_REPEAT_BYTES: u64 = 4 << 10;

/// This node's latest proposal at the open height.
struct Proposed {
    view: View,
    block: BlockHash,
    proposed_ms: u64,
    sent: BTreeMap<PublicKey, Backoff>,
    gossiped: Backoff,
}

#[derive(Default)]
pub(super) struct Repeats {
    /// Counts from when this node last signed something new.
    votes: Backoff,
    proposed: Option<Proposed>,
}

impl Replica {
    /// Sends what this validator has just signed.
    pub(super) fn publish(&mut self, message: consensus::Message) {
        let now_ms = self.now.steady_ms;
        self.repeats.votes = Backoff::new(now_ms);
        let consensus::Message::Proposal(proposal, block) = message else {
            return self.send(self.other_validators(), Message::Consensus(message));
        };
        self.publish_proposal(&proposal, &block);
    }

    pub(super) fn publish_proposal(&mut self, proposal: &Proposal, block: &Arc<Block>) {
        self.repeats.proposed = None;
        self.proposed(proposal);
        let mut linked = self.other_validators();
        linked.retain(|key| self.peers.is_linked(key));
        // Gossip makes several copies of the whole block. Those with no link can fetch it once it is decided.
        if linked.len() + 1 < self.head.validators.quorum() {
            self.gossip_proposal(proposal, block);
        }
        self.send_proposal(linked, proposal, block);
    }

    fn proposed(&mut self, proposal: &Proposal) -> &mut Proposed {
        let (view, block, now_ms) = (proposal.vote.view, proposal.vote.block, self.now.steady_ms);
        self.repeats
            .proposed
            .take_if(|proposed| proposed.view != view);
        let (sent, gossiped) = (BTreeMap::new(), Backoff::new(now_ms));
        self.repeats.proposed.get_or_insert(Proposed {
            view,
            block,
            proposed_ms: now_ms,
            sent,
            gossiped,
        })
    }

    fn send_proposal(&mut self, to: Vec<PublicKey>, proposal: &Proposal, block: &Arc<Block>) {
        let mut whole = Vec::new();
        for peer in to {
            let sent = Backoff::new(self.now.steady_ms);
            self.proposed(proposal).sent.entry(peer).or_insert(sent);
            match self.outline_for(&peer, proposal, block) {
                Some(outline) => self.send_direct(peer, Message::Outline(outline)),
                None => whole.push(peer),
            }
        }
        self.send(
            whole,
            Message::Consensus(consensus::Message::Proposal(
                proposal.clone(),
                block.clone(),
            )),
        );
    }

    /// `None` if the peer gets the block whole.
    fn outline_for(&self, peer: &PublicKey, proposal: &Proposal, block: &Block) -> Option<Outline> {
        if self.peers.dialect(peer) != Some(Dialect::Second) {
            return None;
        }
        let executed = self.candidates.get(&proposal.vote.block);
        let is_held = |position: usize| {
            let hash = executed?.transactions.get(position)?.hash();
            let pooled = self.pool.pooled(&hash)?;
            self.holds(peer, pooled.batch?)
                .filter(|_| pooled.transaction.bytes() == &block.transactions[position])
        };
        let mut room = WHOLE_BYTES;
        let outline = Outline::new(proposal.clone(), block, |position, bytes| {
            let is_whole = bytes.len() <= room && is_held(position) != Some(true);
            room -= if is_whole { bytes.len() } else { 0 };
            !is_whole
        });
        outline
            .parts
            .iter()
            .any(|part| part.whole().is_none())
            .then_some(outline)
    }

    fn gossip_proposal(&mut self, proposal: &Proposal, block: &Arc<Block>) {
        let Some(pbft) = &self.pbft else { return };
        if self
            .other_validators()
            .iter()
            .any(|key| self.is_only_heard(key) && !pbft.has_prepared(key))
        {
            self.gossip(Message::Consensus(consensus::Message::Proposal(
                proposal.clone(),
                block.clone(),
            )));
        }
    }

    /// The pause before so much is sent again in the first dialect, where nothing shows that it has arrived.
    pub(super) fn whole_repeat_ms(&self, bytes: usize) -> u64 {
        self.duration_ms(Timer::FirstRepeat) * (1 + bytes as u64 / WHOLE_REPEAT_BYTES)
    }

    /// A peer's status has come. It is sent the proposal again if that shows that it lacks it.
    pub(super) fn repeat_proposal_if_lacked(&mut self, key: PublicKey) {
        let Some(pbft) = self.pbft.as_ref().filter(|pbft| !pbft.has_prepared(&key)) else {
            return;
        };
        let (Some((proposal, block)), Some(peer)) =
            (pbft.own_proposal(), self.peers.known.get(&key))
        else {
            return;
        };
        let Some(status) = peer.status.as_ref().filter(|status| status.voting) else {
            return;
        };
        let is_in_step = status.height == self.head.height() && status.view <= pbft.view();
        let has_it = status.view == pbft.view() && peer.has_proposal;
        if !is_in_step || has_it || !peer.is_linked() || !self.head.validators.contains(&key) {
            return;
        }
        let (has_heard_ms, pause_ms) = match peer.dialect {
            Some(Dialect::Second) => (peer.echoed_ms, self.duration_ms(Timer::FirstRepeat)),
            _ => (u64::MAX, self.whole_repeat_ms(block.size())),
        };
        let now_ms = self.now.steady_ms;
        let sent = self.proposed(&proposal).sent.entry(key).or_default();
        if has_heard_ms > sent.last_ms && sent.try_again(now_ms, pause_ms, u64::MAX) {
            self.send_proposal(vec![key], &proposal, &block);
        }
    }

    /// While nothing new is signed: the votes again, and the proposal for validators that have no link.
    pub(super) fn repeat(&mut self) {
        let (first_ms, longest_ms) = (
            self.duration_ms(Timer::FirstRepeat),
            self.duration_ms(Timer::LongestRepeat),
        );
        let now_ms = self.now.steady_ms;
        if self.repeats.votes.try_again(now_ms, first_ms, longest_ms) {
            self.repeat_votes(self.other_validators());
        }
        if let Some((proposal, block)) = self.pbft.as_ref().and_then(Pbft::own_proposal) {
            let pause_ms = self.whole_repeat_ms(block.size());
            if self
                .proposed(&proposal)
                .gossiped
                .try_again(now_ms, pause_ms, u64::MAX)
            {
                self.gossip_proposal(&proposal, &block);
            }
        }
    }

    fn repeat_votes(&mut self, to: Vec<PublicKey>) {
        for message in self.pbft.as_ref().map(Pbft::repeats).unwrap_or_default() {
            self.send(to.clone(), Message::Consensus(message));
        }
    }

    /// The old link may have lost anything.
    pub(super) fn repeat_on_new_link(&mut self, key: PublicKey) {
        let unanswered = self.pbft.as_ref().filter(|pbft| !pbft.has_prepared(&key));
        if let Some((proposal, block)) = unanswered.and_then(Pbft::own_proposal) {
            self.proposed(&proposal).sent.remove(&key);
            self.send_proposal(vec![key], &proposal, &block);
        }
        self.repeat_votes(vec![key]);
    }

    /// This node has entered a view. If its own proposal has thereby failed, it may have been too large.
    pub(super) fn give_up_proposal(&mut self, view: View) {
        if let Some(proposed) = self
            .repeats
            .proposed
            .take_if(|proposed| proposed.view < view)
        {
            self.block_size.shrink();
            self.effects
                .released
                .outgoing
                .push(Outgoing::Withdraw(proposed.block));
        }
    }

    /// The height has ended with this block.
    pub(super) fn close_proposal(&mut self, decided: BlockHash) {
        let Some(proposed) = self.repeats.proposed.take() else {
            return;
        };
        if proposed.block != decided {
            self.effects
                .released
                .outgoing
                .push(Outgoing::Withdraw(proposed.block));
        } else if self.now.steady_ms - proposed.proposed_ms <= self.timeout_ms() / 2 {
            self.block_size.grow();
        }
    }
}
