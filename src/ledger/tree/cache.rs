//! Moves the tree between memory and disk: what to write back, what to drop, and how to load it.

use std::{mem, sync::Arc};

use super::{Kind, Leaf, Link, NODE_BYTES, Node, ReadError, Tree, bit, build, bytes_of, sorted};
use crate::crypto::Hash;

/// The entries that a loader holds before it adds them to the tree.
const LOADER_BATCH: usize = 1_024;

/// The entries that a disk holds.
pub(crate) trait Entries: Send + Sync {
    /// Those with paths from `first` to `last`, both included, in order.
    fn scan(&self, first: &Hash, last: &Hash) -> Result<Vec<Leaf>, ReadError>;
}

/// Where dropped subtrees are, and when to drop them.
#[derive(Clone)]
pub(crate) struct Backing {
    pub entries: Arc<dyn Entries>,
    /// What is dropped is a page, or a whole subtree at this depth, from 1 to 63.
    pub bucket_depth: usize,
    /// The memory that the tree should keep within.
    pub budget_bytes: usize,
}

/// The first and last paths in the subtree at `depth` that holds `path`.
fn bounds(path: &Hash, depth: usize) -> (Hash, Hash) {
    let (prefix, rest) = (
        u64::from_be_bytes(path.0.as_chunks().0[0]),
        u64::MAX >> depth,
    );
    let (mut first, mut last) = ([0; 32], [0xff; 32]);
    first[..8].copy_from_slice(&(prefix & !rest).to_be_bytes());
    last[..8].copy_from_slice(&(prefix | rest).to_be_bytes());
    (Hash(first), Hash(last))
}

impl Tree {
    /// Rebuilds the dropped subtree at `depth` that `path` falls in.
    pub(super) fn load(
        &self,
        dropped: &Node,
        path: &Hash,
        depth: usize,
    ) -> Result<Link, ReadError> {
        let mismatch = || {
            ReadError(format!(
                "the stored state near {path} does not match its hash"
            ))
        };
        let (first, last) = bounds(path, depth);
        let leaves = self
            .backing
            .as_ref()
            .ok_or_else(mismatch)?
            .entries
            .scan(&first, &last)?;
        let root = build(&sorted(&leaves, 0), depth, 0).filter(|root| root.hash == dropped.hash);
        root.map(Some).ok_or_else(mismatch)
    }

    pub fn resident_bytes(&self) -> usize {
        bytes_of(&self.root)
    }

    /// Shows `visit` each entry written after block `since` (every one in memory, for `None`), by path.
    pub fn changes<E>(
        &self,
        since: Option<u64>,
        mut visit: impl FnMut(&Hash, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut stack: Vec<&Arc<Node>> = self.root.iter().collect();
        while let Some(node) = stack.pop() {
            match &node.kind {
                _ if Some(node.version) <= since => {}
                Kind::Page(page) => (page.slots.iter().enumerate())
                    .filter(|(_, slot)| Some(slot.version) > since)
                    .try_for_each(|(index, slot)| visit(&slot.path, page.value(index)))?,
                Kind::Inner { children, .. } => stack.extend(children.iter().rev().flatten()),
                Kind::Dropped => {}
            }
        }
        Ok(())
    }

    /// The same tree within its budget, as far as that can be had by dropping what has not changed since
    /// block `written`, up to which the disk has every entry.
    pub fn shed(&self, written: u64) -> Self {
        self.shed_sparing(written, None)
    }

    fn shed_sparing(&self, written: u64, spared: Option<&Hash>) -> Self {
        let Some(backing) = self
            .backing
            .as_ref()
            .filter(|b| self.resident_bytes() > b.budget_bytes)
        else {
            return self.clone();
        };
        // An eighth more than needed, so that it is not needed again at once.
        let excess = self.resident_bytes() - backing.budget_bytes / 8 * 7;
        let mut shedding = Shedding {
            bucket_depth: backing.bucket_depth,
            written,
            excess,
        };
        Self {
            root: shedding.visit(&self.root, 0, spared),
            backing: self.backing.clone(),
        }
    }
}

struct Shedding {
    bucket_depth: usize,
    written: u64,
    excess: usize,
}

impl Shedding {
    /// `spared` is a path in this subtree that must stay in memory.
    fn visit(&mut self, link: &Link, depth: usize, spared: Option<&Hash>) -> Link {
        let node = link.as_ref()?;
        match &node.kind {
            Kind::Dropped => link.clone(),
            _ if self.excess == 0 => link.clone(),
            Kind::Inner { children, bytes } if depth < self.bucket_depth => {
                let children = [0, 1].map(|side| {
                    self.visit(
                        &children[side],
                        depth + 1,
                        spared.filter(|p| bit(p, depth) == side),
                    )
                });
                let left = NODE_BYTES + bytes_of(&children[0]) + bytes_of(&children[1]);
                if left == *bytes {
                    return link.clone();
                }
                let kind = Kind::Inner {
                    children,
                    bytes: left,
                };
                Some(Arc::new(Node {
                    hash: node.hash,
                    version: node.version,
                    kind,
                }))
            }
            _ if node.version <= self.written && spared.is_none() => {
                self.excess = self.excess.saturating_sub(bytes_of(link) - NODE_BYTES);
                Some(Arc::new(Node {
                    hash: node.hash,
                    version: 0,
                    kind: Kind::Dropped,
                }))
            }
            _ => link.clone(),
        }
    }
}

/// Rebuilds a tree from one ordered scan of its entries, within the budget.
pub(crate) struct Loader {
    tree: Tree,
    leaves: Vec<Leaf>,
    /// What the last shedding could not get rid of. It is not tried again for every batch.
    floor_bytes: usize,
}

impl Loader {
    pub fn new(backing: Backing) -> Self {
        Self {
            tree: Tree {
                root: None,
                backing: Some(backing),
            },
            leaves: Vec::new(),
            floor_bytes: 0,
        }
    }

    /// Takes the next entry, whose path is above all before it.
    pub fn push(&mut self, leaf: Leaf) -> Result<(), ReadError> {
        let last = leaf.path;
        self.leaves.push(leaf);
        if self.leaves.len() == LOADER_BATCH {
            self.tree = self.tree.update(mem::take(&mut self.leaves), 0)?;
            if self.tree.resident_bytes() > self.floor_bytes / 8 * 9 {
                // The disk has more of the last subtree than has been read, so it could not be loaded again.
                self.tree = self.tree.shed_sparing(0, Some(&last));
                self.floor_bytes = self.tree.resident_bytes();
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Tree, ReadError> {
        Ok(self.tree.update(self.leaves, 0)?.shed(0))
    }
}
