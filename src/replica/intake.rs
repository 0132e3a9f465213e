//! Turns bytes from clients and peers into verified transactions, cheap checks first.
//! It needs only a head, so the node runs it on a thread of its own.

use std::sync::Arc;

use bytes::Bytes;

use super::pool::Flow;
pub(crate) use super::pool::{Room, charge};
use crate::{
    chain::Head,
    crypto::{Hash, Verifier},
    ledger::{Malformed, ReadError, Reason, Transaction, Verified, execution::Execution},
};

pub(crate) type Decoded = Result<Arc<Transaction>, Malformed>;

pub(crate) fn decode(chain_id: &Hash, bytes: Bytes) -> Decoded {
    Transaction::from_bytes(chain_id, bytes).map(Arc::new)
}

/// What became of one transaction's bytes.
#[derive(Clone, Debug)]
pub(crate) enum Screening {
    Malformed(Malformed),
    Rejected(Arc<Transaction>, Reason),
    Passed(Verified),
}

impl Screening {
    pub fn passed(self) -> Option<Verified> {
        match self {
            Self::Passed(transaction) => Some(transaction),
            _ => None,
        }
    }
}

/// The time by which the pool judges expiry.
pub(crate) fn ledger_time_ms(head: &Head, clock_ms: u64) -> u64 {
    clock_ms.max(head.header.time_ms)
}

/// Every check, on a batch that needs no room in this node's share of the pool.
pub(crate) fn screen(
    head: &Head,
    verifier: &Verifier,
    clock_ms: u64,
    batch: impl IntoIterator<Item = Bytes>,
) -> Result<Vec<Screening>, ReadError> {
    let batch = batch
        .into_iter()
        .map(|bytes| (decode(&head.chain_id, bytes), false));
    let mut screened = admit(head, clock_ms, batch.collect(), Room::default())?;
    pass_each(verifier, &mut screened);
    Ok(screened)
}

/// Every check but the signatures, which count as bad until one of the `pass` functions has shown
/// otherwise. The transactions marked `true` need `room`.
pub(crate) fn admit(
    head: &Head,
    clock_ms: u64,
    batch: Vec<(Decoded, bool)>,
    mut room: Room,
) -> Result<Vec<Screening>, ReadError> {
    let mut ledger = Execution::new(&head.state, ledger_time_ms(head, clock_ms));
    let decoded = batch.iter().filter_map(|(one, _)| one.as_deref().ok());
    ledger.read_ahead(decoded, [].into_iter())?;
    let mut has_room = |transaction: &Transaction, ledger: &mut Execution| {
        let flow = Flow::of(transaction, ledger)?;
        Ok::<_, ReadError>(room.take(flow, charge(transaction.as_bytes().len())))
    };
    let mut screened = Vec::with_capacity(batch.len());
    for (decoded, needs_room) in batch {
        screened.push(match decoded {
            Err(malformed) => Screening::Malformed(malformed),
            Ok(transaction) => {
                let reason = match ledger.admit(&transaction)? {
                    Err(reason) => reason,
                    Ok(()) if needs_room && !has_room(&transaction, &mut ledger)? => {
                        Reason::PoolFull
                    }
                    Ok(()) => Reason::BadSignature,
                };
                Screening::Rejected(transaction, reason)
            }
        });
    }
    Ok(screened)
}

/// The places and transactions of those that lack only the check of their signatures.
fn unchecked(screened: &[Screening]) -> (Vec<usize>, Vec<Arc<Transaction>>) {
    let unchecked = |(place, screening): (usize, &Screening)| match screening {
        Screening::Rejected(one, Reason::BadSignature) => Some((place, one.clone())),
        _ => None,
    };
    screened.iter().enumerate().filter_map(unchecked).unzip()
}

/// Passes each one that is well signed. Finding the others costs several times a good batch.
pub(crate) fn pass_each(verifier: &Verifier, screened: &mut [Screening]) {
    let (places, transactions) = unchecked(screened);
    for (place, verified) in places
        .into_iter()
        .zip(Verified::all(verifier, transactions))
    {
        if let Some(verified) = verified {
            screened[place] = Screening::Passed(verified);
        }
    }
}

/// Passes them if all are well signed, and says whether it did. Either costs the same.
pub(crate) fn pass_all_or_none(verifier: &Verifier, screened: &mut [Screening]) -> bool {
    let (places, transactions) = unchecked(screened);
    let Some(verified) = Verified::all_or_none(verifier, transactions) else {
        return false;
    };
    for (place, verified) in places.into_iter().zip(verified) {
        screened[place] = Screening::Passed(verified);
    }
    true
}
