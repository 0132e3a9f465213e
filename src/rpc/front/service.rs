//! What the front asks of the methods behind it.

use std::sync::Arc;

use futures::future::BoxFuture;
use jsonrpsee::types::ErrorObjectOwned;
use serde_json::value::RawValue;

use super::{caller::Caller, message::Params, sink::Sink};

pub(crate) type CallResult = Result<Box<RawValue>, ErrorObjectOwned>;

/// What the front serves.
pub(crate) trait Methods: Send + Sync {
    fn call<'a>(
        self: Arc<Self>,
        method: &'a str,
        params: Params,
        caller: &'a mut Caller,
    ) -> BoxFuture<'a, CallResult>;

    /// The future feeds the sink until it fails or is dropped.
    fn subscribe(
        self: Arc<Self>,
        params: Params,
        sink: Sink,
    ) -> Result<BoxFuture<'static, ErrorObjectOwned>, ErrorObjectOwned>;
}
