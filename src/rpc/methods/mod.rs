//! The JSON-RPC methods. They read the published head and the stored chain; the replica never waits
//! for them.

mod backend;
mod blocks;
mod dry_run;
mod history;
mod lies;
mod opened;
mod queries;
mod readers;
mod state;
mod submit;

use std::{
    fmt::Display,
    sync::{Arc, LazyLock},
};

use futures::future::BoxFuture;
use jsonrpsee::types::{ErrorCode, ErrorObjectOwned};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use backend::Backend;
pub(crate) use backend::{Node, Question, Submission};

use super::front::{CallResult, Caller, Exhausted, Methods, Params, Sink};
use crate::{
    api::{
        EvidenceReply, code,
        queries::{GetCustomer, GetDirectory, GetHolds, GetPayments, GetQueue, Query},
        requests::Nothing,
    },
    ledger::ReadError,
    storage::StorageError,
};

static OPENRPC: LazyLock<&RawValue> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../openrpc.json")).expect("a test reads the document")
});

/// Why a call has no result.
enum Fault {
    Refused(i32, String),
    Read(String),
}

type Answer<T> = Result<T, Fault>;
/// A reply that is ready to send.
type Json = Box<RawValue>;

impl Fault {
    fn invalid(cause: impl Display) -> Self {
        Self::Refused(
            ErrorCode::InvalidParams.code(),
            format!("invalid parameters: {cause}"),
        )
    }

    fn not_found(what: impl Display) -> Self {
        Self::Refused(code::NOT_FOUND, what.to_string())
    }

    fn busy(cause: &str) -> Self {
        Self::Refused(code::BUSY, format!("{cause}; try again shortly"))
    }

    fn stopping() -> Self {
        Self::busy("the node is stopping")
    }
}

impl From<Exhausted> for Fault {
    fn from(cause: Exhausted) -> Self {
        Self::Refused(code::BUSY, cause.to_string())
    }
}

impl From<ReadError> for Fault {
    fn from(error: ReadError) -> Self {
        Self::Read(error.0)
    }
}

impl From<StorageError> for Fault {
    fn from(error: StorageError) -> Self {
        Self::Read(error.to_string())
    }
}

impl From<Fault> for ErrorObjectOwned {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(code, message) => Self::owned(code, message, None::<()>),
            Fault::Read(cause) => {
                tracing::error!("a client's read failed: {cause}");
                Self::owned(
                    ErrorCode::InternalError.code(),
                    "this node cannot read its data",
                    None::<()>,
                )
            }
        }
    }
}

/// Parameters are named. Clients spell "none" in several ways.
fn parse<'a, T: Deserialize<'a>>(params: &'a Params) -> Answer<T> {
    let text = match params.as_deref().map(RawValue::get) {
        Some(text) if text.starts_with('{') => text,
        None => "{}",
        Some(text) if serde_json::from_str::<[(); 0]>(text).is_ok() => "{}",
        Some(_) => return Err(Fault::invalid("give them by name, in an object")),
    };
    // Tracking the path is slow, so it is only for naming the field at fault.
    serde_json::from_str(text).or_else(|_| {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(
            |error| {
                let cause: String = error
                    .to_string()
                    .trim_start_matches(".: ")
                    .chars()
                    .take(400)
                    .collect();
                Fault::invalid(cause)
            },
        )
    })
}

impl Backend {
    fn json(&self, reply: &impl Serialize) -> Answer<Json> {
        let json = match self.node.lies {
            true => {
                serde_json::to_value(reply).and_then(|value| to_raw_value(&lies::distort(value)))
            }
            false => to_raw_value(reply),
        };
        json.map_err(|error| Fault::Read(error.to_string()))
    }
}

pub(crate) fn methods(node: Node) -> Arc<dyn Methods> {
    Arc::new(Backend::new(node))
}

impl Methods for Backend {
    fn call<'a>(
        self: Arc<Self>,
        method: &'a str,
        params: Params,
        caller: &'a mut Caller,
    ) -> BoxFuture<'a, CallResult> {
        Box::pin(async move { Ok(dispatch(&self, method, params, caller).await?) })
    }

    fn subscribe(
        self: Arc<Self>,
        params: Params,
        sink: Sink,
    ) -> Result<BoxFuture<'static, ErrorObjectOwned>, ErrorObjectOwned> {
        let feed = blocks::subscribe(self, parse(&params)?, sink);
        Ok(Box::pin(async { feed.await.into() }))
    }
}

async fn dispatch(
    backend: &Arc<Backend>,
    method: &str,
    params: Params,
    caller: &mut Caller,
) -> Answer<Json> {
    match method {
        "rpc.discover" => {
            let Nothing {} = parse(&params)?;
            backend.json(&*OPENRPC)
        }
        "status" => {
            let Nothing {} = parse(&params)?;
            backend.json(&backend.status().await?)
        }
        "get_evidence" => {
            let Nothing {} = parse(&params)?;
            let evidence = backend.ask(|replica| replica.evidence().to_vec()).await?;
            backend.json(&EvidenceReply { evidence })
        }
        "submit" => backend.json(&submit::submit(backend, params, caller).await?),

        "get_account" => backend.json(&state::account(backend, parse(&params)?).await?),
        "get_nonce" => backend.json(&state::nonce(backend, parse(&params)?).await?),
        "get_assets" => backend.json(&state::assets(backend, parse(&params)?).await?),
        "get_governance" => backend.json(&state::governance(backend, parse(&params)?).await?),

        GetCustomer::METHOD => {
            queries::answer::<GetCustomer>(backend, parse(&params)?, caller).await
        }
        GetDirectory::METHOD => {
            queries::answer::<GetDirectory>(backend, parse(&params)?, caller).await
        }
        GetHolds::METHOD => queries::answer::<GetHolds>(backend, parse(&params)?, caller).await,
        GetPayments::METHOD => {
            queries::answer::<GetPayments>(backend, parse(&params)?, caller).await
        }
        GetQueue::METHOD => queries::answer::<GetQueue>(backend, parse(&params)?, caller).await,
        "get_settlement" => queries::settlement(backend, parse(&params)?, caller).await,

        "dry_run" => dry_run::dry_run(backend, parse(&params)?, caller).await,
        "request_block" => backend.json(&blocks::request(backend, parse(&params)?)?),
        "get_block" => blocks::block(backend, parse(&params)?, caller).await,
        "get_transaction" => history::transaction(backend, parse(&params)?, caller).await,
        "get_movements" => history::movements(backend, parse(&params)?, caller).await,
        "get_receipt" => history::receipt(backend, parse(&params)?, caller).await,
        "get_inclusions" => history::inclusions(backend, parse(&params)?, caller).await,
        "get_anchor" => history::anchor(backend, parse(&params)?, caller).await,
        "get_epochs" => history::epochs(backend, parse(&params)?, caller).await,
        _ => Err(Fault::Refused(
            ErrorCode::MethodNotFound.code(),
            "there is no such method: rpc.discover lists them".into(),
        )),
    }
}
