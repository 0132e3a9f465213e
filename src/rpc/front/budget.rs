//! The memory that requests and replies may take, over all connections together.

use std::sync::{
    Arc, Mutex, PoisonError,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::api::MEMORY_SETTING;

/// What each connection may hold outside the budget, so that small calls are still served while
/// large ones have used it up.
const FREE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "this node has no memory left for your requests and replies ({MEMORY_SETTING}): read the \
     replies that wait, ask for less, or try again shortly"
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
    pub fn exchange(&self, old: usize, new: usize) -> Result<(), Exhausted> {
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
