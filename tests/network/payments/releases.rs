//! The client against nodes of other releases: a later one, whose operations, reasons and statuses
//! it does not know, and 0.1.0, which gives no blocks as bytes.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use jsonrpsee::types::{ErrorObjectOwned, error::INVALID_PARAMS_CODE};
use quorate::{
    api::{BlockReply, Standing},
    chain::{Header, Height, Phase, View},
    client::{Blocks, Error},
    crypto::{Hash, SecretKey},
    ledger::{Body, Nonce, Sender},
};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{proxy::Proxy, *};
use crate::harness::{DEADLINE, block_on};

const LATER_VERSION: u32 = 99;
/// In BCS, the number of an operation or a reason that no release has.
const UNKNOWN_VARIANT: u8 = 127;
/// Where the first operation starts in a transaction with one sender and no memo.
const FIRST_OPERATION: usize = 1 + 41 + 8 + 1 + 1;
/// The proxy shows a transfer with this reference as an operation of the later release.
const LATER: &str = "from-a-later-release";

fn sha256(parts: &[&[u8]]) -> Hash {
    Hash(Sha256::digest(parts.concat()).into())
}

fn merkle_root(leaves: &[Hash]) -> Hash {
    if let [only] = leaves {
        return *only;
    }
    let (left, right) = leaves.split_at(1 << (leaves.len() - 1).ilog2());
    sha256(&[&[1], &merkle_root(left).0, &merkle_root(right).0])
}

fn bytes(text: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap()
}

/// The only validator of a network, as it would be after an upgrade.
struct LaterRelease {
    chain_id: Hash,
    key: SecretKey,
}

impl LaterRelease {
    fn of(net: &Network) -> Self {
        Self {
            chain_id: net.genesis().chain_id(),
            key: SecretKey::from_pem(&read(net, "node0/node.key")).unwrap(),
        }
    }

    fn proxy(self, net: &Network) -> Proxy {
        Proxy::start(net, move |method, _, result| {
            self.rewrite(method, result);
            Ok(())
        })
    }

    fn rewrite(&self, method: &str, result: &mut Value) {
        rename_codes(result);
        if method == "get_block" && result["header"]["height"] != 0 {
            self.upgrade_block(result);
        }
    }

    /// Somebody else's transaction, whose unknown operation failed for an unknown reason.
    fn strangers_entry(&self) -> Value {
        let stranger = SecretKey::from_seed([9; 32]);
        let sender = Sender {
            address: stranger.public().into(),
            nonce: Nonce(1),
        };
        let mut body = bcs::to_bytes(&Body::new(vec![sender], 1, Vec::new())).unwrap();
        body.pop();
        body.extend([1, UNKNOWN_VARIANT, 4, 5, 6]);
        let hash = sha256(&[b"quorate/transaction/1", &self.chain_id.0, &body]);
        body.extend(bcs::to_bytes(&vec![(stranger.public(), stranger.sign(&hash))]).unwrap());
        json!({
            "hash": hash,
            "transaction_bytes": BASE64_STANDARD.encode(body),
            "outcome_bytes": BASE64_STANDARD.encode([1, 0, 0, UNKNOWN_VARIANT, 0]),
        })
    }

    fn upgrade_block(&self, block: &mut Value) {
        let entries = block["transactions"].as_array_mut().unwrap();
        if !entries.is_empty() {
            entries.push(self.strangers_entry());
            let (bodies, leaves): (Vec<_>, Vec<_>) = entries.iter_mut().map(upgrade_entry).unzip();
            let header = &mut block["header"];
            header["transaction_count"] = json!(leaves.len());
            header["results_root"] = json!(merkle_root(&leaves));
            let bodies = bcs::to_bytes(&bodies).unwrap();
            header["body_hash"] = json!(sha256(&[b"quorate/body/1", &bodies]));
        }
        block["hash"] = self.certify(block);
    }

    /// Raises the version in a block's header, and signs it again. Gives its new hash.
    fn certify(&self, block: &mut Value) -> Value {
        block["header"]["protocol_version"] = json!(LATER_VERSION);
        let header: Header = serde_json::from_value(block["header"].clone()).unwrap();
        let view: View = serde_json::from_value(block["certificate"]["view"].clone()).unwrap();
        let vote = (
            self.chain_id,
            Phase::Commit,
            header.height,
            view,
            header.hash(),
        );
        let digest = sha256(&[b"quorate/vote/1", &bcs::to_bytes(&vote).unwrap()]);
        block["certificate"]["signatures"][0]["signature"] = json!(self.key.sign(&digest));
        json!(header.hash())
    }
}

