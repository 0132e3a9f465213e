//! A small subtree, laid out flat. A node for every fork would cost a cache miss at each level, and
//! an allocation for each on every write.

use std::ops::Range;

use super::{LEAST_ENTRIES, bit, leaf_hash};
use crate::{
    crypto::{Hash, merkle},
    workers::Workers,
};

/// A page holds at most this many entries and, unless it has only one, this many bytes of values.
pub(super) const MAX_ENTRIES: usize = 16;
const MAX_VALUE_BYTES: usize = 4_096;

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub path: Hash,
    hash: Hash,
    /// The hash of the node at which this entry's path branches from the one before it.
    fork: Hash,
    /// The last block that wrote it, or 0 if it was read from disk.
    pub version: u64,
    /// Where its value ends in the page's `values`.
    end: usize,
}

/// An entry on its way into a page.
pub(super) type Entry<'a> = (Slot, &'a [u8]);

/// The values as entries that block `version` writes, in order of path.
pub(super) fn sorted_entries<'a>(
    values: impl Iterator<Item = (&'a Hash, &'a [u8])>,
    version: u64,
    workers: Workers,
) -> Vec<Entry<'a>> {
    let mut leaves = Vec::from_iter(values.map(|(path, value)| (sort_key(path), value)));
    leaves.sort_unstable_by_key(|(key, _)| *key);
    workers.map_parts(&leaves, LEAST_ENTRIES, &|part| {
        Vec::from_iter(
            part.iter()
                .map(|((_, path), value)| new_entry(path, value, version)),
        )
    })
}

fn new_entry<'a>(path: &Hash, value: &'a [u8], version: u64) -> Entry<'a> {
    let slot = Slot {
        path: *path,
        hash: leaf_hash(path, &Hash::of(&[value])),
        fork: Hash::default(),
        version,
        end: 0,
    };
    (slot, value)
}

fn value_bytes(entries: &[Entry]) -> usize {
    entries.iter().map(|(_, value)| value.len()).sum()
}

/// At least one entry, in order of path.
#[derive(Clone)]
pub(super) struct Page {
    pub slots: Box<[Slot]>,
    values: Box<[u8]>,
}

impl Page {
    /// The page at `depth`, if the entries fit one. Only the forks above an entry that `version`
    /// wrote are hashed again, since the others are still right.
    pub fn new(entries: &[Entry], depth: usize, version: u64) -> Option<Self> {
        if entries.len() > MAX_ENTRIES {
            return None;
        }
        let bytes = value_bytes(entries);
        if bytes > MAX_VALUE_BYTES && entries.len() > 1 {
            return None;
        }
        let mut page = Self::pack(entries, bytes);
        rehash_forks(&mut page.slots, depth, &|slot| slot.version == version);
        Some(page)
    }

    /// This page, which is at `depth`, less the entries at these sorted paths. `None` if nothing
    /// is left.
    pub fn without(&self, paths: &[Hash], depth: usize) -> Option<Self> {
        let mut kept = Vec::with_capacity(self.slots.len());
        for (index, slot) in self.slots.iter().enumerate() {
            if paths.binary_search(&slot.path).is_err() {
                kept.push((*slot, self.value(index)));
            }
        }
        if kept.is_empty() {
            return None;
        }
        let mut page = Self::pack(&kept, value_bytes(&kept));
        // No slot shows where an entry was, so any fork may be stale.
        rehash_forks(&mut page.slots, depth, &|_| true);
        Some(page)
    }

    /// Lays the entries out, leaving their forks as they were.
    fn pack(entries: &[Entry], value_bytes: usize) -> Self {
        let mut values = Vec::with_capacity(value_bytes);
        let place = |(slot, value): &Entry| {
            values.extend_from_slice(value);
            Slot {
                end: values.len(),
                ..*slot
            }
        };
        let slots = entries.iter().map(place).collect();
        Self {
            slots,
            values: values.into(),
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.slots) + self.values.len()
    }

