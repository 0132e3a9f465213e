//! The commands of a member: founding a network, running a node, and voting on changes.

pub(super) mod backup;
pub(super) mod genesis;
pub(super) mod gov;
pub(super) mod init;
pub(super) mod restore;
pub(super) mod run;
pub(super) mod status;
