//! Transfers, accounts, supply and holds.

use super::*;
use crate::crypto::PublicKey;

fn mint(by: &str, to: &str, units: u128) -> Operation {
    Operation::Mint {
        by: at(by),
        to: at(to),
        asset: code("USD"),
        units: Units(units),
        reference: String::new(),
    }
}

fn burn(by: &str, units: u128) -> Operation {
    Operation::Burn {
        by: at(by),
        asset: code("USD"),
        units: Units(units),
        reference: String::new(),
    }
}

/// From alice to bob.
fn hold(units: u128, deadline_ms: u64) -> Operation {
    let (from, to, asset, units) = (at("alice"), at("bob"), code("USD"), Units(units));
    Operation::Hold {
        from,
        to,
        asset,
        units,
        deadline_ms,
        reference: String::new(),
    }
}

fn capture(by: &str, hold: u64, units: u128) -> Operation {
    Operation::Capture {
        by: at(by),
        payer: at("alice"),
        hold,
        units: Units(units),
        reference: String::new(),
    }
}

fn release(by: &str, hold: u64) -> Operation {
    Operation::Release {
        by: at(by),
        payer: at("alice"),
        hold,
        reference: String::new(),
    }
}

#[test]
fn a_swap_lists_every_movement_with_its_number_and_balance() {
    let mut bank = Bank::new();
    bank.run("alice", pay("alice", "bob", "EUR", 1)).unwrap();
    let swap = bank.body(
        &["alice", "bob"],
        vec![
            pay("alice", "bob", "USD", 1_000),
            pay("bob", "alice", "EUR", 90),
        ],
    );
    let outcome = bank.submit(&swap, &["alice", "bob"]).unwrap();
    let movement = |operation, who, seq, previous_seq, asset, delta: &str, after| {
        let (account, asset, delta) = (at(who), code(asset), delta.parse().unwrap());
        Movement {
            operation,
            account,
            seq,
            previous_seq,
            asset,
            delta,
            balance_after: Units(after),
        }
    };
    let movements = vec![
        movement(0, "alice", 2, 0, "USD", "-1000", 0),
        movement(0, "bob", 2, 0, "USD", "1000", 2_000),
        movement(1, "bob", 3, 1, "EUR", "-90", 911),
        movement(1, "alice", 3, 1, "EUR", "90", 1_089),
    ];
    assert_eq!(
        outcome,
        Outcome {
            failure: None,
            movements
        }
    );
    assert_eq!(
        (bank.balances("USD"), bank.balances("EUR")),
        ([0, 2_000], [1_089, 911])
    );
}

#[test]
fn paying_oneself_creates_nothing_and_needs_the_funds() {
    let mut bank = Bank::new();
    assert_eq!(
        bank.run("alice", pay("alice", "alice", "USD", 1_000)),
        Ok(())
    );
    assert_eq!(
        bank.run("alice", pay("alice", "alice", "USD", 1_001)),
        Err(Reason::InsufficientFunds)
    );
    assert_eq!(bank.balances("USD"), [1_000, 1_000]);
}

#[test]
fn a_payment_that_cannot_apply_fails_with_its_reason() {
    let mut bank = Bank::new();
    for (payment, reason) in [
        (pay("alice", "bob", "USD", 1_001), Reason::InsufficientFunds),
        (
            pay("alice", "bob", "USD", u128::MAX),
            Reason::InsufficientFunds,
        ),
        (pay("alice", "bob", "USD", 0), Reason::ZeroAmount),
        (pay("alice", "bob", "GBP", 1), Reason::UnknownAsset),
        (pay("alice", "nobody", "USD", 1), Reason::UnknownRecipient),
    ] {
        assert_eq!(bank.run("alice", payment), Err(reason));
    }
    assert_eq!(bank.balances("USD"), [1_000, 1_000]);
}

