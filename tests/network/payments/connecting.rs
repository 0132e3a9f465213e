//! What a command says when HTTP or TLS keeps it from a node.

use std::process::Command;

use jsonrpsee::{
    server::{HttpBody, HttpRequest, HttpResponse, Server},
    types::ErrorObjectOwned,
};
use quorate::{
    api::{Standing, code},
    client::Client,
};
use serde_json::json;
use tower::{ServiceBuilder, service_fn};

use super::{proxy::Proxy, *};
use crate::harness::block_on;

/// What `account show` says of a server that gives every request this answer.
fn refused_with(net: &Network, status: u16, body: String) -> Run {
    let respond = move |_: HttpRequest<_>| {
        let response = HttpResponse::builder().status(status);
        let response = response.body(HttpBody::from(body.clone())).unwrap();
        async { Ok::<_, jsonrpsee::core::BoxError>(response) }
    };
    let layers = ServiceBuilder::new().layer_fn(move |_| service_fn(respond.clone()));
    let (address, _server) = block_on(async {
        let builder = Server::builder().set_http_middleware(layers);
        let server = builder.build("127.0.0.1:0").await.unwrap();
        (
            server.local_addr().unwrap(),
            server.start(jsonrpsee::RpcModule::new(())),
        )
    });
    run(net, &format!("account show @bob --rpc http://{address}"))
}

#[test]
fn a_refusal_over_http_gives_the_nodes_own_advice_or_names_the_proxy() {
    let net = &Network::create(1);
    let advice = json!({ "error": { "message": "add the name to rpc.hosts\u{1b}[2J" } });
    let page = || "<html>no</html>".to_owned();
    for (status, body, cause) in [
        (
            403,
            advice.to_string(),
            "403: add the name to rpc.hosts [2J",
        ),
        (403, page(), "proxy or firewall"),
        (502, page(), "proxy that cannot reach it"),
        (308, page(), "redirection"),
        (200, page(), "other than JSON"),
    ] {
        refused_with(net, status, body).fails(1, cause);
    }
}

#[test]
fn a_password_in_a_url_is_never_printed() {
    let net = &Network::launch(1);
    let stuck = proxy::Proxy::gated(net, |method| method != "submit");
    let secret = |url: &str, password| url.replace("://", &format!("://al:{password}@"));
    let transfer = "transfer +alice --to @bob --amount 1 --asset USD --timeout 1 --json";
    for (url, words, code) in [
        (
            secret(&net.url(9), "hunter2"),
            "account show @bob --json",
            1,
        ),
        (secret(&stuck.url, "hunter2"), transfer, 3),
        (secret("htp://127.0.0.1", "hunter2"), "block", 2),
        (secret(&net.url(9), "hunter2,hunter2"), "block", 2),
        (secret(&net.url(9), "hunter2"), "block --help", 0),
    ] {
        let words = expand(net, words);
        let ran = Run::of(net.command().env("QUORATE_RPC", url).args(words.split(' ')));
        assert_eq!(ran.code, Some(code), "{ran:?}");
        assert!(
            !(ran.stdout.clone() + &ran.stderr).contains("hunter2"),
            "{ran:?}"
        );
    }
    let builder = Client::builder([secret(&net.url(9), "hunter2")]);
    let client = block_on(builder.genesis(net.genesis()).connect()).unwrap();
    let error = block_on(client.assets()).unwrap_err();
    assert!(!format!("{client:?} {error:?}").contains("hunter2"));
}

#[test]
fn the_wrong_scheme_and_a_missing_authority_are_each_named() {
    let mut network = Network::launch(1);
    let (plain, secure) = (network.url(0), network.url(0).replace("http", "https"));
    let block = |net: &Network, url: &str, authority: &str| {
        let mut command = net.command();
        command
            .env("SSL_CERT_FILE", authority)
            .env_remove("SSL_CERT_DIR");
        Run::of(command.args(["block", "--rpc", url]))
    };
    let certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:false \
                   -keyout node0/rpc.key -out node0/rpc.crt";
    let mut openssl = Command::new("openssl");
    Run::of(openssl.args(certify.split(' ')).current_dir(network.dir())).ok();
    block(&network, &secure, "node0/rpc.crt").fails(1, "start the URL with http://");

    network.stop(0);
    let tls = "[rpc]\ntls_certificate_file = 'rpc.crt'\ntls_key_file = 'rpc.key'";
    network.edit_config(0, "[rpc]", tls);
    let mut node = network.command();
    network.spawn(0, node.args(["run", "--supervised", "--home", "node0"]));
    let net = &network;
    crate::harness::wait_until("the node", || {
        block(net, &secure, "node0/rpc.crt").code == Some(0)
    });
    block(net, &plain, "node0/rpc.crt").fails(1, "start the URL with https://");
    block(net, &secure, "gone.crt")
        .fails(1, "SSL_CERT_FILE names \"gone.crt\", which cannot be read");
    block(net, &secure, "genesis.json").fails(1, "which must hold the certificate");
}

#[test]
fn a_batch_is_halved_until_a_node_has_the_memory_for_it() {
    let net = &Network::launch(1);
    let cramped = Proxy::start(net, |method, params, _| {
        if method == "submit" && params["transactions"].as_array().unwrap().len() > 3 {
            let cause = "no memory left (rpc.memory_mb)";
            return Err(ErrorObjectOwned::owned(code::BUSY, cause, None::<()>));
        }
        Ok(())
    });
    let transfers: Vec<_> = (0..10).map(|_| net.transfer()).collect();
    let entries = block_on(cramped.client(net).send_all(&transfers));
    let standings: Vec<_> = entries.iter().map(|entry| entry.status).collect();
    assert_eq!(standings, [Standing::Committed; 10]);
}
