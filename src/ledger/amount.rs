//! Quantities of assets, and changes to them.

use std::{fmt, str::FromStr};

use crate::encoding::{ParseError, is_digits, parse_integer, text_in_json};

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
        let digits = format!("{whole}{fraction:0<width$}");
        digits
            .parse()
            .map(Self)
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
        parse_integer(text, "a number of units").map(Self)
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
