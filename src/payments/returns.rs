//! Sends a payment back, once.
//!
//! A return is an ordinary payment, whose batch is fixed and whose reference comes from the original's
//! id. So the rule that pays a reference once also returns a payment once.

use super::{Batch, Error, Payer, Payment};
use crate::{
    api::Standing,
    crypto::Hash,
    ledger::{Operation, PaymentId, QueueStatus},
    words,
};

const BATCH: &str = "quorate/return/1";
const PREFIX: &str = "RTN-";

/// The payment that undoes another. Make it with [`Payer::pay`], under its `batch`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Return {
    pub original: PaymentId,
    pub batch: Batch,
    /// Its reference is `RTN-`, the first 48 digits of the original's hash, a colon and its index.
    pub payment: Payment,
}

impl Return {
    /// Links the return to its original, for [`Payer::memo`]. A reason is a code such as `AC04`.
    pub fn memo(&self, reason: Option<&str>) -> String {
        let reason = reason.map_or(String::new(), |code| format!(", reason {code}"));
        format!("Return of {}{reason}", self.original)
    }
}

impl Payer {
    /// Finds a payment that this account has received, with proof that it was made. Without an index,
    /// the transaction must hold only one such. The hash may be that of the settlement that made it.
    pub async fn return_of(&self, hash: Hash, index: Option<u16>) -> Result<Return, Error> {
        let refuse = |cause: String| Err(Error::Invalid(cause));
        let mut entry = self.client.transaction(hash).await?;
        self.client.refresh([&mut entry]).await?;
        let (Standing::Committed, Some(body), Some(outcome)) =
            (entry.status, &entry.transaction, &entry.outcome)
        else {
            return refuse(format!(
                "there is nothing to return: transaction {hash} {}",
                words::status(&entry)
            ));
        };
        let mut received = Vec::new();
        for (place, operation) in (0..)
            .zip(&body.operations)
            .filter(|(place, _)| index.is_none_or(|index| index == *place))
        {
            let id = PaymentId::new(hash, place);
            match *operation {
                Operation::Transfer {
                    from,
                    to,
                    asset,
                    units,
                    ref reference,
                }
                | Operation::Queue {
                    from,
                    to,
                    asset,
                    units,
                    ref reference,
                    ..
                } => {
                    received.push((id, from, to, asset, units, reference));
                }
                Operation::Capture {
                    by,
                    payer,
                    units,
                    ref reference,
                    ..
                } => {
                    let credit = outcome
                        .movements
                        .iter()
                        .find(|movement| movement.operation == place);
                    received.extend(
                        credit.map(|credit| (id, payer, by, credit.asset, units, reference)),
                    );
                }
                Operation::Settle { ref payments, .. } => {
                    received.extend(payments.iter().map(|one| {
                        (
                            one.id,
                            one.from,
                            one.to,
                            one.asset,
                            one.units,
                            &one.reference,
                        )
                    }));
                }
                _ => {}
            }
        }
        received.retain(|(_, from, to, ..)| *to == self.address && from != to);
        let (original, from, _, asset, units, reference) = match received[..] {
            [only] => only,
            [] => {
                return refuse(format!(
                    "that is no payment to {}, and only its payee can return one",
                    self.address
                ));
            }
            _ => {
                let ids = words::list(received.iter().take(10).map(|(id, ..)| id));
                return refuse(format!(
                    "it holds {} payments to this account; name one, such as {ids}",
                    received.len()
                ));
            }
        };
        if let Some(queued) = entry
            .queued
            .iter()
            .find(|one| one.id == original && one.status != QueueStatus::Settled)
        {
            return refuse(format!(
                "there is nothing to return: {}",
                words::queued(queued)
            ));
        }
        let batch: Batch = BATCH.parse()?;
        if reference.starts_with(PREFIX)
            && (original.transaction() != hash || batch.has_attempt(from, reference, body))
        {
            return refuse("that is itself a return; to pay again, make a new payment".into());
        }
        let reference = format!(
            "{PREFIX}{:.48}:{}",
            original.transaction(),
            original.operation()
        );
        let payment = Payment::new(from, asset, units, &reference)?;
        Ok(Return {
            original,
            batch,
            payment,
        })
    }
}
