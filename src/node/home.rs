//! A node's home folder: what is where, and the lock that keeps a second process out.

use std::{
    fs::{File, TryLockError},
    path::{Path, PathBuf},
};

use super::{Config, config};
use crate::{
    chain::Genesis,
    crypto::Key,
    files::{self, FileError},
    keys,
};

pub(crate) const CONFIG: &str = "config.toml";
pub(crate) const KEY: &str = "node.key";
pub(crate) const GENESIS: &str = "genesis.json";
pub(crate) const CARD: &str = "member.json";
pub(crate) const DATA: &str = "data";

/// A home that no other process can open while this value lives.
pub(crate) struct Home {
    pub dir: PathBuf,
    pub config: Config,
    pub genesis: Genesis,
    pub key: Key,
    _lock: File,
}

impl Home {
    /// Writes nothing, so a home that is refused for any reason stays as it was.
    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        expect_any(dir, &[CONFIG, KEY])?;
        let lock = lock(
            dir,
            "stop that node first, since one key must never run twice",
        )?;
        Ok(Self {
            dir: dir.into(),
            config: Config::read(&dir.join(CONFIG))?,
            genesis: read_genesis(dir)?,
            key: read_key(dir)?,
            _lock: lock,
        })
    }

    pub fn data(&self) -> PathBuf {
        self.dir.join(DATA)
    }
}

/// Locks the folder itself: there is no file to go stale, and the lock ends with the process.
pub(crate) fn lock(dir: &Path, advice: &str) -> Result<File, FileError> {
    let folder = File::open(dir)
        .map_err(|error| FileError::new(dir, format_args!("cannot open it: {error}")))?;
    match folder.try_lock() {
        Ok(()) => Ok(folder),
        Err(TryLockError::WouldBlock) => Err(FileError::new(
            dir,
            format_args!("the folder is in use by another process; {advice}"),
        )),
        Err(TryLockError::Error(error)) => {
            Err(FileError::new(dir, format_args!("cannot lock it: {error}")))
        }
    }
}

/// A file that cannot be looked at is not missing; reading it will name the cause.
fn is_missing(path: &Path) -> bool {
    matches!(path.try_exists(), Ok(false))
}

fn expect_any(dir: &Path, files: &[&str]) -> Result<(), FileError> {
    if files.iter().all(|name| is_missing(&dir.join(name))) {
        // As 'cp -a' leaves it when the target exists.
        let mut inside = dir.read_dir().into_iter().flatten().flatten();
        let nested = inside.find(|entry| entry.path().join(KEY).exists());
        let hint = nested.map_or(String::new(), |entry| {
            format!(", but {} is one", entry.path().display())
        });
        return Err(FileError::new(
            dir,
            format_args!(
                "it is not a node's home{hint}; check --home, or make one with 'quorate init'"
            ),
        ));
    }
    Ok(())
}

/// The home's genesis, without the lock.
pub(crate) fn read_genesis(dir: &Path) -> Result<Genesis, FileError> {
    expect_any(dir, &[CONFIG, KEY, GENESIS])?;
    let path = dir.join(GENESIS);
    if is_missing(&path) {
        return Err(FileError::new(
            &path,
            "it is missing; copy the network's genesis file there",
        ));
    }
    read_dialable_genesis(&path)
}

/// A genesis file whose network addresses, which only a node needs, are well formed too.
pub(crate) fn read_dialable_genesis(path: &Path) -> Result<Genesis, FileError> {
    let genesis = files::read_genesis(path)?;
    for (index, card) in genesis.file().validators.iter().enumerate() {
        config::check_hint(card)
            .map_err(|cause| FileError::new(path, format_args!("validators[{index}].{cause}")))?;
    }
    Ok(genesis)
}

/// The home's data folder, for those that only read it.
pub(crate) fn existing_data(dir: &Path) -> Result<PathBuf, FileError> {
    let data = dir.join(DATA);
    if is_missing(&data) {
        return Err(FileError::new(
            dir,
            "it has no data folder, and so no chain; check --home",
        ));
    }
    Ok(data)
}

/// Where the key of a home with this config.toml is.
pub(crate) fn key_place(dir: &Path, config: &Path) -> anyhow::Result<PathBuf> {
    let named = if is_missing(config) {
        None
    } else {
        Config::read(config)?.key
    };
    let place = named.unwrap_or(KEY.into());
    Ok(match keys::uri_in(&place)? {
        Some(_) => place,
        None => dir.join(place),
    })
}

/// The home's key, without the lock.
pub(crate) fn read_key(dir: &Path) -> anyhow::Result<Key> {
    expect_any(dir, &[CONFIG, KEY, GENESIS])?;
    let place = key_place(dir, &dir.join(CONFIG))?;
    if keys::uri_in(&place)?.is_none() && is_missing(&place) {
        let advice = "it is missing; put your copy of the node's key there, or make a new home with \
                      'quorate init' and have the members replace the key";
        return Err(FileError::new(&place, advice).into());
    }
    keys::open(&place)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_has_one_holder_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let held = lock(folder.path(), "wait").unwrap();
        assert!(
            lock(folder.path(), "wait")
                .unwrap_err()
                .to_string()
                .contains("in use")
        );
        held.unlock().unwrap();
        lock(folder.path(), "wait").unwrap();
    }
}
