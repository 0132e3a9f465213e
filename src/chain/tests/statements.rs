//! A statement proves a period's balances and movements, and cannot be made to prove less or other.

use super::*;
use crate::ledger::{
    Units,
    state::Key,
    tests::{code, pay},
};

/// Alice's movements: 1 EUR, 2 and 3 USD in one block, 4 and 5 USD in one transaction, 6 USD, 7
/// EUR.
fn history() -> (TestChain, Vec<Hash>) {
    let mut chain = TestChain::new(4);
    let spend = |asset, units| pay("alice", "bob", asset, units);
    let mut hashes = vec![chain.run("alice", vec![spend("EUR", 1)])];
    let pair = [2, 4].map(|units| chain.sign("alice", vec![spend("USD", units)]));
    chain.commit(&pair);
    hashes.extend(pair.map(|transaction| transaction.hash()));
    hashes.push(chain.run("alice", vec![spend("USD", 8), spend("USD", 16)]));
    hashes.push(chain.run("bob", vec![pay("bob", "alice", "USD", 32)]));
    hashes.push(chain.run("alice", vec![spend("EUR", 64)]));
    (chain, hashes)
}

/// The statement of these of the transactions, with their neighbours.
fn statement(period: std::ops::Range<usize>, witnesses: &[usize]) -> (Statement, Genesis) {
    let (chain, hashes) = history();
    let (head, alice) = (chain.head(), at("alice"));
    let account = head.state.account(&alice).unwrap().unwrap();
    let state = head.state.tree.prove(&Key::Account(alice).path()).unwrap();
    let mut statement = Statement::new(
        head.chain_id,
        alice,
        account,
        state,
        chain.anchor(head.height().0, None),
    );
    let inclusion = |index: usize| {
        hashes
            .get(index)
            .map(|hash| chain.inclusion(*hash, head.height().0))
    };
    statement.before = period.start.checked_sub(1).and_then(inclusion);
    statement.after = inclusion(period.end);
    statement.movements = period.filter_map(inclusion).collect();
    statement.witnesses = witnesses.iter().copied().filter_map(inclusion).collect();
    (statement, chain.genesis)
}

fn verify(period: std::ops::Range<usize>, witnesses: &[usize]) -> Result<Period, String> {
    let (statement, genesis) = statement(period, witnesses);
    statement
        .verify(&genesis, None)
        .map_err(|error| error.to_string())
}

#[test]
fn each_period_has_its_own_balances_and_movements() {
    for (period, witnesses, seqs, euros, dollars) in [
        (0..6, &[][..], 1..8, [1000, 935], [1000, 1002]),
        (1..4, &[5], 2..6, [999, 999], [1000, 970]),
        (3..5, &[], 4..7, [999, 999], [994, 1002]),
        (0..0, &[1], 0..0, [1000, 1000], [1000, 1000]),
        (3..3, &[5], 0..0, [999, 999], [994, 994]),
        (6..6, &[], 0..0, [935, 935], [1002, 1002]),
    ] {
        let proved = verify(period.clone(), witnesses).unwrap();
        let balance = |asset, [opening, closing]: [u128; 2]| PeriodBalance {
            held: Units(0),
            asset: code(asset),
            opening: Units(opening),
            closing: Units(closing),
        };
        assert_eq!(
            proved.balances,
            [balance("EUR", euros), balance("USD", dollars)],
            "{period:?}"
        );
        assert!(
            proved.movements.iter().map(|line| line.seq).eq(seqs),
            "{period:?}"
        );
        assert!(
            proved
                .movements
                .iter()
                .all(|line| line.counterparty == Some(at("bob")))
        );
    }
}

#[test]
fn a_balance_that_stood_still_needs_exactly_its_next_movement() {
    assert!(
        verify(1..4, &[])
            .unwrap_err()
            .contains("nothing proves the balance of EUR")
    );
    assert!(verify(0..0, &[3]).unwrap_err().contains("superfluous"));
    assert!(verify(0..0, &[1, 5]).unwrap_err().contains("superfluous"));
}

#[test]
fn a_period_cannot_end_between_movements_of_one_instant() {
    assert!(verify(0..2, &[]).unwrap_err().contains("one instant"));
    assert!(verify(2..6, &[]).unwrap_err().contains("one instant"));
}

#[test]
fn no_changed_value_and_no_dropped_movement_verifies() {
    let (statement, genesis) = statement(1..4, &[5]);
    let mut count = 0;
    for_each_change(&statement, |place, changed| {
        assert!(changed.verify(&genesis, None).is_err(), "{place}");
        count += 1;
    });
    assert!(count > 500, "{count}");
}
