//! What can go wrong with one node, and with a call as a whole.

use std::fmt;

use super::url::Url;
use crate::{
    api::MEMORY_SETTING,
    chain::ProofError,
    ledger::{Malformed, PROTOCOL_VERSION, Reason},
};

/// Why a call gave no result. None of these means that a transaction was sent.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or an argument cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// The transaction breaks a limit.
    #[error(transparent)]
    Malformed(#[from] Malformed),
    /// The ledger as it stands would reject the transaction.
    #[error("{message}")]
    Refused { reason: Reason, message: String },
    /// No node gave an answer that holds; here is what was wrong with each.
    #[error("{}", .0.iter().map(Fault::to_string).collect::<Vec<_>>().join("; "))]
    Unanswered(Vec<Fault>),
    /// The answer cannot be read, and a certified header shows that the network follows a later
    /// protocol version than this client knows. Only an upgrade of the client helps.
    #[error("{0}")]
    TooNew(String),
}

impl Error {
    /// Whether a node gave an answer that is proved false. [`Fault::is_lie`] tells which node.
    pub fn is_forged(&self) -> bool {
        matches!(self, Self::Unanswered(faults) if faults.iter().any(Fault::is_lie))
    }

    /// The error of a call that every node has failed.
    pub(super) fn from_faults(faults: Vec<Fault>) -> Self {
        let is_too_new = |fault: &&Fault| matches!(fault.problem, Problem::TooNew { .. });
        match faults.iter().find(is_too_new) {
            Some(fault) => Self::TooNew(fault.to_string()),
            None => Self::Unanswered(faults),
        }
    }
}

/// Why a node's answer was not used.
#[derive(Clone, Debug)]
pub struct Fault {
    pub(super) url: Url,
    pub(super) name: Option<String>,
    pub(super) problem: Problem,
}

impl Fault {
    /// The node's URL as it was given, with any password. Displaying the fault leaves that out.
    pub fn url(&self) -> &str {
        self.url.with_secrets()
    }

    /// Whether it said something false, rather than nothing.
    pub fn is_lie(&self) -> bool {
        matches!(self.problem, Problem::Lie(_))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name} at {}", self.url)?,
            None => write!(f, "the node at {}", self.url)?,
        }
        match &self.problem {
            Problem::Lie(cause) => write!(f, " is lying: {cause}"),
            Problem::Unavailable(cause) => write!(f, " {cause}"),
            Problem::InvalidParams(cause) | Problem::Forbidden(cause) => {
                write!(f, " refused: {cause}")
            }
            Problem::Unreadable(cause) => write!(f, " sent what this version cannot read: {cause}"),
            Problem::TooNew { protocol_version } => write!(
                f,
                " sent what is too new to read: the network follows protocol version \
                 {protocol_version}, and this program knows {PROTOCOL_VERSION}; upgrade it"
            ),
            Problem::Busy(cause) => write!(f, " is busy: {cause}"),
            Problem::NotFound(cause) => write!(f, " says: {cause}"),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Problem {
    Lie(String),
    /// The text continues a sentence that starts with the node.
    Unavailable(String),
    /// It does not take the call's parameters, perhaps because it is of an earlier release.
    InvalidParams(String),
    /// This client's token or certificate does not allow the call.
    Forbidden(String),
    /// The answer does not parse, and nothing is proved of why.
    Unreadable(String),
    /// The answer does not parse, and a certified header names this later version.
    TooNew {
        protocol_version: u32,
    },
    Busy(String),
    NotFound(String),
}

/// What one node said, once checked.
pub(super) type Answer<T> = Result<T, Problem>;

impl From<ProofError> for Problem {
    fn from(error: ProofError) -> Self {
        Self::Lie(error.0)
    }
}

/// A node's words, cut to a length and kept on one line.
pub(super) fn quoted(text: &str) -> String {
    text.chars()
        .take(300)
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect()
}

impl Problem {
    /// Whether the node had no memory for this call, and may have enough for a smaller one.
    pub(super) fn is_lack_of_memory(&self) -> bool {
        matches!(self, Self::Busy(message) if message.contains(MEMORY_SETTING))
    }
}

pub(super) fn lie(cause: &str) -> Problem {
    Problem::Lie(cause.into())
}

/// Demands what no honest node gets wrong.
pub(super) fn ensure_honest(condition: bool, otherwise: &str) -> Answer<()> {
    if condition {
        Ok(())
    } else {
        Err(lie(otherwise))
    }
}
