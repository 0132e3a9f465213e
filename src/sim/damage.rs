//! Damages the blocks on a node's disk, and stands in for the thread that repairs them.

use super::{Id, marks::Mark, world::World};
use crate::{
    chain::{CertifiedBlock, Height},
    replica::{Committed, Input, Mender, Report},
};

/// What a process holds of a repair.
#[derive(Default)]
pub(super) struct Repair {
    /// With the blocks of its copy.
    mender: Option<(Mender, Vec<Committed>)>,
    /// The block that the replica has been asked for.
    wanted: Option<Height>,
    /// The height from which it was last offered salvaged blocks.
    offered: Option<Height>,
}

impl World {
    /// Makes a stored block unreadable. The node notices on reading it, or within `unnoticed_ms`.
    pub fn damage_block(&mut self, id: Id, height: Height, unnoticed_ms: u64) {
        self.log(id, format_args!("can no longer read block {height}"));
        self.marks.note([Mark::BlockDamaged]);
        let disk = &mut self.nodes[id].disk;
        disk.damaged.insert(height);
        disk.checked_ms = self.now_ms.saturating_add(unnoticed_ms);
    }

    /// Crashes a node and takes its blocks above `height`, as a bad log does. It keeps its journal.
    pub fn lose_blocks(&mut self, id: Id, height: Height) {
        self.crash(id);
        self.log(id, format_args!("loses all blocks above {height}"));
        self.marks.note([Mark::BlocksLost]);
        self.nodes[id].disk.truncate(height);
    }

    /// Follows each step of a replica, whose reports these are.
    pub fn repair(&mut self, id: Id, reports: Vec<Report>) {
        self.offer_salvage(id);
        if let Err(what) = self.mend(id, reports) {
            self.violate(id, what);
        }
    }

    fn offer_salvage(&mut self, id: Id) {
        let node = &mut self.nodes[id];
        let (Some(process), next) = (&mut node.process, node.disk.height().next()) else {
            return;
        };
        if !node.disk.salvage.contains_key(&next) || process.repair.offered == Some(next) {
            return;
        }
        process.repair.offered = Some(next);
        let held = (next.0..).map_while(|height| node.disk.salvage.get(&Height(height)));
        let page: Vec<CertifiedBlock> = held.cloned().collect();
        self.marks.note([Mark::Salvaged]);
        self.give(id, Input::Salvaged(page));
    }

    fn mend(&mut self, id: Id, reports: Vec<Report>) -> Result<(), String> {
        let node = &mut self.nodes[id];
        let (Some(process), disk) = (&mut node.process, &mut node.disk) else {
            return Ok(());
        };
        if disk.damaged.is_empty() || (!disk.has_met_damage.get() && self.now_ms < disk.checked_ms)
        {
            return Ok(());
        }
        let Repair { mender, wanted, .. } = &mut process.repair;
        let genesis = &self.chain.heads[0];
        let (copier, copy) =
            mender.get_or_insert_with(|| (Mender::new(genesis.clone()), Vec::new()));
        for report in reports {
            if let Report::Refetched(blocks) = report {
                copier.on_fetched(blocks);
                *wanted = None;
            }
        }
        loop {
            let commits = copier.advance(disk, &self.verifier, disk.height());
            match commits.map_err(|fatal| format!("cannot mend its chain: {fatal}"))? {
                commits if commits.is_empty() => break,
                commits => copy.extend(commits),
            }
        }
        if copier.is_lacking() {
            let height = Height(copy.len() as u64 + 1);
            if wanted.replace(height) != Some(height) {
                self.give(id, Input::Refetch(height));
            }
            return Ok(());
        }
        for (old, new) in disk.blocks.iter_mut().zip(copy) {
            let (was, is) = (&old.executed, &new.executed);
            if (&was.block, &was.outcomes) != (&is.block, &is.outcomes) {
                return Err(format!("mends {:?} into another block", was.block));
            }
            old.certificate = new.certificate.clone();
        }
        (*mender, *wanted) = (None, None);
        let first = disk.damaged.pop_first().unwrap_or_default();
        disk.damaged.clear();
        disk.has_met_damage.set(false);
        self.marks.note([Mark::Mended]);
        self.log(id, format_args!("has mended its chain from block {first}"));
        Ok(())
    }
}
