//! RocksDB: its column families, their settings, and the writing of sorted runs.

use std::path::{Path, PathBuf};

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, ColumnFamily, ColumnFamilyDescriptor, DB,
    DBCompactionStyle, DBCompressionType, DBPinnableSlice, DBRecoveryMode,
    IngestExternalFileOptions, LogLevel, Options, ReadOptions, SstFileWriter, WriteBatch,
    WriteOptions,
};

use super::{Result, StorageError};

const BLOCK_CACHE_BYTES: usize = 32 << 20;
const MEMTABLE_BYTES: usize = 16 << 20;
/// One flush and three compactions, so that a long compaction leaves room for short ones.
const BACKGROUND_JOBS: i32 = 4;
/// So many files never gather in level 0.
const NEVER: i32 = 1 << 24;

/// RocksDB's least limit of open files, which is enough for reading in order.
pub(crate) const FEW_FILES: usize = 20;
/// Above every key.
pub(super) const END: &[u8] = &[0xff];

/// What an opening does about damage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Checks {
    /// Fails on any that it meets. A log may only be cut short, as by a crash.
    Strict,
    /// Ends the log at its first bad record, and then deletes it if it may write.
    Usual,
    /// Passes over bad records and files, and writes on after a compaction has met one. A read of
    /// something bad still fails.
    Lenient,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    /// The chain id, and evidence.
    Metadata,
    /// These two only ever grow at the end, so compaction moves their files without rewriting them.
    Headers,
    Bodies,
    /// State and indexes, written only in sorted runs.
    Derived,
}

impl Family {
    pub const ALL: [Self; 4] = [Self::Metadata, Self::Headers, Self::Bodies, Self::Derived];

    fn name(self) -> &'static str {
        match self {
            Self::Metadata => "default",
            Self::Headers => "headers",
            Self::Bodies => "bodies",
            Self::Derived => "derived",
        }
    }

    fn options(self, cache: Option<&Cache>) -> Options {
        let mut table = BlockBasedOptions::default();
        if let Some(cache) = cache {
            table.set_block_cache(cache);
        }
        // So that memory does not grow with the chain.
        table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        table.set_cache_index_and_filter_blocks(true);
        let mut options = Options::default();
        options.set_block_based_table_factory(&table);
        options.set_write_buffer_size(MEMTABLE_BYTES);
        // Most bytes are hashes, keys and signatures.
        options.set_compression_type(DBCompressionType::None);
        // A family whose compactions lag would slow and then stop the writes to all of them.
        options.set_level_zero_slowdown_writes_trigger(NEVER);
        options.set_level_zero_stop_writes_trigger(NEVER);
        options.set_soft_pending_compaction_bytes_limit(0);
        options.set_hard_pending_compaction_bytes_limit(0);
        if self == Self::Derived {
            options.set_compaction_style(DBCompactionStyle::Universal);
            options.set_level_zero_file_num_compaction_trigger(8);
        }
        options
    }
}

pub(super) struct Database(DB);

impl Database {
    pub fn open(path: &Path, open_files: usize, checks: Checks) -> Result<Self> {
        let (mut options, families) = Self::options(Some(open_files), checks);
        options.create_if_missing(true);
        options.create_missing_column_families(true);
        Ok(Self(DB::open_cf_descriptors(&options, path, families)?))
    }

    /// A fixed view, which changes nothing. With no limit it holds every file open, and so outlasts
    /// a running node's compactions.
    pub fn open_to_read(path: &Path, open_files: Option<usize>, checks: Checks) -> Result<Self> {
        let (options, families) = Self::options(open_files, checks);
        Ok(Self(DB::open_cf_descriptors_read_only(
            &options, path, families, false,
        )?))
    }

    /// A view of the table files alone, which keeps no log in memory.
    pub fn open_tables(path: &Path) -> Result<Self> {
        let (mut options, families) = Self::options(Some(FEW_FILES), Checks::Usual);
        // A folder that holds no log.
        options.set_wal_dir(path.join(".."));
        Ok(Self(DB::open_cf_descriptors_read_only(
            &options, path, families, false,
        )?))
    }

    fn options(
        open_files: Option<usize>,
        checks: Checks,
    ) -> (Options, [ColumnFamilyDescriptor; 4]) {
        let mut options = Options::default();
        options.set_max_open_files(open_files.map_or(-1, |count| count as i32));
        // Each shard rounds its share of the limit up, and there would be 64.
        options.set_table_cache_num_shard_bits(1);
        options.set_paranoid_checks(checks != Checks::Lenient);
        options.set_wal_recovery_mode(match checks {
            Checks::Strict => DBRecoveryMode::TolerateCorruptedTailRecords,
            Checks::Usual => DBRecoveryMode::PointInTime,
            Checks::Lenient => DBRecoveryMode::SkipAnyCorruptedRecord,
        });
        options.set_max_background_jobs(BACKGROUND_JOBS);
        options.set_max_total_wal_size(4 * MEMTABLE_BYTES as u64);
        options.set_max_file_opening_threads(2);
        options.set_log_level(LogLevel::Warn);
        options.set_keep_log_file_num(3);
        // An idle node writes nothing.
        options.set_stats_dump_period_sec(0);
        options.set_stats_persist_period_sec(0);
        let cache = Cache::new_lru_cache(BLOCK_CACHE_BYTES);
        let describe = |family: Family| {
            ColumnFamilyDescriptor::new(family.name(), family.options(Some(&cache)))
        };
        (options, Family::ALL.map(describe))
    }

