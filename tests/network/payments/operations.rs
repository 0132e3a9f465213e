//! Each operation by its command, and the mistakes that go with it.

use serde_json::json;

use super::*;
use crate::harness::{quorate, wait_for, wait_until};

#[test]
fn a_transfer_pays_once_and_each_mistake_is_named() {
    let net = &Network::launch(1);
    let pay = |more: &str| run(net, &format!("transfer +alice --to @bob {more}"));
    let paid = pay("--amount 12.50 --asset USD --nonce 7 --json").json();
    assert_eq!(
        (&paid["status"], &paid["final"]),
        (&json!("committed"), &json!(true))
    );
    let hash = paid["hash"].as_str().unwrap();
    assert_eq!(
        pay("--amount 12.50 --asset USD --nonce 7 --json").json()["hash"],
        hash
    );
    pay("--amount 13 --asset USD --nonce 7").fails(1, "nonce_used");
    assert_says(
        &run(net, &format!("tx show {hash}")).ok(),
        &expand(net, "@alice pays 12.50 USD to @bob"),
    );
    assert_says(&run(net, &format!("block {}", paid["height"])).ok(), hash);

    let failed =
        parse(&pay("--amount 1000000 --asset USD --json").fails(1, "the balance is too low"));
    assert_eq!(
        (&failed["status"], &failed["reason"]),
        (&json!("failed"), &json!("insufficient_funds"))
    );
    run(
        net,
        &format!("tx show {}", failed["hash"].as_str().unwrap()),
    )
    .fails(1, "failed");
    pay("--amount 1.005 --asset USD").fails(1, "2 decimals");
    pay("--amount 1 --asset GBP").fails(1, "has EUR, USD");
    pay("--amount 1 --asset USD --from @carol").fails(1, "nothing was sent");
    pay("--amount 1 --asset USD --receipt missing/receipt.json").fails(1, "folder does not exist");
    pay("--amount 1 --asset USD --batch may").fails(2, "--reference");
    run(net, "transfer +alice --to @bobq --amount 1 --asset USD").fails(2, "mistyped");
    run(net, "transfer --to @bob --amount 1 --asset USD").fails(2, "--key");
    run(net, "block 99").fails(1, "has block 99");
    assert_eq!(
        [balance(net, "alice", "USD"), balance(net, "bob", "USD")],
        ["999987.50", "1000012.50"]
    );

    let trusting = Run::of(net.command().env_remove("QUORATE_GENESIS").arg("status"));
    assert_says(&trusting.stderr, "trusting the node");
    assert_says(&trusting.ok(), "NO, the chain would halt without node0");
}

#[test]
fn only_the_issuer_mints_and_burns() {
    let net = &Network::launch(1);
    run(net, "mint +treasury --amount 50 --asset USD").ok();
    run(net, "mint +treasury --to @bob --amount 5 --asset USD").ok();
    run(net, "burn +treasury --amount 20 --asset USD").ok();
    run(net, "mint +alice --amount 5 --asset USD").fails(1, "not_issuer");
    run(net, "burn +alice --amount 5 --asset USD").fails(1, "not_issuer");
    assert_eq!(
        [balance(net, "treasury", "USD"), balance(net, "bob", "USD")],
        ["30.00", "1000005.00"]
    );
}

#[test]
fn a_hold_is_captured_in_part_or_released_by_the_right_party_at_the_right_time() {
    let net = &Network::launch(1);
    let hold = |deadline| {
        run(
            net,
            &format!(
                "hold create +alice --to @bob --amount 300 --asset USD --deadline {deadline} --json"
            ),
        )
    };
    let [first, second] = ["1d", "1d"].map(|deadline| hold(deadline).json()["hold"].clone());
    // On a slow machine so short a deadline can pass before the block, which rightly refuses the
    // hold.
    let brief = wait_for("a brief hold", || {
        parse(&hold("2s").stdout)["hold"].as_u64()
    });
    assert_eq!(balance(net, "alice", "USD"), "999100.00");
    assert_says(&run(net, "account show @alice").ok(), "300.00 USD");
    run(net, &format!("hold release {first} +alice")).fails(1, "deadline_not_reached");
    run(net, &format!("hold capture {first} +carol --payer @alice")).fails(1, "not_party");
    run(
        net,
        &format!("hold capture {first} +bob --payer @alice --amount 301"),
    )
    .fails(1, "exceeds_hold");
    run(
        net,
        &format!("hold capture {first} +bob --payer @alice --amount 280"),
    )
    .ok();
    run(net, &format!("hold capture {first} +bob --payer @alice")).fails(1, "no open hold");
    run(net, &format!("hold release {second} +bob --payer @alice")).ok();
    wait_until("the deadline", || {
        run(net, &format!("hold release {brief} +alice")).code == Some(0)
    });
    assert_eq!(
        [balance(net, "alice", "USD"), balance(net, "bob", "USD")],
        ["999720.00", "1000280.00"]
    );
}

