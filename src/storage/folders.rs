//! The folders that a repair makes beside `chain`, and the evidence that it keeps.
//!
//! Each step is one rename, and which folders exist tells a start how far a repair had come.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use super::{CHAIN_DIR, JOURNAL_FILE, Result, StorageError, journal, rename, replace, sync_parent};
use crate::chain::Height;

/// The sound copy that is being made, while the node runs on the damaged chain.
pub(super) const COPY_DIR: &str = "chain.new";
/// A chain that the node could not run on. It takes from there the blocks that are still sound.
pub(super) const SALVAGE_DIR: &str = "chain.damaged";
/// Evidence, which only an operator deletes.
pub(super) const KEPT_DIR: &str = "damaged";
/// In a chain's folder, which it therefore follows: what was found there.
pub(super) const NOTE_FILE: &str = "DAMAGE";
/// The most folders of evidence that a status names.
const LISTED: usize = 100;

/// The names in a folder, and none if it cannot be read.
pub(super) fn listing(folder: &Path) -> BTreeSet<OsString> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name()).collect()
}

/// A new volume counts as empty, whatever its file system has put there.
pub(crate) fn is_empty(folder: &Path) -> bool {
    listing(folder).iter().all(|name| name == "lost+found")
}

/// `None` if a file went meanwhile, as a running node's do. What was read may then be incomplete.
pub(super) fn while_unchanged<T>(folder: &Path, read: impl FnOnce() -> T) -> Option<T> {
    let before = listing(folder);
    let result = read();
    before.is_subset(&listing(folder)).then_some(result)
}

fn files(folder: &Path) -> impl Iterator<Item = (PathBuf, u64)> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((entry.path(), metadata.len()))
    })
}

fn is_table(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "sst")
}

pub(super) fn size(folder: &Path) -> u64 {
    files(folder).map(|(_, bytes)| bytes).sum()
}

/// False for a database that is missing, or whose creation a crash cut short.
pub(super) fn holds_data(chain: &Path) -> bool {
    let is_log = |path: &Path| path.extension().is_some_and(|extension| extension == "log");
    files(chain).any(|(path, bytes)| is_table(&path) || (is_log(&path) && bytes > 0))
}

pub(super) fn remove_folder(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(StorageError::at(folder, error))
        }
        _ => Ok(()),
    }
}

/// The names of the folders of evidence, oldest first.
pub(super) fn kept(data: &Path) -> Vec<String> {
    let names = listing(&data.join(KEPT_DIR));
    let skipped = names.len().saturating_sub(LISTED);
    let names = names.iter().skip(skipped);
    names.map(|name| name.to_string_lossy().into()).collect()
}

/// Whether there is evidence from when this was the node's last block.
pub(super) fn is_kept_for(data: &Path, committed: Height) -> bool {
    let suffix = format!("-block-{committed}");
    kept(data).iter().any(|name| name.ends_with(&suffix))
}

/// A name for a new folder of evidence, from the time and the node's last block.
fn evidence_path(data: &Path, committed: Height) -> Result<PathBuf> {
    let parent = data.join(KEPT_DIR);
    fs::create_dir_all(&parent)
        .and_then(|()| sync_parent(&parent))
        .map_err(|error| StorageError::at(&parent, error))?;
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ");
    Ok(parent.join(format!("{time}-block-{committed}")))
}

/// Moves a whole chain to the evidence.
pub(super) fn keep(data: &Path, name: &str, committed: Height) -> Result<PathBuf> {
    let to = evidence_path(data, committed)?;
    rename(&data.join(name), &to).map(|()| to)
}

/// Makes a folder of evidence that so far holds only the cause.
pub(super) fn keep_note(data: &Path, cause: &str, committed: Height) -> Result<PathBuf> {
    let to = evidence_path(data, committed)?;
    fs::create_dir(&to)
        .and_then(|()| sync_parent(&to))
        .map_err(|error| StorageError::at(&to, error))?;
    replace(&to.join(NOTE_FILE), format!("{cause}\n").as_bytes()).map(|_| to)
}

/// Keeps the chain's files as they are, before an opening deletes what it cannot read. Tables never
/// change, so a second name will do for them.
pub(super) fn keep_files(data: &Path, cause: &str, committed: Height) -> Result<PathBuf> {
    let folder = keep_note(data, cause, committed)?;
    for (from, _) in files(&data.join(CHAIN_DIR)) {
        let to = folder.join(from.file_name().unwrap_or_default());
        let copy = || fs::copy(&from, &to).and_then(|_| File::open(&to)?.sync_all());
        let link = || fs::hard_link(&from, &to);
        // Each serves where the other cannot: across volumes, or over a bad sector.
        let result = if is_table(&from) {
            link().or_else(|_| copy())
        } else {
            copy().or_else(|_| fs::remove_file(&to).and_then(|()| link()))
        };
        if let Err(error) = result {
            let _ = fs::remove_dir_all(&folder);
            let cause = format!("cannot keep this damaged file as evidence: {error}");
            return Err(StorageError::at(&from, cause));
        }
    }
    sync_parent(&folder.join(NOTE_FILE)).map_err(|error| StorageError::at(&folder, error))?;
    Ok(folder)
}

/// Keeps a copy of the journal if it is damaged.
pub(super) fn keep_journal(data: &Path, committed: Height) -> Result<Option<PathBuf>> {
    let path = data.join(JOURNAL_FILE);
    let Err(offset) = journal::peek(&path) else {
        return Ok(None);
    };
    let cause = format!("the vote journal is damaged at byte {offset}");
    let folder = keep_note(data, &cause, committed)?;
    fs::copy(&path, folder.join(JOURNAL_FILE)).map_err(|error| StorageError::at(&path, error))?;
    Ok(Some(folder))
}

/// Takes the chain out of use. If an earlier one is still being salvaged, that holds more.
pub(super) fn set_aside(data: &Path, committed: Height) -> Result<()> {
    remove_folder(&data.join(COPY_DIR))?;
    if data.join(SALVAGE_DIR).exists() {
        return keep(data, CHAIN_DIR, committed).map(drop);
    }
    rename(&data.join(CHAIN_DIR), &data.join(SALVAGE_DIR))
}

/// The second half of an exchange of the chain for its copy, which a crash may have left undone.
pub(super) fn adopt_copy(data: &Path) -> Result<()> {
    let (copy, chain) = (data.join(COPY_DIR), data.join(CHAIN_DIR));
    if copy.exists() && !chain.exists() {
        return rename(&copy, &chain);
    }
    Ok(())
}
