//! Quorate is a Byzantine-tolerant ledger for organisations that do not fully trust each other.
//!
//! Without its default `node` feature, this crate is a typed client and an offline verifier.

// The node's half of the shared layers goes unused without it.
#![cfg_attr(not(feature = "node"), allow(unused))]

pub mod api;
pub mod chain;
pub mod crypto;
mod encoding;
pub mod ledger;

pub use encoding::ParseError;
