//! Disks that are wiped, restored, damaged or full.

use std::{fs, os::unix::fs::FileExt, process::Command};

use quorate::api::Role;
use serde_json::json;

use crate::{
    agreement::{fingerprint, submit, wait_committed},
    harness::{Load, Network, block_on, wait_until},
};

/// The journal is written in pages of this size.
const PAGE: u64 = 4096;

/// With one of the other three stopped, a block proves that this node votes.
pub fn assert_votes(network: &mut Network, index: usize) {
    network.wait_status(index, "to vote", |status| status.voting && status.ready);
    network.kill((index + 1) % 4);
    network.pay(index);
    network.wait_same_head(&network.running());
    for index in network.running() {
        assert_eq!(network.status(index).evidence, []);
    }
}

/// Restarts node1 while node3 is away, so that too few can tell it when voting is safe.
fn assert_holds_back_then_votes(network: &mut Network, options: &str) {
    let height = network.status(0).height;
    network.stop(3);
    network.start_with(1, options);
    let status = network.wait_status(1, "to sync", |status| status.height >= height);
    assert_eq!(
        (status.role, status.voting, status.votes_from),
        (Role::Recovering, false, None)
    );
    assert_eq!(network.get(1, "/ready").unwrap().0, 503);

    // No client sends anything: the node moves the idle chain on by itself.
    network.start(3);
    let status = network.wait_status(1, "to vote", |status| status.voting);
    assert!(
        status.height.0 >= height.0 + 2,
        "it votes at {}, and may have signed there",
        status.height.0 + 1
    );
    assert_votes(network, 1);
}

fn network_with_a_block() -> Network {
    let network = Network::launch(4);
    network.pay(1);
    network.wait_same_head(&[0, 1, 2, 3]);
    network
}

fn journal(network: &Network) -> fs::File {
    fs::File::options()
        .read(true)
        .write(true)
        .open(network.path("node1/data/journal"))
        .unwrap()
}

#[test]
fn a_wiped_node_votes_again_on_an_idle_chain() {
    let mut network = network_with_a_block();
    network.kill(1);
    fs::remove_dir_all(network.path("node1/data")).unwrap();
    assert_holds_back_then_votes(&mut network, "");
}

#[test]
fn a_node_wiped_in_the_middle_of_a_height_never_contradicts_itself() {
    let mut network = Network::create(4);
    (0..2).for_each(|index| network.start(index));
    let (transfer, empty) = (
        network.transfer(),
        journal(&network).metadata().unwrap().len(),
    );
    submit(&network, 1, std::slice::from_ref(&transfer));
    wait_until("node1 to sign something", || {
        journal(&network).metadata().unwrap().len() > empty
    });
    network.kill(1);
    fs::remove_dir_all(network.path("node1/data")).unwrap();

    network.start_all();
    network.pay(1);
    // The transfer may have gone with the wiped pool, and sending it again is always safe.
    block_on(network.client(&[0]).send(&transfer));
    wait_committed(&network, 1, &transfer);
    assert_votes(&mut network, 1);
}

#[test]
fn a_backup_taken_under_load_audits_and_restores() {
    let mut network = Network::launch(4);
    let load = Load::start(&network, &[0, 2]);
    load.wait_for_progress();
    let paid = network.pay(1).height.unwrap();
    let height = network.cli("backup --home node1 --to saved --json").json()["height"]
        .as_u64()
        .unwrap();
    assert!(height >= paid.0);
    let files = fingerprint(&network.path("saved"));
    assert!(
        !files
            .keys()
            .any(|name| name.ends_with("journal") || name.ends_with(".key")),
        "{files:?}"
    );
    let audit = network.cli("audit --home saved --json").json();
    assert_eq!(
        audit["block_hash"],
        network.rpc(1, "get_block", json!({ "height": height }))["hash"]
    );
    network
        .cli("backup --home node1 --to saved")
        .fails(1, "not empty");
    network
        .cli("restore --home node1 --from saved")
        .fails(1, "in use");
    load.wait_for_progress();
    load.finish(&network, &[0, 1, 2, 3]);

    network.stop(1);
    assert_eq!(
        network
            .cli("restore --home node1 --from saved --json")
            .json()["height"],
        height
    );
    assert_eq!(fingerprint(&network.path("saved")), files);
    assert_holds_back_then_votes(&mut network, "");
}

#[test]
fn a_restore_needs_only_the_key_and_refuses_a_wrong_backup() {
    let (mut network, other) = (Network::launch(1), Network::create(1));
    network.pay(0);
    network.stop(0);
    network.cli("backup --home node0 --to saved").ok();
    other
        .cli(&format!(
            "backup --home node0 --to {}",
            network.path("foreign").display()
        ))
        .ok();
    let before = fingerprint(&network.path("node0"));
    network
        .cli("restore --home node0 --from foreign")
        .fails(1, "the backup is of chain");
    network
        .cli("restore --home node0 --from node0")
        .fails(1, "not the home itself");
    network
        .cli("restore --home node0 --from accounts")
        .fails(1, "not a whole backup");
    assert_eq!(fingerprint(&network.path("node0")), before);

    fs::rename(network.path("node0"), network.path("old")).unwrap();
    fs::create_dir(network.path("node0")).unwrap();
    network
        .cli("restore --home node0 --from saved")
        .fails(1, "no node.key");
    fs::copy(network.path("old/node.key"), network.path("node0/node.key")).unwrap();
    network.cli("restore --home node0 --from saved").ok();
    // A lone validator has nobody to ask.
    network.start_with(0, "--vote-without-journal");
    network.wait_ready(0);
    assert!(network.pay(0).height.unwrap().0 > 1);
}

