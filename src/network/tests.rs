//! Tests of the network on loopback.
