//! Accounts, transactions and what executing them does. Nothing here knows of views or peers.

mod account;
mod address;
mod amount;
pub(crate) mod execution;
mod governance;
mod operations;
mod outcome;
mod params;
mod proposals;
pub(crate) mod state;
#[cfg(test)]
pub(crate) mod tests;
mod transaction;
pub(crate) mod tree;

pub use account::{Account, Asset, Balance, Hold};
pub use address::{Address, Name};
pub use amount::{AssetCode, Delta, Nonce, Units};
pub use governance::{Change, Governance, Member, Observer, Proposal};
pub use outcome::{Failure, Movement, Outcome, Reason};
pub use params::Params;
pub use transaction::{Body, Malformed, Operation, Sender, Transaction};
pub use tree::StateProof;

pub(crate) use account::{MAX_ASSETS, MAX_DECIMALS, check_keys};
pub(crate) use governance::{MAX_OBSERVERS, MAX_VALIDATORS, PROTOCOL_VERSION, quorum};
pub(crate) use params::{Load, MAX_BLOCK_BYTES, MAX_BLOCK_SIGNATURES};
pub(crate) use state::State;
pub(crate) use transaction::{MAX_LIFETIME_MS, MAX_TRANSACTION_BYTES, Verified};
pub(crate) use tree::ReadError;
