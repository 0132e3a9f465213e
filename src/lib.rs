//! Quorate is a Byzantine-tolerant ledger for organisations that do not fully trust each other.
//!
//! Without its default `node` feature, this crate is a typed client and an offline verifier.
//!
//! | To | Start at |
//! | --- | --- |
//! | read balances, blocks and history, each with its proof checked | [`client::Client`] |
//! | pay an invoice or a whole file exactly once, or cancel a payment | [`payments::Payer`] |
//! | collect the signatures of several parties | [`payments::TransactionFile`] |
//! | have several officers sign a whole file, apart | [`payments::Bundle`] |
//! | sign with a hardware module or a cloud service | [`crypto::Key`], [`crypto::Signer`] |
//! | follow accounts, and lose no movement | [`client::Client::watch`] |
//! | name accounts by IBAN, or write camt.053 | [`books`] |
//! | read and show amounts such as `12.50 USD` | [`amounts::Assets`] |
//! | tell a person what a transaction does | [`words`] |
//! | build any other transaction | [`ledger::Body`] and [`ledger::Operation`] |
//! | check a proof with the genesis file alone | [`chain::Receipt`], [`chain::Statement`] |
//! | check that a validator voted twice | [`chain::EvidenceFile`] |

// The node's half of the shared layers goes unused without it.
#![cfg_attr(not(feature = "node"), allow(unused))]
// Most messages are votes, the large variant, so boxing would add an allocation and save nothing.
#![allow(clippy::large_enum_variant)]

#[cfg(feature = "simulator")]
mod adversary;
pub mod amounts;
pub mod api;
pub mod books;
pub mod chain;
#[cfg(feature = "node")]
mod cli;
pub mod client;
mod clock;
#[cfg(feature = "simulator")]
mod consensus;
#[cfg(feature = "node")]
mod cores;
pub mod crypto;
mod encoding;
#[cfg(feature = "node")]
mod files;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
#[cfg(feature = "node")]
mod keys;
pub mod ledger;
#[cfg(feature = "node")]
mod network;
#[cfg(feature = "node")]
mod node;
pub mod payments;
#[cfg(feature = "pkcs11")]
pub mod pkcs11;
#[cfg(feature = "simulator")]
mod replica;
#[cfg(feature = "node")]
mod rpc;
#[cfg(feature = "simulator")]
mod sim;
#[cfg(feature = "node")]
mod storage;
mod text;
pub mod words;
mod workers;
mod xml;

#[cfg(feature = "node")]
#[doc(hidden)]
pub use cli::run_command_line;
pub use encoding::ParseError;
