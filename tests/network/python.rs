//! The Python example against real nodes.

use std::{path::Path, process::Command};

use serde_json::json;

use crate::harness::{Network, Run};

#[test]
#[ignore = "needs Python packages; scripts/test-python installs them and runs it"]
fn the_python_example_pays_once_and_verifies_its_receipt() {
    let network = Network::launch_version_2(4);
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/python");
    let python = |words: &str| {
        let mut command = Command::new("python3");
        command
            .current_dir(network.dir())
            .env("PYTHONPATH", &example)
            .env("NO_PROXY", "127.0.0.1");
        command
            .env("QUORATE_RPC", network.url(0))
            .env("QUORATE_GENESIS", network.path("genesis.json"));
        Run::of(command.arg("-m").args(words.split_whitespace()))
    };
    let (url, bob) = (network.url(1), network.address("bob"));
    let pay = |options: &str| {
        python(&format!(
            "pay --rpc {url} --genesis genesis.json --key accounts/alice.key --to {bob} {options}"
        ))
    };

    let paid = pay("--units 1250 --asset USD --nonce 1 --receipt paid.json").ok();
    assert!(
        paid.contains(&format!("{bob} +1250 units of USD")),
        "{paid}"
    );
    assert_eq!(pay("--units 1250 --asset USD --nonce 1").ok(), paid);
    assert_eq!(
        python("verify paid.json --genesis genesis.json").ok(),
        paid + "Under pbft, a proof assumes that fewer than a third of the validators lie.\n"
    );
    network.cli("verify paid.json").ok();
    pay("--units 9 --asset USD --nonce 1").fails(1, "spent on something else");
    pay("--units 9 --asset GBP --nonce 2").fails(1, "failed: unknown_asset");
    pay("--units 12.50 --asset USD --nonce 3").fails(1, "nothing was sent");
    assert_eq!(
        network.rpc(1, "get_account", json!({ "address": bob }))["balances"]["USD"],
        "100001250"
    );

    python("unittest test_example").ok();

    for who in ["bob", "admin0"] {
        network.cli(&format!("key new --sealing {who}.seal")).ok();
        network
            .cli(&format!(
                "account publish-key {who}.seal --key accounts/{who}.key"
            ))
            .ok();
    }
    network
        .cli(&format!(
            "transfer --key accounts/alice.key --to {bob} --amount 9999999 --asset USD --queue --text Zoë --receipt sealed.json"
        ))
        .ok();
    let unseal = |who| {
        python(&format!(
            "unseal sealed.json --genesis genesis.json --sealing-key {who}.seal"
        ))
    };
    assert_eq!(unseal("bob").json(), json!(["Zoë"]));
    unseal("admin0").fails(1, "opens no text");
    python("verify sealed.json --genesis genesis.json").fails(1, "was queued");
}
