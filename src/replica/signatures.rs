//! Asks the shell's signer for one signature at a time, and notices when it is slow or away.
//!
//! The shell tries until it has the signature. So nothing is lost while the signer is away, and
//! nothing piles up: each part of the replica wants only its latest digest signed.

use super::{Outbox, Task};
use crate::crypto::Hash;

/// Who wants a signature, the most urgent first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Asker {
    Consensus,
    Notices,
    Settler,
}

#[derive(Default)]
pub(super) struct Signer {
    /// What it has been asked for, and when.
    under_way: Option<(Hash, u64)>,
    /// Why it last failed, until it signs again.
    fault: Option<String>,
    /// How long its last signature took.
    pub took_ms: u64,
}

impl Signer {
    pub fn ask_next(&mut self, now_ms: u64, outbox: &mut Outbox) {
        if self.under_way.is_none()
            && let Some((_, digest)) = outbox.to_sign.pop_first()
        {
            self.under_way = Some((digest, now_ms));
            outbox.start(Task::Sign(digest));
        }
    }

    pub fn on_failed(&mut self, cause: String) {
        self.fault = Some(cause);
    }

    pub fn on_signed(&mut self, digest: Hash, now_ms: u64, timeout_ms: u64) {
        let has_failed = self.fault.take().is_some();
        if let Some((_, asked_ms)) = self.under_way.take_if(|(asked, _)| *asked == digest)
            && !has_failed
        {
            // Bounded, so that an outage teaches no more than a slow signature.
            self.took_ms = (now_ms - asked_ms).min(2 * timeout_ms);
        }
    }

    /// Why this node cannot sign, if it cannot.
    pub fn fault(&self, now_ms: u64, timeout_ms: u64) -> Option<&str> {
        let is_overdue = |(_, asked_ms)| now_ms - asked_ms > 2 * timeout_ms;
        match &self.fault {
            None if self.under_way.is_some_and(is_overdue) => {
                Some("a signature is overdue by more than a view's timeout")
            }
            fault => fault.as_deref(),
        }
    }
}
