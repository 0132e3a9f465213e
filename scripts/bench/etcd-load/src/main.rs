//! Puts 150-byte values over gRPC: `etcd-load SECONDS IN_FLIGHT HOST:PORT...`. It speaks HTTP/2
//! directly, so that the load takes as little as it can from the cores that it shares with etcd.

use std::{
    env,
    error::Error,
    time::{Duration, Instant},
};

use bytes::Bytes;
use h2::client::SendRequest;
use tokio::{net::TcpStream, task::JoinSet};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const KEYS: usize = 10_000;

/// A framed `PutRequest`, whose field 1 is the key and field 2 the value.
fn put(key: usize) -> Bytes {
    let message = [
        b"\x0a\x08",
        format!("{key:08}").as_bytes(),
        b"\x12\x96\x01",
        &[b'v'; 150],
    ]
    .concat();
    [&[0][..], &(message.len() as u32).to_be_bytes(), &message]
        .concat()
        .into()
}

/// The latency of each put.
async fn work(
    mut client: SendRequest<Bytes>,
    first: usize,
    step: usize,
    end: Instant,
) -> Result<Vec<Duration>> {
    let mut latencies = Vec::new();
    for key in (first..).step_by(step).take_while(|_| Instant::now() < end) {
        let started = Instant::now();
        let request = http::Request::post("http://etcd/etcdserverpb.KV/Put")
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        client = client.ready().await?;
        let (response, mut body) = client.send_request(request.body(())?, false)?;
        body.send_data(put(key % KEYS), true)?;
        let mut reply = response.await?.into_body();
        while let Some(data) = reply.data().await {
            let size = data?.len();
            reply.flow_control().release_capacity(size)?;
        }
        let trailers = reply.trailers().await?.unwrap_or_default();
        if trailers
            .get("grpc-status")
            .is_none_or(|status| status != "0")
        {
            return Err(format!("a put failed: {trailers:?}").into());
        }
        latencies.push(started.elapsed());
    }
    Ok(latencies)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [seconds, in_flight, addresses @ ..] = &arguments[..] else {
        return Err("usage: etcd-load SECONDS IN_FLIGHT HOST:PORT...".into());
    };
    let mut clients = Vec::new();
    for address in addresses {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        // A thousand small replies at once would pass for an attack.
        let (client, connection) = h2::client::Builder::new()
            .data_frame_budget(64 << 20)
            .handshake(socket)
            .await?;
        tokio::spawn(connection);
        clients.push(client);
    }
    let (started, in_flight) = (Instant::now(), in_flight.parse()?);
    let end = started + Duration::from_secs(seconds.parse()?);
    let clients = clients.iter().cycle().take(in_flight).enumerate();
    let workers: JoinSet<_> = clients
        .map(|(first, client)| work(client.clone(), first, in_flight, end))
        .collect();
    let mut latencies = workers
        .join_all()
        .await
        .into_iter()
        .collect::<Result<Vec<_>>>()?
        .concat();
    let rate = latencies.len() as f64 / started.elapsed().as_secs_f64();
    latencies.sort();
    let median = latencies
        .get(latencies.len() / 2)
        .ok_or("no put was made")?;
    println!(
        r#"{{"puts_per_s": {rate:.0}, "p50_ms": {:.3}}}"#,
        median.as_secs_f64() * 1e3
    );
    Ok(())
}
