//! Tests of the network on real sockets.

mod released;

use std::{
    net::Ipv4Addr,
    sync::atomic::{AtomicU8, Ordering::Relaxed},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use crossbeam_channel::Receiver;
use libp2p::multiaddr::Protocol;

use super::*;
use crate::{ledger::MAX_BLOCK_BYTES, replica::Message};

const DEADLINE: Duration = Duration::from_secs(60);

/// A loopback address that no other test or process has.
fn unused_address() -> Multiaddr {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = std::process::id().to_be_bytes();
    Multiaddr::from(Ipv4Addr::new(
        127,
        high | 128,
        low,
        NEXT.fetch_add(1, Relaxed),
    ))
    .with(Protocol::Tcp(17_599))
}

fn key(seed: u8) -> PublicKey {
    SecretKey::from_seed([seed; 32]).public()
}

struct Node {
    address: Multiaddr,
    network: Network,
    arrivals: Receiver<Arrival>,
    thread: JoinHandle<Result<(), NetworkError>>,
}

impl Node {
    /// It admits the peers with these seeds, and dials those that it has an address for.
    fn start(seed: u8, chain: u8, peers: &[(u8, Option<&Node>)]) -> Self {
        let (address, (deliver, arrivals)) = (unused_address(), crossbeam_channel::unbounded());
        let (network, service) = Network::new(Setup {
            key: Arc::new(SecretKey::from_seed([seed; 32])),
            certificate: None,
            chain_id: Hash([chain; 32]),
            protocol: crate::chain::Protocol::Pbft,
            listen: address.clone(),
            counters: Arc::default(),
            deliver: Box::new(move |arrival| match arrival {
                Arrival::Input(Input::Gauges(_) | Input::Receiving { .. }, _) => {}
                _ => drop(deliver.send(arrival)),
            }),
        })
        .unwrap();
        let contact = |(seed, node): &(u8, Option<&Node>)| Contact {
            key: key(*seed),
            name: seed.to_string(),
            addresses: node.iter().map(|node| node.address.clone()).collect(),
            is_trusted: true,
        };
        network.admit(peers.iter().map(contact).collect());
        Self {
            address,
            network,
            arrivals,
            thread: thread::spawn(|| service.run()),
        }
    }

    fn stop(self) {
        drop(self.network);
        self.thread.join().unwrap().unwrap();
    }

    fn next(&self) -> Arrival {
        self.arrivals.recv_timeout(DEADLINE).unwrap()
    }

    fn expect_link(&self, seed: u8, state: bool) {
        assert!(
            matches!(self.next(), Arrival::Input(Input::Link { peer, dialect }, _) if peer == key(seed) && dialect.is_some() == state)
        );
    }

    fn send(&self, to: &[u8], gossip: bool, message: &Message) {
        let to = to.iter().copied().map(key).collect();
        self.network.send(vec![Outgoing::Message {
            to,
            gossip,
            message: message.clone(),
        }]);
    }

    fn expect_message(&self, seed: u8, expected: &Message) {
        let is_it = |from, message: &Message| from == key(seed) && message == expected;
        assert!(
            matches!(self.next(), Arrival::Input(Input::Message { from, message }, _) if is_it(from, &message))
        );
    }
}

fn largest_message() -> Message {
    Message::Overdue(vec![vec![7; MAX_BLOCK_BYTES + (128 << 10)].into()])
}

#[test]
fn the_largest_message_arrives_and_the_same_bytes_arrive_again_after_a_reconnect() {
    let listener = Node::start(1, 0, &[(2, None)]);
    for _ in 0..2 {
        let dialler = Node::start(2, 0, &[(1, Some(&listener))]);
        dialler.expect_link(1, true);
        listener.expect_link(2, true);
        dialler.send(&[1], false, &largest_message());
        listener.expect_message(2, &largest_message());
        dialler.stop();
        listener.expect_link(2, false);
    }
}

#[test]
fn gossip_gets_round_a_missing_link_but_not_for_a_batch_that_is_unsound() {
    let middle = Node::start(1, 0, &[(2, None), (3, None)]);
    let [left, right] =
        [(2, 3), (3, 2)].map(|(own, far)| Node::start(own, 0, &[(1, Some(&middle)), (far, None)]));
    let judge = move || {
        for arrival in middle.arrivals {
            if let Arrival::Transactions(Batch {
                transactions,
                is_sound: Some(verdict),
                ..
            }) = arrival
            {
                verdict.send(transactions[0] == "sound").unwrap();
            }
        }
    };
    thread::spawn(judge);
    [&left, &right]
        .into_iter()
        .for_each(|node| node.expect_link(1, true));

    // Gossip is lost until the mesh has formed.
    let (started, hello) = (Instant::now(), Message::Challenge(Hash::default()));
    let first_batch = loop {
        assert!(started.elapsed() < DEADLINE);
        right.send(&[], true, &hello);
        if left
            .arrivals
            .recv_timeout(Duration::from_millis(100))
            .is_ok()
        {
            for text in ["unsound", "sound"] {
                left.network
                    .send(vec![Outgoing::GossipedTransactions(vec![text.into()])]);
            }
        }
        if let Ok(Arrival::Transactions(batch)) = right.arrivals.try_recv() {
            break batch;
        }
    };
    assert_eq!(
        (first_batch.from, &first_batch.transactions[0][..]),
        (key(2), &b"sound"[..])
    );

    left.send(&[], true, &largest_message());
    let is_message =
        |arrival: &Arrival| matches!(arrival, Arrival::Input(Input::Message { .. }, _));
    let arrival = std::iter::repeat_with(|| right.next()).find(is_message);
    assert!(
        matches!(arrival, Some(Arrival::Input(Input::Message { message, .. }, _)) if message == largest_message())
    );
}

#[test]
fn only_an_admitted_key_of_the_same_chain_is_linked_and_only_while_admitted() {
    let node = Node::start(1, 0, &[(2, None), (4, None)]);
    let outsiders =
        [(2, 9), (3, 0)].map(|(seed, chain)| Node::start(seed, chain, &[(1, Some(&node))]));
    let _member = Node::start(4, 0, &[(1, Some(&node))]);
    node.expect_link(4, true);
    node.network.admit(Vec::new());
    node.expect_link(4, false);
    assert!(
        outsiders
            .iter()
            .all(|outsider| outsider.arrivals.is_empty())
    );
}