#[test]
fn a_swap_with_a_two_of_three_party_happens_whole_and_once() {
    let net = &Network::launch(1);
    run(net, "key new accounts/dave.key").ok();
    assert_eq!(
        run(net, "account show @dave --json").json()["exists"],
        false
    );
    run(net, "account open @dave +alice").ok();
    run(net, "mint +treasury --to @dave --amount 100 --asset EUR").ok();
    run(net, "account set-keys @dave @bob @carol +dave").fails(2, "--threshold");
    run(
        net,
        "account set-keys @dave @bob @carol --threshold 2 +dave",
    )
    .ok();
    run(net, "transfer +dave --to @bob --amount 1 --asset EUR").fails(1, "needs 2 of its 3 keys");

    run(
        net,
        "tx build --transfer @alice @dave 110 USD --transfer @dave @alice 100 EUR --out swap.json",
    )
    .ok();
    let shown = run(net, "tx show swap.json").ok();
    for phrase in [
        "1. @alice pays 110.00 USD to @dave",
        "2. @dave pays 100.00 EUR to @alice",
        "needs 2 more",
    ] {
        assert_says(&shown, &expand(net, phrase));
    }
    run(net, "tx sign swap.json +treasury").fails(1, "belongs to no sender");
    run(net, "tx sign swap.json +alice +bob --out ours.json").ok();
    run(net, "tx submit ours.json").fails(1, "needs 2 of its 3 keys to sign, and 1 did");
    write(
        net,
        "forged.json",
        &read(net, "ours.json").replace("\"11000\"", "\"91000\""),
    );
    run(net, "tx sign forged.json +carol").fails(1, "has changed since");

    // Carol has the genesis file, and no node.
    let offline = format!(
        "tx sign swap.json --key accounts/carol.key --genesis genesis.json --rpc {}",
        net.url(9)
    );
    assert_says(
        &Run::of(quorate(net.dir()).args(offline.split(' '))).ok(),
        "pays 110.00 USD",
    );
    let done = run(
        net,
        "tx submit ours.json swap.json --receipt receipt.json --json",
    )
    .json();
    assert_eq!(
        run(net, "tx submit ours.json --json").json()["hash"],
        done["hash"]
    );
    run(net, "verify receipt.json").ok();
    run(net, "tx cancel swap.json +alice").fails(1, "already happened");
    assert_eq!(
        [balance(net, "dave", "USD"), balance(net, "dave", "EUR")],
        ["110.00", "0.00"]
    );

    // Dave cannot pay his half now, so alice does not pay hers.
    run(
        net,
        "tx build --transfer @alice @dave 5 USD --transfer @dave @alice 5 EUR --out again.json",
    )
    .ok();
    run(net, "tx sign again.json +alice +bob +carol").ok();
    run(net, "tx submit again.json").fails(1, "at step 2");
    assert_eq!(balance(net, "dave", "USD"), "110.00");
}

#[test]
fn a_cancelled_payment_can_never_happen() {
    let net = &Network::launch(1);
    run(
        net,
        "transfer --from @alice --to @bob --amount 5 --asset USD --unsigned pay.json",
    )
    .ok();
    run(net, "tx sign pay.json +alice").ok();
    run(net, "tx cancel pay.json +bob").fails(1, "only a sender");
    let cancelled = run(net, "tx cancel pay.json +alice --json").json();
    assert_eq!(cancelled["cancelled"], true);
    assert_eq!(
        run(net, "tx cancel pay.json +alice --json").json(),
        cancelled
    );
    assert_says(
        &run(net, "tx show pay.json").ok(),
        "It is settled: it can never commit",
    );
    run(net, "tx submit pay.json").fails(1, "can never commit");

    run(net, "tx cancel --nonce 9 +alice").ok();
    run(
        net,
        "transfer +alice --to @bob --amount 5 --asset USD --nonce 9",
    )
    .fails(1, "can never commit");
    run(net, &format!("tx cancel {} +alice", "0".repeat(64))).fails(3, "--nonce");
    assert_eq!(balance(net, "bob", "USD"), "1000000.00");
}

#[test]
fn a_change_takes_effect_with_the_approval_that_makes_a_quorum() {
    let net = &Network::launch(2);
    let gov = |words: &str, admin: usize| {
        run(
            net,
            &format!("gov {words} --key accounts/admin{admin}.key --json"),
        )
    };
    let enact = |change: &str, words: &str| {
        let proposed = gov(&format!("propose {change}"), 0).json();
        assert_eq!(proposed["passed"], false);
        let list = run(net, "gov list").ok();
        assert_says(&list, &expand(net, words));
        assert_says(&list, "approved by node0 (1 of the 2 needed)");
        assert_eq!(
            gov(&format!("approve {}", proposed["proposal"]), 1).json()["passed"],
            true
        );
    };
    enact(
        "register-asset KWD --decimals 3 --issuer @bob",
        "register the asset KWD, with 3 decimals",
    );
    run(net, "mint +bob --amount 1.250 --asset KWD").ok();
    enact("freeze @bob", "freeze the account @bob");
    run(net, "transfer +bob --to @alice --amount 1 --asset KWD").fails(1, "is frozen");
    enact("unfreeze @bob", "unfreeze the account @bob");
    run(net, "transfer +bob --to @alice --amount 1 --asset KWD").ok();
    enact(
        "set view_timeout_ms=2000 term_ms=60000",
        "set term_ms to 60000 and view_timeout_ms to 2000",
    );
    run(net, "key new accounts/dave.key").ok();
    enact("add-observer audit @dave", "admit the observer audit");
    enact("remove-observer audit", "remove the observer audit");
    enact(
        "replace-admin node1 @carol",
        "make @carol the admin of node1",
    );
    assert_eq!(
        run(net, "gov list --json").json()["params"]["term_ms"],
        60_000
    );

    gov("propose freeze @bob", 1).fails(1, "not_admin");
    gov("propose set view_timeout_ms=1", 0).fails(1, "must be 100 to 60000");
    gov("propose set speed=1", 0).fails(2, "not a setting");
    gov("approve 1", 0).fails(1, "is not open");
    gov("propose upgrade 2", 0).ok();
    let unsigned = run(net, "gov approve 8 --from @carol --unsigned approval.json").ok();
    assert_says(
        &unsigned,
        "Proposal 8 is to raise the protocol version to 2",
    );
}
