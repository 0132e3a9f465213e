//! What has become of one row.

use serde::Serialize;

use crate::{
    api::{Entry, Queued},
    chain::Height,
    crypto::Hash,
    ledger::Reason,
    payments::{Error, Row},
};

/// Where a row stands. But for `Queued`, they go from the best news to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RowStatus {
    /// This run has paid it, or has seen it settle.
    Paid,
    /// Another run has paid it, with the same recipient, amount and asset.
    AlreadyPaid,
    /// This run has not sent it.
    Unpaid,
    /// This run's transaction is proved never to pay, or the row was cancelled during the run. The
    /// next run tries again.
    Failed,
    /// Its reference was paid with other content.
    Conflict,
    /// It was sent, and may still pay.
    Unknown,
    /// It waits in its payer's queue. It has not paid, and may yet.
    Queued,
}

impl RowStatus {
    pub(crate) const ALL: [Self; 7] = [
        Self::Paid,
        Self::AlreadyPaid,
        Self::Unpaid,
        Self::Failed,
        Self::Conflict,
        Self::Unknown,
        Self::Queued,
    ];

    /// The stable name, such as `already_paid`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Paid => "paid",
            Self::AlreadyPaid => "already_paid",
            Self::Unpaid => "unpaid",
            Self::Failed => "failed",
            Self::Conflict => "conflict",
            Self::Unknown => "unknown",
            Self::Queued => "queued",
        }
    }
}

/// A row, and what has become of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RowResult {
    pub row: Row,
    pub status: RowStatus,
    /// Of the transaction that gave it this status.
    pub hash: Option<Hash>,
    pub height: Option<Height>,
    pub reason: Option<Reason>,
    /// What went wrong, for people.
    pub message: Option<String>,
    /// Whether it is `Failed` because somebody cancelled it during this run.
    pub is_cancelled: bool,
    /// If it has had to wait in a queue: its id there, and the transaction that ended the wait.
    pub queued: Option<Queued>,
    pub(in crate::payments) attempt: u32,
    /// Whether another run has sent it to a bank, with a text that this one cannot open.
    pub(super) is_uncompared: bool,
}

impl RowResult {
    pub(super) fn unpaid(row: Row, attempt: u32) -> Self {
        Self {
            row,
            status: RowStatus::Unpaid,
            hash: None,
            height: None,
            reason: None,
            message: None,
            is_cancelled: false,
            queued: None,
            attempt,
            is_uncompared: false,
        }
    }

    pub(super) fn is_unpaid(&self) -> bool {
        self.status == RowStatus::Unpaid
    }

    /// It could not be sent.
    pub(super) fn fail(&mut self, error: &Error) {
        (self.status, self.message) = (RowStatus::Failed, Some(error.to_string()));
    }

    pub(super) fn set(&mut self, status: RowStatus, entry: &Entry, message: Option<String>) {
        (self.status, self.hash, self.height) = (status, entry.hash, entry.height);
        (self.reason, self.message, self.is_cancelled) = (entry.reason, message, false);
        self.queued = entry.queued.first().cloned();
    }
}
