//! The indexes that are derived from blocks: their keys on disk, and their form in memory.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::{
    chain::{Certified, Height, Link},
    crypto::Hash,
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

/// About the cost of replaying an empty block, in transfers.
const BLOCK_WORK: usize = 32;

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
pub(super) type SpentNonces = Vec<(u8, Position)>;

pub(super) fn spender(spent: &SpentNonces, sender: &Sender) -> Option<Position> {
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
    pub nonces: HashMap<(Address, u64), SpentNonces>,
    /// The `seq` before an account's first movement here, and the positions from there on.
    pub movements: HashMap<Address, (u64, Vec<Position>)>,
    pub epochs: Vec<Link>,
    /// About the cost of replaying these blocks, in transfers.
    pub work: usize,
}

impl Index {
    pub fn add(&mut self, committed: &Committed) {
        let Committed {
            executed,
            certificate,
        } = committed;
        let (header, height) = (&executed.head.header, executed.head.height());
        self.work += BLOCK_WORK;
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
                let (_, positions) = entry.or_insert_with(|| (movement.seq - 1, Vec::new()));
                positions.push(position);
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
}
