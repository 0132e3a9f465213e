//! A small subtree, laid out flat. A node for every fork would cost a cache miss at each level, and an
//! allocation for each on every write.

use super::{bit, leaf_hash};
use crate::crypto::{Hash, merkle};

/// A page holds at most this many entries and, unless it has only one, this many bytes of values.
const ENTRIES: usize = 16;
const VALUE_BYTES: usize = 4_096;

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub path: Hash,
    hash: Hash,
    /// The hash of the node at which this entry and the one before it part.
    fork: Hash,
    /// The last block that wrote it, or 0 if it was read from disk.
    pub version: u64,
    /// Where its value ends in the page's.
    end: usize,
}

/// An entry on its way into a page.
pub(super) type Entry<'a> = (Slot, &'a [u8]);

pub(super) fn entry<'a>(path: &Hash, value: &'a [u8], version: u64) -> Entry<'a> {
    let hash = leaf_hash(path, &Hash::of(&[value]));
    (
        Slot {
            path: *path,
            hash,
            fork: Hash::default(),
            version,
            end: 0,
        },
        value,
    )
}

/// At least one entry, by path.
pub(super) struct Page {
    pub slots: Box<[Slot]>,
    values: Box<[u8]>,
}

impl Page {
    /// The page at `depth`, if the entries fit one. Forks above no entry of `version` are still right.
    pub fn new(entries: &[Entry], depth: usize, version: u64) -> Option<Self> {
        let bytes =
            (entries.len() <= ENTRIES).then(|| entries.iter().map(|(_, value)| value.len()).sum());
        let mut values =
            Vec::with_capacity(bytes.filter(|bytes| *bytes <= VALUE_BYTES || entries.len() == 1)?);
        let place = |(slot, value): &Entry| {
            values.extend_from_slice(value);
            Slot {
                end: values.len(),
                ..*slot
            }
        };
        let mut slots: Box<[Slot]> = entries.iter().map(place).collect();
        refresh(&mut slots, depth, version);
        Some(Self {
            slots,
            values: values.into(),
        })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.slots) + self.values.len()
    }

    pub fn value(&self, index: usize) -> &[u8] {
        let start = index
            .checked_sub(1)
            .map_or(0, |before| self.slots[before].end);
        &self.values[start..self.slots[index].end]
    }

    pub fn get(&self, path: &Hash) -> Option<&[u8]> {
        let is_it = |slot: &Slot| slot.path.0[24..] == path.0[24..] && slot.path == *path;
        self.slots
            .iter()
            .position(is_it)
            .map(|index| self.value(index))
    }

    /// Starts bringing it into the cache, without waiting for it.
    pub fn touch(&self) {
        let paths = self.slots.iter().map(|slot| slot.path.0[31]);
        std::hint::black_box(paths.fold(0, |all, byte| all ^ byte));
    }

    /// Its entries with `new` written over them.
    pub fn merged<'a>(&'a self, mut new: &[Entry<'a>]) -> Vec<Entry<'a>> {
        let mut all = Vec::with_capacity(self.slots.len() + new.len());
        for (index, slot) in self.slots.iter().enumerate() {
            while let [first, rest @ ..] = new
                && order(&first.0.path) <= order(&slot.path)
            {
                all.push(*first);
                new = rest;
            }
            if all
                .last()
                .is_none_or(|(last, _): &Entry| last.path != slot.path)
            {
                all.push((*slot, self.value(index)));
            }
        }
        all.extend_from_slice(new);
        all
    }
}

/// Sorts as the path does, and nearly always by one comparison.
pub(super) fn order(path: &Hash) -> (u64, &Hash) {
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

fn refresh(slots: &mut [Slot], depth: usize, version: u64) {
    if slots.len() > 1 && slots.iter().any(|slot| slot.version == version) {
        let (left, right) = slots.split_at_mut(left_count(slots, depth));
        refresh(left, depth + 1, version);
        refresh(right, depth + 1, version);
        if !left.is_empty() && !right.is_empty() {
            right[0].fork = merkle::inner(&root(left, depth + 1), &root(right, depth + 1));
        }
    }
}
