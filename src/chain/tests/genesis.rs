//! What the chain id covers, and how a wrong genesis file is refused.

use super::*;
use crate::{
    crypto::PublicKey,
    ledger::{Units, tests::code},
};

fn parse(json: &Value) -> Result<Genesis, GenesisError> {
    Genesis::parse(&json.to_string())
}

/// The test genesis with one value set.
fn with(place: &str, value: Value) -> Value {
    let (mut json, (parent, field)) = (genesis_json(4), place.rsplit_once('/').unwrap());
    json.pointer_mut(parent).unwrap()[field] = value;
    json
}

fn shared_account(keys: &[&str], threshold: Option<u8>) -> Value {
    let mut json = with(
        "/accounts/0/keys",
        keys.iter().map(|who| json!(at(who))).collect(),
    );
    json["accounts"][0]["threshold"] = json!(threshold);
    json
}

#[test]
fn the_founders_exist_as_registrars_and_the_supply_is_what_they_hold() {
    let genesis = parse(&shared_account(&["x", "y", "z"], Some(2))).unwrap();
    let account = |who| genesis.head().state.account(&at(who)).unwrap();
    assert!(
        ["alice", "bob", "treasury", "v3-admin"]
            .iter()
            .all(|who| account(who).unwrap().registrar)
    );
    assert_eq!(account("v3"), None);
    let alice = account("alice").unwrap();
    assert_eq!(
        (
            alice.keys.len(),
            alice.threshold,
            alice.balance(code("USD"))
        ),
        (3, 2, Units(1_000))
    );
    let supplies: Vec<_> = genesis
        .assets()
        .iter()
        .map(|asset| (asset.code, asset.supply.0))
        .collect();
    assert_eq!(supplies, [(code("EUR"), 2_000), (code("USD"), 2_000)]);
}

#[test]
fn spelling_order_and_hints_leave_the_chain_id_alone() {
    let genesis = parse(&genesis_json(4)).unwrap();
    let mut reversed = genesis_json(4);
    for list in ["validators", "assets", "accounts"] {
        reversed[list].as_array_mut().unwrap().reverse();
    }
    let mut listed = genesis_json(4);
    listed["accounts"]
        .as_array_mut()
        .unwrap()
        .push(json!({ "address": at("treasury"), "balances": { "USD": "0" } }));
    let same = [
        reversed,
        listed,
        shared_account(&["alice"], None),
        with("/accounts/0/balances/USD", json!("10")),
        with(
            "/accounts/0/address",
            json!(at("alice").to_string().to_uppercase()),
        ),
        with(
            "/validators/0/address",
            json!("/dns4/north.example/tcp/7500"),
        ),
        with("/created_at", json!("2027-01-15T09:00:00+01:00")),
        with("/testing", json!(false)),
        with(
            "/consensus",
            json!({ "protocol": "pbft", "view_timeout_ms": 1000 }),
        ),
    ];
    let rewritten = serde_json::to_string_pretty(genesis.file())
        .unwrap()
        .replace('\n', "\r\n\t");
    for text in same.iter().map(Value::to_string).chain([rewritten]) {
        assert_eq!(
            Genesis::parse(&text).unwrap().header(),
            genesis.header(),
            "{text}"
        );
    }
    let [one, other] = [["x", "y"], ["y", "x"]]
        .map(|keys| parse(&shared_account(&keys, Some(1))).unwrap().chain_id());
    assert_eq!(one, other);
}

#[test]
fn every_other_value_changes_the_chain_id() {
    let mut files = vec![
        genesis_json(4),
        genesis_json(5),
        with("/name", json!("Test")),
        with("/created_at", json!("2027-01-15T08:00:00.001Z")),
        with("/testing", json!(true)),
        with("/validators/0/name", json!("north")),
        with("/validators/0/key", json!(at("x"))),
        with("/validators/0/admin", json!(at("x"))),
        with("/assets/0/decimals", json!(3)),
        with("/assets/0/issuer", json!(at("alice"))),
        with("/accounts/0/address", json!(at("x"))),
        with("/accounts/0/balances/USD", json!("10.01")),
        shared_account(&["x", "y"], Some(1)),
        shared_account(&["x", "y"], Some(2)),
    ];
    for (setting, value) in json!(crate::ledger::Params::default()).as_object().unwrap() {
        files.push(with(
            "/consensus",
            json!({ setting: value.as_u64().unwrap() + 1 }),
        ));
    }
    let ids: std::collections::BTreeSet<_> = files
        .iter()
        .map(|file| parse(file).unwrap().chain_id())
        .collect();
    assert_eq!(ids.len(), 21);
}