#[test]
fn a_failed_transaction_leaves_the_state_of_an_empty_one() {
    let operations = vec![
        open("alice", "carol"),
        pay("alice", "carol", "USD", 5),
        pay("alice", "bob", "USD", 5),
        mint("treasury", "carol", 5),
        hold(5, u64::MAX),
        set_keys("alice", &["x"], 1),
        propose("v0-admin", add_validator("v4")),
        pay("alice", "bob", "EUR", 1_001),
    ];
    let run = |operations| {
        let (mut bank, senders) = (Bank::with_validators(1), ["alice", "treasury", "v0-admin"]);
        // Its neighbours in the block touch the same accounts, and must keep their effects.
        let earlier = sign(
            &bank.body(&["alice"], vec![pay("alice", "bob", "USD", 1)]),
            &["alice"],
        );
        let middle = sign(&bank.body(&senders, operations), &senders);
        let later = sign(
            &bank.body(&["alice"], vec![pay("alice", "bob", "USD", 2)]),
            &["alice"],
        );
        let outcome = bank.block(&[earlier, middle, later]).remove(1).unwrap();
        assert_eq!(bank.balances("USD"), [997, 1_003]);
        (outcome, bank.state.tree.root())
    };
    let (outcome, root) = run(operations);
    let failure = Some(Failure {
        operation: 7,
        reason: Reason::InsufficientFunds,
    });
    assert_eq!(
        outcome,
        Outcome {
            failure,
            movements: vec![]
        }
    );
    assert_eq!(root, run(vec![]).1);
}

#[test]
fn only_a_registrar_opens_an_account_and_only_once() {
    let mut bank = Bank::new();
    assert_eq!(bank.run("alice", open("alice", "carol")), Ok(()));
    assert_eq!(
        bank.run("carol", open("carol", "dave")),
        Err(Reason::NotRegistrar)
    );
    assert_eq!(
        bank.run("alice", open("alice", "bob")),
        Err(Reason::AccountExists)
    );
    assert_eq!(
        bank.run(
            "alice",
            Operation::Open {
                by: at("alice"),
                address: at("dave"),
                registrar: true
            }
        ),
        Ok(())
    );
    assert_eq!(bank.run("dave", open("dave", "erin")), Ok(()));
}

#[test]
fn no_account_answers_to_a_key_that_cannot_sign() {
    let mut bank = Bank::new();
    // The first is of small order, and the second is not on the curve.
    for first_byte in [1, 2] {
        let mut key = PublicKey([0; 32]);
        key.0[0] = first_byte;
        for operation in [
            Operation::Open {
                by: at("alice"),
                address: key.into(),
                registrar: false,
            },
            Operation::SetKeys {
                account: at("alice"),
                keys: vec![key],
                threshold: 1,
            },
        ] {
            assert_eq!(bank.run("alice", operation), Err(Reason::UnusableKey));
        }
    }
}

#[test]
fn only_the_issuer_changes_the_supply_and_never_past_its_range() {
    let mut bank = Bank::new();
    assert_eq!(
        bank.run("alice", mint("alice", "alice", 1)),
        Err(Reason::NotIssuer)
    );
    assert_eq!(bank.run("alice", burn("alice", 1)), Err(Reason::NotIssuer));
    assert_eq!(
        bank.run("treasury", burn("treasury", 1)),
        Err(Reason::InsufficientFunds)
    );
    assert_eq!(
        bank.run("treasury", mint("treasury", "treasury", u128::MAX - 2_000)),
        Ok(())
    );
    assert_eq!(
        bank.run("treasury", mint("treasury", "bob", 1)),
        Err(Reason::Overflow)
    );
    assert_eq!(
        bank.run("treasury", burn("treasury", u128::MAX - 2_005)),
        Ok(())
    );
    assert_eq!(
        bank.state
            .assets
            .iter()
            .map(|asset| asset.supply.0)
            .collect::<Vec<_>>(),
        [2_000, 2_005]
    );
}

