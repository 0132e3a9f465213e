//! How values become bytes (BCS) and text (JSON), for every layer.

use std::{fmt, marker::PhantomData, str::FromStr};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeOwned},
};

/// The canonical bytes of a value.
pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(192);
    encode_into(&mut bytes, value);
    bytes
}

pub(crate) fn encode_into<T: Serialize + ?Sized>(bytes: &mut Vec<u8>, value: &T) {
    // BCS refuses only floats, maps with unordered keys, 2^31 elements and 500 levels of nesting.
    bcs::serialize_into(bytes, value).expect("every type here has a BCS form");
}

/// The inverse of [`encode`]; any other spelling of the value is refused.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, bcs::Error> {
    bcs::from_bytes(bytes)
}

/// Reads a list of at most `N` items. It is for items that take far more memory than bytes, where a
/// limit on the message is no limit on what decoding it allocates.
pub(crate) fn at_most<'de, const N: usize, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Vec<T>, D::Error> {
    struct List<const N: usize, T>(PhantomData<T>);
    impl<'de, const N: usize, T: Deserialize<'de>> de::Visitor<'de> for List<N, T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            write!(f, "a list of at most {N} items")
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
            let mut items = Vec::with_capacity(list.size_hint().unwrap_or(0).min(N));
            while let Some(item) = list.next_element()? {
                if items.len() == N {
                    return Err(de::Error::custom(format_args!(
                        "a list has more than {N} items"
                    )));
                }
                items.push(item);
            }
            Ok(items)
        }
    }
    input.deserialize_seq(List::<N, T>(PhantomData))
}

/// Parses JSON, naming the field at fault.
pub(crate) fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let mut parser = serde_json::Deserializer::from_str(text);
    let value = serde_path_to_error::deserialize(&mut parser).map_err(|error| {
        match error.path().to_string().as_str() {
            "." | "?" => error.inner().to_string(),
            _ => error.to_string(),
        }
    })?;
    parser.end().map_err(|error| error.to_string())?;
    Ok(value)
}

/// Text that is not the form it should be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}: {cause}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
    cause: String,
}

impl ParseError {
    pub(crate) fn new(text: &str, expected: &'static str, cause: impl ToString) -> Self {
        Self {
            text: text.chars().take(140).collect(),
            expected,
            cause: cause.to_string(),
        }
    }
}

pub(crate) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Parses decimal digits. Unlike `str::parse`, it refuses a sign.
pub(crate) fn parse_integer<T: FromStr>(
    text: &str,
    expected: &'static str,
) -> Result<T, ParseError> {
    if !is_digits(text) {
        return Err(ParseError::new(text, expected, "expected digits only"));
    }
    text.parse()
        .map_err(|_| ParseError::new(text, expected, "it is too large"))
}

/// BCS takes an array byte by byte. As little-endian words, the same bytes pass several times
/// faster.
#[inline]
pub(crate) fn to_words(bytes: [u8; 32]) -> [u128; 2] {
    let halves = bytes.as_chunks().0;
    [
        u128::from_le_bytes(halves[0]),
        u128::from_le_bytes(halves[1]),
    ]
}

#[inline]
pub(crate) fn from_words(words: [u128; 2]) -> [u8; 32] {
    let mut bytes = [0; 32];
    bytes.copy_from_slice(words.map(u128::to_le_bytes).as_flattened());
    bytes
}

/// For `#[serde(with)]`: bytes that are base64 in JSON.
pub(crate) mod base64_in_json {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &Bytes, output: S) -> Result<S::Ok, S::Error> {
        if !output.is_human_readable() {
            return bytes.serialize(output);
        }
        output.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Bytes, D::Error> {
        if !input.is_human_readable() {
            return Bytes::deserialize(input);
        }
        let bytes = BASE64_STANDARD.decode(String::deserialize(input)?);
        bytes.map(Bytes::from).map_err(D::Error::custom)
    }
}

/// Gives a newtype its `Display` and `FromStr` form in JSON, and in BCS its field's form, or that
/// of a stand-in with the same bytes.
macro_rules! text_in_json {
    ($name:ident) => {
        text_in_json!($name, std::convert::identity, std::convert::identity);
    };
    ($name:ident, $to:expr, $from:expr) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() {
                    serializer.collect_str(self)
                } else {
                    serde::Serialize::serialize(&$to(self.0), serializer)
                }
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                if input.is_human_readable() {
                    let text: String = serde::Deserialize::deserialize(input)?;
                    text.parse().map_err(serde::de::Error::custom)
                } else {
                    serde::Deserialize::deserialize(input).map($from).map(Self)
                }
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    };
}
pub(crate) use text_in_json;

/// Declares an enum whose variant is a number in BCS and a `"type"` field in JSON.
macro_rules! tagged_in_json {
    ($(#[$meta:meta])* pub enum $name:ident as $path:literal { $($variants:tt)* }) => {
        $(#[$meta])*
        pub enum $name { $($variants)* }

        const _: () = {
            use serde::{Deserialize, Deserializer, Serialize, Serializer};

            #[derive(Serialize, Deserialize)]
            #[serde(remote = $path)]
            enum Numbered { $($variants)* }

            #[derive(Serialize, Deserialize)]
            #[serde(remote = $path, tag = "type", rename_all = "snake_case", deny_unknown_fields)]
            enum Tagged { $($variants)* }

            impl Serialize for $name {
                fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                    if serializer.is_human_readable() {
                        Tagged::serialize(self, serializer)
                    } else {
                        Numbered::serialize(self, serializer)
                    }
                }
            }

            impl<'de> Deserialize<'de> for $name {
                fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                    if input.is_human_readable() {
                        Tagged::deserialize(input)
                    } else {
                        Numbered::deserialize(input)
                    }
                }
            }
        };
    };
}
pub(crate) use tagged_in_json;
