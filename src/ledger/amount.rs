//! Quantities of assets, and the other numbers that JSON carries as strings.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{
    crypto::Hash,
    encoding::{ParseError, text_in_json},
};

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn integer<T: FromStr>(text: &str, expected: &'static str) -> Result<T, ParseError> {
    if !is_digits(text) {
        return Err(ParseError::new(text, expected, "expected digits only"));
    }
    (text.parse()).map_err(|_| ParseError::new(text, expected, "it is too large"))
}

/// A quantity in an asset's smallest unit.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Units(pub u128);

impl Units {
    /// Reads an amount such as `12.50`. Excess decimals are refused, never rounded.
    pub fn from_amount(text: &str, decimals: u8) -> Result<Self, ParseError> {
        let refuse = |cause: &str| ParseError::new(text, "a valid amount", cause);
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        if !is_digits(whole) || (text.contains('.') && !is_digits(fraction)) {
            return Err(refuse(
                "write digits with an optional decimal point, such as 12.50",
            ));
        }
        let width = usize::from(decimals);
        if fraction.len() > width {
            let cause = format!("the asset has {decimals} decimals, and nothing is rounded");
            return Err(refuse(&cause));
        }
        (format!("{whole}{fraction:0<width$}").parse().map(Self))
            .map_err(|_| refuse("it is too large"))
    }

    /// Writes the amount with all of the asset's decimals.
    pub fn to_amount(self, decimals: u8) -> String {
        let decimals = usize::from(decimals);
        let mut text = format!("{:0>width$}", self.0, width = decimals + 1);
        if decimals > 0 {
            text.insert(text.len() - decimals, '.');
        }
        text
    }
}

impl fmt::Display for Units {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Units {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        integer(text, "a number of units").map(Self)
    }
}

text_in_json!(Units);

/// A change to a balance. Its size may be any `u128`, so no signed integer would hold it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Delta((bool, Units));

impl Delta {
    /// Money in.
    pub fn credit(units: Units) -> Self {
        Self((false, units))
    }

    /// Money out.
    pub fn debit(units: Units) -> Self {
        Self((true, units))
    }

    /// Whether money went out.
    pub fn is_debit(self) -> bool {
        self.0.0
    }

    /// The size of the change.
    pub fn units(self) -> Units {
        self.0.1
    }

    /// The opposite change.
    pub(crate) fn reversed(self) -> Self {
        Self((!self.is_debit(), self.units()))
    }

    /// The balance after this change, unless it would leave the range of [`Units`].
    pub fn apply(self, balance: Units) -> Option<Units> {
        let apply = if self.is_debit() {
            u128::checked_sub
        } else {
            u128::checked_add
        };
        apply(balance.0, self.units().0).map(Units)
    }
}

impl fmt::Display for Delta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}",
            if self.is_debit() { "-" } else { "" },
            self.units()
        )
    }
}

impl FromStr for Delta {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.strip_prefix('-') {
            Some(size) => size.parse().map(Self::debit),
            None => text.parse().map(Self::credit),
        }
    }
}

text_in_json!(Delta);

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
        integer(text, "a nonce").map(Self)
    }
}

text_in_json!(Nonce);

/// An asset's code: 1 to 12 of `A-Z0-9`. Padded with zeros, so that copying it allocates nothing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AssetCode([u8; 12]);

impl AssetCode {
    /// The code as text.
    pub fn as_str(&self) -> &str {
        let length = self.0.iter().take_while(|&&byte| byte != 0).count();
        str::from_utf8(&self.0[..length]).unwrap_or_default()
    }
}

impl FromStr for AssetCode {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let allowed = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit();
        if !(1..=12).contains(&text.len()) || !text.bytes().all(allowed) {
            return Err(ParseError::new(
                text,
                "an asset code",
                "use 1 to 12 of A-Z and 0-9",
            ));
        }
        let mut code = [0; 12];
        code[..text.len()].copy_from_slice(text.as_bytes());
        Ok(Self(code))
    }
}

impl fmt::Display for AssetCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for AssetCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Serialize for AssetCode {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for AssetCode {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Code;
        impl de::Visitor<'_> for Code {
            type Value = AssetCode;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an asset code")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<AssetCode, E> {
                text.parse().map_err(E::custom)
            }
        }
        input.deserialize_str(Code)
    }
}
