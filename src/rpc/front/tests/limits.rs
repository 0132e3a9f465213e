//! The limits on the size, number, rate and slowness of calls and connections.

use super::*;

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
    let guard = watch::channel(Guard {
        access: Default::default(),
        tls: None,
    });
    let pass = Pass::new([127, 0, 0, 1].into(), guard.1, Counters::new().into());
    let (link, (ours, mut theirs)) = (Arc::new(Link::new(admission, pass)), tokio::io::duplex(1));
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
