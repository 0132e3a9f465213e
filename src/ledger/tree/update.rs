//! Writes and deletes entries, copying only the nodes above them.

use std::sync::Arc;

use super::{
    Kind, LEAST_ENTRIES, Leaf, Node, ReadError, Subtree, Tree, bit, build, inner_node,
    page::{self, Entry},
    page_node, prefetch, split,
};
use crate::{crypto::Hash, workers::Workers};

impl Tree {
    /// As [`Self::write`], for entries that own their values.
    pub fn update(&self, leaves: Vec<Leaf>, version: u64) -> Result<Self, ReadError> {
        self.write(leaves.iter().map(Leaf::parts), version)
    }

    /// The tree with these values, whose paths are distinct, written by block `version`.
    pub fn write<'a>(
        &self,
        values: impl Iterator<Item = (&'a Hash, &'a [u8])>,
        version: u64,
    ) -> Result<Self, ReadError> {
        let entries = page::sorted_entries(values, version, self.workers);
        Ok(Self {
            root: self.merge(&self.root, 0, &entries, version, self.workers)?,
            ..self.clone()
        })
    }

    /// The tree after block `version` has deleted whatever is at these paths. Its root and proofs
    /// are those of a tree that never held them.
    pub fn delete(&self, mut paths: Vec<Hash>, version: u64) -> Result<Self, ReadError> {
        paths.sort_unstable();
        let root = self.remove(&self.root, 0, &paths, version)?;
        let tombstones = match self.store {
            Some(_) => self.tombstones.with(paths, version),
            // Nothing is written back, so nothing would ever clear them.
            None => self.tombstones.clone(),
        };
        Ok(Self {
            root,
            tombstones,
            ..self.clone()
        })
    }

    fn merge(
        &self,
        subtree: &Subtree,
        depth: usize,
        new: &[Entry],
        version: u64,
        workers: Workers,
    ) -> Result<Subtree, ReadError> {
        let Some((first, _)) = new.first() else {
            return Ok(subtree.clone());
        };
        let Some(node) = subtree else {
            return Ok(build(new, depth, version));
        };
        match &node.kind {
            Kind::Page(page) => Ok(match page.overwritten(new, depth, version) {
                Some(page) => page_node(page, depth, version),
                None => build(&page.merged(new), depth, version),
            }),
            Kind::Inner { children, .. } => {
                prefetch(children);
                let [left, right] = split(new, depth);
                let (left, right) = workers.for_items(new.len(), LEAST_ENTRIES).both(
                    |half| self.merge(&children[0], depth + 1, left, version, half),
                    |half| self.merge(&children[1], depth + 1, right, version, half),
                );
                Ok(inner_node([left?, right?], version))
            }
            Kind::Evicted { .. } => {
                let loaded = self.load(node, &first.path, depth)?;
                self.merge(&loaded, depth, new, version, workers)
            }
        }
    }

    /// Every node that is left above one of `paths` takes `version`. That keeps it from being
    /// evicted while the disk still holds the deleted entry in its range.
    fn remove(
        &self,
        subtree: &Subtree,
        depth: usize,
        paths: &[Hash],
        version: u64,
    ) -> Result<Subtree, ReadError> {
        let (Some(node), Some(first)) = (subtree, paths.first()) else {
            return Ok(subtree.clone());
        };
        match &node.kind {
            Kind::Page(page) => {
                let rest = page.without(paths, depth);
                Ok(rest.and_then(|page| page_node(page, depth, version)))
            }
            Kind::Inner { children, .. } => {
                let (left, right) = paths.split_at(paths.partition_point(|p| bit(p, depth) == 0));
                let left = self.remove(&children[0], depth + 1, left, version)?;
                let right = self.remove(&children[1], depth + 1, right, version)?;
                match [left, right] {
                    [None, None] => Ok(None),
                    [Some(only), None] if only.is_leaf() => {
                        self.lift(&only, &with_bit(first, depth, 0), depth, version)
                    }
                    [None, Some(only)] if only.is_leaf() => {
                        self.lift(&only, &with_bit(first, depth, 1), depth, version)
                    }
                    children => Ok(inner_node(children, version)),
                }
            }
            Kind::Evicted { .. } => {
                let loaded = self.load(node, first, depth)?;
                self.remove(&loaded, depth, paths, version)
            }
        }
    }

    /// Moves a leaf that has lost its sibling up to its parent's `depth`. `path` leads to it.
    ///
    /// An evicted leaf is loaded first: at its new depth it could not be, since the disk still has
    /// the sibling in that range.
    fn lift(
        &self,
        leaf: &Arc<Node>,
        path: &Hash,
        depth: usize,
        version: u64,
    ) -> Result<Subtree, ReadError> {
        let start = (&Some(leaf.clone()), depth + 1);
        self.descend(start, path, &mut |_| {}, |page, _| {
            page_node(page?.clone(), depth, version)
        })
    }
}

/// The path that agrees with `path`, except that it leads to `side` at `depth`.
fn with_bit(path: &Hash, depth: usize, side: usize) -> Hash {
    let mut result = *path;
    if bit(path, depth) != side {
        result.0[depth / 8] ^= 0x80 >> (depth % 8);
    }
    result
}
