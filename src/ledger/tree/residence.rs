//! Moves the tree between memory and disk: what to write back, what to drop, and how to load it.

use std::sync::Arc;

use super::{Kind, Leaf, Link, Node, Placed, ReadError, Tree, build, bytes_of, inner, split};
use crate::crypto::Hash;

/// The entries that a disk holds.
pub(crate) trait Entries: Send + Sync {
    /// Those with paths from `first` to `last`, both included, in order.
    fn scan(&self, first: &Hash, last: &Hash) -> Result<Vec<Leaf>, ReadError>;
}

/// Where dropped buckets are, and when to drop them.
#[derive(Clone)]
pub(crate) struct Backing {
    pub entries: Arc<dyn Entries>,
    /// From 1 to 63.
    pub bucket_depth: usize,
    /// The memory that the tree should keep within.
    pub budget_bytes: usize,
}

impl Backing {
    /// The first and last paths in the bucket of `path`.
    fn bounds(&self, path: &Hash) -> (Hash, Hash) {
        let (prefix, rest) = (u64::from_be_bytes(path.0.as_chunks().0[0]), u64::MAX >> self.bucket_depth);
        let (mut first, mut last) = ([0; 32], [0xff; 32]);
        first[..8].copy_from_slice(&(prefix & !rest).to_be_bytes());
        last[..8].copy_from_slice(&(prefix | rest).to_be_bytes());
        (Hash(first), Hash(last))
    }
}

/// A single leaf stays: it may have to rise above the buckets.
fn dropped(bucket: &Arc<Node>) -> Arc<Node> {
    match bucket.kind {
        Kind::Inner { .. } => Arc::new(Node { hash: bucket.hash, version: 0, kind: Kind::Dropped }),
        _ => bucket.clone(),
    }
}

impl Tree {
    /// Rebuilds the dropped bucket that `path` falls in.
    pub(super) fn load(&self, bucket: &Node, path: &Hash) -> Result<Link, ReadError> {
        let mismatch = || ReadError(format!("the stored state near {path} does not match its hash"));
        let backing = self.backing.as_ref().ok_or_else(mismatch)?;
        let (first, last) = backing.bounds(path);
        let leaves = backing.entries.scan(&first, &last)?;
        let leaves: Vec<Placed> = leaves.into_iter().map(|leaf| leaf.into_node(0)).collect();
        let root = build(&leaves, backing.bucket_depth, 0).filter(|root| root.hash == bucket.hash);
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
                Kind::Leaf { path, value } => visit(path, value)?,
                Kind::Inner { children, .. } => stack.extend(children.iter().rev().flatten()),
                Kind::Dropped => {}
            }
        }
        Ok(())
    }

    /// The same tree within its budget, as far as that can be had by dropping buckets that have not
    /// changed since block `written`, up to which the disk has every entry.
    pub fn shed(&self, written: u64) -> Self {
        let Some(backing) = self.backing.as_ref().filter(|b| self.resident_bytes() > b.budget_bytes) else {
            return self.clone();
        };
        // An eighth more than needed, so that it is not needed again at once.
        let mut excess = self.resident_bytes() - backing.budget_bytes / 8 * 7;
        let root = shed(&self.root, backing.bucket_depth, written, &mut excess);
        Self { root, backing: self.backing.clone() }
    }
}

fn shed(link: &Link, levels: usize, written: u64, excess: &mut usize) -> Link {
    let node = link.as_ref()?;
    match &node.kind {
        Kind::Inner { children, bytes } if *excess > 0 && levels > 0 => {
            let children = children.each_ref().map(|child| shed(child, levels - 1, written, excess));
            let left = super::NODE_BYTES + bytes_of(&children[0]) + bytes_of(&children[1]);
            if left == *bytes {
                return link.clone();
            }
            let kind = Kind::Inner { children, bytes: left };
            Some(Arc::new(Node { hash: node.hash, version: node.version, kind }))
        }
        Kind::Inner { bytes, .. } if *excess > 0 && node.version <= written => {
            *excess = excess.saturating_sub(bytes - super::NODE_BYTES);
            Some(dropped(node))
        }
        _ => link.clone(),
    }
}

/// Rebuilds a tree from one ordered scan of its entries, within the budget.
pub(crate) struct Loader {
    backing: Backing,
    leaves: Vec<Placed>,
    buckets: Vec<Placed>,
    bytes: usize,
}

impl Loader {
    pub fn new(backing: Backing) -> Self {
        Self { backing, leaves: Vec::new(), buckets: Vec::new(), bytes: 0 }
    }

    /// Takes the next entry, whose path is above all before it.
    pub fn push(&mut self, leaf: Leaf) {
        if (self.leaves.first()).is_some_and(|(path, _)| leaf.path > self.backing.bounds(path).1) {
            self.close_bucket();
        }
        self.leaves.push(leaf.into_node(0));
    }

    fn close_bucket(&mut self) {
        let link = build(&self.leaves, self.backing.bucket_depth, 0);
        self.bytes += bytes_of(&link);
        if let (Some(bucket), Some((path, _))) = (link, self.leaves.first()) {
            let fits = self.bytes <= self.backing.budget_bytes / 8 * 7;
            self.buckets.push((*path, if fits { bucket } else { dropped(&bucket) }));
        }
        self.leaves.clear();
    }

    pub fn finish(mut self) -> Tree {
        self.close_bucket();
        let root = join(&self.buckets, 0, self.backing.bucket_depth);
        Tree { root, backing: Some(self.backing) }
    }
}

/// The tree above the buckets.
fn join(buckets: &[Placed], depth: usize, bucket_depth: usize) -> Link {
    match buckets {
        [] => None,
        [(_, only)] if depth == bucket_depth || matches!(only.kind, Kind::Leaf { .. }) => Some(only.clone()),
        _ => {
            let (left, right) = split(buckets, depth);
            inner([left, right].map(|half| join(half, depth + 1, bucket_depth)), 0)
        }
    }
}
