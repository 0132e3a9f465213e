//! What release 0.1.0 sends must always be read, and written the same way. `released-frames.txt`
//! has one frame of each kind, with its lane, as that release encoded it. It is never made again.

use futures::{AsyncReadExt, AsyncWriteExt, StreamExt};
use libp2p::{
    StreamProtocol, Swarm,
    identity::Keypair,
    swarm::{self, SwarmEvent},
};

use super::*;
use crate::network::certificate::Introduction;
use crate::{
    chain::{Height, Phase, View},
    consensus::Message::{PrePrepare, ViewChange, Vote},
    crypto::Verifier,
    encoding::decode,
    network::wire::{Frame, PREFIX, Payload},
    replica::{Dialect, Lane, PeerStatus},
};

const CHAIN_ID: &str = "6ac240d601272b3a94b337aa7906ac0f2d56d8b9d45526670db8b264f2b7b77a";

/// The kind, the lane and the bytes.
fn frames() -> Vec<(&'static str, &'static str, Vec<u8>)> {
    let parse = |line: &'static str| {
        let [kind, lane, bytes] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        (kind, lane, hex::decode(bytes).unwrap())
    };
    include_str!("released-frames.txt")
        .lines()
        .map(parse)
        .collect()
}

/// The kind of a message whose contents hold.
fn kind_of(message: &Message) -> &'static str {
    let (chain_id, verifier) = (CHAIN_ID.parse().unwrap(), Verifier::default());
    let status = PeerStatus {
        height: Height(7),
        view: View(2),
        voting: true,
        clock_ms: 1_700_000_000_000,
        version: [0, 1, 0],
    };
    match message {
        Message::Consensus(PrePrepare(proposal, block))
            if proposal.vote.block == block.hash() && block.is_whole() =>
        {
            if proposal.justification.is_some() {
                "new-view"
            } else {
                "proposal"
            }
        }
        Message::Consensus(Vote(vote)) if vote.is_signed(&chain_id, &verifier) => {
            if vote.phase == Phase::Prepare {
                "prepare"
            } else {
                "commit"
            }
        }
        Message::Consensus(ViewChange(change)) if change.signed.is_signed(&chain_id, &verifier) => {
            if change.prepared.is_some() {
                "view-change-with-claim"
            } else {
                "view-change"
            }
        }
        Message::Status(told) if *told == status => "status",
        Message::Overdue(_) => "overdue",
        Message::Fetch {
            height: Height(1),
            block: None,
        } => "fetch-page",
        Message::Fetch {
            height: Height(7),
            block: Some(_),
        } => "fetch-block",
        Message::Page(page) if page[0].block.is_whole() => "page",
        Message::Block(block) if block.is_whole() => "block",
        Message::Challenge(_) => "challenge",
        Message::Answer(_) => "answer",
        Message::Evidence(evidence) if evidence.epoch == 3 => "evidence",
        other => panic!("{other:?}"),
    }
}

#[test]
fn every_released_frame_keeps_its_meaning_its_lane_and_its_bytes() {
    assert_eq!(frames().len(), 16);
    for (kind, lane, bytes) in frames() {
        let frame: Frame = decode(&bytes[PREFIX..]).unwrap();
        let found = match &frame.payload {
            Payload::Message(message) => kind_of(message),
            Payload::Transactions(_) => "transactions",
            Payload::Batch(..) => "batch",
        };
        assert_eq!((found, frame.payload.dialect()), (kind, Dialect::First));
        assert_eq!(
            (
                frame.payload.lane(Dialect::First).name(),
                &frame.encode()[..]
            ),
            (lane, &bytes[..])
        );
    }
}

