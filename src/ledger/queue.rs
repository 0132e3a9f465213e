//! Payments that wait in a queue, and what a settlement says of them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Address, AssetCode, Units};
use crate::{
    crypto::Hash,
    encoding::{ParseError, parse_integer, text_in_json},
};

/// The most payments that may wait: of one payer in one asset, of one line, and in all.
pub(crate) const MAX_IN_A_QUEUE: u64 = 16_384;
pub(crate) const MAX_IN_A_LINE: u64 = 131_072;
pub(crate) const MAX_WAITING: u64 = 1_048_576;
/// The most that one `settle` settles and clears away, together.
pub(crate) const MAX_SETTLED: usize = 1_024;

/// Names a payment by its transaction and the index of its operation, written `HASH:INDEX`. A bare
/// hash means index 0.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PaymentId((Hash, u16));

impl PaymentId {
    /// The payment that this operation of this transaction makes.
    pub fn new(transaction: Hash, operation: u16) -> Self {
        Self((transaction, operation))
    }

    /// The hash of the transaction that made it.
    pub fn transaction(self) -> Hash {
        self.0.0
    }

    /// The index of its operation, from 0.
    pub fn operation(self) -> u16 {
        self.0.1
    }
}

impl fmt::Display for PaymentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.transaction(), self.operation())
    }
}

impl FromStr for PaymentId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (hash, index) = text.split_once(':').unwrap_or((text, "0"));
        match (hash.parse(), parse_integer(index, "an index")) {
            (Ok(hash), Ok(index)) => Ok(Self::new(hash, index)),
            _ => Err(ParseError::new(
                text,
                "a payment's id",
                "expected a hash of 64 hex digits, a colon and a number",
            )),
        }
    }
}

text_in_json!(PaymentId);

/// Where a queued payment stands. Only `Waiting` ever changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum QueueStatus {
    /// It has not been paid, and may yet be.
    Waiting,
    /// It has been paid.
    Settled,
    /// It was withdrawn.
    Cancelled,
    /// Its deadline came first.
    Lapsed,
}

impl QueueStatus {
    /// Whether it is certain that the payment is never made.
    pub fn is_void(self) -> bool {
        matches!(self, Self::Cancelled | Self::Lapsed)
    }
}

/// The state entry of a `queue` operation. It is kept for ever.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct QueuedPayment {
    pub from: Address,
    pub to: Address,
    pub asset: AssetCode,
    pub units: Units,
    pub reference: String,
    pub urgent: bool,
    pub deadline_ms: u64,
    /// The time of the block that queued it.
    pub queued_ms: u64,
    /// Rises with the order in which payments took their places.
    pub place: u64,
    /// The line whose limit it counts against.
    pub line: Address,
    /// As the ledger has recorded it. See [`Self::status_at`].
    pub status: QueueStatus,
    /// The transaction that gave it a status other than `Waiting`.
    pub ended_by: Option<Hash>,
}

impl QueuedPayment {
    /// Its status in a block of this time. From its deadline on it cannot settle, even if nobody
    /// has cleared it away yet.
    pub fn status_at(&self, time_ms: u64) -> QueueStatus {
        if self.status == QueueStatus::Waiting && time_ms >= self.deadline_ms {
            return QueueStatus::Lapsed;
        }
        self.status
    }

    pub(crate) fn queue(&self) -> QueueId {
        QueueId {
            asset: self.asset,
            payer: self.from,
        }
    }
}

/// A payer has one queue for each asset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct QueueId {
    pub asset: AssetCode,
    pub payer: Address,
}

/// A payment as a `settle` lists it. It repeats what was queued, so that a receipt shows who paid whom.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Settled {
    pub id: PaymentId,
    pub from: Address,
    pub to: Address,
    pub asset: AssetCode,
    pub units: Units,
    pub reference: String,
}

impl Settled {
    /// The entry for a queued payment.
    pub fn new(id: PaymentId, payment: &QueuedPayment) -> Self {
        Self {
            id,
            from: payment.from,
            to: payment.to,
            asset: payment.asset,
            units: payment.units,
            reference: payment.reference.clone(),
        }
    }
}

/// The state entry that counts over all queues.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct QueueTotals {
    pub waiting: u64,
    pub next_place: u64,
}