#[test]
fn an_audit_names_the_first_bad_block() {
    let (mut network, other) = (Network::launch(1), Network::create(1));
    for reference in ["first", "a-marker-in-block-2", "third"] {
        let bob = network.address("bob");
        let words = format!("--to {bob} --amount 1 --asset USD --reference {reference}");
        network
            .cli(&format!("transfer --key accounts/alice.key {words}"))
            .ok();
    }
    assert_eq!(
        network.cli("audit --home node0 --json").json()["transactions"],
        3
    );
    let foreign = other.path("genesis.json");
    network
        .cli(&format!(
            "audit --home node0 --genesis {}",
            foreign.display()
        ))
        .fails(1, "block 1 is the first");

    network.stop(0);
    network.cli("backup --home node0 --to saved").ok();
    let mut changed = 0;
    for path in fingerprint(&network.path("saved/data/chain")).into_keys() {
        let bytes = fs::read(&path).unwrap();
        if let Some(offset) = bytes.windows(8).position(|window| window == b"a-marker") {
            fs::File::options()
                .write(true)
                .open(path)
                .unwrap()
                .write_all_at(b"A", offset as u64)
                .unwrap();
            changed += 1;
        }
    }
    assert_eq!(changed, 1);
    // Small blocks share a page of the database, and its checksum.
    let verdict = network
        .cli("audit --home saved --json")
        .fails(1, "is the first that is bad");
    assert!(verdict.contains("\"first_bad_block\""), "{verdict}");
    let before = fingerprint(&network.path("node0/data/chain"));
    network
        .cli("restore --home node0 --from saved")
        .fails(1, "damaged");
    assert_eq!(fingerprint(&network.path("node0/data/chain")), before);
    assert!(network.path("node0/data/journal").exists());
}

#[test]
fn a_torn_journal_starts_unaided_and_a_damaged_one_is_refused() {
    let mut network = network_with_a_block();
    network.kill(1);
    // Power failed while a record was being written over the last page in use.
    let bytes = fs::read(network.path("node1/data/journal")).unwrap();
    let last = bytes.iter().rposition(|byte| *byte != 0).unwrap() as u64 / PAGE * PAGE;
    journal(&network)
        .write_all_at(&[0xa5; 5_000], last + 12)
        .unwrap();
    network.start(1);
    assert_eq!(network.status(1).role, Role::Validator);
    network.pay(1);
    network.wait_same_head(&[0, 1, 2, 3]);

    network.kill(1);
    journal(&network).write_all_at(b"rot", PAGE + 100).unwrap();
    network
        .cli("run --home node1")
        .fails(1, "the vote journal is damaged");
    assert_holds_back_then_votes(&mut network, "--restored");
}

#[test]
fn a_full_disk_ends_the_node_with_the_cause_and_it_reopens_whole() {
    let mut network = Network::create(4);
    // With the signal ignored, a write past the size limit fails as one to a full disk does.
    let script = r#"trap "" XFSZ; ulimit -f 128; exec "$0" run --supervised --home node1"#;
    let mut limited = Command::new("bash");
    limited
        .args(["-c", script, env!("CARGO_BIN_EXE_quorate")])
        .current_dir(network.dir());
    network.spawn(1, &mut limited);
    network.start_all();
    let load = Load::start(&network, &[0, 2, 3]);
    assert_eq!(network.wait_exit(1).code(), Some(1));
    assert!(network.log(1).contains("File too large"));

    network.start(1);
    assert_eq!(network.status(1).role, Role::Validator);
    load.wait_for_progress();
    load.finish(&network, &[0, 1, 2, 3]);
    network.cli("audit --home node1").ok();
    assert_votes(&mut network, 1);
}

#[test]
fn sigterm_stops_a_node_cleanly_and_a_newer_data_format_is_left_untouched() {
    let mut network = Network::launch(1);
    let load = Load::start(&network, &[0]);
    load.wait_for_progress();
    network.stop(0);

    let format = network.path("node0/data/format");
    let ours = fs::read(&format).unwrap();
    fs::write(&format, "2\n").unwrap();
    let before = fingerprint(&network.path("node0"));
    for command in ["run", "run --restored", "audit", "backup --to saved"] {
        network
            .cli(&format!("{command} --home node0"))
            .fails(1, "newer than this version");
    }
    assert_eq!(fingerprint(&network.path("node0")), before);

    fs::write(&format, ours).unwrap();
    network.start(0);
    load.wait_for_progress();
    load.finish(&network, &[0]);
}
