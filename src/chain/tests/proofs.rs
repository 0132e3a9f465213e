//! Light verification across epochs, receipts and evidence.

use super::*;
use crate::ledger::{
    Reason,
    tests::{add_validator, pay},
};

/// Payments in block 1, `v4` joining in block 3, `v0` and `v1` leaving in 4 and 5, and blocks 6 and
/// 7.
fn eventful() -> (TestChain, Vec<Hash>) {
    let mut chain = TestChain::new(4);
    let payments =
        [1, 2, 5_000].map(|units| chain.sign("alice", vec![pay("alice", "bob", "USD", units)]));
    chain.commit(&payments);
    chain.enact(add_validator("v4"));
    chain.run("v4", vec![Operation::Ready { node: at("v4") }]);
    ["v0", "v1"]
        .iter()
        .for_each(|who| chain.enact(Change::RemoveValidator { name: name(who) }));
    chain.run("bob", vec![]);
    chain.run("bob", vec![]);
    assert_eq!(chain.head().header.epoch, 3);
    (chain, payments.iter().map(Transaction::hash).collect())
}

fn receipt(chain: &TestChain, hash: Hash, height: u64, checkpoint: Option<u64>) -> Receipt {
    Receipt::new(
        chain.genesis.chain_id(),
        chain.inclusion(hash, height),
        chain.anchor(height, checkpoint),
    )
}

fn checkpoint(chain: &TestChain, height: u64) -> Option<Checkpoint> {
    format!(
        "{height}:{}",
        chain.links[height as usize].block.header.hash()
    )
    .parse()
    .ok()
}

#[test]
fn every_later_header_vouches_for_a_transaction_and_its_outcome() {
    let (chain, payments) = eventful();
    assert_eq!(
        chain.anchor(0, None).verify(&chain.genesis, None),
        Ok(chain.genesis.header())
    );
    for height in 1..=7 {
        for (&hash, reason) in payments
            .iter()
            .zip([None, None, Some(Reason::InsufficientFunds)])
        {
            let text = serde_json::to_string(&receipt(&chain, hash, height, None)).unwrap();
            let receipt: Receipt = serde_json::from_str(&text).unwrap();
            assert_eq!(
                receipt
                    .verify(&chain.genesis, None)
                    .unwrap()
                    .failure
                    .map(|f| f.reason),
                reason
            );
        }
    }
}

#[test]
fn no_changed_value_in_a_receipt_verifies() {
    let (chain, payments) = eventful();
    for (hash, height) in [(payments[1], 1), (payments[2], 1), (payments[1], 7)] {
        let mut changes = 0;
        for_each_change(&receipt(&chain, hash, height, None), |place, changed| {
            assert!(changed.verify(&chain.genesis, None).is_err(), "{place}");
            changes += 1;
        });
        assert!(changes > 100, "only {changes} changes parsed");
    }
}

#[test]
fn a_relaunch_with_the_same_keys_accepts_no_old_receipt() {
    let (chain, payments) = eventful();
    let mut json = genesis_json(4);
    json["name"] = json!("relaunch");
    let relaunch = Genesis::parse(&json.to_string()).unwrap();
    let mut receipt = receipt(&chain, payments[0], 1, None);
    assert!(
        receipt
            .verify(&relaunch, None)
            .unwrap_err()
            .to_string()
            .contains("it is of chain")
    );
    receipt.chain_id = relaunch.chain_id();
    assert!(receipt.verify(&relaunch, None).is_err());
}

#[test]
fn a_header_needs_the_quorum_of_its_own_epoch() {
    let (chain, _) = eventful();
    let verifies = |links: &[Link], epoch, signers: &[&str]| {
        let header = Header {
            epoch,
            ..chain.head().header.clone()
        };
        let certificate = Some(chain.certificate(&header, signers.iter().copied()));
        Anchor {
            links: links.to_vec(),
            block: Certified {
                header,
                certificate,
            },
        }
        .verify(&chain.genesis, None)
        .is_ok()
    };
    let links = chain.anchor(7, None).links;
    assert!(verifies(&links, 3, &["v3", "v4"]));
    assert!(!verifies(&links, 3, &["v0", "v1"]));
    assert!(!verifies(&links, 0, &["v0", "v1", "v2"]));
    assert!(!verifies(&links[..2], 3, &["v3", "v4"]));
    assert!(!verifies(&[], 3, &["v0", "v1", "v2"]));
}

#[test]
fn a_checkpoint_stops_retired_keys_from_forging_another_history() {
    let (chain, payments) = eventful();
    // The founders' keys, long after: they certify a payment that the real chain never held.
    let mut fork = TestChain::new(4);
    (0..7).for_each(|_| fork.commit(&[]));
    let theft = fork.run("bob", vec![pay("bob", "alice", "USD", 1_000)]);
    let trusted = checkpoint(&chain, 6);
    assert!(
        receipt(&fork, theft, 8, None)
            .verify(&fork.genesis, None)
            .is_ok()
    );
    for through in [None, Some(6)] {
        assert!(
            receipt(&fork, theft, 8, through)
                .verify(&chain.genesis, trusted)
                .is_err()
        );
    }
    // Nor does it help to show the real checkpoint on the way.
    let mut spliced = receipt(&fork, theft, 8, None);
    spliced.anchor.links = chain.anchor(7, Some(6)).links;
    assert!(spliced.verify(&chain.genesis, trusted).is_err());

    for (height, through, trusted) in [
        (7, Some(6), 6),
        (6, None, 6),
        (7, None, 4),
        (7, None, 1),
        (7, None, 0),
    ] {
        let receipt = receipt(&chain, payments[0], height, through);
        assert!(
            receipt
                .verify(&chain.genesis, checkpoint(&chain, trusted))
                .is_ok()
        );
    }
    let error = receipt(&chain, payments[0], 7, None)
        .verify(&chain.genesis, trusted)
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("fetched again with that checkpoint")
    );
}

#[test]
fn evidence_convicts_only_for_two_blocks_in_one_slot() {
    let (chain, _) = eventful();
    let id = chain.genesis.chain_id();
    let vote = |who, phase, height, view, block| {
        Vote::sign(
            &key(who),
            &id,
            phase,
            Height(height),
            View(view),
            BlockHash(Hash([block; 32])),
        )
    };
    let first = vote("v4", Phase::Commit, 7, 2, 1);
    let file = |second| {
        EvidenceFile::new(
            id,
            Evidence {
                validator: name("v4"),
                epoch: 3,
                first,
                second,
            },
            chain.anchor(7, None).links,
        )
    };
    let guilty = file(vote("v4", Phase::Commit, 7, 2, 2));
    assert_eq!(guilty.verify(&chain.genesis), Ok(()));
    for honest in [
        first,
        vote("v3", Phase::Commit, 7, 2, 2),
        vote("v4", Phase::Prepare, 7, 2, 2),
        vote("v4", Phase::Commit, 8, 2, 2),
        vote("v4", Phase::Commit, 7, 3, 2),
    ] {
        assert!(file(honest).verify(&chain.genesis).is_err());
    }
    let mut changes = 0;
    for_each_change(&guilty, |place, changed| {
        assert!(changed.verify(&chain.genesis).is_err(), "{place}");
        changes += 1;
    });
    assert!(changes > 100, "only {changes} changes parsed");
    let mut framed = guilty;
    framed.evidence.validator = name("v3");
    assert!(framed.verify(&chain.genesis).is_err());
}
