//! Payments that wait: what each command says of them, and that each is made once.

use serde_json::json;

use super::{proxy::Proxy, *};
use crate::harness::wait_until;

/// Twice what each account starts with.
const TOO_MUCH: &str = "--amount 2000000 --asset USD";

#[track_caller]
fn queue(net: &Network, words: &str) -> String {
    let queued = run(net, &format!("transfer --queue --json {words}")).json();
    assert_eq!(queued["settled"], false);
    queued["id"].as_str().unwrap().into()
}

fn waiting(net: &Network, who: &str) -> Vec<Value> {
    let listed = run(net, &format!("queue list @{who} --json")).json();
    listed["payments"].as_array().unwrap().clone()
}

fn references(net: &Network, who: &str) -> Vec<Value> {
    waiting(net, who)
        .iter()
        .map(|one| one["reference"].clone())
        .collect()
}

#[test]
fn a_ring_is_never_shown_as_paid_until_it_settles_and_is_then_proved_to_each_party() {
    let net = &Network::launch_version_2(4);
    let first = queue(
        net,
        "+alice --to @bob --amount 10000000 --asset USD --reference A-1 --receipt queued.json",
    );
    queue(
        net,
        "+bob --to @carol --amount 9500000 --asset USD --reference B-1",
    );
    assert_says(
        &run(net, "verify queued.json").fails(3, "QUEUED"),
        "has not paid",
    );
    assert_says(
        &run(net, &format!("tx show {first}")).fails(3, "may still settle"),
        "QUEUED",
    );
    run(net, &format!("receipt {first} --out settled.json")).fails(3, "has not been paid");
    let listed = run(net, "queue list @bob").ok();
    assert_says(&listed, "8500000.00 USD more would release the first");
    assert_says(&listed, "10000000.00 USD waits in this account's favour");
    assert_says(
        &run(net, "settle --dry-run").ok(),
        "2 payments waiting, of which 0 can settle",
    );

    let last = "transfer +carol --to @alice --amount 9800000 --asset USD --queue --wait --receipt last.json --json";
    assert_eq!(run(net, last).json()["settled"], true);
    assert_eq!(
        ["alice", "bob", "carol"].map(|who| balance(net, who, "USD")),
        ["800000.00", "1500000.00", "700000.00"]
    );
    run(net, &format!("tx show {first}")).ok();
    run(net, &format!("receipt {first} --out settled.json")).ok();
    for file in ["settled.json", "last.json"] {
        assert_says(
            &run(net, &format!("verify {file}")).ok(),
            &expand(
                net,
                "@alice pays 10000000.00 USD to @bob, reference \"A-1\"",
            ),
        );
    }
    run(net, "statement @bob --out bob.json").ok();
    let lines = run(net, "verify bob.json --json").json()["movements"].take();
    let line = |index: usize| {
        ["delta", "counterparty", "reference"]
            .map(|field| lines[index][field].as_str().unwrap().to_owned())
            .join(" ")
    };
    assert_eq!(
        [line(0), line(1)],
        ["1000000000 @alice A-1", "-950000000 @carol B-1"].map(|text| expand(net, text))
    );
    assert_eq!(lines[0]["payment"], json!(first));
    run(net, &format!("queue cancel {first} +alice")).fails(1, "already been paid");
}

#[test]
fn a_payer_moves_and_cancels_its_own_and_money_releases_the_rest() {
    let net = &Network::launch_version_2(1);
    let [a, b, c] = ["a", "b", "c"].map(|name| {
        queue(
            net,
            &format!("+alice --to @bob {TOO_MUCH} --reference {name}"),
        )
    });
    queue(
        net,
        &format!("+alice --to @bob {TOO_MUCH} --reference d --urgent"),
    );
    run(net, &format!("queue prioritise {c} +alice")).ok();
    assert_eq!(references(net, "alice"), ["d", "c", "a", "b"]);
    run(net, &format!("queue cancel {a} +bob")).fails(1, "not_payer");
    for _ in 0..2 {
        assert_eq!(
            run(net, &format!("queue cancel {a} +alice --json")).json()["cancelled"],
            true
        );
    }
    run(net, &format!("tx show {a}")).fails(1, "never made");
    assert_eq!(
        run(net, &format!("tx cancel {b} +alice --json")).json()["cancelled"],
        true
    );
    // A plain transfer passes the queue.
    run(net, "transfer +alice --to @carol --amount 1 --asset USD").ok();
    run(
        net,
        "mint +treasury --to @alice --amount 1000001 --asset USD",
    )
    .ok();
    wait_until("the first to settle", || references(net, "alice") == ["c"]);
    assert_eq!(balance(net, "bob", "USD"), "3000000.00");
}

