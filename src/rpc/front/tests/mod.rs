//! The front's guards, tried over loopback against stand-in methods.

mod conventions;
mod memory;

use std::{
    fs,
    future::pending,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use jsonrpsee::{
    core::{
        ClientError,
        client::{ClientT, SubscriptionClientT},
    },
    rpc_params,
    types::{ErrorCode, ErrorObjectOwned, error::TOO_MANY_SUBSCRIPTIONS_CODE},
    ws_client::{WsClient, WsClientBuilder},
};
use serde_json::{Value, json, value::to_raw_value};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::api::{MAX_BATCH, MAX_REQUEST_BYTES, code};

const DEADLINE: Duration = Duration::from_secs(60);
const TOKEN: &str = "0123456789abcdef/+=";
const PING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                       Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n";

fn bind(table: &str, token: &str) -> Result<Server, BindError> {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("token"), token).unwrap();
    let listen = if table.contains("listen") {
        ""
    } else {
        "listen = '127.0.0.1:0'"
    };
    Server::bind(
        &toml::from_str(&format!("{listen}\n{table}")).unwrap(),
        home.path(),
    )
}

fn refusal(table: &str, token: &str) -> String {
    bind(table, token)
        .err()
        .expect("the settings were accepted")
        .to_string()
}

/// Counts the large replies that it has made.
#[derive(Default)]
struct Stubs(AtomicUsize);

impl Stubs {
    fn large(&self) -> Box<serde_json::value::RawValue> {
        self.0.fetch_add(1, SeqCst);
        to_raw_value(&"x".repeat(1 << 20)).unwrap()
    }
}

impl Methods for Stubs {
    fn call<'a>(
        self: Arc<Self>,
        method: &'a str,
        _: Params,
        caller: &'a mut Caller,
    ) -> BoxFuture<'a, CallResult> {
        Box::pin(async move {
            match method {
                "ping" => {}
                "large" => {
                    let _turn = caller.reading_turn().await;
                    return Ok(self.large());
                }
                "never" => pending().await,
                "slow" => sleep(Duration::from_millis(2_500)).await,
                _ => return Err(ErrorCode::MethodNotFound.into()),
            }
            Ok(to_raw_value("pong").unwrap())
        })
    }

    /// With parameters it sends large notifications, and without them none.
    fn subscribe(
        self: Arc<Self>,
        params: Params,
        sink: Sink,
    ) -> Result<BoxFuture<'static, ErrorObjectOwned>, ErrorObjectOwned> {
        Ok(Box::pin(async move {
            if params.is_none() {
                return pending().await;
            }
            loop {
                let turn = sink.turn().await;
                if let Err(cause) = turn.send(&self.large()) {
                    return calls::busy(cause);
                }
            }
        }))
    }
}

struct StandIn {
    address: SocketAddr,
    stubs: Arc<Stubs>,
}

impl StandIn {
    fn start(table: &str) -> Self {
        let stubs = Arc::new(Stubs::default());
        let probes = Probes {
            ready: Box::new(|| Err("syncing".into())),
            metrics: Box::new(|| "up 1\n".into()),
        };
        let server = bind(table, &format!("\u{feff}{TOKEN}\r\n")).unwrap();
        let address = server.listener.local_addr().unwrap();
        tokio::spawn(server.serve(stubs.clone(), probes));
        Self { address, stubs }
    }

    async fn open(&self, bytes: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(bytes.as_bytes()).await.unwrap();
        stream
    }

    /// `headers` may name another host.
    fn head(&self, line: &str, headers: &str) -> String {
        let host = if headers.contains("Host:") {
            String::new()
        } else {
            format!("Host: {}\r\n", self.address)
        };
        format!("{line} HTTP/1.1\r\n{host}{headers}\r\n")
    }

    async fn get(&self, path: &str, headers: &str) -> String {
        let head = self.head(
            &format!("GET {path}"),
            &format!("Connection: close\r\n{headers}"),
        );
        rest(self.open(&head).await).await
    }

    async fn post(&self, headers: &str, body: &str) -> String {
        let length = body.len();
        let headers = format!(
            "Connection: close\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n{headers}"
        );
        rest(self.open(&(self.head("POST /", &headers) + body)).await).await
    }

    async fn upgrade(&self, headers: &str) -> (TcpStream, String) {
        let mut stream = self
            .open(&self.head("GET /", &format!("{UPGRADE}{headers}")))
            .await;
        let head = read_until(&mut stream, "\r\n\r\n").await;
        (stream, head)
    }

    /// The server shares this thread, so it has run out of work by the time that it has answered
    /// these.
    async fn settle(&self) {
        for _ in 0..40 {
            self.get("/health", "").await;
        }
    }

    async fn socket(&self) -> WsClient {
        let builder = WsClientBuilder::new().max_concurrent_requests(1_024);
        builder
            .build(format!("ws://{}", self.address))
            .await
            .unwrap()
    }
}

