//! What goes into a replica and what comes out. The types let a message out only after the writes
//! before it are synced.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{catch_up::PAGE_BLOCKS, recovery::Answer};
use crate::{
    chain::{
        Block, BlockHash, Certificate, CertifiedBlock, Evidence, Height, View,
        head::{Executed, Invalid},
    },
    consensus::{self, Promises, Refusal},
    crypto::{Hash, PublicKey},
    encoding::at_most,
    ledger::{MAX_BLOCK_SIGNATURES, ReadError, Reason, Verified},
};

/// The time of a step. Timers use a clock that never jumps; only blocks and expiry use the date.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Now {
    pub steady_ms: u64,
    pub clock_ms: u64,
}

/// Between peers. The transport proves who sent it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Message {
    Consensus(consensus::Message),
    Status(PeerStatus),
    /// Transactions that the sender has watched for too long.
    Overdue(#[serde(deserialize_with = "at_most::<MAX_BLOCK_SIGNATURES, _, _>")] Vec<Bytes>),
    /// Asks for certified blocks from a height on or, if it is still open, for one block of it.
    Fetch {
        height: Height,
        block: Option<BlockHash>,
    },
    Page(#[serde(deserialize_with = "at_most::<PAGE_BLOCKS, _, _>")] Vec<CertifiedBlock>),
    Block(Arc<Block>),
    /// From a validator that has lost its journal.
    Challenge(Hash),
    Answer(Answer),
    Evidence(Box<Evidence>),
}

/// Only ever a hint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PeerStatus {
    /// Its last block.
    pub height: Height,
    pub view: View,
    pub voting: bool,
    pub clock_ms: u64,
    pub version: [u16; 3],
}

#[derive(Clone, Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly all are messages, and a box would cost each an allocation"
)]
pub(crate) enum Input {
    Message {
        from: PublicKey,
        message: Message,
    },
    /// What [`intake`](super::intake) has let through.
    Transactions {
        source: Source,
        transactions: Vec<Verified>,
    },
    Link {
        peer: PublicKey,
        up: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// Answered by a [`Report::Submitted`] with this ticket.
    Client(u64),
    Peer(PublicKey),
}

#[derive(Clone, Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly all are messages, and a box would cost each an allocation"
)]
pub(crate) enum Outgoing {
    /// Straight to each of `to`; and with `gossip`, also to everyone by any way that is open.
    Message { to: Vec<PublicKey>, gossip: bool, message: Message },
    /// For the receivers' intake: to some peers, or with `None` to everyone by gossip.
    Transactions { to: Option<Vec<PublicKey>>, transactions: Vec<Bytes> },
}

/// For clients, logs and metrics.
#[derive(Clone, Debug)]
pub(crate) enum Report {
    /// For each transaction, whether it is now in the pool.
    Submitted {
        ticket: u64,
        verdicts: Vec<Result<(), Reason>>,
    },
    Refused {
        from: PublicKey,
        refusal: Refusal,
    },
    EnteredView {
        height: Height,
        view: View,
    },
    Evidence(Box<Evidence>),
    /// After a lost journal: it signs nothing below this height.
    Recovered {
        votes_from: Height,
    },
    /// The chain goes on under rules that this binary does not know. The replica only serves from now on.
    UpgradeNeeded {
        protocol_version: u32,
    },
}

#[derive(Clone)]
pub(crate) struct Committed {
    pub executed: Executed,
    pub certificate: Certificate,
}

/// The node cannot go on.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Fatal {
    #[error("storage failed: {0}")]
    Storage(String),
    #[error(
        "a quorum certified block {height}, but here {cause}; this node's data or binary differs from \
         theirs, or more than a third of them are faulty"
    )]
    Diverged { height: Height, cause: Invalid },
}

impl From<ReadError> for Fatal {
    fn from(error: ReadError) -> Self {
        Self::Storage(error.0)
    }
}

/// RocksDB and the journal file, or the simulator's disk. Each write returns once it is synced.
pub(crate) trait Disk {
    fn block(&self, height: Height) -> Result<Option<CertifiedBlock>, Fatal>;
    /// The height up to which the state tree's backing has every entry.
    fn written_back(&self) -> Height;

    fn commit(&mut self, blocks: Vec<Committed>) -> Result<(), Fatal>;
    fn journal(&mut self, promises: &Promises) -> Result<(), Fatal>;
    fn keep_evidence(&mut self, evidence: &Evidence) -> Result<(), Fatal>;
}

/// The result of a step. The only way to its messages is through [`Self::persist`].
#[derive(Default)]
#[must_use]
pub(crate) struct Effects {
    pub(super) commits: Vec<Committed>,
    pub(super) promises: Option<Promises>,
    pub(super) evidence: Vec<Evidence>,
    pub(super) released: Released,
}

#[derive(Default)]
pub(crate) struct Released {
    pub outgoing: Vec<Outgoing>,
    pub reports: Vec<Report>,
}

impl Effects {
    pub fn persist(self, disk: &mut impl Disk) -> Result<Released, Fatal> {
        // Blocks first: promises for the next height replace those that guarded this one.
        if !self.commits.is_empty() {
            disk.commit(self.commits)?;
        }
        if let Some(promises) = &self.promises {
            disk.journal(promises)?;
        }
        self.evidence.iter().try_for_each(|evidence| disk.keep_evidence(evidence))?;
        Ok(self.released)
    }
}
