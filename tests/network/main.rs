//! Tests on real processes, over loopback. They are one binary because each links RocksDB and
//! libp2p.
#![cfg(feature = "node")]

mod harness;

mod agreement;
mod damage;
mod explorer;
mod fixtures;
mod founding;
mod keys;
mod majorities;
mod membership;
mod misbehaviour;
mod operating;
mod payments;
mod python;
mod readme;
mod recovery;
mod refusals;
mod rpc;
mod time;
mod tutorial;
