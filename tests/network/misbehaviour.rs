//! Real processes survive each misbehaviour, and each test shows that it took place.

use std::time::{Duration, Instant};

use quorate::{api::Status, chain::Height};
use serde_json::{Value, json};

use crate::harness::{Load, Network, wait_until};

const HONEST: [usize; 3] = [1, 2, 3];

/// Four validators, of which the first primary misbehaves.
fn with_traitor(kind: &str) -> Network {
    let mut network = Network::create(4);
    // Only its conduct, and not the end of a term, may cost it the seat.
    network.edit_genesis(|genesis| genesis["consensus"]["term_ms"] = json!(86_400_000));
    network.start_with(0, &format!("--misbehave {kind}"));
    network.start_all();
    network
}

/// Payments go on, and no honest validator is blamed.
fn survives(network: &Network) {
    let load = Load::start(network, &HONEST);
    load.wait_for_progress();
    load.finish(network, &HONEST);
    for index in HONEST {
        let evidence = network.status(index).evidence;
        assert!(evidence.iter().all(|name| name.as_str() == "node0"));
    }
}

/// Alice pays through this node. Gives the header of the block.
fn pay(network: &Network, via: usize) -> Value {
    let height = network.pay(via).height;
    network.wait_same_head(&HONEST);
    network.rpc(1, "get_block", json!({ "height": height }))["header"].clone()
}

fn loses_its_seat(kind: &str) {
    let network = with_traitor(kind);
    assert_ne!(pay(&network, 1)["proposer"], "node0");
    survives(&network);
}

fn sent_messages(network: &Network, index: usize, lane: &str) -> u64 {
    let (_, metrics) = network.get(index, "/metrics").unwrap();
    let is_it =
        |line: &&str| line.starts_with("quorate_sent_messages_total") && line.contains(lane);
    let line = metrics.lines().find(is_it).unwrap();
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

fn wait_for_refusal(network: &Network, honest: &[usize], of: &str) {
    let refusal = format!("refused a message from {of}");
    wait_until("a refusal", || {
        honest
            .iter()
            .any(|&index| network.log(index).contains(&refusal))
    });
}

#[test]
fn a_silent_primary_is_replaced() {
    loses_its_seat("silent");
}

#[test]
fn a_primary_that_censors_is_replaced() {
    loses_its_seat("censor");
}

#[test]
fn a_primary_of_invalid_blocks_is_replaced() {
    loses_its_seat("invalid-block");
}

#[test]
fn an_equivocating_primary_causes_no_fork() {
    let network = with_traitor("equivocate");
    pay(&network, 1);
    survives(&network);
    network.wait_status(1, "to hold evidence", |status| !status.evidence.is_empty());
}

#[test]
fn a_slow_primary_stops_nothing() {
    let network = with_traitor("slow");
    let started = Instant::now();
    network.pay(1);
    assert!(started.elapsed() >= Duration::from_millis(800));
    survives(&network);
}

#[test]
fn a_starved_validator_keeps_up() {
    let network = with_traitor("starve");
    pay(&network, 1);
    // A small block goes whole, so nobody else would have had to fetch it.
    wait_until("a block to be served", || {
        HONEST
            .iter()
            .any(|&index| sent_messages(&network, index, "sync") > 0)
    });
    survives(&network);
}

#[test]
fn a_primary_that_withholds_what_it_names_is_replaced() {
    let network = with_traitor("withhold");
    network.wait_ready(0);
    assert_ne!(pay(&network, 0)["proposer"], "node0");
    survives(&network);
}

#[test]
fn view_spam_stops_nothing() {
    let network = with_traitor("view-spam");
    // An idle validator sends only statuses, and as many as any other.
    let sent = |index| sent_messages(&network, index, "consensus");
    wait_until("the spam", || sent(0) > 2 * sent(1));
    assert_eq!(network.status(1).view.0, 0);
    survives(&network);
}

#[test]
fn a_flood_stops_nothing() {
    let network = with_traitor("flood");
    wait_for_refusal(&network, &HONEST, "node0");
    survives(&network);
}

#[test]
fn a_node_that_lies_to_its_clients_harms_no_other() {
    let network = with_traitor("lie-rpc");
    network.pay(1);
    network.wait_same_head(&[0, 1]);
    let time_ms = |index| {
        network.rpc(index, "get_block", json!({ "height": 1 }))["header"]["time_ms"].clone()
    };
    assert_ne!(time_ms(0), time_ms(1));
    survives(&network);
}

#[test]
fn a_node_syncs_past_a_peer_that_lies_about_blocks() {
    let mut network = with_traitor("lie-sync");
    network.pay(1);
    survives(&network);
    network.wait_same_head(&[0, 1]);
    network.wait_status(1, "to hear a false height", |status| {
        status.validators[0].height > Some(status.height)
    });
    let height = network.status(1).height;
    network.kill(3);
    std::fs::remove_dir_all(network.path("node3/data/chain")).unwrap();
    network.start(3);
    assert!(network.wait_same_head(&HONEST).height >= height.max(Height(2)));
    network.pay(3);
}

#[test]
fn a_liar_in_a_view_change_causes_no_fork() {
    // Seven, because the killed primary is a second fault.
    let mut network = Network::create(7);
    network.start_with(1, "--misbehave lie-view-change");
    network.start_all();
    let honest = [2, 3, 4, 5, 6];
    let load = Load::start(&network, &honest);
    load.wait_for_progress();
    network.kill(0);
    load.wait_for_progress();
    wait_for_refusal(&network, &honest, "node1");
    load.finish(&network, &honest);
}

#[test]
fn a_double_vote_is_caught_spread_shown_and_kept() {
    let mut network = with_traitor("double-vote");
    network.pay(1);
    survives(&network);
    let names_node0 = |status: &Status| json!(status.evidence) == json!(["node0"]);
    for index in HONEST {
        network.wait_status(index, "to hold evidence", names_node0);
    }
    network.kill(0);
    assert!(network.cli("status").ok().contains("VOTED TWICE"));
    wait_until("the metric", || {
        network
            .get(1, "/metrics")
            .unwrap()
            .1
            .contains("quorate_evidence_validators 1")
    });

    // Alone, it can have the evidence only from its own disk.
    HONEST.into_iter().for_each(|index| network.kill(index));
    network.start(2);
    assert_eq!(
        network.rpc(2, "get_evidence", json!({}))["evidence"][0]["validator"],
        "node0"
    );
}
