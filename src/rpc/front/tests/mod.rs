//! A server with stand-in methods, on which the front's guards are tried over loopback.

mod access;
mod conventions;
mod limits;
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
