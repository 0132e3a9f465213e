//! Sends the transactions of this node's own clients to each validator: once, in order, and no
//! faster than that validator takes them.
//!
//! They wait in the pool and not in a link's queue, so one that commits meanwhile is never sent.
//! A light sender's few are sent ahead of a flood, outside the batches.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
};

use bytes::Bytes;

use super::{
    pending::{Batch, Pending, Place, Pooled},
    share::{BACKLOG_BYTES, Share},
};
use crate::{
    consensus::{EARLY_HEIGHTS, Timer},
    crypto::PublicKey,
    replica::{BatchNumber, Context, Dialect, Outbox, Outgoing, peers::Peer},
};

/// A batch ends with the transaction that reaches this size.
const BATCH_BYTES: usize = 32 << 10;
/// What may be unacknowledged, on top of what the link carries while an acknowledgement comes.
const WINDOW_BYTES: usize = 128 << 10;
/// How long a busy peer may take to acknowledge, beyond the round trip.
const ACKNOWLEDGING_MS: u64 = 400;
/// What may be gossiped and not yet committed. Gossip makes several copies, and nothing else paces
/// it.
const GOSSIP_WINDOW_BYTES: usize = 64 << 10;

/// What may have been sent ahead and not yet committed: of one sender, and in all. Nothing else
/// paces it.
const SENDERS_BYTES_AHEAD: usize = 8 << 10;
const ALL_BYTES_AHEAD: usize = 32 << 10;

/// Whether one of this node's own transactions is sent ahead of the batches that wait in `own`. If
/// a link loses it, the watch forwards it again.
pub(super) fn may_overtake(context: &Context, own: Option<&Share>, pooled: &Pooled) -> bool {
    let Some(own) = own.filter(|own| own.bytes >= BACKLOG_BYTES) else {
        return false;
    };
    let (held, primary) = (own.held(&pooled.flow), context.primary());
    // It must not overtake its own sender's.
    held.batched == 0
        && held.bytes + pooled.charge() <= SENDERS_BYTES_AHEAD
        && own.unbatched_bytes + pooled.charge() <= ALL_BYTES_AHEAD
        && !own.is_crowded(&pooled.flow)
        && (pooled.flow.is_governance || own.heavy_lines().next().is_some())
        && (primary == context.me || context.peers.is_linked(&primary))
}

/// How far one peer has been sent this node's batches.
#[derive(Default)]
struct Cursor {
    sent: BatchNumber,
    /// The last batch that it has taken, or that was lost.
    delivered: BatchNumber,
    /// The batches in between, with their sizes, and since when it has acknowledged none.
    unacknowledged: VecDeque<(BatchNumber, usize)>,
    waiting_since_ms: u64,
}

impl Cursor {
    fn deliver(&mut self, batch: BatchNumber, now_ms: u64) {
        if batch > self.delivered {
            (self.delivered, self.waiting_since_ms) = (batch, now_ms);
            self.unacknowledged.retain(|(number, _)| *number > batch);
        }
    }
}

pub(super) struct Spreader {
    pub me: PublicKey,
    /// A batch's number is this, plus the place in the pool of its first transaction. It comes from
    /// the clock, so that numbers go on rising after a restart.
    base: u64,
    last: BatchNumber,
    /// Only of linked peers, and in the second dialect only once they have said what they hold.
    cursors: BTreeMap<PublicKey, Cursor>,
    gossiped: BatchNumber,
    ahead: Vec<Bytes>,
}

impl Spreader {
    pub fn new(me: PublicKey, clock_ms: u64) -> Self {
        let base = clock_ms.saturating_mul(1 << 14).clamp(1, u64::MAX / 2);
        Self {
            me,
            base,
            last: BatchNumber(0),
            cursors: BTreeMap::new(),
            gossiped: BatchNumber(0),
            ahead: Vec::new(),
        }
    }

    /// The batch of a transaction that is about to take this place. `bytes` counts those that came
    /// with it.
    pub fn batch_for(&mut self, place: Place, bytes: &mut usize) -> Batch {
        if *bytes == 0 || *bytes >= BATCH_BYTES {
            (self.last, *bytes) = (BatchNumber(self.base + place), 0);
        }
        Batch {
            spreader: self.me,
            number: self.last,
        }
    }

    pub fn send_ahead(&mut self, transaction: Bytes) {
        self.ahead.push(transaction);
    }

    pub fn on_link(&mut self, peer: PublicKey, dialect: Option<Dialect>) {
        self.cursors.remove(&peer);
        if dialect == Some(Dialect::First) {
            self.cursors.insert(peer, Cursor::default());
        }
    }

    /// On a new link, sending goes on from the last batch that the peer has.
    pub fn on_acknowledged(&mut self, peer: PublicKey, batch: BatchNumber, now_ms: u64) {
        // Any higher number is from before a restart with a clock that has gone back.
        let batch = if batch <= self.last {
            batch
        } else {
            BatchNumber(0)
        };
        let cursor = self.cursors.entry(peer).or_insert_with(|| Cursor {
            sent: batch,
            ..Cursor::default()
        });
        cursor.deliver(batch.min(cursor.sent), now_ms);
    }

    pub fn delivered_to(&self, peer: &PublicKey) -> BatchNumber {
        self.cursors
            .get(peer)
            .map_or(BatchNumber(0), |cursor| cursor.delivered)
    }

