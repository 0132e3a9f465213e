//! Proposals that name their transactions.
//!
//! A transaction has crossed every link once before it is proposed. Were the primary to send it
//! again, its uplink would bound the chain. A validator still votes only on a whole block.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use super::Proposal;
use crate::{
    chain::{Block, BlockHash, Header},
    encoding::at_most,
    ledger::MAX_BLOCK_SIGNATURES,
};

/// 48 bits of a hash of a transaction's exact bytes, signatures included. The hash is keyed by the
/// block's, so no client can prepare two transactions with one name. A chance collision costs a
/// fetch and no more, since the header's `body_hash` has the last word.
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
        proposal: impl Into<Proposal>,
        block: &Block,
        mut is_named: impl FnMut(usize, &Bytes) -> bool,
    ) -> Self {
        let proposal = proposal.into();
        let part = |(position, bytes): (usize, &Bytes)| match is_named(position, bytes) {
            true => Part::Named(ShortName::new(&proposal.block(), bytes)),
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
