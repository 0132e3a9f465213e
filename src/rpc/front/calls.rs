//! Meters JSON-RPC calls, which batches and WebSockets carry many to a request.

use std::sync::Arc;

use jsonrpsee::{
    BatchResponseBuilder, MethodResponse,
    core::middleware::{Batch, BatchEntry, BatchEntryErr, Notification, Request, RpcServiceT},
    server::middleware::rpc::RpcService,
    types::{
        ErrorObject, ErrorObjectOwned, Id,
        error::{INVALID_REQUEST_CODE, METHOD_NOT_FOUND_CODE},
    },
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::link::{Link, Phase};
use crate::api::{MAX_REPLY_BYTES, code};

pub(super) const MAX_MESSAGES_IN_FLIGHT: usize = 256;
const MAX_UNSENT_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub(super) struct Metered {
    inner: RpcService,
    link: Arc<Link>,
    in_flight: Arc<Semaphore>,
}

impl Metered {
    pub fn new(inner: RpcService, link: Arc<Link>) -> Self {
        Self {
            inner,
            link,
            in_flight: Semaphore::new(MAX_MESSAGES_IN_FLIGHT).into(),
        }
    }

    fn admit(&self, calls: usize) -> Result<OwnedSemaphorePermit, ErrorObjectOwned> {
        let busy = |message: String| ErrorObject::owned(code::BUSY, message, None::<()>);
        self.link.advance(Phase::Body, Phase::Calling);
        // An HTTP request has paid for one call at the door.
        let paid = usize::from(self.link.phase() != Phase::WebSocket);
        self.link
            .admission
            .spend(calls.saturating_sub(paid))
            .map_err(busy)?;
        if self.link.outbox.unsent_bytes() > MAX_UNSENT_BYTES {
            let most = MAX_UNSENT_BYTES >> 20;
            return Err(busy(format!(
                "over {most} MiB of replies wait on this connection: read them first"
            )));
        }
        self.in_flight.clone().try_acquire_owned().map_err(|_| {
            busy(format!(
                "this connection has {MAX_MESSAGES_IN_FLIGHT} messages in flight: wait for a reply"
            ))
        })
    }

    /// jsonrpsee would call this mistake an internal error, and log it.
    fn check_transport(&self, request: &Request) -> Result<(), ErrorObjectOwned> {
        let is_subscription = request
            .method
            .trim_start_matches("un")
            .starts_with("subscribe_");
        if is_subscription && self.link.phase() != Phase::WebSocket {
            let advice =
                "subscriptions need a WebSocket: connect to this same address with ws:// or wss://";
            return Err(ErrorObject::borrowed(INVALID_REQUEST_CODE, advice, None));
        }
        Ok(())
    }

    fn queue(&self, response: MethodResponse) -> MethodResponse {
        if response.is_method_call() || response.is_batch() {
            self.link.outbox.add(response.as_json().get().len());
        }
        response
    }
}

impl RpcServiceT for Metered {
    type MethodResponse = MethodResponse;
    type BatchResponse = MethodResponse;
    type NotificationResponse = MethodResponse;

    fn call<'a>(&self, request: Request<'a>) -> impl Future<Output = MethodResponse> + Send + 'a {
        let this = self.clone();
        async move {
            let id = request.id.clone();
            let response = match this.check_transport(&request).and_then(|()| this.admit(1)) {
                Ok(_in_flight) => this.inner.call(request).await,
                Err(refusal) => return MethodResponse::error(id, refusal),
            };
            if response.as_error_code() == Some(METHOD_NOT_FOUND_CODE) {
                let advice = "there is no such method: rpc.discover lists them";
                return MethodResponse::error(
                    id,
                    ErrorObject::borrowed(METHOD_NOT_FOUND_CODE, advice, None),
                );
            }
            this.queue(response)
        }
    }

    fn batch<'a>(&self, mut batch: Batch<'a>) -> impl Future<Output = MethodResponse> + Send + 'a {
        let this = self.clone();
        async move {
            let _in_flight = match this.admit(batch.len()) {
                Ok(permit) => permit,
                Err(refusal) => return refuse_each(&batch, &refusal),
            };
            for entry in batch.iter_mut() {
                if let Ok(BatchEntry::Call(request)) = entry
                    && let Err(refusal) = this.check_transport(request)
                {
                    *entry = Err(BatchEntryErr::new(request.id.clone(), refusal));
                }
            }
            this.queue(this.inner.batch(batch).await)
        }
    }

    /// A call without an `id` is not run.
    fn notification<'a>(
        &self,
        call: Notification<'a>,
    ) -> impl Future<Output = MethodResponse> + Send + 'a {
        self.inner.notification(call)
    }
}

/// Clients match a batch's replies by id, and would not understand one refusal for the whole.
fn refuse_each(batch: &Batch, refusal: &ErrorObjectOwned) -> MethodResponse {
    let mut replies = BatchResponseBuilder::new_with_limit(MAX_REPLY_BYTES);
    for entry in batch.iter() {
        let id = match entry {
            Ok(BatchEntry::Call(request)) => request.id.clone(),
            Ok(BatchEntry::Notification(_)) => continue,
            Err(_) => Id::Null,
        };
        if let Err(too_large) = replies.append(MethodResponse::error(id, refusal.clone())) {
            return too_large;
        }
    }
    MethodResponse::from_batch(replies.finish())
}
