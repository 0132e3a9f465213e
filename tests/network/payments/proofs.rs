//! Receipts, statements and evidence from real nodes, and what `verify` makes of them once changed.

use serde_json::json;

use super::*;
use crate::harness::wait_until;

/// The place of every leaf, with another value of its kind.
fn changes(value: &Value, place: String, stranger: &str, all: &mut Vec<(String, Value)>) {
    let other = match value {
        Value::Array(items) => {
            return (0..)
                .zip(items)
                .for_each(|(i, item)| changes(item, format!("{place}/{i}"), stranger, all));
        }
        Value::Object(fields) => {
            return fields.iter().for_each(|(name, field)| {
                changes(field, format!("{place}/{name}"), stranger, all)
            });
        }
        Value::Null => json!({ "operation": 0, "reason": "frozen" }),
        Value::Bool(truth) => json!(!truth),
        Value::Number(number) => json!(number.as_u64().unwrap() + 1),
        Value::String(text) if text.starts_with("qr1") => json!(stranger),
        Value::String(text) if text.starts_with('1') => json!(format!("2{}", &text[1..])),
        Value::String(text) => json!(format!("1{}", text.get(1..).unwrap_or_default())),
    };
    all.push((place, other));
}

#[track_caller]
fn assert_refused(net: &Network, proof: &Value, what: &str) {
    fs::write(net.path("changed.json"), proof.to_string()).unwrap();
    let output = net
        .command()
        .args(["verify", "changed.json"])
        .output()
        .unwrap();
    let is_refused = String::from_utf8_lossy(&output.stderr).contains("proves nothing");
    assert!(
        output.status.code() == Some(1) && is_refused,
        "a change to {what} gave {output:?}"
    );
}

/// Gives the proof, which verifies as it is and with nothing else.
#[track_caller]
fn assert_nothing_can_change(net: &Network, file: &str) -> Value {
    assert_eq!(
        run(net, &format!("verify {file} --json")).json()["valid"],
        true
    );
    let (proof, mut all) = (parse(&read(net, file)), Vec::new());
    changes(
        &proof,
        String::new(),
        &net.address("treasury").to_string(),
        &mut all,
    );
    assert!(all.len() > 15);
    for (place, other) in all {
        let mut changed = proof.clone();
        *changed.pointer_mut(&place).unwrap() = other;
        assert_refused(net, &changed, &place);
    }
    let mut relaunch = parse(&read(net, "genesis.json"));
    relaunch["name"] = json!("relaunch");
    relaunch.as_object_mut().unwrap().remove("signatures");
    write(net, "relaunch.json", &relaunch.to_string());
    run(net, &format!("verify {file} --genesis relaunch.json")).fails(1, "it is of chain");
    proof
}

#[test]
fn a_receipt_and_a_statement_verify_offline_and_not_once_anything_has_changed() {
    let mut network = Network::launch(2);
    let net = &network;
    let pay = |more: &str| run(net, &format!("transfer +alice --to @bob --json {more}"));
    let failed = parse(&pay("--amount 9000000 --asset USD").fails(1, "failed"));
    run(
        net,
        &format!(
            "receipt {} --out failed.json",
            failed["hash"].as_str().unwrap()
        ),
    )
    .ok();
    let checkpoint = run(net, "block --json").json()["checkpoint"]
        .as_str()
        .unwrap()
        .to_owned();
    pay("--amount 1 --asset EUR").ok();
    let paid = pay("--amount 12.50 --asset USD --reference =1+1 --receipt receipt.json").json();
    run(
        net,
        &format!(
            "receipt {} --out through.json --checkpoint {checkpoint}",
            paid["hash"].as_str().unwrap()
        ),
    )
    .ok();
    run(
        net,
        &format!("statement @alice --out statement.json --checkpoint {checkpoint}"),
    )
    .ok();
    (0..2).for_each(|index| network.kill(index));

    let net = &network;
    assert_says(
        &run(net, "verify receipt.json").ok(),
        &expand(net, "@alice pays 12.50 USD to @bob"),
    );
    run(net, "verify failed.json").fails(1, "FAILED");
    run(net, "verify genesis.json").fails(1, "not a receipt");
    run(
        net,
        &format!("verify receipt.json --checkpoint {checkpoint}"),
    )
    .fails(1, "does not pass through");
    for file in ["through.json", "statement.json"] {
        run(net, &format!("verify {file} --checkpoint {checkpoint}")).ok();
        run(
            net,
            &format!("verify {file} --checkpoint 1:{}", "0".repeat(64)),
        )
        .fails(1, "does not pass through");
    }
    run(net, "verify statement.json --csv statement.csv").ok();
    assert_says(
        &read(net, "statement.csv"),
        &expand(net, ",USD,12.50,,999987.50,@bob,'=1+1,"),
    );

    let mut receipt = assert_nothing_can_change(net, "receipt.json");
    let signatures = &mut receipt["anchor"]["block"]["certificate"]["signatures"];
    signatures[1] = signatures[0].clone();
    assert_refused(net, &receipt, "a signer, repeated");
    let statement = assert_nothing_can_change(net, "statement.json");
    for index in 0..2 {
        let mut shorter = statement.clone();
        shorter["movements"].as_array_mut().unwrap().remove(index);
        assert_refused(net, &shorter, "the movements");
    }
}

