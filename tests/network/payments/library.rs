//! What an integrator does with the library alone, the example included.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use quorate::{
    amounts::Assets,
    client,
    ledger::{Nonce, Operation, Reason, Units},
    payments::{
        Batch, DecimalMark, Error, Event, FileReader, Payer, Payment, Row, RowStatus,
        TransactionFile,
    },
};

use super::*;
use crate::harness::block_on;

#[path = "../../../examples/pay.rs"]
#[expect(dead_code, reason = "the test calls what `main` calls")]
mod example;

/// Runs a call as a task of its own, as a server or another language's binding would.
fn spawn<T: Send + 'static>(call: impl Future<Output = T> + Send + 'static) -> T {
    block_on(async { tokio::spawn(call).await.unwrap() })
}

fn payer(net: &Network, who: &str) -> Payer {
    Payer::new(&net.client(&[0]), net.address(who), [net.key(who)])
}

fn cents_to_bob(net: &Network, cents: u128, reference: &str) -> Payment {
    Payment::new(
        net.address("bob"),
        "USD".parse().unwrap(),
        Units(cents),
        reference,
    )
    .unwrap()
}

fn may() -> Batch {
    "may".parse().unwrap()
}

#[test]
fn the_example_retries_an_invoice_that_failed_and_then_pays_it_no_more() {
    let net = &Network::launch(2);
    run(net, "key new accounts/dave.key").ok();
    run(net, "account open @dave +alice").ok();
    let path = |file| net.path(file).to_str().unwrap().to_owned();
    let arguments = [
        format!("{},{}", net.url(0), net.url(1)),
        path("genesis.json"),
        path("accounts/dave.key"),
        net.address("bob").to_string(),
        "INV-1".into(),
    ];
    let error = block_on(example::pay(&arguments)).unwrap_err();
    assert!(
        matches!(error.downcast_ref(), Some(Error::Failed(entry))
            if entry.reason == Some(Reason::InsufficientFunds)),
        "{error}"
    );

    run(net, "transfer +alice --to @dave --amount 30 --asset EUR").ok();
    for _ in 0..2 {
        block_on(example::pay(&arguments)).unwrap();
        assert_eq!(balance(net, "dave", "EUR"), "18.00");
    }
}

#[test]
fn a_payer_tells_paid_from_repeated_conflicting_refused_and_cancelled() {
    let net = &Network::launch(1);
    let sent = Arc::new(Mutex::new(Vec::new()));
    let log = sent.clone();
    let alice = payer(net, "alice").memo("May").on_event(move |event| {
        if let Event::Sending(transaction) = event {
            log.lock().unwrap().push(transaction.hash());
        }
    });
    let pay = |payer: &Payer, cents| {
        let (payer, payment) = (payer.clone(), cents_to_bob(net, cents, "a"));
        spawn(async move { payer.pay(&may(), &payment).await })
    };
    let cancel = || {
        let alice = alice.clone();
        spawn(async move { alice.cancel_reference(&may(), "a").await }).unwrap()
    };

    let cancelled = cancel();
    assert!(cancelled.is_cancelled);
    let (first, again) = (pay(&alice, 5).unwrap(), pay(&alice, 5).unwrap());
    assert_eq!(
        (first.is_repeat, again.is_repeat, again.hash),
        (false, true, first.hash)
    );
    assert_eq!(first.entry.transaction.unwrap().memo, "May");
    assert!(matches!(pay(&alice, 6), Err(Error::Conflict { .. })));
    let late = cancel();
    assert_eq!(
        (late.is_cancelled, late.nonce),
        (false, Nonce::for_payment("may", "a", 1))
    );
    assert_eq!(
        *sent.lock().unwrap(),
        [cancelled.spent_by.hash.unwrap(), first.hash]
    );

    let impostor = Payer::new(&net.client(&[0]), net.address("carol"), [net.key("bob")]);
    let Err(Error::NotSent { cause, .. }) = pay(&impostor, 5) else {
        panic!("it was not refused")
    };
    assert!(matches!(
        cause,
        client::Error::Refused {
            reason: Reason::Unauthorized,
            ..
        }
    ));
    assert_eq!(balance(net, "bob", "USD"), "1000000.05");
}

