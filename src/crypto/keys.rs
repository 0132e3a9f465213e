//! Ed25519 keys and signatures, and their text forms.

use std::{fmt, hash::Hasher, str::FromStr};

use bech32::{Bech32m, Hrp, primitives::decode::CheckedHrpstring};
use curve25519_dalek::{EdwardsPoint, edwards::CompressedEdwardsY};
use ed25519_dalek::{
    Signer, SigningKey, VerifyingKey,
    pkcs8::{
        DecodePrivateKey, DecodePublicKey, EncodePrivateKey, KeypairBytes,
        spki::der::pem::LineEnding,
    },
};

use super::Hash;
use crate::encoding::{ParseError, from_words, text_in_json, to_words};

const PREFIX: Hrp = Hrp::parse_unchecked("qr");

/// An Ed25519 public key, written in bech32m with the prefix `qr`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PublicKey(pub [u8; 32]);

impl PublicKey {
    /// Reads PEM, as `openssl pkey -pubout` writes it.
    pub fn from_pem(text: &str) -> Result<Self, KeyError> {
        let refuse = |error| KeyError(format!("not an Ed25519 public key in PEM ({error})"));
        let key = VerifyingKey::from_public_key_pem(&tidy_pem(text)).map_err(refuse)?;
        Ok(Self(key.to_bytes()))
    }

    /// Whether any signature could verify: the key is on the curve and not of small order.
    pub(crate) fn is_usable(&self) -> bool {
        key_point(self).is_some()
    }
}

/// The key's point, unless it is off the curve or of small order.
pub(super) fn key_point(key: &PublicKey) -> Option<EdwardsPoint> {
    let point = CompressedEdwardsY(key.0).decompress();
    point.filter(|point| !point.is_small_order())
}

impl std::hash::Hash for PublicKey {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Hash(self.0).hash(hasher);
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&bech32::encode::<Bech32m>(PREFIX, &self.0).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for PublicKey {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refuse = |cause| ParseError::new(text, "an address or public key", cause);
        if !text.starts_with("qr1") && !text.starts_with("QR1") {
            return Err(refuse(
                "it must start with qr1; 'quorate key show FILE' prints that of a key file",
            ));
        }
        let mistyped = || refuse("the checksum fails, so a character is mistyped or missing");
        let checked = CheckedHrpstring::new::<Bech32m>(text).map_err(|_| mistyped())?;
        let bytes = <[u8; 32]>::try_from(checked.byte_iter().collect::<Vec<u8>>());
        // Writing it again also refuses stray padding bits, so that a key has one spelling.
        bytes
            .ok()
            .map(Self)
            .filter(|key| key.to_string().eq_ignore_ascii_case(text))
            .ok_or_else(|| refuse("it does not hold exactly 32 bytes"))
    }
}

text_in_json!(PublicKey, to_words, from_words);

/// An Ed25519 signature, written as 128 hex digits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Signature(pub(crate) [[u8; 32]; 2]);

impl Signature {
    /// From `R ‖ s`.
    pub fn from_bytes(bytes: [u8; 64]) -> Self {
        let mut halves = [[0; 32]; 2];
        halves.as_flattened_mut().copy_from_slice(&bytes);
        Self(halves)
    }

    /// The 64 bytes, `R ‖ s`.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_flattened()
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.as_bytes()))
    }
}

impl FromStr for Signature {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut bytes = [0; 64];
        hex::decode_to_slice(text, &mut bytes)
            .map_err(|_| ParseError::new(text, "a signature", "expected 128 hex digits"))?;
        Ok(Self::from_bytes(bytes))
    }
}

text_in_json!(
    Signature,
    |halves: [_; 2]| halves.map(to_words),
    |halves: [_; 2]| halves.map(from_words)
);

/// A key that could not be made, read, written or used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct KeyError(pub(super) String);

impl KeyError {
    /// The cause is shown to people and logged, so it must hold no secret.
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

pub(super) fn random_bytes() -> Result<[u8; 32], KeyError> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)
        .map_err(|error| KeyError(format!("the system has no randomness: {error}")))?;
    Ok(bytes)
}

/// Editors and mail indent lines and add blank ones, which strict PEM forbids.
pub(super) fn tidy_pem(text: &str) -> String {
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    Vec::from_iter(lines).join("\n")
}

/// An Ed25519 private key.
#[derive(Clone)]
pub struct SecretKey(SigningKey);

impl SecretKey {
    /// A new key from the operating system's randomness.
    pub fn generate() -> Result<Self, KeyError> {
        random_bytes().map(Self::from_seed)
    }

    /// The key with this RFC 8032 seed.
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self(SigningKey::from_bytes(&seed))
    }

    pub(crate) fn seed(&self) -> [u8; 32] {
        self.0.to_bytes()
    }

    /// Reads PKCS#8 PEM, as `openssl genpkey -algorithm ed25519` writes it.
    pub fn from_pem(text: &str) -> Result<Self, KeyError> {
        SigningKey::from_pkcs8_pem(&tidy_pem(text))
            .map(Self)
            .map_err(|error| {
                KeyError(format!(
                    "not an Ed25519 private key in PKCS#8 PEM ({error})"
                ))
            })
    }

    /// Writes PKCS#8 PEM without the optional public half, which OpenSSL does not read.
    pub fn to_pem(&self) -> Result<String, KeyError> {
        let pair = KeypairBytes {
            secret_key: self.seed(),
            public_key: None,
        };
        pair.to_pkcs8_pem(LineEnding::LF)
            .map(|pem| pem.to_string())
            .map_err(|error| KeyError(error.to_string()))
    }

    /// The public half.
    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    /// Signs the 32 bytes of a digest. Everything signed here is a tagged digest.
    pub fn sign(&self, digest: &Hash) -> Signature {
        Signature::from_bytes(self.0.sign(&digest.0).to_bytes())
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SecretKey({})", self.public())
    }
}
