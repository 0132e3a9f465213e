//! Reads every file of a running node's chain, slowly, so that damage is found before it is needed.
//!
//! It opens the database again for itself. The node's own view would answer from its caches, and
//! from files that it holds open and that have since been cut short or deleted.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    FEW_FILES, Result, StorageError,
    blocks::check_key,
    committed::describe_loss,
    database::{Checks, Database, END, Family},
    folders::{size, while_unchanged},
};
use crate::chain::Height;

const BYTES_PER_S: f64 = (8 << 20) as f64;
const SLICE_BYTES: usize = 256 << 10;
/// After a pass it rests this many times as long as the reading takes, within these bounds.
const REST_FACTOR: u32 = 20;
const LEAST_REST: Duration = Duration::from_secs(15);
const LONGEST_REST: Duration = Duration::from_secs(24 * 3_600);
/// A compaction or a write can spoil one reading. Damage counts once so many in a row have met it.
const CONFIRMATIONS: u32 = 3;
const RETRY: Duration = Duration::from_millis(300);

/// Where a pass through one database stands.
#[derive(Default)]
pub(super) struct Cursor {
    /// An index into [`Family::ALL`].
    family: usize,
    key: Vec<u8>,
    /// The entries of that family before the key.
    count: u64,
}

impl Cursor {
    pub fn is_at_end(&self) -> bool {
        self.family == Family::ALL.len()
    }

    /// Reads on, and returns how many bytes. Reading an entry checks every checksum on the way to
    /// it. A block that is gone without a trace shows as a gap in the keys.
    pub fn read_slice(&mut self, database: &Database) -> Result<usize> {
        let (family, from) = (Family::ALL[self.family], self.key.clone());
        let mut bytes = 0;
        database.scan(family, (&from, END), |key, value| {
            check_key(family, self.count, key)?;
            self.count += 1;
            self.key.clear();
            self.key.extend(key.iter().chain(&[0]));
            bytes += key.len() + value.len();
            Ok(bytes < SLICE_BYTES)
        })?;
        if bytes < SLICE_BYTES {
            *self = Self {
                family: self.family + 1,
                ..Self::default()
            };
        }
        Ok(bytes)
    }
}

pub(super) enum Scrubbed {
    /// Nothing more is due for this long.
    Pause(Duration),
    /// A pass has ended, and the next is due after so long.
    Finished(Duration),
    Damage(String),
}

pub(super) struct Scrubber {
    path: PathBuf,
    tables: Option<Database>,
    cursor: Cursor,
    failures: u32,
}

impl Scrubber {
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.into(),
            tables: None,
            cursor: Cursor::default(),
            failures: 0,
        }
    }

    /// `height` is that of a block which was stored before this call.
    pub fn step(&mut self, height: Height) -> Scrubbed {
        let (path, is_last) = (self.path.clone(), self.cursor.is_at_end());
        let result = match self.tables.take() {
            _ if is_last => while_unchanged(&path, || check_log(&path, height)),
            // This view is old, and may name files that a compaction has rightly deleted.
            Some(tables) => self.read_slice(tables).ok().map(Ok),
            None => while_unchanged(&path, || self.read_slice(Database::open_tables(&path)?)),
        };
        match result {
            Some(Err(StorageError::Damaged(cause))) => {
                self.failures += 1;
                if self.failures >= CONFIRMATIONS {
                    return Scrubbed::Damage(cause);
                }
                Scrubbed::Pause(RETRY)
            }
            // A log that goes while it is read has become tables, which the next pass reads.
            _ if is_last => {
                *self = Self::new(&path);
                let rest = reading_time(size(&path)).saturating_mul(REST_FACTOR);
                Scrubbed::Finished(rest.clamp(LEAST_REST, LONGEST_REST))
            }
            Some(Ok(bytes)) => {
                self.failures = 0;
                Scrubbed::Pause(reading_time(bytes as u64))
            }
            Some(Err(error)) => {
                tracing::warn!("cannot check the stored chain: {error}");
                Scrubbed::Pause(LEAST_REST)
            }
            None => Scrubbed::Pause(RETRY),
        }
    }

    fn read_slice(&mut self, tables: Database) -> Result<usize> {
        let bytes = self.cursor.read_slice(&tables)?;
        self.tables = Some(tables);
        Ok(bytes)
    }
}

fn reading_time(bytes: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / BYTES_PER_S)
}

/// Reads the log as the next start would.
fn check_log(path: &Path, committed: Height) -> Result<usize> {
    let height =
        Database::open_to_read(path, Some(FEW_FILES), Checks::Strict)?.unbroken_height()?;
    if height < committed {
        return Err(StorageError::damaged(describe_loss(height, committed)));
    }
    Ok(0)
}
