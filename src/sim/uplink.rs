//! A node's link to the world: one line of limited rate, which its peers share in turn.
//!
//! As on a real link, votes go first, and wait for at most one piece of bulk.

use std::{collections::BTreeMap, ops::Range, rc::Rc};

use super::{Id, net::Payload, speed::Speed};
use crate::{
    chain::BlockHash,
    replica::{Lane, Postage, SendQueue},
};

pub(super) const PIECE_BYTES: usize = 4 << 10;

/// A message, and how long each copy of it will fly once it has left.
pub(super) struct Parcel {
    pub payload: Rc<Payload>,
    pub delays_ms: Vec<u64>,
}

/// A piece that has gone onto the line.
pub(super) struct Departure {
    pub to: Id,
    pub lane: Lane,
    /// When its last byte leaves.
    pub at_ms: u64,
    /// How much of its message has left with it.
    pub bytes: usize,
    /// The message, if this is its last piece.
    pub parcel: Option<Parcel>,
}

#[derive(Default)]
struct Outbox {
    queue: SendQueue<Parcel>,
    /// For each lane, the message that has begun to leave, its size, and how much of it has left.
    begun: [Option<(Parcel, usize, usize)>; 3],
}

impl Outbox {
    fn bytes(&self, lane: Lane) -> usize {
        self.queue.bytes(lane)
            + self.begun[lane as usize]
                .as_ref()
                .map_or(0, |(_, size, sent)| size - sent)
    }

    /// Which bytes of the lane's message leave next, and the message if they are its last.
    fn next_piece(&mut self, lane: Lane) -> Option<(Range<usize>, Option<Parcel>)> {
        let fresh = || {
            self.queue
                .pop(lane)
                .map(|(postage, parcel)| (parcel, postage.bytes, 0))
        };
        let (parcel, size, sent) = self.begun[lane as usize].take().or_else(fresh)?;
        let piece = sent..size.min(sent + PIECE_BYTES);
        if piece.end == size {
            return Some((piece, Some(parcel)));
        }
        self.begun[lane as usize] = Some((parcel, size, piece.end));
        Some((piece, None))
    }
}

#[derive(Default)]
pub(super) struct Uplink {
    /// Only of peers for which something waits.
    outboxes: BTreeMap<Id, Outbox>,
    free_us: u64,
    last_served: Id,
}

impl Uplink {
    pub fn push(&mut self, to: Id, postage: Postage, parcel: Parcel) {
        self.outboxes
            .entry(to)
            .or_default()
            .queue
            .push(postage, parcel);
    }

    pub fn withdraw(&mut self, block: BlockHash) {
        self.outboxes
            .values_mut()
            .for_each(|outbox| outbox.queue.withdraw(block));
    }

    /// What waited for links that have closed is lost.
    pub fn retain(&mut self, is_open: impl Fn(Id) -> bool) {
        self.outboxes.retain(|to, _| is_open(*to));
    }

    pub fn backlog_bytes(&self, to: Id) -> usize {
        self.outboxes.get(&to).map_or(0, |outbox| {
            Lane::ALL.iter().map(|lane| outbox.bytes(*lane)).sum()
        })
    }

    /// When the next piece can begin to leave.
    pub fn next_ms(&self) -> u64 {
        if self.outboxes.is_empty() {
            u64::MAX
        } else {
            self.free_us / 1_000
        }
    }

    /// The next piece, if it begins to leave in this millisecond.
    pub fn depart(&mut self, now_ms: u64, speed: &Speed) -> Option<Departure> {
        if self.next_ms() > now_ms {
            return None;
        }
        self.outboxes
            .retain(|_, outbox| Lane::ALL.iter().any(|lane| outbox.bytes(*lane) > 0));
        let (later, earlier) = (self.last_served + 1.., ..=self.last_served);
        let mut in_turn = self
            .outboxes
            .range(later)
            .chain(self.outboxes.range(earlier));
        let with_vote = in_turn
            .clone()
            .find(|(_, outbox)| outbox.bytes(Lane::Consensus) > 0);
        let to = *with_vote.or_else(|| in_turn.next())?.0;
        let outbox = self.outboxes.get_mut(&to)?;
        let mut lanes = [Lane::Consensus, Lane::Sync, Lane::Transactions].into_iter();
        let (lane, (piece, parcel)) =
            lanes.find_map(|lane| Some((lane, outbox.next_piece(lane)?)))?;
        self.last_served = to;
        self.free_us = self.free_us.max(now_ms * 1_000) + speed.sending_us(piece.len());
        Some(Departure {
            to,
            lane,
            at_ms: self.free_us / 1_000,
            bytes: piece.end,
            parcel,
        })
    }
}
