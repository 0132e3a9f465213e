//! Proposals that name their transactions, and how a block is put together again from one.
//!
//! A transaction has crossed every link once before it is proposed. Were the primary to send it again,
//! its uplink would bound the chain. This layer lies under consensus, which sees only whole blocks.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use crate::{
    chain::{Block, BlockHash, Header},
    consensus::Proposal,
    encoding::at_most,
    ledger::MAX_BLOCK_SIGNATURES,
};

/// 48 bits of a hash of a transaction's exact bytes, signatures included. The hash is keyed by the block's,
/// so no client can prepare two transactions with one name. A chance collision costs a fetch and no more,
/// since the header's `body_hash` has the last word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ShortName(u32, u16);

impl ShortName {
    pub fn new(block: &BlockHash, transaction: &[u8]) -> Self {
        let hash = SipHasher13::new_with_key(&block.0.0.as_chunks().0[0]).hash(transaction);
        Self(hash as u32, (hash >> 32) as u16)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Part {
    Named(ShortName),
    Whole(Bytes),
}

impl Part {
    pub fn whole(&self) -> Option<&Bytes> {
        match self {
            Self::Named(_) => None,
            Self::Whole(bytes) => Some(bytes),
        }
    }
}

/// A proposal whose block is given by its header, and a part for each transaction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Outline {
    pub proposal: Proposal,
    pub header: Box<Header>,
    #[serde(deserialize_with = "at_most::<MAX_BLOCK_SIGNATURES, _, _>")]
    pub parts: Vec<Part>,
}

impl Outline {
    /// `is_named` is asked about each transaction in turn.
    pub fn new(
        proposal: Proposal,
        block: &Block,
        mut is_named: impl FnMut(usize, &Bytes) -> bool,
    ) -> Self {
        let part = |(position, bytes): (usize, &Bytes)| match is_named(position, bytes) {
            true => Part::Named(ShortName::new(&proposal.vote.block, bytes)),
            false => Part::Whole(bytes.clone()),
        };
        let parts = block.transactions.iter().enumerate().map(part).collect();
        Self {
            proposal,
            header: Box::new(block.header.clone()),
            parts,
        }
    }

    /// At least its encoded size.
    pub fn size(&self) -> usize {
        let whole_bytes: usize = self
            .parts
            .iter()
            .filter_map(Part::whole)
            .map(Bytes::len)
            .sum();
        self.proposal.size() + 320 + 7 * self.parts.len() + whole_bytes
    }
}

/// A block that is being put together.
pub(super) struct Assembly {
    pub proposal: Proposal,
    pub header: Header,
    transactions: Vec<Bytes>,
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
        let transactions = (0..=u16::MAX).zip(parts).map(place).collect();
        Self {
            proposal,
            header: *header,
            transactions,
            missing,
            room_bytes,
        }
    }

    pub fn hash(&self) -> BlockHash {
        self.proposal.vote.block
    }

    /// Takes those of the candidates that it lacks, and reads no further than it must.
    pub fn fill<'a>(&mut self, candidates: impl IntoIterator<Item = &'a Bytes>) {
        for bytes in candidates {
            if self.missing.is_empty() {
                return;
            }
            // One that does not fit leaves a gap, which shows as a collision does.
            if let Some(position) = self.missing.remove(&ShortName::new(&self.hash(), bytes))
                && let Some(room_bytes) = self.room_bytes.checked_sub(bytes.len())
            {
                self.room_bytes = room_bytes;
                self.transactions[usize::from(position)] = bytes.clone();
            }
        }
    }

    /// In ascending order.
    pub fn missing_positions(&self) -> Vec<u16> {
        let mut positions: Vec<u16> = self.missing.values().copied().collect();
        positions.sort_unstable();
        positions
    }

    /// The block, once no name is missing. Its transactions may still not be those of its header.
    pub fn block(&self) -> Option<Arc<Block>> {
        let block = || Block {
            header: self.header.clone(),
            transactions: self.transactions.clone(),
        };
        self.missing.is_empty().then(block).map(Arc::new)
    }
}
