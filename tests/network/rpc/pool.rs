//! Every transaction gets one true status, when the pool is full and when two want one nonce.

use std::{collections::BTreeSet, thread};

use quorate::ledger::Transaction;
use serde_json::{Value, json};

use super::transactions::{payment, settle, signed, submit};
use crate::harness::Network;

fn race(network: &Network, entrants: &[(usize, &Transaction)], wait: bool) -> Vec<Value> {
    thread::scope(|scope| {
        let enter =
            |&(index, transaction)| scope.spawn(move || submit(network, index, transaction, wait));
        let running: Vec<_> = entrants.iter().map(enter).collect();
        running
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

fn received_by_bob(network: &Network) -> u64 {
    let reply = network.rpc(
        0,
        "get_account",
        json!({ "address": network.address("bob") }),
    );
    reply["balances"]["USD"]
        .as_str()
        .unwrap()
        .parse::<u64>()
        .unwrap()
        - 100_000_000
}

#[test]
fn a_hundred_race_for_ten_places_and_the_refused_pay_once_when_sent_again() {
    let mut network = Network::create(4);
    network.edit_config(0, "#pool_mb = 32", "pool_mb = 1");
    network.start_all();
    network.kill(2);
    network.kill(3);
    // About 15 kB each, and a node keeps 157 kB of this pool for its own clients.
    let operations = json!(vec![payment(&network, 1, &"r".repeat(64)); 100]);
    let all: Vec<_> = (0..100)
        .map(|nonce| signed(&network, "alice", nonce, operations.clone()))
        .collect();

    let entries = race(
        &network,
        &all.iter()
            .map(|transaction| (0, transaction))
            .collect::<Vec<_>>(),
        false,
    );
    let (taken, refused): (Vec<_>, Vec<_>) = entries
        .iter()
        .partition(|entry| entry["status"] == "pending");
    assert_eq!((taken.len(), network.status(0).pending), (10, 10));
    for entry in &refused {
        assert_eq!(
            json!([entry["status"], entry["reason"], entry["final"]]),
            json!(["rejected", "pool_full", false])
        );
    }

    network.start_all();
    network.wait_same_head(&[0, 1, 2, 3]);
    let status = |entry: &Value| {
        network.rpc(1, "get_transaction", json!({ "hash": entry["hash"] }))["status"].take()
    };
    taken
        .iter()
        .for_each(|entry| assert_eq!(status(entry), "committed"));
    refused
        .iter()
        .for_each(|entry| assert_eq!(status(entry), "unknown"));
    assert_eq!(received_by_bob(&network), 10 * 100);

    for transaction in &all {
        assert_eq!(settle(&network, 0, transaction)["status"], "committed");
    }
    assert_eq!(received_by_bob(&network), 100 * 100);
}

#[test]
fn of_two_that_share_a_nonce_one_commits_and_the_other_names_it() {
    let network = Network::launch(4);
    let mut paid = 0;
    for nonce in 0..8 {
        let rivals = [1, 100].map(|units| {
            signed(
                &network,
                "alice",
                nonce,
                json!([payment(&network, units, "")]),
            )
        });
        // Through one node, and through two.
        let entrants = [(0, &rivals[0]), (nonce as usize % 4, &rivals[1])];
        let first_answers = race(&network, &entrants, true);
        let entries = entrants.map(|(index, transaction)| settle(&network, index, transaction));
        for (first, last) in first_answers.iter().zip(&entries) {
            assert!(
                first == last || first["status"] == "pending",
                "{first} became {last}"
            );
        }
        let winner = usize::from(entries[1]["status"] == "committed");
        let (won, lost) = (&entries[winner], &entries[1 - winner]);
        assert_eq!(
            json!([won["status"], lost["status"], lost["reason"]]),
            json!(["committed", "rejected", "nonce_used"])
        );
        assert_eq!(lost["spent_by"]["hash"], won["hash"]);
        paid += [1, 100][winner];
    }
    assert_eq!(received_by_bob(&network), paid);
}

#[test]
fn the_threads_that_serve_clients_give_way_to_consensus() {
    let mut network = Network::launch(1);
    network.pay(0);
    let threads = network.process(0).threads();
    let nice = |name| {
        threads
            .iter()
            .filter(|t| t.0 == name)
            .map(|t| t.1)
            .collect::<BTreeSet<_>>()
    };
    let ours = rustix::process::getpriority_process(None).unwrap();
    for name in ["replica", "execution", "network", "workers"] {
        assert_eq!(nice(name), [ours].into(), "{name}");
    }
    // A thread that has only just started may not have lowered itself yet, so the lowest one
    // counts.
    for name in ["rpc", "intake"] {
        assert_eq!(nice(name).last(), Some(&(ours + 10).min(19)), "{name}");
    }
}
