//! What the commands say of funds, keys and holds, and which files they will not write over.

use std::process::Command;

use super::*;

#[test]
fn a_shortfall_names_whose_balance_it_is_and_how_much_is_missing() {
    let net = &Network::launch(1);
    let short = |who| expand(net, &format!("@{who} needed 1000002.50 USD, and at block"));
    let failed = run(
        net,
        "transfer +alice --to @bob --amount 1000002.50 --asset USD --json",
    );
    assert_says(
        &failed.stderr,
        "has 1000000.00 USD, which is 2.50 USD short",
    );
    let hash = parse(&failed.fails(1, &short("alice")))["hash"].take();
    let shown = run(net, &format!("tx show {}", hash.as_str().unwrap()));
    assert_says(&shown.fails(1, "failed"), &short("alice"));

    // What bob gets in the first step counts towards the second.
    let legs = "--transfer @alice @bob 10 USD --transfer @bob @carol 1000012.50 USD";
    run(net, &format!("tx build {legs} --out swap.json")).ok();
    run(net, "tx sign swap.json +alice +bob").ok();
    run(net, "tx submit swap.json").fails(1, &short("bob"));

    write(
        net,
        "one.csv",
        "reference,to,amount,asset\na,@bob,1000002.50,USD\n",
    );
    run(net, "pay one.csv --batch may +alice").fails(1, &expand(net, "@alice is 2.50 USD short"));
}

#[test]
fn a_retired_key_is_named_and_several_keys_are_told_to_name_their_account() {
    let net = &Network::launch(1);
    let quiet = run(net, "account set-keys @alice @treasury --threshold 2 +bob");
    assert!(!quiet.stderr.contains("warning"), "{quiet:?}");
    quiet.ok();
    let retired = expand(net, "the key @bob is retired");
    let file = run(
        net,
        "account set-keys @bob --from @carol --unsigned keys.json",
    );
    assert_says(&file.ok(), &retired);
    let warned = run(net, "account set-keys @bob +carol");
    assert_says(&warned.stderr, &retired);
    warned.ok();

    write(
        net,
        "one.csv",
        "reference,to,amount,asset\na,@carol,1,USD\n",
    );
    for words in ["pay one.csv --batch may", "tx cancel --nonce 1"] {
        run(net, &format!("{words} +alice +treasury")).fails(1, "add --from ADDRESS");
        run(net, &format!("{words} +alice +treasury --from @bob")).ok();
    }
}

#[test]
fn a_capture_is_told_in_whole_amounts_and_a_hold_is_safe_to_repeat_with_its_nonce() {
    let net = &Network::launch(1);
    let create =
        "hold create +alice --to @bob --amount 300 --asset USD --deadline 1d --nonce 1 --json";
    let held = run(net, create).json();
    assert_eq!(run(net, create).json()["hash"], held["hash"]);
    let capture = format!("hold capture {} --payer @alice --amount 280", held["hold"]);
    for words in [
        &format!("{capture} --from @bob --unsigned capture.json"),
        &format!("{capture} +bob --nonce 1 --receipt receipt.json"),
        &format!("{capture} +bob --nonce 1"),
        "verify receipt.json",
        "block",
    ] {
        assert_says(&run(net, words).ok(), "captures 280.00 USD");
    }
    assert_eq!(balance(net, "bob", "USD"), "1000280.00");
}

#[test]
fn a_statements_csv_has_times_of_one_width_and_a_byte_order_mark_on_request() {
    let mut network = Network::create(1);
    // The ledger's time stands still on a whole second.
    network.edit_genesis(|genesis| genesis["created_at"] = "2999-01-01T00:00:00Z".into());
    network.start_all();
    let net = &network;
    net.pay(0);
    run(net, "statement @bob --out all.json --csv plain.csv").ok();
    run(net, "verify all.json --csv marked.csv --bom").ok();
    let plain = read(net, "plain.csv");
    assert!(plain.starts_with("seq,"), "{plain}");
    assert_says(&plain, "\n1,2999-01-01T00:00:00.00");
    assert_eq!(read(net, "marked.csv"), format!("\u{feff}{plain}"));
}

#[test]
fn no_output_replaces_a_key_the_genesis_or_its_own_input() {
    let net = &Network::launch(1);
    for (file, form) in [
        ("locked.key", "pkey -aes256 -passout pass:secret"),
        ("plain.der", "pkey -outform DER"),
        (
            "locked.der",
            "pkcs8 -topk8 -outform DER -passout pass:secret",
        ),
    ] {
        let words = format!("{form} -in accounts/bob.key -out {file}");
        Run::of(
            Command::new("openssl")
                .args(words.split(' '))
                .current_dir(net.dir()),
        )
        .ok();
        let key = fs::read(net.path(file)).unwrap();
        for words in [
            "statement @bob --out",
            "transfer +alice --to @bob --amount 1 --asset USD --receipt",
            "tx build --transfer @alice @bob 1 USD --out",
        ] {
            run(net, &format!("{words} {file}")).fails(1, "holds a private key");
        }
        assert_eq!(fs::read(net.path(file)).unwrap(), key);
    }
    run(net, "key show plain.der").fails(1, "it is in DER");
    run(net, "statement @bob --out genesis.json").fails(2, "is the genesis file");
    run(net, "statement @bob --out all.json --csv ./all.json").fails(2, "its own file");
    run(net, "statement @bob --out all.json").ok();
    run(net, "verify all.json --csv ./all.json").fails(2, "a file of its own");

    for file in ["one.json", "two.json"] {
        run(
            net,
            &format!("tx build --transfer @alice @bob 1 USD --out {file}"),
        )
        .ok();
    }
    run(net, "tx sign one.json +alice").ok();
    run(net, "tx sign two.json +alice --out one.json").fails(1, "holds a signed transaction");
    assert_eq!(net.status(0).height.0, 0);
}
