//! Gathers what must reach the disk, and has it written away from the replica's thread.
//!
//! One write is under way at a time. What comes meanwhile makes the next, so a slow disk gets
//! fewer and larger writes.

use std::mem;

use super::{Committed, Fatal};
use crate::{
    chain::{Evidence, Height},
    consensus::VoteRecord,
};

/// RocksDB and the journal file, or the simulator's disk. Each write returns once it is synced.
pub(crate) trait Disk {
    fn commit(&mut self, blocks: &[Committed]) -> Result<(), Fatal>;
    fn journal(&mut self, vote_state: &VoteRecord) -> Result<(), Fatal>;
    fn keep_evidence(&mut self, evidence: &Evidence) -> Result<(), Fatal>;

    /// The height up to which the state tree's backing has every entry.
    fn written_back(&self) -> Height;
    /// How long a sync has lately taken.
    fn sync_ms(&self) -> u64;
}

#[derive(Default)]
pub(crate) struct Write {
    commits: Vec<Committed>,
    /// The latest, which holds all that the earlier ones did.
    vote_state: Option<VoteRecord>,
    /// How many vote states it stands for.
    vote_states: usize,
    evidence: Vec<Evidence>,
}

/// Only [`Write::perform`] makes one, so no shell can let a vote or a block out before its sync.
pub(crate) struct Written {
    pub(super) commits: Vec<Committed>,
    pub(super) vote_states: usize,
    pub(super) written_back: Height,
    sync_ms: u64,
}

impl Write {
    pub fn syncs(&self) -> usize {
        usize::from(!self.commits.is_empty())
            + usize::from(self.vote_state.is_some())
            + self.evidence.len()
    }

    /// The size of the blocks in it.
    pub fn bytes(&self) -> usize {
        let voted = self.vote_state.iter().flat_map(VoteRecord::blocks);
        let committed = self
            .commits
            .iter()
            .map(|committed| &committed.executed.block);
        voted.chain(committed).map(|block| block.size()).sum()
    }

    pub fn perform(self, disk: &mut impl Disk) -> Result<Written, Fatal> {
        // The journal first: a block's certificate may hold this node's COMMIT, and is served to
        // peers as soon as it is stored.
        if let Some(vote_state) = &self.vote_state {
            disk.journal(vote_state)?;
        }
        if !self.commits.is_empty() {
            disk.commit(&self.commits)?;
        }
        for evidence in &self.evidence {
            disk.keep_evidence(evidence)?;
        }
        Ok(Written {
            commits: self.commits,
            vote_states: self.vote_states,
            written_back: disk.written_back(),
            sync_ms: disk.sync_ms(),
        })
    }
}

#[derive(Default)]
pub(super) struct Writer {
    next: Write,
    /// When the write that is under way began, and how many syncs it takes.
    under_way: Option<(u64, u64)>,
    sync_ms: u64,
}

impl Writer {
    pub fn commit(&mut self, commits: Vec<Committed>) {
        self.next.commits.extend(commits);
    }

    pub fn journal(&mut self, vote_state: VoteRecord) {
        self.next.vote_state = Some(vote_state);
        self.next.vote_states += 1;
    }

    pub fn keep_evidence(&mut self, evidence: Evidence) {
        self.next.evidence.push(evidence);
    }

    /// Whether blocks wait for the write that is under way.
    pub fn is_backed_up(&self) -> bool {
        !self.next.commits.is_empty()
    }

    /// The next write, if there is one and the disk is free.
    pub fn take(&mut self, now_ms: u64) -> Option<Write> {
        if self.under_way.is_some() || self.next.syncs() == 0 {
            return None;
        }
        self.under_way = Some((now_ms, self.next.syncs() as u64));
        Some(mem::take(&mut self.next))
    }

    pub fn on_written(&mut self, written: &Written) {
        self.under_way = None;
        self.sync_ms = written.sync_ms;
    }

    /// How long a sync has lately taken, or the present one so far if that is longer.
    pub fn sync_ms(&self, now_ms: u64) -> u64 {
        match self.under_way {
            Some((began_ms, syncs)) => self.sync_ms.max((now_ms - began_ms) / syncs),
            None => self.sync_ms,
        }
    }
}
