//! The arguments that name accounts: an address, a name in the directory, or an address book.

use std::{path::Path, str::FromStr};

use anyhow::Result;

use super::{Exit, Output};
use crate::{
    books::AddressBook,
    client::Client,
    encoding::ParseError,
    files::{self, FileError},
    ledger::{Address, Alias},
};

#[derive(Clone)]
pub(crate) enum Payee {
    Address(Address),
    Name(Alias),
}

impl FromStr for Payee {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.parse()
            .map(Self::Name)
            .or_else(|_| text.parse().map(Self::Address))
    }
}

impl Payee {
    /// Shows what a name stands for, before anything is done with it.
    pub async fn resolve(&self, client: &Client, out: &Output) -> Result<Address> {
        let name = match self {
            Self::Address(address) => return Ok(*address),
            Self::Name(name) => name,
        };
        if let Err(error) = client.require_version_2().await {
            return Err(Exit::usage(format_args!(
                "{name} is not an address, which starts with qr1, and cannot be looked up as a name: {error}"
            )));
        }
        let directory = client.directory().await?.value;
        let address = directory.resolve(name.as_str()).map_err(Exit::usage)?;
        out.note(format_args!("{name} is {address}"));
        Ok(address)
    }
}

/// An empty one if there is no file.
pub(crate) fn read_book(path: Option<&Path>) -> Result<AddressBook, FileError> {
    let Some(path) = path else {
        return Ok(AddressBook::default());
    };
    AddressBook::read(&files::read_bytes(path, files::LARGE)?)
        .map_err(|cause| FileError::new(path, cause))
}
