//! What peers say to each other, and how each message travels.

use std::{mem, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    catch_up::PAGE_BLOCKS,
    queue::{Lane, Postage, Topic},
};
use crate::{
    chain::{Block, BlockHash, CertifiedBlock, Evidence, Height, View},
    consensus::{self, Answer, Outline, PeerMessage, majority},
    crypto::{Hash, PublicKey},
    encoding::at_most,
    ledger::{MAX_BLOCK_SIGNATURES, MAX_OBSERVERS, MAX_VALIDATORS},
};

pub(super) const MAX_HOLDINGS: usize = MAX_VALIDATORS + MAX_OBSERVERS;

/// The messages that a peer knows. It closes the link on any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Dialect {
    /// Release 0.1.0: blocks travel whole, and nothing is acknowledged. Gossip is always in this
    /// dialect.
    First,
    Second,
}

/// Between peers. The transport proves who sent it. A variant's position is its number on the wire.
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

    // The second dialect.
    Progress(Progress),
    /// For the primary: the last batch that the sender has taken from each peer that it is linked
    /// to.
    Holdings(
        #[serde(deserialize_with = "at_most::<MAX_HOLDINGS, _, _>")] Vec<(PublicKey, BatchNumber)>,
    ),
    Outline(Outline),
    /// Asks for the transactions at these positions of an outlined block.
    FetchParts {
        height: Height,
        block: BlockHash,
        #[serde(deserialize_with = "at_most::<MAX_BLOCK_SIGNATURES, _, _>")]
        positions: Vec<u16>,
    },
    Parts {
        block: BlockHash,
        #[serde(deserialize_with = "at_most::<MAX_BLOCK_SIGNATURES, _, _>")]
        transactions: Vec<Bytes>,
    },
    /// As `Overdue`, by hash.
    OverdueNames(#[serde(deserialize_with = "at_most::<MAX_BLOCK_SIGNATURES, _, _>")] Vec<Hash>),
    /// Asks for those of them that the sender lacks.
    FetchOverdue(#[serde(deserialize_with = "at_most::<MAX_BLOCK_SIGNATURES, _, _>")] Vec<Hash>),
    OverdueParts(#[serde(deserialize_with = "at_most::<MAX_BLOCK_SIGNATURES, _, _>")] Vec<Bytes>),
    /// Asks for at most `count` certified blocks, ending with the one that reaches `bytes`.
    FetchRange {
        first: Height,
        count: u16,
        bytes: u32,
    },

    /// Raft and Paxos. Release 0.1.0 can join no network that has them, so they may be gossiped.
    Majority(majority::Message),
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

/// A status for one receiver, which also says what has come from it. Only ever a hint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub status: PeerStatus,
    /// Whether the proposal of its view has reached it.
    pub has_proposal: bool,
    /// Its steady clock, and the last such reading that it has had from the receiver on this link.
    /// A link keeps its order, so whatever was sent before that reading is no longer on its way.
    pub sent_ms: u64,
    pub echoed_ms: u64,
    /// The last batch that it has taken from the receiver.
    pub batch: BatchNumber,
    /// How long its disk has lately taken to sync.
    pub sync_ms: u64,
    /// How fast its links have carried its batches to a quorum, if they have ever been full.
    pub bytes_per_s: Option<u64>,
}

/// Rises with each batch of transactions that a node spreads. Every peer gets them in that order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct BatchNumber(pub u64);

impl From<PeerMessage> for Message {
    fn from(message: PeerMessage) -> Self {
        match message {
            PeerMessage::Ordering(message) => Self::Consensus(message),
            PeerMessage::Outline(outline) => Self::Outline(outline),
            PeerMessage::Challenge(challenge) => Self::Challenge(challenge),
            PeerMessage::Answer(answer) => Self::Answer(answer),
            PeerMessage::Evidence(evidence) => Self::Evidence(evidence),
            PeerMessage::Majority(message) => Self::Majority(message),
        }
    }
}

impl Message {
    /// The last block that its sender must hold, if it is honest.
    pub fn senders_height(&self) -> Option<Height> {
        match self {
            Self::Consensus(message) => Some(message.height().previous()),
            Self::Outline(outline) => Some(outline.proposal.height().previous()),
            Self::Answer(answer) => Some(answer.height),
            Self::Majority(message) => message.height().map(Height::previous),
            _ => None,
        }
    }

    /// The first dialect that has it.
    pub fn dialect(&self) -> Dialect {
        match self {
            Self::Consensus(_)
            | Self::Status(_)
            | Self::Overdue(_)
            | Self::Fetch { .. }
            | Self::Page(_)
            | Self::Block(_)
            | Self::Challenge(_)
            | Self::Answer(_)
            | Self::Evidence(_)
            | Self::Majority(_) => Dialect::First,
            Self::Progress(_)
            | Self::Holdings(_)
            | Self::Outline(_)
            | Self::FetchParts { .. }
            | Self::Parts { .. }
            | Self::OverdueNames(_)
            | Self::FetchOverdue(_)
            | Self::OverdueParts(_)
            | Self::FetchRange { .. } => Dialect::Second,
        }
    }

    pub fn lane(&self, dialect: Dialect) -> Lane {
        match self {
            Self::Page(_) | Self::Parts { .. } | Self::OverdueParts(_) => Lane::Sync,
            Self::Block(_) if dialect == Dialect::Second => Lane::Sync,
            _ => Lane::Consensus,
        }
    }

    pub fn postage(&self, dialect: Dialect, bytes: usize) -> Postage {
        let block = match self {
            Self::Consensus(message) => message.proposal().map(|proposal| proposal.block()),
            Self::Outline(outline) => Some(outline.proposal.block()),
            Self::Majority(majority::Message::Proposal(proposal, _)) => Some(proposal.block()),
            Self::Parts { block, .. } => Some(*block),
            _ => None,
        };
        Postage {
            lane: self.lane(dialect),
            topic: self.topic(),
            block,
            bytes,
        }
    }

    fn topic(&self) -> Option<Topic> {
        Some(match self {
            Self::Status(_) | Self::Progress(_) => Topic::Status,
            Self::Holdings(_) => Topic::Holdings,
            Self::Consensus(message) => message.subject().map_or(Topic::Proposal, Topic::Vote),
            Self::Outline(_) | Self::Majority(majority::Message::Proposal(..)) => Topic::Proposal,
            Self::Majority(majority::Message::Acknowledgement(_)) => Topic::Acknowledgement,
            Self::Majority(majority::Message::Decision(decision)) => {
                Topic::Decision(decision.height)
            }
            Self::Majority(majority::Message::Note { note, .. }) => {
                Topic::Note(mem::discriminant(note))
            }
            Self::Overdue(_) | Self::OverdueNames(_) => Topic::Overdue,
            Self::FetchOverdue(_) => Topic::OverdueRequest,
            Self::OverdueParts(_) => Topic::OverdueAnswer,
            Self::Challenge(_) => Topic::Challenge,
            Self::Answer(_) => Topic::Answer,
            Self::Block(_) => Topic::Block,
            Self::Page(page) => Topic::Page(page.first()?.block.header.height),
            Self::Parts { block, .. } => Topic::Parts(*block),
            Self::Fetch { .. } | Self::FetchRange { .. } => Topic::BlockRequest,
            Self::FetchParts { .. } => Topic::PartsRequest,
            Self::Evidence(_) => return None,
        })
    }
}