/// All that arrives until the server closes the connection.
async fn rest(mut stream: TcpStream) -> String {
    let mut text = String::new();
    timeout(DEADLINE, stream.read_to_string(&mut text))
        .await
        .unwrap()
        .unwrap();
    text
}

async fn read_until(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end.as_bytes()) {
        bytes.push(timeout(DEADLINE, stream.read_u8()).await.unwrap().unwrap());
    }
    String::from_utf8_lossy(&bytes).into()
}

#[track_caller]
fn expect(response: String, status: u16, words: &str) {
    assert!(
        response.starts_with(&format!("HTTP/1.1 {status} ")) && response.contains(words),
        "{response}"
    );
}

fn batch(calls: usize) -> String {
    Value::from_iter((0..calls).map(|id| json!({"jsonrpc": "2.0", "id": id, "method": "ping"})))
        .to_string()
}

/// One WebSocket frame, with a mask of zeros. `first` has its opcode, and whether it is final.
fn frame_of(first: u8, payload: &str) -> Vec<u8> {
    let length = (payload.len() as u64).to_be_bytes();
    let length = match payload.len() {
        0..126 => vec![0x80 | length[7]],
        _ => [&[0xff], &length[..]].concat(),
    };
    [&[first], &length[..], &[0; 4], payload.as_bytes()].concat()
}

fn frame(method: &str) -> Vec<u8> {
    frame_of(0x81, &PING.replace("ping", method))
}

