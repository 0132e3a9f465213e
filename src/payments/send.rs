//! The way from a signed transaction to its outcome: check it, tell the caller, and send it.

use super::{Error, funds::explain_shortfall};
use crate::{
    api::{Entry, Standing},
    client::Client,
    crypto::PublicKey,
    ledger::{PaymentId, Transaction},
};

/// What a call tells its listener while it works.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// This transaction is about to leave. From now on it may commit, even if the call is dropped.
    Sending(&'a Transaction),
    /// This key has signed a transaction file, and belongs to none of its senders.
    StraySignature(PublicKey),
    /// An earlier run has queued a row, which may pay whatever becomes of this run.
    Waiting(PaymentId),
}

pub(super) type Listener<'a> = dyn Fn(Event<'_>) + Send + Sync + 'a;

/// Stops if the ledger would reject the transaction, while it is still certain that it cannot pay.
pub(super) async fn check(client: &Client, transaction: &Transaction) -> Result<(), Error> {
    let hash = Some(transaction.hash());
    let checked = client.check(transaction).await;
    checked.map_err(|cause| Error::NotSent { hash, cause })
}

/// Waits for the outcome. The entry holds the transaction, whatever became of it.
pub(super) async fn send(
    client: &Client,
    transaction: &Transaction,
    listener: &Listener<'_>,
) -> Entry {
    listener(Event::Sending(transaction));
    let mut entry = client.send(transaction).await;
    entry
        .transaction
        .get_or_insert_with(|| transaction.body().clone());
    entry
}

/// Passes a committed entry on, and makes any other the error that it stands for.
pub(super) async fn require_committed(client: &Client, mut entry: Entry) -> Result<Entry, Error> {
    if entry.status == Standing::Committed {
        Ok(entry)
    } else if entry.is_final {
        explain_shortfall(client, &mut entry).await;
        Err(Error::Failed(entry.into()))
    } else {
        Err(Error::Unknown(entry.into()))
    }
}
