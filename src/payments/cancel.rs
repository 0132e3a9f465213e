//! Cancels a payment by spending its nonce on nothing, so that only one of the two can commit.
//! One that has committed and waits in a queue is withdrawn from there.

use super::{
    Batch, Error, Payer, Payment,
    batch::{is_all_queued, is_void, trim_reference},
};
use crate::{
    api::{Entry, Standing},
    ledger::{Body, Nonce, Operation, PaymentId, QueueStatus, Reason},
};

/// How a payment's nonce was spent in the end.
#[derive(Clone, Debug)]
#[must_use = "the payment may have happened first"]
#[non_exhaustive]
pub struct Cancellation {
    /// True if the payment can never happen, and false if it already has.
    pub is_cancelled: bool,
    pub nonce: Nonce,
    /// The transaction that has the nonce: an empty one, unless another came first. If that
    /// was queued, it says what has become of its payment.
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
            let (spender, is_own) = match current.spender {
                Some(payment) => (payment, false),
                None => self.send_nothing(current.nonce).await?,
            };
            let cancellation = Cancellation::by(current.nonce, self.withdraw(spender).await?);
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
        let spender = self.spend(own.nonce).await?;
        if !has_done(&spender, body) {
            return Ok(Cancellation {
                is_cancelled: true,
                nonce: own.nonce,
                spent_by: spender,
            });
        }
        Ok(Cancellation::by(own.nonce, self.withdraw(spender).await?))
    }

    /// Cancels whatever was signed with this nonce. After [`Error::Unknown`] the payment may still
    /// happen, and calling again settles it.
    pub async fn cancel_nonce(&self, nonce: Nonce) -> Result<Cancellation, Error> {
        let spender = self.spend(nonce).await?;
        Ok(Cancellation::by(nonce, self.withdraw(spender).await?))
    }

    /// The nonce of the attempt at a reference that is open, or that was not in vain.
    pub(crate) async fn current_nonce(
        &self,
        batch: &Batch,
        reference: &str,
    ) -> Result<Nonce, Error> {
        let reference = trim_reference(reference).map_err(Error::Invalid)?;
        Ok(batch
            .current_attempt(&self.client, self.address, reference, 0)
            .await?
            .nonce)
    }

    /// What others must sign to cancel whatever has this nonce: an empty transaction, or the
    /// withdrawal of what waits in a queue. `Err` has the outcome, if it is settled already.
    pub(crate) async fn cancelling_body(
        &self,
        nonce: Nonce,
    ) -> Result<Result<Body, Cancellation>, Error> {
        let mut spender = self.client.spent_by(self.sender(nonce)).await?;
        self.client.refresh(&mut spender).await?;
        Ok(self.cancelling(nonce, spender))
    }

    #[expect(clippy::result_large_err, reason = "a body is as large")]
    pub(super) fn cancelling(
        &self,
        nonce: Nonce,
        spender: Option<Entry>,
    ) -> Result<Body, Cancellation> {
        let Some(spender) = spender else {
            return Ok(self.body(nonce, Vec::new()));
        };
        if !spender.is_waiting() || !is_all_queued(&spender) {
            return Err(Cancellation::by(nonce, spender));
        }
        let waiting = spender
            .queued
            .iter()
            .filter(|one| one.status == QueueStatus::Waiting);
        let by = self.address;
        let withdrawals = waiting.map(|one| Operation::CancelQueued {
            by,
            payment: one.id,
        });
        Ok(self.body(self.client.next_nonce(), withdrawals.collect()))
    }

    /// The transaction that has the nonce, after an empty one has been sent if none had.
    async fn spend(&self, nonce: Nonce) -> Result<Entry, Error> {
        match self.client.spent_by(self.sender(nonce)).await? {
            Some(spender) => Ok(spender),
            None => Ok(self.send_nothing(nonce).await?.0),
        }
    }

    /// Withdraws a transaction's payments from their queues, if it has done nothing else. It returns
    /// the entry with what has become of them, once none of them waits.
    async fn withdraw(&self, mut entry: Entry) -> Result<Entry, Error> {
        self.client.refresh([&mut entry]).await?;
        if !is_all_queued(&entry) {
            return Ok(entry);
        }
        let waiting = entry
            .queued
            .iter()
            .filter(|one| one.status == QueueStatus::Waiting);
        let (ids, mut last): (Vec<PaymentId>, _) = (waiting.map(|one| one.id).collect(), None);
        // One at a time, since one that has settled meanwhile would fail them all.
        for payment in ids {
            let cancel = Operation::CancelQueued {
                by: self.address,
                payment,
            };
            let transaction = self
                .sign(self.body(self.client.next_nonce(), vec![cancel]))
                .await?;
            last = Some(self.check_and_send(&transaction).await?);
        }
        let Some(last) = last else {
            return Ok(entry);
        };
        // Whether or not this fails, the payments may still be waiting.
        let _ = self.client.refresh([&mut entry]).await;
        match (entry.is_waiting(), last.status) {
            (false, _) => Ok(entry),
            (true, Standing::Failed) if last.reason == Some(Reason::NotPayer) => {
                Err(Error::Failed(last.into()))
            }
            (true, _) => Err(Error::Unknown(last.into())),
        }
    }

    /// The transaction that has the nonce in the end, and whether it is this call's.
    async fn send_nothing(&self, nonce: Nonce) -> Result<(Entry, bool), Error> {
        let nothing = self.sign(self.body(nonce, Vec::new())).await?;
        let entry = self.check_and_send(&nothing).await?;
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
    let is_made = |(from, payment): (_, Payment)| payment.is_made_by(from, spender);
    spender.has_committed(&body.operations)
        || (spender.status == Standing::Committed && Payment::of(body).is_some_and(is_made))
}
