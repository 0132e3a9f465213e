//! JSON-RPC with one node, believing nothing and checking nothing.

use std::{
    fmt::Debug,
    sync::{OnceLock, atomic::AtomicBool},
    time::Duration,
};

use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioIo},
};
use jsonrpsee::{
    core::{
        ClientError,
        client::{ClientT, Subscription, SubscriptionClientT},
        params::BatchRequestBuilder,
        traits::ToRpcParams,
    },
    http_client::{HeaderMap, HeaderValue, HttpClient, RpcLogger, RpcService},
    types::{
        ErrorObject,
        error::{INVALID_PARAMS_CODE, SERVER_IS_BUSY_CODE, TOO_MANY_SUBSCRIPTIONS_CODE},
    },
    ws_client::{WsClient, WsClientBuilder},
};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::timeout;
use tower::{ServiceBuilder, ServiceExt};

use super::{
    Answer, Credentials, Error, Fault, Problem, Url,
    connector::Connector,
    ensure_honest,
    error::quoted,
    transport::{self, KeepRefusals},
};
use crate::{
    api::{
        MAX_REPLY_BYTES, MAX_REQUEST_BYTES, code,
        requests::{GetState, SubscribeBlocks},
    },
    chain::Height,
};

/// How long a node has to answer. It may spend some of that waiting for `min_height`.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Blocks that a subscription holds for a slow reader, before it has to be made again.
const BUFFERED_BLOCKS: usize = 64;

pub(crate) struct Node {
    pub url: Url,
    /// What it calls itself; set once it is known to be on the right chain.
    pub name: OnceLock<String>,
    /// Why its answers may be old, by its own word at that time.
    pub staleness: OnceLock<&'static str>,
    pub lie: OnceLock<Fault>,
    pub is_unavailable: AtomicBool,
    http: HttpClient<RpcLogger<RpcService<KeepRefusals>>>,
    headers: HeaderMap,
    connector: Connector,
}

struct Named<T>(T);

impl<T: Serialize> ToRpcParams for Named<T> {
    fn to_rpc_params(self) -> Result<Option<Box<RawValue>>, serde_json::Error> {
        to_raw_value(&self.0).map(Some)
    }
}

impl Node {
    pub fn new(url: &str, credentials: &Credentials) -> Result<Self, Error> {
        let (url, mut headers) = (Url::new(url), HeaderMap::new());
        if credentials.needs_tls() && !url.with_secrets().to_lowercase().starts_with("https://") {
            return Err(Error::Invalid(format!(
                "{url} has a certificate or an authority, and so must start with https://"
            )));
        }
        let connector = credentials
            .connector()
            .map_err(|cause| Error::Invalid(format!("for {url}, {cause}")))?;
        let backend =
            KeepRefusals(legacy::Client::builder(TokioExecutor::new()).build(connector.clone()));
        if let Some(token) = &credentials.token {
            let mut value =
                HeaderValue::from_str(&format!("Bearer {}", token.trim())).map_err(|_| {
                    Error::Invalid("the token holds characters that HTTP cannot carry".into())
                })?;
            value.set_sensitive(true);
            headers.insert("authorization", value);
        }
        let http = HttpClient::builder()
            .max_request_size(MAX_REQUEST_BYTES as u32)
            .max_response_size(MAX_REPLY_BYTES as u32)
            .set_headers(headers.clone())
            .set_http_middleware(ServiceBuilder::new().layer_fn(move |_| backend.clone()))
            .build(url.with_secrets())
            .map_err(|_| {
                Error::Invalid(format!(
                    "{url:?} is not a URL such as http://127.0.0.1:7400"
                ))
            })?;
        let (name, staleness, lie, is_unavailable) = Default::default();
        Ok(Self {
            url,
            name,
            staleness,
            lie,
            is_unavailable,
            http,
            headers,
            connector,
        })
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: impl Serialize + Send,
    ) -> Answer<T> {
        self.call_within(REQUEST_TIMEOUT, method, params)
            .await?
            .ok_or_else(|| problem(ClientError::RequestTimeout))
    }

    /// `None` if the time runs out.
    pub async fn call_within<T: DeserializeOwned>(
        &self,
        limit: Duration,
        method: &str,
        params: impl Serialize + Send,
    ) -> Answer<Option<T>> {
        timeout(limit, self.http.request(method, Named(params)))
            .await
            .ok()
            .transpose()
            .map_err(problem)
    }

