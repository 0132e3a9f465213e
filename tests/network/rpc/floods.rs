//! One caller asks for as much work or memory as it can, and the node goes on serving the rest.

use std::{fs, io::Write, net::TcpStream};

use base64::{Engine, prelude::BASE64_STANDARD};
use quorate::{crypto::Hash, ledger::Transaction};
use serde_json::{Value, json};

use super::{
    configure,
    transactions::{payment, signed},
};
use crate::harness::{Network, wait_until};

fn signature_checks(network: &Network) -> u64 {
    let (_, metrics) = network.get(0, "/metrics").unwrap();
    let count = |line: &str| {
        line.strip_prefix("quorate_signature_checks_total ")?
            .parse()
            .ok()
    };
    metrics.lines().find_map(count).unwrap()
}

/// Payments of alice's, of which those that `is_forged` picks are signed over something else.
fn submit(
    network: &Network,
    nonces: std::ops::Range<u64>,
    is_forged: fn(u64) -> bool,
) -> Vec<Value> {
    let (chain_id, alice) = (network.genesis().chain_id(), network.key("alice"));
    let template = signed(network, "alice", 0, json!([payment(network, 1, "")]));
    let transaction = |nonce| {
        let mut body = template.body().clone();
        body.senders[0].nonce.0 = nonce;
        let digest = match is_forged(nonce) {
            true => Hash::default(),
            false => body.hash(&chain_id),
        };
        let signatures = vec![(alice.public(), alice.sign(&digest))];
        BASE64_STANDARD.encode(
            Transaction::new(&chain_id, body, signatures)
                .unwrap()
                .as_bytes(),
        )
    };
    let transactions: Vec<_> = nonces.map(transaction).collect();
    let params = json!({ "transactions": transactions, "wait": true });
    let verdict = |entry: &Value| entry.get("reason").unwrap_or(&entry["status"]).clone();
    let reply = network.rpc(0, "submit", params);
    reply["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(verdict)
        .collect()
}

#[test]
fn checking_stops_at_a_call_of_bad_signatures_and_not_at_a_few_among_good_ones() {
    let mut network = Network::create(1);
    // A round grows with the threads, which would otherwise follow the machine.
    let mut node = network.command();
    node.env("RAYON_NUM_THREADS", "3");
    network.spawn(0, node.args(["run", "--supervised", "--home", "node0"]));
    wait_until("the node", || {
        network
            .get(0, "/ready")
            .is_ok_and(|(status, _)| status == 200)
    });
    let before = signature_checks(&network);
    let verdicts = submit(&network, 0..4_096, |_| true);
    assert_eq!(verdicts[..256], vec![json!("bad_signature"); 256]);
    assert_eq!(verdicts[256..], vec![json!("pool_full"); 4_096 - 256]);
    // One round that fails, and then the small slices.
    assert_eq!(signature_checks(&network) - before, 3 * 1_024 + 256);

    let verdicts = submit(&network, 0..3_000, |nonce| nonce % 1_000 == 500);
    for (nonce, verdict) in verdicts.iter().enumerate() {
        let expected = if nonce % 1_000 == 500 {
            "bad_signature"
        } else {
            "committed"
        };
        assert_eq!(verdict, expected, "{nonce}");
    }
}

#[test]
fn once_unfinished_uploads_hold_the_memory_large_replies_are_refused_and_payments_go_on() {
    let mut network = Network::create(1);
    configure(&network, 0, "memory_mb = 64\nrequest_timeout_seconds = 600");
    network.start_all();
    submit(&network, 0..1_000, |_| false);
    let block = || network.try_rpc(0, "get_block", json!({ "height": 1 }));
    assert!(block().is_ok());

    let address = network.url(0).replace("http://", "");
    let upload = |bytes: usize| {
        let mut stream = TcpStream::connect(&address).unwrap();
        let head = "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json";
        let text = format!(
            "{head}\r\nContent-Length: 4000000\r\n\r\n{}",
            " ".repeat(bytes)
        );
        stream.write_all(text.as_bytes()).unwrap();
        stream
    };
    let mut uploads = Vec::new();
    wait_until("a refusal that names the setting", || {
        uploads.extend([400_000; 20].map(upload));
        block().is_err_and(|e| e["code"] == -32003 && e.to_string().contains("rpc.memory_mb"))
    });
    assert!(uploads.len() >= 80, "{}", uploads.len());
    network.pay(0);
    // The rows are looked up in batches that are too large for what is left.
    let bob = network.address("bob");
    let rows: String = (0..500)
        .map(|row| format!("r{row},{bob},1,EUR\n"))
        .collect();
    fs::write(
        network.path("rows.csv"),
        format!("reference,to,amount,asset\n{rows}"),
    )
    .unwrap();
    network
        .cli("pay rows.csv --batch may --key accounts/carol.key --dry-run")
        .ok();

    drop(uploads);
    wait_until("the memory to be given back", || block().is_ok());
}
