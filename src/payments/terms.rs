//! When a payment lapses, and how it waits.

use std::time::Duration;

use crate::ledger::Operation;

/// An instant to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deadline {
    /// In milliseconds since 1970.
    AtMs(u64),
    /// This long after the moment at which it is used.
    After(Duration),
}

impl Deadline {
    /// The instant, in milliseconds since 1970. For `now_ms`, give [`Client::time_ms`](crate::client::Client::time_ms).
    pub fn time_ms(self, now_ms: u64) -> u64 {
        match self {
            Self::AtMs(time_ms) => time_ms,
            Self::After(length) => {
                now_ms.saturating_add(length.as_millis().try_into().unwrap_or(u64::MAX))
            }
        }
    }
}

/// How a payment waits, if the funds are not there yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueTerms {
    /// Whether it goes ahead of the payer's normal payments.
    pub urgent: bool,
    /// When it lapses if it has not settled.
    pub deadline: Deadline,
}

impl Default for QueueTerms {
    /// Not urgent, and for a day.
    fn default() -> Self {
        Self {
            urgent: false,
            deadline: Deadline::After(Duration::from_secs(86_400)),
        }
    }
}

impl QueueTerms {
    /// Makes a transfer one that may wait, and leaves any other operation as it is. For `now_ms`,
    /// give [`Client::time_ms`](crate::client::Client::time_ms).
    pub fn apply(self, operation: Operation, now_ms: u64) -> Operation {
        let Operation::Transfer {
            from,
            to,
            asset,
            units,
            reference,
        } = operation
        else {
            return operation;
        };
        Operation::Queue {
            from,
            to,
            asset,
            units,
            urgent: self.urgent,
            deadline_ms: self.deadline.time_ms(now_ms),
            reference,
        }
    }
}
