//! Admits a message, runs its calls in order, and keeps their memory within the budget.

use std::{fmt::Display, sync::Arc};

use jsonrpsee::types::{
    ErrorCode, ErrorObject, ErrorObjectOwned,
    error::{INVALID_REQUEST_CODE, OVERSIZED_RESPONSE_CODE, reject_too_big_batch_response},
};
use serde_json::value::RawValue;

use super::{
    access::Right,
    caller::Caller,
    charge::{CALL_BYTES, Charge, Reply, Upload},
    link::Link,
    message::{self, Call, Entry, Id, Message, Unreadable},
    service::{CallResult, Methods},
    subscriptions::{self, Subscription, Subscriptions},
};
use crate::api::{MAX_REPLY_BYTES, code};

/// A request is held as text, as bytes and decoded.
const COPIES_OF_A_REQUEST: usize = 4;

pub(super) fn busy(cause: impl Display) -> ErrorObjectOwned {
    ErrorObject::owned(code::BUSY, cause.to_string(), None::<()>)
}

/// A message that has been read, and has yet to be admitted.
pub(super) struct Request {
    message: Message,
    bytes: usize,
    charge: Charge,
}

impl Request {
    pub fn parse(Upload { bytes, charge }: Upload) -> Result<Self, Unreadable> {
        Ok(Self {
            message: Message::parse(&bytes)?,
            bytes: bytes.len(),
            charge,
        })
    }

    /// `paid` of its calls have been counted towards the rate already.
    pub fn admit(&mut self, link: &Link, paid: usize) -> Result<(), ErrorObjectOwned> {
        // A message with no call in it costs as much to read as one with.
        let calls = self.message.entries.len().max(1);
        link.admission.spend(calls - paid).map_err(busy)?;
        self.charge
            .resize(COPIES_OF_A_REQUEST * self.bytes + calls * CALL_BYTES)
            .map_err(busy)
    }

    pub fn refuse(self, error: &ErrorObjectOwned) -> Option<Reply> {
        Some(Reply::new(self.message.refuse_each(error)?, self.charge))
    }

    /// `subscriptions` is `None` over HTTP. The new ones must start only after the reply is sent.
    pub async fn run(
        self,
        methods: &Arc<dyn Methods>,
        link: &Arc<Link>,
        subscriptions: Option<&Arc<Subscriptions>>,
    ) -> (Option<Reply>, Vec<Subscription>) {
        let Self {
            message: Message { is_batch, entries },
            mut charge,
            ..
        } = self;
        let (mut replies, mut bytes, mut started) = (Vec::new(), 0, Vec::new());
        for Entry { id, call } in entries {
            let mut caller = Caller::new(link);
            let result = match call {
                None => Err(ErrorCode::InvalidRequest.into()),
                Some(call) if let Err(cause) = link.pass.check(Right::for_method(&call.method)) => {
                    Err(ErrorObject::owned(code::FORBIDDEN, cause, None::<()>))
                }
                Some(call) => {
                    let method = call.method.clone();
                    let result = if subscriptions::is_about_subscribing(&method) {
                        subscribe(methods, subscriptions, call, &mut started)
                    } else {
                        methods
                            .clone()
                            .call(&method, call.params, &mut caller)
                            .await
                    };
                    link.pass.counters.count_call(&method, &result);
                    result
                }
            };
            let reply = match result.and_then(|json| counted(json, &mut caller.charge)) {
                Ok(json) => {
                    charge.absorb(caller.charge);
                    id.success(&json)
                }
                Err(error) => id.failure(&error),
            };
            bytes += reply.len();
            if is_batch && bytes > MAX_REPLY_BYTES {
                let text = Id::null().failure(&reject_too_big_batch_response(MAX_REPLY_BYTES));
                return (Some(Reply::new(text, charge)), Vec::new());
            }
            replies.push(reply);
            if is_batch {
                // Other connections share this thread.
                tokio::task::yield_now().await;
            }
        }
        let reply = message::join(is_batch, replies).map(|text| Reply::new(text, charge));
        (reply, started)
    }
}

fn counted(json: Box<RawValue>, charge: &mut Charge) -> CallResult {
    let bytes = json.get().len();
    if bytes > MAX_REPLY_BYTES {
        let cause = format!("the reply is over the limit of {MAX_REPLY_BYTES} bytes");
        return Err(ErrorObject::owned(
            OVERSIZED_RESPONSE_CODE,
            cause,
            None::<()>,
        ));
    }
    // A small one is covered by what its call was charged, so it is never refused after the fact.
    charge
        .resize(bytes.saturating_sub(CALL_BYTES / 2))
        .map_err(busy)?;
    Ok(json)
}

fn subscribe(
    methods: &Arc<dyn Methods>,
    subscriptions: Option<&Arc<Subscriptions>>,
    call: Call,
    started: &mut Vec<Subscription>,
) -> CallResult {
    let Some(subscriptions) = subscriptions else {
        let advice =
            "subscriptions need a WebSocket: connect to this same address with ws:// or wss://";
        return Err(ErrorObject::borrowed(INVALID_REQUEST_CODE, advice, None));
    };
    let (result, subscription) = subscriptions.on_call(methods, call)?;
    started.extend(subscription);
    serde_json::value::to_raw_value(&result).map_err(|_| ErrorCode::InternalError.into())
}
