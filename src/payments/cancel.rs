//! Cancels a payment by spending its nonce on nothing, so that only one of the two can commit.

use super::{
    Batch, Error, Payer, Payment,
    batch::{Attempt, is_void, trim_reference},
};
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

impl Cancellation {
    fn by(nonce: Nonce, spent_by: Entry) -> Self {
        Self {
            is_cancelled: is_void(&spent_by),
            nonce,
            spent_by,
        }
    }
}

impl Payer {
    /// Cancels a reference, unless it has been paid. A call that is waiting to pay it stops, and
    /// one that begins later pays it afresh.
    pub async fn cancel_reference(
        &self,
        batch: &Batch,
        reference: &str,
    ) -> Result<Cancellation, Error> {
        let reference = trim_reference(reference).map_err(Error::Invalid)?;
        let from = |number| batch.current_attempt(&self.client, self.address, reference, number);
        let mut current = from(0).await?;
        loop {
            if let Some(payment) = current.spender {
                return Ok(Cancellation::by(current.nonce, payment));
            }
            let (spender, is_own) = self.send_nothing(current.nonce).await?;
            let cancellation = Cancellation::by(current.nonce, spender);
            if !cancellation.is_cancelled {
                return Ok(cancellation);
            }
            // A node that lags can call an attempt open which failed long ago, and was followed by
            // one that paid. Only a new cancellation proves that no later attempt has been signed.
            // With a fixed expiry even this call's bytes may be old, so it always looks further.
            match from(current.number + 1).await {
                Ok(next) if is_own && next.spender.is_none() => return Ok(cancellation),
                Err(_) if is_own => return Ok(cancellation),
                next => current = next?,
            }
        }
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
        cancellation.is_cancelled |= !has_done(&cancellation.spent_by, body);
        Ok(cancellation)
    }

    /// Cancels whatever was signed with this nonce. After [`Error::Unknown`] the payment may still
    /// happen, and calling again settles it.
    pub async fn cancel_nonce(&self, nonce: Nonce) -> Result<Cancellation, Error> {
        let spender = match self.client.spent_by(self.sender(nonce)).await? {
            Some(spender) => spender,
            None => self.send_nothing(nonce).await?.0,
        };
        Ok(Cancellation::by(nonce, spender))
    }

    /// The transaction that has the nonce in the end, and whether it is this call's.
    async fn send_nothing(&self, nonce: Nonce) -> Result<(Entry, bool), Error> {
        let entry = self.check_and_send(&self.sign(nonce, Vec::new())?).await?;
        match entry.spent_by {
            Some(other) => Ok((*other, false)),
            None if entry.is_in_block() => Ok((entry, true)),
            // Even if the cancellation has expired for good, the nonce is still open.
            None => Err(Error::Unknown(entry.into())),
        }
    }
}

/// Whether `spender` did what `body` would. Two runs may spell one reference in two ways.
fn has_done(spender: &Entry, body: &Body) -> bool {
    let is_paid = |(from, payment): (_, Payment)| payment.attempt(from, spender) == Attempt::Paid;
    spender.has_committed(&body.operations) || Payment::of(body).is_some_and(is_paid)
}
