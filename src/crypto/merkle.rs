//! The Merkle list of RFC 6962: roots, inclusion paths, and a root that grows leaf by leaf.

use std::{convert::Infallible, ops::Range};

use super::Hash;
use crate::workers::Workers;

/// The root over fewer is not worth another thread.
const LEAST_LEAVES: usize = 256;

pub(crate) fn leaf(bytes: &[u8]) -> Hash {
    Hash::of(&[&[0], bytes])
}

pub(crate) fn inner(left: &Hash, right: &Hash) -> Hash {
    pair(1, left, right)
}

/// The digest of `tag ‖ left ‖ right`. One piece of a fixed size hashes faster than three.
pub(crate) fn pair(tag: u8, left: &Hash, right: &Hash) -> Hash {
    let mut bytes = [tag; 65];
    bytes[1..33].copy_from_slice(&left.0);
    bytes[33..].copy_from_slice(&right.0);
    Hash::of(&[&bytes])
}

/// The size of the left subtree of a tree with `size` leaves, for `size` of 2 or more.
fn left_size(size: u64) -> u64 {
    1 << (size - 1).ilog2()
}

/// The root over leaf hashes.
pub(crate) fn root(leaves: &[Hash]) -> Hash {
    root_on(Workers::default(), leaves)
}

pub(crate) fn root_on(workers: Workers, leaves: &[Hash]) -> Hash {
    match leaves {
        [] => Hash::of(&[]),
        [only] => *only,
        _ => {
            let (left, right) = leaves.split_at(left_size(leaves.len() as u64) as usize);
            let (left, right) = workers
                .for_items(leaves.len(), LEAST_LEAVES)
                .both(|half| root_on(half, left), |half| root_on(half, right));
            inner(&left, &right)
        }
    }
}

/// The ranges of leaves beside the way from leaf `index` up to the root.
fn siblings(index: u64, size: u64) -> Vec<Range<u64>> {
    let (mut range, mut siblings) = (0..size, Vec::new());
    while range.end - range.start > 1 {
        let middle = range.start + left_size(range.end - range.start);
        let (left, right) = (range.start..middle, middle..range.end);
        let sibling;
        (range, sibling) = if index < middle {
            (left, right)
        } else {
            (right, left)
        };
        siblings.push(sibling);
    }
    siblings.reverse();
    siblings
}

/// The roots of all of a list's perfect subtrees, by level, so that each path takes few hashes.
pub(crate) struct Levels(Vec<Vec<Hash>>);

impl Levels {
    pub fn new(leaves: Vec<Hash>) -> Self {
        let above = |level: &Vec<Hash>| {
            (level.len() > 1).then(|| {
                level
                    .as_chunks()
                    .0
                    .iter()
                    .map(|[left, right]| inner(left, right))
                    .collect()
            })
        };
        Self(std::iter::successors(Some(leaves), above).collect())
    }

    pub fn path(&self, index: u64) -> Vec<Hash> {
        let subtree = |last: u64, level: u32| {
            Ok::<_, Infallible>(self.0[level as usize][(last >> level) as usize])
        };
        let Ok(path) = path_with(index, self.0[0].len() as u64, subtree);
        path
    }
}

/// The inclusion path of a leaf, from the bottom up. `subtree(last, level)` is the root of the
/// `2^level` leaves that end with `last`.
pub(crate) fn path_with<E>(
    index: u64,
    size: u64,
    subtree: impl Fn(u64, u32) -> Result<Hash, E>,
) -> Result<Vec<Hash>, E> {
    let root_of = |range| Ok(Frontier::of_range(range, &subtree)?.root());
    siblings(index, size).into_iter().map(root_of).collect()
}

/// The root that `path` leads to from a leaf, unless its length or the index is impossible.
pub(crate) fn root_from_path(leaf: Hash, index: u64, size: u64, path: &[Hash]) -> Option<Hash> {
    let siblings = siblings(index, size);
    if index >= size || siblings.len() != path.len() {
        return None;
    }
    let mut hash = leaf;
    for (range, sibling) in siblings.iter().zip(path) {
        hash = if range.start > index {
            inner(&hash, sibling)
        } else {
            inner(sibling, &hash)
        };
    }
    Some(hash)
}

/// The roots of a list's perfect subtrees, largest first: all that appending needs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Frontier {
    size: u64,
    peaks: Vec<Hash>,
}

impl Frontier {
    /// Rebuilds the frontier of a subtree's leaves; `subtree` is as in [`path_with`].
    pub fn of_range<E>(
        range: Range<u64>,
        subtree: impl Fn(u64, u32) -> Result<Hash, E>,
    ) -> Result<Self, E> {
        let size = range.end - range.start;
        let (mut end, mut peaks) = (range.start, Vec::new());
        for level in (0..u64::BITS).rev().filter(|level| size >> level & 1 == 1) {
            end += 1 << level;
            peaks.push(subtree(end - 1, level)?);
        }
        Ok(Self { size, peaks })
    }

    /// Appends a leaf. Returns the roots of the perfect subtrees that end with it, by level.
    pub fn push(&mut self, leaf: Hash) -> Vec<Hash> {
        let merged = self.peaks.len() - self.size.trailing_ones() as usize;
        let (mut top, mut completed) = (leaf, vec![leaf]);
        for left in self.peaks.drain(merged..).rev() {
            top = inner(&left, &top);
            completed.push(top);
        }
        self.peaks.push(top);
        self.size += 1;
        completed
    }

    pub fn root(&self) -> Hash {
        self.peaks
            .iter()
            .rev()
            .copied()
            .reduce(|right, left| inner(&left, &right))
            .unwrap_or_else(|| root(&[]))
    }
}
