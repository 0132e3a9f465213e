//! Rebuilds a tree from one ordered scan of its stored entries, within its memory budget.

use std::mem;

use super::{BackingStore, Leaf, ReadError, Tree};

/// The entries that a loader holds before it adds them to the tree.
const BATCH: usize = 1_024;

pub(crate) struct Loader {
    tree: Tree,
    leaves: Vec<Leaf>,
    /// What the last eviction left in memory. The next waits until the tree has grown well past it.
    floor_bytes: usize,
}

impl Loader {
    pub fn new(store: BackingStore) -> Self {
        Self {
            tree: Tree {
                store: Some(store),
                ..Tree::default()
            },
            leaves: Vec::new(),
            floor_bytes: 0,
        }
    }

    /// Takes the next entry, whose path is above all before it.
    pub fn push(&mut self, leaf: Leaf) -> Result<(), ReadError> {
        let last = leaf.path;
        self.leaves.push(leaf);
        if self.leaves.len() == BATCH {
            self.tree = self.tree.update(mem::take(&mut self.leaves), 0)?;
            if self.tree.resident_bytes() > self.floor_bytes / 8 * 9 {
                // The disk has more of the last subtree than has been read, so if that were
                // evicted it would not match its hash when loaded.
                self.tree = self.tree.evict_except(0, Some(&last));
                self.floor_bytes = self.tree.resident_bytes();
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Tree, ReadError> {
        Ok(self.tree.update(self.leaves, 0)?.evict(0))
    }
}