    /// Has the node wait briefly for a height, or say that it is behind.
    pub async fn wait_for_height(&self, min_height: Option<Height>) -> Answer<()> {
        if min_height > Some(Height(0)) {
            self.call::<IgnoredAny>(
                "get_assets",
                GetState {
                    min_height,
                    proof: false,
                },
            )
            .await?;
        }
        Ok(())
    }

    /// Up to [`crate::api::MAX_BATCH`] calls of one method, all of which must succeed. They are
    /// made in smaller batches if the node lacks the memory for all.
    pub async fn call_each<T: DeserializeOwned + Debug>(
        &self,
        method: &str,
        each: Vec<impl Serialize>,
    ) -> Answer<Vec<T>> {
        let (mut replies, mut most) = (Vec::with_capacity(each.len()), each.len());
        while replies.len() < each.len() {
            let (first, count) = (replies.len(), most.min(each.len() - replies.len()));
            match self.call_batch(method, &each[first..first + count]).await {
                Ok(more) => replies.extend(more),
                Err(problem) if problem.is_lack_of_memory() && count > 1 => most = count / 2,
                Err(problem) => return Err(problem),
            }
        }
        Ok(replies)
    }

    async fn call_batch<T: DeserializeOwned + Debug>(
        &self,
        method: &str,
        each: &[impl Serialize],
    ) -> Answer<Vec<T>> {
        let (mut batch, count) = (BatchRequestBuilder::new(), each.len());
        for params in each {
            batch
                .insert(method, Named(params))
                .map_err(|error| problem(error.into()))?;
        }
        let replies = timeout(REQUEST_TIMEOUT, self.http.batch_request::<T>(batch)).await;
        let replies = replies
            .unwrap_or(Err(ClientError::RequestTimeout))
            .map_err(problem)?;
        ensure_honest(replies.len() == count, "it left calls unanswered")?;
        replies
            .into_iter()
            .map(|reply| reply.map_err(|error| refusal(&error)))
            .collect()
    }

    /// The subscription lasts as long as the socket that comes with it.
    pub async fn subscribe(
        &self,
        params: SubscribeBlocks,
    ) -> Answer<(WsClient, Subscription<Box<RawValue>>)> {
        let url = self.url.with_secrets();
        let socket = async {
            let uri = url.parse().map_err(|error| {
                ClientError::Transport(Box::<http::uri::InvalidUri>::new(error))
            })?;
            let stream = self
                .connector
                .clone()
                .oneshot(uri)
                .await
                .map_err(ClientError::Transport)?;
            // On a stream of our own no redirection is followed, so the token goes to this node alone.
            WsClientBuilder::new()
                .max_response_size(MAX_REPLY_BYTES as u32)
                .max_buffer_capacity_per_subscription(BUFFERED_BLOCKS)
                .request_timeout(REQUEST_TIMEOUT)
                .set_headers(self.headers.clone())
                .build_with_stream(
                    format!("ws{}", url.get("http".len()..).unwrap_or_default()),
                    TokioIo::new(stream),
                )
                .await
        };
        let socket = timeout(REQUEST_TIMEOUT, socket)
            .await
            .unwrap_or(Err(ClientError::RequestTimeout))
            .map_err(problem)?;
        let blocks = socket
            .subscribe("subscribe_blocks", Named(params), "unsubscribe_blocks")
            .await;
        Ok((socket, blocks.map_err(problem)?))
    }
}

pub(super) fn unreadable(error: &serde_json::Error) -> Problem {
    Problem::Unreadable(quoted(&error.to_string()))
}

fn refusal(error: &ErrorObject) -> Problem {
    let message = quoted(error.message());
    match error.code() {
        code::NOT_FOUND => Problem::NotFound(message),
        code::BUSY | SERVER_IS_BUSY_CODE | TOO_MANY_SUBSCRIPTIONS_CODE => Problem::Busy(message),
        INVALID_PARAMS_CODE => Problem::InvalidParams(message),
        code::FORBIDDEN => Problem::Forbidden(message),
        code::BEHIND => Problem::Unavailable(format!("is behind: {message}")),
        _ => Problem::Unavailable(format!("refused: {message}")),
    }
}

fn problem(error: ClientError) -> Problem {
    Problem::Unavailable(match error {
        ClientError::Call(error) => return refusal(&error),
        ClientError::RequestTimeout => format!("did not answer in {} s", REQUEST_TIMEOUT.as_secs()),
        ClientError::ParseError(error) => return unreadable(&error),
        ClientError::Transport(error) => return transport::explain(&*error),
        other => format!("failed: {}", quoted(&other.to_string())),
    })
}
