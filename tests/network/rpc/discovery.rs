//! The OpenRPC document describes what a node really takes and gives.

use std::{fs, process::Command};

use jsonrpsee::{
    core::{
        client::{ClientT, SubscriptionClientT, SubscriptionKind},
        params::ObjectParams,
    },
    rpc_params,
    ws_client::WsClientBuilder,
};
use quorate::crypto::SecretKey;
use serde_json::{Value, json};

use super::transactions::{base64, every_operation_of_version_2, hold, payment, settle, signed};
use crate::harness::{Network, Run, block_on};

/// Subscribes and unsubscribes over a WebSocket, and gives the two calls.
async fn subscription_calls(url: String) -> [Value; 2] {
    let socket = WsClientBuilder::new()
        .build(url.replace("http", "ws"))
        .await
        .unwrap();
    let (params, mut named) = (
        json!({ "from_height": 1, "transactions": true, "raw": false }),
        ObjectParams::new(),
    );
    params
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(name, value)| named.insert(name, value).unwrap());
    let mut blocks = socket
        .subscribe::<Value, _>("subscribe_blocks", named, "unsubscribe_blocks")
        .await
        .unwrap();
    let block = blocks.next().await.unwrap().unwrap();
    let SubscriptionKind::Subscription(id) = blocks.kind() else {
        unreachable!()
    };
    let ended: Value = socket
        .request("unsubscribe_blocks", rpc_params![id])
        .await
        .unwrap();
    assert_eq!(ended, true);
    [
        json!({ "method": "subscribe_blocks", "params": params, "result": id, "block": block }),
        json!({ "method": "unsubscribe_blocks", "params": { "subscription": id }, "result": ended }),
    ]
}