#[test]
fn a_statement_of_any_period_has_its_balances_and_every_movement() {
    let net = &Network::launch(1);
    let payments = [("EUR", 1), ("USD", 2), ("USD", 4), ("USD", 8), ("EUR", 16)];
    for (asset, amount) in payments {
        run(
            net,
            &format!("transfer +alice --to @bob --amount {amount} --asset {asset}"),
        )
        .ok();
    }
    let page = run(net, "movements @bob --after 1 --limit 3 --json").json();
    let lines = page["movements"].as_array().unwrap();
    assert_eq!(
        lines
            .iter()
            .map(|line| line["delta"].as_str().unwrap())
            .collect::<Vec<_>>(),
        ["200", "400", "800"]
    );
    assert_eq!(page["total"], 5);
    let time = |index: usize| {
        jiff::Timestamp::from_millisecond(lines[index]["time_ms"].as_i64().unwrap()).unwrap()
    };

    for (period, count, euros, dollars) in [
        (String::new(), 5, [0, 17], [0, 14]),
        (
            format!("--from {} --to {}", time(0), time(2)),
            2,
            [1, 1],
            [0, 6],
        ),
        (format!("--from {}", time(2)), 2, [1, 17], [6, 14]),
        ("--to 2001-01-01".into(), 0, [0, 0], [0, 0]),
        ("--from 2999-01-01".into(), 0, [17, 17], [14, 14]),
    ] {
        run(
            net,
            &format!("statement @bob --out statement.json {period}"),
        )
        .ok();
        let proved = run(net, "verify statement.json --json").json();
        let balance = |asset, gains: [u64; 2]| {
            let [opening, closing] = gains.map(|gain| (100_000_000 + 100 * gain).to_string());
            json!({ "asset": asset, "opening": opening, "closing": closing, "held": "0" })
        };
        assert_eq!(
            proved["balances"],
            json!([balance("EUR", euros), balance("USD", dollars)]),
            "{period}"
        );
        assert_eq!(
            proved["movements"].as_array().unwrap().len(),
            count,
            "{period}"
        );
    }
    run(net, "statement @bob --out statement.json --from 01/02/2026").fails(2, "2026-01-31");
    run(net, "statement @bob --out statement.csv").fails(2, "--csv");
}

#[test]
fn exported_evidence_convicts_the_double_voter_and_nobody_once_changed() {
    let mut network = Network::create(4);
    network.start_with(3, "--misbehave double-vote");
    network.start_all();
    wait_until("evidence", || {
        network.pay(0);
        !network.status(0).evidence.is_empty()
    });
    let net = &network;
    assert_says(&run(net, "status").ok(), "node3 voted twice");
    let exported = run(net, "evidence --out proofs --json").json();
    let file = exported["evidence"][0]["file"].as_str().unwrap();
    assert_says(&run(net, &format!("verify {file}")).ok(), "node3 voted to");
    let mut evidence = assert_nothing_can_change(net, file);
    evidence["evidence"]["validator"] = json!("node0");
    assert_refused(net, &evidence, "the culprit");
}
