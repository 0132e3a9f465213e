//! A node that is honest but for one well-placed lie, of the kinds that would cost a client money.

use std::sync::Arc;

use jsonrpsee::{
    RpcModule,
    core::{client::ClientT, params::ObjectParams},
    http_client::HttpClient,
    server::{Server, ServerHandle},
    types::ErrorObjectOwned,
};
use serde_json::json;

use super::*;
use crate::harness::block_on;

const METHODS: &str = "status submit get_transaction get_account get_nonce get_assets get_block get_movements \
                       get_receipt get_inclusions get_anchor";

/// Stands in front of node 0, and rewrites the results of one method.
struct Forger {
    url: String,
    _server: ServerHandle,
}

impl Forger {
    fn start(
        net: &Network,
        target: &'static str,
        forge: impl Fn(&mut Value) + Send + Sync + 'static,
    ) -> Self {
        let forge = Arc::new(forge);
        let mut module = RpcModule::new(HttpClient::builder().build(net.url(0)).unwrap());
        for method in METHODS.split(' ') {
            let forge = forge.clone();
            let registered = module.register_async_method(method, move |params, node, _| {
                let forge = forge.clone();
                async move {
                    let mut named = ObjectParams::new();
                    for (name, value) in params.parse::<serde_json::Map<_, _>>()? {
                        named.insert(&name, value).unwrap();
                    }
                    let mut result =
                        node.request(method, named)
                            .await
                            .map_err(|error| match error {
                                jsonrpsee::core::ClientError::Call(error) => error,
                                other => panic!("{other}"),
                            })?;
                    if method == target {
                        forge(&mut result);
                    }
                    Ok::<Value, ErrorObjectOwned>(result)
                }
            });
            registered.unwrap();
        }
        block_on(async {
            let server = Server::builder().build("127.0.0.1:0").await.unwrap();
            Self {
                url: format!("http://{}", server.local_addr().unwrap()),
                _server: server.start(module),
            }
        })
    }

    #[track_caller]
    fn run(&self, net: &Network, words: &str) -> Run {
        run(net, &format!("{words} --rpc {}", self.url))
    }
}

#[test]
fn a_false_refusal_of_a_payment_that_was_made_is_never_believed() {
    let net = &Network::launch(1);
    let other = json!(net.pay(0));
    let lies = [
        json!({ "status": "rejected", "reason": "expired", "height": null }),
        json!({ "status": "rejected", "reason": "frozen", "height": null }),
        json!({ "status": "rejected", "reason": "nonce_used", "height": null }),
        json!({ "status": "rejected", "reason": "nonce_used", "height": null, "spent_by": other }),
        json!({ "status": "failed", "reason": "insufficient_funds", "operation": 0 }),
    ];
    for lie in lies {
        let forger = Forger::start(net, "submit", move |reply| {
            reply["results"][0]
                .as_object_mut()
                .unwrap()
                .extend(lie.as_object().unwrap().clone());
        });
        forger
            .run(net, "transfer +alice --to @bob --amount 1 --asset EUR")
            .fails(3, "is lying");
    }
    assert_eq!(balance(net, "bob", "EUR"), "1000005.00");
}

#[test]
fn a_node_that_hides_a_payment_cannot_get_it_made_twice() {
    let net = &Network::launch(1);
    write(net, "one.csv", "reference,to,amount,asset\na,@bob,7,USD\n");
    run(net, "tx cancel --batch may --reference a +alice").ok();
    run(net, "pay one.csv --batch may +alice").ok();
    let forger = Forger::start(net, "get_transaction", |reply| {
        *reply = json!({ "status": "unknown", "final": false })
    });
    assert_eq!(
        forger
            .run(net, "pay one.csv --batch may +alice --json")
            .json()["already_paid"],
        1
    );
    forger
        .run(net, "tx cancel --batch may --reference a +alice")
        .fails(1, "hides the transaction");
    assert_eq!(balance(net, "bob", "USD"), "1000007.00");
}

#[test]
fn absence_old_state_an_unsigned_header_and_a_gap_are_each_caught() {
    let net = &Network::launch(1);
    let old = net.rpc(
        0,
        "get_account",
        json!({ "address": net.address("bob"), "proof": true }),
    );
    (0..3).for_each(|_| drop(net.pay(0)));
    let caught =
        |forger: Forger, words: &str, cause: &str| drop(forger.run(net, words).fails(1, cause));

    let absent = |reply: &mut Value| {
        (reply["exists"], reply["account"], reply["balances"]) =
            (json!(false), Value::Null, json!({}));
    };
    caught(
        Forger::start(net, "get_account", absent),
        "account show @bob",
        "not in the state",
    );
    let richer = |reply: &mut Value| reply["balances"]["USD"] = json!("1");
    caught(
        Forger::start(net, "get_account", richer),
        "account show @bob",
        "not those that it proved",
    );
    let stale = move |reply: &mut Value| *reply = old.clone();
    caught(
        Forger::start(net, "get_account", stale),
        "account show @bob --min-height 3",
        "old state",
    );
    let unsigned = |reply: &mut Value| reply["proof"]["block"]["certificate"] = Value::Null;
    caught(
        Forger::start(net, "get_account", unsigned),
        "account show @bob",
        "no certificate",
    );
    let emptied = |reply: &mut Value| reply["transactions"] = json!([]);
    caught(
        Forger::start(net, "get_block", emptied),
        "block 2",
        "not those of block 2",
    );

    let skip =
        |reply: &mut Value| reply["movements"][1]["hash"] = reply["movements"][0]["hash"].clone();
    caught(
        Forger::start(net, "get_movements", skip),
        "movements @bob",
        "left out a movement",
    );
    caught(
        Forger::start(net, "get_movements", skip),
        "statement @bob --out all.json",
        "is missing",
    );
}
