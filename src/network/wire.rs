//! The bytes between peers: the names of the streams, and the length-prefixed frames on them.

use bytes::Bytes;
use futures::{AsyncRead, AsyncReadExt};
use libp2p::StreamProtocol;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Arrival, Batch, Ended, Permit};
use crate::{
    chain::Protocol,
    crypto::{Hash, PublicKey},
    encoding::{at_most, decode, encode_into},
    ledger::{MAX_BLOCK_BYTES, MAX_TRANSACTION_BYTES},
    replica::{BatchNumber, Dialect, Input, Lane, Message, Postage},
};

/// The largest message is a page: up to 1 MiB of blocks, and then the largest legal one.
pub(super) const MAX_FRAME_BYTES: usize = MAX_BLOCK_BYTES + (3 << 19);
/// For a greeting or a signal.
const MAX_SMALL_BYTES: usize = 1 << 10;
pub(super) const BATCH_BYTES: usize = 2 * MAX_TRANSACTION_BYTES;
const BATCH_COUNT: usize = 4_096;
/// The size of a frame's length, which gossip leaves off.
pub(super) const PREFIX: usize = 4;

/// The streams of a link: its lanes in order, and then its control stream.
pub(super) const PROTOCOLS: [StreamProtocol; 4] = [
    StreamProtocol::new("/quorate/consensus/2"),
    StreamProtocol::new("/quorate/transactions/2"),
    StreamProtocol::new("/quorate/sync/2"),
    StreamProtocol::new("/quorate/control/2"),
];
/// Those of release 0.1.0.
pub(super) const FIRST_PROTOCOLS: [StreamProtocol; 3] = [
    StreamProtocol::new("/quorate/consensus/1"),
    StreamProtocol::new("/quorate/transactions/1"),
    StreamProtocol::new("/quorate/sync/1"),
];

const SECOND_DIALECT: &str = "dialect-2";

/// The first frame on the control stream.
#[derive(Serialize, Deserialize)]
pub(super) struct Greeting {
    pub chain_id: Hash,
    /// What the sender understands beyond release 0.1.0. The receiver passes over those that it
    /// does not know.
    pub capabilities: Vec<String>,
}

impl Greeting {
    pub fn new(chain_id: Hash) -> Self {
        Self {
            chain_id,
            capabilities: vec![SECOND_DIALECT.into()],
        }
    }

    pub fn dialect(&self) -> Dialect {
        if self.capabilities.iter().any(|name| name == SECOND_DIALECT) {
            Dialect::Second
        } else {
            Dialect::First
        }
    }
}

/// Every later frame on the control stream.
#[derive(Serialize, Deserialize)]
pub(super) struct Signal {
    /// All that the sender has read from the transactions and sync lanes of this link.
    pub taken_bytes: u64,
    /// When it left, by a steady clock of the sender's.
    pub sent_us: u64,
    pub ping: bool,
    pub pong: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Payload {
    Message(Message),
    Transactions(#[serde(deserialize_with = "at_most::<BATCH_COUNT, _, _>")] Vec<Bytes>),
    Batch(
        BatchNumber,
        #[serde(deserialize_with = "at_most::<BATCH_COUNT, _, _>")] Vec<Bytes>,
    ),
}

impl Payload {
    /// The first dialect that has it.
    pub fn dialect(&self) -> Dialect {
        match self {
            Self::Message(message) => message.dialect(),
            Self::Transactions(_) => Dialect::First,
            Self::Batch(..) => Dialect::Second,
        }
    }

    /// Gossip passes through nodes of every release. Sync is between two nodes, and no business of
    /// the others.
    pub fn may_be_gossiped(&self, protocol: Protocol) -> bool {
        match self {
            Self::Message(Message::Fetch { .. } | Message::Page(_) | Message::Block(_)) => false,
            Self::Message(Message::Majority(_)) => protocol != Protocol::Pbft,
            _ => self.dialect() == Dialect::First,
        }
    }

    pub fn lane(&self, dialect: Dialect) -> Lane {
        self.postage(dialect, 0).lane
    }

    pub fn postage(&self, dialect: Dialect, bytes: usize) -> Postage {
        match self {
            Self::Message(message) => message.postage(dialect, bytes),
            Self::Transactions(_) | Self::Batch(..) => Postage::for_transactions(bytes),
        }
    }

    pub fn arrival(self, from: PublicKey, permit: Permit) -> Arrival {
        let (number, transactions) = match self {
            Self::Message(message) => {
                return Arrival::Input(Input::Message { from, message }, Some(permit));
            }
            Self::Transactions(transactions) => (None, transactions),
            Self::Batch(number, transactions) => (Some(number), transactions),
        };
        Arrival::Transactions(Batch {
            from,
            number,
            transactions,
            permit,
            is_sound: None,
        })
    }
}

/// On a lane, or in gossip.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Frame {
    /// Rises with each frame of its author, so that gossip which a direct link has overtaken is
    /// known.
    pub sequence: u64,
    pub payload: Payload,
}

impl Frame {
    pub fn encode(&self) -> Bytes {
        let size = match &self.payload {
            Payload::Message(Message::Consensus(message)) => message.size(),
            Payload::Transactions(batch) | Payload::Batch(_, batch) => {
                batch.iter().map(|bytes| bytes.len() + 3).sum()
            }
            Payload::Message(_) => 0,
        };
        framed(self, size)
    }
}

/// The value after its length. `likely_bytes` only saves the buffer from growing.
pub(super) fn framed(value: &impl Serialize, likely_bytes: usize) -> Bytes {
    let mut bytes = Vec::with_capacity(likely_bytes + 64);
    bytes.resize(PREFIX, 0);
    encode_into(&mut bytes, value);
    let length = (bytes.len() - PREFIX) as u32;
    bytes[..PREFIX].copy_from_slice(&length.to_le_bytes());
    bytes.into()
}

/// Reads a frame of the control stream.
pub(super) async fn read_small<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
) -> Result<T, Ended> {
    let (mut length, mut buffer) = ([0; PREFIX], [0; MAX_SMALL_BYTES]);
    stream.read_exact(&mut length).await?;
    let frame = buffer
        .get_mut(..u32::from_le_bytes(length) as usize)
        .ok_or(Ended::Malformed)?;
    stream.read_exact(frame).await?;
    decode(frame).map_err(|_| Ended::Malformed)
}

/// Cuts transactions into batches that each take a receiver a few milliseconds.
pub(super) fn batches(transactions: Vec<Bytes>) -> Vec<Vec<Bytes>> {
    let (mut batches, mut bytes) = (Vec::<Vec<Bytes>>::new(), 0);
    for transaction in transactions {
        bytes += transaction.len();
        match batches.last_mut() {
            Some(batch) if bytes <= BATCH_BYTES && batch.len() < BATCH_COUNT => {
                batch.push(transaction)
            }
            _ => {
                bytes = transaction.len();
                batches.push(vec![transaction]);
            }
        }
    }
    batches
}
