//! The overlay's entries of one kind, with their undo log.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet, HashSetExt};

use crate::{
    crypto::Hash,
    encoding::encode,
    ledger::{ReadError, State, state::TypedKey, tree::Leaf},
};

/// Tells one savepoint from the others of its overlay.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Savepoint(pub u64);

/// What a block does to the state tree.
pub(super) struct Writes {
    pub leaves: Vec<Leaf>,
    pub deleted: Vec<Hash>,
}

impl Writes {
    pub fn with_capacity(leaves: usize) -> Self {
        Self {
            leaves: Vec::with_capacity(leaves),
            deleted: Vec::new(),
        }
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

/// An entry as it was at the savepoint.
struct UndoRecord<K: TypedKey> {
    key: K,
    value: Option<K::Value>,
    was_dirty: bool,
}

pub(in crate::ledger) struct Table<K: TypedKey> {
    slots: HashMap<K, Slot<K::Value>>,
    undo_log: Vec<UndoRecord<K>>,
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
        let found = base.read_each(&keys)?.into_iter();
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
            self.undo_log.push(UndoRecord {
                key,
                value: slot.value.clone(),
                was_dirty: slot.is_dirty,
            });
        }
        slot.is_dirty = true;
        Ok(&mut slot.value)
    }

    pub(super) fn commit(&mut self) {
        self.undo_log.clear();
    }

    pub(super) fn undo(&mut self) {
        for record in self.undo_log.drain(..) {
            let slot = self.slots.get_mut(&record.key);
            let slot = slot.expect("a slot is never removed");
            slot.value = record.value;
            slot.is_dirty = record.was_dirty;
        }
    }

    /// The map's order does not matter, since the tree sorts by path.
    pub(super) fn add_writes(&self, writes: &mut Writes) {
        for slot in self.slots.values().filter(|slot| slot.is_dirty) {
            match &slot.value {
                Some(value) => writes.leaves.push(Leaf::new(slot.path, encode(value))),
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
