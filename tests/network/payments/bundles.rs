//! Dual control: a clerk with no key, officers who sign apart and offline, and anybody who submits.

use serde_json::json;

use super::*;

const OFFLINE: &str = "--rpc http://127.0.0.1:1";

/// Alice answers to two of a key in a module, an encrypted one, and her own. Gives the first two.
fn treasury(net: &Network) -> [String; 2] {
    let keys = [net.token("bank", "officer"), "officer.key".into()];
    let first = net.cli(&format!("key new {}", keys[0])).ok();
    let second = net.cli("key new officer.key --encrypt").ok();
    run(
        net,
        &format!("account set-keys {first} {second} @alice --threshold 2 +alice"),
    )
    .ok();
    keys
}

fn rows(count: usize) -> String {
    let rows = (1..=count).map(|row| format!("R-{row},@bob,0.01,USD\n"));
    format!("reference,to,amount,asset\n{}", String::from_iter(rows))
}

#[test]
fn a_bundle_needs_both_officers_and_all_its_rows_and_pays_each_once() {
    let net = Network::launch(1);
    let [module, file] = treasury(&net);
    write(&net, "may.csv", &rows(300));
    let made = run(
        &net,
        "pay may.csv --batch may --from @alice --unsigned may.json --json",
    )
    .json();
    assert_eq!(
        (&made["count"], &made["totals"]["USD"]),
        (&json!(300), &json!("3.00"))
    );
    assert_says(
        &run(&net, &format!("tx show may.json --row 251 {OFFLINE}")).ok(),
        "\"R-250\"",
    );
    run(
        &net,
        &format!("tx sign may.json --key {module} --out first.json {OFFLINE}"),
    )
    .ok();
    run(
        &net,
        &format!("tx sign may.json --key {file} --out second.json {OFFLINE}"),
    )
    .ok();
    run(&net, "tx submit may.json").fails(1, "needs 2 of its 3 keys");
    run(&net, "tx submit first.json").fails(1, "needs 2 of its 3 keys");
    run(&net, "tx sign first.json +carol").fails(1, "belongs to no sender");

    let signed = parse(&read(&net, "first.json"));
    let edits: [fn(&mut Value); 4] = [
        |bundle| bundle["rows"][7]["transaction"]["operations"][0]["units"] = json!("2"),
        |bundle| bundle["rows"][7]["attempt"] = json!(1),
        |bundle| bundle["batch"] = json!("june"),
        |bundle| {
            bundle["rows"].as_array_mut().unwrap().pop();
            bundle["signatures"][0]["rows"]
                .as_array_mut()
                .unwrap()
                .pop();
        },
    ];
    for edit in edits {
        let mut altered = signed.clone();
        edit(&mut altered);
        write(&net, "altered.json", &altered.to_string());
        run(&net, "tx submit altered.json second.json").fails(1, "changed");
    }
    run(&net, "tx submit first.json second.json --dry-run").ok();
    assert_eq!(balance(&net, "bob", "USD"), "1000000.00");

    write(&net, "some.csv", &rows(5));
    run(
        &net,
        &format!("pay some.csv --batch may +alice --key {module}"),
    )
    .ok();
    let paid = run(&net, "tx submit first.json second.json --json").json();
    assert_eq!([&paid["paid"], &paid["already_paid"]], [295, 5]);
    assert_eq!(
        run(&net, "tx submit second.json first.json --json").json()["already_paid"],
        300
    );
    run(
        &net,
        "pay may.csv --batch may --from @alice --unsigned again.json",
    )
    .fails(0, "No row is left");
    assert_eq!(balance(&net, "bob", "USD"), "1000003.00");

    let shown = run(
        &net,
        &format!("tx show {}", paid["rows"][9]["hash"].as_str().unwrap()),
    )
    .ok();
    assert_says(
        shown.split("Signed by").nth(1).unwrap(),
        net.cli(&format!("key show {file}")).ok().trim(),
    );
}

