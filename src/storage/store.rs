//! The replica's disk: opens the data folder, commits blocks, and writes state back behind them.

use std::{
    mem,
    path::Path,
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use rocksdb::WriteBatch;

use super::{
    CHAIN_DIR, Chain, JOURNAL_FILE, Result, StorageError,
    blocks::missing,
    database::{Database, Family},
    decode,
    index::{self, Index},
    journal::Journal,
};
use crate::{
    chain::{CertifiedBlock, Evidence, Genesis, Head, Height},
    consensus::VoteState,
    crypto::{Hash, PublicKey, merkle::Frontier},
    encoding::encode,
    ledger::{
        State,
        tree::{BackingStore, Loader},
    },
    replica::{Committed, Disk, Fatal, StoredBlocks},
};

/// A run is due after about this many transfers. Commits wait if another is due before it is
/// written, which bounds both memory and the replay after a crash.
const RUN_WORK: usize = 100_000;
/// Above this depth the state tree always stays in memory, which takes at most 256 MiB.
const BUCKET_DEPTH: usize = 20;

pub(super) const CHAIN_ID_KEY: &[u8] = b"chain";
const EVIDENCE: u8 = b'v';

pub(crate) struct Store {
    chain: Arc<Chain>,
    journal: Journal,
    head: Head,
    written_back: Height,
    /// Gives the height that it has written.
    writer: Option<JoinHandle<Result<Height>>>,
    /// The last two synced writes, of which the slower counts, since the journal and the chain may
    /// differ.
    syncs: [Duration; 2],
}

/// A store, and what a replica starts from.
pub(crate) struct Opened {
    pub store: Store,
    pub head: Head,
    /// `None` if the journal is lost.
    pub vote_state: Option<VoteState>,
    pub evidence: Vec<Evidence>,
}

impl Store {
    pub fn open(
        data: &Path,
        genesis: &Genesis,
        key: PublicKey,
        state_bytes: usize,
    ) -> Result<Opened> {
        super::prepare(data)?;
        let database = Database::open(&data.join(CHAIN_DIR))?;
        bind_to_chain(&database, data, genesis.chain_id())?;
        let (journal, vote_state) = Journal::open(&data.join(JOURNAL_FILE), key)?;
        let written_back = match database.written_back()? {
            Some(height) => height,
            None => {
                database.write_back(&Index::default(), genesis.head(), None)?;
                Height(0)
            }
        };
        let mut evidence = Vec::new();
        database.scan(
            Family::Metadata,
            (&[EVIDENCE], &[EVIDENCE + 1]),
            |_, value| {
                evidence.push(decode("evidence", value)?);
                Ok(true)
            },
        )?;
        let chain = Arc::new(Chain {
            database,
            genesis: genesis.clone(),
            unwritten: Default::default(),
        });
        let head = load_head(&chain, written_back, state_bytes)?;
        let mut store = Self {
            chain,
            journal,
            head,
            written_back,
            writer: None,
            syncs: Default::default(),
        };
        store.replay()?;
        Ok(Opened {
            head: store.head.clone(),
            store,
            vote_state,
            evidence,
        })
    }

    pub fn chain(&self) -> Arc<Chain> {
        self.chain.clone()
    }

    fn replay(&mut self) -> Result<()> {
        for height in (self.head.height().0 + 1..=self.chain.database.height()?.0).map(Height) {
            let CertifiedBlock { block, certificate } = self
                .chain
                .database
                .block(height)?
                .ok_or_else(|| missing(height))?;
            let executed = self
                .head
                .replay(&block)?
                .map_err(|cause| StorageError::damaged(format_args!("block {height}: {cause}")))?;
            self.index(&Committed {
                executed,
                certificate,
            });
            self.poll()?;
        }
        Ok(())
    }

    fn index(&mut self, committed: &Committed) {
        self.head = committed.executed.head.clone();
        self.chain.unwritten_mut().growing.add(committed);
    }

    fn timed(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let started = Instant::now();
        write(self)?;
        self.syncs = [self.syncs[1], started.elapsed()];
        Ok(())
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
            chain.database.write_back(&index, &head, Some(since))?;
            chain.unwritten_mut().writing = None;
            Ok(head.height())
        };
        let writer = thread::Builder::new()
            .name("write-back".into())
            .spawn(write);
        self.writer =
            Some(writer.map_err(|error| StorageError(format!("cannot start a thread: {error}")))?);
        Ok(())
    }

    fn finish_run(&mut self) -> Result<()> {
        if let Some(writer) = self.writer.take() {
            self.written_back = writer
                .join()
                .map_err(|_| StorageError("the write-back thread died".into()))??;
        }
        Ok(())
    }

    /// Starts a run if one is due. The last commit must have been published: a run writes over
    /// state that an older head may read.
    pub fn poll(&mut self) -> Result<()> {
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

    /// Leaves nothing for the next start to replay.
    pub fn write_back(&mut self) -> Result<()> {
        self.finish_run()?;
        if self.head.height() > self.written_back {
            self.start_run()?;
        }
        self.finish_run()
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // If this run fails, the next start replays its blocks.
        let _ = self.finish_run();
        self.chain.database.stop_background_work();
    }
}

/// Marks a new database as this chain's, and refuses another chain's.
fn bind_to_chain(database: &Database, data: &Path, ours: Hash) -> Result<()> {
    let Some(bytes) = database.get(Family::Metadata, CHAIN_ID_KEY)? else {
        let mut batch = WriteBatch::default();
        batch.put(CHAIN_ID_KEY, ours.0);
        return database.write_synced(batch);
    };
    match decode::<Hash>("its chain id", &bytes)? {
        theirs if theirs == ours => Ok(()),
        theirs => Err(StorageError::at(
            data,
            format!(
                "it holds chain {theirs:.16}, and the genesis file is of chain {ours:.16}: put \
                 back the genesis file that this node ran with, or use a new home"
            ),
        )),
    }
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
    let tree = loader.finish()?;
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
        header,
        parent_time_ms,
        State::new(tree)?,
        history,
    ))
}

impl StoredBlocks for Chain {
    fn block(&self, height: Height) -> std::result::Result<Option<CertifiedBlock>, Fatal> {
        Ok(self.database.block(height)?)
    }
}

impl Disk for Store {
    fn written_back(&self) -> Height {
        self.written_back
    }

    fn sync_ms(&self) -> u64 {
        self.syncs[0].max(self.syncs[1]).as_millis() as u64
    }

    fn commit(&mut self, blocks: &[Committed]) -> std::result::Result<(), Fatal> {
        self.timed(|store| store.chain.database.append(blocks))?;
        let transactions: usize = blocks
            .iter()
            .map(|block| block.executed.outcomes.len())
            .sum();
        let (blocks_before, transactions_before) = self.chain.committed_since_start();
        self.chain.unwritten_mut().committed = (
            blocks_before + blocks.len() as u64,
            transactions_before + transactions as u64,
        );
        blocks.iter().for_each(|committed| self.index(committed));
        Ok(())
    }

    fn journal(&mut self, vote_state: &VoteState) -> std::result::Result<(), Fatal> {
        Ok(self.timed(|store| store.journal.write(vote_state))?)
    }

    fn keep_evidence(&mut self, evidence: &Evidence) -> std::result::Result<(), Fatal> {
        let (mut batch, value) = (WriteBatch::default(), encode(evidence));
        batch.put(index::key(EVIDENCE, &[&Hash::of(&[&value]).0]), value);
        Ok(self.chain.database.write_synced(batch)?)
    }
}
