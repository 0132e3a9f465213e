//! What the first release wrote, which every later one must still open and verify.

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

#[test]
fn a_released_home_passes_audit_and_goes_on_with_its_chain() {
    let mut network = Network::empty();
    Run::of(
        Command::new("cp")
            .arg("-R")
            .arg(format!("{FIXTURES}/."))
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
    let head: Value = read("head.json");
    assert_eq!(
        network.cli("audit --home node0 --json").json()["height"],
        head["height"]
    );

    network.start(0);
    // Voting at the old height shows that the journal was read, and not given up as lost.
    let status = json!(network.wait_status(0, "to vote", |status| status.voting));
    for field in ["height", "block_hash", "state_root"] {
        assert_eq!(status[field], head[field]);
    }
    assert_eq!(status["evidence"], json!(["node3"]));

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
