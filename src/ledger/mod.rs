//! Accounts, transactions and what executing them does. Nothing here knows of views or peers.

// A new operation, change or kind of entry must not compile until every match has considered it.
#![warn(
    clippy::wildcard_enum_match_arm,
    clippy::match_wildcard_for_single_variants
)]

mod account;
mod address;
mod amount;
mod asset_code;
mod directory;
pub(crate) mod execution;
mod governance;
mod legs;
mod limits;
mod list;
pub(crate) mod netting;
mod nonce;
mod operation;
mod outcome;
mod overlay;
mod params;
mod profile;
mod queue;
mod reader;
mod rules;
pub(crate) mod state;
#[cfg(test)]
pub(crate) mod tests;
mod transaction;
pub(crate) mod tree;

pub use account::{Account, Asset, Balance, Hold};
pub use address::{Address, Name};
pub use amount::{Delta, Units};
pub use asset_code::AssetCode;
pub use directory::{Alias, Directory, Listing};
pub use governance::{Change, Governance, Member, Observer, Proposal};
pub(crate) use legs::UNKNOWN_KIND;
pub use netting::{Debts, Gridlock};
pub use nonce::Nonce;
pub use operation::Operation;
pub use outcome::{Failure, Movement, Outcome, Reason};
pub use params::Params;
pub use profile::{LineState, Profile, Recovery, Servicer};
pub use queue::{PaymentId, QueueStatus, QueuedPayment, Settled};
pub use reader::{Customer, InQueue, IncomingHold, IncomingHolds, Queue};
pub use transaction::{Body, Malformed, Sender, Transaction};
pub use tree::StateProof;

pub(crate) use account::{MAX_ASSETS, MAX_DECIMALS, check_keys};
pub(crate) use governance::{MAX_OBSERVERS, MAX_VALIDATORS, quorum};
pub(crate) use limits::{Load, MAX_BLOCK_BYTES, MAX_BLOCK_SIGNATURES, MAX_TRANSACTION_BYTES};
pub(crate) use queue::MAX_SETTLED;
pub(crate) use reader::Reader;
pub(crate) use rules::{PROTOCOL_VERSION, Rules};
pub(crate) use state::State;
pub(crate) use transaction::{MAX_LIFETIME_MS, MAX_MEMO_BYTES, Verified};
pub(crate) use tree::ReadError;
