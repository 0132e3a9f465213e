//! The replica's disk: the journal and the chain, and the exchange of a damaged chain for its copy.

use std::{
    mem,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    CHAIN_DIR, Chain, JOURNAL_FILE, Result,
    appender::Appender,
    committed::{self, CommittedFile},
    database::{Checks, Database},
    folders,
    journal::Journal,
    opening::{self, Usable},
};
use crate::{
    chain::{Evidence, Genesis, Head, Height},
    consensus::VoteRecord,
    crypto::PublicKey,
    replica::{Committed, Disk, Fatal},
};

/// How many of the last certificates a start compares with the journal.
const COMPARED_BLOCKS: usize = 64;

/// What a chain may take of the machine.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub state_bytes: usize,
    pub open_files: usize,
}

pub(crate) struct Store {
    pub(super) data: PathBuf,
    pub(super) limits: Limits,
    pub(super) appender: Appender,
    /// All that the chain holds, for its copy.
    pub(super) evidence: Vec<Evidence>,
    journal: Journal,
    /// What the journal holds.
    vote_state: Option<VoteRecord>,
    committed: CommittedFile,
    /// The last two synced writes, of which the slower counts, since the journal and the chain may
    /// differ.
    syncs: [Duration; 2],
}

/// A store, and what a replica starts from.
pub(crate) struct Opened {
    pub store: Store,
    pub head: Head,
    /// `None` if the journal is lost.
    pub vote_state: Option<VoteRecord>,
    pub evidence: Vec<Evidence>,
}

impl Store {
    pub fn open(data: &Path, genesis: &Genesis, key: PublicKey, limits: Limits) -> Result<Opened> {
        super::prepare(data)?;
        let (mut journal, mut vote_state) = Journal::open(&data.join(JOURNAL_FILE), key)?;
        let known = committed::known_height(data, vote_state.as_ref());
        let Usable {
            appender,
            evidence,
            committed,
        } = opening::open(data, genesis, limits, known)?;
        let forgotten = |state: &VoteRecord| forgotten_vote(&appender.chain, key, state);
        if let Some(height) = vote_state.as_ref().and_then(forgotten) {
            let cause = format!("the vote journal lacks this node's own vote for block {height}");
            let folder = folders::keep_note(data, &cause, committed)?;
            journal.move_to(&folder)?;
            vote_state = None;
            tracing::error!(
                "{cause}, so it is old or cut short; it is kept in {}, and counts as lost",
                folder.display()
            );
        }
        appender.chain.health.set_kept(folders::kept(data));
        Ok(Opened {
            head: appender.head.clone(),
            vote_state: vote_state.clone(),
            evidence: evidence.clone(),
            store: Self {
                data: data.into(),
                limits,
                appender,
                evidence,
                journal,
                vote_state,
                committed: CommittedFile::create(data, committed)?,
                syncs: Default::default(),
            },
        })
    }

    pub fn chain(&self) -> Arc<Chain> {
        self.appender.chain.clone()
    }

    fn timed(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let started = Instant::now();
        write(self)?;
        self.syncs = [self.syncs[1], started.elapsed()];
        Ok(())
    }

    /// Starts a run if one is due. The last commit must have been published.
    pub fn poll(&mut self) -> Result<()> {
        self.appender.poll()
    }

    /// Takes note of a run that has ended, well or badly.
    pub fn check_run(&mut self) -> Result<()> {
        self.appender.check_run()
    }

    /// Leaves nothing for the next start to replay.
    pub fn write_back(&mut self) -> Result<()> {
        self.appender.write_back()
    }

    /// Writes a damaged journal again from memory, which the next start could not do.
    pub(super) fn mend_journal(&mut self) -> Result<()> {
        let Some(vote_state) = &self.vote_state else {
            return Ok(());
        };
        if let Some(folder) = folders::keep_journal(&self.data, self.appender.head.height())? {
            self.journal.rewrite(vote_state)?;
            let folder = folder.display();
            tracing::error!("the vote journal was damaged, and is mended; it is kept in {folder}");
        }
        Ok(())
    }

    /// Puts a copy in the chain's place, and returns where the old one is kept. After a failure the
    /// store is closed, and the next start finishes the exchange.
    pub(super) fn exchange(&mut self, copy: Appender) -> Result<PathBuf> {
        let live = &mut self.appender;
        assert_eq!(copy.head.hash, live.head.hash, "a copy of another chain");
        // Subtrees that the replica has evicted must be on the new disk as they were on the old.
        assert!(
            (live.written_back..=live.chain.published()).contains(&copy.written_back),
            "a copy whose state some head cannot read"
        );
        let written_back = copy.written_back;
        let index = mem::take(&mut copy.chain.unwritten_mut().growing);
        // RocksDB finds its files by their paths, so both are closed before they move.
        drop(copy.chain.database_mut().take());
        let mut database = live.chain.database_mut();
        *database = None;
        let kept = folders::keep(&self.data, CHAIN_DIR, live.head.height())?;
        folders::adopt_copy(&self.data)?;
        let (path, open_files) = (self.data.join(CHAIN_DIR), self.limits.open_files);
        *database = Some(Database::open(&path, open_files, Checks::Usual)?);
        live.chain.unwritten_mut().growing = index;
        live.written_back = written_back;
        live.chain.health.set_kept(folders::kept(&self.data));
        live.chain.health.on_mended();
        Ok(kept)
    }
}

/// The height of a COMMIT of this key that a recent certificate holds and the journal does not.
/// By R1 the journal had it first, so it has lost its end or been put back from a copy.
fn forgotten_vote(chain: &Chain, key: PublicKey, journal: &VoteRecord) -> Option<Height> {
    let heights = (journal.height().0.max(1)..=chain.height().0).rev();
    heights.take(COMPARED_BLOCKS).map(Height).find(|&height| {
        let certified = chain.certified(height).ok();
        let certificate = certified.and_then(|certified| certified.certificate);
        certificate.is_some_and(|certificate| {
            certificate.signers().any(|signer| signer == key)
                && journal.is_before_commit(height, certificate.view)
        })
    })
}

impl Disk for Store {
    fn written_back(&self) -> Height {
        self.appender.written_back
    }

    fn sync_ms(&self) -> u64 {
        self.syncs[0].max(self.syncs[1]).as_millis() as u64
    }

    fn commit(&mut self, blocks: &[Committed]) -> std::result::Result<(), Fatal> {
        self.timed(|store| store.appender.append(blocks))?;
        self.committed.raise(self.appender.head.height())?;
        let transactions: usize = blocks
            .iter()
            .map(|block| block.executed.outcomes.len())
            .sum();
        let counts = &mut self.appender.chain.unwritten_mut().committed;
        counts.0 += blocks.len() as u64;
        counts.1 += transactions as u64;
        Ok(())
    }

    fn journal(&mut self, vote_state: &VoteRecord) -> std::result::Result<(), Fatal> {
        self.timed(|store| store.journal.write(vote_state))?;
        self.vote_state = Some(vote_state.clone());
        Ok(())
    }

    fn keep_evidence(&mut self, evidence: &Evidence) -> std::result::Result<(), Fatal> {
        self.appender.keep_evidence(evidence)?;
        self.evidence.push(evidence.clone());
        Ok(())
    }
}
