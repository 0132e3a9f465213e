//! Real processes survive each misbehaviour.

use quorate::{api::Status, chain::Height};
use serde_json::{Value, json};

use crate::harness::{Load, Network, wait_until};

const HONEST: [usize; 3] = [1, 2, 3];

/// The first primary misbehaves, and payments go on. Gives the block that holds alice's, the first.
fn survive(kind: &str) -> (Network, Value) {
    let mut network = Network::create(4);
    // Only its conduct, and not the end of a term, may cost it the seat.
    network.edit_genesis(|genesis| genesis["consensus"]["term_ms"] = json!(86_400_000));
    network.start_with(0, &format!("--misbehave {kind}"));
    network.start_all();
    let height = network.pay(1).height;
    let load = Load::start(&network, &HONEST);
    load.wait_for_progress();
    load.finish(&network, &HONEST);
    for index in HONEST {
        assert!(
            network
                .status(index)
                .evidence
                .iter()
                .all(|name| name.as_str() == "node0")
        );
    }
    let block = network.rpc(1, "get_block", json!({ "height": height }));
    (network, block)
}

fn loses_its_seat(kind: &str) {
    let (_network, block) = survive(kind);
    assert_ne!(block["header"]["proposer"], "node0");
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
    survive("equivocate");
}

#[test]
fn a_slow_primary_stops_nothing() {
    survive("slow");
}

#[test]
fn a_starved_validator_keeps_up() {
    survive("starve");
}

#[test]
fn a_primary_that_withholds_what_it_names_stops_nothing() {
    survive("withhold");
}

#[test]
fn view_spam_stops_nothing() {
    survive("view-spam");
}

#[test]
fn a_flood_stops_nothing() {
    survive("flood");
}

#[test]
fn a_node_that_lies_to_its_clients_harms_no_other() {
    survive("lie-rpc");
}

#[test]
fn a_node_syncs_past_a_peer_that_lies_about_blocks() {
    let (mut network, _) = survive("lie-sync");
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
    load.finish(&network, &honest);
}

#[test]
fn a_double_vote_is_caught_spread_shown_and_kept() {
    let (mut network, _) = survive("double-vote");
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
