//! What a node says of a transaction, before any of it is proved. A status, a reason or an
//! operation from a later release does not keep the rest from being read.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::error::quoted;
use crate::{
    api::{Entry, Standing},
    chain::Height,
    crypto::Hash,
    ledger::{Body, Reason},
};

/// One of a list of codes that later releases may add to.
#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(untagged)]
pub(super) enum Code<T> {
    Known(T),
    Unknown(String),
}

/// An [`Entry`] as a node sent it.
#[derive(Debug, Deserialize)]
pub(super) struct Report {
    pub hash: Option<Hash>,
    pub status: Code<Standing>,
    #[serde(rename = "final")]
    pub is_final: bool,
    pub height: Option<Height>,
    pub reason: Option<Code<Reason>>,
    pub spent_by: Option<Box<Report>>,
    message: Option<String>,
    operation: Option<u16>,
    transaction: Option<Box<RawValue>>,
}

impl Report {
    pub fn claims_a_block(&self) -> bool {
        match self.status {
            Code::Known(Standing::Committed | Standing::Failed) => true,
            Code::Known(Standing::Rejected | Standing::Pending | Standing::Unknown) => false,
            Code::Unknown(_) => self.is_final && self.height.is_some(),
        }
    }

    pub fn has_unknown_code(&self) -> bool {
        matches!(self.status, Code::Unknown(_)) || matches!(self.reason, Some(Code::Unknown(_)))
    }

    /// The transaction, if the node gave it and this version can read it.
    pub fn body(&self) -> Option<Body> {
        serde_json::from_str(self.transaction.as_ref()?.get()).ok()
    }

    /// Whether nothing that it says contradicts what the chain holds.
    pub fn agrees_with(&self, proved: &Entry) -> bool {
        if (self.hash, self.height) != (proved.hash, proved.height) {
            return false;
        }
        let Code::Known(status) = self.status else {
            return true;
        };
        let is_same_reason = match self.reason {
            None => proved.status == Standing::Committed,
            Some(Code::Known(reason)) => proved.reason == Some(reason),
            Some(Code::Unknown(_)) => proved.status == Standing::Failed && proved.reason.is_none(),
        };
        status == proved.status && is_same_reason && self.operation == proved.operation
    }

    /// An entry with nothing in it that would need a proof. Unknown codes go into its message.
    pub fn unproved_entry(&self, hash: Hash) -> Entry {
        let mut entry = Entry::new(Some(hash), Standing::Unknown);
        let mut message = Vec::from_iter(self.message.clone());
        match &self.status {
            Code::Known(status) if !self.claims_a_block() => entry.status = *status,
            Code::Known(_) => {}
            Code::Unknown(code) => message.push(format!(
                "the node calls it \"{code:.40}\", a status that this version does not know"
            )),
        }
        match &self.reason {
            Some(Code::Known(reason)) => entry.reason = Some(*reason),
            Some(Code::Unknown(code)) => message.push(format!(
                "the node gives \"{code:.40}\", a reason that this version does not know"
            )),
            None => {}
        }
        entry.message = (!message.is_empty()).then(|| quoted(&message.join("; ")));
        entry
    }
}
