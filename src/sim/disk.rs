//! A node's simulated disk, which can lose power at any write.

use std::sync::Arc;

use super::speed::Work;
use crate::{
    chain::{Block, CertifiedBlock, Evidence, Height},
    consensus::VoteState,
    replica::{Committed, Disk, Fatal},
};

pub(super) struct SimDisk {
    /// From block 1.
    pub blocks: Vec<Committed>,
    /// `None` once it is lost.
    pub journal: Option<VoteState>,
    pub evidence: Vec<Evidence>,
    /// How many more points the node passes before it loses power. There is one before each write, one
    /// after it, and one before each send.
    pub fuse: Option<u32>,
    /// Whether the power failed before a write was synced.
    pub lost_write: bool,
    /// The syncs, and the blocks executed, that the node has yet to be charged for.
    pub work: Work,
    /// How long the last sync took.
    pub sync_ms: u64,
}

impl SimDisk {
    pub fn new() -> Self {
        let journal = Some(VoteState::default());
        let (blocks, evidence, work) = Default::default();
        Self {
            blocks,
            journal,
            evidence,
            fuse: None,
            lost_write: false,
            work,
            sync_ms: 0,
        }
    }

    pub fn height(&self) -> Height {
        Height(self.blocks.len() as u64)
    }

    /// Passes one point, unless the power has failed.
    pub fn has_power(&mut self) -> bool {
        self.fuse = self.fuse.map(|points| points.saturating_sub(1));
        !self.is_blown()
    }

    pub fn is_blown(&self) -> bool {
        self.fuse == Some(0)
    }

    /// Whether its node, were it running, would be free to vote at the next height.
    pub fn is_settled(&self) -> bool {
        let is_settled =
            |p: &VoteState| p.asked_in_epoch.is_none() && p.height <= self.height().next();
        self.journal.as_ref().is_some_and(is_settled)
    }

    /// A block was executed just before it first reached the disk.
    fn charge_execution(&mut self, block: &Arc<Block>) {
        if !self
            .journal
            .iter()
            .flat_map(|vote_state| &vote_state.blocks)
            .any(|held| Arc::ptr_eq(held, block))
        {
            self.work.executed_bytes += block.size() as u64;
        }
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

impl Disk for SimDisk {
    fn block(&self, height: Height) -> Result<Option<CertifiedBlock>, Fatal> {
        let stored = height
            .0
            .checked_sub(1)
            .and_then(|index| self.blocks.get(usize::try_from(index).ok()?));
        Ok(stored.map(|c| CertifiedBlock {
            block: c.executed.block.clone(),
            certificate: c.certificate.clone(),
        }))
    }

    fn written_back(&self) -> Height {
        self.height()
    }

    fn sync_ms(&self) -> u64 {
        self.sync_ms
    }

    fn commit(&mut self, blocks: Vec<Committed>) -> Result<(), Fatal> {
        self.work.syncs += 1;
        blocks
            .iter()
            .for_each(|committed| self.charge_execution(&committed.executed.block));
        blocks
            .into_iter()
            .try_for_each(|block| self.write(|disk| disk.blocks.push(block)))
    }

    fn journal(&mut self, vote_state: &VoteState) -> Result<(), Fatal> {
        self.work.syncs += 1;
        vote_state
            .blocks
            .iter()
            .for_each(|block| self.charge_execution(block));
        self.write(|disk| disk.journal = Some(vote_state.clone()))
    }

    fn keep_evidence(&mut self, evidence: &Evidence) -> Result<(), Fatal> {
        self.work.syncs += 1;
        self.write(|disk| disk.evidence.push(evidence.clone()))
    }
}
