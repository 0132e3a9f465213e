//! What goes into a replica and what comes out. The types let a message out only after the writes
//! before it are synced.

use bytes::Bytes;

use super::{BatchNumber, Dialect, Message};
use crate::{
    chain::{
        BlockHash, Certificate, CertifiedBlock, Evidence, Height, View,
        head::{Executed, Invalid},
    },
    consensus::{Refusal, VoteState},
    crypto::PublicKey,
    ledger::{ReadError, Reason, Verified},
};

/// What the transport has measured of a link. It measures only the backlog in the first dialect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Gauge {
    /// With the wait in queues that a vote has too.
    pub round_trip_ms: Option<u64>,
    /// What it carried to the peer when it last had all that it could take.
    pub bytes_per_s: Option<u64>,
    /// What waits for the link, or is on it.
    pub backlog_bytes: u64,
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
    /// A link has come up or, with no dialect, has closed.
    Link {
        peer: PublicKey,
        dialect: Option<Dialect>,
    },
    Gauges(Vec<(PublicKey, Gauge)>),
    /// So much of a large message has come, other than a batch of transactions, and more is coming.
    Receiving {
        from: PublicKey,
        bytes: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// Answered by a [`Report::Submitted`] with this ticket.
    Client(u64),
    Peer(PublicKey, Option<BatchNumber>),
}

#[derive(Clone, Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly all are messages, and a box would cost each an allocation"
)]
pub(crate) enum Outgoing {
    /// Straight to each of `to`; and with `gossip`, also to everyone by any way that is open.
    Message {
        to: Vec<PublicKey>,
        gossip: bool,
        message: Message,
    },
    /// For the receivers' intake. They acknowledge a batch that has a number.
    Transactions {
        to: Vec<PublicKey>,
        batch: Option<BatchNumber>,
        transactions: Vec<Bytes>,
    },
    /// For everyone's intake, by any way that is open.
    GossipedTransactions(Vec<Bytes>),
    /// This block's proposal has failed, so whatever of it has not left yet need not.
    Withdraw(BlockHash),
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
    /// How long a sync has lately taken.
    fn sync_ms(&self) -> u64;

    fn commit(&mut self, blocks: Vec<Committed>) -> Result<(), Fatal>;
    fn journal(&mut self, vote_state: &VoteState) -> Result<(), Fatal>;
    fn keep_evidence(&mut self, evidence: &Evidence) -> Result<(), Fatal>;
}

/// The result of a step. The only way to its messages is through [`Self::persist`].
#[derive(Default)]
#[must_use]
pub(crate) struct Effects {
    pub(super) commits: Vec<Committed>,
    pub(super) vote_state: Option<VoteState>,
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
        // Blocks first: votes for the next height replace those that guarded this one.
        if !self.commits.is_empty() {
            disk.commit(self.commits)?;
        }
        if let Some(vote_state) = &self.vote_state {
            disk.journal(vote_state)?;
        }
        self.evidence
            .iter()
            .try_for_each(|evidence| disk.keep_evidence(evidence))?;
        Ok(self.released)
    }
}