fn error_code<T>(result: Result<T, ClientError>) -> Option<i32> {
    match result {
        Ok(_) => None,
        Err(ClientError::Call(error)) => Some(error.code()),
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn an_address_beyond_loopback_needs_a_token_or_the_choice_to_be_public() {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("token"), TOKEN).unwrap();
    let check = |table: String| Access::new(&toml::from_str(&table).unwrap(), home.path());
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

#[tokio::test]
async fn requests_and_batches_pass_up_to_their_limits_and_no_further() {
    let node = StandIn::start("");
    let padded = |bytes: usize| PING.to_owned() + &" ".repeat(bytes - PING.len());
    expect(node.post("", &padded(MAX_REQUEST_BYTES)).await, 200, "pong");
    expect(
        node.post("", &padded(MAX_REQUEST_BYTES + 1)).await,
        413,
        "split it",
    );
    expect(
        node.post("", &padded(8 * MAX_REQUEST_BYTES)).await,
        413,
        "split it",
    );
    assert_eq!(
        node.post("", &batch(MAX_BATCH))
            .await
            .matches("pong")
            .count(),
        MAX_BATCH
    );
    expect(
        node.post("", &batch(MAX_BATCH + 1)).await,
        200,
        "limit of 256",
    );
}

#[tokio::test]
async fn a_connection_past_the_limit_is_told_so_until_a_place_is_free() {
    let node = StandIn::start("max_connections = 2\nrequest_timeout_seconds = 30");
    let (socket, _silent) = (node.upgrade("").await, node.open("").await);
    expect(node.post("", PING).await, 503, "rpc.max_connections");
    expect(node.get("/health", "").await, 200, "ok");
    drop(socket);
    let freed = async { while !node.post("", PING).await.contains("pong") {} };
    timeout(Duration::from_secs(25), freed).await.unwrap();
}

#[test]
fn one_client_cannot_take_the_share_of_another() {
    let clients = Clients::new(
        &toml::from_str("max_connections_per_client = 1\ncalls_per_second = 1").unwrap(),
    );
    let admission = |address: &str| clients.accept(address.parse().unwrap());
    let held = [
        admission("192.0.2.1"),
        admission("2001:db8::1"),
        admission("127.0.0.1"),
    ];
    clients.forget_idle_clients();
    for same in ["192.0.2.1", "::ffff:192.0.2.1", "2001:db8::2"] {
        assert!(
            admission(same)
                .turned_away
                .unwrap()
                .contains("max_connections_per_client")
        );
    }
    held[0].spend(MAX_BATCH).unwrap();
    for other in ["192.0.2.2", "2001:db8:0:1::1", "127.0.0.1"] {
        assert_eq!(
            (
                admission(other).turned_away,
                admission(other).spend(MAX_BATCH)
            ),
            (None, Ok(()))
        );
    }
    drop(held);
    assert_eq!(admission("192.0.2.1").turned_away, None);
    assert!(
        admission("192.0.2.1")
            .spend(MAX_BATCH)
            .unwrap_err()
            .contains("rpc.calls_per_second")
    );
}

#[tokio::test]
async fn the_rate_counts_requests_calls_in_batches_and_calls_on_sockets() {
    let node = StandIn::start("loopback_calls_per_second = 1");
    let socket = node.socket().await;
    assert_eq!(
        node.post("", &batch(200)).await.matches("pong").count(),
        200
    );
    assert_eq!(
        node.post("", &batch(200))
            .await
            .matches("slow down")
            .count(),
        200
    );
    let ping = || socket.request::<String, _>("ping", rpc_params![]);
    let refused = async {
        while error_code(ping().await) != Some(code::BUSY) {}
        while !node.post("", PING).await.starts_with("HTTP/1.1 429") {}
    };
    timeout(DEADLINE, refused).await.unwrap();
    expect(node.get("/health", "").await, 200, "ok");
}

#[tokio::test]
async fn slow_headers_and_bodies_are_cut_off_but_a_slow_call_is_not() {
    let node = StandIn::start("request_timeout_seconds = 2");
    let silent = node.open("").await;
    let headers = node.open("POST / HTTP/1.1\r\nHost: loc").await;
    let second_request = node.open(&node.head("GET /health", "")).await;
    let body = node
        .open(&node.head(
            "POST /",
            "Content-Type: application/json\r\nContent-Length: 9\r\n",
        ))
        .await;
    let mut second_request = second_request;
    read_until(&mut second_request, "ok\n").await;
    second_request.write_all(b"GET /hea").await.unwrap();

    expect(
        node.post("", &PING.replace("ping", "slow")).await,
        200,
        "result",
    );
    expect(rest(body).await, 408, "rpc.request_timeout_seconds");
    for stream in [silent, headers, second_request] {
        // Sooner than the 30 s after which jsonrpsee would close a silent connection itself.
        assert_eq!(
            timeout(Duration::from_secs(20), rest(stream))
                .await
                .unwrap(),
            ""
        );
    }
}

#[tokio::test]
async fn a_socket_has_a_limit_on_subscriptions_and_on_messages_in_flight() {
    let socket = StandIn::start("").socket().await;
    let subscribe =
        || socket.subscribe::<u8, _>("subscribe_blocks", rpc_params![], "unsubscribe_blocks");
    let mut held = Vec::new();
    for _ in 0..subscriptions::MAX_SUBSCRIPTIONS {
        held.push(subscribe().await.unwrap());
    }
    assert_eq!(
        error_code(subscribe().await),
        Some(TOO_MANY_SUBSCRIPTIONS_CODE)
    );
    held.pop().unwrap().unsubscribe().await.unwrap();
    timeout(DEADLINE, async { while subscribe().await.is_err() {} })
        .await
        .unwrap();

    let never = |_| socket.request::<u8, _>("never", rpc_params![]);
    let mut calls: FuturesUnordered<_> =
        (0..=websocket::MAX_MESSAGES_IN_FLIGHT).map(never).collect();
    assert_eq!(error_code(calls.next().await.unwrap()), Some(code::BUSY));
}

#[tokio::test]
async fn replies_do_not_pile_up_for_a_socket_that_asks_faster_than_it_reads() {
    let node = StandIn::start("");
    let (mut socket, _) = node.upgrade("").await;
    socket.write_all(&frame("large").repeat(200)).await.unwrap();
    node.settle().await;
    assert!((16..32).contains(&node.stubs.0.load(SeqCst)));

    // Those that were under way have only waited, and a new one is refused.
    socket.write_all(&frame("ping")).await.unwrap();
    node.settle().await;
    let mut socket = tokio::io::BufReader::new(socket);
    read_until(&mut socket, "read them first").await;
    tokio::spawn(async move { tokio::io::copy(&mut socket, &mut tokio::io::sink()).await });
    let all_made = async {
        while node.stubs.0.load(SeqCst) < 200 {
            node.settle().await;
        }
    };
    timeout(DEADLINE, all_made).await.unwrap();
}

#[tokio::test]
async fn a_connection_that_is_not_read_is_dropped_in_the_end() {
    let admission = Clients::new(&Settings::default()).accept([127, 0, 0, 1].into());
    let (link, (ours, mut theirs)) = (Arc::new(Link::new(admission)), tokio::io::duplex(1));
    let mut socket = Socket::new(ours, link, Duration::from_millis(50));

    assert!(socket.write_all(b"ab").now_or_never().is_none());
    theirs.read_u8().await.unwrap();
    socket.write_u8(b'b').await.unwrap();

    let timed_out = io::ErrorKind::TimedOut;
    assert_eq!(socket.write_u8(b'c').await.unwrap_err().kind(), timed_out);
    assert_eq!(socket.read_u8().await.unwrap_err().kind(), timed_out);
}

#[tokio::test]
async fn subscriptions_make_notifications_no_faster_than_their_socket_is_read() {
    let node = StandIn::start("");
    let (mut socket, _) = node.upgrade("").await;
    let subscribe = PING.replace(r#""ping""#, r#""subscribe_blocks","params":{}"#);
    socket
        .write_all(&frame_of(0x81, &subscribe).repeat(16))
        .await
        .unwrap();
    let mut megabyte = vec![0; 1 << 20];
    timeout(DEADLINE, socket.read_exact(&mut megabyte))
        .await
        .unwrap()
        .unwrap();
    node.settle().await;
    // The system's buffers take a few; without turns, they would fill the budget.
    assert!(node.stubs.0.load(SeqCst) < 32);
    for _ in 0..40 {
        timeout(DEADLINE, socket.read_exact(&mut megabyte))
            .await
            .unwrap()
            .unwrap();
    }
}
