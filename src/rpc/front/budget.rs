//! The memory that requests and replies may take, over all connections together.

use std::sync::{
    Arc, Mutex, PoisonError,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::clients::Admission;
use crate::api::MAX_REQUEST_BYTES;

/// What each connection may hold outside the budget, so that small calls are still served while
/// large ones have used it up.
const FREE_BYTES: usize = 64 << 10;
/// A connection reads one message at a time, and this much of it is not counted, so that even a
/// connection with no room left can learn which call it is refusing.
const UNCOUNTED_UPLOAD_BYTES: usize = 4 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "this node has no memory left for your requests and replies (rpc.memory_mb): read the replies \
     that wait, ask for less, or try again shortly"
)]
pub(crate) struct Exhausted;

/// What one connection holds, and the counts that it shares with others.
pub(super) struct Account {
    held: Mutex<usize>,
    /// What is left of the server's budget.
    left: Arc<AtomicUsize>,
    /// What all of the client's connections have taken from it.
    taken: Arc<AtomicUsize>,
}

impl Account {
    pub fn new(left: Arc<AtomicUsize>, taken: Arc<AtomicUsize>) -> Self {
        Self {
            held: Mutex::new(0),
            left,
            taken,
        }
    }

    /// A client must leave as much as it holds. So one gets half of the budget at most, and a few
    /// that hoard cannot keep out one that asks for less.
    fn exchange(&self, old: usize, new: usize) -> Result<(), Exhausted> {
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        let total = *held - old + new;
        let [before, after] = [*held, total].map(|bytes| bytes.saturating_sub(FREE_BYTES));
        if after > before {
            let more = after - before;
            let taken = self.taken.load(Relaxed) + more;
            let take = |left: usize| left.checked_sub(more).filter(|left| *left >= taken);
            let result = self.left.fetch_update(Relaxed, Relaxed, take);
            result.map_err(|_| Exhausted)?;
            self.taken.fetch_add(more, Relaxed);
        } else if after < before {
            self.taken.fetch_sub(before - after, Relaxed);
            self.left.fetch_add(before - after, Relaxed);
        }
        *held = total;
        Ok(())
    }
}

/// Memory that is counted until this is dropped. It keeps its connection's place, so that closing
/// and connecting again gains nothing.
pub(crate) struct Charge {
    admission: Arc<Admission>,
    bytes: usize,
}

impl Charge {
    pub(super) fn new(admission: &Arc<Admission>) -> Self {
        Self {
            admission: admission.clone(),
            bytes: 0,
        }
    }

    /// A refusal leaves it as it was.
    pub(super) fn resize(&mut self, bytes: usize) -> Result<(), Exhausted> {
        self.admission.memory.exchange(self.bytes, bytes)?;
        self.bytes = bytes;
        Ok(())
    }

    pub(super) fn grow(&mut self, bytes: usize) -> Result<(), Exhausted> {
        self.resize(self.bytes + bytes)
    }

    pub(super) fn shrink_to(&mut self, bytes: usize) {
        // Giving back is never refused.
        let _ = self.resize(bytes.min(self.bytes));
    }

    /// Takes over another charge of the same connection.
    pub(super) fn absorb(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum UploadError {
    #[error("the request is over the limit of {MAX_REQUEST_BYTES} bytes: split it")]
    TooLarge,
    #[error(transparent)]
    Exhausted(#[from] Exhausted),
}

/// A message that is being received. It is charged as it arrives, and not by the length that it
/// announces, which would cost its sender nothing.
pub(super) struct Upload {
    pub bytes: Vec<u8>,
    pub charge: Charge,
}

impl Upload {
    pub fn new(admission: &Arc<Admission>) -> Self {
        Self {
            bytes: Vec::new(),
            charge: Charge::new(admission),
        }
    }

    pub fn push(&mut self, part: &[u8]) -> Result<(), UploadError> {
        let needed = self.bytes.len() + part.len();
        if needed > MAX_REQUEST_BYTES {
            return Err(UploadError::TooLarge);
        }
        if needed > self.bytes.capacity() {
            let capacity = (2 * self.bytes.capacity()).clamp(needed, MAX_REQUEST_BYTES);
            self.charge
                .resize(capacity.saturating_sub(UNCOUNTED_UPLOAD_BYTES))?;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(part);
        Ok(())
    }
}
