//! How far the node had committed, kept apart from the chain so that lost blocks are missed.
//!
//! The file `committed` is one line: its version, a height and a checksum. It is written after each
//! commit and not synced, so a power cut may leave it behind the chain, but never ahead. The
//! journal is synced, and makes up for that.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use super::{Result, StorageError, replace};
use crate::{chain::Height, consensus::VoteRecord};

pub(super) const FILE: &str = "committed";
const VERSION: u32 = 1;
/// A read that overlaps a write may see parts of two lines.
const READS: usize = 3;

/// Always of one length, so that each overwrites the last.
fn line(height: Height) -> String {
    let content = format!("{VERSION} {:020}", height.0);
    format!("{content} {:08x}\n", crc32fast::hash(content.as_bytes()))
}

/// The highest block that this folder is known to have held. A release that wrote no such file, or
/// damage to it, leaves the journal's word.
pub(super) fn known_height(data: &Path, journal: Option<&VoteRecord>) -> Height {
    let read = || {
        let text = fs::read_to_string(data.join(FILE)).ok()?;
        let height = text.split(' ').nth(1)?.parse().ok()?;
        (text == line(height)).then_some(height)
    };
    let recorded = (0..READS).find_map(|_| read());
    // A node signs at a height only once it has the block below. A recovery names a height to come.
    let signed = journal.filter(|vote_state| !vote_state.is_recovering());
    let below_signed = signed.map(|vote_state| vote_state.height().previous());
    recorded
        .unwrap_or_default()
        .max(below_signed.unwrap_or_default())
}

pub(super) struct CommittedFile {
    path: PathBuf,
    file: File,
    height: Height,
}

impl CommittedFile {
    /// Returns once it is synced.
    pub fn create(data: &Path, height: Height) -> Result<Self> {
        let path = data.join(FILE);
        let file = replace(&path, line(height).as_bytes())?;
        Ok(Self { path, file, height })
    }

    /// For a block that is synced. It never goes down while lost blocks are fetched again.
    pub fn raise(&mut self, height: Height) -> Result<()> {
        if height <= self.height {
            return Ok(());
        }
        self.height = height;
        self.file
            .write_all_at(line(height).as_bytes(), 0)
            .map_err(|error| StorageError::at(&self.path, error))
    }
}

/// Says which blocks are gone from a chain that ends at `height`.
pub(super) fn describe_loss(height: Height, committed: Height) -> String {
    if height.next() == committed {
        return format!("block {committed}, which this node had committed, is missing");
    }
    let first = height.next();
    format!("blocks {first} to {committed}, which this node had committed, are missing")
}
