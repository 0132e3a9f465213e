//! What assets are called.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::encoding::ParseError;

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
