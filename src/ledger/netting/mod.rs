//! Finds the waiting payments that can settle together.
//!
//! Nothing here is a rule of the ledger, which only [checks](super::execution) a settlement. A bug
//! in this module can delay a payment, and can never make a wrong one.

mod book;
mod plan;
mod solver;
#[cfg(test)]
mod tests;

pub(crate) use book::Book;
pub use book::Debts;
pub use plan::Gridlock;
pub(crate) use plan::Plan;
