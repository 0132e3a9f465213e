//! The data folder: `format`, the vote `journal`, and the `chain` in RocksDB.
//!
//! Blocks are synced as they commit. State and indexes follow in large sorted runs, with the blocks
//! as their log: a start replays the blocks after the last run.

// A new operation, change or kind of entry must not compile until every match has considered it.
#![warn(
    clippy::wildcard_enum_match_arm,
    clippy::match_wildcard_for_single_variants
)]

mod archive;
mod blocks;
mod chain;
mod database;
mod error;
mod index;
mod journal;
mod store;
#[cfg(test)]
mod tests;
mod write_back;

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

pub(crate) use archive::{Archive, backup};
pub(crate) use blocks::Stored;
pub(crate) use chain::Chain;
use error::Result;
pub(crate) use error::StorageError;
pub(crate) use index::{Located, Position};
#[cfg(fuzzing)]
pub(crate) use journal::fuzz_journal;
pub(crate) use store::{Opened, Store};

use crate::crypto::PublicKey;

/// Covers everything in the folder.
const FORMAT: u32 = 1;
const FORMAT_FILE: &str = "format";
const JOURNAL_FILE: &str = "journal";
pub(crate) const CHAIN_DIR: &str = "chain";

/// Makes a data folder whose journal says that the key has signed nothing. Only for a new key.
pub(crate) fn create(data: &Path, key: PublicKey) -> Result<()> {
    prepare(data)?;
    journal::Journal::create(&data.join(JOURNAL_FILE), key)
}

/// Deletes the journal, which may be older than what its key has signed.
pub(crate) fn discard_journal(data: &Path) -> Result<()> {
    prepare(data)?;
    let path = data.join(JOURNAL_FILE);
    match fs::remove_file(&path).and_then(|()| sync_parent(&path)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(StorageError::at(&path, error))
        }
        _ => Ok(()),
    }
}

/// Checks the folder's format, or makes the folder if it holds no data.
fn prepare(data: &Path) -> Result<()> {
    if [FORMAT_FILE, JOURNAL_FILE, CHAIN_DIR]
        .iter()
        .any(|name| data.join(name).exists())
    {
        return check_format(data);
    }
    write_format(data)
}

fn write_format(data: &Path) -> Result<()> {
    fs::create_dir_all(data)
        .and_then(|()| sync_parent(data))
        .map_err(|e| StorageError::at(data, e))?;
    replace(&data.join(FORMAT_FILE), format!("{FORMAT}\n").as_bytes()).map(drop)
}

fn check_format(data: &Path) -> Result<()> {
    let path = data.join(FORMAT_FILE);
    let text = fs::read_to_string(&path).map_err(|error| StorageError::at(&path, error))?;
    match text.trim().parse() {
        Ok(FORMAT) => Ok(()),
        Ok(newer) if newer > FORMAT => Err(StorageError::at(
            data,
            format!("its format is {newer}, newer than this version's {FORMAT}: upgrade quorate"),
        )),
        _ => Err(StorageError::at(&path, "it does not hold a format number")),
    }
}

/// Gives a file new content, all or nothing, and durably.
fn replace(path: &Path, bytes: &[u8]) -> Result<File> {
    let write = || {
        let draft = path.with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        sync_parent(path).map(|()| file)
    };
    write().map_err(|error: io::Error| StorageError::at(path, error))
}

fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty());
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}

fn decode<T: serde::de::DeserializeOwned>(what: impl Display, bytes: &[u8]) -> Result<T> {
    crate::encoding::decode(bytes)
        .map_err(|error| StorageError::damaged(format!("{what}: {error}")))
}
