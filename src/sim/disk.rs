//! A node's simulated disk, which can lose power at any write.

use crate::{
    chain::{CertifiedBlock, Evidence, Height},
    consensus::VoteState,
    replica::{Committed, Disk, Fatal, StoredBlocks},
};

pub(super) struct SimDisk {
    /// From block 1.
    pub blocks: Vec<Committed>,
    /// `None` once it is lost.
    pub journal: Option<VoteState>,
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
        let journal = Some(VoteState::default());
        let (blocks, evidence) = Default::default();
        Self {
            blocks,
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
        self.height()
    }

    fn sync_ms(&self) -> u64 {
        self.sync_ms
    }

    fn commit(&mut self, blocks: &[Committed]) -> Result<(), Fatal> {
        blocks
            .iter()
            .try_for_each(|block| self.write(|disk| disk.blocks.push(block.clone())))
    }

    fn journal(&mut self, vote_state: &VoteState) -> Result<(), Fatal> {
        self.write(|disk| disk.journal = Some(vote_state.clone()))
    }

    fn keep_evidence(&mut self, evidence: &Evidence) -> Result<(), Fatal> {
        self.write(|disk| disk.evidence.push(evidence.clone()))
    }
}
