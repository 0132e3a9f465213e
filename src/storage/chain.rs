//! Reads the committed chain, from any thread. A block is here before any head shows it, so a
//! reader ignores what lies above its head. Whoever meets damage leaves word of it in [`Health`].

use std::sync::{
    Arc, PoisonError, RwLock, RwLockWriteGuard,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use super::{
    Result, StorageError, Stored,
    blocks::missing,
    database::{Database, Family},
    decode,
    error::or_damage,
    health::Health,
    index::{self, Index, Located, Position, SpentNonces, key},
};
use crate::{
    chain::{Certified, CertifiedBlock, Genesis, Height, Link},
    crypto::Hash,
    ledger::{
        Address, ReadError, Sender,
        state::NoncePage,
        tree::{Leaf, StoredEntries},
    },
    replica::{Fatal, StoredBlocks},
};

/// The indexes that are not on disk yet. Those being written stay until they are, so a reader that
/// looks here first misses nothing.
#[derive(Default)]
pub(super) struct Unwritten {
    pub writing: Option<Arc<Index>>,
    pub growing: Index,
    /// Blocks and transactions committed by this process.
    pub committed: (u64, u64),
}

pub(crate) struct Chain {
    /// `None` once it is closed. It is locked for writing only while a mended copy takes its place.
    database: RwLock<Option<Database>>,
    pub(super) genesis: Genesis,
    unwritten: RwLock<Unwritten>,
    /// The last block that is stored, and the last that no reader's head is older than.
    height: AtomicU64,
    published: AtomicU64,
    pub health: Health,
}

impl Chain {
    pub(super) fn new(database: Database, genesis: &Genesis, health: Health) -> Result<Self> {
        Ok(Self {
            height: database.height()?.0.into(),
            published: 0.into(),
            database: RwLock::new(Some(database)),
            genesis: genesis.clone(),
            unwritten: RwLock::default(),
            health,
        })
    }

    pub fn genesis(&self) -> &Genesis {
        &self.genesis
    }

    pub(super) fn height(&self) -> Height {
        Height(self.height.load(SeqCst))
    }

    pub(super) fn set_height(&self, height: Height) {
        self.height.store(height.0, SeqCst);
    }

    pub(super) fn published(&self) -> Height {
        Height(self.published.load(SeqCst))
    }

    pub(super) fn set_published(&self, height: Height) {
        self.published.store(height.0, SeqCst);
    }

    /// Damage is noted under the lock, so that it is never laid to a copy that has come since.
    pub(super) fn read<T>(&self, read: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        let database = self.database.read().unwrap_or_else(PoisonError::into_inner);
        let closed = || StorageError::Failed("the database is closed".into());
        let result = read(database.as_ref().ok_or_else(closed)?);
        if let Err(StorageError::Damaged(cause)) = &result {
            self.health.on_damage(cause);
        }
        result
    }

    /// As [`Self::read`], for what the replica cannot do without.
    pub(super) fn write<T>(&self, write: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        let result = self.read(write);
        if let Err(StorageError::Damaged(_)) = &result {
            self.health.on_failed_write();
        }
        result
    }

    pub(super) fn database_mut(&self) -> RwLockWriteGuard<'_, Option<Database>> {
        self.database
            .write()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn unwritten_mut(&self) -> RwLockWriteGuard<'_, Unwritten> {
        self.unwritten
            .write()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls `read` with the indexes in memory, the older first.
    fn recent<T>(&self, read: impl FnOnce(&[&Index]) -> T) -> T {
        let unwritten = self
            .unwritten
            .read()
            .unwrap_or_else(PoisonError::into_inner);
        match &unwritten.writing {
            Some(writing) => read(&[writing, &unwritten.growing]),
            None => read(&[&unwritten.growing]),
        }
    }

    pub(super) fn unwritten_work(&self) -> usize {
        self.recent(|recent| recent.last().map_or(0, |growing| growing.work))
    }

    pub fn committed_since_start(&self) -> (u64, u64) {
        self.unwritten
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .committed
    }

    /// For a height that a head has shown.
    pub fn certified(&self, height: Height) -> Result<Certified> {
        if height == Height(0) {
            return Ok(Certified {
                header: self.genesis.header().clone(),
                certificate: None,
            });
        }
        let (header, certificate, _) =
            self.read(|database| database.header(height)?.ok_or_else(|| missing(height)))?;
        Ok(Certified {
            header,
            certificate: Some(certificate),
        })
    }

    /// For a height above 0 that a head has shown.
    pub fn stored(&self, height: Height) -> Result<Stored> {
        self.read(|database| database.stored(height)?.ok_or_else(|| missing(height)))
    }

    /// For a height above 0 that is stored.
    pub(super) fn certified_block(&self, height: Height) -> Result<CertifiedBlock> {
        self.read(|database| database.block(height)?.ok_or_else(|| missing(height)))
    }

    /// The root over the `2^level` block hashes that end at height `last`.
    pub fn subtree(&self, last: u64, level: u32) -> Result<Hash> {
        if last == 0 {
            return Ok(self.genesis.head().hash.leaf());
        }
        self.read(|database| {
            let record = database.header(Height(last))?;
            record
                .and_then(|(_, _, subtrees)| subtrees.get(level as usize).copied())
                .ok_or_else(|| missing(Height(last)))
        })
    }

    /// Never touches the disk, and so finds only transactions of the latest blocks.
    pub fn locate_recent<'a>(
        &self,
        hashes: impl Iterator<Item = &'a Hash>,
    ) -> Vec<Option<Located>> {
        self.recent(|recent| {
            hashes
                .map(|hash| {
                    recent
                        .iter()
                        .rev()
                        .find_map(|i| i.transactions.get(hash))
                        .copied()
                })
                .collect()
        })
    }

    pub fn locate(&self, hash: &Hash) -> Result<Option<Located>> {
        if let [Some(located)] = self.locate_recent([hash].into_iter())[..] {
            return Ok(Some(located));
        }
        self.read(|database| {
            let bytes = database.get(Family::Derived, &key(index::TRANSACTION, &[&hash.0]))?;
            bytes.map(|bytes| decode("an index", &bytes)).transpose()
        })
    }

    /// The transaction that spent a nonce.
    pub fn spender(&self, sender: &Sender) -> Result<Option<Position>> {
        let (address, page) = (sender.address, NoncePage::number(sender.nonce));
        let mut found = self.recent(|recent| {
            recent
                .iter()
                .find_map(|index| index::spender(index.nonces.get(&(address, page))?, sender))
        });
        if found.is_none() {
            let [from, before] =
                [page, page + 1].map(|p| key(index::NONCES, &[&address.0.0, &p.to_be_bytes()]));
            self.read(|database| {
                database.scan(Family::Derived, (&from, &before), |_, value| {
                    found = index::spender(&decode::<SpentNonces>("an index", value)?, sender);
                    Ok(found.is_none())
                })
            })?;
        }
        Ok(found)
    }

    /// The position of each of `count` movements that the account has, from `after_seq + 1` on.
    pub fn movements(
        &self,
        address: &Address,
        after_seq: u64,
        count: usize,
    ) -> Result<Vec<Position>> {
        let mut found = vec![None; count];
        let take = |found: &mut [Option<Position>], before: u64, positions: &[Position]| {
            let slots = found
                .iter_mut()
                .skip(before.saturating_sub(after_seq) as usize);
            let positions = positions
                .iter()
                .skip(after_seq.saturating_sub(before) as usize);
            slots
                .zip(positions)
                .for_each(|(slot, position)| *slot = Some(*position));
        };
        self.recent(|recent| {
            for (before, positions) in recent
                .iter()
                .filter_map(|index| index.movements.get(address))
            {
                take(&mut found, *before, positions);
            }
        });
        if found.contains(&None) {
            let bound = |seq: u64| key(index::MOVEMENTS, &[&address.0.0, &seq.to_be_bytes()]);
            let (from, before) = (bound(after_seq + 1), bound(u64::MAX));
            self.read(|database| {
                database.scan(Family::Derived, (&from, &before), |key, value| {
                    let positions: Vec<Position> = decode("an index", value)?;
                    let last = key.last_chunk().map_or(0, |seq| u64::from_be_bytes(*seq));
                    let before = last.saturating_sub(positions.len() as u64);
                    take(&mut found, before, &positions);
                    Ok(found.contains(&None))
                })?;
                if found.contains(&None) {
                    let gap = format_args!("the movements of {address} have a gap");
                    return Err(StorageError::damaged(gap));
                }
                Ok(())
            })?;
        }
        Ok(found.into_iter().flatten().collect())
    }

    /// The last header of an epoch that a head has shown to be over.
    pub fn epoch_end(&self, epoch: u64) -> Result<Link> {
        let ends_epoch = |link: &&Link| link.block.header.epoch == epoch;
        if let Some(link) = self.recent(|recent| {
            recent
                .iter()
                .flat_map(|i| &i.epochs)
                .find(ends_epoch)
                .cloned()
        }) {
            return Ok(link);
        }
        let what = || format!("the end of epoch {epoch}");
        self.read(|database| {
            let bytes =
                database.get(Family::Derived, &key(index::EPOCH, &[&epoch.to_be_bytes()]))?;
            let bytes = bytes.ok_or_else(|| StorageError::damaged(what() + " is missing"))?;
            decode(what(), &bytes)
        })
    }

    pub(super) fn visit_entries(
        &self,
        first: &Hash,
        last: &Hash,
        mut visit: impl FnMut(Leaf) -> Result<()>,
    ) -> Result<()> {
        let (from, before) = (
            key(index::STATE, &[&first.0]),
            key(index::STATE, &[&last.0, &[0]]),
        );
        self.read(|database| {
            database.scan(Family::Derived, (&from, &before), |key, value| {
                let path = key
                    .last_chunk()
                    .ok_or_else(|| StorageError::damaged("a state entry has no path"))?;
                visit(Leaf::new(Hash(*path), value)).map(|()| true)
            })
        })
    }
}

impl StoredEntries for Chain {
    fn scan(&self, first: &Hash, last: &Hash) -> std::result::Result<Vec<Leaf>, ReadError> {
        let mut leaves = Vec::new();
        let result = self.visit_entries(first, last, |leaf| {
            leaves.push(leaf);
            Ok(())
        });
        if let Err(StorageError::Damaged(_)) = &result {
            self.health.on_unreadable_state();
        }
        Ok(result.map(|()| leaves)?)
    }
}

impl StoredBlocks for Chain {
    fn block(&self, height: Height) -> std::result::Result<Option<CertifiedBlock>, Fatal> {
        if height == Height(0) || height > self.height() {
            return Ok(None);
        }
        Ok(or_damage(self.certified_block(height))?.ok())
    }
}