#[test]
fn officers_cancel_a_bundle_or_a_row_and_withdraw_what_waits() {
    let net = Network::launch_version_2(1);
    let [module, file] = treasury(&net);
    let sign = |name: &str| run(&net, &format!("tx sign {name} --key {module} --key {file}")).ok();
    write(&net, "may.csv", &(rows(2) + "BIG,@bob,9000000,USD\n"));
    run(
        &net,
        "pay may.csv --batch may --from @alice --queue --unsigned may.json",
    )
    .ok();
    sign("may.json");
    run(
        &net,
        "tx cancel --batch may --reference R-1 --from @alice --unsigned one.json",
    )
    .ok();
    sign("one.json");
    run(&net, "tx submit one.json").ok();
    let sent = parse(&run(&net, "tx submit may.json --json").fails(3, "1 row failed"));
    assert_eq!([&sent["paid"], &sent["failed"], &sent["queued"]], [1, 1, 1]);

    assert_says(
        &run(
            &net,
            "tx cancel may.json --from @alice --unsigned stop.json",
        )
        .ok(),
        "CANCELS 1 row",
    );
    run(&net, "tx submit stop.json").fails(1, "needs 2 of its 3 keys");
    let mut other = parse(&read(&net, "stop.json"));
    other["rows"][0]["cancellation"]["operations"][0]["payment"] = json!(format!("{:064}:0", 7));
    write(&net, "other.json", &other.to_string());
    run(&net, "tx show other.json").fails(1, "does something else");
    sign("stop.json");
    assert_eq!(
        run(&net, "tx submit stop.json --json").json()["cancelled"],
        json!([4])
    );
    run(&net, &format!("tx cancel may.json +alice --key {file}")).fails(1, "too late for 1 row");
    assert_eq!(
        run(&net, "queue list @alice --json").json()["payments"],
        json!([])
    );
    assert_eq!(balance(&net, "bob", "USD"), "1000000.01");
}

#[test]
fn an_offline_signer_sees_later_assets_and_proposals_and_a_dry_run_sends_nothing() {
    let net = Network::launch(1);
    run(
        &net,
        "gov propose register-asset CHF --decimals 2 --issuer @treasury --key accounts/admin0.key",
    )
    .ok();
    run(
        &net,
        "mint --to @alice --amount 12.50 --asset CHF --from @treasury --unsigned mint.json",
    )
    .ok();
    assert_says(
        &run(&net, &format!("tx sign mint.json +treasury {OFFLINE}")).ok(),
        "12.50 CHF",
    );
    let mut forged = parse(&read(&net, "mint.json"));
    forged["proofs"]["assets"]["value"][0]["decimals"] = json!(6);
    write(&net, "forged.json", &forged.to_string());
    run(&net, &format!("tx show forged.json {OFFLINE}")).fails(1, "does not hold");

    run(
        &net,
        "transfer --to @bob --amount 5 --asset CHF --from @alice --unsigned pay.json",
    )
    .ok();
    run(&net, "tx sign pay.json +alice").ok();
    let height = net.status(0).height;
    run(&net, "tx submit pay.json --dry-run").fails(1, "insufficient_funds");
    assert_eq!(
        run(&net, "tx submit mint.json --dry-run --json").json()["would_commit"],
        true
    );
    assert_eq!((net.status(0).height, net.status(0).pending), (height, 0));
    run(&net, "tx submit mint.json").ok();
    run(&net, "tx submit pay.json --dry-run").ok();

    let net = Network::launch(2);
    let proposed = run(
        &net,
        "gov propose freeze @bob --key accounts/admin0.key --json",
    )
    .json();
    run(
        &net,
        &format!(
            "gov approve {} --from {} --unsigned vote.json",
            proposed["proposal"],
            net.address("admin1")
        ),
    )
    .ok();
    assert_says(
        &run(&net, &format!("tx show vote.json {OFFLINE}")).ok(),
        &expand(&net, "is to freeze the account @bob"),
    );
}