#[test]
fn the_payee_captures_part_of_a_hold_once_and_the_rest_returns() {
    let mut bank = Bank::new();
    bank.run("alice", hold(600, START_MS + 10)).unwrap();
    assert_eq!(
        bank.run("alice", pay("alice", "bob", "USD", 401)),
        Err(Reason::InsufficientFunds)
    );
    assert_eq!(
        bank.run("treasury", capture("treasury", 1, 1)),
        Err(Reason::NotParty)
    );
    assert_eq!(
        bank.run("alice", capture("alice", 1, 1)),
        Err(Reason::NotParty)
    );
    assert_eq!(
        bank.run("bob", capture("bob", 1, 601)),
        Err(Reason::ExceedsHold)
    );
    assert_eq!(bank.run("bob", capture("bob", 1, 250)), Ok(()));
    assert_eq!(
        bank.run("bob", capture("bob", 1, 250)),
        Err(Reason::UnknownHold)
    );
    assert_eq!(bank.run("bob", release("bob", 1)), Err(Reason::UnknownHold));
    assert_eq!(bank.balances("USD"), [750, 1_250]);
}

#[test]
fn at_every_instant_exactly_one_party_can_take_a_hold() {
    let mut bank = Bank::new();
    assert_eq!(
        bank.run("alice", hold(1, START_MS)),
        Err(Reason::DeadlinePassed)
    );
    (0..4).for_each(|_| bank.run("alice", hold(100, START_MS + 10)).unwrap());
    bank.time_ms = START_MS + 9;
    assert_eq!(
        bank.run("alice", release("alice", 1)),
        Err(Reason::DeadlineNotReached)
    );
    assert_eq!(bank.run("bob", capture("bob", 1, 100)), Ok(()));
    assert_eq!(bank.run("bob", release("bob", 2)), Ok(()));
    bank.time_ms = START_MS + 10;
    assert_eq!(
        bank.run("bob", capture("bob", 3, 100)),
        Err(Reason::DeadlinePassed)
    );
    assert_eq!(
        bank.run("treasury", release("treasury", 3)),
        Err(Reason::NotParty)
    );
    assert_eq!(bank.run("alice", release("alice", 3)), Ok(()));
    assert_eq!(bank.run("bob", release("bob", 4)), Ok(()));
    assert_eq!(bank.balances("USD"), [900, 1_100]);
}

#[test]
fn an_account_has_at_most_64_open_holds() {
    let mut bank = Bank::new();
    (0..64).for_each(|_| bank.run("alice", hold(1, u64::MAX)).unwrap());
    assert_eq!(
        bank.run("alice", hold(1, u64::MAX)),
        Err(Reason::TooManyHolds)
    );
    bank.run("bob", release("bob", 64)).unwrap();
    assert_eq!(bank.run("alice", hold(1, u64::MAX)), Ok(()));
}

#[test]
fn a_frozen_account_receives_but_nothing_leaves_it_even_by_a_hold() {
    let mut bank = Bank::new();
    bank.run("alice", hold(100, u64::MAX)).unwrap();
    bank.enact(Change::Freeze {
        account: at("alice"),
    })
    .unwrap();
    let payment = bank.body(&["alice"], vec![pay("alice", "bob", "USD", 1)]);
    assert_eq!(bank.submit(&payment, &["alice"]), Err(Reason::Frozen));
    assert_eq!(bank.run("bob", capture("bob", 1, 100)), Err(Reason::Frozen));
    assert_eq!(bank.run("bob", pay("bob", "alice", "USD", 10)), Ok(()));
    bank.enact(Change::Unfreeze {
        account: at("alice"),
    })
    .unwrap();
    assert!(bank.submit(&payment, &["alice"]).is_ok());
    assert_eq!(bank.run("bob", capture("bob", 1, 100)), Ok(()));
    assert_eq!(bank.balances("USD"), [909, 1_091]);
}
