//! Writes the recent indexes and the changed state to disk, as one sorted run.

use foldhash::HashMap;
use serde::Serialize;

use super::{
    Result,
    database::{Database, Family, Run},
    decode,
    index::{EPOCH, HEIGHT, Index, MOVEMENTS, NONCES, STATE, TRANSACTION},
};
use crate::{
    chain::{Head, Height},
    encoding::encode_into,
};

const MOVEMENTS_PER_ENTRY: usize = 512;

impl Database {
    /// The height up to which state and indexes are on disk. `None` for a new database.
    pub fn written_back(&self) -> Result<Option<Height>> {
        self.get(Family::Derived, &[HEIGHT])?
            .map(|bytes| decode("its height", &bytes))
            .transpose()
    }

    /// Writes the indexes, and what has changed in `head`'s state since block `since`, all or none.
    pub fn write_back(&self, index: &Index, head: &Head, since: Option<Height>) -> Result<()> {
        self.write_run(Family::Derived, |run| {
            let mut writer = Writer {
                run,
                key: Vec::new(),
                value: Vec::new(),
            };
            for link in &index.epochs {
                writer.put(EPOCH, &[&link.block.header.epoch.to_be_bytes()], link)?;
            }
            writer.put(HEIGHT, &[], &head.height())?;
            for (address, (before, positions)) in sorted(&index.movements, |key| &key.0.0) {
                let mut last_seq = *before;
                for chunk in positions.chunks(MOVEMENTS_PER_ENTRY) {
                    last_seq += chunk.len() as u64;
                    writer.put(MOVEMENTS, &[&address.0.0, &last_seq.to_be_bytes()], chunk)?;
                }
            }
            let height = head.height().0.to_be_bytes();
            for ((address, page), spent) in sorted(&index.nonces, |(address, _)| &address.0.0) {
                writer.put(NONCES, &[&address.0.0, &page.to_be_bytes(), &height], spent)?;
            }
            let since = since.map(|height| height.0);
            head.state.tree.changes(since, |path, value| {
                writer.set_key(STATE, &[&path.0]);
                match value {
                    Some(value) => writer.run.put(&writer.key, value),
                    None => writer.run.delete(&writer.key),
                }
            })?;
            for (hash, located) in sorted(&index.transactions, |hash| &hash.0) {
                writer.put(TRANSACTION, &[&hash.0], located)?;
            }
            Ok(())
        })
    }
}

/// Encodes a run's keys and values in buffers that it reuses.
struct Writer<'a, 'b> {
    run: &'a mut Run<'b>,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Writer<'_, '_> {
    fn set_key(&mut self, kind: u8, parts: &[&[u8]]) {
        self.key.clear();
        self.key.push(kind);
        for part in parts {
            self.key.extend_from_slice(part);
        }
    }

    fn put<T: Serialize + ?Sized>(&mut self, kind: u8, parts: &[&[u8]], value: &T) -> Result<()> {
        self.set_key(kind, parts);
        self.value.clear();
        encode_into(&mut self.value, value);
        self.run.put(&self.key, &self.value)
    }
}

/// A map's entries by key. Comparing the keys' first bytes in place spares most visits to the map.
fn sorted<K: Ord, V>(
    map: &HashMap<K, V>,
    bytes: fn(&K) -> &[u8; 32],
) -> impl Iterator<Item = (&K, &V)> {
    let first = |key| u64::from_be_bytes(bytes(key).as_chunks().0[0]);
    let mut entries: Vec<_> = map
        .iter()
        .map(|(key, value)| (first(key), key, value))
        .collect();
    entries.sort_unstable_by_key(|(first, key, _)| (*first, *key));
    entries.into_iter().map(|(_, key, value)| (key, value))
}