/// Gives the entry's transaction and its leaf among the results.
fn upgrade_entry(entry: &mut Value) -> (Vec<u8>, Hash) {
    let mut transaction = bytes(&entry["transaction_bytes"]);
    if String::from_utf8_lossy(&transaction).contains(LATER) {
        transaction[FIRST_OPERATION] = UNKNOWN_VARIANT;
    }
    let mut outcome = bytes(&entry["outcome_bytes"]);
    if let [1, _, _, reason, ..] = &mut outcome[..] {
        *reason = UNKNOWN_VARIANT;
    }
    entry["transaction_bytes"] = BASE64_STANDARD.encode(&transaction).into();
    entry["outcome_bytes"] = BASE64_STANDARD.encode(&outcome).into();
    let hash: Hash = entry["hash"].as_str().unwrap().parse().unwrap();
    (transaction, sha256(&[&[0], &hash.0, &outcome]))
}

/// Does to JSON what [`upgrade_entry`] does to bytes, and gives `committed` a new name.
fn rename_codes(value: &mut Value) {
    if value["type"] == "transfer" && value["reference"] == LATER {
        value["type"] = json!("teleport");
    }
    if value["reason"] == "insufficient_funds" {
        value["reason"] = json!("bad_weather");
    }
    if value["status"] == "committed" {
        value["status"] = json!("settled");
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(rename_codes),
        Value::Object(fields) => fields.values_mut().for_each(rename_codes),
        _ => {}
    }
}

#[track_caller]
fn next(blocks: &mut Blocks) -> BlockReply {
    let block = block_on(async { tokio::time::timeout(DEADLINE, blocks.next()).await });
    block.unwrap().unwrap()
}

/// Pays enough rows at once that the client proves them by their block.
#[track_caller]
fn pay_many(net: &Network, proxy: &Proxy) {
    let rows: String = (0..40)
        .map(|row| format!("r{row},@carol,1,USD\n"))
        .collect();
    write(
        net,
        "many.csv",
        &format!("reference,to,amount,asset\n{rows}"),
    );
    let pay = || {
        proxy
            .run(net, "pay many.csv --batch may +alice --json")
            .json()
    };
    assert_eq!(pay()["paid"], 40);
    assert_eq!(pay()["already_paid"], 40);
    assert_eq!(balance(net, "carol", "USD"), "1000040.00");
}

#[test]
fn a_strangers_unknown_operation_and_reason_stop_neither_a_subscription_nor_a_payment() {
    let net = &Network::launch(1);
    let proxy = LaterRelease::of(net).proxy(net);
    let (client, first) = (proxy.client(net), net.pay(0));
    let mut blocks = client.subscribe(Height(1));
    let block = next(&mut blocks);
    let [own, strangers] = &block.transactions[..] else {
        panic!("{block:?}")
    };
    assert_eq!(
        (&own.transaction, own.is_too_new()),
        (&first.transaction, false)
    );
    assert!(strangers.is_too_new() && strangers.is_final && strangers.transaction.is_none());
    assert_eq!(
        (strangers.status, strangers.operation, strangers.reason),
        (Standing::Failed, Some(0), None)
    );

    pay_many(net, &proxy);
    assert_eq!(next(&mut blocks).header.height, Height(2));
    assert!(client.liars().is_empty());
    let shown = proxy.run(net, "block 1").ok();
    assert_says(&shown, "the reason is one that this version does not know");
    assert_says(&shown, "operations that this version does not know");
}

#[test]
fn an_accounts_own_unknown_operation_or_reason_still_has_a_proved_outcome() {
    let net = &Network::launch(1);
    let proxy = LaterRelease::of(net).proxy(net);
    let transfer = "transfer +alice --to @bob --asset USD --batch may --json";
    let failed = proxy.run(net, &format!("{transfer} --reference a --amount 2000000"));
    let failed = parse(&failed.fails(1, "this version does not know"));
    assert_eq!(
        (&failed["status"], &failed["final"]),
        (&json!("failed"), &json!(true))
    );
    // Whatever its reason, a failure frees the next attempt.
    proxy
        .run(net, &format!("{transfer} --reference a --amount 1"))
        .ok();

    // An unknown operation may have paid, so its reference is neither paid again nor cancelled.
    let later = format!("{transfer} --reference {LATER} --amount 5");
    let hash = run(net, &later).json()["hash"].as_str().unwrap().to_owned();
    proxy
        .run(net, &later)
        .fails(1, "this version does not know");
    let cancel = format!("tx cancel --batch may --reference {LATER} +alice");
    proxy.run(net, &cancel).fails(1, "already happened");
    proxy
        .run(net, &format!("tx cancel {hash} +alice"))
        .fails(1, "too new");
    assert_says(
        &proxy.run(net, &format!("tx show {hash}")).ok(),
        "committed in block 3",
    );
    assert_eq!(balance(net, "bob", "USD"), "1000006.00");

    let page = block_on(proxy.client(net).movements(net.address("bob"), 0, 10)).unwrap();
    let lines = page.movements.iter();
    let lines: Vec<_> = lines
        .map(|line| (line.delta.units().0, line.counterparty))
        .collect();
    assert_eq!(lines, [(100, Some(net.address("alice"))), (500, None)]);
}

