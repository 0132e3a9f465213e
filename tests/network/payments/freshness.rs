//! Answers that are true and old: from a node that is cut off, and from keys that have retired.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use quorate::{
    api::Activity,
    chain::{Header, Phase, View},
    crypto::SecretKey,
    ledger::Nonce,
    payments::TransactionFile,
};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{proxy::Proxy, *};
use crate::harness::{block_on, wait_for, wait_until};

#[test]
fn a_node_that_is_cut_off_is_passed_over_or_said_to_be_so() {
    let mut network = Network::create(4);
    // Node 0 listens where nobody dials, and dials where nobody listens.
    let port = |index| format!("/tcp/{}", network.ports.peer(index));
    network.edit_config(0, &port(0), &port(8));
    let elsewhere = |text: String, index| text.replace(&port(index), &port(9));
    let genesis = (1..4).fold(read(&network, "genesis.json"), elsewhere);
    fs::write(network.path("node0/genesis.json"), genesis).unwrap();
    network.start(0);
    network.start_all();
    let net = &network;
    let good = format!("--rpc {}", net.url(1));
    let both = format!("--rpc {},{}", net.url(0), net.url(1));
    run(
        net,
        &format!(
            "transfer --from @alice --to @bob --amount 5 --asset USD --unsigned late.json {good}"
        ),
    )
    .ok();
    let transfer = "transfer +alice --to @bob --amount 5 --asset USD --batch may --reference a";
    run(net, &format!("{transfer} {good}")).ok();
    let to = jiff::Timestamp::now();
    net.wait_status(0, "to know that it is alone", |status| {
        status.activity == Activity::Stalled
    });

    let shown = run(net, &format!("account show @bob --json {both}"));
    assert_says(&shown.stderr, "is behind");
    assert_eq!(shown.json()["amounts"]["USD"], "1000005.00");
    let cancel = format!("tx cancel --batch may --reference a +alice {both}");
    run(net, &cancel).fails(1, "already happened");
    for words in ["account show @bob", "movements @bob", "block", "gov list"] {
        let alone = run(net, words);
        assert_says(&alone.stderr, "is cut off");
        alone.ok();
    }
    assert_says(
        &run(net, "account show @bob").ok(),
        "block 0 (verified), made ",
    );

    let statement = |rpc: &str| {
        let taken = run(
            net,
            &format!("statement @bob --out s.json --to {to} --json {rpc}"),
        );
        let is_warned = taken.stderr.contains("still open");
        let period = taken.json();
        assert_eq!(period["open"], is_warned);
        (period["movements"].as_array().unwrap().len(), is_warned)
    };
    assert_eq!(statement(""), (0, true));
    assert_eq!(statement(&both), (1, false));
    assert_eq!(statement(&good), (1, false));

    // That a file has expired does not show that it never committed.
    let mut file = parse(&read(net, "late.json"));
    file["body"]["expires_at_ms"] = json!(to.as_millisecond());
    let body: quorate::ledger::Body = serde_json::from_value(file["body"].clone()).unwrap();
    let (key, hash) = (net.key("alice"), body.hash(&net.genesis().chain_id()));
    file["signatures"] = json!([{ "key": key.public(), "signature": key.sign(&hash) }]);
    write(net, "late.json", &file.to_string());
    run(net, "tx submit late.json").fails(3, "is cut off");
    run(net, &format!("tx submit late.json {good}")).fails(1, "has expired");
}

#[test]
fn an_expired_file_that_paid_is_reported_paid_by_a_node_that_catches_up_meanwhile() {
    let net = &Network::launch(1);
    let (client, mut references) = (net.client(&[0]), 0..);
    // On a busy machine one may expire before it commits.
    let (lagging, file) = wait_for("a short-lived transfer to commit", || {
        let reference = references.next().unwrap().to_string();
        let nonces_read = AtomicUsize::new(0);
        let lagging = Proxy::lagging_until(net, &reference, move |method| {
            method == "get_nonce" && nonces_read.fetch_add(1, SeqCst) == 1
        });
        let mut body = net.transfer().body().clone();
        body.senders[0].nonce = Nonce::for_payment("may", &reference, 0);
        body.expires_at_ms = client.time_ms() + 2_000;
        let mut file = TransactionFile::new(&client, body).unwrap();
        file.sign(&net.key("alice")).ok()?;
        let is_paid = block_on(file.submit(&client, |_| ())).is_ok();
        is_paid.then_some((lagging, file))
    });
    write(net, "paid.json", &file.to_json());
    wait_until("it to expire", || {
        client.time_ms() > file.body().expires_at_ms
    });
    let again = lagging.run(net, "tx submit paid.json --json").json();
    assert_eq!(again["status"], "committed");
}