#[test]
fn a_run_reports_its_progress_and_checks_rows_from_anywhere() {
    let net = &Network::launch(1);
    let pay = |rows: Vec<Row>| {
        let alice = payer(net, "alice");
        spawn(async move {
            let [checked, paid] = [0; 2].map(AtomicUsize::new);
            let on_checked = |rows| _ = checked.fetch_add(rows, Relaxed);
            let mut run = alice.plan(&may(), rows, on_checked).await?;
            run.pay(|rows| _ = paid.fetch_add(rows, Relaxed)).await?;
            let statuses: Vec<_> = run.results().iter().map(|result| result.status).collect();
            Ok::<_, Error>((statuses, checked.into_inner(), paid.into_inner()))
        })
    };
    let row = |number, cents, reference| Row::new(number, cents_to_bob(net, cents, reference));

    let repeated = pay(vec![row(1, 1, "7"), row(2, 1, "007")]);
    assert!(matches!(repeated, Err(Error::Rows(problems)) if problems[0].row == Some(2)));
    let too_much = pay(vec![row(1, 1, "7"), row(2, 1 << 60, "8")]);
    assert!(matches!(too_much, Err(Error::InsufficientFunds(_))));
    assert_eq!(
        pay(vec![row(1, 100, "7")]).unwrap(),
        (vec![RowStatus::Paid], 1, 1)
    );

    let text = expand(
        net,
        "\u{feff}reference;to;amount;asset\n007;@bob;1;USD\n8;@bob;1.250;USD\n",
    );
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let assets = Assets::new(net.genesis().assets());
    let reader = FileReader::new(&assets);
    assert_says(
        &reader.read(&utf16).unwrap_err().to_string(),
        "row 3: the amount",
    );
    let rows = reader
        .decimal_mark(DecimalMark::Comma)
        .read(&utf16)
        .unwrap();
    assert_eq!(
        pay(rows).unwrap(),
        (vec![RowStatus::AlreadyPaid, RowStatus::Paid], 2, 1)
    );
    assert_eq!(balance(net, "bob", "USD"), "1001251.00");
}

#[test]
fn copies_of_a_file_are_signed_apart_and_commit_together() {
    let net = &Network::launch(1);
    let (client, assets) = (net.client(&[0]), Assets::new(net.genesis().assets()));
    let leg = |from, to, asset| {
        let (asset, units) = assets.parse("10", asset).unwrap();
        let (from, to, reference) = (net.address(from), net.address(to), String::new());
        Operation::Transfer {
            from,
            to,
            asset,
            units,
            reference,
        }
    };
    let swap = vec![leg("alice", "bob", "usd"), leg("bob", "alice", "eur")];
    let body = TransactionFile::joint_body(&client, swap, TransactionFile::DEFAULT_EXPIRY);
    let text = TransactionFile::new(&client, body).unwrap().to_json();
    let signed_by = |who| {
        let mut copy = TransactionFile::parse(&text).unwrap();
        copy.sign(&net.key(who)).unwrap();
        copy
    };
    let submit = |file: &TransactionFile| {
        let (file, client) = (file.clone(), client.clone());
        spawn(async move { file.submit(&client, |_| ()).await })
    };

    let mut file = signed_by("alice");
    assert!(TransactionFile::parse(&file.to_json().replace("\"1000\"", "\"9000\"")).is_err());
    file.merge(&signed_by("carol")).unwrap();
    let review = block_on(file.review(&client, &assets)).unwrap();
    let missing: Vec<_> = review
        .consents()
        .iter()
        .map(|each| each.missing())
        .collect();
    assert_eq!(
        (missing, review.stray_keys()),
        (vec![0, 1], &[net.address("carol").0][..])
    );
    assert!(matches!(submit(&file), Err(Error::NotSent { .. })));
    let outsider = block_on(payer(net, "carol").cancel_transaction(file.body()));
    assert!(matches!(outsider, Err(Error::NotSender(_))));

    file.merge(&signed_by("bob")).unwrap();
    for _ in 0..2 {
        assert_eq!(submit(&file).unwrap().hash, Some(file.hash()));
    }
    assert_eq!(balance(net, "bob", "EUR"), "999990.00");
}
