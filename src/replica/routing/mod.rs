//! Which part of a replica takes what. Nothing here has state or rules of its own.

mod from_consensus;
mod from_peers;
mod from_tasks;