    pub fn handle(&self, family: Family) -> &ColumnFamily {
        self.0
            .cf_handle(family.name())
            .expect("every family is opened")
    }

    pub fn get(&self, family: Family, key: &[u8]) -> Result<Option<DBPinnableSlice<'_>>> {
        Ok(self.0.get_pinned_cf(self.handle(family), key)?)
    }

    /// Calls `visit` with the entries from `from` up to `before`, for as long as it returns true.
    pub fn scan(
        &self,
        family: Family,
        (from, before): (&[u8], &[u8]),
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(before);
        let mut entries = self.0.raw_iterator_cf_opt(self.handle(family), options);
        entries.seek(from);
        while let Some((key, value)) = entries.item()
            && visit(key, value)?
        {
            entries.next();
        }
        Ok(entries.status()?)
    }

    pub fn last_key(&self, family: Family) -> Result<Option<Vec<u8>>> {
        let mut entries = self.0.raw_iterator_cf(self.handle(family));
        entries.seek_to_last();
        entries.status()?;
        Ok(entries.key().map(Vec::from))
    }

    /// The last key that is in a table file, and so not only in the log.
    pub fn last_flushed_key(&self, family: Family) -> Result<Option<Vec<u8>>> {
        let files = self.0.live_files()?.into_iter();
        let own = files.filter(|file| file.column_family_name == family.name());
        Ok(own.filter_map(|file| file.end_key).max())
    }

    pub fn write_synced(&self, batch: WriteBatch) -> Result<()> {
        let mut options = WriteOptions::default();
        options.set_sync(true);
        Ok(self.0.write_opt(batch, &options)?)
    }

    /// Applies what `fill` puts and deletes: all or none, and durably. It costs a fraction of
    /// writing each key by itself.
    pub fn write_run(
        &self,
        family: Family,
        fill: impl FnOnce(&mut Run) -> Result<()>,
    ) -> Result<()> {
        let (path, options) = (self.0.path().join("run.new"), family.options(None));
        // One that a crash left may be a second name of a live file.
        if path.exists() {
            std::fs::remove_file(&path).map_err(|error| StorageError::at(&path, error))?;
        }
        let mut run = Run {
            writer: SstFileWriter::create(&options),
            path,
            is_open: false,
        };
        fill(&mut run)?;
        if run.is_open {
            run.writer.finish()?;
            let mut options = IngestExternalFileOptions::default();
            options.set_move_files(true);
            self.0
                .ingest_external_file_cf_opts(self.handle(family), &options, vec![run.path])?;
        }
        Ok(())
    }

    /// Keeps every family from compacting, as one endless compaction would.
    #[cfg(test)]
    pub fn hold_compactions(&self) {
        for family in Family::ALL {
            let trigger = [("level0_file_num_compaction_trigger", "1000")];
            self.0
                .set_options_cf(self.handle(family), &trigger)
                .unwrap();
        }
    }

    #[cfg(test)]
    pub fn is_holding_up_writes(&self) -> bool {
        ["is-write-stopped", "actual-delayed-write-rate"].map(|name| {
            self.0
                .property_int_value(format!("rocksdb.{name}").as_str())
        }) != [Ok(Some(0)), Ok(Some(0))]
    }

    /// Moves what the log holds into table files.
    #[cfg(test)]
    pub fn flush(&self) {
        for family in Family::ALL {
            self.0.flush_cf(self.handle(family)).unwrap();
        }
    }

    /// Readers may keep the database open until the process exits, which its threads must not
    /// outlive.
    pub fn stop_background_work(&self) {
        self.0.cancel_all_background_work(true);
    }
}

/// A sorted run that is being written. Its keys must ascend, whether they are put or deleted.
pub(super) struct Run<'a> {
    writer: SstFileWriter<'a>,
    path: PathBuf,
    is_open: bool,
}

impl Run<'_> {
    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.open()?;
        Ok(self.writer.put(key, value)?)
    }

    pub fn delete(&mut self, key: &[u8]) -> Result<()> {
        self.open()?;
        Ok(self.writer.delete(key)?)
    }

    /// The file is made for the first key, since RocksDB refuses an empty one.
    fn open(&mut self) -> Result<()> {
        if !self.is_open {
            self.writer.open(&self.path)?;
            self.is_open = true;
        }
        Ok(())
    }
}
