//! Sealed texts: who reads them, and who does not.

use std::process::Command;

use serde_json::json;

use super::*;

#[test]
fn only_the_parties_and_whoever_is_given_its_key_read_a_text() {
    let net = &Network::launch_version_2(1);
    let pay = "transfer +alice --to @bob --amount 2000000 --asset USD --queue --text =Zoë-7 --nonce 1 --json";
    run(net, pay).fails(1, "has published no sealing key");
    let openssl = ["genpkey", "-algorithm", "x25519", "-out", "bob.seal"];
    Run::of(Command::new("openssl").args(openssl).current_dir(net.dir())).ok();
    for who in ["alice", "bob", "carol", "treasury"] {
        if who != "bob" {
            run(net, &format!("key new --sealing {who}.seal")).ok();
        }
        run(net, &format!("account publish-key {who}.seal +{who}")).ok();
    }
    run(net, "account publish-key accounts/bob.key +bob").fails(1, "not an X25519");
    let hash = || {
        run(net, &format!("{pay} --auditor @treasury")).json()["hash"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let (hash, repeated) = (hash(), hash());
    assert_eq!(hash, repeated);
    assert!(
        !net.rpc(0, "get_transaction", json!({ "hash": hash }))
            .to_string()
            .contains("Zo\u{eb}")
    );
    run(
        net,
        "transfer +bob --to @alice --amount 2000000 --asset USD --queue --wait",
    )
    .ok();

    let texts =
        |keys: &str| run(net, &format!("tx show {hash} {keys} --json")).json()["texts"].take();
    for who in ["alice", "bob", "treasury"] {
        assert_eq!(
            texts(&format!("--sealing-key {who}.seal"))[0]["text"],
            "=Zoë-7"
        );
    }
    assert_eq!(texts("--sealing-key carol.seal"), json!([]));
    let revealed = texts("--sealing-key bob.seal")[0]["key"].take();
    assert_eq!(
        texts(&format!("--text-key {}", revealed.as_str().unwrap()))[0]["text"],
        "=Zoë-7"
    );

    // The movement is the settlement's, and the text is in the transaction that queued it.
    let lines = run(net, "movements @bob --sealing-key bob.seal --json").json()["movements"].take();
    assert_eq!(
        [&lines[0]["text"], &lines[1]["text"]],
        [&json!("=Zoë-7"), &Value::Null]
    );
    run(net, "statement @bob --sealing-key bob.seal --csv bob.csv").ok();
    assert_says(&read(net, "bob.csv"), ",'=Zoë-7\n");
}
