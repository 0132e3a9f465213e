//! Hashes, keys, signature verification and the Merkle list.

mod hash;
mod keys;
pub(crate) mod merkle;
mod recent;
#[cfg(test)]
mod tests;
pub(crate) mod verifier;
pub(crate) mod zip215;

pub use hash::Hash;
pub use keys::{KeyError, PublicKey, SecretKey, Signature};
pub(crate) use recent::Recent;
pub(crate) use verifier::Verifier;
pub(crate) use zip215::SignatureCheck;
