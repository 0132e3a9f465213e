//! The state tree: a binary sparse Merkle tree, copy-on-write, that proves presence and absence.
//!
//! An empty subtree hashes to zero, and a subtree with one leaf is that leaf. Only entries are ever
//! stored: a stored inner node would cost more than a signature check. To bound memory, a subtree may
//! be dropped once it is on disk, and is then rebuilt on each use.

mod page;
mod proof;
mod residence;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use page::{Entry, Page};
pub use proof::StateProof;
pub(crate) use residence::{Backing, Entries, Loader};

use crate::crypto::{Hash, merkle};

/// This node could not read its own data. It is fatal, and never a verdict on a block.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ReadError(pub String);

/// About what a node takes in memory, its page aside.
const NODE_BYTES: usize = 128;
const ABREAST: usize = 32;

type Link = Option<Arc<Node>>;

struct Node {
    hash: Hash,
    /// The last block that changed anything here, or 0 if it was read from disk.
    version: u64,
    kind: Kind,
}

enum Kind {
    Page(Page),
    Inner {
        children: [Link; 2],
        bytes: usize,
    },
    /// Only on disk.
    Dropped,
}

/// An entry to write.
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
}

fn leaf_hash(path: &Hash, value: &Hash) -> Hash {
    merkle::pair(0, path, value)
}

fn bit(path: &Hash, depth: usize) -> usize {
    usize::from(path.0[depth / 8] >> (7 - depth % 8) & 1)
}

fn hash_of(link: &Link) -> Hash {
    link.as_ref().map_or_else(Hash::default, |node| node.hash)
}

fn bytes_of(link: &Link) -> usize {
    link.as_ref().map_or(0, |node| match &node.kind {
        Kind::Page(page) => NODE_BYTES + page.bytes(),
        Kind::Inner { bytes, .. } => *bytes,
        Kind::Dropped => NODE_BYTES,
    })
}

fn inner(children: [Link; 2], version: u64) -> Link {
    let hash = merkle::inner(&hash_of(&children[0]), &hash_of(&children[1]));
    let bytes = NODE_BYTES + bytes_of(&children[0]) + bytes_of(&children[1]);
    Some(Arc::new(Node {
        hash,
        version,
        kind: Kind::Inner { children, bytes },
    }))
}

/// Parts entries that are sorted by path into those for the left child and those for the right.
fn split<'a, 'b>(sorted: &'a [Entry<'b>], depth: usize) -> [&'a [Entry<'b>]; 2] {
    sorted
        .split_at(sorted.partition_point(|(slot, _)| bit(&slot.path, depth) == 0))
        .into()
}

/// The subtree at `depth` that holds exactly these entries, which are sorted and distinct.
fn build(entries: &[Entry], depth: usize, version: u64) -> Link {
    entries.first()?;
    match Page::new(entries, depth, version) {
        Some(page) => Some(Arc::new(Node {
            hash: page::root(&page.slots, depth),
            version,
            kind: Kind::Page(page),
        })),
        None => inner(
            split(entries, depth).map(|half| build(half, depth + 1, version)),
            version,
        ),
    }
}

fn sorted(leaves: &[Leaf], version: u64) -> Vec<Entry<'_>> {
    let mut leaves: Vec<_> = leaves
        .iter()
        .map(|leaf| (page::order(&leaf.path), &leaf.value[..]))
        .collect();
    leaves.sort_unstable_by_key(|(order, _)| *order);
    leaves
        .into_iter()
        .map(|((_, path), value)| page::entry(path, value, version))
        .collect()
}

/// Immutable, and cheap to clone.
#[derive(Clone, Default)]
pub(crate) struct Tree {
    root: Link,
    backing: Option<Backing>,
}

impl Tree {
    pub fn root(&self) -> Hash {
        hash_of(&self.root)
    }

    /// Follows `path` to the page or the empty subtree where it ends, showing `pass` each sibling.
    fn descend<T>(
        &self,
        (mut link, mut depth): (&Link, usize),
        path: &Hash,
        pass: &mut impl FnMut(&Link),
        end: impl FnOnce(Option<&Page>) -> T,
    ) -> Result<T, ReadError> {
        while let Some(node) = link {
            match &node.kind {
                Kind::Page(page) => return Ok(end(Some(page))),
                Kind::Inner { children, .. } => {
                    let side = bit(path, depth);
                    pass(&children[1 - side]);
                    (link, depth) = (&children[side], depth + 1);
                }
                Kind::Dropped => {
                    return self.descend((&self.load(node, path, depth)?, depth), path, pass, end);
                }
            }
        }
        Ok(end(None))
    }

    /// Shows `read` the value at `path`, if there is one.
    pub fn get<T>(
        &self,
        path: &Hash,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<Option<T>, ReadError> {
        self.descend((&self.root, 0), path, &mut |_| {}, |page| {
            page?.get(path).map(read)
        })
    }

    /// As [`Self::get`] for each path in turn. A lookup is a chain of cache misses, so several go down
    /// abreast, and the processor waits for all of theirs at once.
    pub fn get_each(
        &self,
        paths: &[Hash],
        mut read: impl FnMut(Option<&[u8]>) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let is_inner = |node: &&Arc<Node>| matches!(node.kind, Kind::Inner { .. });
        for paths in paths.chunks(ABREAST) {
            let mut places = vec![(&self.root, 0); paths.len()];
            // Counting reads each node with no branch on what it holds, which would serialise the misses.
            while places
                .iter()
                .filter_map(|(link, _)| link.as_ref())
                .filter(is_inner)
                .count()
                > 0
            {
                for ((link, depth), path) in places.iter_mut().zip(paths) {
                    if let Some(Kind::Inner { children, .. }) = link.as_ref().map(|node| &node.kind)
                    {
                        (*link, *depth) = (&children[bit(path, *depth)], *depth + 1);
                    }
                }
            }
            for (link, _) in &places {
                if let Some(Kind::Page(page)) = link.as_ref().map(|node| &node.kind) {
                    page.touch();
                }
            }
            for (place, path) in places.into_iter().zip(paths) {
                self.descend(place, path, &mut |_| {}, |page| {
                    read(page.and_then(|page| page.get(path)))
                })??;
            }
        }
        Ok(())
    }

    /// The tree with these entries, whose paths are distinct, written by block `version`.
    pub fn update(&self, leaves: Vec<Leaf>, version: u64) -> Result<Self, ReadError> {
        let root = self.merge(&self.root, 0, &sorted(&leaves, version), version)?;
        Ok(Self {
            root,
            backing: self.backing.clone(),
        })
    }

    fn merge(
        &self,
        link: &Link,
        depth: usize,
        new: &[Entry],
        version: u64,
    ) -> Result<Link, ReadError> {
        let Some((any, _)) = new.first() else {
            return Ok(link.clone());
        };
        let Some(node) = link else {
            return Ok(build(new, depth, version));
        };
        match &node.kind {
            Kind::Page(page) => Ok(build(&page.merged(new), depth, version)),
            Kind::Inner { children, .. } => {
                let [left, right] = split(new, depth);
                let left = self.merge(&children[0], depth + 1, left, version)?;
                let right = self.merge(&children[1], depth + 1, right, version)?;
                Ok(inner([left, right], version))
            }
            Kind::Dropped => self.merge(&self.load(node, &any.path, depth)?, depth, new, version),
        }
    }
}
