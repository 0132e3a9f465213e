//! The argument that names an account, by its address or by its name in the directory.

use std::str::FromStr;

use anyhow::Result;

use super::{Exit, Output};
use crate::{
    client::Client,
    encoding::ParseError,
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
