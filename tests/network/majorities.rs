//! Raft and Paxos on real processes.

use std::fs;

use quorate::api::Role;
use serde_json::{Value, json};

use crate::{
    harness::{Load, Network},
    membership::{decide, init},
};

fn launch(protocol: &str) -> Network {
    let mut network = Network::create_under(protocol, 3);
    network.start_all();
    network
}

fn survives_a_killed_leader_a_blackout_and_a_wiped_node(protocol: &str) {
    let mut network = launch(protocol);
    let load = Load::start(&network, &[0, 1, 2]);
    load.wait_for_progress();

    let leader = network.leader();
    let view = network.status(leader).view;
    network.kill(leader);
    load.wait_for_progress();
    assert!(network.status(network.leader()).view > view);
    network.start(leader);
    network.wait_ready(leader);

    (0..3).for_each(|index| network.kill(index));
    network.start_all();
    load.wait_for_progress();

    // It must hear from both others, and then a block proves that it votes.
    let wiped = network.leader();
    let other = (wiped + 1) % 3;
    network.kill(wiped);
    network.stop(other);
    fs::remove_dir_all(network.path(&format!("node{wiped}/data"))).unwrap();
    network.start(wiped);
    let status = network.wait_status(wiped, "to sync", |status| status.height.0 > 0);
    assert_eq!((status.role, status.votes_from), (Role::Recovering, None));
    network.start(other);
    network.wait_status(wiped, "to vote", |status| status.voting);
    network.kill(other);
    load.wait_for_progress();
    network.start(other);
    load.finish(&network, &[0, 1, 2]);
}

#[test]
fn raft_survives_a_killed_leader_a_blackout_and_a_wiped_node() {
    survives_a_killed_leader_a_blackout_and_a_wiped_node("raft");
}

#[test]
fn paxos_survives_a_killed_leader_a_blackout_and_a_wiped_node() {
    survives_a_killed_leader_a_blackout_and_a_wiped_node("paxos");
}

fn three_become_five_and_vote_out_their_leader(protocol: &str) {
    let mut network = launch(protocol);
    let first = network.pay(0).hash.unwrap();
    let load = Load::start(&network, &[0, 1, 2, 3, 4]);
    // Governance takes two thirds, and not a majority.
    for (index, admins) in [(3, &[0, 1][..]), (4, &[0, 1, 2])] {
        network
            .cli(&format!("key new accounts/admin{index}.key"))
            .ok();
        let admin = network.address(&format!("admin{index}"));
        init(
            &network,
            index,
            &format!("--name node{index} --admin {admin}"),
        );
        decide(
            &network,
            &format!("add-validator node{index}/member.json"),
            admins,
        );
        network.start(index);
        network.wait_status(index, "to vote", |status| status.voting);
        load.wait_for_progress();
    }
    let status = network.wait_status(0, "to see five", |status| status.spare == 2);
    assert_eq!((status.epoch, status.quorum), (2, 3));

    let leader = network.leader();
    decide(
        &network,
        &format!("remove-validator node{leader}"),
        &[0, 1, 2, 3],
    );
    load.wait_for_progress();
    network.stop(leader);
    // Of the four that are left, a founder stops: the newcomers are now needed.
    let founder = network.running()[0];
    network.kill(founder);
    load.wait_for_progress();
    network.start(founder);

    let observer = init(&network, 5, "--name watcher --observer");
    let admins: Vec<_> = (0..5).filter(|&admin| admin != leader).take(3).collect();
    let key = observer["key"].as_str().unwrap();
    decide(&network, &format!("add-observer watcher {key}"), &admins);
    network.start(5);
    network.wait_ready(5);
    network.pay(5);
    load.finish(&network, &network.running());

    let url = network.url(5);
    network
        .cli(&format!("receipt {first} --out first.json --rpc {url}"))
        .ok();
    network.cli("verify first.json").ok();
    network.cli("backup --home node5 --to saved").ok();
    let audit = network.cli("audit --home saved --json").json();
    assert_eq!(audit["epoch"], 3);
    assert_eq!(audit["block_hash"], json!(network.status(5).block_hash));
}

#[test]
fn under_raft_three_become_five_and_vote_out_their_leader() {
    three_become_five_and_vote_out_their_leader("raft");
}

#[test]
fn under_paxos_three_become_five_and_vote_out_their_leader() {
    three_become_five_and_vote_out_their_leader("paxos");
}

#[test]
fn every_proof_and_status_says_what_it_assumes_and_passes_under_no_other_protocol() {
    let network = launch("raft");
    let hash = network.pay(1).hash.unwrap();
    network.wait_same_head(&[0, 1, 2]);
    let alice = network.address("alice");
    for words in [
        "genesis check genesis.json",
        "status",
        "block 1",
        &format!("receipt {hash} --out receipt.json"),
        &format!("statement {alice} --out statement.json"),
        "verify receipt.json",
        "verify statement.json",
        "audit --home node0",
    ] {
        let said = network.cli(words).ok();
        assert!(
            said.contains("assumes that no validator lies"),
            "{words}: {said}"
        );
    }
    assert_eq!(network.cli("status --json").json()["consensus"], "raft");
    assert_eq!(
        network.cli("verify receipt.json --json").json()["consensus"],
        "raft"
    );
    let summary = network.cli("genesis check genesis.json --json").json();
    assert_eq!(
        (&summary["quorum"], &summary["faults_tolerated"]),
        (&json!(2), &json!(1))
    );
    let (_, metrics) = network.get(0, "/metrics").unwrap();
    assert!(metrics.contains("quorate_consensus_info{protocol=\"raft\"} 1"));

    // Two of three are PBFT's quorum too, and the keys are the same.
    let read =
        |name| serde_json::from_slice::<Value>(&fs::read(network.path(name)).unwrap()).unwrap();
    for other in ["pbft", "paxos"] {
        let (mut genesis, mut receipt) = (read("genesis.json"), read("receipt.json"));
        genesis["consensus"]["protocol"] = other.into();
        fs::write(network.path("other.json"), genesis.to_string()).unwrap();
        receipt["chain_id"] =
            network.cli("genesis check other.json --json").json()["chain_id"].take();
        fs::write(network.path("relabelled.json"), receipt.to_string()).unwrap();
        network
            .cli("verify relabelled.json --genesis other.json")
            .fails(1, "wrong signature");
    }
}

#[test]
fn options_that_do_not_fit_the_protocol_are_refused() {
    let network = Network::create_under("paxos", 3);
    network
        .cli("devnet --dir . --consensus raft --init-only")
        .fails(1, "under paxos");
    network
        .cli("devnet --dir . --misbehave 0:view-spam")
        .fails(2, "a lie in PBFT's messages");
    network
        .cli("devnet --dir new --consensus Raft")
        .fails(2, "use pbft, raft or paxos");
    network
        .cli("simulate --consensus raft --misbehave equivocate")
        .fails(2, "--byzantine 1");
    for protocol in ["raft", "paxos"] {
        network
            .cli(&format!("simulate --consensus {protocol} --validators 3 --byzantine 1 --misbehave equivocate"))
            .fails(1, "forks the chain");
    }
}
