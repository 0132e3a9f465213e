//! One WebSocket's subscriptions, which keep its reader's pace.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::future::BoxFuture;
use jsonrpsee::types::{ErrorObjectOwned, error::reject_too_many_subscriptions};
use serde_json::{Value, json, value::RawValue};
use tokio::sync::oneshot;

use super::{
    budget::{Charge, Exhausted},
    calls::{Caller, Methods, Reply},
    link::Link,
    message::{Call, Params},
    outbox::{Frame, LOW_WATER_BYTES, Outbox},
};

pub(super) const MAX_SUBSCRIPTIONS: usize = 16;
const SUBSCRIBE: &str = "subscribe_blocks";
const UNSUBSCRIBE: &str = "unsubscribe_blocks";

pub(super) fn is_about_subscribing(method: &str) -> bool {
    method == SUBSCRIBE || method == UNSUBSCRIBE
}

/// Runs until it is cancelled or fails.
pub(super) type Subscription = BoxFuture<'static, ()>;

#[derive(Default)]
struct Table {
    last_id: u64,
    /// Dropping a sender cancels its subscription.
    open: HashMap<u64, oneshot::Sender<()>>,
}

pub(super) struct Subscriptions {
    link: Arc<Link>,
    outbox: Outbox,
    table: Mutex<Table>,
    turns: tokio::sync::Mutex<()>,
}

impl Subscriptions {
    pub fn new(link: Arc<Link>, outbox: Outbox) -> Self {
        Self {
            link,
            outbox,
            table: Mutex::default(),
            turns: Default::default(),
        }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        let mut table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        table.open.retain(|_, cancel| !cancel.is_closed());
        table
    }

    /// The call's result, and the subscription that it makes.
    pub fn on_call(
        self: &Arc<Self>,
        methods: &Arc<dyn Methods>,
        Call { method, params }: Call,
    ) -> Result<(Value, Option<Subscription>), ErrorObjectOwned> {
        if method == UNSUBSCRIBE {
            return Ok((self.cancel(params).into(), None));
        }
        let mut table = self.table();
        if table.open.len() >= MAX_SUBSCRIPTIONS {
            return Err(reject_too_many_subscriptions(MAX_SUBSCRIPTIONS as u32));
        }
        table.last_id += 1;
        let sink = Sink {
            subscriptions: self.clone(),
            id: table.last_id,
        };
        let feed = methods.clone().subscribe(params, sink.clone())?;
        let (cancel, cancelled) = oneshot::channel();
        table.open.insert(sink.id, cancel);
        let id = sink.id.into();
        let run = async move {
            tokio::select! {
                biased;
                _ = cancelled => {}
                error = feed => sink.fail(&error).await,
            }
        };
        Ok((id, Some(Box::pin(run))))
    }

    fn cancel(&self, params: Params) -> bool {
        let id = params.and_then(|params| serde_json::from_str(params.get()).ok());
        id.is_some_and(|[id]: [u64; 1]| self.table().open.remove(&id).is_some())
    }
}

/// Where one subscription's notifications go.
#[derive(Clone)]
pub(crate) struct Sink {
    subscriptions: Arc<Subscriptions>,
    id: u64,
}

/// The right to make and send one notification.
pub(crate) struct Turn<'a> {
    pub caller: Caller,
    sink: &'a Sink,
    _guard: tokio::sync::MutexGuard<'a, ()>,
}

impl Sink {
    /// Waits until nearly all that was sent before has been written.
    pub async fn turn(&self) -> Turn<'_> {
        let Subscriptions { link, turns, .. } = &*self.subscriptions;
        let _guard = turns.lock().await;
        link.unsent.fall_to(LOW_WATER_BYTES).await;
        Turn {
            caller: Caller::new(link),
            sink: self,
            _guard,
        }
    }

    async fn fail(&self, error: &ErrorObjectOwned) {
        let Turn { caller, _guard, .. } = self.turn().await;
        self.push("error", &json!(error.message()).to_string(), caller.charge);
    }

    fn push(&self, name: &str, value: &str, charge: Charge) {
        let opening = format!(
            r#"{{"jsonrpc":"2.0","method":"block","params":{{"subscription":{},"{name}":"#,
            self.id
        );
        let reply = Reply::new([&opening, value, "}}"].concat(), charge);
        self.subscriptions.outbox.push(Frame::Text(reply));
    }
}

impl Turn<'_> {
    pub fn send(mut self, json: &RawValue) -> Result<(), Exhausted> {
        self.caller.charge.resize(json.get().len())?;
        self.sink.push("result", json.get(), self.caller.charge);
        Ok(())
    }
}