    /// What is still in the pool of the first batch after this one.
    fn batch_after(
        &self,
        pending: &Pending,
        after: BatchNumber,
    ) -> Option<(BatchNumber, Vec<Bytes>)> {
        if after >= self.last {
            return None;
        }
        let own = pending.of_origin(Some(self.me), after.0.saturating_sub(self.base));
        let numbered =
            own.filter_map(|pooled| Some((pooled.batch?.number, pooled.transaction.bytes())));
        let mut later = numbered
            .skip_while(|(number, _)| *number <= after)
            .peekable();
        let (next, _) = *later.peek()?;
        Some((
            next,
            later
                .take_while(|(number, _)| *number == next)
                .map(|(_, bytes)| bytes.clone())
                .collect(),
        ))
    }

    /// Whether this is a batch of this node's own that a busy link has yet to bring to the peer.
    pub fn is_on_its_way(&self, context: &Context, batch: Option<Batch>, to: &PublicKey) -> bool {
        batch.is_some_and(|batch| batch.spreader == self.me && batch.number > self.delivered_to(to))
            && context.is_link_busy(to)
    }

    pub fn spread(&mut self, context: &Context, pending: &Pending, outbox: &mut Outbox) {
        if !self.ahead.is_empty() {
            let mut to = context.other_validators();
            to.retain(|key| context.peers.is_linked(key));
            outbox.push(Outgoing::Transactions {
                to,
                batch: None,
                transactions: mem::take(&mut self.ahead),
            });
        }
        // Peers that are due the same batch share one message.
        let mut due: BTreeMap<BatchNumber, (Vec<PublicKey>, Vec<Bytes>)> = BTreeMap::new();
        for peer in context.other_validators() {
            for (number, transactions) in self.take_batches_for(context, pending, &peer) {
                due.entry(number)
                    .or_insert((Vec::new(), transactions))
                    .0
                    .push(peer);
            }
        }
        // Each call of a client makes a batch. Small ones travel together, under the last one's
        // number.
        let mut merged: Vec<(BatchNumber, Vec<PublicKey>, Vec<Bytes>)> = Vec::new();
        let mut bytes = 0;
        for (number, (to, mut transactions)) in due {
            bytes += size(&transactions);
            match merged.last_mut() {
                Some(last) if last.1 == to && bytes <= BATCH_BYTES => {
                    last.0 = number;
                    last.2.append(&mut transactions);
                }
                _ => {
                    bytes = size(&transactions);
                    merged.push((number, to, transactions));
                }
            }
        }
        for (number, to, transactions) in merged {
            outbox.push(Outgoing::Transactions {
                to,
                batch: Some(number),
                transactions,
            });
        }
        let primary = context.primary();
        if primary != self.me && context.is_only_heard(&primary) {
            self.gossip_batches(pending, outbox);
        }
    }

    fn take_batches_for(
        &mut self,
        context: &Context,
        pending: &Pending,
        peer: &PublicKey,
    ) -> Vec<(BatchNumber, Vec<Bytes>)> {
        let (gauge, now_ms, lost_ms) = (
            context.peers.gauge(peer),
            context.now.steady_ms,
            context.duration_ms(Timer::BatchLost),
        );
        let mut batches = Vec::new();
        let Some(mut cursor) = self.cursors.remove(peer) else {
            return batches;
        };
        let is_acknowledging = context.peers.dialect(peer) == Some(Dialect::Second);
        if !context.is_link_busy(peer) && now_ms >= cursor.waiting_since_ms + lost_ms {
            cursor.deliver(cursor.sent, now_ms);
        }
        let waiting_ms = 2 * context.round_trip_ms(peer) + ACKNOWLEDGING_MS;
        let carried_bytes = gauge.bytes_per_s.unwrap_or(0).saturating_mul(waiting_ms) / 1_000;
        let window = if is_acknowledging {
            WINDOW_BYTES + carried_bytes as usize
        } else {
            usize::MAX
        };
        // One that is far behind gets these in pages of blocks, and its link has no room for both.
        let is_far_behind =
            |peer: &Peer| peer.height.0.saturating_add(EARLY_HEIGHTS) < context.head.height().0;
        let is_syncing =
            context.is_link_busy(peer) && context.peers.get(peer).is_some_and(is_far_behind);
        let mut bytes: usize = cursor.unacknowledged.iter().map(|(_, bytes)| bytes).sum();
        while bytes < window
            && !is_syncing
            && let Some((number, transactions)) = self.batch_after(pending, cursor.sent)
        {
            if cursor.unacknowledged.is_empty() {
                cursor.waiting_since_ms = now_ms;
            }
            bytes += size(&transactions);
            cursor.sent = number;
            cursor
                .unacknowledged
                .push_back((number, size(&transactions)));
            batches.push((number, transactions));
        }
        if !is_acknowledging {
            cursor.deliver(cursor.sent, now_ms);
        }
        self.cursors.insert(*peer, cursor);
        batches
    }

    /// The way to a primary that this node has no link to.
    fn gossip_batches(&mut self, pending: &Pending, outbox: &mut Outbox) {
        let gossiped = Some(self.gossiped);
        let own = pending.of_origin(Some(self.me), 0);
        let uncommitted =
            own.take_while(|pooled| pooled.batch.map(|batch| batch.number) <= gossiped);
        let mut bytes: usize = uncommitted
            .map(|pooled| pooled.transaction.as_bytes().len())
            .sum();
        while bytes < GOSSIP_WINDOW_BYTES
            && let Some((number, transactions)) = self.batch_after(pending, self.gossiped)
        {
            bytes += size(&transactions);
            self.gossiped = number;
            outbox.push(Outgoing::GossipedTransactions(transactions));
        }
    }
}

fn size(transactions: &[Bytes]) -> usize {
    transactions.iter().map(Bytes::len).sum()
}
