//! How a proposer comes to lead, and learns what may have been chosen: rules P1a to P1c.
//!
//! Every message that gets here is from a validator, and of the highest ballot that this node has
//! heard of. By S1 it has promised that ballot already.

use serde::{Deserialize, Serialize};

use super::Paxos;
use crate::{
    chain::{BlockHash, Height, View},
    consensus::{
        Refusal, Stale, Turn,
        majority::{Note, Process},
    },
    crypto::PublicKey,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase1 {
    Prepare { process: Process },
    Promise(Promise),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Promise {
    /// The proposer's.
    pub process: Process,
    /// Every height below it is chosen, and the acceptor has accepted nothing above it.
    pub open_height: Height,
    /// The ballot and block that it last accepted there.
    pub accepted: Option<(View, BlockHash)>,
}

/// A proposer's part.
impl Paxos {
    /// P1a.
    pub(super) fn start_phase1(&mut self, turn: &mut Turn) {
        let (me, promised) = (self.member.context.me, self.member.view());
        let mut higher = (promised.0..u64::MAX).map(|below| View(below + 1));
        let Some(ballot) = higher.find(|ballot| self.owner(*ballot) == me) else {
            return;
        };
        self.member.enter_view(ballot, turn);
        self.member.leadership.back(me, turn);
        self.promises.clear();
        self.send_prepares(turn);
    }

    /// Asks those that have not promised.
    pub(super) fn send_prepares(&mut self, turn: &mut Turn) {
        if !self.member.is_candidate() {
            return;
        }
        let mut others = self.member.context.other_validators();
        others.retain(|key| !self.promises.contains_key(key));
        let process = self.member.context.process;
        self.member
            .send(others, Note::Paxos(Phase1::Prepare { process }), turn);
    }

    pub(super) fn on_promise(&mut self, from: PublicKey, promise: Promise) -> Result<(), Refusal> {
        if !self.member.is_candidate() || promise.process != self.member.context.process {
            return Err(Stale::Unasked.into());
        }
        self.promises.insert(from, promise);
        Ok(())
    }

    /// The promises that count by P1c, its own among them, if they are a majority. An acceptor that
    /// is further on has forgotten what it accepted here.
    fn majority_of_promises(&self) -> Option<Vec<(PublicKey, Promise)>> {
        if !self.member.is_candidate() {
            return None;
        }
        let context = &self.member.context;
        let mut promises = vec![(context.me, self.promise(context.process))];
        promises.extend(self.promises.clone());
        promises.retain(|(_, promise)| promise.open_height <= context.height());
        (promises.len() >= context.majority()).then_some(promises)
    }

    /// The block of the highest ballot that they report for the open height, and who holds it.
    fn highest(&self, promises: &[(PublicKey, Promise)]) -> Option<(BlockHash, Vec<PublicKey>)> {
        let mut reports = Vec::new();
        for (acceptor, promise) in promises {
            if let Some((ballot, block)) = promise.accepted
                && promise.open_height == self.member.context.height()
            {
                reports.push((ballot, block, *acceptor));
            }
        }
        let (_, highest, _) = *reports.iter().max_by_key(|(ballot, ..)| *ballot)?;
        reports.retain(|(_, block, _)| *block == highest);
        Some((
            highest,
            reports.into_iter().map(|(.., holder)| holder).collect(),
        ))
    }

    /// P1c.
    pub(super) fn finish_phase1(&mut self, turn: &mut Turn) {
        let Some(promises) = self.majority_of_promises() else {
            return;
        };
        self.adopted = match self.highest(&promises) {
            None => None,
            Some((hash, _)) => match self.member.block(&hash) {
                Some(block) => Some(block.clone()),
                // It is being fetched.
                None => return,
            },
        };
        self.member.become_leader(turn);
    }

    /// The block that it lacks, with the validators that hold it: a decided one, or else the one
    /// that it must adopt.
    pub(in crate::consensus) fn missing(&self) -> Option<(BlockHash, Vec<PublicKey>)> {
        if self.member.status().is_decided {
            return self.member.missing();
        }
        let highest = self.highest(&self.majority_of_promises()?);
        highest.filter(|(hash, _)| self.member.block(hash).is_none())
    }
}

/// An acceptor's part.
impl Paxos {
    /// P1b.
    pub(super) fn on_prepare(
        &mut self,
        from: PublicKey,
        process: Process,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        if from != self.owner(self.member.view()) {
            return Err(Refusal::NotThePrimary);
        }
        self.member.leadership.back(from, turn);
        let promise = Phase1::Promise(self.promise(process));
        self.member.send(vec![from], Note::Paxos(promise), turn);
        Ok(())
    }

    fn promise(&self, process: Process) -> Promise {
        let accepted = self.member.accepted();
        Promise {
            process,
            open_height: self.member.context.height(),
            accepted: accepted.map(|(accepted, _)| (accepted.view(), accepted.block())),
        }
    }
}
