//! Remembers the files that something was made from, to notice when they change.

use std::path::{Path, PathBuf};

use crate::files::{self, FileError};

pub(super) struct Sources {
    home: PathBuf,
    read: Vec<(PathBuf, Option<String>)>,
}

impl Sources {
    pub fn new(home: &Path) -> Self {
        Self {
            home: home.into(),
            read: Vec::new(),
        }
    }

    pub fn path(&self, file: &Path) -> PathBuf {
        self.home.join(file)
    }

    pub fn read(&mut self, file: &Path) -> Result<String, FileError> {
        let text = files::read_text(&self.path(file), files::SMALL);
        self.read
            .push((self.path(file), text.as_ref().ok().cloned()));
        text
    }

    /// If any file differs from what was read, it says so and forgets them all.
    pub fn take_change(&mut self) -> bool {
        let differs =
            |(path, old): &(PathBuf, _)| files::read_text(path, files::SMALL).ok() != *old;
        let has_changed = self.read.iter().any(differs);
        if has_changed {
            self.read.clear();
        }
        has_changed
    }
}
