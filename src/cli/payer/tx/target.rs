//! The argument that names a transaction, by its hash or by its file.

use std::path::Path;

use anyhow::Result;

use crate::{
    cli::common::{
        Exit,
        transaction_file::{self, Signable},
    },
    crypto::Hash,
    ledger::PaymentId,
};

pub(super) enum Target {
    Hash(Hash),
    File(Signable),
}

impl Target {
    pub fn read(text: &str) -> Result<Self> {
        // A bare hash is an id too.
        if let Ok(id) = text.parse::<PaymentId>() {
            return Ok(Self::Hash(id.transaction()));
        }
        let path = Path::new(text);
        if !path.exists() {
            return Err(Exit::usage(format_args!(
                "{text:?} is neither a file nor a hash of 64 hex digits"
            )));
        }
        Ok(Self::File(transaction_file::read(path)?))
    }
}
