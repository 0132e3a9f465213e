//! What each release wrote, which every later one must still open and verify.

use std::{fs, path::Path, process::Command};

use quorate::chain::{EvidenceFile, Genesis, Receipt, Statement};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::harness::{Network, Run};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

fn text(name: &str) -> String {
    fs::read_to_string(Path::new(FIXTURES).join(name)).unwrap()
}

fn read<T: DeserializeOwned>(name: &str) -> T {
    serde_json::from_str(&text(name)).unwrap()
}

#[test]
fn released_proofs_still_prove_the_same() {
    let genesis = Genesis::parse(&text("home/genesis.json")).unwrap();
    let receipt: Receipt = read("receipt.json");
    let outcome = receipt.verify(&genesis, None).unwrap();
    assert_eq!(
        outcome
            .movements
            .iter()
            .map(|m| m.delta.to_string())
            .collect::<Vec<_>>(),
        ["-1250", "1250"]
    );
    assert_eq!(receipt.anchor.block.header.epoch, 3);

    let period = read::<Statement>("statement.json")
        .verify(&genesis, None)
        .unwrap();
    let balances = json!([
        { "asset": "EUR", "opening": "100000000", "closing": "100002000", "held": "0" },
        { "asset": "USD", "opening": "100000000", "closing": "100001150", "held": "0" },
    ]);
    assert_eq!(
        (json!(period.balances), period.movements.len()),
        (balances, 3)
    );

    let file: EvidenceFile = read("evidence.json");
    file.verify(&genesis).unwrap();
    assert_eq!(file.evidence.validator.as_str(), "node3");
}

/// Audits the home in this folder, and starts its node at the recorded head.
fn start_from(folder: &str) -> Network {
    let mut network = Network::empty();
    Run::of(
        Command::new("cp")
            .arg("-R")
            .arg(format!("{FIXTURES}/{folder}/."))
            .arg(network.dir()),
    )
    .ok();
    fs::rename(network.path("home"), network.path("node0")).unwrap();
    fs::copy(
        network.path("node0/genesis.json"),
        network.path("genesis.json"),
    )
    .unwrap();
    network.edit_config(0, ":22400", &format!(":{}", network.ports.rpc(0)));
    network.edit_config(0, "/22500", &format!("/{}", network.ports.peer(0)));
    let head: Value = read(&format!("{folder}/head.json"));
    assert_eq!(
        network.cli("audit --home node0 --json").json()["height"],
        head["height"]
    );

    network.start(0);
    // Voting shows that the journal was read, and not given up as lost.
    network.wait_status(0, "to vote", |status| status.voting);
    // Not the latest block: a queued payment whose deadline has passed since then makes another.
    let block = network.rpc(0, "get_block", json!({ "height": head["height"] }));
    assert_eq!(block["hash"], head["block_hash"]);
    assert_eq!(block["header"]["state_root"], head["state_root"]);
    network
}

#[test]
fn a_released_home_passes_audit_and_goes_on_with_its_chain() {
    let mut network = start_from(".");
    assert_eq!(json!(network.status(0).evidence), json!(["node3"]));

    let Receipt { inclusion, .. } = read("receipt.json");
    let (alice, bob) = (
        inclusion.outcome.movements[0].account,
        inclusion.outcome.movements[1].account,
    );
    network
        .cli(&format!(
            "receipt {} --out receipt-again.json",
            inclusion.hash
        ))
        .ok();
    network
        .cli(&format!("statement {bob} --out statement-again.json"))
        .ok();
    let again: Statement =
        serde_json::from_slice(&fs::read(network.path("statement-again.json")).unwrap()).unwrap();
    assert_eq!(again, read("statement.json"));
    assert_eq!(
        network.rpc(0, "get_nonce", json!({ "sender": alice, "nonce": "1" }))["spent"],
        true
    );
    network.cli("tx show transaction.json").ok();

    network
        .cli(&format!(
            "transfer --key alice.key --to {bob} --amount 1 --asset USD"
        ))
        .ok();
    network.stop(0);
    network.cli("audit --home node0").ok();
}

#[test]
fn the_second_releases_homes_and_files_open_under_each_protocol() {
    for protocol in ["pbft", "raft", "paxos"] {
        let mut network = start_from(&format!("0.2.0/{protocol}"));
        let json = |words: &str| network.cli(&format!("{words} --json")).json();
        assert_eq!(json("status")["consensus"], protocol);
        assert_eq!(json("verify receipt.json")["settled"], true);
        let statement = json("verify statement.json");
        assert_eq!(statement["balances"][1]["closing"], "100002450");
        let bob = statement["address"].as_str().unwrap();

        let texts = network
            .cli(&format!("movements {bob} --sealing-key bob.seal"))
            .ok();
        assert!(texts.contains("For Zoë"), "{texts}");
        let feed = network
            .cli(&format!("watch {bob} --once --cursor bob.cursor"))
            .ok();
        assert!(
            feed.lines().count() == 3 && feed.contains("after-the-cursor"),
            "{feed}"
        );
        assert_eq!(json("tx submit bundle.json")["already_paid"], 2);
        assert!(
            network
                .cli("tx show transaction.json")
                .stdout
                .contains("7.25 GBP")
        );

        let dave = Run::of(
            network
                .command()
                .env("QUORATE_PASSPHRASE", "fixture")
                .args(["key", "show", "dave.key"]),
        )
        .ok();
        let customer =
            network.rpc(0, "get_customer", json!({ "address": dave.trim() }))["value"].take();
        assert_eq!(
            (&customer["stopped"], &customer["line"]["revoked"]),
            (&json!("blocked"), &json!(true))
        );
        // By now it may have lapsed.
        let waited = network.rpc(
            0,
            "get_payments",
            json!({ "ids": [read::<Value>(&format!("0.2.0/{protocol}/queued.json"))["id"]] }),
        );
        assert_eq!(waited["value"][0]["reference"], "waits");

        network
            .cli("transfer --key alice.key --to SOUTDEFF --amount 1 --asset USD")
            .ok();
        network.stop(0);
        network.cli("audit --home node0").ok();
    }
}
