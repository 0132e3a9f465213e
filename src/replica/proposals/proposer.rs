//! The primary's side: it chooses a block's transactions, and brings the block to each validator.
//!
//! A link loses nothing while it is up, so a delay is far more often load than loss, and copies
//! would add to that load. But a receiver drops what comes too early, and a link that closes loses
//! what it held. So a proposal is sent again only on a sign that it is lacked.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    chain::{Block, BlockHash, View},
    consensus::{Backoff, Outline, Part, Proposal, Timer},
    crypto::PublicKey,
    ledger::{Load, Transaction, Verified},
    replica::{
        Context, Dialect, Message, Outbox, Outgoing,
        block_size::BlockSize,
        pool::{Batch, Findings, Pool, Selection, WHOLE_BYTES},
    },
};

/// This node's proposal in the present view.
struct Proposed {
    block: Arc<Block>,
    /// With every transaction named.
    outline: Outline,
    /// The batch of each transaction. It is empty if the block was proposed before a restart.
    batches: Vec<Option<Batch>>,
    load: Load,
    proposed_ms: u64,
    sent: BTreeMap<PublicKey, Backoff>,
    gossiped: Backoff,
}

#[derive(Default)]
pub(in crate::replica) struct Proposer {
    block_size: BlockSize,
    proposed: Option<Proposed>,
}

impl Proposer {
    /// What to build a block from, or `None` if it is better to wait.
    pub fn select(
        &self,
        context: &Context,
        pool: &Pool,
        settlement: Option<&Verified>,
        allows_empty: bool,
        outbox: &mut Outbox,
    ) -> Option<Selection> {
        let limit = self.block_size.limit(context.head.params());
        let selection = pool.select(context, limit, settlement);
        if allows_empty || settlement.is_some() {
            let empty = Selection {
                transactions: Vec::new(),
                is_full: false,
                findings: Findings::default(),
            };
            return Some(selection.unwrap_or(empty));
        }
        let selection = selection?;
        // Small blocks cost more for each transaction, and take the processor from those that are
        // being checked.
        let is_most_to_come =
            !selection.is_full && 2 * selection.transactions.len() < pool.pending().len();
        let filled_ms = context
            .committed_ms
            .map_or(0, |ms| ms + context.duration_ms(Timer::Filling));
        if is_most_to_come && context.now.steady_ms < filled_ms {
            outbox.wake_at(filled_ms);
            return None;
        }
        (!selection.transactions.is_empty()).then_some(selection)
    }

    pub fn propose(
        &mut self,
        context: &Context,
        pool: &Pool,
        (proposal, block): (Proposal, Arc<Block>),
        transactions: &[Arc<Transaction>],
        outbox: &mut Outbox,
    ) {
        let now_ms = context.now.steady_ms;
        let proposed = self.proposed.insert(Proposed {
            outline: Outline::new(proposal, &block, |_, _| true),
            batches: transactions.iter().map(|one| pool.batch_of(one)).collect(),
            block,
            load: transactions
                .iter()
                .fold(Load::default(), |load, one| load + one.load()),
            proposed_ms: now_ms,
            sent: BTreeMap::new(),
            gossiped: Backoff::new(now_ms),
        });
        let mut linked = context.other_validators();
        linked.retain(|key| context.peers.is_linked(key));
        // Gossip makes several copies of the whole block. Those with no link can fetch it once it
        // is decided.
        if linked.len() + 1 < context.head.quorum() {
            proposed.gossip(context, outbox);
        }
        proposed.send(context, pool, linked, outbox);
    }

    /// Sends the proposal again if the peer's new status shows that it lacks it.
    pub fn on_status(
        &mut self,
        context: &Context,
        pool: &Pool,
        key: PublicKey,
        outbox: &mut Outbox,
    ) {
        let (Some(proposed), Some(peer)) = (&mut self.proposed, context.peers.get(&key)) else {
            return;
        };
        let Some(status) = peer.status.as_ref().filter(|status| status.voting) else {
            return;
        };
        let view = proposed.proposal().view();
        let can_use_it = context.is_validator(&key)
            && status.height == context.head.height()
            && status.view <= view;
        let has_it =
            (status.view == view && peer.has_proposal) || context.consensus.has_voted(&key);
        if !can_use_it || has_it {
            return;
        }
        let sent = proposed.sent.entry(key).or_default();
        let timer = match peer.dialect {
            None => return,
            // The status left before the proposal can have arrived.
            Some(Dialect::Second) if peer.echoed_ms <= sent.last_ms => return,
            Some(Dialect::Second) => Timer::FirstRepeat,
            Some(Dialect::First) => Timer::BlindRepeat {
                bytes: proposed.block.size(),
            },
        };
        if sent.try_again(context.now.steady_ms, context.duration_ms(timer), u64::MAX) {
            proposed.send(context, pool, vec![key], outbox);
        }
    }

