//! The names and BICs that the members have given to accounts.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, de};

use super::{Address, Name};
use crate::encoding::ParseError;

pub(crate) const MAX_LISTINGS: usize = 1_024;

/// A BIC or a short name, in capitals. It has the form of a [`Name`], and never starts as an
/// address does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(transparent)]
pub struct Alias(Name);

impl Alias {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl FromStr for Alias {
    type Err = ParseError;

    /// Takes any case. A BIC of 11 characters that ends in `XXX` is the same as its first 8.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut capitals = text.parse::<Name>()?.as_str().to_ascii_uppercase();
        if capitals.starts_with("QR1") {
            return Err(ParseError::new(
                text,
                "a name",
                "only an address starts with qr1",
            ));
        }
        let is_long_bic = capitals.len() == 11
            && capitals.bytes().all(|byte| byte.is_ascii_alphanumeric())
            && capitals[4..6]
                .bytes()
                .all(|byte| byte.is_ascii_alphabetic());
        if is_long_bic && capitals.ends_with("XXX") {
            capitals.truncate(8);
        }
        capitals.try_into().map(Self)
    }
}

impl<'de> Deserialize<'de> for Alias {
    /// Signed bytes have one spelling, so any other is refused.
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = String::deserialize(input)?;
        let alias: Self = text.parse().map_err(de::Error::custom)?;
        if alias.as_str() != text {
            return Err(de::Error::custom(format_args!("write {text} as {alias}")));
        }
        Ok(alias)
    }
}

impl fmt::Display for Alias {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One line of the directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Listing {
    pub name: Alias,
    pub account: Address,
}

/// The state entry for all names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Directory {
    /// By name.
    pub names: Vec<Listing>,
}

impl Directory {
    /// The account that has this name.
    pub fn find(&self, name: &Alias) -> Option<Address> {
        Some(self.names[self.position(name).ok()?].account)
    }

    /// The account that a text stands for, whether it is an address or a name.
    pub fn resolve(&self, text: &str) -> Result<Address, ParseError> {
        let Ok(name) = text.parse() else {
            return text.parse();
        };
        let cause = "the directory has no such name; 'quorate account names' lists them";
        self.find(&name)
            .ok_or_else(|| ParseError::new(text, "an address or a name", cause))
    }

    /// Every name of an account.
    pub fn names_of(&self, account: Address) -> impl Iterator<Item = &Alias> {
        let own = self.names.iter().filter(move |one| one.account == account);
        own.map(|listing| &listing.name)
    }

    /// Where a name is, or else where it belongs.
    pub(super) fn position(&self, name: &Alias) -> Result<usize, usize> {
        self.names.binary_search_by(|one| one.name.cmp(name))
    }
}
