//! The commands for trying Quorate out: a test network, a benchmark and the simulator.

pub(super) mod bench;
pub(super) mod devnet;
pub(super) mod simulate;