    /// A link to a validator has come up, and the last one may have lost anything.
    pub fn on_link(&mut self, context: &Context, pool: &Pool, key: PublicKey, outbox: &mut Outbox) {
        if let Some(proposed) = &mut self.proposed
            && !context.consensus.has_voted(&key)
        {
            proposed.sent.remove(&key);
            proposed.send(context, pool, vec![key], outbox);
        }
    }

    /// Tries again to reach the validators that have no link.
    pub fn on_heartbeat(&mut self, context: &Context, outbox: &mut Outbox) {
        let Some(proposed) = &mut self.proposed else {
            return;
        };
        let pause_ms = context.duration_ms(Timer::BlindRepeat {
            bytes: proposed.block.size(),
        });
        if proposed
            .gossiped
            .try_again(context.now.steady_ms, pause_ms, u64::MAX)
        {
            proposed.gossip(context, outbox);
        }
    }

    /// If its own proposal has thereby failed, it may have been too large.
    pub fn on_view(&mut self, view: View, outbox: &mut Outbox) {
        if let Some(failed) = self
            .proposed
            .take_if(|proposed| proposed.proposal().view() < view)
        {
            self.block_size.shrink();
            outbox.push(Outgoing::Withdraw(failed.proposal().block()));
        }
    }

    /// The height has ended with this block.
    pub fn on_commit(&mut self, context: &Context, decided: BlockHash, outbox: &mut Outbox) {
        let Some(proposed) = self.proposed.take() else {
            return;
        };
        let took_ms = context.now.steady_ms - proposed.proposed_ms;
        if proposed.proposal().block() != decided {
            outbox.push(Outgoing::Withdraw(proposed.proposal().block()));
        } else if took_ms <= context.duration_ms(Timer::QuickBlock) {
            self.block_size.grow();
        } else if !proposed
            .load
            .fits(self.block_size.limit(context.head.params()).share(2))
        {
            self.block_size.shrink();
        }
    }
}

impl Proposed {
    fn proposal(&self) -> &Proposal {
        &self.outline.proposal
    }

    fn whole(&self) -> Message {
        self.proposal().clone().with(self.block.clone()).into()
    }

    fn send(&mut self, context: &Context, pool: &Pool, to: Vec<PublicKey>, outbox: &mut Outbox) {
        let mut get_it_whole = Vec::new();
        for peer in to {
            self.sent
                .entry(peer)
                .or_insert(Backoff::new(context.now.steady_ms));
            match self.outline_for(context, pool, &peer) {
                Some(outline) => outbox.send_direct(context, peer, Message::Outline(outline)),
                None => get_it_whole.push(peer),
            }
        }
        outbox.send(context, get_it_whole, self.whole());
    }

    /// `None` if the peer gets the block whole.
    fn outline_for(&self, context: &Context, pool: &Pool, peer: &PublicKey) -> Option<Outline> {
        if context.peers.dialect(peer) != Some(Dialect::Second) {
            return None;
        }
        let (mut outline, mut room) = (self.outline.clone(), WHOLE_BYTES);
        for (position, bytes) in self.block.transactions.iter().enumerate() {
            let batch = self.batches.get(position).copied().flatten();
            if bytes.len() <= room && !batch.is_some_and(|batch| pool.is_held_by(peer, batch)) {
                room -= bytes.len();
                outline.parts[position] = Part::Whole(bytes.clone());
            }
        }
        outline
            .parts
            .iter()
            .any(|part| part.whole().is_none())
            .then_some(outline)
    }

    fn gossip(&self, context: &Context, outbox: &mut Outbox) {
        let needs_gossip = |key| context.is_only_heard(key) && !context.consensus.has_voted(key);
        if context.other_validators().iter().any(needs_gossip) {
            outbox.gossip(self.whole());
        }
    }
}
