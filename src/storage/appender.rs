//! Adds blocks to one database, and writes state and indexes back behind them.

use std::{
    mem,
    path::Path,
    sync::Arc,
    thread::{self, JoinHandle},
};

use rocksdb::WriteBatch;

use super::{
    Chain, Limits, Result, StorageError,
    database::{Checks, Database, Family},
    decode,
    health::Health,
    index::{self, Index},
};
use crate::{
    chain::{CertifiedBlock, Evidence, Genesis, Head, Height},
    cores,
    crypto::{Hash, merkle::Frontier},
    encoding::encode,
    ledger::{
        State,
        tree::{BackingStore, Loader},
    },
    replica::Committed,
};

/// A run is due after about this many transfers. Commits wait if another is due before it is
/// written, which bounds both memory and the replay after a crash.
const RUN_WORK: usize = 100_000;
/// Above this depth the state tree always stays in memory, which takes at most 256 MiB.
const BUCKET_DEPTH: usize = 20;

const CHAIN_ID_KEY: &[u8] = b"chain";
const EVIDENCE: u8 = b'v';

pub(super) struct Appender {
    pub chain: Arc<Chain>,
    pub head: Head,
    pub written_back: Height,
    /// Gives the height that it has written.
    writer: Option<JoinHandle<Result<Height>>>,
}

impl Appender {
    /// Makes the database if there is none. `damage` is what is known to be wrong with it.
    pub fn open(
        path: &Path,
        genesis: &Genesis,
        limits: Limits,
        damage: Option<String>,
    ) -> Result<Self> {
        let checks = match damage {
            Some(_) => Checks::Lenient,
            None => Checks::Usual,
        };
        let database = Database::open(path, limits.open_files, checks)?;
        bind_to_chain(&database, path, genesis.chain_id())?;
        let written_back = match database.written_back()? {
            Some(height) => height,
            None => {
                database.write_back(&Index::default(), genesis.head(), None)?;
                Height(0)
            }
        };
        let chain = Arc::new(Chain::new(database, genesis, Health::new(path, damage))?);
        let mut appender = Self {
            head: load_head(&chain, written_back, limits.state_bytes)?,
            chain,
            written_back,
            writer: None,
        };
        appender.replay()?;
        appender.chain.set_published(appender.head.height());
        Ok(appender)
    }

    fn replay(&mut self) -> Result<()> {
        while self.head.height() < self.chain.height() {
            let (height, written_back) = (self.head.height().next(), self.written_back);
            // It would not execute, and that is no damage.
            if let Some(version) = self.head.needs_upgrade() {
                return Err(StorageError::Failed(format!(
                    "block {height} is under protocol version {version}: upgrade quorate"
                )));
            }
            let CertifiedBlock { block, certificate } = self.chain.certified_block(height)?;
            let executed = self
                .head
                .replay(&block)?
                .map_err(|cause| StorageError::damaged(format_args!("block {height}: {cause}")))?;
            self.index(&Committed {
                executed,
                certificate,
            });
            self.poll()?;
            if self.written_back > written_back {
                self.head.state.tree = self.head.state.tree.evict(self.written_back.0);
            }
        }
        Ok(())
    }

    /// Returns once the blocks are synced.
    pub fn append(&mut self, blocks: &[Committed]) -> Result<()> {
        self.chain.write(|database| database.append(blocks))?;
        blocks.iter().for_each(|committed| self.index(committed));
        self.chain.set_height(self.head.height());
        Ok(())
    }

    fn index(&mut self, committed: &Committed) {
        self.head = committed.executed.head.clone();
        self.chain.unwritten_mut().growing.add(committed);
    }

    pub fn keep_evidence(&self, evidence: &Evidence) -> Result<()> {
        let (mut batch, value) = (WriteBatch::default(), encode(evidence));
        batch.put(index::key(EVIDENCE, &[&Hash::of(&[&value]).0]), value);
        self.chain.write(|database| database.write_synced(batch))
    }

    fn start_run(&mut self) -> Result<()> {
        self.finish_run()?;
        let (chain, head, since) = (self.chain.clone(), self.head.clone(), self.written_back);
        let mut unwritten = self.chain.unwritten_mut();
        let mut next = Index::default();
        next.transactions
            .reserve(unwritten.growing.transactions.len());
        let index = Arc::new(mem::replace(&mut unwritten.growing, next));
        unwritten.writing = Some(index.clone());
        let write = move || {
            chain.write(|database| database.write_back(&index, &head, Some(since)))?;
            chain.unwritten_mut().writing = None;
            Ok(head.height())
        };
        let writer = thread::Builder::new()
            .name("write-back".into())
            .spawn(write);
        let failed = |error| StorageError::Failed(format!("cannot start a thread: {error}"));
        self.writer = Some(writer.map_err(failed)?);
        Ok(())
    }

