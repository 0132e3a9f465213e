//! What is kept for each admitted peer: its queues, and its limits.

use std::{
    cell::{Cell, RefCell},
    num::NonZeroU32,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use bytes::Bytes;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::sync::{Semaphore, mpsc};

use super::{
    Contact, Lane, Permit, Traffic,
    wire::{BATCH_BYTES, Frame, MAX_FRAME_BYTES},
};

/// Per peer and lane: what may wait to be sent, beyond which messages are dropped; and what may wait to be
/// handled, beyond which reading pauses.
const QUEUE_BYTES: usize = 12 << 20;
const WINDOW_BYTES: usize = 6 << 20;
/// A frame costs this on top of its size, so that small ones are limited too.
const FRAME_BYTES: usize = 16 << 10;
/// Per peer and second.
const TRUSTED_MIB: u32 = 128;
const OTHER_MIB: u32 = 8;
const GOSSIP_MIB: u32 = 16;
/// A peer that has been heard within this time counts as running.
const LATELY: Duration = Duration::from_secs(3);

const _: () =
    assert!(MAX_FRAME_BYTES + FRAME_BYTES <= WINDOW_BYTES && WINDOW_BYTES <= (OTHER_MIB as usize) << 20);

/// Counts in KiB.
fn limiter(mib_per_second: u32) -> DefaultDirectRateLimiter {
    RateLimiter::direct(Quota::per_second(NonZeroU32::new(mib_per_second << 10).unwrap_or(NonZeroU32::MIN)))
}

fn kib(bytes: usize) -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add(((bytes + FRAME_BYTES) >> 10) as u32)
}

pub(super) struct Peer {
    pub contact: RefCell<Contact>,
    /// Present while the link is up.
    pub queues: RefCell<Option<[mpsc::UnboundedSender<Bytes>; 3]>>,
    pub queued_bytes: [Cell<usize>; 3],
    windows: [Arc<Semaphore>; 3],
    rates: [DefaultDirectRateLimiter; 2],
    gossip_rate: DefaultDirectRateLimiter,
    /// The highest sequence number heard from it, and when.
    heard: Cell<Option<(u64, Instant)>>,
}

impl Peer {
    pub fn new(contact: Contact) -> Self {
        Self {
            contact: contact.into(),
            queues: RefCell::default(),
            queued_bytes: Default::default(),
            windows: Lane::ALL.map(|_| Arc::new(Semaphore::new(WINDOW_BYTES))),
            rates: [OTHER_MIB, TRUSTED_MIB].map(limiter),
            gossip_rate: limiter(GOSSIP_MIB),
            heard: Cell::default(),
        }
    }

    pub fn is_linked(&self) -> bool {
        self.queues.borrow().is_some()
    }

    /// Whether it is running, as far as gossip or its link has lately shown.
    pub fn is_heard(&self) -> bool {
        self.heard.get().is_some_and(|(_, when)| when.elapsed() < LATELY)
    }

    pub fn enqueue(&self, lane: Lane, frame: &Bytes, traffic: &Traffic) {
        let Some(queues) = &*self.queues.borrow() else { return };
        let queued = &self.queued_bytes[lane as usize];
        if queued.get() + frame.len() > QUEUE_BYTES || queues[lane as usize].send(frame.clone()).is_err() {
            traffic.dropped.fetch_add(1, Relaxed);
            return;
        }
        queued.set(queued.get() + frame.len());
        traffic.messages.fetch_add(1, Relaxed);
        traffic.bytes.fetch_add(frame.len() as u64, Relaxed);
    }

    /// Waits until a frame of this size, at most [`MAX_FRAME_BYTES`], may be read.
    pub async fn allowance(&self, lane: Lane, bytes: usize) -> Option<Permit> {
        let rate = &self.rates[usize::from(self.contact.borrow().is_trusted)];
        rate.until_n_ready(kib(bytes)).await.ok()?;
        self.windows[lane as usize].clone().acquire_many_owned((bytes + FRAME_BYTES) as u32).await.ok()
    }

    /// Gossip cannot be paused, so what is over the limits is dropped.
    pub fn may_gossip(&self, bytes: usize) -> bool {
        let is_trusted = self.contact.borrow().is_trusted;
        let rate = if is_trusted { &self.gossip_rate } else { &self.rates[0] };
        (is_trusted || bytes <= BATCH_BYTES + FRAME_BYTES) && matches!(rate.check_n(kib(bytes)), Ok(Ok(())))
    }

    pub fn gossip_allowance(&self, lane: Lane, bytes: usize) -> Option<Permit> {
        self.windows[lane as usize].clone().try_acquire_many_owned((bytes + FRAME_BYTES) as u32).ok()
    }

    /// For a new link: the peer numbers its frames from its clock, which may have gone back.
    pub fn forget_sequence(&self) {
        self.heard.set(None);
    }

    /// Notes a frame, and says whether it is the latest of its author. An echo must not revive a dead peer.
    pub fn hear(&self, frame: &Frame) -> bool {
        let is_latest = self.heard.get().is_none_or(|(last, _)| frame.sequence > last);
        if is_latest {
            self.heard.set(Some((frame.sequence, Instant::now())));
        }
        is_latest
    }
}
