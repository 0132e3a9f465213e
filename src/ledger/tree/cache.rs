//! Keeps the tree within its memory budget: evicts subtrees that are on disk, and loads them again.

use std::sync::Arc;

use super::{
    Kind, Leaf, NODE_BYTES, Node, ReadError, Subtree, Tree, bit, build, bytes_of,
    page::{MAX_ENTRIES, sorted_entries},
};
use crate::crypto::Hash;

/// The entries that a disk holds.
pub(crate) trait StoredEntries: Send + Sync {
    /// Those with paths from `first` to `last`, both included, in order.
    fn scan(&self, first: &Hash, last: &Hash) -> Result<Vec<Leaf>, ReadError>;
}

/// Where evicted subtrees are, and when to evict them.
#[derive(Clone)]
pub(crate) struct BackingStore {
    pub entries: Arc<dyn StoredEntries>,
    /// What is evicted is a page, or a small subtree at this depth or below. It is from 1 to 63.
    pub bucket_depth: usize,
    /// The memory that the tree should keep within.
    pub budget_bytes: usize,
}

/// The first and last paths in the subtree at `depth` that holds `path`.
fn bounds(path: &Hash, depth: usize) -> (Hash, Hash) {
    let (mut first, mut last) = (*path, *path);
    for index in 0..32 {
        let fixed_bits = depth.saturating_sub(8 * index).min(8);
        let free = (0xff_u16 >> fixed_bits) as u8;
        first.0[index] &= !free;
        last.0[index] |= free;
    }
    (first, last)
}

impl Tree {
    /// Rebuilds the evicted subtree at `depth` that `path` falls in.
    pub(super) fn load(
        &self,
        evicted: &Node,
        path: &Hash,
        depth: usize,
    ) -> Result<Subtree, ReadError> {
        let mismatch = || {
            ReadError(format!(
                "the stored state near {path} does not match its hash"
            ))
        };
        let store = self.store.as_ref().ok_or_else(mismatch)?;
        let (first, last) = bounds(path, depth);
        let leaves = store.entries.scan(&first, &last)?;
        let entries = sorted_entries(leaves.iter().map(Leaf::parts), 0, self.workers);
        match build(&entries, depth, 0) {
            Some(node) if node.hash == evicted.hash => Ok(Some(node)),
            _ => Err(mismatch()),
        }
    }

    pub fn resident_bytes(&self) -> usize {
        bytes_of(&self.root)
    }

    /// The same tree, given that the disk has every change up to block `written`. It forgets the
    /// deletions up to there, and evicts what has not changed since until it is within its budget.
    pub fn evict(&self, written: u64) -> Self {
        self.evict_except(written, None)
    }

    /// As [`Self::evict`], but the subtree that holds `pinned` stays in memory.
    pub(super) fn evict_except(&self, written: u64, pinned: Option<&Hash>) -> Self {
        let mut tree = self.clone();
        tree.tombstones = self.tombstones.after(written);
        if let Some(store) = &self.store
            && self.resident_bytes() > store.budget_bytes
        {
            let entries = self.root.as_ref().map_or(0, |root| root.entries());
            let mut eviction = Eviction {
                bucket_depth: store.bucket_depth,
                most_entries: MAX_ENTRIES.max((2 * entries) >> store.bucket_depth),
                written,
                // An eighth more than needed, so that it is not needed again at once.
                excess_bytes: self.resident_bytes() - store.budget_bytes / 8 * 7,
            };
            tree.root = eviction.visit(&self.root, 0, pinned);
        }
        tree
    }
}

/// One pass over the tree, which evicts from the left until no excess remains.
struct Eviction {
    bucket_depth: usize,
    /// Twice what a bucket holds on average. Senders can choose paths that crowd one bucket, and
    /// each read of an evicted subtree rebuilds all of it, so a larger one is evicted in parts.
    most_entries: usize,
    written: u64,
    excess_bytes: usize,
}

impl Eviction {
    /// `pinned` is a path in this subtree that must stay in memory.
    fn visit(&mut self, subtree: &Subtree, depth: usize, pinned: Option<&Hash>) -> Subtree {
        let node = subtree.as_ref()?;
        if self.excess_bytes == 0 {
            return subtree.clone();
        }
        match &node.kind {
            Kind::Evicted { .. } => subtree.clone(),
            Kind::Inner {
                children,
                bytes,
                entries,
            } if depth < self.bucket_depth || *entries > self.most_entries => {
                let children = [0, 1].map(|side| {
                    let pinned = pinned.filter(|path| bit(path, depth) == side);
                    self.visit(&children[side], depth + 1, pinned)
                });
                let remaining = NODE_BYTES + bytes_of(&children[0]) + bytes_of(&children[1]);
                if remaining == *bytes {
                    return subtree.clone();
                }
                Some(Arc::new(Node {
                    hash: node.hash,
                    version: node.version,
                    kind: Kind::Inner {
                        children,
                        bytes: remaining,
                        entries: *entries,
                    },
                }))
            }
            Kind::Page(_) | Kind::Inner { .. } => {
                if node.version > self.written || pinned.is_some() {
                    return subtree.clone();
                }
                let freed = bytes_of(subtree) - NODE_BYTES;
                self.excess_bytes = self.excess_bytes.saturating_sub(freed);
                Some(Arc::new(Node {
                    hash: node.hash,
                    version: 0,
                    kind: Kind::Evicted {
                        entries: node.entries(),
                    },
                }))
            }
        }
    }
}
