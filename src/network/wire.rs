//! The bytes between peers: a greeting on each stream, then length-prefixed frames.

use std::{io, time::Duration};

use bytes::Bytes;
use futures::{AsyncRead, AsyncReadExt};
use libp2p::StreamProtocol;
use serde::{Deserialize, Serialize};

use crate::{
    encoding::{at_most, encode_into},
    ledger::{MAX_BLOCK_BYTES, MAX_TRANSACTION_BYTES},
    replica::Message,
};

/// The largest message is a page: up to 1 MiB of blocks, and then the largest legal one.
pub(super) const MAX_FRAME_BYTES: usize = MAX_BLOCK_BYTES + (3 << 19);
pub(super) const BATCH_BYTES: usize = 2 * MAX_TRANSACTION_BYTES;
const BATCH_COUNT: usize = 4_096;
/// A link that is silent for this long is closed. A healthy one is never silent for [`KEEP_ALIVE`].
pub(super) const SILENCE: Duration = Duration::from_secs(6);
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Consensus,
    Transactions,
    Sync,
}

impl Lane {
    pub const ALL: [Self; 3] = [Self::Consensus, Self::Transactions, Self::Sync];

    pub fn name(self) -> &'static str {
        ["consensus", "transactions", "sync"][self as usize]
    }

    pub(super) fn protocol(self) -> StreamProtocol {
        StreamProtocol::new(
            ["/quorate/consensus/1", "/quorate/transactions/1", "/quorate/sync/1"][self as usize],
        )
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Payload {
    Message(Message),
    Transactions(#[serde(deserialize_with = "at_most::<BATCH_COUNT, _, _>")] Vec<Bytes>),
}

impl Payload {
    /// Sync is between two nodes, and no business of the others.
    pub fn may_be_gossiped(&self) -> bool {
        !matches!(self, Self::Message(Message::Fetch { .. } | Message::Page(_) | Message::Block(_)))
    }

    pub fn lane(&self) -> Lane {
        match self {
            Self::Transactions(_) => Lane::Transactions,
            Self::Message(Message::Page(_)) => Lane::Sync,
            Self::Message(_) => Lane::Consensus,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Frame {
    /// Rises with each frame of its author, so that gossip which a direct link has overtaken is known.
    pub sequence: u64,
    pub payload: Payload,
}

/// The size of a frame's length, which gossip leaves off.
pub(super) const PREFIX: usize = 4;

impl Frame {
    pub fn encode(&self) -> Bytes {
        let size = match &self.payload {
            Payload::Message(Message::Consensus(message)) => message.size(),
            Payload::Transactions(batch) => batch.iter().map(|bytes| bytes.len() + 3).sum(),
            Payload::Message(_) => 0,
        };
        let mut bytes = Vec::with_capacity(size + 64);
        bytes.resize(PREFIX, 0);
        encode_into(&mut bytes, self);
        let length = (bytes.len() - PREFIX) as u32;
        bytes[..PREFIX].copy_from_slice(&length.to_le_bytes());
        bytes.into()
    }
}

/// Cuts transactions into batches that each take a receiver a few milliseconds.
pub(super) fn batches(transactions: Vec<Bytes>) -> Vec<Vec<Bytes>> {
    let (mut batches, mut bytes) = (Vec::<Vec<Bytes>>::new(), 0);
    for transaction in transactions {
        bytes += transaction.len();
        match batches.last_mut() {
            Some(batch) if bytes <= BATCH_BYTES && batch.len() < BATCH_COUNT => batch.push(transaction),
            _ => {
                bytes = transaction.len();
                batches.push(vec![transaction]);
            }
        }
    }
    batches
}

/// Fills the buffer, however slowly, unless the stream falls silent.
pub(super) async fn read(
    stream: &mut (impl AsyncRead + Unpin),
    mut buffer: &mut [u8],
    watched: bool,
) -> io::Result<()> {
    while !buffer.is_empty() {
        let count = match watched {
            true => tokio::time::timeout(SILENCE, stream.read(buffer)).await??,
            false => stream.read(buffer).await?,
        };
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        buffer = &mut buffer[count..];
    }
    Ok(())
}
