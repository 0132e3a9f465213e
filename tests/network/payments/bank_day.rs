//! A day between two banks: a customer's pain.001, netting, a report, a return, and the other
//! bank's camt.053.

use jiff::Timestamp;

use super::*;

const PAIN: &str = include_str!("../../../src/payments/file/tests/pain.001.xml");
const PACS: &str = include_str!("../../../src/payments/file/tests/pacs.009.xml");

/// The text of each element with this name.
fn texts(xml: &str, name: &str) -> Vec<String> {
    let tag = format!("<{name}");
    let starts = xml
        .split(&tag)
        .skip(1)
        .filter(|rest| rest.starts_with(['>', ' ']));
    starts
        .map(|rest| rest.split(['>', '<']).nth(1).unwrap().into())
        .collect()
}

#[test]
fn a_customers_file_is_netted_answered_returned_and_booked_at_the_other_bank() {
    let net = Network::launch_version_2(1);
    // Alice is the north bank, and dave the south. North has 1,000 EUR, and south none.
    net.cli("key new accounts/dave.key").ok();
    run(&net, "account open @dave +alice").ok();
    run(
        &net,
        "transfer +alice --to @carol --amount 999000 --asset EUR",
    )
    .ok();
    for name in ["NRTHNL2A @alice", "STHBDEFF @dave"] {
        run(
            &net,
            &format!("gov propose name {name} --key accounts/admin0.key"),
        )
        .ok();
    }
    write(&net, "day.xml", PAIN);
    let pay = "pay day.xml --batch day +alice --report status.xml";
    let statuses = || texts(&read(&net, "status.xml"), "TxSts");
    run(&net, pay).fails(1, "could not learn whom to credit");
    assert_eq!(
        texts(&read(&net, "status.xml"), "Cd"),
        ["NARR", "RC04", "NARR"]
    );
    net.cli("key new south.seal --sealing --encrypt").ok();
    run(&net, "account publish-key south.seal +dave").ok();
    run(&net, &pay.replace("+alice", "+dave")).fails(1, "it is to be paid from");
    run(&net, pay).fails(1, "insufficient_funds");
    assert_eq!(texts(&read(&net, "status.xml"), "Cd"), ["AM04"; 3]);
    run(&net, &format!("{pay} --queue")).fails(0, "1 row are not sent");
    assert_eq!(statuses(), ["PDNG"; 2]);

    let back = PACS
        .replace("NRTHNL2AXXX", "@")
        .replace("STHBDEFF", "NRTHNL2A")
        .replace('@', "STHBDEFF");
    write(&net, "back.xml", &back);
    run(
        &net,
        "pay back.xml --batch day +dave --queue --wait --report back-status.xml",
    )
    .ok();
    assert_says(&read(&net, "back-status.xml"), "pacs.002.001.10");
    write(&net, "day.xml", &PAIN.replace("MSG-1", "MSG-2"));
    let paid = run(&net, &format!("{pay} --json")).json();
    assert_eq!(
        (paid["already_paid"].as_u64(), statuses()),
        (Some(2), vec!["ACSC".into(); 2])
    );
    // Exported with other ids it pays nothing, and a refusal calls no paid row rejected.
    write(&net, "day.xml", &PAIN.replace("NOTPROVIDED", "E-1"));
    run(&net, pay).fails(1, "--allow-repeats");
    write(&net, "day.xml", &PAIN.replace("1512.5", "1512.6"));
    run(&net, pay).fails(1, "CtrlSum");
    assert_eq!(statuses(), ["ACSC"; 2]);
    assert_eq!(
        [balance(&net, "alice", "EUR"), balance(&net, "dave", "EUR")],
        ["437.50", "550.00"]
    );
    assert!(
        !net.cli("block 1 --json").ok().contains("DE89")
            && !net.cli("block --json").ok().contains("DE89")
    );

    let original = paid["rows"][1]["hash"].as_str().unwrap();
    run(&net, &format!("return {original} +carol")).fails(1, "only its payee");
    let returned = run(
        &net,
        &format!("return {original} +bob --reason ac04 --json"),
    )
    .json();
    let again = run(&net, &format!("return {original}:0 +bob --json")).json();
    assert_eq!(
        (&again["hash"], &again["already_returned"]),
        (&returned["hash"], &true.into())
    );
    run(
        &net,
        &format!("return {} +alice", returned["hash"].as_str().unwrap()),
    )
    .fails(1, "itself a return");
    assert_eq!(balance(&net, "alice", "EUR"), "450.00");

    // The chain is idle, and the day ends after its last block.
    run(
        &net,
        "hold create +dave --to @bob --amount 50 --asset EUR --deadline 1h",
    )
    .ok();
    let end = Timestamp::from_millisecond(net.status(0).time_ms as i64 + 1).unwrap();
    write(
        &net,
        "book.csv",
        "name,address\nde02 1203 0000 0000 2020 51,@dave\n",
    );
    for version in [2, 8] {
        let statement = format!(
            "statement @dave --to {end} --camt053 camt.xml --camt-version {version} --addresses book.csv"
        );
        let proved = run(
            &net,
            &format!("{statement} --sealing-key south.seal --json"),
        )
        .json();
        assert_eq!(
            (&proved["open"], &proved["balances"][0]["held"]),
            (&false.into(), &"5000".into())
        );
        let camt = read(&net, "camt.xml");
        let amounts = texts(&camt, "Amt");
        assert_eq!(amounts[..3], ["0.00", "500.00", "1500.00"]);
        assert_eq!(
            texts(&camt, "IBAN")[..3],
            [
                "DE02120300000000202051",
                "NL91ABNA0417164300",
                "DE89370400440532013000"
            ]
        );
        assert_eq!(
            texts(&camt, "Ustrd")[0],
            "=1+1 &lt;b&gt;Invoice 7&lt;/b&gt;"
        );
        assert_says(&camt, "<Nm>Zoë &amp; Co</Nm>");
        assert_eq!(texts(&camt, "Nm")[3..5], ["NRTHNL2A", "STHBDEFF"]);
        run(&net, &statement).ok();
        assert!(!read(&net, "camt.xml").contains("Zoë"));
    }
}