#[test]
fn each_wrong_field_is_named() {
    let weak = json!(PublicKey([0; 32]));
    for (file, cause) in [
        (
            json!({ "format": 2, "novelty": 1 }),
            "reads format 1, not 2",
        ),
        (json!({ "format": 1 }), "missing field `name`"),
        (with("/nmae", json!("x")), "unknown field `nmae`"),
        (with("/name", json!("a\u{1b}")), "name: use 1 to 64 bytes"),
        (with("/created_at", json!("2027-01-15")), "created_at: "),
        (
            with("/created_at", json!("1969-01-15T00:00:00Z")),
            "created_at: it must not be before 1970",
        ),
        (
            with("/consensus", json!({ "protocol": "pow" })),
            "consensus.protocol: unknown variant `pow`",
        ),
        (
            with("/protocol_version", json!(3)),
            "protocol_version: this program knows 1 to 2, and not 3",
        ),
        (
            with("/consensus", json!({ "timeout": 1 })),
            "consensus.timeout: unknown field",
        ),
        (
            with("/consensus", json!({ "view_timeout_ms": 0 })),
            "view_timeout_ms must be 100 to 60000, not 0",
        ),
        (genesis_json(0), "validators: there must be 1 to 100, not 0"),
        (
            genesis_json(101),
            "validators: there must be 1 to 100, not 101",
        ),
        (
            with("/validators/1/name", json!("v0")),
            "the name v0 is a duplicate",
        ),
        (
            with("/validators/1/name", json!("North Bank")),
            "validators[1].name: ",
        ),
        (
            with("/validators/1/key", json!(at("v0"))),
            "validators: the key qr1",
        ),
        (
            with("/validators/1/key", json!("qr1abc")),
            "validators[1].key: \"qr1abc\" is not",
        ),
        (
            with("/validators/1/key", weak.clone()),
            "validators: no signature could ever verify",
        ),
        (
            with("/validators/1/key", json!(at("alice"))),
            "the node key of v1 is also an account",
        ),
        (
            with("/validators/1/admin", json!(at("v0-admin"))),
            "validators: the admin qr1",
        ),
        (
            with("/validators/1/admin", weak.clone()),
            "validators: no signature could ever verify",
        ),
        (
            with("/assets/1/code", json!("USD")),
            "the code USD is a duplicate",
        ),
        (with("/assets/1/code", json!("eur")), "assets[1].code: "),
        (
            with("/assets/1/decimals", json!(31)),
            "EUR may have at most 30 decimals",
        ),
        (
            with("/assets/1/issuer", weak.clone()),
            "assets: no signature could ever verify",
        ),
        (
            with("/accounts/1/address", json!(at("alice"))),
            "accounts: the address qr1",
        ),
        (
            with("/accounts/1/address", weak),
            "accounts[1]: address: no signature could ever verify",
        ),
        (
            with("/accounts/1/balances/GBP", json!("1")),
            "accounts[1]: GBP is not among the assets",
        ),
        (
            with("/accounts/1/balances/USD", json!("1.005")),
            "accounts[1]: USD: \"1.005\" is not",
        ),
        (
            with("/accounts/1/balances/USD", json!(10.5)),
            "accounts[1].balances.USD: invalid type",
        ),
        (
            with(
                "/accounts/1/balances/USD",
                json!(Units(u128::MAX).to_amount(2)),
            ),
            "supply of USD is too large",
        ),
        (
            shared_account(&["x", "y"], None),
            "accounts[0]: several keys need a threshold",
        ),
        (
            shared_account(&["x", "y"], Some(3)),
            "accounts[0]: the threshold must be 1 to 2",
        ),
        (shared_account(&["x", "x"], Some(2)), "is a duplicate"),
    ] {
        let error = parse(&file).unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn a_repeated_json_key_is_refused_and_not_overridden() {
    let text = genesis_json(4).to_string();
    for (once, cause) in [
        (r#""name":"test""#, "duplicate field `name`"),
        (r#""USD":"10.00""#, "USD is a duplicate"),
    ] {
        let error = Genesis::parse(&text.replacen(once, &format!("{once},{once}"), 1))
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_founders_signature_holds_only_for_the_content_that_it_signed() {
    let genesis = parse(&genesis_json(4)).unwrap();
    let signed = |signers: &[&str]| {
        let sign = |who: &&str| json!({ "key": at(who), "signature": key(who).sign(&genesis.endorsement()) });
        with("/signatures", signers.iter().map(sign).collect())
    };
    assert_eq!(
        parse(&signed(&["v2", "v0"])).unwrap().chain_id(),
        genesis.chain_id()
    );
    let mut edited = signed(&["v2"]);
    edited["accounts"][0]["balances"]["USD"] = json!("99.00");
    for (file, cause) in [
        (edited, "v2 signed other content"),
        (signed(&["alice"]), "not a validator's key"),
        (signed(&["v0", "v0"]), "duplicate"),
    ] {
        assert!(
            parse(&file).unwrap_err().to_string().contains(cause),
            "{cause}"
        );
    }
}
