//! Sorts Rust's errors into the kinds that `quorate.errors` raises.

use std::fmt::Display;

use pyo3::{create_exception, exceptions::PyException, prelude::*};
use quorate::{
    ParseError, amounts, api::Entry, books, chain, client, crypto::KeyError, ledger::Malformed,
    payments,
};
use serde_json::{Value, json};

create_exception!(_native, Failed, PyException, "A failure, as JSON.");

pub struct Failure(Value);

pub type Answer<T> = Result<T, Failure>;

impl Failure {
    fn new(kind: &str, message: impl Display) -> Self {
        Self(json!({ "kind": kind, "message": message.to_string() }))
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new("invalid", message)
    }

    pub fn unproved(message: impl Display) -> Self {
        Self::new("unproved", message)
    }

    fn with(mut self, name: &str, value: Value) -> Self {
        self.0[name] = value;
        self
    }

    fn about(self, entry: &Entry) -> Self {
        self.with("entry", json!(entry))
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        Failed::new_err(failure.0.to_string())
    }
}

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Self {
        use client::Error::*;
        match &error {
            Refused { reason, .. } => Self::new("refused", &error).with("reason", json!(reason)),
            Unanswered(_) if error.is_forged() => Self::new("lied", &error),
            Unanswered(_) => Self::new("unavailable", &error),
            TooNew(_) => Self::new("too_new", &error),
            _ => Self::invalid(&error),
        }
    }
}

impl From<payments::Error> for Failure {
    fn from(error: payments::Error) -> Self {
        use payments::Error::*;
        let kind = |kind| Self::new(kind, &error);
        match &error {
            Client(cause) => cause.clone().into(),
            NotSent { cause, .. } => {
                Self::from(cause.clone()).with("message", json!(error.to_string()))
            }
            Signer(_) => kind("signer"),
            Conflict { earlier, .. } => kind("conflict").about(earlier),
            Rows(problems) => kind("file").with("problems", json!(problems)),
            InsufficientFunds(_) => kind("refused").with("reason", json!("insufficient_funds")),
            Failed(entry) => kind("refused").about(entry),
            Unknown(entry) => kind("unknown").about(entry),
            _ => kind("invalid"),
        }
    }
}

impl From<chain::ProofError> for Failure {
    fn from(error: chain::ProofError) -> Self {
        Self::unproved(error)
    }
}

macro_rules! invalid_from {
    ($($error:ty),*) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                Self::invalid(error)
            }
        }
    )*};
}

invalid_from!(
    ParseError,
    KeyError,
    Malformed,
    amounts::Error,
    books::Error,
    chain::GenesisError,
    serde_json::Error,
    std::io::Error
);
