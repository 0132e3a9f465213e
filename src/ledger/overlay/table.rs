//! The overlay's entries of one kind, with their undo log.

use std::{collections::hash_map::Entry, ops::Range};

use foldhash::{HashMap, HashSet, HashSetExt};
use serde::Serialize;

use crate::{
    crypto::Hash,
    encoding::encode_into,
    ledger::{ReadError, State, state::TypedKey},
};

/// That of an account with one key and one balance.
const USUAL_VALUE_BYTES: usize = 80;

/// Tells one savepoint from the others of its overlay.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Savepoint(pub u64);

/// What a block does to the state tree.
pub(super) struct Writes {
    /// Each path, and where its value is in `values`.
    written: Vec<(Hash, Range<usize>)>,
    values: Vec<u8>,
    pub deleted: Vec<Hash>,
}

impl Writes {
    pub fn with_capacity(entries: usize) -> Self {
        Self {
            written: Vec::with_capacity(entries),
            values: Vec::with_capacity(entries * USUAL_VALUE_BYTES),
            deleted: Vec::new(),
        }
    }

    fn put(&mut self, path: Hash, value: &impl Serialize) {
        let start = self.values.len();
        encode_into(&mut self.values, value);
        self.written.push((path, start..self.values.len()));
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Hash, &[u8])> {
        let written = self.written.iter();
        written.map(|(path, range)| (path, &self.values[range.clone()]))
    }
}

/// An entry that has been read, and perhaps changed.
struct Slot<V> {
    path: Hash,
    /// `None` if there is no such entry.
    value: Option<V>,
    /// Whether the tree must be told of it.
    is_dirty: bool,
    /// The last savepoint for which the undo log took a copy. One copy is enough for each.
    logged_for: Savepoint,
}

impl<V> Slot<V> {
    fn clean(path: Hash, value: Option<V>) -> Self {
        Self {
            path,
            value,
            is_dirty: false,
            // Savepoints count from 1.
            logged_for: Savepoint(0),
        }
    }
}

/// How to return an entry to what it was at the savepoint.
enum Undo<V> {
    /// It was as in the tree, which still has it. Most entries so need no copy.
    Forget,
    Restore(Option<V>),
}

pub(in crate::ledger) struct Table<K: TypedKey> {
    slots: HashMap<K, Slot<K::Value>>,
    undo_log: Vec<(K, Undo<K::Value>)>,
}

impl<K: TypedKey> Default for Table<K> {
    fn default() -> Self {
        Self {
            slots: HashMap::default(),
            undo_log: Vec::new(),
        }
    }
}

impl<K: TypedKey> Table<K> {
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    /// Reads those of the entries that have no slot yet.
    pub(super) fn prefetch(&mut self, base: &State, mut keys: Vec<K>) -> Result<(), ReadError> {
        let mut seen = HashSet::with_capacity(keys.len());
        keys.retain(|key| !self.slots.contains_key(key) && seen.insert(*key));
        self.slots.reserve(keys.len());
        let found = base.read_each(&keys)?;
        let slots = found.map(|(path, value)| Slot::clean(path, value));
        self.slots.extend(keys.into_iter().zip(slots));
        Ok(())
    }

    pub(super) fn get(&mut self, base: &State, key: K) -> Result<Option<&K::Value>, ReadError> {
        Ok(load(&mut self.slots, base, key)?.value.as_ref())
    }

    /// The entry's value, if the overlay has changed it.
    pub(super) fn changed(&self, key: &K) -> Option<&K::Value> {
        let slot = self.slots.get(key).filter(|slot| slot.is_dirty)?;
        slot.value.as_ref()
    }

    pub(super) fn all_changed(&self) -> Vec<(K, K::Value)> {
        let dirty = self.slots.iter().filter(|(_, slot)| slot.is_dirty);
        let present = dirty.filter_map(|(key, slot)| Some((*key, slot.value.clone()?)));
        present.collect()
    }

    pub(super) fn entry_mut(
        &mut self,
        base: &State,
        key: K,
        savepoint: Option<Savepoint>,
    ) -> Result<&mut Option<K::Value>, ReadError> {
        let slot = load(&mut self.slots, base, key)?;
        if let Some(savepoint) = savepoint
            && slot.logged_for != savepoint
        {
            slot.logged_for = savepoint;
            let undo = if slot.is_dirty {
                Undo::Restore(slot.value.clone())
            } else {
                Undo::Forget
            };
            self.undo_log.push((key, undo));
        }
        slot.is_dirty = true;
        Ok(&mut slot.value)
    }

    pub(super) fn commit(&mut self) {
        self.undo_log.clear();
    }

    pub(super) fn undo(&mut self) {
        for (key, undo) in self.undo_log.drain(..) {
            match undo {
                Undo::Forget => drop(self.slots.remove(&key)),
                Undo::Restore(value) => {
                    let slot = self.slots.get_mut(&key);
                    slot.expect("a slot is logged once").value = value;
                }
            }
        }
    }

    /// The map's order does not matter, since the tree sorts by path.
    pub(super) fn add_writes(&self, writes: &mut Writes) {
        for slot in self.slots.values().filter(|slot| slot.is_dirty) {
            match &slot.value {
                Some(value) => writes.put(slot.path, value),
                None => writes.deleted.push(slot.path),
            }
        }
    }
}

/// The entry's slot, which is read from `base` on first use.
fn load<'a, K: TypedKey>(
    slots: &'a mut HashMap<K, Slot<K::Value>>,
    base: &State,
    key: K,
) -> Result<&'a mut Slot<K::Value>, ReadError> {
    match slots.entry(key) {
        Entry::Occupied(entry) => Ok(entry.into_mut()),
        Entry::Vacant(entry) => {
            let path = key.untyped().path();
            Ok(entry.insert(Slot::clean(path, K::read(base, &path)?)))
        }
    }
}
