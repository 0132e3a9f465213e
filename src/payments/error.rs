//! Why a payment was not made, or is not known to have been.

use std::fmt;

use serde::Serialize;

use crate::{
    api::Entry,
    client,
    crypto::{Hash, KeyError},
    ledger::{Address, Malformed},
    words,
};

/// After [`Error::Unknown`], a transaction that the call sent may still commit. After any other
/// error, none can.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument or a file cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// The chain could not be read, or the transaction would break a limit.
    #[error(transparent)]
    Client(#[from] client::Error),
    /// The last check before sending found that the ledger would refuse, or got no answer.
    #[error("nothing was sent: {cause}")]
    #[non_exhaustive]
    NotSent {
        /// Of the transaction, if one had been signed.
        hash: Option<Hash>,
        cause: client::Error,
    },
    /// A key that is kept elsewhere did not sign.
    #[error("nothing was sent, because a key cannot sign: {0}")]
    Signer(#[from] KeyError),
    /// The reference has been paid in this batch, with another recipient, amount or asset.
    #[error("{message}; nothing more was paid")]
    #[non_exhaustive]
    Conflict {
        message: String,
        earlier: Box<Entry>,
    },
    /// All that is wrong with a file's rows. One problem refuses them all.
    #[error("the payments are refused, and nothing was sent: {}", summary(.0))]
    Rows(Vec<Problem>),
    /// The balance does not cover the rows that are still to pay.
    #[error("the balance is too low (insufficient_funds): {0}; nothing was sent")]
    InsufficientFunds(String),
    /// The account is not among these senders of the transaction that it would cancel.
    #[error("only a sender can cancel it, and those are {}", words::list(.0))]
    NotSender(Vec<Address>),
    /// A transaction file is for another network than the client's.
    #[error("the transaction is for chain {file:.12}, not {client:.12}")]
    #[non_exhaustive]
    WrongChain { file: Hash, client: Hash },
    /// A transaction file would stay valid for longer than the ledger allows.
    #[error("the expiry must be within 30 days")]
    ExpiresTooLate,
    /// A transaction file has no signatures.
    #[error("nobody has signed it")]
    Unsigned,
    /// The transaction is proved to have failed in a block, or never to enter one.
    #[error("transaction {} {}", .0.hash.unwrap_or_default(), words::status(.0))]
    Failed(Box<Entry>),
    /// The transaction was sent, and **may still commit**.
    #[error(
        "the outcome is unknown: transaction {} {}",
        .0.hash.unwrap_or_default(),
        words::status(.0)
    )]
    Unknown(Box<Entry>),
}

impl From<Malformed> for Error {
    fn from(error: Malformed) -> Self {
        Self::Client(error.into())
    }
}

/// Why a row, or with no row the whole file, cannot be paid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// As a spreadsheet numbers it. In XML, the payment's place among all, from 1.
    pub row: Option<usize>,
    pub cause: String,
    #[serde(skip)]
    pub(crate) code: Code,
}

/// A reason in ISO 20022's external code set.
pub(crate) type Code = &'static str;
/// No code fits, and the text says it all.
pub(super) const NARRATIVE: Code = "NARR";

impl From<String> for Problem {
    fn from(cause: String) -> Self {
        Self::in_file(cause)
    }
}

impl Problem {
    pub(super) fn coded(code: Code, cause: impl Into<String>) -> Self {
        Self {
            row: None,
            cause: cause.into(),
            code,
        }
    }

    pub(super) fn at(self, number: usize) -> Self {
        Self {
            row: Some(number),
            ..self
        }
    }

    pub(super) fn in_row(number: usize, cause: String) -> Self {
        Self::in_file(cause).at(number)
    }

    pub(super) fn in_file(cause: String) -> Self {
        Self::coded(NARRATIVE, cause)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.row {
            Some(row) => write!(f, "row {row}: {}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

fn summary(problems: &[Problem]) -> String {
    match problems {
        [] => String::new(),
        [only] => only.to_string(),
        [first, others @ ..] => {
            format!(
                "{first}; and {}",
                words::count(others.len(), "more problem")
            )
        }
    }
}
