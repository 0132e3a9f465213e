//! A node's simulated disk, which can lose power at any write.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
};

use super::state::{Caching, StoredState};
use crate::{
    chain::{CertifiedBlock, Evidence, Head, Height},
    consensus::{VoteRecord, majority, pbft},
    replica::{Committed, Disk, Fatal, StoredBlocks},
};

pub(super) struct SimDisk {
    /// From block 1.
    pub blocks: Vec<Committed>,
    /// The last block that it has ever held, unless a backup has replaced them since.
    pub committed: Height,
    pub state: StoredState,
    /// That of its last block, as the running process has it.
    head: Option<Head>,
    /// The blocks that cannot be read; whether a read has shown that, and when a check will.
    pub damaged: BTreeSet<Height>,
    pub has_met_damage: Cell<bool>,
    pub checked_ms: u64,
    /// The sound blocks of a chain that was set aside.
    pub salvage: BTreeMap<Height, CertifiedBlock>,
    /// `None` once it is lost.
    pub journal: Option<VoteRecord>,
    pub evidence: Vec<Evidence>,
    /// How many more points the node passes before it loses power. There is one before each write,
    /// one after it, and one before each send.
    pub fuse: Option<u32>,
    /// Whether the power failed before a write was synced.
    pub lost_write: bool,
    /// How long the last sync took.
    pub sync_ms: u64,
}

impl SimDisk {
    pub fn new() -> Self {
        let journal = Some(VoteRecord::default());
        let (blocks, evidence) = Default::default();
        Self {
            blocks,
            committed: Height(0),
            state: StoredState::default(),
            head: None,
            damaged: BTreeSet::new(),
            has_met_damage: Cell::new(false),
            checked_ms: 0,
            salvage: BTreeMap::new(),
            journal,
            evidence,
            fuse: None,
            lost_write: false,
            sync_ms: 0,
        }
    }

    pub fn height(&self) -> Height {
        Height(self.blocks.len() as u64)
    }

    pub fn pbft_journal(&self) -> Option<&pbft::VoteState> {
        match &self.journal {
            Some(VoteRecord::Pbft(state)) => Some(state),
            _ => None,
        }
    }

    pub fn majority_journal(&self) -> Option<&majority::State> {
        match &self.journal {
            Some(VoteRecord::Majority(state)) => Some(state),
            _ => None,
        }
    }

    pub fn truncate(&mut self, height: Height) {
        self.blocks.truncate(height.0 as usize);
        self.damaged.retain(|damaged| *damaged <= height);
    }

    /// Puts a backup that ends at `height` in the place of all that it holds.
    pub fn restore(&mut self, height: Height) {
        self.truncate(height);
        if self.state.height() > height {
            self.state = StoredState::default();
        }
        self.committed = self.height();
        self.damaged.clear();
        self.salvage.clear();
    }

    /// Loads the last run and executes the blocks since, as a start does. Where it cannot, it sets
    /// the chain aside and starts from the genesis.
    pub fn open(&mut self, genesis: &Head, caching: Caching) -> Result<Head, Fatal> {
        let written_back = self.state.height();
        if written_back > self.height() || self.damaged.range(written_back..).next().is_some() {
            for height in (1..=self.height().0).map(Height) {
                let sound = self.block(height)?;
                self.salvage.extend(sound.map(|block| (height, block)));
            }
            self.truncate(Height(0));
            self.state = StoredState::default();
        }
        let (written, unwritten) = self.blocks.split_at(self.state.height().0 as usize);
        let last = written.last().map_or(genesis, |last| &last.executed.head);
        let mut head = self.state.load(last, caching.budget_bytes)?;
        for stored in unwritten {
            let height = head.height().next();
            let executed = head.replay(&stored.executed.block)?;
            head = executed
                .map_err(|cause| Fatal::Diverged { height, cause })?
                .head;
        }
        self.head = Some(head.clone());
        Ok(head)
    }

    /// For the start of a write, by when the replica has published the last block.
    pub fn write_back_if_due(&mut self, caching: Caching) {
        let is_due = self.height().0 >= self.state.height().0 + caching.run_blocks;
        if let Some(head) = self.head.as_ref().filter(|_| is_due) {
            self.state.write_back(head);
        }
    }

    /// Passes one point, unless the power has failed.
    pub fn has_power(&mut self) -> bool {
        self.fuse = self.fuse.map(|points| points.saturating_sub(1));
        !self.is_blown()
    }

    pub fn is_blown(&self) -> bool {
        self.fuse == Some(0)
    }

    /// Whether its node, were it running, would be free to vote at the next height, and could serve
    /// every block that it has committed.
    pub fn is_settled(&self) -> bool {
        let is_settled = |p: &VoteRecord| !p.is_recovering() && p.height() <= self.height().next();
        let is_whole = self.damaged.is_empty() && self.height() >= self.committed;
        is_whole && self.journal.as_ref().is_some_and(is_settled)
    }

    fn write(&mut self, write: impl FnOnce(&mut Self)) -> Result<(), Fatal> {
        self.lost_write = !self.has_power();
        if !self.lost_write {
            write(self);
        }
        if self.has_power() {
            Ok(())
        } else {
            Err(Fatal::Storage("the power failed".into()))
        }
    }
}

impl StoredBlocks for SimDisk {
    fn block(&self, height: Height) -> Result<Option<CertifiedBlock>, Fatal> {
        if self.damaged.contains(&height) {
            self.has_met_damage.set(true);
            return Ok(None);
        }
        let stored = height
            .0
            .checked_sub(1)
            .and_then(|index| self.blocks.get(usize::try_from(index).ok()?));
        Ok(stored.map(|c| CertifiedBlock {
            block: c.executed.block.clone(),
            certificate: c.certificate.clone(),
        }))
    }
}

impl Disk for SimDisk {
    fn written_back(&self) -> Height {
        self.state.height()
    }

    fn sync_ms(&self) -> u64 {
        self.sync_ms
    }

    fn commit(&mut self, blocks: &[Committed]) -> Result<(), Fatal> {
        blocks.iter().try_for_each(|block| {
            self.write(|disk| {
                disk.blocks.push(block.clone());
                disk.head = Some(block.executed.head.clone());
                disk.committed = disk.committed.max(disk.height());
            })
        })
    }

    fn journal(&mut self, vote_state: &VoteRecord) -> Result<(), Fatal> {
        self.write(|disk| disk.journal = Some(vote_state.clone()))
    }

    fn keep_evidence(&mut self, evidence: &Evidence) -> Result<(), Fatal> {
        self.write(|disk| disk.evidence.push(evidence.clone()))
    }
}