    fn span(&self, index: usize) -> Range<usize> {
        let start = index
            .checked_sub(1)
            .map_or(0, |before| self.slots[before].end);
        start..self.slots[index].end
    }

    pub fn value(&self, index: usize) -> &[u8] {
        &self.values[self.span(index)]
    }

    fn position(&self, path: &Hash) -> Option<usize> {
        // The paths in a page begin alike, so their ends tell them apart soonest.
        let is_match = |slot: &Slot| slot.path.0[24..] == path.0[24..] && slot.path == *path;
        self.slots.iter().position(is_match)
    }

    pub fn get(&self, path: &Hash) -> Option<&[u8]> {
        self.position(path).map(|index| self.value(index))
    }

    /// This page, which is at `depth`, with `new` written over it, if each replaces a value of its
    /// own length. Most of a block's writes do, and then nothing in the page moves.
    pub fn overwritten(&self, new: &[Entry], depth: usize, version: u64) -> Option<Self> {
        let fits = |(slot, value): &Entry| {
            self.get(&slot.path)
                .is_some_and(|old| old.len() == value.len())
        };
        if !new.iter().all(fits) {
            return None;
        }
        let mut page = self.clone();
        for (slot, value) in new {
            let index = self.position(&slot.path)?;
            page.values[self.span(index)].copy_from_slice(value);
            page.slots[index].hash = slot.hash;
            page.slots[index].version = version;
        }
        rehash_forks(&mut page.slots, depth, &|slot| slot.version == version);
        Some(page)
    }

    /// Starts bringing it into the CPU cache, without waiting for it.
    pub fn prefetch(&self) {
        let paths = self.slots.iter().map(|slot| slot.path.0[31]);
        std::hint::black_box(paths.fold(0, |all, byte| all ^ byte));
    }

    /// Its entries with `new` written over them.
    pub fn merged<'a>(&'a self, mut new: &[Entry<'a>]) -> Vec<Entry<'a>> {
        let mut all: Vec<Entry> = Vec::with_capacity(self.slots.len() + new.len());
        for (index, slot) in self.slots.iter().enumerate() {
            while let [first, rest @ ..] = new
                && sort_key(&first.0.path) <= sort_key(&slot.path)
            {
                all.push(*first);
                new = rest;
            }
            let is_overwritten = all.last().is_some_and(|(last, _)| last.path == slot.path);
            if !is_overwritten {
                all.push((*slot, self.value(index)));
            }
        }
        all.extend_from_slice(new);
        all
    }
}

/// Sorts as the path does, and nearly always by one comparison.
fn sort_key(path: &Hash) -> (u64, &Hash) {
    (u64::from_be_bytes(path.0.as_chunks().0[0]), path)
}

/// How many of the slots lie under the left child of the node at `depth`.
pub(super) fn left_count(slots: &[Slot], depth: usize) -> usize {
    slots.partition_point(|slot| bit(&slot.path, depth) == 0)
}

/// The hash of the subtree at `depth` that holds exactly these slots.
pub(super) fn root(slots: &[Slot], depth: usize) -> Hash {
    match slots {
        [] => Hash::default(),
        [only] => only.hash,
        _ => match left_count(slots, depth) {
            0 => merkle::inner(&Hash::default(), &root(slots, depth + 1)),
            all if all == slots.len() => merkle::inner(&root(slots, depth + 1), &Hash::default()),
            middle => slots[middle].fork,
        },
    }
}

/// Hashes again each fork that has a changed slot below it.
fn rehash_forks(slots: &mut [Slot], depth: usize, is_changed: &impl Fn(&Slot) -> bool) {
    if slots.len() > 1 && slots.iter().any(is_changed) {
        let (left, right) = slots.split_at_mut(left_count(slots, depth));
        rehash_forks(left, depth + 1, is_changed);
        rehash_forks(right, depth + 1, is_changed);
        if !left.is_empty() && !right.is_empty() {
            right[0].fork = merkle::inner(&root(left, depth + 1), &root(right, depth + 1));
        }
    }
}
