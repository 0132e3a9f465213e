//! Members join, rotate keys and leave while payments go on.

use quorate::api::Role;
use serde_json::{Value, json};

use crate::harness::{Load, Network};

/// Makes the home `node{index}` for a node that joins later.
pub fn init(network: &Network, index: usize, options: &str) -> Value {
    let address = format!("/ip4/127.0.0.1/tcp/{}", network.ports.peer(index));
    network
        .cli(&format!(
            "init --json --home node{index} --address {address} --genesis genesis.json {options}"
        ))
        .json()
}

/// The first admin proposes, and the others approve; all of them together are exactly a quorum.
pub fn decide(network: &Network, change: &str, admins: &[usize]) {
    let sign = |admin: usize| format!("--key accounts/admin{admin}.key --json");
    let mut reply = network
        .cli(&format!("gov propose {change} {}", sign(admins[0])))
        .json();
    let id = reply["proposal"].clone();
    for &admin in &admins[1..] {
        assert_eq!(reply["passed"], false);
        reply = network
            .cli(&format!("gov approve {id} {}", sign(admin)))
            .json();
    }
    assert_eq!(reply["passed"], true);
}

#[test]
fn four_become_five_rotate_a_key_and_vote_out_the_primary_under_load() {
    let mut network = Network::launch(4);
    let first = network.pay(0).hash.unwrap();
    network.cli(&format!("receipt {first} --out old.json")).ok();
    let load = Load::start(&network, &[0, 1, 2, 3, 4, 5]);

    network.cli("key new accounts/admin4.key").ok();
    init(
        &network,
        4,
        &format!("--name node4 --admin {}", network.address("admin4")),
    );
    decide(&network, "add-validator node4/member.json", &[0, 1, 2]);
    load.wait_for_progress();
    assert_eq!(
        network.status(0).validators.len(),
        4,
        "a newcomer counts only once its node is ready"
    );
    network.start(4);
    let status = network.wait_status(4, "to vote", |status| status.voting);
    assert_eq!((status.epoch, status.quorum), (1, 4));

    // node5 is the new home of the member node2.
    init(
        &network,
        5,
        &format!("--name node2 --admin {}", network.address("admin2")),
    );
    decide(&network, "replace-key node5/member.json", &[2, 0, 3, 4]);
    network.start(5);
    assert_eq!(
        network
            .wait_status(5, "to vote", |status| status.voting)
            .epoch,
        2
    );
    load.wait_for_progress();
    network.stop(2);

    let primary = network.primary();
    decide(
        &network,
        &format!("remove-validator node{primary}"),
        &[1, 2, 3, 4],
    );
    load.wait_for_progress();
    network.stop(if primary == 2 { 5 } else { primary });
    // Of the four that are left, one of the founders stops: the newcomers' votes are now needed.
    let founder = network.running()[0];
    network.kill(founder);
    load.wait_for_progress();
    network.start(founder);

    let observer = init(&network, 6, "--name watcher --observer");
    let admins: Vec<_> = (0..5).filter(|&admin| admin != primary).take(3).collect();
    decide(
        &network,
        &format!("add-observer watcher {}", observer["key"].as_str().unwrap()),
        &admins,
    );
    network.start(6);
    let status = network.wait_status(6, "to sync", |status| status.ready);
    assert_eq!(
        (status.role, status.voting, status.epoch),
        (Role::Observer, false, 3)
    );
    network.pay(6);
    load.finish(&network, &network.running());

    network
        .cli(&format!(
            "receipt {first} --out new.json --rpc {}",
            network.url(6)
        ))
        .ok();
    for receipt in ["old.json", "new.json"] {
        network
            .cli(&format!("verify {receipt} --genesis genesis.json"))
            .ok();
    }
    let (audit, head) = (
        network.cli("audit --home node6 --json").json(),
        network.status(6),
    );
    assert_eq!(
        (&audit["epoch"], &audit["block_hash"]),
        (&json!(3), &json!(head.block_hash))
    );
}

#[test]
fn an_older_binary_stops_at_a_protocol_upgrade_and_says_so() {
    let mut network = Network::launch_version_2(1);
    // The node may end before it has answered, so the command's own outcome is open.
    let _ = network.cli("gov propose upgrade 3 --key accounts/admin0.key --timeout 2");
    assert_eq!(network.wait_exit(0).code(), Some(1));
    assert!(network.log(0).to_lowercase().contains("upgrade"));
}
