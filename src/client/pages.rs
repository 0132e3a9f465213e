//! Pages through one node's record of an account, to find and fetch the proofs of its movements.

use std::ops::Range;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Answer, Node, Problem, ensure_honest, node::unreadable};
use crate::{
    api::{MAX_INCLUSIONS, MAX_PAGE, MovementReply, MovementsReply, requests},
    chain::{Header, Height, Inclusion},
    crypto::Hash,
    ledger::{Address, AssetCode},
};

/// The result of `get_inclusions`, with each proof left to be read by itself.
#[derive(Deserialize)]
struct Inclusions {
    inclusions: Vec<Box<RawValue>>,
}

/// Where a node says that a transaction is.
#[derive(Deserialize)]
pub(super) struct Place {
    pub hash: Hash,
    pub header: Header,
}

/// A node's proof of one transaction, not yet checked.
pub(super) enum Proof {
    Readable(Inclusion),
    /// It may hold an operation from a later release.
    Unreadable(Place, Problem),
}

impl Proof {
    pub fn readable(self) -> Answer<Inclusion> {
        match self {
            Self::Readable(inclusion) => Ok(inclusion),
            Self::Unreadable(_, problem) => Err(problem),
        }
    }

    fn parse(json: &str) -> Answer<Self> {
        serde_json::from_str(json)
            .map(Self::Readable)
            .or_else(|error| {
                let place = serde_json::from_str(json).map_err(|_| unreadable(&error))?;
                Ok(Self::Unreadable(place, unreadable(&error)))
            })
    }
}

/// One node's unproved word on an account up to a header: only a guide to which proofs to fetch.
/// A range here counts movements from 0, so `a..b` is those with `seq` from `a + 1` to `b`.
pub(super) struct History<'a> {
    pub node: &'a Node,
    pub address: Address,
    pub header: &'a Header,
}

impl History<'_> {
    /// Visits each movement, for as long as `visit` says to go on.
    pub async fn walk(
        &self,
        mut range: Range<u64>,
        mut visit: impl FnMut(MovementReply) -> bool,
    ) -> Answer<()> {
        while !range.is_empty() {
            let limit = (range.end - range.start).min(MAX_PAGE as u64) as usize;
            let (address, min_height) = (self.address, Some(self.header.height));
            let request = requests::GetMovements {
                address,
                after_seq: range.start,
                limit: Some(limit),
                min_height,
            };
            let page: MovementsReply = self.node.call("get_movements", request).await?;
            ensure_honest(
                (1..=limit).contains(&page.movements.len()),
                "it left out a movement",
            )?;
            for movement in page.movements {
                range.start += 1;
                ensure_honest(movement.seq == range.start, "it left out a movement")?;
                if !visit(movement) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    pub async fn hashes(&self, range: Range<u64>) -> Answer<Vec<Hash>> {
        let mut hashes = Vec::new();
        let note = |movement: MovementReply| {
            hashes.push(movement.hash);
            true
        };
        self.walk(range, note).await?;
        hashes.dedup();
        Ok(hashes)
    }

    /// How many movements are earlier than a time, given that the answer is in `range` or at its
    /// end.
    pub async fn count_before(&self, time_ms: u64, mut range: Range<u64>) -> Answer<u64> {
        if time_ms > self.header.time_ms {
            return Ok(range.end);
        }
        while time_ms > 0 && !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            let narrow = |movement: MovementReply| {
                range = if movement.time_ms < time_ms {
                    middle + 1..range.end
                } else {
                    range.start..middle
                };
                false
            };
            self.walk(middle..middle + 1, narrow).await?;
        }
        Ok(range.start)
    }

    /// The first transaction in `range` for each asset, but for `held`, which the statement has
    /// anyway.
    pub async fn witnesses(
        &self,
        range: Range<u64>,
        mut assets: Vec<AssetCode>,
        held: Option<&Hash>,
    ) -> Answer<Vec<Hash>> {
        let mut hashes = Vec::new();
        if !assets.is_empty() {
            let note = |movement: MovementReply| {
                if assets.contains(&movement.asset) && held != Some(&movement.hash) {
                    hashes.push(movement.hash);
                }
                assets.retain(|asset| *asset != movement.asset);
                !assets.is_empty()
            };
            self.walk(range, note).await?;
        }
        hashes.dedup();
        Ok(hashes)
    }

    /// Of the movement with this index.
    pub async fn inclusion_of(&self, index: u64) -> Answer<Inclusion> {
        let hashes = self.hashes(index..index + 1).await?;
        Ok(self.inclusions(&hashes).await?.swap_remove(0))
    }

    /// A few proofs for a file, which must all be readable.
    pub async fn inclusions(&self, hashes: &[Hash]) -> Answer<Vec<Inclusion>> {
        let mut inclusions = Vec::new();
        while inclusions.len() < hashes.len() {
            for proof in proofs(self.node, &hashes[inclusions.len()..], self.header.height).await? {
                inclusions.push(proof.readable()?);
            }
        }
        Ok(inclusions)
    }
}

/// The proofs of the first one or more of these transactions: as many as one reply holds. A proof
/// has its whole transaction, so that is all that should be kept at a time.
pub(super) async fn proofs(
    node: &Node,
    hashes: &[Hash],
    anchor_height: Height,
) -> Answer<Vec<Proof>> {
    let hashes = hashes[..hashes.len().min(MAX_INCLUSIONS)].to_vec();
    let asked = hashes.len();
    let request = requests::GetInclusions {
        hashes,
        anchor_height,
    };
    let Inclusions { inclusions } = node.call("get_inclusions", request).await?;
    ensure_honest(
        (1..=asked).contains(&inclusions.len()),
        "it cannot prove a movement",
    )?;
    inclusions
        .iter()
        .map(|json| Proof::parse(json.get()))
        .collect()
}
