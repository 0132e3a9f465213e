//! An operator's or a payer's mistake gets an error that names its cause, and costs nothing.

use std::{
    fs,
    net::{Ipv4Addr, TcpListener},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::harness::{Network, wait_until};

#[test]
fn a_bad_payment_is_refused_with_its_cause() {
    let network = Network::launch(1);
    let good = network.transfer();
    let bad = [&good.as_bytes()[..40], &[0; 300_000]].map(|bytes| BASE64_STANDARD.encode(bytes));
    let transactions = [
        &bad[0],
        &bad[1],
        "not base64!",
        &BASE64_STANDARD.encode(good.as_bytes()),
    ];
    let reply = network.rpc(
        0,
        "submit",
        json!({ "transactions": transactions, "wait": true }),
    );
    for index in 0..3 {
        assert_eq!(reply["results"][index]["reason"], "malformed", "{reply}");
    }
    assert!(
        reply["results"][1]["message"]
            .as_str()
            .unwrap()
            .contains("262144"),
        "{reply}"
    );
    assert_eq!(reply["results"][3]["status"], "committed");

    let bob = network.address("bob").to_string();
    let mistyped = format!(
        "{}{}",
        &bob[..bob.len() - 1],
        if bob.ends_with('q') { 'p' } else { 'q' }
    );
    for (to, amount, cause) in [(&mistyped, "1.00", "mistyped"), (&bob, "1.001", "decimal")] {
        let run = network.cli(&format!(
            "transfer --key accounts/alice.key --to {to} --amount {amount} --asset USD"
        ));
        assert!(
            matches!(run.code, Some(1 | 2)) && run.stderr.contains(cause),
            "{run:?}"
        );
    }
    assert_eq!(network.status(0).height.0, 1);
}

#[test]
fn a_wrong_field_a_port_in_use_and_a_home_in_use_are_named() {
    let mut network = Network::create(1);
    for (file, old, new, cause) in [
        (
            "config.toml",
            "#pool_mb",
            "pool_size",
            "pool_size: unknown field",
        ),
        (
            "config.toml",
            "listen = \"127.0.0.1",
            "listen = \"0.0.0.0",
            "token_file",
        ),
        (
            "genesis.json",
            "\"view_timeout_ms\"",
            "\"view_timeout\"",
            "unknown field `view_timeout`",
        ),
        ("genesis.json", "/tcp/", ":", "validators[0].address"),
        (
            "genesis.json",
            "1000000.00",
            "1000000.001",
            "accounts[0]: USD",
        ),
    ] {
        let path = network.path("node0").join(file);
        let text = fs::read_to_string(&path).unwrap();
        fs::write(&path, text.replace(old, new)).unwrap();
        network.cli("run --home node0").fails(1, cause);
        fs::write(&path, text).unwrap();
    }
    for port in [network.ports.rpc(0), network.ports.peer(0)] {
        let _taken = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
        let run = network.cli("run --home node0");
        assert!(run.stderr.contains(&port.to_string()), "{run:?}");
        run.fails(1, "in use");
    }
    network
        .cli("run --home nowhere")
        .fails(1, "not a node's home");

    network.start_with(0, "--json");
    network
        .cli("run --home node0")
        .fails(1, "in use by another process");
    network.pay(0);
    network.stop(0);
    let lines: Vec<Value> = network
        .log(0)
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(
        !lines.is_empty() && lines.iter().all(|line| line["message"].is_string()),
        "{lines:?}"
    );
}

#[test]
fn a_peer_with_another_genesis_is_named_and_kept_out() {
    let mut network = Network::create(4);
    let path = network.path("node3/genesis.json");
    fs::write(
        &path,
        fs::read_to_string(&path)
            .unwrap()
            .replace("1000000.00", "2000000.00"),
    )
    .unwrap();
    network.start(3);
    network.start_all();
    network.pay(0);
    for index in [0, 3] {
        wait_until("a warning", || {
            network.log(index).contains("quorate genesis check")
        });
    }
    assert!(!network.status(0).validators[3].connected);
    assert_eq!(network.status(3).height.0, 0);

    // Data from one chain is never opened as another's.
    network.stop(0);
    fs::copy(path, network.path("node0/genesis.json")).unwrap();
    network.cli("run --home node0").fails(1, "chain");
}
