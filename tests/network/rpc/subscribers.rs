//! Subscribers that stop reading hold nobody up, and lose nothing.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, TcpStream},
    time::Instant,
};

use serde::Deserialize;
use serde_json::json;

use super::transactions::{payment, settle, signed};
use crate::harness::{DEADLINE, Network};

/// A bare WebSocket, because a library's would go on reading in the background.
struct Subscriber(BufReader<TcpStream>);

#[derive(Deserialize)]
struct Message {
    params: Option<Notification>,
    error: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct Notification {
    subscription: u64,
    result: Block,
}

#[derive(Deserialize)]
struct Block {
    header: quorate::chain::Header,
}

impl Subscriber {
    fn connect(network: &Network, subscriptions: usize, params: serde_json::Value) -> Self {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, network.ports.rpc(0))).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        let handshake = "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
                         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
        stream.write_all(handshake.as_bytes()).unwrap();
        let mut stream = BufReader::new(stream);
        let head: Vec<_> = (&mut stream)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        assert!(head[0].contains("101"), "{head:?}");
        let call =
            json!({ "jsonrpc": "2.0", "id": 1, "method": "subscribe_blocks", "params": params })
                .to_string();
        let frame = [
            &[0x81, 0x80 | call.len() as u8, 0, 0, 0, 0],
            call.as_bytes(),
        ]
        .concat();
        stream
            .get_mut()
            .write_all(&frame.repeat(subscriptions))
            .unwrap();
        Self(stream)
    }

    fn number(&mut self, bytes: usize) -> io::Result<u64> {
        let mut buffer = [0; 8];
        self.0.read_exact(&mut buffer[8 - bytes..])?;
        Ok(u64::from_be_bytes(buffer))
    }

    /// The next block's subscription and height.
    fn next(&mut self) -> io::Result<(u64, u64)> {
        loop {
            let is_text = self.number(1)? == 0x81;
            let length = match self.number(1)? {
                126 => self.number(2)?,
                127 => self.number(8)?,
                short => short,
            };
            let mut payload = vec![0; length as usize];
            self.0.read_exact(&mut payload)?;
            if is_text {
                let Message { params, error } = serde_json::from_slice(&payload).unwrap();
                assert_eq!(error, None);
                if let Some(Notification {
                    subscription,
                    result,
                }) = params
                {
                    return Ok((subscription, result.header.height.0));
                }
            }
        }
    }
}

#[test]
fn commits_go_on_while_200_subscribers_stop_reading_and_each_resumes_with_no_gap() {
    const MOST_SUBSCRIPTIONS: usize = 16;
    let network = Network::launch(4);
    let connect =
        |subscriptions| Subscriber::connect(&network, subscriptions, json!({ "from_height": 1 }));
    let mut subscribers: Vec<_> = (0..200).map(|_| connect(1)).collect();
    // This one is owed some 10 MB, more than the system will buffer, so the node itself must hold
    // back.
    let (since, mut greedy) = (Instant::now(), connect(MOST_SUBSCRIPTIONS));

    let operations = json!(vec![payment(&network, 1, ""); 40]);
    let pay = |nonce| {
        let entry = settle(
            &network,
            0,
            &signed(&network, "alice", nonce, operations.clone()),
        );
        assert_eq!(entry["status"], "committed");
        entry["height"].as_u64().unwrap()
    };
    let mut head = (0..4).map(pay).max().unwrap();
    for (index, subscriber) in subscribers.iter_mut().enumerate() {
        for height in 1..=index as u64 % 5 {
            assert_eq!(subscriber.next().unwrap().1, height);
        }
    }
    head = (4..30).map(pay).fold(head, u64::max);
    assert!(head >= 30);

    let mut reached = BTreeMap::new();
    while reached.len() < MOST_SUBSCRIPTIONS || reached.values().any(|&last| last < head) {
        let Ok((subscription, height)) = greedy.next() else {
            assert!(
                since.elapsed().as_secs() >= 60,
                "the node hung up before its stated limit"
            );
            break;
        };
        assert_eq!(
            reached.insert(subscription, height).unwrap_or(0) + 1,
            height
        );
    }
    for (index, subscriber) in subscribers.into_iter().enumerate() {
        drop(subscriber);
        let next = index as u64 % 5 + 1;
        let mut resumed = Subscriber::connect(
            &network,
            1,
            json!({ "from_height": next, "transactions": false }),
        );
        for height in next..=head {
            assert_eq!(resumed.next().unwrap().1, height);
        }
    }
}
