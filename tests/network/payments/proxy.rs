//! A server on loopback that stands in front of the first running node, and changes its answers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use jsonrpsee::{
    RpcModule,
    core::{ClientError, SubscriptionResult, client::ClientT, params::ObjectParams},
    http_client::HttpClient,
    server::{Server, ServerHandle},
    types::ErrorObjectOwned,
};
use quorate::{api::code, client::Client, ledger::Nonce};
use serde_json::{Map, json, value::to_raw_value};

use super::*;
use crate::harness::block_on;

const METHODS: &str = "status submit get_transaction get_account get_nonce get_assets get_block \
                       get_governance get_movements get_receipt get_inclusions get_anchor get_epochs \
                       get_customer get_directory get_queue get_payments get_holds get_settlement \
                       request_block dry_run";

type Params = Map<String, Value>;
type Answer<T> = Result<T, ErrorObjectOwned>;
type Rewrite = dyn Fn(&str, &Params, &mut Value) -> Answer<()> + Send + Sync;

type Gate = dyn Fn(&str) -> bool + Send + Sync;

struct Upstream {
    is_open: Box<Gate>,
    node: HttpClient,
    rewrite: Box<Rewrite>,
}

impl Upstream {
    async fn call(&self, method: &str, params: &Params) -> Answer<Value> {
        if !(self.is_open)(method) {
            return Err(ErrorObjectOwned::owned(code::BUSY, "held up", None::<()>));
        }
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
    pub url: String,
    _server: ServerHandle,
}

impl Proxy {
    /// Passes each call's method, parameters and result to `rewrite`, which may also refuse it.
    pub fn start(
        net: &Network,
        rewrite: impl Fn(&str, &Params, &mut Value) -> Answer<()> + Send + Sync + 'static,
    ) -> Self {
        Self::new(net, Box::new(|_| true), Box::new(rewrite))
    }

    /// Passes a call on only if `is_open` says so of its method, and is otherwise busy.
    pub fn gated(net: &Network, is_open: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self::new(net, Box::new(is_open), Box::new(|_, _, _| Ok(())))
    }

    /// A node that stays as the chain is now, until it is sent a transaction or asked for a later
    /// height. It knows alice, bob, and the attempts at one reference of her batch `may`.
    pub fn lagging(net: &Network, reference: &str) -> Self {
        Self::lagging_until(net, reference, |method| method == "submit")
    }

    /// As [`Self::lagging`], but it catches up when `is_time` says so of a call's method.
    pub fn lagging_until(
        net: &Network,
        reference: &str,
        is_time: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Self {
        let ask = |method, params| net.rpc(net.running()[0], method, params);
        let account = |who| json!({ "address": net.address(who), "proof": true });
        let mut calls = vec![
            ("get_block", json!({ "transactions": false })),
            ("get_assets", json!({ "proof": true })),
            ("get_account", account("alice")),
            ("get_account", account("bob")),
        ];
        for attempt in 0..4 {
            let nonce = Nonce::for_payment("may", reference, attempt);
            let params = json!({ "sender": net.address("alice"), "nonce": nonce, "proof": true });
            calls.push(("get_nonce", params));
        }
        let answer = |(method, params): (_, Value)| (method, params.clone(), ask(method, params));
        let old: Vec<_> = calls.into_iter().map(answer).collect();
        let (height, is_behind) = (old[0].2["header"]["height"].as_u64(), AtomicBool::new(true));
        Self::start(net, move |method, params, result| {
            let mut params = params.clone();
            params.retain(|_, value| !value.is_null());
            let min_height = params.remove("min_height").and_then(|min| min.as_u64());
            if is_time(method) || min_height > height {
                is_behind.store(false, SeqCst);
            }
            if !is_behind.load(SeqCst) {
                return Ok(());
            }
            let is_it = |call: &&(_, Value, _)| call.0 == method && call.1 == json!(params);
            if let Some((.., answer)) = old.iter().find(is_it) {
                *result = answer.clone();
            } else if method == "get_transaction" && result["height"].as_u64() > height {
                *result = json!({ "status": "unknown", "final": false });
            }
            Ok(())
        })
    }

    fn new(net: &Network, is_open: Box<Gate>, rewrite: Box<Rewrite>) -> Self {
        let mut module = RpcModule::new(Upstream {
            node: HttpClient::builder()
                .build(net.url(net.running()[0]))
                .unwrap(),
            is_open,
            rewrite,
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
