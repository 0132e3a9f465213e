//! Starts and ends one WebSocket's subscriptions.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::future::BoxFuture;
use jsonrpsee::types::{ErrorObjectOwned, error::reject_too_many_subscriptions};
use serde_json::Value;
use tokio::sync::oneshot;

use super::{
    link::Link,
    message::{Call, Params},
    outbox::Outbox,
    service::Methods,
    sink::{Outlet, Sink},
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
    outlet: Arc<Outlet>,
    table: Mutex<Table>,
}

impl Subscriptions {
    pub fn new(link: Arc<Link>, outbox: Outbox) -> Self {
        Self {
            outlet: Arc::new(Outlet {
                link,
                outbox,
                turns: Default::default(),
            }),
            table: Mutex::default(),
        }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        let mut table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        table.open.retain(|_, cancel| !cancel.is_closed());
        table
    }

    /// The call's result, and the subscription that it makes.
    pub fn on_call(
        &self,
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
        let sink = Sink::new(self.outlet.clone(), table.last_id);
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
