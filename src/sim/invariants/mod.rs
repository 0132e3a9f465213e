//! What must hold in every run.

pub(super) mod chain;
pub(super) mod majority;
pub(super) mod queues;
pub(super) mod signing;
