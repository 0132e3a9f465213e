//! What is kept for each admitted peer: its link, and its limits.

use std::{
    cell::{Cell, RefCell},
    num::NonZeroU32,
    rc::Rc,
    sync::Arc,
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::sync::Semaphore;

use super::{
    Contact, Permit,
    link::Link,
    wire::{BATCH_BYTES, Frame, MAX_FRAME_BYTES},
};
use crate::replica::Lane;

/// Per peer and lane: what may wait to be handled, beyond which reading pauses.
const WINDOW_BYTES: usize = 6 << 20;
/// A frame costs this on top of its size, so that small ones are limited too.
const FRAME_BYTES: usize = 16 << 10;
/// Per peer and second.
const TRUSTED_MIB: u32 = 128;
const OTHER_MIB: u32 = 8;
const GOSSIP_MIB: u32 = 16;
const SIGNALS: NonZeroU32 = NonZeroU32::new(16_384).unwrap();

const _: () = assert!(
    MAX_FRAME_BYTES + FRAME_BYTES <= WINDOW_BYTES && WINDOW_BYTES <= (OTHER_MIB as usize) << 20
);

/// Counts in KiB.
fn limiter(mib_per_second: u32) -> DefaultDirectRateLimiter {
    RateLimiter::direct(Quota::per_second(
        NonZeroU32::new(mib_per_second << 10).unwrap_or(NonZeroU32::MIN),
    ))
}

fn kib(bytes: usize) -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add(((bytes + FRAME_BYTES) >> 10) as u32)
}

pub(super) struct Peer {
    pub contact: RefCell<Contact>,
    /// Present while the link is up.
    pub link: RefCell<Option<Rc<Link>>>,
    windows: [Arc<Semaphore>; 3],
    rates: [DefaultDirectRateLimiter; 2],
    gossip_rate: DefaultDirectRateLimiter,
    signal_rate: DefaultDirectRateLimiter,
    /// The highest sequence number heard from it.
    heard: Cell<Option<u64>>,
}

impl Peer {
    pub fn new(contact: Contact) -> Self {
        Self {
            contact: contact.into(),
            link: RefCell::default(),
            windows: Lane::ALL.map(|_| Arc::new(Semaphore::new(WINDOW_BYTES))),
            rates: [OTHER_MIB, TRUSTED_MIB].map(limiter),
            gossip_rate: limiter(GOSSIP_MIB),
            signal_rate: RateLimiter::direct(Quota::per_second(SIGNALS)),
            heard: Cell::default(),
        }
    }

    pub async fn signal_allowance(&self) {
        self.signal_rate.until_ready().await;
    }

    /// Waits until a frame of this size, at most [`MAX_FRAME_BYTES`], may be read.
    pub async fn allowance(&self, lane: Lane, bytes: usize) -> Option<Permit> {
        let rate = &self.rates[usize::from(self.contact.borrow().is_trusted)];
        rate.until_n_ready(kib(bytes)).await.ok()?;
        self.windows[lane as usize]
            .clone()
            .acquire_many_owned((bytes + FRAME_BYTES) as u32)
            .await
            .ok()
    }

    /// Gossip cannot be paused, so what is over the limits is dropped.
    pub fn may_gossip(&self, bytes: usize) -> bool {
        let is_trusted = self.contact.borrow().is_trusted;
        let rate = if is_trusted {
            &self.gossip_rate
        } else {
            &self.rates[0]
        };
        (is_trusted || bytes <= BATCH_BYTES + FRAME_BYTES)
            && matches!(rate.check_n(kib(bytes)), Ok(Ok(())))
    }

    pub fn gossip_allowance(&self, lane: Lane, bytes: usize) -> Option<Permit> {
        self.windows[lane as usize]
            .clone()
            .try_acquire_many_owned((bytes + FRAME_BYTES) as u32)
            .ok()
    }

    /// For a new link: the peer numbers its frames from its clock, which may have gone back.
    pub fn forget_sequence(&self) {
        self.heard.set(None);
    }

    /// Notes a frame, and says whether it is the latest of its author. An echo must not revive a
    /// dead peer.
    pub fn hear(&self, frame: &Frame) -> bool {
        let is_latest = self.heard.get().is_none_or(|last| frame.sequence > last);
        if is_latest {
            self.heard.set(Some(frame.sequence));
        }
        is_latest
    }
}
