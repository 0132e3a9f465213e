//! The state tree: a binary sparse Merkle tree, copy-on-write, that proves presence and absence.
//!
//! An empty subtree hashes to zero, and a subtree with one entry is that entry's leaf. The disk
//! holds only entries, since a stored inner node would cost more than a signature check. To bound
//! memory, a subtree may be evicted once it is on disk, and is then rebuilt on each use.

mod cache;
mod loader;
mod page;
mod proof;
#[cfg(test)]
mod tests;
mod update;
mod write_back;

use std::{hint::black_box, sync::Arc};

pub(crate) use cache::{BackingStore, StoredEntries};
pub(crate) use loader::Loader;
use page::{Entry, Page};
pub use proof::StateProof;
use write_back::Tombstones;

use crate::{
    crypto::{Hash, merkle},
    workers::Workers,
};

/// This node could not read its own data. It is fatal, and never a verdict on a block.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ReadError(pub String);

/// About what a node takes in memory, its page aside.
const NODE_BYTES: usize = 128;
/// How many lookups [`Tree::get_each`] interleaves.
const INTERLEAVED_LOOKUPS: usize = 32;

/// Reading or writing fewer entries is not worth another thread.
pub(super) const LEAST_ENTRIES: usize = 256;

/// `None` is the empty subtree.
type Subtree = Option<Arc<Node>>;

struct Node {
    hash: Hash,
    /// The last block that wrote or deleted a path under this node, or 0 if it was read from disk.
    version: u64,
    kind: Kind,
}

enum Kind {
    Page(Page),
    /// Has at least two entries below it.
    Inner {
        children: [Subtree; 2],
        /// The memory that it takes, with all that is below it.
        bytes: usize,
        entries: usize,
    },
    /// Only on disk.
    Evicted {
        entries: usize,
    },
}

impl Node {
    fn entries(&self) -> usize {
        match &self.kind {
            Kind::Page(page) => page.slots.len(),
            Kind::Inner { entries, .. } | Kind::Evicted { entries } => *entries,
        }
    }

    /// Whether it has just one entry, which moves up if its sibling is deleted.
    fn is_leaf(&self) -> bool {
        self.entries() == 1
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Kind::Inner { children, .. } = &self.kind {
            prefetch(children);
        }
    }
}

/// Starts bringing both children into the CPU cache. Counting a reference is atomic, so cloning or
/// dropping them would wait for one miss after the other.
fn prefetch(children: &[Subtree; 2]) {
    for child in children.iter().flatten() {
        black_box((Arc::strong_count(child), child.entries(), child.hash.0[31]));
    }
}

/// An entry: a value and its path.
pub(crate) struct Leaf {
    path: Hash,
    value: Vec<u8>,
}

impl Leaf {
    pub fn new(path: Hash, value: impl Into<Vec<u8>>) -> Self {
        Self {
            path,
            value: value.into(),
        }
    }

    fn parts(&self) -> (&Hash, &[u8]) {
        (&self.path, &self.value)
    }
}

fn leaf_hash(path: &Hash, value: &Hash) -> Hash {
    merkle::pair(0, path, value)
}

/// Which child of a node at `depth` the path leads to: 0 for the left, 1 for the right.
fn bit(path: &Hash, depth: usize) -> usize {
    usize::from(path.0[depth / 8] >> (7 - depth % 8) & 1)
}

fn hash_of(subtree: &Subtree) -> Hash {
    subtree
        .as_ref()
        .map_or_else(Hash::default, |node| node.hash)
}

fn bytes_of(subtree: &Subtree) -> usize {
    subtree.as_ref().map_or(0, |node| match &node.kind {
        Kind::Page(page) => NODE_BYTES + page.bytes(),
        Kind::Inner { bytes, .. } => *bytes,
        Kind::Evicted { .. } => NODE_BYTES,
    })
}

fn kind_of(subtree: &Subtree) -> Option<&Kind> {
    subtree.as_ref().map(|node| &node.kind)
}

/// Divides entries that are sorted by path into those for the left child and those for the right.
fn split<'a, 'b>(sorted: &'a [Entry<'b>], depth: usize) -> [&'a [Entry<'b>]; 2] {
    let left_count = sorted.partition_point(|(slot, _)| bit(&slot.path, depth) == 0);
    sorted.split_at(left_count).into()
}

