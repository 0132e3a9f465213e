//! Turns bytes from clients and peers into verified transactions, cheap checks first.
//! It needs only a head, so the node runs it on a thread of its own.

use std::sync::Arc;

use bytes::Bytes;

pub(crate) use super::pool::charge;
use crate::{
    chain::Head,
    crypto::Verifier,
    ledger::{Malformed, ReadError, Reason, Transaction, Verified, execution::Execution},
};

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
pub(super) fn ledger_time_ms(head: &Head, clock_ms: u64) -> u64 {
    clock_ms.max(head.header.time_ms)
}

/// Screens a batch. Past `room` bytes of the pool, no signature is checked for nothing.
pub(crate) fn screen(
    head: &Head,
    verifier: &Verifier,
    clock_ms: u64,
    batch: impl IntoIterator<Item = Bytes>,
    room: usize,
) -> Result<Vec<Screening>, ReadError> {
    screen_mixed(
        head,
        verifier,
        clock_ms,
        batch.into_iter().map(|bytes| (bytes, true)),
        room,
    )
}

/// As [`screen`], where only the transactions marked `true` count against `room`.
pub(crate) fn screen_mixed(
    head: &Head,
    verifier: &Verifier,
    clock_ms: u64,
    batch: impl IntoIterator<Item = (Bytes, bool)>,
    mut room: usize,
) -> Result<Vec<Screening>, ReadError> {
    let mut ledger = Execution::new(&head.state, ledger_time_ms(head, clock_ms));
    let (mut results, mut unchecked, mut places) = (Vec::new(), Vec::new(), Vec::new());
    let decode = |(bytes, counts): (Bytes, bool)| {
        let needed = if counts { charge(bytes.len()) } else { 0 };
        (
            Transaction::from_bytes(&head.chain_id, bytes).map(Arc::new),
            needed,
        )
    };
    let batch: Vec<_> = batch.into_iter().map(decode).collect();
    ledger.read_ahead(
        batch
            .iter()
            .filter_map(|(decoded, _)| decoded.as_deref().ok()),
        [].into_iter(),
    )?;
    for (decoded, needed) in batch {
        results.push(match decoded {
            Err(malformed) => Screening::Malformed(malformed),
            Ok(transaction) => match ledger.admit(&transaction)? {
                Err(reason) => Screening::Rejected(transaction, reason),
                Ok(()) if needed > room => Screening::Rejected(transaction, Reason::PoolFull),
                Ok(()) => {
                    room -= needed;
                    places.push(results.len());
                    unchecked.push(transaction.clone());
                    // Until shown otherwise.
                    Screening::Rejected(transaction, Reason::BadSignature)
                }
            },
        });
    }
    for (place, verified) in places.into_iter().zip(Verified::all(verifier, unchecked)) {
        if let Some(verified) = verified {
            results[place] = Screening::Passed(verified);
        }
    }
    Ok(results)
}