/// Signs a header afresh, as the only validator of its epoch.
fn certify(net: &Network, block: &mut Value) -> Value {
    let key = SecretKey::from_pem(&read(net, "node0/node.key")).unwrap();
    let header: Header = serde_json::from_value(block["header"].clone()).unwrap();
    let view: View = serde_json::from_value(block["certificate"]["view"].clone()).unwrap();
    let vote = (
        net.genesis().chain_id(),
        Phase::Commit,
        header.height,
        view,
        header.hash(),
    );
    let bytes = [&b"quorate/vote/1"[..], &bcs::to_bytes(&vote).unwrap()].concat();
    let digest = quorate::crypto::Hash(Sha256::digest(bytes).into());
    block["certificate"]["signatures"][0]["signature"] = json!(key.sign(&digest));
    json!(header.hash())
}

#[test]
fn what_retired_keys_sign_is_not_believed() {
    let mut network = Network::launch(1);
    let hash = network.pay(0).hash.unwrap();
    let params = json!({ "address": network.address("bob"), "proof": true });
    let mut account = network.rpc(0, "get_account", params);
    let receipt = network.rpc(0, "get_receipt", json!({ "hash": hash }));
    let mut block = network.rpc(0, "get_block", json!({ "height": 1, "raw": true }));
    let mut head = network.rpc(0, "get_block", json!({ "transactions": false }));

    let (admin, port) = (network.address("admin0"), network.ports.peer(1));
    let init = "init --home node1 --name node0 --genesis genesis.json";
    run(
        &network,
        &format!("{init} --admin {admin} --address /ip4/127.0.0.1/tcp/{port}"),
    )
    .ok();
    run(
        &network,
        "gov propose replace-key node1/member.json --key accounts/admin0.key",
    )
    .ok();
    network.start(1);
    network.wait_status(1, "to vote", |status| status.voting);
    network.stop(0);
    let net = &network;
    net.pay(1);
    run(net, "block 1").ok();

    account["height"] = json!(1_000);
    account["proof"]["block"]["header"]["height"] = json!(1_000);
    certify(net, &mut account["proof"]["block"]);
    let old_account = account.clone();
    Proxy::forging(net, "get_account", move |reply| {
        *reply = old_account.clone()
    })
    .run(net, "account show @bob")
    .fails(1, "epoch 0, which ended");
    Proxy::forging(net, "get_receipt", move |reply| *reply = receipt.clone())
        .run(net, &format!("tx show {hash}"))
        .fails(3, "epoch 0, which ended");

    block["header"]["time_ms"] = json!(1);
    block["hash"] = certify(net, &mut block);
    let show = |block: Value| {
        let forger = Proxy::start(net, move |method, params, reply| {
            if method == "get_block" && params["height"] == 1 {
                *reply = block.clone();
            }
            Ok(())
        });
        forger.run(net, "block 1")
    };
    show(block.clone()).fails(1, "not in the certified history");

    // An empty block has no transaction whose receipt would show it up.
    let genesis = net.rpc(1, "get_block", json!({ "height": 0 }));
    for field in ["transaction_count", "body_hash", "results_root"] {
        block["header"][field] = genesis["header"][field].clone();
    }
    block["transactions"] = json!([]);
    block["hash"] = certify(net, &mut block);
    show(block).fails(1, "do not follow each other");

    // A node that hides the new epoch altogether is found out by another.
    head["header"]["height"] = json!(1_000);
    head["hash"] = certify(net, &mut head);
    let forger = Proxy::start(net, move |method, _, reply| {
        match method {
            "get_block" => *reply = head.clone(),
            "get_account" => *reply = account.clone(),
            _ => {}
        }
        Ok(())
    });
    let shown = run(
        net,
        &format!(
            "account show @bob --json --rpc {},{}",
            forger.url,
            net.url(1)
        ),
    );
    assert_says(&shown.stderr, "is lying");
    assert_eq!(shown.json()["amounts"]["USD"], "1000000.02");
}