/// The subtree at `depth` that holds exactly these entries, which are sorted and distinct.
fn build(entries: &[Entry], depth: usize, version: u64) -> Subtree {
    if entries.is_empty() {
        return None;
    }
    if let Some(page) = Page::new(entries, depth, version) {
        return page_node(page, depth, version);
    }
    let children = split(entries, depth).map(|half| build(half, depth + 1, version));
    inner_node(children, version)
}

fn page_node(page: Page, depth: usize, version: u64) -> Subtree {
    Some(Arc::new(Node {
        hash: page::root(&page.slots, depth),
        version,
        kind: Kind::Page(page),
    }))
}

fn inner_node(children: [Subtree; 2], version: u64) -> Subtree {
    let hash = merkle::inner(&hash_of(&children[0]), &hash_of(&children[1]));
    let bytes = NODE_BYTES + bytes_of(&children[0]) + bytes_of(&children[1]);
    let entries = children.iter().flatten().map(|node| node.entries()).sum();
    Some(Arc::new(Node {
        hash,
        version,
        kind: Kind::Inner {
            children,
            bytes,
            entries,
        },
    }))
}

/// Immutable, and cheap to clone.
#[derive(Clone, Default)]
pub(crate) struct Tree {
    root: Subtree,
    /// `None` for a tree that lives in memory alone.
    store: Option<BackingStore>,
    tombstones: Tombstones,
    workers: Workers,
}

impl Tree {
    /// It and every tree that follows from it split large reads and writes over these.
    pub fn with_workers(self, workers: Workers) -> Self {
        Self { workers, ..self }
    }

    pub fn workers(&self) -> Workers {
        self.workers
    }

    pub fn root(&self) -> Hash {
        hash_of(&self.root)
    }

    /// Follows `path` to the page or the empty subtree where it ends. `at_end` gets that page and
    /// its depth, and `on_sibling` each sibling on the way.
    fn descend<T>(
        &self,
        (mut subtree, mut depth): (&Subtree, usize),
        path: &Hash,
        on_sibling: &mut impl FnMut(&Subtree),
        at_end: impl FnOnce(Option<&Page>, usize) -> T,
    ) -> Result<T, ReadError> {
        while let Some(node) = subtree {
            match &node.kind {
                Kind::Page(page) => return Ok(at_end(Some(page), depth)),
                Kind::Inner { children, .. } => {
                    let side = bit(path, depth);
                    on_sibling(&children[1 - side]);
                    (subtree, depth) = (&children[side], depth + 1);
                }
                Kind::Evicted { .. } => {
                    let loaded = self.load(node, path, depth)?;
                    return self.descend((&loaded, depth), path, on_sibling, at_end);
                }
            }
        }
        Ok(at_end(None, depth))
    }

    /// Calls `read` with the value at `path`, if there is one.
    pub fn get<T>(
        &self,
        path: &Hash,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<Option<T>, ReadError> {
        self.descend((&self.root, 0), path, &mut |_| {}, |page, _| {
            page?.get(path).map(read)
        })
    }

    /// As [`Self::get`] for each path in turn. A lookup is a chain of CPU cache misses, so several
    /// are interleaved, and the processor waits for all of their misses at once.
    pub fn get_each(
        &self,
        paths: &[Hash],
        mut read: impl FnMut(Option<&[u8]>) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        for paths in paths.chunks(INTERLEAVED_LOOKUPS) {
            let mut cursors = vec![(&self.root, 0); paths.len()];
            while count_inner_nodes(&cursors) > 0 {
                for ((subtree, depth), path) in cursors.iter_mut().zip(paths) {
                    if let Some(Kind::Inner { children, .. }) = kind_of(subtree) {
                        (*subtree, *depth) = (&children[bit(path, *depth)], *depth + 1);
                    }
                }
            }
            for (subtree, _) in &cursors {
                if let Some(Kind::Page(page)) = kind_of(subtree) {
                    page.prefetch();
                }
            }
            for (cursor, path) in cursors.into_iter().zip(paths) {
                self.descend(cursor, path, &mut |_| {}, |page, _| {
                    read(page.and_then(|page| page.get(path)))
                })??;
            }
        }
        Ok(())
    }
}

/// Counting reads every node with no branch on what it holds. Stopping at the first inner node
/// would make each cache miss wait for the one before.
fn count_inner_nodes(cursors: &[(&Subtree, usize)]) -> usize {
    cursors
        .iter()
        .filter_map(|(subtree, _)| subtree.as_ref())
        .filter(|node| matches!(node.kind, Kind::Inner { .. }))
        .count()
}
