//! A cache of bounded size, kept in two generations.

use foldhash::HashMap;

/// A bounded map that forgets the older half when the newer is full.
pub(crate) struct Recent<K, V> {
    capacity: usize,
    new: HashMap<K, V>,
    old: HashMap<K, V>,
}

impl<K: std::hash::Hash + Eq, V> Recent<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            new: HashMap::default(),
            old: HashMap::default(),
        }
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.new.get(key).or_else(|| self.old.get(key))
    }

    pub fn insert(&mut self, key: K, value: V) {
        if self.new.len() >= self.capacity {
            std::mem::swap(&mut self.new, &mut self.old);
            self.new.clear();
        }
        self.new.insert(key, value);
    }
}
