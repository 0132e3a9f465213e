//! The commands of those who hold accounts: they make keys, and sign what moves money.

pub(super) mod account;
pub(super) mod burn;
pub(super) mod hold;
pub(super) mod key;
pub(super) mod mint;
pub(super) mod pay;
pub(super) mod queue;
pub(super) mod send_back;
pub(super) mod settle;
pub(super) mod transfer;
pub(super) mod tx;
