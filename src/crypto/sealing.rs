//! Seals a text so that only chosen readers can open it.
//!
//! The text is encrypted once, under a key of its own, and HPKE seals that key to each reader. The
//! key's hash goes with it. So a writer cannot give two readers two keys that open two texts.

use std::{fmt, str::FromStr};

use bytes::Bytes;
use chacha20poly1305::{
    ChaCha20Poly1305, KeyInit,
    aead::{Aead, Payload},
};
use ed25519_dalek::pkcs8::spki::der::pem::{self, LineEnding};
use hpke::{
    Deserializable, Kem, OpModeR, OpModeS, Serializable, aead, kdf::HkdfSha256,
    kem::X25519HkdfSha256 as X25519,
};
use serde::{Deserialize, Serialize};

use super::{
    Hash, KeyError,
    keys::{random_bytes, tidy_pem},
};
use crate::encoding::{ParseError, base64_in_json, from_words, text_in_json, to_words};

/// A text is padded to a multiple of this, so that its length tells little.
pub(crate) const TEXT_STEP_BYTES: usize = 256;
pub(crate) const MAX_TEXT_BYTES: usize = 4_096;
const MAX_READERS: usize = 8;
const TAG_BYTES: usize = 16;
/// HPKE's encapsulated key, and then the text's key with its tag.
const ENVELOPE_BYTES: usize = 32 + 32 + TAG_BYTES;

/// RFC 8410 gives an X25519 key one DER form: these bytes, and then its 32.
const PRIVATE_DER: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x6e\x04\x22\x04\x20";
const PUBLIC_DER: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x6e\x03\x21\x00";

/// An X25519 public key, written as 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SealingKey(pub [u8; 32]);

impl SealingKey {
    /// Reads PEM of the public key or of the private one, as OpenSSL writes them.
    pub fn from_pem(text: &str) -> Result<Self, KeyError> {
        match key_in_pem(text, PUBLIC_DER) {
            Some(bytes) => Ok(Self(bytes)),
            None => Ok(SealingSecret::from_pem(text)?.public()),
        }
    }
}

impl fmt::Display for SealingKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Hash(self.0).fmt(f)
    }
}

impl FromStr for SealingKey {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        hex_key(text).map(Self)
    }
}

text_in_json!(SealingKey, to_words, from_words);

fn hex_key(text: &str) -> Result<[u8; 32], ParseError> {
    // A mistyped key is nearly the secret itself, so the error does not repeat it.
    let refuse = |_| ParseError::new("…", "a key", "expected 64 hex digits");
    text.parse().map(|Hash(bytes)| bytes).map_err(refuse)
}

fn key_in_pem(text: &str, prefix: &[u8]) -> Option<[u8; 32]> {
    let (_, der) = pem::decode_vec(tidy_pem(text).as_bytes()).ok()?;
    der.strip_prefix(prefix)?.try_into().ok()
}

/// An X25519 private key, which opens the texts that are sealed to its public half.
#[derive(Clone)]
pub struct SealingSecret(<X25519 as Kem>::PrivateKey);

impl SealingSecret {
    /// A new key from the operating system's randomness.
    pub fn generate() -> Result<Self, KeyError> {
        Ok(Self::from_bytes(random_bytes()?))
    }

    /// The key with this RFC 7748 scalar.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(Deserializable::from_bytes(&bytes).expect("any 32 bytes are a key"))
    }

    /// Reads PKCS#8 PEM, as `openssl genpkey -algorithm x25519` writes it.
    pub fn from_pem(text: &str) -> Result<Self, KeyError> {
        let refuse = || KeyError("not an X25519 private key in PKCS#8 PEM".into());
        key_in_pem(text, PRIVATE_DER)
            .map(Self::from_bytes)
            .ok_or_else(refuse)
    }

    /// Writes PKCS#8 PEM.
    pub fn to_pem(&self) -> Result<String, KeyError> {
        let der = [PRIVATE_DER, &self.0.to_bytes()].concat();
        pem::encode_string("PRIVATE KEY", LineEnding::LF, &der)
            .map_err(|error| KeyError(error.to_string()))
    }

    /// The public half.
    pub fn public(&self) -> SealingKey {
        SealingKey(X25519::sk_to_pk(&self.0).to_bytes().into())
    }
}

