//! Shares the reading of stored blocks among callers.

use std::sync::Arc;

use serde::Serialize;

use super::{Answer, Backend, Caller, Json};
use crate::chain::Head;

impl Backend {
    /// Reads in the caller's turn. The reply becomes JSON on the reader's thread too, since a large
    /// one would hold up other calls, and takes less memory so.
    pub(super) async fn read_reply<T: Serialize>(
        self: &Arc<Self>,
        caller: &Caller,
        read: impl Fn(&Self, &Head) -> Answer<T> + Send + 'static,
    ) -> Answer<Json> {
        let _turn = caller.reading_turn().await;
        self.read_blocks(move |backend, head| backend.json(&read(backend, head)?))
            .await
    }
}
