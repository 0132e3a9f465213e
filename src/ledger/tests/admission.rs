//! Which transactions may be in a block: nonces, expiry and authority.

use super::*;

#[test]
fn each_nonce_is_spent_once_in_any_order_and_spends_no_other() {
    let mut bank = Bank::new();
    let nonces = [300, 0, u64::MAX, 255, 256, 7, 8];
    let sender = |who, nonce| Sender {
        address: at(who),
        nonce: Nonce(nonce),
    };
    for expected in [Ok(Outcome::default()), Err(Reason::NonceUsed)] {
        for nonce in nonces {
            let body = Body::new(vec![sender("alice", nonce)], START_MS + 1, vec![]);
            assert_eq!(bank.submit(&body, &["alice"]), expected);
        }
    }
    for nonce in (0..600).chain(u64::MAX - 300..=u64::MAX) {
        assert_eq!(
            bank.state.is_spent(&sender("alice", nonce)).unwrap(),
            nonces.contains(&nonce)
        );
        assert!(!bank.state.is_spent(&sender("bob", nonce)).unwrap());
    }
}

#[test]
fn a_copy_in_the_same_block_does_not_pay_twice() {
    let mut bank = Bank::new();
    let payment = sign(
        &bank.body(&["alice"], vec![pay("alice", "bob", "USD", 10)]),
        &["alice"],
    );
    assert!(matches!(
        bank.block(&[payment.clone(), payment])[..],
        [Ok(_), Err(Reason::NonceUsed)]
    ));
    assert_eq!(bank.balances("USD"), [990, 1_010]);
}

#[test]
fn either_party_cancels_a_swap_and_the_other_keeps_its_nonce() {
    let mut bank = Bank::new();
    let swap = bank.body(&["alice", "bob"], vec![pay("alice", "bob", "USD", 10)]);
    bank.submit(
        &Body::new(vec![swap.senders[1]], START_MS + 1, vec![]),
        &["bob"],
    )
    .unwrap();
    let root = bank.state.tree.root();
    assert_eq!(
        bank.submit(&swap, &["alice", "bob"]),
        Err(Reason::NonceUsed)
    );
    assert_eq!(bank.state.tree.root(), root);
}

#[test]
fn a_transaction_is_valid_for_the_30_days_before_its_expiry() {
    let mut bank = Bank::new();
    for (expires_at_ms, refusal) in [
        (0, Some(Reason::Expired)),
        (START_MS, Some(Reason::Expired)),
        (START_MS + 1, None),
        (START_MS + MAX_LIFETIME_MS, None),
        (START_MS + MAX_LIFETIME_MS + 1, Some(Reason::ExpiresTooLate)),
        (u64::MAX, Some(Reason::ExpiresTooLate)),
    ] {
        let body = Body {
            expires_at_ms,
            ..bank.body(&["alice"], vec![])
        };
        assert_eq!(bank.submit(&body, &["alice"]).err(), refusal);
    }
}

#[test]
fn the_keys_must_satisfy_every_sender_and_each_belong_to_one() {
    let mut bank = Bank::new();
    bank.run("alice", set_keys("alice", &["x", "y", "z"], 2))
        .unwrap();
    assert_eq!(bank.changes.authority, [at("alice")].into());
    for (senders, signers, refusal) in [
        (&["alice"][..], &["alice"][..], Some(Reason::Unauthorized)),
        (&["alice"], &["x"], Some(Reason::Unauthorized)),
        (&["alice"], &["x", "bob"], Some(Reason::Unauthorized)),
        (&["alice"], &["x", "y", "bob"], Some(Reason::Unauthorized)),
        (&["alice", "bob"], &["x", "y"], Some(Reason::Unauthorized)),
        (&["alice", "bob"], &["x", "bob"], Some(Reason::Unauthorized)),
        (&["nobody"], &["nobody"], Some(Reason::UnknownSender)),
        (&["alice"], &["x", "z"], None),
        (&["alice"], &["x", "y", "z"], None),
        (&["alice", "bob"], &["y", "z", "bob"], None),
    ] {
        let body = bank.body(senders, vec![]);
        assert_eq!(
            bank.submit(&body, signers).err(),
            refusal,
            "{senders:?} signed by {signers:?}"
        );
    }
    assert!(bank.changes.authority.is_empty());
}

#[test]
fn an_account_may_need_all_of_32_keys() {
    let mut bank = Bank::new();
    let holders: Vec<_> = (0..32).map(|index| index.to_string()).collect();
    let holders: Vec<_> = holders.iter().map(String::as_str).collect();
    bank.run("alice", set_keys("alice", &holders, 32)).unwrap();
    let body = bank.body(&["alice"], vec![]);
    assert_eq!(bank.submit(&body, &holders[1..]), Err(Reason::Unauthorized));
    assert!(bank.submit(&body, &holders).is_ok());
}

#[test]
fn an_old_key_is_refused_from_the_next_transaction_of_the_same_block() {
    let mut bank = Bank::new();
    let change = sign(
        &bank.body(&["alice"], vec![set_keys("alice", &["x"], 1)]),
        &["alice"],
    );
    let theft = sign(
        &bank.body(&["alice"], vec![pay("alice", "bob", "USD", 1)]),
        &["alice"],
    );
    assert!(matches!(
        bank.block(&[change, theft])[..],
        [Ok(_), Err(Reason::Unauthorized)]
    ));
}

#[test]
fn a_node_key_sends_nothing_but_empty_transactions_and_its_notice() {
    let mut bank = Bank::new();
    for (senders, operations, refusal) in [
        (&["v0"][..], vec![], None),
        (&["v0"], vec![Operation::Ready { node: at("v0") }], None),
        (
            &["v0"],
            vec![pay("v0", "bob", "USD", 1)],
            Some(Reason::Unauthorized),
        ),
        (&["v0", "bob"], vec![], Some(Reason::Unauthorized)),
    ] {
        let body = bank.body(senders, operations);
        assert_eq!(bank.submit(&body, senders).err(), refusal);
    }
    let body = bank.body(&["v0"], vec![]);
    assert_eq!(bank.submit(&body, &["v1"]), Err(Reason::Unauthorized));
    assert_eq!(
        bank.run("alice", pay("alice", "v0", "USD", 1)),
        Err(Reason::UnknownRecipient)
    );
    assert_eq!(
        bank.run("alice", open("alice", "v0")),
        Err(Reason::KeyInUse)
    );
}