#[test]
fn a_file_is_paid_once_through_waits_lapses_and_cancellations() {
    let net = &Network::launch_version_2(1);
    write(
        net,
        "day.csv",
        "reference,to,amount,asset\nR-1,@bob,2000000,USD\nR-2,@bob,1,USD\nR-3,@carol,2,USD\n",
    );
    let pay = |options: &str| run(net, &format!("pay day.csv --batch day +alice {options}"));
    pay("").fails(1, "insufficient_funds");
    for _ in 0..2 {
        assert_eq!(pay("--queue --json").json()["queued"], 3);
    }
    assert_eq!(references(net, "alice"), ["R-1", "R-2", "R-3"]);
    pay("").fails(3, "queued and not paid yet");
    pay("--queue --wait --timeout 1").fails(3, "queued and not paid yet");
    run(
        net,
        "transfer +alice --to @bob --amount 1 --asset USD --batch day --reference R-2",
    )
    .fails(3, "may still settle");

    // A refusal must not read as "nothing more is paid", and a rewritten reference is found in the queue.
    write(
        net,
        "changed.csv",
        "reference,to,amount,asset\nR-1,@bob,2000000,USD\nR-2,@bob,9,USD\n",
    );
    run(net, "pay changed.csv --batch day +alice --queue")
        .fails(3, "already queued in this batch with other content");
    write(
        net,
        "rewritten.csv",
        "reference,to,amount,asset\nr-1,@bob,2000000,USD\n",
    );
    run(net, "pay rewritten.csv --batch day +alice --queue").fails(1, "which this batch queued");

    assert_eq!(
        run(net, "tx cancel --batch day --reference R-1 +alice --json").json()["cancelled"],
        true
    );
    wait_until("the rest to settle", || waiting(net, "alice").is_empty());
    run(net, "tx cancel --batch day --reference R-2 +alice").fails(1, "already happened");
    let lapsed = parse(&pay("--queue --deadline 3s --wait --json").fails(1, "1 row failed"));
    assert_eq!(
        (&lapsed["already_paid"], &lapsed["failed"]),
        (&json!(2), &json!(1))
    );

    run(
        net,
        "mint +treasury --to @alice --amount 9000000 --asset USD",
    )
    .ok();
    assert_eq!(pay("--json").json()["paid"], 1);
    assert_eq!(pay("--queue --wait --json").json()["already_paid"], 3);
    assert_eq!(
        ["bob", "carol"].map(|who| balance(net, who, "USD")),
        ["3000001.00", "1000002.00"]
    );
}

#[test]
fn a_run_that_waits_stops_at_a_cancellation_and_two_at_once_queue_each_row_once() {
    let net = &Network::launch_version_2(1);
    let rows: String = (0..600)
        .map(|row| format!("R-{row},@bob,2000000,USD\n"))
        .collect();
    write(
        net,
        "day.csv",
        &format!("reference,to,amount,asset\n{rows}"),
    );
    let runs =
        ["one.log", "two.log"].map(|log| start(net, "pay day.csv --batch day +alice --queue", log));
    for mut run in runs {
        assert_eq!(run.wait().code(), Some(0), "{}", run.log());
    }
    assert_eq!(waiting(net, "alice").len(), 600);

    let words = format!(
        "transfer +carol --to @bob {TOO_MUCH} --batch day --reference C --queue --wait --timeout 100"
    );
    let mut waits = start(net, &words, "waits.log");
    wait_until("it to be queued", || references(net, "carol") == ["C"]);
    run(net, "tx cancel --batch day --reference C +carol").ok();
    assert_eq!(waits.wait().code(), Some(1), "{}", waits.log());
    assert_eq!(waiting(net, "carol"), [] as [Value; 0]);
}

#[test]
fn a_node_cannot_hide_a_waiting_payment_or_call_it_lapsed() {
    let net = &Network::launch_version_2(1);
    queue(
        net,
        &format!("+alice --to @bob {TOO_MUCH} --batch day --reference R"),
    );
    let without_an_entry =
        |reply: &mut Value| drop(reply["proof"]["entries"].as_array_mut().unwrap().pop());
    let emptied = |reply: &mut Value| reply["proof"]["entries"][0]["value"] = json!("");
    let hiding = Proxy::forging(net, "get_queue", without_an_entry);
    run(net, &format!("queue list @alice --rpc {}", hiding.url))
        .fails(1, "do not prove its answer");
    let denying = Proxy::forging(net, "get_payments", emptied);
    let again = format!("transfer +alice --to @bob {TOO_MUCH} --batch day --reference R --queue");
    run(net, &format!("{again} --rpc {}", denying.url)).fails(1, "do not prove its answer");
    // Only the proof is read.
    let lapsing = Proxy::forging(net, "get_payments", |reply| {
        reply["value"][0]["status"] = json!("lapsed")
    });
    assert_says(
        &run(net, &format!("{again} --rpc {}", lapsing.url)).ok(),
        "already queued",
    );
    assert_eq!(waiting(net, "alice").len(), 1);
}

#[test]
fn under_version_1_the_cure_is_named_and_after_the_vote_queues_survive_a_kill_and_an_audit() {
    let mut net = Network::launch(1);
    run(
        &net,
        "transfer +alice --to @bob --amount 1 --asset USD --receipt old.json",
    )
    .ok();
    write(&net, "day.csv", "reference,to,amount,asset\nR,@bob,1,USD\n");
    for words in [
        &format!("transfer +alice --to @bob {TOO_MUCH} --queue"),
        "transfer +alice --to @bob --amount 1 --asset USD --text hello",
        "pay day.csv --batch day +alice --queue",
        "queue list @alice",
        "settle --dry-run",
        "account set-servicer @bob --from @alice --unsigned file.json",
        "gov propose name north @alice --key accounts/admin0.key",
    ] {
        run(&net, words).fails(1, "gov propose upgrade 2");
    }
    run(&net, "gov propose upgrade 2 --key accounts/admin0.key").ok();
    queue(&net, &format!("+alice --to @bob {TOO_MUCH}"));
    net.kill(0);
    net.start(0);
    run(
        &net,
        &format!("transfer +bob --to @alice {TOO_MUCH} --queue --wait"),
    )
    .ok();
    run(&net, "verify old.json").ok();
    net.stop(0);
    run(&net, "audit --home node0").ok();
}