#[test]
fn details_become_public_only_when_that_is_asked_for() {
    let net = Network::launch(1);
    write(&net, "book.csv", "name,address\nSTHBDEFF,@carol\n");
    write(&net, "day.xml", PAIN);
    run(&net, "pay day.xml --batch day +alice --addresses book.csv").fails(1, "--public-text");
    run(
        &net,
        "pay day.xml --batch day +alice --addresses book.csv --public-text",
    )
    .fails(0, "become public");
    run(&net, "statement @carol --camt053 camt.xml").ok();
    assert_says(
        &read(&net, "camt.xml"),
        "for DE89370400440532013000 Zoë &amp; Co",
    );
}

#[test]
fn neither_a_run_nor_a_report_takes_another_payment_for_one_that_was_made() {
    let net = Network::launch_version_2(1);
    for who in ["alice", "carol"] {
        net.cli(&format!("key new {who}.seal --sealing")).ok();
        run(&net, &format!("account publish-key {who}.seal +{who}")).ok();
    }
    write(&net, "book.csv", "name,address\nSTHBDEFF,@carol\n");
    let pay = |file: &str, options: &str| {
        write(&net, "day.xml", file);
        run(
            &net,
            &format!("pay day.xml --batch day +alice --report status.xml {options}"),
        )
    };
    let statuses = || texts(&read(&net, "status.xml"), "TxSts");
    let (book, with_key) = (
        "--addresses book.csv",
        "--addresses book.csv --sealing-key alice.seal",
    );
    pay(PAIN, book).ok();

    pay(PAIN, "").fails(1, "nor its bank");
    assert_eq!(statuses(), ["PDNG", "ACSC"]);
    pay(&PAIN.replace("1500.00", "9999.00"), book).fails(1, "CtrlSum");
    assert_eq!(statuses(), ["RJCT", "ACSC"]);
    pay(&PAIN.replace("NOTPROVIDED", "E-1"), book).fails(1, "--allow-repeats");
    assert_eq!(statuses(), ["PDNG", "ACSC"]);

    let for_another = PAIN.replace("DE89370400440532013000", "GB82WEST12345698765432");
    pay(&for_another, book).fails(0, "was not compared");
    pay(&for_another, with_key).fails(1, "between other customers");
    assert_eq!(statuses(), ["RJCT", "ACSC"]);
    let again = pay(PAIN, with_key);
    assert!(!again.stderr.contains("not compared"));
    again.ok();

    let tracked = "E-7</EndToEndId><UETR>8a562c67-ca16-48ba-b074-65581be6f011</UETR>";
    pay(&PAIN.replace("E-1</EndToEndId>", tracked), book).ok();
    pay(&PAIN.replace("E-1<", "E-7<"), book).fails(1, "--allow-repeats");
    assert_eq!(balance(&net, "carol", "EUR"), "1003000.00");
}
