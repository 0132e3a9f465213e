//! The token, origins, TLS and the probes, as curl and the command line meet them.

use std::{fs, process::Command};

use super::configure;
use crate::harness::{Network, Run, wait_until};

const TOKEN: &str = "a-token-for-this-test-only";
const STATUS: &str = r#"{"jsonrpc":"2.0","id":1,"method":"status"}"#;

/// A certificate for loopback in `NAME.crt`, and its key in `NAME.key`.
fn certify(network: &Network, name: &str) {
    let words = format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 2 \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:false \
         -keyout {name}.key -out {name}.crt"
    );
    network.tool(&words).ok();
}

#[test]
fn a_node_with_tls_and_a_token_serves_only_those_who_have_both() {
    let mut network = Network::create(1);
    certify(&network, "node0/rpc");
    fs::write(network.path("node0/rpc.token"), format!("{TOKEN}\n")).unwrap();
    configure(
        &network,
        0,
        "token_file = 'rpc.token'\ntls_certificate_file = 'rpc.crt'\ntls_key_file = 'rpc.key'",
    );
    network.spawn(
        0,
        network
            .command()
            .args(["run", "--supervised", "--home", "node0"]),
    );

    let url = network.url(0).replace("http", "https");
    let curl = |path: &str, options: &[&str]| {
        let mut command = Command::new("curl");
        command.args([
            "-q",
            "-sS",
            "--noproxy",
            "*",
            "-w",
            "%{http_code}",
            "--cacert",
            "node0/rpc.crt",
        ]);
        Run::of(
            command
                .args(options)
                .arg(format!("{url}{path}"))
                .current_dir(network.dir()),
        )
        .stdout
    };
    wait_until("the node to be ready", || {
        curl("/ready", &[]).ends_with("200")
    });
    assert!(
        network.get(0, "/health").is_err(),
        "it answered without TLS"
    );

    let bearer = format!("Authorization: Bearer {TOKEN}");
    let call = |headers: &[&str]| {
        let headers = headers
            .iter()
            .chain(&["Content-Type: application/json"])
            .flat_map(|header| ["-H", header]);
        curl("/", &headers.chain(["-d", STATUS]).collect::<Vec<_>>())
    };
    assert!(call(&[&bearer]).contains("chain_id"));
    assert!(call(&[&bearer, &format!("Origin: {url}")]).contains("chain_id"));
    assert!(call(&[&bearer, "Origin: https://other.example"]).ends_with("403"));
    assert!(call(&[]).ends_with("401") && curl("/metrics", &[]).ends_with("401"));
    assert!(curl("/metrics", &["-H", &bearer]).contains("quorate_height"));

    let bob = network.address("bob");
    let transfer = format!("transfer --key accounts/alice.key --to {bob} --amount 1 --asset USD");
    let pay = |token: &str, authority: &str| {
        let mut command = network.command();
        command
            .env("QUORATE_RPC", &url)
            .env("QUORATE_TOKEN", token)
            .env("SSL_CERT_FILE", authority);
        Run::of(command.env_remove("SSL_CERT_DIR").args(transfer.split(' ')))
    };
    pay(TOKEN, "node0/rpc.crt").ok();
    pay("another-token-altogether", "node0/rpc.crt").fails(1, "token");
    certify(&network, "other");
    pay(TOKEN, "other.crt").fails(1, "certificate");

    fs::remove_file(network.path("node0/rpc.token")).unwrap();
    wait_until("the token to be revoked", || {
        call(&[&bearer]).ends_with("401")
    });
    assert!(call(&[]).ends_with("401"), "the node is open to all");
    assert!(!network.log(0).contains(TOKEN));
}

#[test]
fn a_node_does_not_start_exposed_or_with_the_wrong_tls_key() {
    let network = Network::create(1);
    let (loopback, everywhere) = (
        &network.url(0)["http://".len()..],
        format!("0.0.0.0:{}", network.ports.rpc(0)),
    );
    network.edit_config(0, loopback, &everywhere);
    network
        .cli("run --home node0")
        .fails(1, "rpc.public = true");
    network.edit_config(0, &everywhere, loopback);

    certify(&network, "node0/one");
    certify(&network, "node0/two");
    configure(
        &network,
        0,
        "tls_certificate_file = 'one.crt'\ntls_key_file = 'two.key'",
    );
    network
        .cli("run --home node0")
        .fails(1, "two.key: does not go with the certificate");
}

#[test]
fn ready_follows_the_quorum_while_health_and_metrics_always_answer() {
    let mut network = Network::launch(4);
    let height = network.pay(0).height.unwrap();
    let has_metric = |network: &Network, name: &str, value: u64| {
        let (status, text) = network.get(0, "/metrics").unwrap();
        let sample = text
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
        status == 200 && sample == Some(value as f64)
    };
    wait_until("the metrics to show the payment", || {
        has_metric(&network, "quorate_height", height.0)
            && has_metric(&network, "quorate_transactions_total", 1)
    });

    network.kill(2);
    network.kill(3);
    wait_until("/ready to name the cause", || {
        let (status, cause) = network.get(0, "/ready").unwrap();
        status == 503 && cause.contains("quorum")
    });
    assert_eq!(network.get(0, "/health").unwrap().0, 200);
    wait_until("the metrics to agree", || {
        has_metric(&network, "quorate_ready", 0)
    });
    network.start(2);
    wait_until("/ready to recover", || {
        network.get(0, "/ready").unwrap().0 == 200
    });
}
