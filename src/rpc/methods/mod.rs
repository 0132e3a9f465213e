//! The JSON-RPC methods. They read the published head and the stored chain; the replica never waits
//! for them.

mod backend;
mod blocks;
mod history;
mod lies;
mod opened;
mod state;
mod submit;

use std::{fmt::Display, sync::Arc};

use jsonrpsee::{
    ConnectionId, Methods, RpcModule,
    core::RegisterMethodError,
    types::{ErrorCode, ErrorObjectOwned, Params},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::{RawValue, to_raw_value};

use backend::Backend;
pub(crate) use backend::{Node, Question, Submission};

use crate::{
    api::{EvidenceReply, code, requests::Nothing},
    ledger::ReadError,
    storage::StorageError,
};

/// Why a call has no result.
enum Fault {
    Refused(i32, String),
    Read(String),
}

type Answer<T> = Result<T, Fault>;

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
    let text = match params.as_str() {
        Some(text) if params.is_object() => text,
        None | Some("null") => "{}",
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
    fn json(&self, reply: &impl Serialize) -> Answer<Box<RawValue>> {
        let json = match self.node.lies {
            true => {
                serde_json::to_value(reply).and_then(|value| to_raw_value(&lies::distort(value)))
            }
            false => to_raw_value(reply),
        };
        json.map_err(|error| Fault::Read(error.to_string()))
    }
}

fn add<P, F, R>(
    module: &mut RpcModule<Backend>,
    name: &'static str,
    method: fn(Arc<Backend>, P) -> F,
) -> Result<(), RegisterMethodError>
where
    P: DeserializeOwned + Send + 'static,
    F: Future<Output = Answer<R>> + Send + 'static,
    R: Serialize,
{
    let call = move |params: Params<'static>, backend: Arc<Backend>, _| async move {
        let request = parse(&params)?;
        let reply = method(backend.clone(), request).await?;
        Ok::<_, ErrorObjectOwned>(backend.json(&reply)?)
    };
    module.register_async_method(name, call).map(drop)
}

pub(crate) fn methods(node: Node) -> Result<Methods, RegisterMethodError> {
    let mut module = RpcModule::new(Backend::new(node));
    add(&mut module, "rpc.discover", |_, Nothing {}| async {
        serde_json::from_str::<serde_json::Value>(include_str!("../openrpc.json"))
            .map_err(|error| Fault::Read(error.to_string()))
    })?;
    add(&mut module, "status", |backend, Nothing {}| async move {
        backend.status().await
    })?;
    add(
        &mut module,
        "get_evidence",
        |backend, Nothing {}| async move {
            backend
                .ask(|replica| EvidenceReply {
                    evidence: replica.evidence().to_vec(),
                })
                .await
        },
    )?;
    add(&mut module, "get_account", state::account)?;
    add(&mut module, "get_nonce", state::nonce)?;
    add(&mut module, "get_assets", state::assets)?;
    add(&mut module, "get_governance", state::governance)?;
    add(&mut module, "get_block", blocks::block)?;
    add(&mut module, "get_transaction", history::transaction)?;
    add(&mut module, "get_movements", history::movements)?;
    add(&mut module, "get_receipt", history::receipt)?;
    add(&mut module, "get_inclusions", history::inclusions)?;
    add(&mut module, "get_anchor", history::anchor)?;
    add(&mut module, "get_epochs", history::epochs)?;
    module.register_async_method("submit", |params, backend, extensions| async move {
        let source = extensions
            .get::<ConnectionId>()
            .map_or(0, |connection| connection.0);
        let reply = submit::submit(&backend, params, source).await?;
        Ok::<_, ErrorObjectOwned>(backend.json(&reply)?)
    })?;
    module.register_subscription(
        "subscribe_blocks",
        "block",
        "unsubscribe_blocks",
        |params, sink, backend, mut extensions| {
            blocks::subscribe(
                backend,
                params,
                sink,
                extensions.remove().unwrap_or_default(),
            )
        },
    )?;
    Ok(module.into())
}
