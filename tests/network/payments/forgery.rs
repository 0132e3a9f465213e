//! A node that is honest but for one well-placed lie, of the kinds that would cost a client money.

use serde_json::json;

use super::{proxy::Proxy, *};

#[test]
fn a_false_refusal_of_a_payment_that_was_made_is_never_believed() {
    let net = &Network::launch(1);
    let other = json!(net.pay(0));
    let lies = [
        json!({ "status": "rejected", "reason": "expired", "height": null }),
        json!({ "status": "rejected", "reason": "frozen", "height": null }),
        json!({ "status": "rejected", "reason": "nonce_used", "height": null }),
        json!({ "status": "rejected", "reason": "nonce_used", "height": null, "spent_by": other }),
        json!({ "status": "failed", "reason": "insufficient_funds", "operation": 0 }),
    ];
    for lie in lies {
        let forger = Proxy::forging(net, "submit", move |reply| {
            reply["results"][0]
                .as_object_mut()
                .unwrap()
                .extend(lie.as_object().unwrap().clone());
        });
        forger
            .run(net, "transfer +alice --to @bob --amount 1 --asset EUR")
            .fails(3, "is lying");
    }
    assert_eq!(balance(net, "bob", "EUR"), "1000005.00");
}

#[test]
fn a_node_that_hides_a_payment_cannot_get_it_made_twice() {
    let net = &Network::launch(1);
    write(net, "one.csv", "reference,to,amount,asset\na,@bob,7,USD\n");
    run(net, "tx cancel --batch may --reference a +alice").ok();
    run(net, "pay one.csv --batch may +alice").ok();
    let forger = Proxy::forging(net, "get_transaction", |reply| {
        *reply = json!({ "status": "unknown", "final": false })
    });
    assert_eq!(
        forger
            .run(net, "pay one.csv --batch may +alice --json")
            .json()["already_paid"],
        1
    );
    forger
        .run(net, "tx cancel --batch may --reference a +alice")
        .fails(1, "hides the transaction");
    assert_eq!(balance(net, "bob", "USD"), "1000007.00");
}

#[test]
fn absence_old_state_an_unsigned_header_and_a_gap_are_each_caught() {
    let net = &Network::launch(1);
    let old = net.rpc(
        0,
        "get_account",
        json!({ "address": net.address("bob"), "proof": true }),
    );
    (0..3).for_each(|_| drop(net.pay(0)));
    let caught =
        |forger: Proxy, words: &str, cause: &str| drop(forger.run(net, words).fails(1, cause));

    let absent = |reply: &mut Value| {
        (reply["exists"], reply["account"], reply["balances"]) =
            (json!(false), Value::Null, json!({}));
    };
    caught(
        Proxy::forging(net, "get_account", absent),
        "account show @bob",
        "not in the state",
    );
    let richer = |reply: &mut Value| reply["balances"]["USD"] = json!("1");
    caught(
        Proxy::forging(net, "get_account", richer),
        "account show @bob",
        "not those that it proved",
    );
    let stale = move |reply: &mut Value| *reply = old.clone();
    caught(
        Proxy::forging(net, "get_account", stale),
        "account show @bob --min-height 3",
        "old state",
    );
    let unsigned = |reply: &mut Value| reply["proof"]["block"]["certificate"] = Value::Null;
    caught(
        Proxy::forging(net, "get_account", unsigned),
        "account show @bob",
        "no certificate",
    );
    let emptied = |reply: &mut Value| reply["transactions"] = json!([]);
    caught(
        Proxy::forging(net, "get_block", emptied),
        "block 2",
        "not those of block 2",
    );

    let skip = |reply: &mut Value| {
        if let [first, second, ..] = &mut reply["movements"].as_array_mut().unwrap()[..] {
            second["hash"] = first["hash"].clone();
        }
    };
    caught(
        Proxy::forging(net, "get_movements", skip),
        "movements @bob",
        "left out a movement",
    );
    caught(
        Proxy::forging(net, "get_movements", skip),
        "statement @bob --out all.json",
        "is missing",
    );
}
