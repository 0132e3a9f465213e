//! Payment files: checked whole, and paid exactly once whatever happens to a run.

use serde_json::json;

use super::*;
use crate::harness::{Process, wait_until};

fn statuses(results: &Value) -> Vec<&str> {
    results["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["status"].as_str().unwrap())
        .collect()
}

#[test]
fn a_run_that_is_killed_and_repeated_from_two_machines_pays_each_row_once() {
    const ROWS: usize = 9_000;
    let net = &Network::launch(2);
    let rows: String = (1..=ROWS)
        .map(|number| format!("R-{number},@bob,0.01,USD\n"))
        .collect();
    write(
        net,
        "big.csv",
        &format!("reference,to,amount,asset\n{rows}"),
    );
    let start = |node: usize, log: &str| {
        let words = format!(
            "pay big.csv --batch may --key accounts/alice.key --timeout 120 --rpc {}",
            net.url(node)
        );
        Process::spawn(net.command().args(words.split(' ')), net.path(log))
    };
    let paid = || {
        net.rpc(
            0,
            "get_movements",
            json!({ "address": net.address("bob"), "limit": 1 }),
        )["total"]
            .clone()
    };

    let killed = start(0, "killed.log");
    wait_until("the first rows", || paid() != 0);
    drop(killed);
    assert_ne!(paid(), ROWS, "the run was over before it was killed");
    for mut run in [start(0, "first.log"), start(1, "second.log")] {
        assert!(run.wait().success(), "{}", run.log());
    }
    net.wait_same_head(&[0, 1]);
    assert_eq!(paid(), ROWS);
    assert_eq!(balance(net, "bob", "USD"), "1000090.00");
}

#[test]
fn a_file_saved_again_by_a_spreadsheet_is_the_same_payments() {
    let net = &Network::launch(1);
    write(
        net,
        "clean.csv",
        "reference,to,amount,asset\n007,@bob,1250.50,USD\n=1+1,@carol,3,EUR\n",
    );
    let dry = run(net, "pay clean.csv --batch may +alice --dry-run --json").json();
    assert_eq!(
        (statuses(&dry), &dry["totals"]),
        (
            vec!["unpaid"; 2],
            &json!({ "EUR": "3.00", "USD": "1250.50" })
        )
    );
    assert_eq!(net.status(0).height.0, 0);
    let first = run(
        net,
        "pay clean.csv --batch may +alice --out results.csv --json",
    )
    .json();
    assert_eq!(statuses(&first), ["paid"; 2]);
    assert_says(&read(net, "results.csv"), "\n3,'=1+1,3.00 EUR,paid,");

    let saved = "\u{feff}May;;;\r\nAsset;Amount;To;Reference\r\nEUR;3,00;@carol;=1+1\r\n;;;\r\n\
                 USD;1.250,50;@bob;7\r\nUSD;1;@bob;8\r\n";
    write(net, "saved.csv", saved);
    let second = run(net, "pay saved.csv --batch may +alice --json").json();
    assert_eq!(statuses(&second), ["already_paid", "already_paid", "paid"]);
    assert_eq!(second["rows"][1]["hash"], first["rows"][0]["hash"]);
    let single =
        "transfer +alice --to @bob --amount 1 --asset USD --batch may --reference 08 --json";
    assert_eq!(run(net, single).json()["hash"], second["rows"][2]["hash"]);
    assert_eq!(balance(net, "bob", "USD"), "1001251.50");
}

#[test]
fn one_wrong_row_stops_the_whole_file_before_anything_is_paid() {
    let net = &Network::launch(1);
    run(net, "key new accounts/dave.key").ok();
    run(
        net,
        "transfer +alice --to @bob --amount 1 --asset USD --batch may --reference old",
    )
    .ok();
    for (row, cause) in [
        (
            "b,@bob,\"1,250\",USD",
            "row 3: the amount \"1,250\" is ambiguous",
        ),
        (
            "a,@bob,1,USD",
            "row 3: the reference \"a\" repeats that of row 2",
        ),
        ("b,@dave,1,USD", "row 3: @dave has no account"),
        (
            "old,@bob,2,USD",
            "row 3: the reference \"old\" was already paid in this batch with other content",
        ),
        (
            "b,@bob,999999,USD",
            "1000000.00 USD is still to pay, and the account has 999999.00 USD",
        ),
    ] {
        write(
            net,
            "wrong.csv",
            &format!("reference,to,amount,asset\na,@bob,1,USD\n{row}\n"),
        );
        run(net, "pay wrong.csv --batch may +alice").fails(1, &expand(net, cause));
    }
    run(net, "pay wrong.csv --batch may +alice --out ./wrong.csv").fails(2, "overwrite");
    run(
        net,
        "transfer +alice --to @bob --amount 2 --asset USD --batch may --reference old",
    )
    .fails(1, "other content");
    assert_eq!(net.status(0).height.0, 1);
}

#[test]
fn a_row_is_tried_afresh_only_after_it_failed_or_was_cancelled() {
    let net = &Network::launch(1);
    let attempt =
        "transfer +alice --to @bob --amount 2000000 --asset USD --batch may --reference a";
    run(net, attempt).fails(1, "insufficient_funds");
    run(net, "tx cancel --batch may --reference a +alice").ok();
    run(
        net,
        "mint +treasury --to @alice --amount 3000000 --asset USD",
    )
    .ok();
    write(
        net,
        "one.csv",
        "reference,to,amount,asset\na,@bob,2000000,USD\n",
    );
    let paid = run(net, "pay one.csv --batch may +alice --json").json();
    let again = run(net, &format!("{attempt} --json")).json();
    assert_eq!(
        (statuses(&paid), &again["hash"]),
        (vec!["paid"], &paid["rows"][0]["hash"])
    );
    let nonce = quorate::ledger::Nonce::for_payment("may", "a", 2);
    assert_eq!(
        again["transaction"]["senders"][0]["nonce"],
        nonce.to_string()
    );
    run(net, "tx cancel --batch may --reference a +alice").fails(1, "already happened");
    assert_eq!(balance(net, "bob", "USD"), "3000000.00");
}
