//! What JSON-RPC, HTTP and WebSocket allow a client to send.

use super::*;

fn body(response: &str) -> &str {
    response.split_once("\r\n\r\n").unwrap().1
}

#[tokio::test]
async fn every_id_that_json_rpc_allows_comes_back_as_it_was_written() {
    let node = StandIn::start("");
    let (mut socket, _) = node.upgrade("").await;
    for id in [
        "-1",
        "0.5",
        "1e3",
        "18446744073709551616",
        "null",
        r#""é\"""#,
    ] {
        let call = PING.replace('1', id);
        let reply = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":"pong"}}"#);
        assert_eq!(body(&node.post("", &call).await), reply);
        let in_batch = node.post("", &format!("[{call}]")).await;
        assert_eq!(body(&in_batch), format!("[{reply}]"));
        socket.write_all(&frame_of(0x81, &call)).await.unwrap();
        read_until(&mut socket, &reply).await;
    }
}

#[tokio::test]
async fn what_is_no_call_is_an_invalid_request_with_its_id_if_it_has_one() {
    let node = StandIn::start("");
    for (request, id) in [
        (r#"{"jsonrpc":"2.0","id":true,"method":"ping"}"#, "null"),
        (r#"{"jsonrpc":"2.0","id":[1],"method":"ping"}"#, "null"),
        (r#"{"jsonrpc":"1.0","id":-7,"method":"ping"}"#, "-7"),
        (r#"{"jsonrpc":"2.0","id":"a"}"#, r#""a""#),
        (r#"{"jsonrpc":"2.0","method":1}"#, "null"),
        (r#"[["2.0",1,"ping",null]]"#, "null"),
        ("[]", "null"),
    ] {
        let error = format!(r#""id":{id},"error":{{"code":-32600"#);
        expect(node.post("", request).await, 200, &error);
    }
}

#[tokio::test]
async fn a_notification_gets_no_body() {
    let node = StandIn::start("");
    let notification = r#"{"jsonrpc":"2.0","method":"ping"}"#;
    for request in [notification, &format!("[{notification},{notification}]")] {
        let response = node.post("", request).await;
        assert_eq!(body(&response), "");
        expect(response, 204, "");
    }
    let mixed = node.post("", &format!("[{notification},{PING}]")).await;
    assert_eq!(
        body(&mixed),
        r#"[{"jsonrpc":"2.0","id":1,"result":"pong"}]"#
    );
}

#[tokio::test]
async fn json_is_taken_however_its_content_type_is_spelt() {
    let node = StandIn::start("");
    for (content_type, status) in [
        (r#"application/json; charset="UTF-8""#, 200),
        ("Application/JSON ;charset=utf8; v=1", 200),
        ("application/json-rpc", 200),
        ("application/jsonp", 415),
        ("text/plain; application/json", 415),
    ] {
        let text = format!("\u{feff}{PING}");
        let headers = format!(
            "Connection: close\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n",
            text.len()
        );
        let stream = node.open(&(node.head("POST /", &headers) + &text)).await;
        expect(
            rest(stream).await,
            status,
            if status == 200 { "pong" } else { "" },
        );
    }
}

#[tokio::test]
async fn a_chunked_body_has_the_same_limit_as_any_other() {
    let node = StandIn::start("");
    let headers =
        "Connection: close\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n";
    let chunk = |text: &str| format!("{:x}\r\n{text}\r\n", text.len());
    for (extra, status, words) in [(0, 200, "pong"), (1, 413, "split it")] {
        let padding = " ".repeat(MAX_REQUEST_BYTES - PING.len() + extra);
        let request = node.head("POST /", headers) + &chunk(PING) + &chunk(&padding) + &chunk("");
        expect(rest(node.open(&request).await).await, status, words);
    }
}

#[tokio::test]
async fn a_socket_joins_fragments_answers_pings_outlives_a_large_message_and_closes() {
    let (mut socket, _) = StandIn::start("").upgrade("").await;
    let (first, second) = PING.split_at(9);
    let fragments = [(0x01, first), (0x89, "there?"), (0x80, second)];
    for (opcode, payload) in fragments {
        socket.write_all(&frame_of(opcode, payload)).await.unwrap();
    }
    read_until(&mut socket, "there?").await;
    read_until(&mut socket, r#""pong"}"#).await;

    let large = frame_of(0x81, &" ".repeat(MAX_REQUEST_BYTES + 1));
    socket.write_all(&large).await.unwrap();
    read_until(&mut socket, "-32007").await;
    socket.write_all(&frame("ping")).await.unwrap();
    read_until(&mut socket, r#""pong"}"#).await;

    socket.write_all(&frame_of(0x88, "")).await.unwrap();
    let mut last = Vec::new();
    socket.read_to_end(&mut last).await.unwrap();
    assert_eq!(last, [0x88, 0]);
}
