//! The data folder: `format`, the vote `journal`, and the `chain` in RocksDB.
//!
//! Blocks are synced as they commit. State and indexes follow in large sorted runs, with the blocks
//! as their log: a start replays the blocks after the last run.
//!
//! A damaged chain is never patched. Its blocks are executed again into a new one, and the old one
//! is kept as evidence. The journal is not touched, and it alone decides what the node may sign.

// A new operation, change or kind of entry must not compile until every match has considered it.
#![warn(
    clippy::wildcard_enum_match_arm,
    clippy::match_wildcard_for_single_variants
)]

mod appender;
mod archive;
mod blocks;
mod chain;
mod committed;
mod database;
mod error;
mod folders;
mod health;
mod index;
mod journal;
mod opening;
mod repair;
mod scrub;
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

pub(crate) use archive::{Archive, backup, restore};
pub(crate) use blocks::Stored;
pub(crate) use chain::Chain;
pub(crate) use database::FEW_FILES;
use error::Result;
pub(crate) use error::StorageError;
pub(crate) use folders::is_empty;
pub(crate) use index::{Located, Position};
#[cfg(fuzzing)]
pub(crate) use journal::fuzz_journal;
pub(crate) use repair::Repair;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub(crate) use store::{Limits, Opened, Store};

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
    folders::keep_journal(data, committed::known_height(data, None))?;
    remove(&data.join(JOURNAL_FILE))
}

/// Raises the soft limit of open files as far as it goes, and returns it.
pub(crate) fn raise_open_files() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: maximum,
        maximum,
    };
    let limit = setrlimit(Resource::Nofile, raised).map_or(current, |()| maximum);
    limit.map_or(usize::MAX, |limit| limit as usize)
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
    let text = match fs::read(&path) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        Err(error) => return Err(StorageError::at(&path, error)),
    };
    match text.trim().parse() {
        Ok(FORMAT) => Ok(()),
        Ok(newer) if newer > FORMAT => Err(StorageError::at(
            data,
            format!("its format is {newer}, newer than this version's {FORMAT}: upgrade quorate"),
        )),
        _ => Err(StorageError::at(
            &path,
            format!(
                "it is missing, or does not hold a format number; unless a later release has used \
                 this folder, write {FORMAT} into it"
            ),
        )),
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

/// Durably deletes a file, if there is one.
fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path).and_then(|()| sync_parent(path)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(StorageError::at(path, error)),
        _ => Ok(()),
    }
}

/// Durably moves a file or a folder.
fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to)
        .and_then(|()| sync_parent(to))
        .and_then(|()| sync_parent(from))
        .map_err(|error| {
            StorageError::at(from, format!("cannot move it to {}: {error}", to.display()))
        })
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
