//! The RPC of real nodes, as a program in any language meets it.

mod access;
mod discovery;
mod floods;
mod mistakes;
mod pool;
mod subscribers;
pub mod transactions;

use crate::harness::Network;

/// Adds lines to a node's `[rpc]` table.
pub fn configure(network: &Network, index: usize, settings: &str) {
    network.edit_config(index, "[rpc]\n", &format!("[rpc]\n{settings}\n"));
}
