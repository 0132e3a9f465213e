//! The rule by which a reference is paid once within a batch, with no record but the chain.
//!
//! Each attempt has its own nonce, and the next is tried only with proof that this one paid nothing.

use anyhow::{Result, bail, ensure};

use super::{assets::Assets, words};
use crate::{
    api::{Entry, Standing},
    client::Client,
    ledger::{Address, Nonce, Operation, Sender},
};

/// What the transaction that spent an attempt's nonce means for a payment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spent {
    Paid,
    /// It failed or was a cancellation, so the next attempt is free.
    Void,
    /// Something else was done under this reference.
    Otherwise,
}

impl Spent {
    /// `entry` must be proved to be in a block.
    pub fn by(entry: &Entry, payment: &Operation) -> Self {
        fn gist(operation: &Operation) -> Option<impl PartialEq> {
            let Operation::Transfer {
                from,
                to,
                asset,
                units,
                reference,
            } = operation
            else {
                return None;
            };
            Some((from, to, asset, units, Nonce::normal_reference(reference)))
        }
        match entry.transaction.as_ref().map(|body| &body.operations[..]) {
            _ if is_void(entry) => Self::Void,
            Some([done]) if gist(done) == gist(payment) => Self::Paid,
            _ => Self::Otherwise,
        }
    }
}

/// Whether a transaction in a block did nothing but spend its nonces.
pub(crate) fn is_void(entry: &Entry) -> bool {
    entry.status == Standing::Failed || entry.has_committed(&[])
}

/// A reference's current attempt, and the transaction that used it, if one has.
pub(crate) async fn standing(
    client: &Client,
    address: Address,
    batch: &str,
    reference: &str,
) -> Result<(Sender, Option<Entry>)> {
    for attempt in 0..=u32::MAX {
        let sender = Sender {
            address,
            nonce: Nonce::for_payment(batch, reference, attempt),
        };
        let spender = client.spent_by(sender).await?;
        if !spender.as_ref().is_some_and(is_void) {
            return Ok((sender, spender));
        }
    }
    bail!("every attempt at this reference is spent")
}

pub(crate) fn conflict(payment: &Operation, earlier: &Entry, assets: &Assets) -> String {
    let first = earlier
        .transaction
        .as_ref()
        .and_then(|body| body.operations.first());
    format!(
        "the reference {} was already paid in this batch with other content (transaction {}: {}); a new \
         payment needs a new reference",
        words::quote(payment.reference()),
        earlier.hash.unwrap_or_default(),
        first
            .map(|done| words::operation(done, assets))
            .unwrap_or_default(),
    )
}

/// A name that an unset shell variable or a stray space cannot have changed.
pub(crate) fn name(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.trim() != text {
        return Err("a batch's name must not be empty, nor start or end with a space");
    }
    Ok(text.into())
}

/// The reference as it is paid.
pub(crate) fn reference(text: &str) -> Result<&str> {
    let text = text.trim();
    ensure!(
        !text.is_empty(),
        "the reference is empty, and it is what tells one payment from another"
    );
    ensure!(
        text.len() <= 64,
        "the reference has {} bytes, and the limit is 64",
        text.len()
    );
    Ok(text)
}
