//! Builds transactions from their JSON form, and submits them over the bare RPC.

use base64::{Engine, prelude::BASE64_STANDARD};
use quorate::{
    crypto::SecretKey,
    ledger::{Body, Nonce, Sender, Transaction},
};
use serde_json::{Value, json};

use crate::harness::{Network, wait_for};

/// An unsigned transaction of an account's, valid for an hour. `operations` are in their JSON form.
pub fn body(network: &Network, account: &str, nonce: u64, operations: Value) -> Body {
    let sender = Sender {
        address: network.address(account),
        nonce: Nonce(nonce),
    };
    let expires_at_ms = jiff::Timestamp::now().as_millisecond() as u64 + 3_600_000;
    Body::new(
        vec![sender],
        expires_at_ms,
        serde_json::from_value(operations).unwrap(),
    )
}

pub fn sign(network: &Network, account: &str, body: Body) -> Transaction {
    body.sign(&network.genesis().chain_id(), [&network.key(account)])
        .unwrap()
}

pub fn signed(network: &Network, account: &str, nonce: u64, operations: Value) -> Transaction {
    sign(network, account, body(network, account, nonce, operations))
}

/// The operation by which alice pays bob in USD.
pub fn payment(network: &Network, units: u128, reference: &str) -> Value {
    let (from, to, units) = (
        network.address("alice"),
        network.address("bob"),
        units.to_string(),
    );
    json!({ "type": "transfer", "from": from, "to": to, "asset": "USD", "units": units, "reference": reference })
}

pub fn base64(transaction: &Transaction) -> String {
    BASE64_STANDARD.encode(transaction.as_bytes())
}

pub fn submit(network: &Network, index: usize, transaction: &Transaction, wait: bool) -> Value {
    let params = json!({ "transactions": [base64(transaction)], "wait": wait });
    network.rpc(index, "submit", params)["results"][0].take()
}

/// Submits until the entry is final, which takes more than one call only on a very busy machine.
pub fn settle(network: &Network, index: usize, transaction: &Transaction) -> Value {
    wait_for("a final entry", || {
        Some(submit(network, index, transaction, true)).filter(|entry| entry["final"] == true)
    })
}

/// The operation by which alice reserves 250.00 USD for bob, until 2100.
pub fn hold(network: &Network) -> Value {
    let mut hold = payment(network, 25_000, "deposit");
    (hold["type"], hold["deadline_ms"]) = (json!("hold"), json!(4_102_444_800_000_u64));
    hold
}

/// As [`every_operation`], with those of protocol version 2 too.
pub fn every_operation_of_version_2(network: &Network) -> Value {
    let (me, you) = (network.address("alice"), network.address("bob"));
    let (hash, zeros) = ("ab".repeat(32), |bytes| {
        BASE64_STANDARD.encode(vec![0; bytes])
    });
    let id = format!("{hash}:1");
    let settled =
        json!({ "id": id, "from": you, "to": me, "asset": "USD", "units": "1", "reference": "" });
    let text = json!({ "key_hash": hash, "envelopes": zeros(80), "ciphertext": zeros(272) });
    let changes = [
        json!({ "type": "name", "name": "NORTH", "account": you }),
        json!({ "type": "unname", "name": "NORTH" }),
        json!({ "type": "revoke_registrar", "registrar": you }),
        json!({ "type": "restore_registrar", "registrar": you }),
        json!({ "type": "freeze_line", "registrar": you }),
        json!({ "type": "unfreeze_line", "registrar": you }),
        json!({ "type": "remove_servicer", "account": you }),
    ];
    let operations = [
        json!({ "type": "queue", "from": me, "to": you, "asset": "USD", "units": "1", "urgent": true, "deadline_ms": 1, "reference": "" }),
        json!({ "type": "attach", "by": me, "text": text }),
        json!({ "type": "cancel_queued", "by": me, "payment": id }),
        json!({ "type": "prioritise", "by": me, "payment": id, "urgent": true }),
        json!({ "type": "settle", "by": me, "payments": [settled], "lapsed": [id] }),
        json!({ "type": "set_servicer", "account": me, "servicer": you, "recovery_delay_ms": 1000 }),
        json!({ "type": "set_blocked", "by": me, "account": you, "blocked": true }),
        json!({ "type": "start_recovery", "by": me, "account": you, "keys": [me], "threshold": 1 }),
        json!({ "type": "complete_recovery", "by": me, "account": you, "keys": [me], "threshold": 1 }),
        json!({ "type": "object", "account": me }),
        json!({ "type": "publish_key", "account": me, "key": hash }),
    ];
    let proposals = changes.map(|change| json!({ "type": "propose", "by": me, "change": change }));
    let mut all = every_operation(network);
    all.as_array_mut()
        .unwrap()
        .extend(operations.into_iter().chain(proposals));
    all
}

/// One of each operation and of each change of protocol version 1. Together they fail, which leaves them in a block all
/// the same.
pub fn every_operation(network: &Network) -> Value {
    let (me, you) = (network.address("alice"), network.address("bob"));
    let key = SecretKey::from_seed([1; 32]).public();
    let changes = [
        json!({ "type": "add_validator", "name": "new", "key": key, "admin": you, "address": "/dns4/new.example/tcp/1" }),
        json!({ "type": "remove_validator", "name": "node1" }),
        json!({ "type": "replace_key", "name": "node1", "key": key, "address": "" }),
        json!({ "type": "replace_admin", "name": "node1", "admin": you }),
        json!({ "type": "add_observer", "name": "new", "key": key }),
        json!({ "type": "remove_observer", "name": "new" }),
        json!({ "type": "register_asset", "code": "GBP", "decimals": 2, "issuer": you }),
        json!({ "type": "freeze", "account": you }),
        json!({ "type": "unfreeze", "account": you }),
        json!({ "type": "set_params", "values": [["view_timeout_ms", 2000]] }),
        json!({ "type": "upgrade", "protocol_version": 2 }),
    ];
    let operations = [
        payment(network, 1, "rent"),
        json!({ "type": "open", "by": me, "address": key, "registrar": true }),
        json!({ "type": "mint", "by": me, "to": you, "asset": "USD", "units": "1", "reference": "" }),
        json!({ "type": "burn", "by": me, "asset": "USD", "units": "1", "reference": "" }),
        json!({ "type": "set_keys", "account": me, "keys": [key], "threshold": 1 }),
        hold(network),
        json!({ "type": "capture", "by": me, "payer": you, "hold": 1, "units": "1", "reference": "" }),
        json!({ "type": "release", "by": me, "payer": you, "hold": 1, "reference": "" }),
        json!({ "type": "approve", "by": me, "proposal": 1 }),
        json!({ "type": "ready", "node": me }),
    ];
    let proposals = changes.map(|change| json!({ "type": "propose", "by": me, "change": change }));
    operations.into_iter().chain(proposals).collect()
}
