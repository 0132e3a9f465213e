//! Reads the committed chain, from any thread. A block is here before any head shows it, so a
//! reader ignores what lies above its head.

use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

use super::{
    Result, StorageError, Stored,
    blocks::missing,
    database::{Database, Family},
    decode,
    index::{self, Index, Located, Position, SpentNonces, key},
};
use crate::{
    chain::{Certified, Genesis, Height, Link},
    crypto::Hash,
    ledger::{
        Address, ReadError, Sender,
        state::NoncePage,
        tree::{Leaf, StoredEntries},
    },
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
    pub(super) database: Database,
    pub(super) genesis: Genesis,
    pub(super) unwritten: RwLock<Unwritten>,
}

impl Chain {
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
        let (header, certificate, _) = self
            .database
            .header(height)?
            .ok_or_else(|| missing(height))?;
        Ok(Certified {
            header,
            certificate: Some(certificate),
        })
    }

    /// For a height above 0 that a head has shown.
    pub fn stored(&self, height: Height) -> Result<Stored> {
        self.database.stored(height)?.ok_or_else(|| missing(height))
    }

    /// The root over the `2^level` block hashes that end at height `last`.
    pub fn subtree(&self, last: u64, level: u32) -> Result<Hash> {
        if last == 0 {
            return Ok(self.genesis.head().hash.leaf());
        }
        let subtrees = self
            .database
            .header(Height(last))?
            .map(|(_, _, subtrees)| subtrees);
        subtrees
            .and_then(|subtrees| subtrees.get(level as usize).copied())
            .ok_or_else(|| missing(Height(last)))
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
        let bytes = self
            .database
            .get(Family::Derived, &key(index::TRANSACTION, &[&hash.0]))?;
        bytes.map(|bytes| decode("an index", &bytes)).transpose()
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
            self.database
                .scan(Family::Derived, (&from, &before), |_, value| {
                    found = index::spender(&decode::<SpentNonces>("an index", value)?, sender);
                    Ok(found.is_none())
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
            self.database.scan(
                Family::Derived,
                (&bound(after_seq + 1), &bound(u64::MAX)),
                |key, value| {
                    let positions: Vec<Position> = decode("an index", value)?;
                    let last = key.last_chunk().map_or(0, |seq| u64::from_be_bytes(*seq));
                    take(
                        &mut found,
                        last.saturating_sub(positions.len() as u64),
                        &positions,
                    );
                    Ok(found.contains(&None))
                },
            )?;
        }
        let gap = || StorageError::damaged(format_args!("the movements of {address} have a gap"));
        found.into_iter().collect::<Option<_>>().ok_or_else(gap)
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
        let bytes = self
            .database
            .get(Family::Derived, &key(index::EPOCH, &[&epoch.to_be_bytes()]))?;
        decode(
            what(),
            &bytes.ok_or_else(|| StorageError::damaged(what() + " is missing"))?,
        )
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
        self.database
            .scan(Family::Derived, (&from, &before), |key, value| {
                let path = key
                    .last_chunk()
                    .ok_or_else(|| StorageError::damaged("a state entry has no path"))?;
                visit(Leaf::new(Hash(*path), value)).map(|()| true)
            })
    }
}

impl StoredEntries for Chain {
    fn scan(&self, first: &Hash, last: &Hash) -> std::result::Result<Vec<Leaf>, ReadError> {
        let mut leaves = Vec::new();
        self.visit_entries(first, last, |leaf| {
            leaves.push(leaf);
            Ok(())
        })?;
        Ok(leaves)
    }
}