impl fmt::Debug for SealingSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SealingSecret({})", self.public())
    }
}

/// The key of one text, written as 64 hex digits. Whoever is given it can read that text alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TextKey([u8; 32]);

impl TextKey {
    fn hash(&self) -> Hash {
        Hash::of(&[b"quorate/text-key/1", &self.0])
    }

    fn cipher(&self) -> ChaCha20Poly1305 {
        ChaCha20Poly1305::new(&self.0.into())
    }
}

impl fmt::Display for TextKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Hash(self.0).fmt(f)
    }
}

impl FromStr for TextKey {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        hex_key(text).map(Self)
    }
}

text_in_json!(TextKey);

/// A text as the chain holds it. It does not say who its readers are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SealedText {
    key_hash: Hash,
    /// One for each reader, joined.
    #[serde(with = "base64_in_json")]
    envelopes: Bytes,
    #[serde(with = "base64_in_json")]
    ciphertext: Bytes,
}

impl SealedText {
    /// `context` says where the text belongs. It opens nowhere else.
    pub(crate) fn seal(
        padded: &[u8],
        readers: &[SealingKey],
        context: &[u8],
    ) -> Result<Self, KeyError> {
        let (key, mut envelopes) = (TextKey(random_bytes()?), Vec::new());
        for reader in readers {
            let sealed = Deserializable::from_bytes(&reader.0).and_then(|reader| {
                hpke::single_shot_seal::<aead::ChaCha20Poly1305, HkdfSha256, X25519>(
                    &OpModeS::Base,
                    &reader,
                    context,
                    &key.0,
                    &[],
                )
            });
            let unusable = |_| KeyError(format!("nothing can be sealed to the key {reader}"));
            let (encapsulated, sealed_key) = sealed.map_err(unusable)?;
            envelopes.extend(encapsulated.to_bytes());
            envelopes.extend(sealed_key);
        }
        let payload = Payload {
            msg: padded,
            aad: context,
        };
        // The key is used once, so the nonce can be zero.
        let ciphertext = key.cipher().encrypt(&[0; 12].into(), payload);
        Ok(Self {
            key_hash: key.hash(),
            envelopes: envelopes.into(),
            ciphertext: ciphertext
                .map_err(|error| KeyError(error.to_string()))?
                .into(),
        })
    }

    /// The text's key, if it is sealed to this reader.
    pub(crate) fn key_for(&self, reader: &SealingSecret, context: &[u8]) -> Option<TextKey> {
        self.envelopes
            .chunks_exact(ENVELOPE_BYTES)
            .find_map(|envelope| {
                let (encapsulated, sealed_key) = envelope.split_at(32);
                let key = hpke::single_shot_open::<aead::ChaCha20Poly1305, HkdfSha256, X25519>(
                    &OpModeR::Base,
                    &reader.0,
                    &Deserializable::from_bytes(encapsulated).ok()?,
                    context,
                    sealed_key,
                    &[],
                );
                key.ok()?.try_into().ok().map(TextKey)
            })
    }

    /// The padded text, if this is the one key that it names.
    pub(crate) fn open(&self, key: &TextKey, context: &[u8]) -> Option<Vec<u8>> {
        if key.hash() != self.key_hash {
            return None;
        }
        let payload = Payload {
            msg: &self.ciphertext,
            aad: context,
        };
        key.cipher().decrypt(&[0; 12].into(), payload).ok()
    }

    /// Checks its sizes, which is all that somebody without a key can.
    pub(crate) fn check(&self) -> Result<(), String> {
        let is_multiple = |bytes: usize, step: usize, most: usize| {
            bytes.is_multiple_of(step) && (step..=most).contains(&bytes)
        };
        if !is_multiple(
            self.envelopes.len(),
            ENVELOPE_BYTES,
            MAX_READERS * ENVELOPE_BYTES,
        ) {
            return Err(format!("a sealed text has 1 to {MAX_READERS} readers"));
        }
        let padded = self.ciphertext.len().saturating_sub(TAG_BYTES);
        if !is_multiple(padded, TEXT_STEP_BYTES, MAX_TEXT_BYTES) {
            return Err(format!(
                "a sealed text is padded to a multiple of {TEXT_STEP_BYTES} bytes, up to {MAX_TEXT_BYTES}"
            ));
        }
        Ok(())
    }
}
