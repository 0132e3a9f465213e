//! Hashes, keys, signature verification, sealed texts and the Merkle list.

mod hash;
mod keys;
pub(crate) mod merkle;
mod passphrase;
mod recent;
mod sealing;
mod signer;
#[cfg(test)]
mod tests;
pub(crate) mod verifier;
pub(crate) mod zip215;

pub use hash::Hash;
pub use keys::{KeyError, PublicKey, SecretKey, Signature};
pub use passphrase::{decrypt_pem, encrypt_pem, is_encrypted_pem};
pub(crate) use recent::Recent;
pub(crate) use sealing::{MAX_TEXT_BYTES, TEXT_STEP_BYTES};
pub use sealing::{SealedText, SealingKey, SealingSecret, TextKey};
pub use signer::{Key, Signer};
pub(crate) use verifier::Verifier;
pub(crate) use zip215::SignatureCheck;
