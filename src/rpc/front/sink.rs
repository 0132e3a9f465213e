//! Sends a subscription's notifications at its reader's pace.

use std::sync::Arc;

use jsonrpsee::types::ErrorObjectOwned;
use serde_json::{json, value::RawValue};

use super::{
    budget::Exhausted,
    caller::Caller,
    charge::{Charge, Reply},
    link::Link,
    outbox::{Frame, LOW_WATER_BYTES, Outbox},
};

/// What the subscriptions of one WebSocket share.
pub(super) struct Outlet {
    pub link: Arc<Link>,
    pub outbox: Outbox,
    pub turns: tokio::sync::Mutex<()>,
}

/// Where one subscription's notifications go.
#[derive(Clone)]
pub(crate) struct Sink {
    outlet: Arc<Outlet>,
    pub(super) id: u64,
}

/// The right to make and send one notification.
pub(crate) struct Turn<'a> {
    pub caller: Caller,
    sink: &'a Sink,
    _guard: tokio::sync::MutexGuard<'a, ()>,
}

impl Sink {
    pub(super) fn new(outlet: Arc<Outlet>, id: u64) -> Self {
        Self { outlet, id }
    }

    /// Waits until nearly all that was sent before has been written.
    pub async fn turn(&self) -> Turn<'_> {
        let Outlet { link, turns, .. } = &*self.outlet;
        let _guard = turns.lock().await;
        link.unsent.fall_to(LOW_WATER_BYTES).await;
        Turn {
            caller: Caller::new(link),
            sink: self,
            _guard,
        }
    }

    pub(super) async fn fail(&self, error: &ErrorObjectOwned) {
        let Turn { caller, _guard, .. } = self.turn().await;
        self.push("error", &json!(error.message()).to_string(), caller.charge);
    }

    fn push(&self, name: &str, value: &str, charge: Charge) {
        let opening = format!(
            r#"{{"jsonrpc":"2.0","method":"block","params":{{"subscription":{},"{name}":"#,
            self.id
        );
        let reply = Reply::new([&opening, value, "}}"].concat(), charge);
        self.outlet.outbox.push(Frame::Text(reply));
    }
}

impl Turn<'_> {
    pub fn send(mut self, json: &RawValue) -> Result<(), Exhausted> {
        self.caller.charge.resize(json.get().len())?;
        self.sink.push("result", json.get(), self.caller.charge);
        Ok(())
    }
}
