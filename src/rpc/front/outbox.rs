//! Counts what waits to be written to one connection, so that subscriptions keep its reader's pace.

use std::sync::Arc;

use jsonrpsee::{DisconnectError, SubscriptionSink};
use serde_json::value::RawValue;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};

/// jsonrpsee bounds its queue in messages, and one message can be a block of several megabytes.
const LOW_WATER_BYTES: usize = 64 << 10;

/// Subscriptions find it among their call's extensions.
#[derive(Clone, Default)]
pub(crate) struct Outbox {
    unsent_bytes: watch::Sender<usize>,
    turns: Arc<Mutex<()>>,
}

/// The right to make and send one notification.
pub(crate) struct Turn<'a> {
    outbox: &'a Outbox,
    _guard: OwnedMutexGuard<()>,
}

impl Outbox {
    /// Waits until nearly all that was sent before has been written.
    pub async fn turn(&self) -> Turn<'_> {
        let _guard = self.turns.clone().lock_owned().await;
        // It fails only without a sender, and this is one.
        let _ = self
            .unsent_bytes
            .subscribe()
            .wait_for(|&bytes| bytes <= LOW_WATER_BYTES)
            .await;
        Turn {
            outbox: self,
            _guard,
        }
    }

    pub(super) fn unsent_bytes(&self) -> usize {
        *self.unsent_bytes.borrow()
    }

    pub(super) fn add(&self, bytes: usize) {
        self.unsent_bytes.send_modify(|unsent| *unsent += bytes);
    }

    /// Framing is written without having been added, so the count errs low.
    pub(super) fn remove(&self, bytes: usize) {
        self.unsent_bytes
            .send_modify(|unsent| *unsent = unsent.saturating_sub(bytes));
    }
}

impl Turn<'_> {
    pub async fn send(
        self,
        sink: &SubscriptionSink,
        json: Box<RawValue>,
    ) -> Result<(), DisconnectError> {
        let bytes = json.get().len();
        self.outbox.add(bytes);
        sink.send(json)
            .await
            .inspect_err(|_| self.outbox.remove(bytes))
    }
}
