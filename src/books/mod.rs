//! What a bank's own books call the ledger's accounts, and the statements that they can load.

mod address_book;
mod camt053;

pub use address_book::AddressBook;
pub(crate) use address_book::{as_iban, looks_like_iban};
pub use camt053::{Camt053, CamtVersion};

/// Why a file cannot be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
