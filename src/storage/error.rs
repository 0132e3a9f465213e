//! What goes wrong with the data folder, and what the operator can do about it.

use std::{fmt::Display, path::Path};

use crate::{ledger::ReadError, replica::Fatal};

/// What RocksDB says, short of corruption, when a file is gone, a sector is bad, or its list of
/// files has been cut short.
const SIGNS_OF_DAMAGE: [&str; 3] = [
    "No such file",
    "Input/output error",
    "Column family not found",
];

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum StorageError {
    /// The disk does not hold what was written to it.
    #[error("the stored chain is damaged: {0}; see \"Damaged data\" in docs/runbooks.md")]
    Damaged(String),
    /// Anything else, such as a full disk. It says nothing against the data.
    #[error("{0}{advice}", advice = advice(.0))]
    Failed(String),
}

pub(super) type Result<T> = std::result::Result<T, StorageError>;

fn advice(cause: &str) -> &'static str {
    if cause.contains("Permission denied") {
        "; the home must belong to the user that runs the node, so give it back with 'chown -R'"
    } else if cause.contains("Too many open files") {
        "; raise the hard limit of open files"
    } else {
        ""
    }
}

impl StorageError {
    pub(super) fn at(path: &Path, cause: impl Display) -> Self {
        Self::Failed(format!("{}: {cause}", path.display()))
    }

    pub(super) fn damaged(what: impl Display) -> Self {
        Self::Damaged(what.to_string())
    }
}

/// Parts damage, given by its cause, from the errors that nothing here can mend.
pub(super) fn or_damage<T>(result: Result<T>) -> Result<std::result::Result<T, String>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(StorageError::Damaged(cause)) => Ok(Err(cause)),
        Err(other) => Err(other),
    }
}

impl From<rocksdb::Error> for StorageError {
    fn from(error: rocksdb::Error) -> Self {
        let is_corrupt = error.kind() == rocksdb::ErrorKind::Corruption;
        let cause = error.into_string();
        if is_corrupt || SIGNS_OF_DAMAGE.iter().any(|sign| cause.contains(sign)) {
            return Self::Damaged(cause);
        }
        Self::Failed(cause)
    }
}

impl From<ReadError> for StorageError {
    fn from(error: ReadError) -> Self {
        Self::Failed(error.0)
    }
}

impl From<Fatal> for StorageError {
    fn from(error: Fatal) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<StorageError> for ReadError {
    fn from(error: StorageError) -> Self {
        Self(error.to_string())
    }
}

impl From<StorageError> for Fatal {
    fn from(error: StorageError) -> Self {
        Self::Storage(error.to_string())
    }
}
