//! All that has been voted, promised and accepted in a run of Raft or Paxos, and the invariants of
//! it.
//!
//! These are the steps of the safety arguments, by the names that the papers give them. State machine
//! safety is the [chain](super::chain)'s.

use std::collections::BTreeMap;

use super::chain::majority;
use crate::{
    chain::{BlockHash, Height, View},
    consensus::majority::Accepted,
    sim::{
        Id,
        disk::SimDisk,
        marks::{Mark, Marks},
        net::{Nodes, has},
    },
};

/// A term or a ballot, with its epoch.
type Term = (u64, View);

/// One acknowledgement, and the epoch that counts it.
#[derive(Clone, Copy)]
pub(in crate::sim) struct Acceptance {
    pub epoch: u64,
    pub validators: usize,
    pub height: Height,
    pub view: View,
    pub block: BlockHash,
}

#[derive(Default)]
struct Voter {
    /// Whom it has backed, since it last lost its journal.
    backed: BTreeMap<Term, Id>,
    last_accepted: Option<(Height, BlockHash)>,
    /// The highest height at which it had accepted when it lost its journal.
    forgotten: Height,
}

#[derive(Default)]
pub(in crate::sim) struct MajorityRecord {
    voters: BTreeMap<Id, Voter>,
    candidates: BTreeMap<Term, Id>,
    pub leaders: BTreeMap<Term, Id>,
    /// The one block of each height and view, and who has accepted it.
    proposals: BTreeMap<(Height, View), (BlockHash, Nodes)>,
    /// The lowest view in which a majority has accepted, at each height.
    chosen: BTreeMap<Height, Acceptance>,
    /// Raft: the block of each entry, by its index and term.
    entries: BTreeMap<(Height, View), BlockHash>,
}

impl MajorityRecord {
    pub fn on_journal_lost(&mut self, node: Id) {
        let voter = self.voters.entry(node).or_default();
        voter.backed.clear();
        if let Some((height, _)) = voter.last_accepted {
            voter.forgotten = height;
        }
    }

    /// Returns whether it is new.
    pub fn on_vote(
        &mut self,
        node: Id,
        term: Term,
        candidate: Id,
        marks: &mut Marks,
    ) -> Result<bool, String> {
        let is_split = *self.candidates.entry(term).or_insert(candidate) != candidate;
        marks.note(is_split.then_some(Mark::SplitVote));
        let backed = &mut self.voters.entry(node).or_default().backed;
        match backed.insert(term, candidate) {
            Some(earlier) if earlier != candidate => {
                Err(format!("backs two candidates in view {}", term.1))
            }
            earlier => Ok(earlier.is_none()),
        }
    }

    /// Election safety. Returns whether the leader is new.
    pub fn on_leader(&mut self, node: Id, term: Term) -> Result<bool, String> {
        match self.leaders.insert(term, node) {
            Some(other) if other != node => Err(format!(
                "breaks election safety: it is the second leader of view {}",
                term.1
            )),
            earlier => Ok(earlier.is_none()),
        }
    }

    /// Returns whether it is new.
    pub fn on_acceptance(
        &mut self,
        node: Id,
        acceptance: Acceptance,
        marks: &mut Marks,
    ) -> Result<bool, String> {
        let Acceptance {
            height,
            view,
            block,
            ..
        } = acceptance;
        let mut lower = self.proposals.range((height, View(0))..(height, view));
        let is_carried = lower.any(|(_, (earlier, _))| *earlier == block);
        let (proposed, acceptors) = self.proposals.entry((height, view)).or_insert((block, 0));
        if *proposed != block {
            return Err(format!(
                "accepts a second block at height {height} in view {view}"
            ));
        }
        if has(*acceptors, node) {
            return Ok(false);
        }
        *acceptors |= 1 << node;
        if acceptors.count_ones() as usize >= majority(acceptance.validators) {
            let chosen = self.chosen.entry(height).or_insert(acceptance);
            if view < chosen.view {
                *chosen = acceptance;
            }
        }

        let voter = self.voters.entry(node).or_default();
        if height <= voter.forgotten {
            return Err(format!(
                "accepts at height {height}, where it may have before it lost its journal"
            ));
        }
        let is_replaced = voter
            .last_accepted
            .is_some_and(|(at, other)| at == height && other != block);
        if voter.last_accepted.is_none_or(|(at, _)| at <= height) {
            voter.last_accepted = Some((height, block));
        }
        marks.note(is_replaced.then_some(Mark::Truncated));
        marks.note(is_carried.then_some(Mark::CarriedOver));
        self.check_chosen(height).map(|()| true)
    }

    /// Every proposal above a chosen ballot carries the chosen value, whichever came first.
    fn check_chosen(&self, height: Height) -> Result<(), String> {
        let Some(chosen) = self.chosen.get(&height) else {
            return Ok(());
        };
        let mut above = self
            .proposals
            .range((height, chosen.view)..(height.next(), View(0)));
        match above.find(|(_, (block, _))| *block != chosen.block) {
            None => Ok(()),
            Some(((_, view), (block, _))) => Err(format!(
                "shows that view {} chose {:.8} at height {height}, though view {view} proposes {block:.8}",
                chosen.view, chosen.block
            )),
        }
    }

    /// Two logs that have an entry of one index and term are alike up to it, since its hash covers
    /// all below.
    pub fn check_log_matching(&mut self, accepted: Accepted) -> Result<(), String> {
        let height = accepted.acknowledgement.height;
        let term = accepted.inherited_from.unwrap_or(accepted.view());
        if *self
            .entries
            .entry((height, term))
            .or_insert(accepted.block())
            != accepted.block()
        {
            return Err(format!(
                "breaks log matching: its entry {height} of term {term} is not the others'"
            ));
        }
        Ok(())
    }

    /// A new leader's log holds all that earlier terms have committed.
    pub fn check_leader_completeness(&self, term: Term, disk: &SimDisk) -> Result<(), String> {
        let accepted = disk.majority_journal().and_then(|state| state.accepted);
        let above_its_chain = self.chosen.range(disk.height().next()..);
        for (height, chosen) in above_its_chain {
            let is_held = accepted.is_some_and(|accepted| accepted.block() == chosen.block);
            if (chosen.epoch, chosen.view) < term && !is_held {
                return Err(format!(
                    "breaks leader completeness: it leads term {} without block {height}, which term {} committed",
                    term.1, chosen.view
                ));
            }
        }
        Ok(())
    }
}
