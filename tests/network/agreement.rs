//! Honest nodes that crash, lose their quorum and come back.

use std::{collections::BTreeMap, fs, path::Path, time::SystemTime};

use base64::{Engine, prelude::BASE64_STANDARD};
use quorate::{
    api::{Activity, Standing},
    ledger::{Operation, Transaction, Units},
};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Load, Network, block_on, wait_until};

/// Each file's size and time of change.
pub fn fingerprint(dir: &Path) -> BTreeMap<String, (u64, SystemTime)> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let metadata = entry.metadata().unwrap();
        files.insert(
            entry.path().display().to_string(),
            (metadata.len(), metadata.modified().unwrap()),
        );
        if metadata.is_dir() {
            files.extend(fingerprint(&entry.path()));
        }
    }
    files
}

/// Puts transactions into one node's pool, and does not wait for a block.
pub fn submit(network: &Network, index: usize, transactions: &[Transaction]) {
    let encoded: Vec<_> = transactions
        .iter()
        .map(|t| BASE64_STANDARD.encode(t.as_bytes()))
        .collect();
    let reply = network.rpc(index, "submit", json!({ "transactions": encoded }));
    for result in reply["results"].as_array().unwrap() {
        assert_eq!(result["status"], "pending", "{result}");
    }
}

/// Only asks, so the nodes get no second copy from a client.
pub fn wait_committed(network: &Network, index: usize, transaction: &Transaction) {
    wait_until("the waiting transfer to commit", || {
        network.rpc(
            index,
            "get_transaction",
            json!({ "hash": transaction.hash() }),
        )["status"]
            == "committed"
    });
}

#[test]
fn a_transfer_sent_to_any_node_commits_and_then_the_network_rests() {
    let network = Network::launch(4);
    for index in 0..4 {
        network.pay(index);
    }
    network.wait_same_head(&[0, 1, 2, 3]);
    for index in 0..4 {
        let bob = block_on(network.client(&[index]).account(network.address("bob"))).unwrap();
        assert_eq!(bob.balances[&"USD".parse().unwrap()], Units(100_000_004));
        network.wait_status(index, "to be idle", |status| {
            status.activity == Activity::Idle
        });
    }

    let snapshot = || {
        let status = network.status(0);
        (
            status.height,
            status.view,
            fingerprint(&network.path("node0/data")),
        )
    };
    let before = snapshot();
    // Absence has no condition to wait for: this is two view timeouts, in which any timer would
    // fire.
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(snapshot(), before);
}

#[test]
fn a_killed_primary_is_replaced_and_returns_to_vote() {
    let mut network = Network::launch(4);
    let load = Load::start(&network, &[0, 1, 2, 3]);
    load.wait_for_progress();
    let primary = network.primary();
    network.kill(primary);
    load.wait_for_progress();

    network.start(primary);
    network.wait_ready(primary);
    // Three are left, so every further block needs the one that returned.
    network.kill((primary + 1) % 4);
    load.wait_for_progress();
    load.finish(&network, &network.running());
}

#[test]
fn killing_every_node_under_load_loses_and_doubles_nothing() {
    let mut network = Network::launch(4);
    let load = Load::start(&network, &[0, 1, 2, 3]);
    for _ in 0..3 {
        load.wait_for_progress();
        (0..4).for_each(|index| network.process(index).signal(Signal::KILL));
        for index in 0..4 {
            network.wait_exit(index);
        }
        network.start_all();
    }
    load.wait_for_progress();
    load.finish(&network, &[0, 1, 2, 3]);
    assert_eq!(network.status(0).evidence, []);
}

#[test]
fn five_validators_stop_with_two_down_and_resume_when_one_returns() {
    let mut network = Network::launch(5);
    network.kill(4);
    network.pay(0);
    let before = network.wait_same_head(&[0, 1, 2, 3]);
    network.kill(3);

    let transfer = network.transfer();
    submit(&network, 1, std::slice::from_ref(&transfer));
    let stalled = network.wait_status(1, "to give up on view 0", |status| {
        status.view.0 > 0 && status.spare < 0
    });
    assert_eq!(
        (stalled.activity, stalled.height),
        (Activity::Stalled, before.height)
    );
    assert_eq!(json!(stalled.waiting_for), json!(["node3", "node4"]));
    wait_until("/ready to say no", || {
        network.get(1, "/ready").unwrap().0 == 503
    });
    assert_eq!(network.get(1, "/health").unwrap().0, 200);

    network.start(4);
    wait_committed(&network, 4, &transfer);
    network.wait_same_head(&[0, 1, 2, 4]);
}

#[test]
fn the_same_bytes_arrive_again_after_a_reconnect() {
    let mut network = Network::create(5);
    (0..3).for_each(|index| network.start(index));
    let transfer = network.transfer();
    submit(&network, 0, std::slice::from_ref(&transfer));
    for index in 0..3 {
        network.wait_status(index, "to ask for view 1", |status| status.view.0 == 1);
    }
    // The next primary forgets the others' VIEW-CHANGEs, and they can only repeat the very same
    // ones.
    network.kill(1);
    network.start(1);
    network.start(3);
    wait_committed(&network, 1, &transfer);
}

#[test]
fn a_full_block_passes_through_a_view_change_and_a_sync() {
    let mut network = Network::create(4);
    let (client, alice) = (network.client(&[1]), network.key("alice"));
    let (from, to) = (network.address("alice"), network.address("bob"));
    let transfer = Operation::Transfer {
        from,
        to,
        asset: "USD".parse().unwrap(),
        units: Units(1),
        reference: "r".repeat(64),
    };
    let sign = |_| {
        let body = client.body(from, client.next_nonce(), vec![transfer.clone(); 1024]);
        body.sign(&client.chain_id(), [&alice]).unwrap()
    };
    // As many operations as a block may hold, each as large as it can be.
    let transactions: Vec<_> = (0..4).map(sign).collect();

    // The first primary is away, and there is no quorum until both pools hold the whole block.
    for index in [1, 2] {
        network.start(index);
        submit(&network, index, &transactions);
    }
    network.start(3);
    wait_committed(&network, 3, &transactions[3]);
    network.start(0);
    wait_committed(&network, 0, &transactions[3]);
    let block = network.rpc(0, "get_block", json!({ "height": 1 }));
    assert_eq!(block["header"]["transaction_count"], 4);
    assert_ne!(block["certificate"]["view"], 0);
    assert_eq!(
        block_on(network.client(&[0]).send(&transactions[0])).status,
        Standing::Committed
    );
}
