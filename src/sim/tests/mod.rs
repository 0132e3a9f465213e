//! Tests of the replica, in the simulator.

mod seeds;