    /// After a run that failed, every later one would lack what that held. So they fail too.
    pub fn finish_run(&mut self) -> Result<()> {
        if let Some(writer) = self.writer.take() {
            self.written_back = writer
                .join()
                .map_err(|_| StorageError::Failed("the write-back thread died".into()))??;
        }
        if self.chain.unwritten_mut().writing.is_some() {
            return Err(StorageError::Failed("an earlier write-back failed".into()));
        }
        Ok(())
    }

    /// Starts a run if one is due. The last commit must have been published: a run writes over
    /// state that an older head may read.
    pub fn poll(&mut self) -> Result<()> {
        self.chain.set_published(self.head.height());
        if self.chain.unwritten_work() >= RUN_WORK {
            return self.start_run();
        }
        self.check_run()
    }

    /// Takes note of a run that has ended, well or badly.
    pub fn check_run(&mut self) -> Result<()> {
        if self.writer.as_ref().is_some_and(JoinHandle::is_finished) {
            self.finish_run()
        } else {
            Ok(())
        }
    }

    /// Leaves nothing for the next start to replay. As for [`Self::poll`], the last commit must
    /// have been published.
    pub fn write_back(&mut self) -> Result<()> {
        self.chain.set_published(self.head.height());
        self.finish_run()?;
        if self.head.height() > self.written_back {
            self.start_run()?;
        }
        self.finish_run()
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        // If this run fails, the next start replays its blocks.
        let _ = self.finish_run();
        if let Some(database) = &*self.chain.database_mut() {
            database.stop_background_work();
        }
    }
}

impl Database {
    /// Adds the evidence of double votes to `found`, up to any that is damaged.
    pub fn read_evidence(&self, found: &mut Vec<Evidence>) -> Result<()> {
        let all = (&[EVIDENCE][..], &[EVIDENCE + 1][..]);
        self.scan(Family::Metadata, all, |_, value| {
            found.push(decode("evidence", value)?);
            Ok(true)
        })
    }
}

/// Refuses another chain's database, and returns whether this one names a chain at all.
pub(super) fn check_chain_id(database: &Database, path: &Path, ours: Hash) -> Result<bool> {
    let Some(bytes) = database.get(Family::Metadata, CHAIN_ID_KEY)? else {
        return Ok(false);
    };
    match decode::<Hash>("its chain id", &bytes)? {
        theirs if theirs == ours => Ok(true),
        theirs => Err(StorageError::at(
            path,
            format!(
                "it holds chain {theirs:.16}, and the genesis file is of chain {ours:.16}: put \
                 back the genesis file that this node ran with, or use a new home"
            ),
        )),
    }
}

/// Marks a new database as this chain's, and refuses another chain's.
fn bind_to_chain(database: &Database, path: &Path, ours: Hash) -> Result<()> {
    if check_chain_id(database, path, ours)? {
        return Ok(());
    }
    let mut batch = WriteBatch::default();
    batch.put(CHAIN_ID_KEY, ours.0);
    database.write_synced(batch)
}

fn load_head(chain: &Arc<Chain>, height: Height, budget_bytes: usize) -> Result<Head> {
    let header = chain.certified(height)?.header;
    let mut loader = Loader::new(BackingStore {
        entries: chain.clone(),
        bucket_depth: BUCKET_DEPTH,
        budget_bytes,
    });
    chain.visit_entries(&Hash([0; 32]), &Hash([0xff; 32]), |leaf| {
        Ok(loader.push(leaf)?)
    })?;
    let tree = loader.finish()?.with_workers(cores::workers());
    if tree.root() != header.state_root {
        return Err(StorageError::damaged(format_args!(
            "the state is not that of block {height}"
        )));
    }
    let parent_time_ms = match height {
        Height(0) => chain.genesis.head().parent_time_ms,
        _ => chain.certified(height.previous())?.header.time_ms,
    };
    let history = Frontier::of_range(0..height.0 + 1, |last, level| chain.subtree(last, level))?;
    Ok(Head::new(
        chain.genesis.chain_id(),
        chain.genesis.protocol(),
        header,
        parent_time_ms,
        State::new(tree)?,
        history,
    ))
}
