//! Reads a data folder without changing it, beside a running node if need be: for audits, backups
//! and restores.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::{
    CHAIN_DIR, FEW_FILES, FORMAT_FILE, JOURNAL_FILE, Result, StorageError, Stored,
    committed::{self, CommittedFile, describe_loss},
    database::{Checks, Database, END, Family},
    error::or_damage,
    folders::{self, COPY_DIR, KEPT_DIR, SALVAGE_DIR},
    journal, rename,
    scrub::Cursor,
};
use crate::chain::Height;

/// A running node may delete a file or a log between two reads of one opening.
const ATTEMPTS: usize = 10;

/// The chain as it was when opened.
pub(crate) struct Archive {
    data: PathBuf,
    /// `None` for a node that has never run.
    database: Option<Database>,
    height: Height,
    /// The highest block that the node is known to have committed.
    committed: Height,
    /// Why the log ends early, if it does.
    bad_log: Option<String>,
}

/// A database, its height, and what is wrong with its log.
type View = (Option<Database>, Height, Option<String>);

fn view(path: &Path) -> Result<View> {
    if !folders::holds_data(path) {
        return Ok((None, Height(0), None));
    }
    let open = |checks| Database::open_to_read(path, None, checks);
    let (database, bad_log) = match or_damage(open(Checks::Strict))? {
        Ok(database) => (database, None),
        Err(cause) => (open(Checks::Usual)?, Some(cause)),
    };
    let height = database.height()?;
    Ok((Some(database), height, bad_log))
}

fn known_height(data: &Path) -> Height {
    let vote_state = journal::peek(&data.join(JOURNAL_FILE)).unwrap_or(None);
    committed::known_height(data, vote_state.as_ref())
}

impl Archive {
    pub fn open(data: &Path) -> Result<Self> {
        super::check_format(data)?;
        // Every file stays open. Where the limit cannot rise, opening says if it is too low.
        super::raise_open_files();
        // These show what has been lost, so one that cannot be read must not pass for absent.
        for path in [JOURNAL_FILE, committed::FILE].map(|name| data.join(name)) {
            if let Err(error) = fs::read(&path)
                && error.kind() != io::ErrorKind::NotFound
            {
                return Err(StorageError::at(&path, error));
            }
        }
        // First, since a running node goes on committing.
        let committed = known_height(data);
        let path = data.join(CHAIN_DIR);
        if let Err(error) = path.read_dir()
            && path.exists()
        {
            return Err(StorageError::at(&path, error));
        }
        let attempt = |_| folders::while_unchanged(&path, || view(&path));
        let changing = "its files keep changing; try again when the node is less busy";
        let (database, height, bad_log) = (0..ATTEMPTS)
            .find_map(attempt)
            .ok_or_else(|| StorageError::at(&path, changing))??;
        let written_back = match &database {
            Some(database) => database.written_back().unwrap_or(None),
            None => None,
        };
        Ok(Self {
            data: data.into(),
            database,
            height,
            committed: committed.max(written_back.unwrap_or_default()),
            bad_log,
        })
    }

    pub fn height(&self) -> Height {
        self.height
    }

    pub fn block(&self, height: Height) -> Result<Option<Stored>> {
        self.database
            .as_ref()
            .map_or(Ok(None), |database| database.stored(height))
    }

    /// Fails if the chain ends before the last block that the node committed, or may do so.
    pub fn check_end(&self) -> Result<()> {
        let lost = || describe_loss(self.height, self.committed);
        let cause = match &self.bad_log {
            Some(cause) if self.height < self.committed => format!("{} (its log: {cause})", lost()),
            Some(cause) => format!("its log is unreadable after block {}: {cause}", self.height),
            None if self.height < self.committed => lost(),
            None if self.data.join(SALVAGE_DIR).exists() => "it is being built again".into(),
            None => return Ok(()),
        };
        Err(StorageError::Damaged(cause))
    }

    /// Reads every checksum of every table, the state's and the indexes' too, and of the journal.
    pub fn check_files(&self) -> Result<()> {
        let mut cursor = Cursor::default();
        while let Some(database) = &self.database
            && !cursor.is_at_end()
        {
            cursor.read_slice(database)?;
        }
        let path = self.data.join(JOURNAL_FILE);
        let peeked = journal::peek(&path).map(drop);
        peeked.map_err(|offset| journal::damaged(&path, offset))
    }
}

/// Copies everything but the journal to a new data folder, checking every checksum on the way.
pub(crate) fn backup(data: &Path, to: &Path) -> Result<Height> {
    let archive = Archive::open(data)?;
    archive.check_end()?;
    if !folders::is_empty(to) {
        return Err(StorageError::at(to, "it is not empty"));
    }
    std::fs::create_dir_all(to).map_err(|error| StorageError::at(to, error))?;
    if let Some(source) = &archive.database {
        let copy = Database::open(&to.join(CHAIN_DIR), FEW_FILES, Checks::Usual)?;
        for family in Family::ALL {
            let mut count = 0;
            copy.write_run(family, |run| {
                source.scan(family, (&[], END), |key, value| {
                    count += 1;
                    run.put(key, value).map(|()| true)
                })
            })?;
            let is_complete = match family {
                Family::Metadata | Family::Derived => true,
                Family::Headers => count == archive.height.0,
                Family::Bodies => count == 2 * archive.height.0,
            };
            if !is_complete {
                return Err(StorageError::damaged("a block is missing"));
            }
        }
    }
    CommittedFile::create(to, archive.height)?;
    // Last, so that a copy that was cut short is never taken for a data folder.
    super::write_format(to).map(|()| archive.height)
}

/// What a restore has put out of use.
pub(crate) struct Replaced {
    /// Where the old chain went, if there was one.
    pub chain: Option<PathBuf>,
    /// The highest block that it is known to have held.
    pub height: Height,
    /// What may have been made beside the chain, by the user that restores.
    pub written: [PathBuf; 3],
}

/// Puts the chain of `staged`, which [`backup`] has written on the same volume, in the place of a
/// stopped node's.
pub(crate) fn restore(staged: &Path, data: &Path) -> Result<Replaced> {
    let (height, restored) = (known_height(data), known_height(staged));
    // Nothing shows whether a journal found here is the latest, so none is trusted.
    super::discard_journal(data)?;
    folders::adopt_copy(data)?;
    folders::remove_folder(&data.join(COPY_DIR))?;
    if data.join(SALVAGE_DIR).exists() {
        folders::keep(data, SALVAGE_DIR, height)?;
    }
    let (chain, now_ms) = (
        data.join(CHAIN_DIR),
        jiff::Timestamp::now().as_millisecond(),
    );
    let aside = chain
        .exists()
        .then(|| data.join(format!("{CHAIN_DIR}.replaced-{now_ms}")));
    if let Some(aside) = &aside {
        rename(&chain, aside)?;
    }
    // A node that never ran has no chain to back up.
    if staged.join(CHAIN_DIR).exists() {
        rename(&staged.join(CHAIN_DIR), &chain)?;
    }
    CommittedFile::create(data, restored)?;
    Ok(Replaced {
        chain: aside,
        height,
        written: [FORMAT_FILE, committed::FILE, KEPT_DIR].map(|name| data.join(name)),
    })
}
