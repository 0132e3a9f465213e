//! Cancels a payment by spending its nonce on nothing, so that only one of the two can commit.

use super::{Batch, Error, Payer, batch::is_void};
use crate::{
    api::Entry,
    ledger::{Body, Nonce},
};

/// How a payment's nonce was spent in the end.
#[derive(Clone, Debug)]
#[must_use = "the payment may have happened first"]
#[non_exhaustive]
pub struct Cancellation {
    /// True if the payment can never happen, and false if it already has.
    pub is_cancelled: bool,
    pub nonce: Nonce,
    /// The transaction that has the nonce: an empty one, unless another came first.
    pub spent_by: Entry,
}

impl Payer {
    /// Cancels the present attempt at a reference. To pay that reference again starts a new one.
    pub async fn cancel_reference(
        &self,
        batch: &Batch,
        reference: &str,
    ) -> Result<Cancellation, Error> {
        let attempt = batch.current_attempt(&self.client, self.address, reference);
        self.cancel_nonce(attempt.await?.0.nonce).await
    }

    /// Cancels a transaction of which this account is a sender, such as one in a file that it has
    /// signed. It has happened only if these very operations have committed under its nonce.
    pub async fn cancel_transaction(&self, body: &Body) -> Result<Cancellation, Error> {
        let Some(own) = body
            .senders
            .iter()
            .find(|sender| sender.address == self.address)
        else {
            let senders = body.senders.iter().map(|sender| sender.address);
            return Err(Error::NotSender(senders.collect()));
        };
        let mut cancellation = self.cancel_nonce(own.nonce).await?;
        cancellation.is_cancelled |= !cancellation.spent_by.has_committed(&body.operations);
        Ok(cancellation)
    }

    /// Cancels whatever was signed with this nonce. After [`Error::Unknown`] the payment may still
    /// happen, and calling again settles it.
    pub async fn cancel_nonce(&self, nonce: Nonce) -> Result<Cancellation, Error> {
        let spent_by = self.spend(nonce).await?;
        Ok(Cancellation {
            is_cancelled: is_void(&spent_by),
            nonce,
            spent_by,
        })
    }

    async fn spend(&self, nonce: Nonce) -> Result<Entry, Error> {
        if let Some(spender) = self.client.spent_by(self.sender(nonce)).await? {
            return Ok(spender);
        }
        let entry = self.check_and_send(&self.sign(nonce, Vec::new())?).await?;
        match entry.spent_by {
            Some(other) => Ok(*other),
            None if entry.is_in_block() => Ok(entry),
            // Even if the cancellation has expired for good, the nonce is still open.
            None => Err(Error::Unknown(entry.into())),
        }
    }
}
