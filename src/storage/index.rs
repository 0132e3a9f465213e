//! What is derived from blocks: the indexes of recent ones in memory, and the sorted run that takes them
//! and the changed state to disk.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{
    Result,
    database::{Database, Family},
};
use crate::{
    chain::{Certified, Head, Height, Link},
    crypto::Hash,
    encoding::encode_into,
    ledger::{Address, Failure, Sender, state::NoncePage},
    replica::Committed,
};

// The first byte of a key, in the order in which a run writes them.
/// `‖ epoch`: its last header.
pub(super) const EPOCH: u8 = b'e';
/// Alone: the height up to which everything is written.
pub(super) const HEIGHT: u8 = b'h';
/// `‖ address ‖ seq`: the positions of consecutive movements, of which that is the last.
pub(super) const MOVEMENTS: u8 = b'm';
/// `‖ address ‖ page ‖ height`: the nonces of that page spent in the run that ends there.
pub(super) const NONCES: u8 = b'n';
/// `‖ path`: a state entry.
pub(super) const STATE: u8 = b's';
/// `‖ hash`: where a transaction is.
pub(super) const TRANSACTION: u8 = b't';

const MOVEMENTS_PER_ENTRY: usize = 512;

/// Where a transaction is in the chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub height: Height,
    pub index: u16,
}

/// Enough to tell a client its transaction's fate without reading the block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Located {
    pub position: Position,
    pub failure: Option<Failure>,
}

/// Spent nonces of one page, by their lowest byte.
pub(super) type Spent = Vec<(u8, Position)>;

pub(super) fn spender(spent: &Spent, sender: &Sender) -> Option<Position> {
    spent
        .iter()
        .find(|(low, _)| *low == sender.nonce.0 as u8)
        .map(|(_, position)| *position)
}

pub(super) fn key(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut key = Vec::with_capacity(64);
    key.push(kind);
    parts.iter().for_each(|part| key.extend_from_slice(part));
    key
}

/// The indexes of the blocks since some run.
#[derive(Default)]
pub(super) struct Index {
    pub transactions: HashMap<Hash, Located>,
    pub nonces: HashMap<(Address, u64), Spent>,
    /// The `seq` before an account's first movement here, and the positions from there on.
    pub movements: HashMap<Address, (u64, Vec<Position>)>,
    pub epochs: Vec<Link>,
    /// About the cost of replaying these blocks, in transfers.
    pub work: usize,
}

impl Index {
    pub fn add(
        &mut self,
        Committed {
            executed,
            certificate,
        }: &Committed,
    ) {
        let (header, height) = (&executed.head.header, executed.head.height());
        self.work += 32;
        for ((index, transaction), outcome) in
            (0..).zip(&executed.transactions).zip(&executed.outcomes)
        {
            let (position, body) = (Position { height, index }, transaction.body());
            self.work += body.operations.len().max(body.senders.len());
            self.transactions.insert(
                transaction.hash(),
                Located {
                    position,
                    failure: outcome.failure,
                },
            );
            for Sender { address, nonce } in &body.senders {
                let page = self
                    .nonces
                    .entry((*address, NoncePage::number(*nonce)))
                    .or_default();
                page.push((nonce.0 as u8, position));
            }
            for movement in &outcome.movements {
                let entry = self.movements.entry(movement.account);
                entry
                    .or_insert_with(|| (movement.seq - 1, Vec::new()))
                    .1
                    .push(position);
            }
        }
        if executed.head.validators.epoch != header.epoch {
            let block = Certified {
                header: header.clone(),
                certificate: Some(certificate.clone()),
            };
            self.epochs.push(Link {
                block,
                next_validators: (*executed.head.validators).clone(),
            });
        }
    }

    /// Writes these indexes, and the entries of `head` that changed after block `since`, in one piece.
    pub fn write_back(
        &self,
        database: &Database,
        head: &Head,
        since: Option<Height>,
    ) -> Result<()> {
        let height = head.height().0.to_be_bytes();
        database.write_run(Family::Derived, |put| {
            let (mut key, mut value) = (Vec::new(), Vec::new());
            let mut put = |kind, parts: &[&[u8]], encode: &dyn Fn(&mut Vec<u8>)| {
                key.clear();
                key.push(kind);
                parts.iter().for_each(|part| key.extend_from_slice(part));
                value.clear();
                encode(&mut value);
                put(&key, &value)
            };
            for link in &self.epochs {
                put(EPOCH, &[&link.block.header.epoch.to_be_bytes()], &|value| {
                    encode_into(value, link)
                })?;
            }
            put(HEIGHT, &[], &|value| encode_into(value, &head.height()))?;
            for (address, (before, positions)) in sorted(&self.movements, |address| &address.0.0) {
                let mut last = *before;
                for chunk in positions.chunks(MOVEMENTS_PER_ENTRY) {
                    last += chunk.len() as u64;
                    put(MOVEMENTS, &[&address.0.0, &last.to_be_bytes()], &|value| {
                        encode_into(value, chunk)
                    })?;
                }
            }
            for ((address, page), spent) in sorted(&self.nonces, |(address, _)| &address.0.0) {
                put(
                    NONCES,
                    &[&address.0.0, &page.to_be_bytes(), &height],
                    &|value| encode_into(value, spent),
                )?;
            }
            head.state
                .tree
                .changes(since.map(|height| height.0), |path, entry| {
                    put(STATE, &[&path.0], &|value| value.extend_from_slice(entry))
                })?;
            (sorted(&self.transactions, |hash| &hash.0)).try_for_each(|(hash, at)| {
                put(TRANSACTION, &[&hash.0], &|value| encode_into(value, at))
            })
        })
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
