//! A server on loopback that stands in front of node 0, and changes what it answers.

use std::{sync::Arc, time::Duration};

use jsonrpsee::{
    RpcModule,
    core::{ClientError, SubscriptionResult, client::ClientT, params::ObjectParams},
    http_client::HttpClient,
    server::{Server, ServerHandle},
    types::ErrorObjectOwned,
};
use quorate::{api::code, client::Client};
use serde_json::{Map, value::to_raw_value};

use super::*;
use crate::harness::block_on;

const METHODS: &str = "status submit get_transaction get_account get_nonce get_assets get_block \
                       get_governance get_movements get_receipt get_inclusions get_anchor";

type Params = Map<String, Value>;
type Answer<T> = Result<T, ErrorObjectOwned>;
type Rewrite = dyn Fn(&str, &Params, &mut Value) -> Answer<()> + Send + Sync;

struct Upstream {
    node: HttpClient,
    rewrite: Box<Rewrite>,
}

impl Upstream {
    async fn call(&self, method: &str, params: &Params) -> Answer<Value> {
        let mut named = ObjectParams::new();
        for (name, value) in params {
            named.insert(name, value).unwrap();
        }
        let mut result = match self.node.request(method, named).await {
            Ok(result) => result,
            Err(ClientError::Call(error)) => return Err(error),
            Err(error) => panic!("{error}"),
        };
        (self.rewrite)(method, params, &mut result)?;
        Ok(result)
    }

    /// Serves a subscription from `get_block`, so that one rewrite covers both. The block at
    /// `from_height` must exist.
    async fn subscribe(
        &self,
        mut params: Params,
        pending: jsonrpsee::PendingSubscriptionSink,
    ) -> SubscriptionResult {
        let first = params.remove("from_height").unwrap();
        params.insert("height".into(), first.clone());
        if let Err(error) = self.call("get_block", &params).await {
            pending.reject(error).await;
            return Ok(());
        }
        let (sink, mut height) = (pending.accept().await?, first.as_u64().unwrap());
        while !sink.is_closed() {
            params.insert("height".into(), height.into());
            match self.call("get_block", &params).await {
                Ok(block) => {
                    sink.send(to_raw_value(&block)?).await?;
                    height += 1;
                }
                Err(error) if error.code() == code::NOT_FOUND => {
                    tokio::time::sleep(Duration::from_millis(40)).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

pub struct Proxy {
    url: String,
    _server: ServerHandle,
}

impl Proxy {
    /// Passes each call's method, parameters and result to `rewrite`, which may also refuse it.
    pub fn start(
        net: &Network,
        rewrite: impl Fn(&str, &Params, &mut Value) -> Answer<()> + Send + Sync + 'static,
    ) -> Self {
        let mut module = RpcModule::new(Upstream {
            node: HttpClient::builder().build(net.url(0)).unwrap(),
            rewrite: Box::new(rewrite),
        });
        for method in METHODS.split(' ') {
            let registered = module
                .register_async_method(method, move |params, node, _| async move {
                    node.call(method, &params.parse()?).await
                });
            registered.unwrap();
        }
        let registered = module.register_subscription(
            "subscribe_blocks",
            "block",
            "unsubscribe_blocks",
            |params, pending, node: Arc<Upstream>, _| async move {
                node.subscribe(params.parse()?, pending).await
            },
        );
        registered.unwrap();
        block_on(async {
            let server = Server::builder().build("127.0.0.1:0").await.unwrap();
            Self {
                url: format!("http://{}", server.local_addr().unwrap()),
                _server: server.start(module),
            }
        })
    }

    /// Rewrites the results of one method.
    pub fn forging(
        net: &Network,
        target: &'static str,
        forge: impl Fn(&mut Value) + Send + Sync + 'static,
    ) -> Self {
        Self::start(net, move |method, _, result| {
            if method == target {
                forge(result);
            }
            Ok(())
        })
    }

    #[track_caller]
    pub fn run(&self, net: &Network, words: &str) -> Run {
        run(net, &format!("{words} --rpc {}", self.url))
    }

    pub fn client(&self, net: &Network) -> Client {
        block_on(
            Client::builder([&self.url])
                .genesis(net.genesis())
                .connect(),
        )
        .unwrap()
    }
}