/// Connects as node 2, and opens and greets the three streams as release 0.1.0 does.
async fn dial_as_released(address: Multiaddr) -> (streams::Streams, Vec<libp2p::Stream>) {
    let keypair = Keypair::ed25519_from_bytes([2; 32]).unwrap();
    let (id, config) = (
        keypair.public().to_peer_id(),
        swarm::Config::with_tokio_executor(),
    );
    let mut swarm = Swarm::new(
        transport::transport(&keypair, Introduction::factory(None, Hash::default())).unwrap(),
        streams::Behaviour::default(),
        id,
        config,
    );
    let connection = loop {
        swarm.dial(address.clone()).unwrap();
        let has_ended = |event: &SwarmEvent<_>| {
            std::future::ready(!matches!(event, SwarmEvent::Dialing { .. }))
        };
        // The node may not be listening yet.
        if let Some(SwarmEvent::ConnectionEstablished { connection_id, .. }) =
            (&mut swarm).filter(has_ended).next().await
        {
            break swarm.behaviour_mut().take(connection_id).unwrap();
        }
    };
    tokio::spawn(swarm.count());
    let mut lanes = Vec::new();
    for name in [
        "/quorate/consensus/1",
        "/quorate/transactions/1",
        "/quorate/sync/1",
    ] {
        let (mut stream, mut chain_id) = (
            connection
                .open(StreamProtocol::new(name))
                .await
                .ok()
                .unwrap(),
            [0; 32],
        );
        stream.write_all(&[5; 32]).await.unwrap();
        stream.read_exact(&mut chain_id).await.unwrap();
        assert_eq!(chain_id, [5; 32]);
        lanes.push(stream);
    }
    (connection, lanes)
}

#[test]
fn a_released_peer_is_heard_is_kept_alive_and_is_sent_nothing_that_it_cannot_read() {
    let (node, runtime) = (
        Node::start(1, 5, &[(2, None)]),
        tokio::runtime::Runtime::new().unwrap(),
    );
    let dial =
        async { tokio::time::timeout(DEADLINE, dial_as_released(node.address.clone())).await };
    let (_connection, mut lanes) = runtime.block_on(dial).unwrap();
    assert!(matches!(
        node.next(),
        Arrival::Input(
            Input::Link {
                dialect: Some(Dialect::First),
                ..
            },
            _
        )
    ));
    for (kind, lane, bytes) in frames() {
        let index = Lane::ALL
            .iter()
            .position(|each| each.name() == lane)
            .unwrap();
        runtime.block_on(lanes[index].write_all(&bytes)).unwrap();
        match node.next() {
            Arrival::Input(Input::Message { message, .. }, _) => {
                assert_eq!(kind_of(&message), kind)
            }
            arrival => {
                assert!(kind == "transactions" && matches!(arrival, Arrival::Transactions(_)))
            }
        }
    }

    let mut read = |lane: Lane| {
        let (stream, mut length) = (&mut lanes[lane as usize], [0; PREFIX]);
        runtime.block_on(stream.read_exact(&mut length)).unwrap();
        let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
        runtime.block_on(stream.read_exact(&mut bytes)).unwrap();
        (!bytes.is_empty()).then(|| decode::<Frame>(&bytes).unwrap().payload)
    };
    assert!(
        read(Lane::Consensus).is_none(),
        "an empty frame keeps the link alive"
    );
    node.send(
        &[2],
        false,
        &Message::FetchRange {
            first: Height(1),
            count: 1,
            bytes: 1,
        },
    );
    node.send(&[2], false, &Message::Challenge(Hash::default()));
    let first = std::iter::repeat_with(|| read(Lane::Consensus))
        .flatten()
        .next();
    assert!(
        matches!(first, Some(Payload::Message(Message::Challenge(_)))),
        "{first:?}"
    );
    let batch = Outgoing::Transactions {
        to: vec![key(2)],
        batch: Some(BatchNumber(1)),
        transactions: vec!["x".into()],
    };
    node.network.send(vec![batch]);
    assert!(matches!(
        read(Lane::Transactions),
        Some(Payload::Transactions(_))
    ));
}
