//! Cancels the rows of a bundle, with another bundle.

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::{Bundle, BundleRow};
use crate::{
    api::{Entry, MAX_BATCH},
    client::Client,
    payments::{
        Error, Event, Payer,
        batch::is_void,
        transaction_file::{check_chain, check_unexpired},
    },
};

/// Where the rows of a bundle stand, by their numbers.
#[derive(Clone, Debug, Default, Serialize)]
#[must_use = "rows may have been paid first"]
#[non_exhaustive]
pub struct CancelledRows {
    /// What was signed for these can never pay. A later run of their batch would pay them afresh.
    pub cancelled: Vec<usize>,
    pub paid: Vec<usize>,
    /// These may still pay.
    pub open: Vec<usize>,
}

impl Bundle {
    /// What has spent each row's nonce.
    async fn spenders(&self, client: &Client) -> Result<Vec<Option<Entry>>, Error> {
        check_chain(self.chain_id(), client.chain_id())?;
        let page = async |rows: &[BundleRow]| {
            let senders = Vec::from_iter(rows.iter().map(|row| row.transaction.senders[0]));
            let mut spenders = client.spenders(&senders).await?;
            client
                .refresh(Vec::from_iter(spenders.iter_mut().flatten()))
                .await?;
            Ok::<_, Error>(spenders)
        };
        let pages = Vec::from_iter(self.0.rows.chunks(MAX_BATCH).map(page));
        stream::iter(pages).buffered(4).try_concat().await
    }

    /// Where its rows stand now. It sends nothing.
    pub async fn standing(&self, client: &Client) -> Result<CancelledRows, Error> {
        let mut all = CancelledRows::default();
        for (row, spender) in self.0.rows.iter().zip(self.spenders(client).await?) {
            match spender {
                Some(entry) if is_void(&entry) => all.cancelled.push(row.row),
                Some(entry) if !entry.is_waiting() => all.paid.push(row.row),
                _ => all.open.push(row.row),
            }
        }
        Ok(all)
    }

    /// An unsigned bundle that cancels those of these rows that may still pay. `None` if none may.
    pub async fn cancellation(&self, payer: &Payer) -> Result<Option<Self>, Error> {
        if payer.address != self.from() {
            return Err(Error::NotSender(vec![self.from()]));
        }
        let mut rows = Vec::new();
        for (row, spender) in self.0.rows.iter().zip(self.spenders(&payer.client).await?) {
            // Another run may have queued it. The signers must be shown what they withdraw.
            let queued = spender.as_ref().and_then(|entry| entry.transaction.clone());
            if let Ok(body) = payer.cancelling(row.transaction.senders[0].nonce, spender) {
                rows.push(BundleRow {
                    cancellation: Some(body),
                    transaction: queued.unwrap_or_else(|| row.transaction.clone()),
                    ..*row
                });
            }
        }
        Self::new(payer, self.batch(), rows, self.0.proofs.clone())
    }

    /// Whether a [cancellation](Self::cancellation) has its signatures, and has not expired.
    pub async fn check_cancellation(&self, client: &Client) -> Result<(), Error> {
        if !self.is_cancellation() {
            return Err(Error::Invalid(
                "this bundle pays, and cancels nothing".into(),
            ));
        }
        check_unexpired(self.expires_at_ms())?;
        let mut authority = client.authority(&[self.from()], &self.signers()).await?;
        authority.stray_keys.clear();
        authority
            .check()
            .map_err(|cause| Error::NotSent { hash: None, cause })
    }

    /// Sends a signed [cancellation](Self::cancellation). Anybody may, and doing it again is safe.
    pub async fn submit_cancellation(
        &self,
        client: &Client,
        listener: impl Fn(Event<'_>) + Send + Sync + 'static,
    ) -> Result<CancelledRows, Error> {
        let before = self.standing(client).await?;
        if before.open.is_empty() {
            return Ok(before);
        }
        self.check_cancellation(client).await?;
        let payer = Payer::with_keys(client, self.from(), []).on_event(listener);
        client.send_all(&self.transactions(&payer).await?.1).await;
        // Without an answer, it stays true that they may still pay.
        Ok(self.standing(client).await.unwrap_or(before))
    }
}
