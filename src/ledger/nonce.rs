//! Nonces, and how a payment's reference gives one.

use std::{fmt, str::FromStr};

use crate::{
    crypto::Hash,
    encoding::{ParseError, is_digits, parse_integer, text_in_json},
};

/// A number that an account may spend once, in any order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Nonce(pub u64);

impl Nonce {
    /// The nonce of a row in a payment file, the same on every machine.
    pub fn for_payment(batch: &str, reference: &str, attempt: u32) -> Self {
        let row = (batch, Self::normal_reference(reference), attempt);
        let digest = Hash::tagged("quorate/pay/1", &row);
        Self(u64::from_le_bytes(digest.0.as_chunks().0[0]))
    }

    /// A reference without what spreadsheets change: outer spaces, and a number's leading zeros.
    pub(crate) fn normal_reference(reference: &str) -> &str {
        let reference = reference.trim();
        if !is_digits(reference) {
            return reference;
        }
        let zeros = reference.len() - reference.trim_start_matches('0').len();
        &reference[zeros.min(reference.len() - 1)..]
    }
}

impl fmt::Display for Nonce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Nonce {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        parse_integer(text, "a nonce").map(Self)
    }
}

text_in_json!(Nonce);
