//! Follows queued payments to their ends.

use std::collections::{HashMap, hash_map};

use tokio::time::{Instant, sleep};

use super::{Client, Error, RETRY_DELAY};
use crate::{
    api::{Entry, Queued, queries::MAX_LISTED},
    ledger::QueueStatus,
};

impl Client {
    /// Finds out, with proof, what has become of the payments that these entries have queued.
    pub async fn refresh(
        &self,
        entries: impl IntoIterator<Item = &mut Entry>,
    ) -> Result<(), Error> {
        let queued = entries.into_iter().flat_map(|entry| &mut entry.queued);
        self.refresh_payments(&mut Vec::from_iter(queued)).await
    }

    /// As [`Self::refresh`], until none waits or the client's timeout passes with none having ended.
    pub async fn wait_for_settlement(
        &self,
        entries: impl IntoIterator<Item = &mut Entry>,
    ) -> Result<(), Error> {
        let queued = entries.into_iter().flat_map(|entry| &mut entry.queued);
        self.wait_for_payments(queued.collect()).await
    }

    pub(crate) async fn wait_for_payments(&self, mut open: Vec<&mut Queued>) -> Result<(), Error> {
        let mut deadline = Instant::now() + self.0.timeout;
        while !open.is_empty() {
            // Queues settle from the front, so the rest is asked for only when time is up.
            let (before, is_last_try) = (open.len(), Instant::now() >= deadline);
            let asked = if is_last_try {
                before
            } else {
                before.min(MAX_LISTED)
            };
            let result = self.refresh_payments(&mut open[..asked]).await;
            open.retain(|one| one.status == QueueStatus::Waiting);
            if open.len() < before {
                deadline = Instant::now() + self.0.timeout;
            } else if is_last_try {
                return result;
            } else {
                sleep(RETRY_DELAY).await;
            }
        }
        Ok(())
    }

    async fn refresh_payments(&self, queued: &mut [&mut Queued]) -> Result<(), Error> {
        let ids: Vec<_> = queued.iter().map(|one| one.id).collect();
        let mut heights = HashMap::new();
        for (one, proved) in queued.iter_mut().zip(self.payments(&ids).await?) {
            // Only an entry that no node has proved can name a payment that is not there.
            let Some(payment) = proved.value else {
                continue;
            };
            if let (QueueStatus::Cancelled, Some(hash)) = (payment.status, payment.ended_by) {
                if let hash_map::Entry::Vacant(place) = heights.entry(hash) {
                    place.insert(self.transaction(hash).await?.height);
                }
                // If no node shows the cancellation, it counts as a new one.
                one.cancelled_at = heights[&hash].or(Some(proved.height));
            }
            one.update(&payment, proved.time_ms);
        }
        Ok(())
    }
}