#[test]
fn the_openrpc_document_fits_real_replies_of_every_method() {
    let mut network = Network::create_with("--protocol-version 2", 4);
    network.start_with(3, "--misbehave double-vote");
    network.start_all();
    let network = network;
    let (alice, bob) = (network.address("alice"), network.address("bob"));
    let stranger = SecretKey::from_seed([1; 32]).public();
    let commit = |account: &str, nonce, operation: Value| {
        let entry = settle(
            &network,
            0,
            &signed(&network, account, nonce, json!([operation])),
        );
        assert_eq!(entry["status"], "committed", "{entry}");
        entry["hash"].clone()
    };
    let governance = || network.rpc(0, "get_governance", json!({}))["governance"].take();
    let propose = |nonce, change| {
        commit(
            "admin0",
            nonce,
            json!({ "type": "propose", "by": network.address("admin0"), "change": change }),
        )
    };

    // A history with a hold, a failure, evidence, a finished epoch and an open proposal.
    let paid = commit("alice", 0, payment(&network, 5, "first"));
    commit("alice", 1, hold(&network));
    let everything = signed(&network, "alice", 2, every_operation_of_version_2(&network));
    let failed = settle(&network, 0, &everything);
    assert_eq!(failed["status"], "failed");
    network.wait_status(0, "to hold evidence", |status| !status.evidence.is_empty());
    propose(0, json!({ "type": "remove_validator", "name": "node3" }));
    let proposal = governance()["proposals"][0]["id"].take();
    for admin in ["admin1", "admin2"] {
        commit(
            admin,
            0,
            json!({ "type": "approve", "by": network.address(admin), "proposal": proposal }),
        );
    }
    let queue = json!({
        "type": "queue", "from": alice, "to": bob, "asset": "USD", "units": "999999999999",
        "urgent": false, "deadline_ms": network.status(0).time_ms + 3_600_000, "reference": "",
    });
    let queued = commit("alice", 4, queue);
    let id = format!("{}:0", queued.as_str().unwrap());
    propose(1, json!({ "type": "freeze", "account": bob }));
    assert_eq!(governance()["epoch"], 1);
    let head = network.status(0).height;

    let rival = base64(&signed(&network, "alice", 0, json!([])));
    let fresh = base64(&signed(&network, "alice", 3, json!([])));
    let requests = [
        ("status", json!({})),
        (
            "submit",
            json!({ "transactions": [base64(&everything), rival, fresh, "AA=="], "wait": false }),
        ),
        ("get_transaction", json!({ "hash": failed["hash"] })),
        ("get_transaction", json!({ "sender": alice, "nonce": "0" })),
        ("get_transaction", json!({ "sender": alice, "nonce": "99" })),
        (
            "get_account",
            json!({ "address": alice, "min_height": head, "proof": true }),
        ),
        ("get_account", json!({ "address": stranger, "proof": true })),
        (
            "get_nonce",
            json!({ "sender": alice, "nonce": "0", "min_height": head, "proof": true }),
        ),
        ("get_nonce", json!({ "sender": bob, "nonce": "0" })),
        ("get_assets", json!({ "min_height": head, "proof": true })),
        (
            "get_governance",
            json!({ "min_height": head, "proof": true }),
        ),
        ("get_transaction", json!({ "hash": queued })),
        (
            "get_queue",
            json!({ "address": alice, "asset": "USD", "limit": 9, "min_height": head, "proof": true }),
        ),
        (
            "get_queue",
            json!({ "address": alice, "asset": "EUR", "after": id }),
        ),
        (
            "get_payments",
            json!({ "ids": [id, paid], "min_height": head, "proof": true }),
        ),
        ("request_block", json!({ "time_ms": 1 })),
        (
            "dry_run",
            json!({ "transaction": network.transfer().body(), "keys": [alice], "min_height": head }),
        ),
        (
            "get_settlement",
            json!({ "address": bob, "min_height": head }),
        ),
        (
            "get_customer",
            json!({ "address": alice, "min_height": head, "proof": true }),
        ),
        (
            "get_holds",
            json!({ "address": bob, "limit": 9, "min_height": head, "proof": true }),
        ),
        ("get_holds", json!({ "address": bob, "after": [alice, 99] })),
        (
            "get_directory",
            json!({ "min_height": head, "proof": true }),
        ),
        ("get_block", json!({ "height": 0 })),
        (
            "get_block",
            json!({ "height": failed["height"], "transactions": true }),
        ),
        ("get_block", json!({ "transactions": false })),
        ("get_block", json!({ "height": 1, "raw": true })),
        (
            "get_movements",
            json!({ "address": alice, "after_seq": 0, "limit": 2, "min_height": head }),
        ),
        ("get_receipt", json!({ "hash": failed["hash"] })),
        (
            "get_receipt",
            json!({ "hash": paid, "checkpoint_height": head }),
        ),
        (
            "get_inclusions",
            json!({ "hashes": [paid, failed["hash"]], "anchor_height": head }),
        ),
        (
            "get_anchor",
            json!({ "height": head, "checkpoint_height": 1 }),
        ),
        ("get_epochs", json!({ "from_epoch": 0 })),
        ("get_evidence", json!({})),
        ("rpc.discover", json!({})),
    ];
    let call = |(method, params): (&str, Value)| json!({ "method": method, "result": network.rpc(0, method, params.clone()), "params": params });
    let mut calls: Value = requests
        .map(call)
        .into_iter()
        .chain(block_on(subscription_calls(network.url(0))))
        .collect();

    let document = network.rpc(0, "rpc.discover", json!({}));
    assert_eq!(document["info"]["version"], env!("CARGO_PKG_VERSION"));
    fs::write(network.path("openrpc.json"), document.to_string()).unwrap();
    let conform = |calls: &Value| {
        fs::write(network.path("calls.json"), calls.to_string()).unwrap();
        // The system's Python, for which scripts/test installs python3-jsonschema.
        let mut python = Command::new("/usr/bin/python3");
        python.arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/network/rpc/conform.py"
        ));
        Run::of(
            python
                .args(["openrpc.json", "calls.json"])
                .current_dir(network.dir()),
        )
    };
    conform(&calls).ok();
    calls[0]["result"]["validators"][0]["undocumented"] = json!(1);
    conform(&calls).fails(1, "undocumented");
}
