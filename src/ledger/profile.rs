//! What protocol version 2 keeps beside an account: its line, its servicer and its sealing key.

use serde::{Deserialize, Serialize};

use super::Address;
use crate::crypto::{PublicKey, SealingKey};

/// An account that has no such entry has the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Profile {
    /// The registrar at the top of its line, unless it is at the top itself.
    pub line: Option<Address>,
    pub servicer: Option<Servicer>,
    /// Whether its servicer has stopped anything from leaving it.
    pub blocked: bool,
    pub recovery: Option<Recovery>,
    /// The key to which texts are sealed for it.
    pub sealing_key: Option<SealingKey>,
}

/// The account that may block another, and replace its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Servicer {
    pub address: Address,
    /// How long the present keys have to object to a recovery.
    pub recovery_delay_ms: u64,
}

/// New keys that a servicer has announced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Recovery {
    pub keys: Vec<PublicKey>,
    pub threshold: u8,
    pub started_ms: u64,
}

/// What holds for a registrar and for all accounts that were opened under it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct LineState {
    /// Whether none of them may open accounts.
    pub revoked: bool,
    /// Whether nothing may leave any of them, but an admin's.
    pub frozen: bool,
    /// When its last freeze ended, or 0.
    pub thawed_ms: u64,
    /// How many of their payments wait in queues.
    pub waiting: u64,
}

impl Profile {
    /// When its recovery may be completed. A frozen account cannot object, so after a freeze of its
    /// line the delay starts again.
    pub fn recovery_due_ms(&self, line: &LineState) -> Option<u64> {
        let (recovery, servicer) = (self.recovery.as_ref()?, self.servicer?);
        let from_ms = recovery.started_ms.max(line.thawed_ms);
        Some(from_ms.saturating_add(servicer.recovery_delay_ms))
    }
}
