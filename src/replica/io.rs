//! What goes into a replica and what comes out.

use bytes::Bytes;

use super::{BatchNumber, Dialect, Done, Job, Message, Written};
use crate::{
    chain::{
        BlockHash, Certificate, CertifiedBlock, Evidence, Height, View,
        head::{Executed, Invalid},
    },
    consensus::Refusal,
    crypto::{Hash, PublicKey, Signature},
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
        /// The oldest head on which any of them was found valid.
        admitted_at: Option<Height>,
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
    /// A client needs a block, to prove that nothing else has happened until now.
    BlockWanted,
    /// A [`Mender`](super::Mender) needs this block from a peer. Answered by
    /// [`Report::Refetched`], once some peer serves it.
    Refetch(Height),
    /// The next blocks, as a chain that was set aside for its damage holds them.
    Salvaged(Vec<CertifiedBlock>),

    /// Answers [`Task::Sign`].
    Signed {
        digest: Hash,
        signature: Signature,
    },
    /// The signer cannot sign at present. The shell goes on trying, and the next signature, of
    /// anything, says that it is back.
    SignerFailed(String),
    /// Answers [`Task::Execute`].
    Executed(Box<Done>),
    /// Answers [`Replica::take_write`](super::Replica::take_write).
    Written(Written),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// Answered by a [`Report::Submitted`] with this ticket.
    Client(u64),
    /// A numbered batch comes with its size, counting what was not passed on.
    Peer(PublicKey, Option<(BatchNumber, usize)>),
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
    /// How long those of a block's transactions had waited that were in the pool, and why any failed.
    Committed {
        waits_ms: Vec<u64>,
        failures: Vec<Reason>,
    },
    Evidence(Box<Evidence>),
    /// Answers [`Input::Refetch`]. Nothing in it has been checked.
    Refetched(Vec<CertifiedBlock>),
    /// After a lost journal: it signs nothing below this height.
    Recovered {
        votes_from: Height,
    },
    /// The chain goes on under rules that this binary does not know. The replica only serves from
    /// now on.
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
         theirs, or more of them lie than the protocol tolerates"
    )]
    Diverged { height: Height, cause: Invalid },
}

impl From<ReadError> for Fatal {
    fn from(error: ReadError) -> Self {
        Self::Storage(error.0)
    }
}

/// The blocks on the disk, for peers that lack them.
pub(crate) trait StoredBlocks {
    /// `None` also for a block that is damaged. The disk takes note of that, and the peer asks
    /// another node.
    fn block(&self, height: Height) -> Result<Option<CertifiedBlock>, Fatal>;

    /// Consecutive blocks, ending with the one that reaches either limit.
    fn page(
        &self,
        mut height: Height,
        count: usize,
        most_bytes: usize,
    ) -> Result<Vec<CertifiedBlock>, Fatal> {
        let (mut blocks, mut bytes) = (Vec::new(), 0);
        while bytes < most_bytes
            && blocks.len() < count
            && let Some(certified) = self.block(height)?
        {
            bytes += certified.size();
            blocks.push(certified);
            height = height.next();
        }
        Ok(blocks)
    }
}

/// What may be slow, and so is left to the shell. Each is answered by an [`Input`].
pub(crate) enum Task {
    /// With the node's key.
    Sign(Hash),
    Execute(Job),
}

/// The result of a step.
#[derive(Default)]
#[must_use]
pub(crate) struct Effects {
    pub tasks: Vec<Task>,
    pub outgoing: Vec<Outgoing>,
    pub reports: Vec<Report>,
}
