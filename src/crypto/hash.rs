//! SHA-256 digests.

use std::{fmt, hash::Hasher, str::FromStr};

use ring::digest::{Context, SHA256};
use serde::Serialize;

use crate::encoding::{ParseError, encode, from_words, text_in_json, to_words};

/// A SHA-256 digest, written as 64 hex digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    /// The digest of the parts, joined.
    #[inline]
    pub(crate) fn of(parts: &[&[u8]]) -> Self {
        // Most inputs are short, and a call costs sha2 far less. But without these instructions,
        // ring's assembly takes 0.6 of its time.
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("sha") {
            return Self::by_sha2(parts);
        }
        Self::by_ring(parts)
    }

    #[cfg(any(target_arch = "x86_64", test))]
    #[inline]
    pub(super) fn by_sha2(parts: &[&[u8]]) -> Self {
        use sha2::{Digest, Sha256};

        let mut hasher = Sha256::new();
        parts.iter().for_each(|part| hasher.update(part));
        Self(hasher.finalize().into())
    }

    pub(super) fn by_ring(parts: &[&[u8]]) -> Self {
        let mut hasher = Context::new(&SHA256);
        parts.iter().for_each(|part| hasher.update(part));
        Self(hasher.finish().as_ref().as_chunks().0[0])
    }

    /// The digest of a value's BCS bytes, after a tag that keeps kinds of value apart.
    pub(crate) fn tagged<T: Serialize + ?Sized>(tag: &str, value: &T) -> Self {
        Self::of(&[tag.as_bytes(), &encode(value)])
    }
}

/// A map takes two words much faster than a slice of bytes.
impl std::hash::Hash for Hash {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        for word in to_words(self.0) {
            hasher.write_u128(word);
        }
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [0; 64];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        f.pad(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for Hash {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes)
            .map_err(|_| ParseError::new(text, "a hash", "expected 64 hex digits"))?;
        Ok(Self(bytes))
    }
}

text_in_json!(Hash, to_words, from_words);
