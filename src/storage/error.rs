//! What goes wrong with the data folder, and what the operator can do about it.

use std::{fmt::Display, path::Path};

use crate::{ledger::ReadError, replica::Fatal};

/// A disk has failed, or does not hold what it should.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct StorageError(pub(super) String);

pub(super) type Result<T> = std::result::Result<T, StorageError>;

impl StorageError {
    pub(super) fn at(path: &Path, cause: impl Display) -> Self {
        Self(format!("{}: {cause}", path.display()))
    }

    pub(super) fn damaged(what: impl Display) -> Self {
        Self(format!(
            "the stored chain is damaged: {what}; restore a backup, or delete data/chain and the \
             node syncs from its peers"
        ))
    }
}

impl From<rocksdb::Error> for StorageError {
    fn from(error: rocksdb::Error) -> Self {
        if error.kind() == rocksdb::ErrorKind::Corruption {
            return Self::damaged(error);
        }
        Self(error.into_string())
    }
}

impl From<ReadError> for StorageError {
    fn from(error: ReadError) -> Self {
        Self(error.0)
    }
}

impl From<StorageError> for ReadError {
    fn from(error: StorageError) -> Self {
        Self(error.0)
    }
}

impl From<StorageError> for Fatal {
    fn from(error: StorageError) -> Self {
        Self::Storage(error.0)
    }
}
