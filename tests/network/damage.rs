//! Chains with a flipped bit, on real nodes: what they say, that they vote, and that they mend.

use std::{fs, path::PathBuf};

use quorate::{
    api::{Role, Standing},
    ledger::Transaction,
};

use crate::{
    harness::{Load, Network, block_on, wait_until},
    recovery::assert_votes,
};

/// Makes blocks of one transfer each, and returns that of block 5.
fn make_blocks(network: &Network, count: usize) -> Transaction {
    let client = network.client(&[0]);
    let mut transfers: Vec<_> = (0..count).map(|_| network.transfer()).collect();
    for transfer in &transfers {
        assert_eq!(block_on(client.send(transfer)).status, Standing::Committed);
    }
    let height = network.wait_same_head(&network.running()).height;
    assert_eq!(height.0, count as u64);
    transfers.swap_remove(4)
}

/// Flips a bit of these bytes in each file of this kind that holds them, and returns the last.
fn flip(network: &Network, index: usize, extension: &str, sought: &[u8]) -> (PathBuf, Vec<u8>) {
    let mut flipped = None;
    for entry in fs::read_dir(network.path(&format!("node{index}/data/chain"))).unwrap() {
        let path = entry.unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        let offset = bytes.windows(sought.len()).position(|at| at == sought);
        if let Some(offset) = offset.filter(|_| path.extension().is_some_and(|e| e == extension)) {
            bytes[offset] ^= 1;
            fs::write(&path, &bytes).unwrap();
            flipped = Some((path, bytes));
        }
    }
    flipped.expect("no file holds those bytes")
}

fn signature(transaction: &Transaction) -> &[u8] {
    transaction.as_bytes().last_chunk::<32>().unwrap()
}

fn shows(network: &Network, index: usize, sample: &str) -> bool {
    let (_, metrics) = network.get(index, "/metrics").unwrap();
    metrics.lines().any(|line| line == sample)
}

#[test]
fn blocks_lost_with_a_bad_log_fail_audit_and_backup_and_are_named_kept_and_fetched() {
    let mut network = Network::launch(4);
    let fifth = make_blocks(&network, 30);
    (0..4).for_each(|index| network.kill(index));
    let (log, bytes) = flip(&network, 1, "log", signature(&fifth));
    let missing = "blocks 5 to 30, which this node had committed, are missing";
    let verdict = network.cli("audit --home node1 --json").fails(1, missing);
    let verdict: serde_json::Value = serde_json::from_str(&verdict).unwrap();
    assert_eq!(verdict["first_bad_block"], 5);
    network
        .cli("backup --home node1 --to saved")
        .fails(1, missing);

    network.start(1);
    let status = network.status(1);
    assert_eq!(
        (status.height.0, status.role, status.ready),
        (4, Role::Recovering, false)
    );
    assert!(network.cli("status").ok().contains(missing) && network.log(1).contains(missing));
    wait_until("the metric", || shows(&network, 1, "quorate_damaged 1.0"));
    let kept = network.path(&format!("node1/data/damaged/{}", status.damage_kept[0]));
    assert_eq!(
        fs::read(kept.join(log.file_name().unwrap())).unwrap(),
        bytes
    );

    network.start_all();
    network.wait_status(1, "to mend", |status| status.damage.is_none());
    assert_eq!(
        network.cli("audit --home node1 --json").json()["height"],
        30
    );
    assert!(shows(&network, 1, "quorate_damage_kept 1.0"));
    fs::remove_dir_all(kept).unwrap();
    network.wait_status(1, "to forget it", |status| status.damage_kept.is_empty());
    assert_votes(&mut network, 1);
}

#[test]
fn a_quorum_with_a_bad_table_goes_on_voting_and_mends_under_load_from_the_one_sound_peer() {
    let mut network = Network::launch(4);
    let fifth = make_blocks(&network, 12);
    // A start moves the log into tables.
    (0..4).for_each(|index| network.stop(index));
    for index in 0..3 {
        network.start(index);
        network.stop(index);
        flip(&network, index, "sst", signature(&fifth));
        let audit = network.cli(&format!("audit --home node{index}"));
        audit.fails(1, "damaged");
    }
    (0..3).for_each(|index| network.start(index));
    for index in 0..3 {
        network.wait_status(index, "to find it", |status| status.damage.is_some());
    }
    let load = Load::start(&network, &[0, 1, 2]);
    load.wait_for_progress();

    // It is killed in the middle of its repair, and takes that up again.
    network.kill(2);
    network.start(2);
    let status = network.wait_status(2, "to be ready", |status| status.ready);
    assert!(status.voting && status.damage.unwrap().cause.contains(".sst"));
    assert!(network.log(0).contains("the stored chain is damaged"));

    network.start(3);
    for index in 0..3 {
        network.wait_status(index, "to mend", |status| status.damage.is_none());
    }
    load.wait_for_progress();
    load.finish(&network, &[0, 1, 2, 3]);
    for index in 0..3 {
        network.cli(&format!("audit --home node{index}")).ok();
        assert!(network.cli("status").ok().contains("MENDED"));
    }

    // The mended blocks are the only ones that this node can get.
    network.kill(3);
    fs::remove_dir_all(network.path("node3/data/chain")).unwrap();
    network.start(3);
    assert_votes(&mut network, 3);
}

#[test]
fn a_lone_validator_builds_its_state_and_indexes_again_from_its_own_blocks() {
    let mut network = Network::launch(1);
    let fifth = make_blocks(&network, 6);
    network.stop(0);
    let hash = fifth.hash();
    flip(&network, 0, "sst", &hash.0[8..]);
    network.cli("audit --home node0").fails(1, "damaged");
    network.start(0);
    network.wait_status(0, "to mend", |status| {
        status.damage.is_none() && !status.damage_kept.is_empty() && status.ready
    });
    network.cli("audit --home node0").ok();
    network
        .cli(&format!("receipt {hash} --out receipt.json"))
        .ok();
    assert_eq!(network.pay(0).height.unwrap().0, 7);
}

#[test]
fn a_network_restored_as_a_whole_goes_on_from_the_newest_backup_by_the_runbook() {
    let mut network = Network::launch(4);
    network.pay(0);
    network.cli("backup --home node0 --to old").ok();
    let newest = network.pay(0).height.unwrap();
    network.cli("backup --home node0 --to new").ok();
    let lost = network.transfer();
    block_on(network.client(&[0]).send(&lost));
    network.wait_same_head(&[0, 1, 2, 3]);
    for (index, backup) in ["old", "old", "old", "new"].into_iter().enumerate() {
        network.kill(index);
        let run = network.cli(&format!("restore --home node{index} --from {backup}"));
        assert!(run.stderr.contains("had committed block 3"), "{run:?}");
        run.ok();
    }

    (0..4).for_each(|index| network.start(index));
    network.wait_status(0, "to see all at one height", |status| {
        let mut validators = status.validators.iter();
        validators.all(|each| each.connected && !each.voting && each.height == Some(newest))
    });
    let heading = "Restoring the whole network";
    assert!(network.cli("status").ok().contains(heading));
    assert!(include_str!("../../docs/runbooks.md").contains(&format!("\n## {heading}\n")));

    for index in 0..3 {
        network.stop(index);
        network.start_with(index, "--vote-without-journal");
    }
    (0..4).for_each(|index| network.wait_ready(index));
    let entry = block_on(network.client(&[3]).send(&lost));
    assert_eq!(entry.status, Standing::Committed);
    assert_votes(&mut network, 3);
}
