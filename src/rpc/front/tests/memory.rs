//! All connections share one budget, and small calls go on when it is used up.

use super::*;

fn large_batch(calls: usize) -> String {
    batch(calls).replace("ping", "large")
}

impl StandIn {
    async fn wait_until_large_is(&self, words: &str) {
        let large = PING.replace("ping", "large");
        let is_so = async { while !self.post("", &large).await.contains(words) {} };
        timeout(DEADLINE, is_so).await.unwrap();
    }

    /// While `hoarders` are open, only small calls are served. Once they close, all are.
    async fn outlive(&self, hoarders: Vec<TcpStream>) {
        self.settle().await;
        self.wait_until_large_is("rpc.memory_mb").await;
        expect(self.post("", PING).await, 200, "pong");
        let socket = self.socket().await;
        let call = |method| socket.request::<String, _>(method, rpc_params![]);
        assert_eq!(error_code(call("large").await), Some(code::BUSY));
        assert_eq!(error_code(call("ping").await), None);

        drop(hoarders);
        self.wait_until_large_is("xxx").await;
        // All of it has come back, since this takes nearly half.
        let all_fit = async { while self.post("", &large_batch(4)).await.contains("error") {} };
        timeout(DEADLINE, all_fit).await.unwrap();
    }
}

#[tokio::test]
async fn unread_replies_on_sockets_count_together() {
    let (node, mut hoarders) = (StandIn::start("memory_mb = 8"), Vec::new());
    for _ in 0..4 {
        let (mut socket, _) = node.upgrade("").await;
        socket.write_all(&frame("large").repeat(5)).await.unwrap();
        hoarders.push(socket);
    }
    node.outlive(hoarders).await;
}

#[tokio::test]
async fn unread_batches_count_together() {
    let (node, mut hoarders) = (StandIn::start("memory_mb = 8"), Vec::new());
    let batch = large_batch(5);
    let headers = format!(
        "Content-Type: application/json\r\nContent-Length: {}\r\n",
        batch.len()
    );
    for _ in 0..4 {
        hoarders.push(node.open(&(node.head("POST /", &headers) + &batch)).await);
        node.settle().await;
    }
    node.outlive(hoarders).await;
}

#[tokio::test]
async fn unfinished_uploads_and_messages_count_by_what_has_come() {
    let node = StandIn::start("memory_mb = 8\nrequest_timeout_seconds = 600");
    let (mut hoarders, part) = (Vec::new(), " ".repeat(400_000));
    let headers = "Content-Type: application/json\r\nContent-Length: 4000000\r\n";
    let whole_frame = frame_of(0x81, &" ".repeat(4_000_000));
    for _ in 0..12 {
        hoarders.push(node.open(&node.head("POST /", headers)).await);
        let (mut socket, _) = node.upgrade("").await;
        socket.write_all(&whole_frame[..14]).await.unwrap();
        hoarders.push(socket);
    }
    node.settle().await;
    let announced_only = node.post("", &large_batch(4)).await;
    assert!(!announced_only.contains("error"));

    for stream in &mut hoarders {
        stream.write_all(part.as_bytes()).await.unwrap();
        node.settle().await;
    }
    let refused = node.post("", &(PING.to_owned() + &part.repeat(4))).await;
    expect(refused, 503, "rpc.memory_mb");
    node.outlive(hoarders).await;
}

#[test]
fn a_client_leaves_as_much_as_it_holds_and_a_charge_keeps_its_connections_place() {
    let settings = "memory_mb = 8\nmax_connections = 4";
    let clients = Clients::new(&toml::from_str(settings).unwrap());
    let hold = |address: &str, bytes| {
        let mut charge = Charge::new(&clients.accept(address.parse().unwrap()).into());
        charge.resize(bytes).map(|()| charge)
    };
    let first = hold("192.0.2.1", 4 << 20).unwrap();
    assert!(hold("192.0.2.1", 1 << 20).is_err());
    assert!(hold("192.0.2.2", 3 << 20).is_err());
    let _others = [hold("192.0.2.2", 2 << 20), hold("192.0.2.3", 1 << 20)].map(Result::unwrap);
    assert!(hold("192.0.2.4", 1 << 20).is_err());
    let _small = hold("192.0.2.1", 64 << 10).unwrap();
    assert!(clients.accept([127, 0, 0, 1].into()).turned_away.is_some());
    drop(first);
    assert!(hold("192.0.2.1", 2 << 20).is_ok());
}

#[tokio::test]
async fn idle_connections_past_every_limit_do_not_keep_a_probe_out() {
    let node = StandIn::start("max_connections = 2\nrequest_timeout_seconds = 600");
    let mut idle = Vec::new();
    for _ in 0..2 * MAX_TURNED_AWAY {
        idle.push(node.open("").await);
    }
    expect(node.get("/health", "").await, 200, "ok");
    assert_eq!(rest(idle.swap_remove(2)).await, "");
}
