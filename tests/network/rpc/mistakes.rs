//! Bad transactions and wrong parameters get answers that name the cause.

use base64::{Engine, prelude::BASE64_STANDARD};
use quorate::{
    api::{self, code},
    crypto::{Hash, SecretKey},
};
use serde_json::json;

use super::transactions::{base64, body, payment, sign, signed};
use crate::harness::Network;

const INVALID_PARAMS: i32 = -32602;

#[test]
fn each_bad_transaction_is_rejected_with_its_cause_and_a_good_one_among_them_commits() {
    let network = Network::launch(1);
    let unsigned = |nonce| body(&network, "alice", nonce, json!([payment(&network, 1, "")]));
    let expiring_at = |expires_at_ms| {
        let mut body = unsigned(1);
        body.expires_at_ms = expires_at_ms;
        base64(&sign(&network, "alice", body))
    };
    let good = sign(&network, "alice", unsigned(0));
    let (bytes, encode) = (good.as_bytes(), |bytes: &[u8]| {
        BASE64_STANDARD.encode(bytes)
    });
    let mut forged = sign(&network, "alice", unsigned(2)).as_bytes().to_vec();
    *forged.iter_mut().nth_back(40).unwrap() ^= 1;
    let for_another_chain = unsigned(3)
        .sign(&Hash([7; 32]), [&network.key("alice")])
        .unwrap();
    let too_much = signed(
        &network,
        "alice",
        4,
        json!([payment(&network, 1, ""), payment(&network, u128::MAX, "")]),
    );

    let cases = [
        (String::new(), "rejected", "malformed", "transaction"),
        ("not base64!".into(), "rejected", "malformed", "base64"),
        (
            encode(&bytes[..bytes.len() - 1]),
            "rejected",
            "malformed",
            "transaction",
        ),
        (
            encode(&[bytes, &[0]].concat()),
            "rejected",
            "malformed",
            "transaction",
        ),
        (
            encode(&[&[2], &bytes[1..]].concat()),
            "rejected",
            "malformed",
            "version",
        ),
        (encode(&vec![1; 300_000]), "rejected", "malformed", "262144"),
        (encode(&forged), "rejected", "bad_signature", "signature"),
        (
            base64(&for_another_chain),
            "rejected",
            "bad_signature",
            "another chain",
        ),
        (
            base64(&sign(&network, "bob", unsigned(5))),
            "rejected",
            "unauthorized",
            "keys",
        ),
        (expiring_at(1), "rejected", "expired", "expired"),
        (
            expiring_at(u64::MAX),
            "rejected",
            "expires_too_late",
            "30 days",
        ),
        (base64(&too_much), "failed", "insufficient_funds", "balance"),
    ];
    let transactions: Vec<_> = cases
        .iter()
        .map(|case| case.0.clone())
        .chain([base64(&good)])
        .collect();
    let reply = network.rpc(
        0,
        "submit",
        json!({ "transactions": transactions, "wait": true }),
    );
    let (last, entries) = reply["results"].as_array().unwrap().split_last().unwrap();
    assert_eq!(
        (entries.len(), last["status"].as_str()),
        (cases.len(), Some("committed"))
    );
    for (entry, (_, status, reason, words)) in entries.iter().zip(&cases) {
        let message = entry["message"].as_str().unwrap();
        assert!(
            entry["status"] == *status && entry["reason"] == *reason && message.contains(words),
            "{entry}"
        );
        // Whoever holds the body can still have it signed properly.
        assert!(
            entry["final"] == false || matches!(*reason, "expired" | "insufficient_funds"),
            "{entry}"
        );
    }
    assert_eq!(entries.last().unwrap()["operation"], 1);
    let bob = network.rpc(
        0,
        "get_account",
        json!({ "address": network.address("bob") }),
    );
    assert_eq!(bob["balances"]["USD"], "100000001");
}