#[test]
fn an_unknown_status_or_refusal_leaves_the_outcome_open_and_accuses_nobody() {
    let net = &Network::launch(1);
    for (code, report) in [
        ("parked", json!({ "status": "parked", "final": false })),
        ("evicted", json!({ "status": "evicted", "final": true })),
        (
            "quota",
            json!({ "status": "rejected", "reason": "quota", "final": true }),
        ),
    ] {
        let proxy = Proxy::forging(net, "submit", move |reply| {
            let hash = reply["results"][0]["hash"].take();
            reply["results"][0] = report.clone();
            reply["results"][0]["hash"] = hash;
        });
        let sent = proxy.run(
            net,
            "transfer +alice --to @bob --amount 1 --asset USD --timeout 1",
        );
        assert!(!sent.stderr.contains("lying"), "{sent:?}");
        sent.fails(3, code);
    }

    let proxy = Proxy::forging(net, "status", |status| {
        status["activity"] = json!("resting")
    });
    assert_says(&proxy.run(net, "status").ok(), "this version does not know");
    let proxy = Proxy::forging(net, "status", |status| status["role"] = json!("learner"));
    assert_says(&proxy.run(net, "account show @bob").ok(), "(verified)");
}

#[test]
fn an_error_tells_too_new_from_forged_and_from_garbled() {
    let net = &Network::launch(1);
    let transfer = format!("transfer +alice --to @bob --amount 1 --asset USD --reference {LATER}");
    let paid = run(net, &format!("{transfer} --receipt receipt.json --json")).json();
    let hash: Hash = paid["hash"].as_str().unwrap().parse().unwrap();
    let receipt_error = |proxy: Proxy| block_on(proxy.client(net).receipt(hash, None)).unwrap_err();

    let too_new = receipt_error(LaterRelease::of(net).proxy(net));
    assert!(matches!(&too_new, Error::TooNew(cause) if cause.contains("version 99")));
    assert!(!too_new.is_forged());

    // No quorum has certified a later version.
    let garbled = receipt_error(Proxy::forging(net, "get_receipt", rename_codes));
    assert!(matches!(garbled, Error::Unanswered(_)) && !garbled.is_forged());
    let impostor = LaterRelease {
        key: SecretKey::from_seed([8; 32]),
        ..LaterRelease::of(net)
    };
    assert!(receipt_error(impostor.proxy(net)).is_forged());

    // Bytes that cannot be decoded are still checked, and so is the hash beside them.
    for field in ["hash", "transaction_bytes", "outcome_bytes"] {
        let later = LaterRelease::of(net);
        let proxy = Proxy::forging(net, "get_block", move |block| {
            later.rewrite("get_block", block);
            if let [own, strangers] = &mut block["transactions"].as_array_mut().unwrap()[..] {
                strangers[field] = own[field].clone();
            }
        });
        let error = block_on(proxy.client(net).block(Some(Height(1)))).unwrap_err();
        assert!(error.is_forged(), "{field}: {error}");
    }

    let mut receipt = parse(&read(net, "receipt.json"));
    rename_codes(&mut receipt);
    write(net, "garbled.json", &receipt.to_string());
    let garbled = run(net, "verify garbled.json");
    assert!(!garbled.stderr.contains("too new"), "{garbled:?}");
    garbled.fails(1, "teleport");
    LaterRelease::of(net).certify(&mut receipt["anchor"]["block"]);
    write(net, "later.json", &receipt.to_string());
    run(net, "verify later.json").fails(1, "too new to check");
}

#[test]
fn a_node_that_gives_no_bytes_is_asked_for_decoded_blocks() {
    let net = &Network::launch(1);
    let refusals = Arc::new(AtomicUsize::new(0));
    let counted = refusals.clone();
    let proxy = Proxy::start(net, move |_, params, _| {
        if !params.contains_key("raw") {
            return Ok(());
        }
        counted.fetch_add(1, Relaxed);
        let cause = "invalid parameters: unknown field `raw`";
        Err(ErrorObjectOwned::owned(
            INVALID_PARAMS_CODE,
            cause,
            None::<()>,
        ))
    });
    pay_many(net, &proxy);
    assert!(refusals.load(Relaxed) > 0);

    let decoded: BlockReply =
        serde_json::from_value(net.rpc(0, "get_block", json!({ "height": 1 }))).unwrap();
    for client in [proxy.client(net), net.client(&[0])] {
        assert_eq!(next(&mut client.subscribe(Height(1))), decoded);
        assert_eq!(
            block_on(client.block(Some(Height(1)))).unwrap().unwrap(),
            decoded
        );
    }
}
