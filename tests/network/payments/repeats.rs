//! Payment files that would pay again what has been paid, or pay what they do not mean.

use std::{thread, time::Duration};

use serde_json::json;

use super::{proxy::Proxy, *};

#[track_caller]
fn pay(net: &Network, rows: &str, options: &str) -> Run {
    write(
        net,
        "rows.csv",
        &format!("reference,to,amount,asset\n{rows}"),
    );
    run(net, &format!("pay rows.csv +alice {options}"))
}

#[test]
fn a_file_whose_references_were_rewritten_is_stopped_until_repeats_are_allowed() {
    let net = &Network::launch(1);
    // The first attempt at one of them fails, so that it is paid under its second nonce.
    let transfer = "transfer +alice --to @bob --asset USD --batch may --reference";
    run(net, &format!("{transfer} 731 --amount 2000000")).fails(1, "insufficient_funds");
    let before =
        "4000123412341238,@bob,1,USD\n2031-03,@bob,2,USD\n731,@bob,4,USD\nZoë,@bob,8,USD\n";
    pay(net, before, "--batch may").ok();

    let after = "4000123412341230,@bob,1,USD\nMar-31,@bob,2,USD\n731.0,@bob,4,USD\nZoÃ«,@bob,8,USD\n\
                 new,@carol,1,USD\n";
    for options in ["", "--dry-run"] {
        let refused = pay(net, after, &format!("--batch may --json {options}"));
        assert_says(
            &refused.stderr,
            "row 3: the reference \"Mar-31\" may be \"2031-03\" rewritten",
        );
        let problems = parse(&refused.fails(1, "--allow-repeats"))["problems"].take();
        let rows = problems
            .as_array()
            .unwrap()
            .iter()
            .map(|problem| &problem["row"]);
        assert_eq!(rows.collect::<Vec<_>>(), [2, 3, 4, 5]);
    }
    let balances = || [balance(net, "bob", "USD"), balance(net, "carol", "USD")];
    assert_eq!(balances(), ["1000015.00", "1000000.00"]);

    let allowed = pay(net, after, "--batch may --allow-repeats --json").json();
    assert_eq!(allowed["warnings"].as_array().unwrap().len(), 4);
    assert_eq!(
        pay(net, after, "--batch may --json").json()["already_paid"],
        5
    );
    assert_eq!(balances(), ["1000030.00", "1000001.00"]);
}

#[test]
fn a_payment_that_only_resembles_a_recent_one_is_made_after_a_warning() {
    let net = &Network::launch(1);
    pay(net, "2031-03,@bob,7,USD\n", "--batch rent").ok();
    for (rows, options, warning) in [
        (
            "2031-03,@bob,7,USD\n",
            "--batch Rent --dry-run",
            "another batch name",
        ),
        (
            "Mar-31,@bob,7,USD\n",
            "--batch Rent --dry-run",
            "another batch name",
        ),
        ("2031-03,@bob,7,USD\n", "--batch Rent", "another batch name"),
        (
            "2031-04,@bob,7,USD\n",
            "--batch rent",
            "already paid \"2031-03\"",
        ),
    ] {
        let warned = pay(net, rows, options);
        assert_says(&warned.stderr, warning);
        warned.ok();
    }
    let single =
        "transfer +alice --to @bob --amount 7 --asset USD --batch RENT --reference 2031-04";
    let warned = run(net, single);
    assert_says(&warned.stderr, "another batch name");
    warned.ok();
    assert_eq!(balance(net, "bob", "USD"), "1000028.00");

    for (rows, batch) in [
        // The earlier rows are still there, so the new one is meant.
        (
            "2031-03,@bob,7,USD\n2031-04,@bob,7,USD\nMar-31,@bob,7,USD\n",
            "rent",
        ),
        ("03/2031,@carol,7,USD\n3.2031,@bob,8,USD\n", "rent"),
        ("other,@bob,7,USD\n", "fees"),
    ] {
        let results = pay(net, rows, &format!("--batch {batch} --dry-run --json")).json();
        assert_eq!(results["warnings"], json!([]), "{rows}");
    }
}

#[test]
fn a_node_that_drips_movements_cannot_hold_up_the_search_for_repeats() {
    let net = &Network::launch(1);
    let rows: String = (0..200).map(|row| format!("r{row},@bob,1,USD\n")).collect();
    pay(net, &rows, "--batch may").ok();
    let dripping = Proxy::forging(net, "get_movements", |page| {
        page["movements"].as_array_mut().unwrap().truncate(1);
        thread::sleep(Duration::from_millis(50));
    });
    let options = format!("--batch may --timeout 2 --rpc {}", dripping.url);
    pay(net, "new,@bob,1,USD\n", &options).fails(1, "too slow in listing movements");
    assert_eq!(balance(net, "bob", "USD"), "1000200.00");
}

#[test]
fn a_column_that_contradicts_the_run_refuses_it_and_the_ignored_ones_are_named() {
    let net = &Network::launch(1);
    let pay = |from: &str, date: &str| {
        let header = "office,reference,to,amount,asset,From,Execution date,";
        write(
            net,
            "rows.csv",
            &format!("{header}\nBob,a,@bob,1,USD,{from},{date},x\n"),
        );
        run(net, "pay rows.csv --batch may +alice --json")
    };
    pay("@carol", "").fails(1, &expand(net, "row 2: it is to be paid from @carol"));
    pay("@alice", "2999-01-31").fails(1, "row 2: its execution date reads as 2999-01-31");
    assert_eq!(net.status(0).height.0, 0);
    let paid = pay("@alice", "2001-01-31");
    assert_says(&paid.stderr, "ignored: \"office\" and \"column 8\"");
    assert_eq!(
        paid.json()["ignored_columns"],
        json!(["office", "column 8"])
    );
}
