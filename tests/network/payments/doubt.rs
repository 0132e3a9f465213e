//! What the client makes of nodes that are away, stalled or lying.

use quorate::{
    api::Standing,
    chain::Height,
    ledger::{Operation, Reason, Units},
};

use super::*;
use crate::harness::{DEADLINE, block_on};

#[test]
fn an_outcome_that_is_not_proved_is_unknown_until_the_chain_resumes() {
    let mut network = Network::launch(2);
    network.kill(1);
    let net = &network;
    write(
        net,
        "one.csv",
        "reference,to,amount,asset\na,@carol,7,USD\n",
    );
    let pay = "transfer +alice --to @bob --amount 5 --asset USD --nonce 1 --json";
    let entry = parse(&run(net, &format!("{pay} --timeout 1")).fails(3, "quorate tx show"));
    let hash = entry["hash"].as_str().unwrap();
    run(net, &format!("tx show {hash}")).fails(3, "no block yet");
    run(net, &format!("receipt {hash} --out receipt.json")).fails(3, "no receipt yet");
    run(net, "tx cancel --nonce 2 +alice --timeout 1").fails(3, "may still happen");
    run(net, "pay one.csv --batch may +alice --timeout 1").fails(3, "run the same command again");
    net.wait_status(0, "to miss node1", |status| status.spare < 0);
    let status = run(net, "status").ok();
    assert_says(
        &status,
        "STALLED: 1 of 2 validators can vote, and a block needs 2. Waiting for node1.",
    );

    network.start(1);
    let net = &network;
    run(net, &format!("{pay} --timeout 120")).ok();
    run(net, "pay one.csv --batch may +alice --timeout 120").ok();
    assert_eq!(
        [balance(net, "bob", "USD"), balance(net, "carol", "USD")],
        ["1000005.00", "1000007.00"]
    );

    // With no node at all, nothing leaves and nothing is learned.
    let nowhere = net.url(9);
    run(net, &format!("{pay} --rpc {nowhere}")).fails(1, "cannot be reached");
    run(net, &format!("tx show {hash} --rpc {nowhere}")).fails(3, "cannot be reached");
}

#[test]
fn a_liar_is_named_and_passed_over() {
    let mut network = Network::create(4);
    network.start_with(0, "--misbehave lie-rpc");
    network.start_all();
    let net = &network;
    let hash = net.pay(1).hash.unwrap();
    net.wait_same_head(&[0, 1]);
    let accusation = format!("node0 at {} is lying", net.url(0));
    for words in [
        "account show @bob",
        "block 1",
        "status",
        "movements @bob",
        "statement @bob --out statement.json",
        &format!("receipt {hash} --out receipt.json"),
        "transfer +alice --to @bob --amount 1 --asset EUR",
    ] {
        run(net, words).fails(1, &accusation);
        let with_others = run(
            net,
            &format!("{words} --rpc {},{},{}", net.url(9), net.url(0), net.url(1)),
        );
        assert_says(&with_others.stderr, "cannot be reached");
        assert_says(&with_others.stderr, &accusation);
        with_others.ok();
    }
    run(net, &format!("tx show {hash}")).fails(3, &accusation);

    // The liar calls a failed payment committed.
    let (from, to, asset) = (
        net.address("alice"),
        net.address("bob"),
        "USD".parse().unwrap(),
    );
    let client = net.client(&[0, 1]);
    let too_much = Operation::Transfer {
        from,
        to,
        asset,
        units: Units(1 << 100),
        reference: String::new(),
    };
    let body = client.body(from, client.next_nonce(), vec![too_much]);
    let entry = block_on(client.send(&body.sign(&client.chain_id(), [&net.key("alice")]).unwrap()));
    assert_eq!(
        (entry.status, entry.reason),
        (Standing::Failed, Some(Reason::InsufficientFunds))
    );
    assert_eq!(
        client
            .liars()
            .iter()
            .map(|fault| fault.url())
            .collect::<Vec<_>>(),
        [net.url(0)]
    );
}

#[test]
fn a_client_outlives_its_node_with_no_block_missed_and_its_own_writes_seen() {
    let mut net = Network::launch(4);
    let client = net.client(&[3, 1]);
    let mut blocks = client.subscribe(Height(1));
    let mut next = || {
        block_on(async { tokio::time::timeout(DEADLINE, blocks.next()).await })
            .unwrap()
            .unwrap()
    };
    let first = block_on(client.send(&net.transfer()));
    assert_eq!(next().transactions[0].hash, first.hash);

    net.kill(3);
    let second = block_on(client.send(&net.transfer()));
    assert_eq!(second.status, Standing::Committed);
    for height in 2..=second.height.unwrap().0 {
        assert_eq!(next().header.height, Height(height));
    }
    let bob = block_on(client.account(net.address("bob"))).unwrap();
    assert_eq!(bob.balances[&"USD".parse().unwrap()], Units(100_000_002));
    run(&net, "account show @bob --min-height 999").fails(1, "is behind");

    // A block past the expiry is what makes a rejection final.
    let mut body = net.transfer().body().clone();
    body.expires_at_ms = 1;
    let late = block_on(client.send(&body.sign(&client.chain_id(), [&net.key("alice")]).unwrap()));
    assert_eq!((late.reason, late.is_final), (Some(Reason::Expired), true));
    assert!(client.liars().is_empty());
}