#[test]
fn wrong_parameters_are_refused_by_name() {
    let network = Network::launch(1);
    let paid = network.pay(0).hash;
    let (alice, absent) = (network.address("alice").to_string(), Hash([7; 32]));
    let mistyped = format!(
        "{}{}",
        &alice[..60],
        if alice.ends_with('q') { 'p' } else { 'q' }
    );
    let cases = [
        (
            "status",
            json!({ "verbose": true }),
            INVALID_PARAMS,
            "verbose",
        ),
        ("submit", json!({}), INVALID_PARAMS, "transactions"),
        (
            "submit",
            json!({ "transactions": "AA==" }),
            INVALID_PARAMS,
            "transactions",
        ),
        (
            "submit",
            json!({ "transactions": [], "wait": "yes" }),
            INVALID_PARAMS,
            "wait",
        ),
        (
            "submit",
            json!({ "transactions": vec![""; api::MAX_SUBMIT + 1] }),
            INVALID_PARAMS,
            "4096",
        ),
        (
            "submit",
            json!({ "transactions": ["A".repeat(api::MAX_REQUEST_BYTES)] }),
            -32007,
            "limit",
        ),
        ("get_account", json!(null), INVALID_PARAMS, "address"),
        (
            "get_account",
            json!({ "adress": alice }),
            INVALID_PARAMS,
            "adress",
        ),
        (
            "get_account",
            json!({ "address": mistyped }),
            INVALID_PARAMS,
            "checksum",
        ),
        (
            "get_account",
            json!({ "address": alice, "min_height": u64::MAX }),
            code::BEHIND,
            "height",
        ),
        ("get_transaction", json!({}), INVALID_PARAMS, "hash"),
        (
            "get_transaction",
            json!({ "sender": alice }),
            INVALID_PARAMS,
            "nonce",
        ),
        (
            "get_transaction",
            json!({ "hash": "abc" }),
            INVALID_PARAMS,
            "64 hex",
        ),
        (
            "get_nonce",
            json!({ "sender": alice, "nonce": "-1" }),
            INVALID_PARAMS,
            "nonce",
        ),
        (
            "get_block",
            json!({ "height": -1 }),
            INVALID_PARAMS,
            "height",
        ),
        (
            "get_block",
            json!({ "height": u64::MAX }),
            code::NOT_FOUND,
            "block",
        ),
        (
            "get_movements",
            json!({ "address": alice, "limit": 0 }),
            INVALID_PARAMS,
            "limit",
        ),
        (
            "get_receipt",
            json!({ "hash": absent }),
            code::NOT_FOUND,
            "transaction",
        ),
        (
            "get_receipt",
            json!({ "hash": paid, "checkpoint_height": u64::MAX }),
            code::NOT_FOUND,
            "block",
        ),
        (
            "get_inclusions",
            json!({ "hashes": vec![paid; 257], "anchor_height": 1 }),
            INVALID_PARAMS,
            "256",
        ),
        (
            "get_inclusions",
            json!({ "hashes": [paid], "anchor_height": 0 }),
            code::NOT_FOUND,
            "block",
        ),
        (
            "get_anchor",
            json!({ "height": u64::MAX }),
            code::NOT_FOUND,
            "block",
        ),
        ("subscribe_blocks", json!({}), -32600, "WebSocket"),
        ("transfer", json!({}), -32601, "rpc.discover"),
    ];
    let unclear = cases
        .into_iter()
        .filter_map(|(method, params, code, words)| {
            let answer = network.try_rpc(0, method, params);
            let is_clear = answer.as_ref().is_err_and(|error| {
                error["code"] == code
                    && error["message"]
                        .as_str()
                        .is_some_and(|message| message.contains(words))
            });
            (!is_clear)
                .then(|| format!("{method} should say {code} and {words:?}, but said {answer:?}\n"))
        });
    let unclear = String::from_iter(unclear);
    assert!(unclear.is_empty(), "{unclear}");

    // Past the end is an empty page, however far past.
    let movements = network.rpc(
        0,
        "get_movements",
        json!({ "address": alice, "after_seq": u64::MAX }),
    );
    assert_eq!(
        json!([movements["total"], movements["movements"]]),
        json!([1, []])
    );
    assert_eq!(
        network.rpc(0, "get_epochs", json!({ "from_epoch": u64::MAX }))["links"],
        json!([])
    );
    let stranger = SecretKey::from_seed([1; 32]).public();
    assert_eq!(
        network.rpc(0, "get_account", json!({ "address": stranger }))["exists"],
        false
    );
    assert_eq!(
        network.rpc(0, "get_transaction", json!({ "hash": absent }))["status"],
        "unknown"
    );
}
