//! Cancelling a reference through a node that lags, and while another command is paying it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use super::{proxy::Proxy, *};
use crate::harness::wait_until;

const TRANSFER: &str = "transfer +alice --to @bob --asset USD --batch may";

#[test]
fn a_node_that_lags_cannot_get_a_reference_that_was_paid_called_cancelled() {
    let net = &Network::launch(1);
    let [first, second, third] = ["a"; 3].map(|reference| Proxy::lagging(net, reference));
    let cancel = "tx cancel --batch may --reference a +alice";
    run(net, &format!("{TRANSFER} --reference a --amount 2000000")).fails(1, "insufficient_funds");
    run(net, cancel).ok();
    let pay = format!("{TRANSFER} --reference a --amount 5 --json");
    let paid = run(net, &pay).json();

    let late = parse(
        &first
            .run(net, &format!("{cancel} --json"))
            .fails(1, "already happened"),
    );
    assert_eq!(late["spent_by"]["hash"], paid["hash"]);
    // Nor does the old cancellation hide the payment from those who would make it again.
    assert_eq!(second.run(net, &pay).json()["hash"], paid["hash"]);
    write(net, "one.csv", "reference,to,amount,asset\na,@bob,5,USD\n");
    let again = third.run(net, "pay one.csv --batch may +alice --json");
    assert_eq!(again.json()["already_paid"], 1);
    assert_eq!(balance(net, "bob", "USD"), "1000005.00");
}

#[test]
fn a_command_that_is_waiting_to_pay_stops_when_its_reference_is_cancelled() {
    let net = &Network::launch(1);
    write(
        net,
        "two.csv",
        "reference,to,amount,asset\nb,@bob,20,USD\nc,@bob,300,USD\n",
    );
    let transfer = format!("{TRANSFER} --reference a --amount 1");
    for (words, reference, paid) in [
        (transfer.as_str(), "a", "1000000.00"),
        ("pay two.csv --batch may +alice", "b", "1000300.00"),
    ] {
        let [is_waiting, is_open] = [false; 2].map(|no| Arc::new(AtomicBool::new(no)));
        let flags = (is_waiting.clone(), is_open.clone());
        let slow = Proxy::gated(net, move |method| {
            flags.0.fetch_or(method == "submit", SeqCst);
            method != "submit" || flags.1.load(SeqCst)
        });
        let words = format!("{words} --timeout 120 --rpc {}", slow.url);
        let mut payer = start(net, &words, reference);
        wait_until("the payment to be sent", || is_waiting.load(SeqCst));
        run(
            net,
            &format!("tx cancel --batch may --reference {reference} +alice"),
        )
        .ok();
        is_open.store(true, SeqCst);
        assert_eq!(payer.wait().code(), Some(1), "{}", payer.log());
        assert_says(&payer.log(), "it was cancelled in block");
        assert_eq!(balance(net, "bob", "USD"), paid);
    }
    run(net, &transfer).ok();
    assert_eq!(balance(net, "bob", "USD"), "1000301.00");
}

#[test]
fn a_command_stops_for_a_cancellation_that_came_before_it_looked_at_its_reference() {
    let net = &Network::launch(1);
    net.pay(0);
    write(net, "one.csv", "reference,to,amount,asset\nb,@bob,20,USD\n");
    let transfer = format!("{TRANSFER} --reference a --amount 1");
    for (words, reference) in [
        (transfer.as_str(), "a"),
        ("pay one.csv --batch may +alice", "b"),
    ] {
        let [has_begun, is_open] = [false; 2].map(|no| Arc::new(AtomicBool::new(no)));
        let flags = (has_begun.clone(), is_open.clone());
        // The assets are the first thing that a command asks for once it has connected.
        let slow = Proxy::gated(net, move |method| {
            flags.0.fetch_or(method == "get_assets", SeqCst);
            method != "get_assets" || flags.1.load(SeqCst)
        });
        let words = format!("{words} --timeout 120 --rpc {}", slow.url);
        let mut payer = start(net, &words, reference);
        wait_until("the command to connect", || has_begun.load(SeqCst));
        let cancel = format!("tx cancel --batch may --reference {reference} +alice");
        run(net, &cancel).ok();
        is_open.store(true, SeqCst);
        assert_eq!(payer.wait().code(), Some(1), "{}", payer.log());
        assert_says(&payer.log(), "it was cancelled in block");
    }
    assert_eq!(balance(net, "bob", "USD"), "1000000.01");
}

#[test]
fn an_open_payment_of_a_batch_is_to_be_cancelled_by_its_reference() {
    let net = &Network::launch(1);
    let stuck = Proxy::gated(net, |method| method != "submit");
    let words = format!("{TRANSFER} --reference it's --amount 1 --timeout 1");
    stuck
        .run(net, &words)
        .fails(3, r"--batch 'may' --reference 'it'\''s'");
}
