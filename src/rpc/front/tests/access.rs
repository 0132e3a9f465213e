//! Who may call, and the settings that say so.

use super::*;

fn refusal(table: &str, token: &str) -> String {
    bind(table, token)
        .err()
        .expect("the settings were accepted")
        .to_string()
}

#[test]
fn an_address_beyond_loopback_needs_a_token_or_the_choice_to_be_public() {
    let check = |table: String| Origins::new(&toml::from_str(&table).unwrap());
    assert!(check(String::new()).is_ok() && check("listen = '[::1]:7400'".into()).is_ok());
    for address in ["0.0.0.0:7400", "[::]:7400", "192.0.2.1:7400"] {
        assert!(matches!(
            check(format!("listen = '{address}'")),
            Err(BindError::Exposed(_))
        ));
        assert!(check(format!("listen = '{address}'\npublic = true")).is_ok());
        assert!(check(format!("listen = '{address}'\ntoken_file = 'token'")).is_ok());
    }
}

#[test]
fn wrong_settings_are_refused_by_name() {
    for token in [
        "",
        "short",
        "two words that are long enough",
        "first-line-of-two\nsecond",
        "sixteen-letters-é",
    ] {
        assert!(
            refusal("token_file = 'token'", token).contains("openssl rand"),
            "{token:?}"
        );
    }
    assert!(refusal("token_file = 'absent'", "").starts_with("rpc.token_file: "));
    assert!(refusal("hosts = ['https://a.example']", "").contains("no scheme"));
    assert!(refusal("tls_key_file = 'token'", "").contains("needs both"));
    let not_pem = refusal(
        "tls_key_file = 'token'\ntls_certificate_file = 'token'",
        TOKEN,
    );
    assert!(not_pem.contains("BEGIN CERTIFICATE"));
    let first = bind("", "").unwrap();
    assert!(
        refusal(
            &format!("listen = '{}'", first.listener.local_addr().unwrap()),
            ""
        )
        .contains("in use")
    );
}

#[tokio::test]
async fn the_port_serves_calls_probes_and_the_explorer_and_explains_mistakes() {
    let node = StandIn::start("");
    expect(node.post("", PING).await, 200, "pong");
    expect(node.get("/health", "").await, 200, "ok");
    expect(node.get("/ready", "").await, 503, "syncing");
    expect(node.get("/metrics", "").await, 200, "up 1");
    expect(
        node.get("/", "").await,
        200,
        "content-security-policy: default-src 'none'",
    );
    expect(
        node.get("/../Cargo.toml", "").await,
        404,
        "POST JSON-RPC to /",
    );
    expect(node.post("", "ping").await, 400, "-32700");
    expect(node.post("", "{ping").await, 200, "-32700");
    let subscribe = PING.replace("ping", "subscribe_blocks");
    expect(node.post("", &subscribe).await, 200, "need a WebSocket");
    expect(
        node.post("", &format!("[{subscribe}]")).await,
        200,
        "need a WebSocket",
    );
    let form = node.head(
        "POST /",
        "Connection: close\r\nContent-Type: text/plain\r\n",
    );
    expect(rest(node.open(&form).await).await, 415, "application/json");
}

#[tokio::test]
async fn a_token_guards_calls_sockets_and_metrics_but_not_probes_or_the_page() {
    let node = StandIn::start("token_file = 'token'");
    let bearer = |token: &str| format!("Authorization: Bearer {token}\r\n");
    let offer = |token: &str| {
        format!(
            "Sec-WebSocket-Protocol: quorate, token.{}\r\n",
            hex::encode(token)
        )
    };
    expect(node.post("", PING).await, 401, "needs a token");
    for wrong in [&TOKEN[1..], &TOKEN[..16], &format!("{TOKEN}0")] {
        expect(
            node.post(&bearer(wrong), PING).await,
            401,
            "not this node's token",
        );
        expect(node.upgrade(&offer(wrong)).await.1, 401, "www-authenticate");
    }
    expect(node.upgrade("").await.1, 401, "www-authenticate");
    expect(node.get("/metrics", "").await, 401, "needs a token");

    expect(node.post(&bearer(TOKEN), PING).await, 200, "pong");
    expect(
        node.post(&format!("{}Host: any.example\r\n", bearer(TOKEN)), PING)
            .await,
        200,
        "pong",
    );
    expect(node.upgrade(&bearer(TOKEN)).await.1, 101, "websocket");
    expect(
        node.upgrade(&offer(TOKEN)).await.1,
        101,
        "sec-websocket-protocol: quorate\r\n",
    );
    expect(node.get("/metrics", &bearer(TOKEN)).await, 200, "up 1");
    expect(node.get("/health", "").await, 200, "ok");
    expect(node.get("/app.js", "").await, 200, "text/javascript");
}

#[tokio::test]
async fn a_page_from_another_origin_cannot_call_even_under_a_rebound_name() {
    let page_at = |name: &str| format!("Host: {name}\r\nOrigin: http://{name}\r\n");
    for public in [false, true] {
        let node = StandIn::start(&format!("public = {public}\nhosts = ['Ledger.example']"));
        for origin in [
            "http://other.example",
            "null",
            "http://127.0.0.1:1",
            "http://127.0.0.1",
        ] {
            let header = format!("Origin: {origin}\r\n");
            expect(node.post(&header, PING).await, 403, "another origin");
            expect(node.upgrade(&header).await.1, 403, "json");
        }
        for name in [
            "other.example:7400",
            "localhost.other.example",
            "127.0.0.1.other.example",
        ] {
            expect(node.post(&page_at(name), PING).await, 403, "rpc.hosts");
            expect(node.upgrade(&page_at(name)).await.1, 403, "json");
        }
        for name in [
            "localhost:7400",
            "127.0.0.1:7400",
            "[::1]:7400",
            "ledger.example",
        ] {
            expect(node.post(&page_at(name), PING).await, 200, "pong");
        }
        expect(
            node.get("/metrics", "Host: node0:7400\r\n").await,
            if public { 200 } else { 403 },
            "",
        );
    }
}
