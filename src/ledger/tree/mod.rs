//! The state tree: a binary sparse Merkle tree, copy-on-write, that proves presence and absence.
//!
//! An empty subtree hashes to zero, and a subtree with one leaf is that leaf. Only entries are ever
//! stored: a stored inner node would cost more than a signature check. To bound memory, a *bucket*
//! (a subtree at a fixed depth) may be dropped once it is on disk, and is then rebuilt on each use.

mod proof;
mod residence;
#[cfg(test)]
mod tests;

use std::{hint::black_box, sync::Arc};

pub use proof::StateProof;
pub(crate) use residence::{Backing, Entries, Loader};

use crate::crypto::{Hash, merkle};

/// This node could not read its own data. It is fatal, and never a verdict on a block.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ReadError(pub String);

/// About what a node takes in memory, its value aside.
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
    Leaf {
        path: Hash,
        value: Box<[u8]>,
    },
    Inner {
        children: [Link; 2],
        bytes: usize,
    },
    /// A bucket that is only on disk.
    Dropped,
}

/// An entry to write.
pub(crate) struct Leaf {
    path: Hash,
    value: Box<[u8]>,
}

impl Leaf {
    pub fn new(path: Hash, value: impl AsRef<[u8]>) -> Self {
        Self { path, value: value.as_ref().into() }
    }

    fn into_node(self, version: u64) -> Placed {
        let Self { path, value } = self;
        let hash = leaf_hash(&path, &Hash::of(&[&value]));
        (path, Arc::new(Node { hash, version, kind: Kind::Leaf { path, value } }))
    }
}

/// A subtree, with the path of any leaf in it.
type Placed = (Hash, Arc<Node>);

fn leaf_hash(path: &Hash, value: &Hash) -> Hash {
    Hash::of(&[&[0], &path.0, &value.0])
}

fn bit(path: &Hash, depth: usize) -> usize {
    usize::from(path.0[depth / 8] >> (7 - depth % 8) & 1)
}

fn hash_of(link: &Link) -> Hash {
    link.as_ref().map_or_else(Hash::default, |node| node.hash)
}

fn bytes_of(link: &Link) -> usize {
    link.as_ref().map_or(0, |node| match &node.kind {
        Kind::Leaf { value, .. } => NODE_BYTES + value.len(),
        Kind::Inner { bytes, .. } => *bytes,
        Kind::Dropped => NODE_BYTES,
    })
}

fn inner(children: [Link; 2], version: u64) -> Link {
    let hash = merkle::inner(&hash_of(&children[0]), &hash_of(&children[1]));
    let bytes = NODE_BYTES + bytes_of(&children[0]) + bytes_of(&children[1]);
    Some(Arc::new(Node { hash, version, kind: Kind::Inner { children, bytes } }))
}

/// Parts subtrees that are sorted by path into those for the left child and those for the right.
fn split(sorted: &[Placed], depth: usize) -> (&[Placed], &[Placed]) {
    sorted.split_at(sorted.partition_point(|(path, _)| bit(path, depth) == 0))
}

/// The subtree at `depth` that holds exactly these leaves, which are sorted and distinct.
fn build(leaves: &[Placed], depth: usize, version: u64) -> Link {
    match leaves {
        [] => None,
        [(_, only)] => Some(only.clone()),
        _ => {
            let (left, right) = split(leaves, depth);
            inner([left, right].map(|half| build(half, depth + 1, version)), version)
        }
    }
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

    /// Follows `path` to the leaf or the empty subtree where it ends, showing `pass` each sibling.
    fn descend<T>(
        &self,
        mut link: &Link,
        mut depth: usize,
        path: &Hash,
        pass: &mut impl FnMut(&Link),
        end: impl FnOnce(Option<(&Hash, &[u8])>) -> T,
    ) -> Result<T, ReadError> {
        while let Some(node) = link {
            match &node.kind {
                Kind::Leaf { path, value } => return Ok(end(Some((path, value)))),
                Kind::Inner { children, .. } => {
                    let side = bit(path, depth);
                    pass(&children[1 - side]);
                    (link, depth) = (&children[side], depth + 1);
                }
                Kind::Dropped => return self.descend(&self.load(node, path)?, depth, path, pass, end),
            }
        }
        Ok(end(None))
    }

    /// Shows `read` the value at `path`, if there is one.
    pub fn get<T>(&self, path: &Hash, read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>, ReadError> {
        self.descend(&self.root, 0, path, &mut |_| {}, |leaf| {
            leaf.filter(|(found, _)| *found == path).map(|(_, value)| read(value))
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
            while places.iter().filter_map(|(link, _)| link.as_ref()).filter(is_inner).count() > 0 {
                for ((link, depth), path) in places.iter_mut().zip(paths) {
                    if let Some(Kind::Inner { children, .. }) = link.as_ref().map(|node| &node.kind) {
                        (*link, *depth) = (&children[bit(path, *depth)], *depth + 1);
                    }
                }
            }
            let ends = |node: &Arc<Node>| match &node.kind {
                Kind::Leaf { value, .. } => value.first().zip(value.last()).map(|(a, b)| a ^ b),
                _ => None,
            };
            black_box(places.iter().filter_map(|(link, _)| ends(link.as_ref()?)).fold(0, |a, b| a ^ b));
            for ((link, depth), path) in places.into_iter().zip(paths) {
                self.descend(link, depth, path, &mut |_| {}, |leaf| {
                    read(leaf.filter(|(found, _)| *found == path).map(|(_, value)| value))
                })??;
            }
        }
        Ok(())
    }

    /// The tree with these entries, whose paths are distinct, written by block `version`.
    pub fn update(&self, leaves: Vec<Leaf>, version: u64) -> Result<Self, ReadError> {
        let mut leaves: Vec<Placed> = leaves.into_iter().map(|l| l.into_node(version)).collect();
        leaves.sort_unstable_by_key(|(path, _)| (u64::from_be_bytes(path.0.as_chunks().0[0]), *path));
        let root = self.merge(&self.root, 0, &leaves, version)?;
        Ok(Self { root, backing: self.backing.clone() })
    }

    fn merge(&self, link: &Link, depth: usize, new: &[Placed], version: u64) -> Result<Link, ReadError> {
        let Some((any_path, _)) = new.first() else { return Ok(link.clone()) };
        let Some(node) = link else { return Ok(build(new, depth, version)) };
        match &node.kind {
            Kind::Leaf { path, .. } => Ok(match new.binary_search_by_key(path, |leaf| leaf.0) {
                Ok(_) => build(new, depth, version),
                Err(at) => {
                    let all = [&new[..at], &[(*path, node.clone())], &new[at..]].concat();
                    build(&all, depth, version)
                }
            }),
            Kind::Inner { children, .. } => {
                let (left, right) = split(new, depth);
                let left = self.merge(&children[0], depth + 1, left, version)?;
                let right = self.merge(&children[1], depth + 1, right, version)?;
                Ok(inner([left, right], version))
            }
            Kind::Dropped => self.merge(&self.load(node, any_path)?, depth, new, version),
        }
    }
}
