//! The commands of those who read the ledger and check its proofs. None of them signs.

pub(super) mod audit;
pub(super) mod block;
pub(super) mod evidence;
pub(super) mod movements;
mod proof_file;
mod proved;
pub(super) mod receipt;
pub(super) mod statement;
pub(super) mod verify;
pub(super) mod watch;
