//! The ledger state on a simulated disk, which follows the blocks in runs and backs the cache.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::{
    chain::{Head, Height},
    crypto::Hash,
    ledger::{
        ReadError, State,
        tree::{BackingStore, Leaf, Loader, StoredEntries},
    },
};

/// A simulated ledger is small, so subtrees are evicted close to the root.
const BUCKET_DEPTH: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct Caching {
    /// State is written back after so many blocks.
    pub run_blocks: u64,
    pub budget_bytes: usize,
}

#[derive(Default)]
struct Entries {
    values: Mutex<BTreeMap<Hash, Vec<u8>>>,
    has_been_read: AtomicBool,
}

impl Entries {
    fn values(&self) -> MutexGuard<'_, BTreeMap<Hash, Vec<u8>>> {
        self.values.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl StoredEntries for Entries {
    fn scan(&self, first: &Hash, last: &Hash) -> Result<Vec<Leaf>, ReadError> {
        self.has_been_read.store(true, Relaxed);
        let values = self.values();
        let found = values.range(*first..=*last);
        Ok(found
            .map(|(path, value)| Leaf::new(*path, &value[..]))
            .collect())
    }
}

#[derive(Default)]
pub(super) struct StoredState {
    entries: Arc<Entries>,
    /// The block that it is of, or `None` while it is empty.
    height: Option<Height>,
}

impl StoredState {
    pub fn height(&self) -> Height {
        self.height.unwrap_or_default()
    }

    /// Whether an evicted subtree has ever been loaded from it.
    pub fn has_been_read(&self) -> bool {
        self.entries.has_been_read.load(Relaxed)
    }

    pub fn write_back(&mut self, head: &Head) {
        let (mut values, since) = (self.entries.values(), self.height.map(|height| height.0));
        let Ok(()) = head.state.tree.changes(since, |path, value| {
            match value {
                Some(value) => values.insert(*path, value.into()),
                None => values.remove(path),
            };
            Ok::<_, Infallible>(())
        });
        self.height = Some(head.height());
    }

    /// As a start does. `head` is that of its height, and gives all but the state.
    pub fn load(&mut self, head: &Head, budget_bytes: usize) -> Result<Head, ReadError> {
        if self.height.is_none() {
            self.write_back(head);
        }
        let mut loader = Loader::new(BackingStore {
            entries: self.entries.clone(),
            bucket_depth: BUCKET_DEPTH,
            budget_bytes,
        });
        let values = self.entries.values().clone();
        for (path, value) in values {
            loader.push(Leaf::new(path, value))?;
        }
        let tree = loader.finish()?;
        if tree.root() != head.header.state_root {
            let height = head.height();
            return Err(ReadError(format!("it is not that of block {height}")));
        }
        Ok(Head {
            state: State::new(tree)?,
            ..head.clone()
        })
    }
}
