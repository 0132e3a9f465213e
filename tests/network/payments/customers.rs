//! A bank's authority over its customers, the members' over a line, and names.

use serde_json::json;

use super::*;
use crate::harness::wait_until;

#[track_caller]
fn vote(net: &Network, change: &str) -> Run {
    run(
        net,
        &format!("gov propose {change} --key accounts/admin0.key"),
    )
}

fn with_dave(options: &str) -> Network {
    let net = Network::launch_version_2(1);
    run(&net, "key new accounts/dave.key").ok();
    run(&net, &format!("account open @dave +alice {options}")).ok();
    run(&net, "transfer +alice --to @dave --amount 10 --asset USD").ok();
    net
}

#[test]
fn a_servicer_blocks_at_once_and_recovers_a_lost_key_unless_the_old_one_objects() {
    let net = &with_dave("");
    let pay = |keys: &str| {
        run(
            net,
            &format!("transfer {keys} --to @bob --amount 1 --asset USD"),
        )
    };
    run(net, "account block @dave +alice").fails(1, "not_servicer");
    run(net, "account set-servicer @alice --recovery-delay 1d +dave").ok();
    run(net, "account block @dave +alice").ok();
    pay("+dave").fails(1, "blocked by its servicer");

    let new = run(net, "key new new.key").ok();
    let recover = || run(net, &format!("account recover @dave {new} +alice --json"));
    assert_eq!(recover().json()["recovery"], "started");
    recover().fails(1, "can be completed from");
    assert_says(&run(net, "account show @dave").ok(), "RECOVERED");
    run(net, "account object +dave").ok();
    run(net, "account object +dave").fails(1, "no recovery");

    run(net, "account unblock @dave +alice").ok();
    run(net, "account set-servicer @alice --recovery-delay 1s +dave").ok();
    assert_eq!(recover().json()["recovery"], "started");
    wait_until("the delay to pass", || recover().code == Some(0));
    assert_eq!(recover().json(), json!({ "recovery": "completed" }));
    pay("+dave").fails(1, "needs 1 of its 1 keys");
    pay("--key new.key --from @dave").ok();

    run(net, "account block @dave +alice").ok();
    vote(net, "remove-servicer @dave").ok();
    pay("--key new.key --from @dave").ok();
}

#[test]
fn a_servicer_withdraws_what_a_thief_has_queued_but_only_while_it_blocks_the_account() {
    let net = &with_dave("");
    run(net, "account set-servicer @alice --recovery-delay 1d +dave").ok();
    run(
        net,
        "transfer +dave --to @bob --amount 5000 --asset USD --queue",
    )
    .ok();
    let waiting = || run(net, "queue list @dave --json").json()["payments"].clone();
    let id = waiting()[0]["id"].as_str().unwrap().to_owned();
    let cancel = |who: &str| run(net, &format!("queue cancel {id} +{who}"));
    cancel("alice").fails(1, "not_payer");

    run(net, "account block @dave +alice").ok();
    run(net, "transfer +carol --to @dave --amount 5000 --asset USD").ok();
    cancel("carol").fails(1, "not_payer");
    run(net, &format!("queue prioritise {id} +alice")).fails(1, "not_payer");
    cancel("alice").ok();
    run(net, "account unblock @dave +alice").ok();
    assert_eq!(waiting(), json!([]));
    run(net, "transfer +dave --to @carol --amount 5000 --asset USD").ok();
}

#[test]
fn one_vote_stops_a_line_of_registrars() {
    let net = &with_dave("--registrar");
    let stranger = run(net, "key new stranger.key").ok();
    vote(net, "revoke-registrar @dave").fails(1, &expand(net, "is in the line of @alice"));
    vote(net, "revoke-registrar @alice").ok();
    run(net, &format!("account open {stranger} +dave")).fails(1, "line_revoked");
    vote(net, "freeze-line @alice").ok();
    run(net, "transfer +dave --to @bob --amount 1 --asset USD").fails(1, "frozen");
    assert_says(&run(net, "account show @dave").ok(), "Its line is FROZEN");
    vote(net, "unfreeze-line @alice").ok();
    vote(net, "restore-registrar @alice").ok();
    run(net, &format!("account open {stranger} +dave")).ok();
}

#[test]
fn a_payee_may_be_a_name_whose_address_is_shown_first() {
    let net = &Network::launch_version_2(1);
    vote(net, "name SOUTDEFFXXX @bob").ok();
    vote(net, "name soutdeff @carol").fails(1, "name_in_use");
    write(
        net,
        "day.csv",
        "reference,to,amount,asset\nR-1,SoutDEFF,1,USD\n",
    );
    for words in [
        "transfer +alice --to soutdeff --amount 1 --asset USD",
        "mint +treasury --to SOUTDEFFXXX --amount 1 --asset USD",
        "hold create +alice --to SOUTDEFF --amount 1 --asset USD --deadline 1h",
        "tx build --transfer @alice SOUTDEFF 1 USD --out file.json",
        "pay day.csv --batch day +alice",
    ] {
        let done = run(net, words);
        assert_says(&done.stderr, &expand(net, "SOUTDEFF is @bob"));
        done.ok();
    }
    assert_eq!(balance(net, "bob", "USD"), "1000003.00");
    assert_eq!(
        run(net, "account show SOUTDEFF --json").json()["names"],
        json!(["SOUTDEFF"])
    );

    // The same row must not follow its name to another account.
    vote(net, "unname SOUTDEFF").ok();
    run(net, "transfer +alice --to SOUTDEFF --amount 1 --asset USD").fails(2, "no such name");
    vote(net, "name SOUTDEFF @carol").ok();
    run(net, "pay day.csv --batch day +alice").fails(1, "with other content");
}

#[test]
fn a_payee_sees_the_holds_in_its_favour_and_a_capture_has_its_holds_reference() {
    let net = &Network::launch_version_2(1);
    let holds = || run(net, "account show @bob --json").json()["incoming_holds"].take();
    for payer in ["alice", "carol"] {
        run(net, &format!("hold create +{payer} --to @bob --amount 3 --asset USD --deadline 1h --reference order-{payer}")).ok();
    }
    assert_eq!(
        [&holds()[0]["payer"], &holds()[1]["payer"]],
        ["alice", "carol"]
            .map(|who| json!(net.address(who)))
            .each_ref()
    );
    run(net, "hold capture 1 --payer @alice +bob").ok();
    assert_eq!(
        run(net, "movements @bob --json").json()["movements"][0]["reference"],
        "order-alice"
    );
    run(net, "hold release 1 --payer @carol +bob").ok();
    assert_eq!(holds(), json!([]));
}
