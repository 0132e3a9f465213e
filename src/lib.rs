//! Quorate is a Byzantine-tolerant ledger for organisations that do not fully trust each other.
//!
//! Without its default `node` feature, this crate is a typed client and an offline verifier.
//!
//! - To pay or to read, start at [`client::Client`]. A payment is a [`ledger::Body`] of [`ledger::Operation`]s,
//!   signed with a [`crypto::SecretKey`], and its result an [`api::Entry`].
//! - To check a proof, parse a [`chain::Genesis`] and call `verify` on a [`chain::Receipt`], a
//!   [`chain::Statement`] or a [`chain::EvidenceFile`].

// The node's half of the shared layers goes unused without it.
#![cfg_attr(not(feature = "node"), allow(unused))]
// Most messages are votes, the large variant, so boxing would add an allocation and save nothing.
#![allow(clippy::large_enum_variant)]

#[cfg(feature = "simulator")]
mod adversary;
pub mod api;
pub mod chain;
#[cfg(feature = "node")]
mod cli;
pub mod client;
#[cfg(feature = "simulator")]
mod consensus;
pub mod crypto;
mod encoding;
#[cfg(feature = "node")]
mod files;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
pub mod ledger;
#[cfg(feature = "node")]
mod network;
#[cfg(feature = "node")]
mod node;
#[cfg(feature = "simulator")]
mod replica;
#[cfg(feature = "node")]
mod rpc;
#[cfg(feature = "simulator")]
mod sim;
#[cfg(feature = "node")]
mod storage;

#[cfg(feature = "node")]
#[doc(hidden)]
pub use cli::run_command_line;
pub use encoding::ParseError;
