//! How a proposed block gets from the primary's pool to the other validators.

mod assembly;
mod proposer;
mod rebuilder;

pub(super) use proposer::Proposer;
pub(super) use rebuilder::Rebuilder;
