//! Reads a data folder without changing it, beside a running node if need be: for audits and
//! backups.

use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{
    CHAIN_DIR, Result, StorageError, Stored,
    database::{Database, Family},
};
use crate::chain::Height;

/// A running node may delete a file or a log between two reads of one opening.
const ATTEMPTS: usize = 10;
/// Above every key.
const END: &[u8] = &[0xff];

/// The chain as it was when opened.
pub(crate) struct Archive {
    /// `None` for a node that has never run.
    database: Option<Database>,
    height: Height,
}

impl Archive {
    pub fn open(data: &Path) -> Result<Self> {
        super::check_format(data)?;
        let path = data.join(CHAIN_DIR);
        if !path.exists() {
            return Ok(Self {
                database: None,
                height: Height(0),
            });
        }
        // Every file stays open. Where the limit cannot rise, opening says if it is too low.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: maximum,
                maximum,
            },
        );
        let listing = || {
            let names = path
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.file_name());
            names.collect::<std::collections::BTreeSet<_>>()
        };
        for _ in 0..ATTEMPTS {
            let before = listing();
            let opened = Database::open_to_read(&path);
            if before.is_subset(&listing()) {
                let database = opened?;
                return Ok(Self {
                    height: database.height()?,
                    database: Some(database),
                });
            }
        }
        Err(StorageError::at(
            &path,
            "its files keep changing; try again when the node is less busy",
        ))
    }

    pub fn height(&self) -> Height {
        self.height
    }

    pub fn block(&self, height: Height) -> Result<Option<Stored>> {
        self.database
            .as_ref()
            .map_or(Ok(None), |database| database.stored(height))
    }
}

/// Copies everything but the journal to a new data folder, checking every checksum on the way.
pub(crate) fn backup(data: &Path, to: &Path) -> Result<Height> {
    let archive = Archive::open(data)?;
    if to
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_some())
    {
        return Err(StorageError::at(to, "it is not empty"));
    }
    if let Some(source) = &archive.database {
        std::fs::create_dir_all(to).map_err(|error| StorageError::at(to, error))?;
        let copy = Database::open(&to.join(CHAIN_DIR))?;
        for family in Family::ALL {
            let mut count = 0;
            copy.write_run(family, |run| {
                source.scan(family, (&[], END), |key, value| {
                    count += 1;
                    run.put(key, value).map(|()| true)
                })
            })?;
            let is_complete = match family {
                Family::Metadata => true,
                Family::Headers => count == archive.height.0,
                Family::Bodies => count == 2 * archive.height.0,
                Family::Derived => source
                    .written_back()?
                    .is_none_or(|written| written <= archive.height),
            };
            if !is_complete {
                return Err(StorageError::damaged("a block is missing"));
            }
        }
    }
    // Last, so that a copy that was cut short is never taken for a data folder.
    super::write_format(to).map(|()| archive.height)
}
