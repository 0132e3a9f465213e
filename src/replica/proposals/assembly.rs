//! Puts a block together again from its outline.

use std::{mem, sync::Arc};

use bytes::Bytes;
use foldhash::HashMap;

use crate::{
    chain::{Block, BlockHash, Header},
    consensus::{Outline, Part, Proposal, ShortName},
    ledger::Verified,
};

/// A block that is being put together.
pub(super) struct Assembly {
    pub proposal: Proposal,
    pub header: Header,
    transactions: Vec<Bytes>,
    /// Those that came from the pool, in their places.
    pub known: Vec<Option<Verified>>,
    /// Where each transaction that is still missing belongs.
    missing: HashMap<ShortName, u16>,
    /// What it may still take. A name says nothing of size, so a primary could name gigabytes.
    room_bytes: usize,
}

impl Assembly {
    pub fn new(
        Outline {
            proposal,
            header,
            parts,
        }: Outline,
        room_bytes: usize,
    ) -> Self {
        let mut missing = HashMap::default();
        let place = |(position, part)| match part {
            Part::Whole(bytes) => bytes,
            Part::Named(name) => {
                missing.insert(name, position);
                Bytes::new()
            }
        };
        let transactions: Vec<_> = (0..=u16::MAX).zip(parts).map(place).collect();
        Self {
            proposal,
            header: *header,
            known: vec![None; transactions.len()],
            transactions,
            missing,
            room_bytes,
        }
    }

    pub fn hash(&self) -> BlockHash {
        self.proposal.block()
    }

    /// Takes those of the pool's transactions that it lacks, and reads no further than it must.
    pub fn fill_from_pool<'a>(&mut self, pooled: impl Iterator<Item = &'a Verified>) {
        for transaction in pooled {
            if self.missing.is_empty() {
                return;
            }
            if let Some(position) = self.take(transaction.bytes()) {
                self.known[position] = Some(transaction.clone());
            }
        }
    }

    pub fn fill<'a>(&mut self, parts: impl IntoIterator<Item = &'a Bytes>) {
        for bytes in parts {
            if self.missing.is_empty() {
                return;
            }
            self.take(bytes);
        }
    }

    /// Returns where it belongs, if it was missing.
    fn take(&mut self, bytes: &Bytes) -> Option<usize> {
        let position = self.missing.remove(&ShortName::new(&self.hash(), bytes))?;
        // One that does not fit leaves a gap, which shows as a collision does.
        self.room_bytes = self.room_bytes.checked_sub(bytes.len())?;
        self.transactions[usize::from(position)] = bytes.clone();
        Some(position.into())
    }

    /// In ascending order.
    pub fn missing_positions(&self) -> Vec<u16> {
        let mut positions: Vec<u16> = self.missing.values().copied().collect();
        positions.sort_unstable();
        positions
    }

    /// Gives up the block, once no name is missing. Its transactions may still not be those of its
    /// header.
    pub fn take_block(&mut self) -> Option<Arc<Block>> {
        let block = || Block {
            header: self.header.clone(),
            transactions: mem::take(&mut self.transactions),
        };
        self.missing.is_empty().then(block).map(Arc::new)
    }
}
