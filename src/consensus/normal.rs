//! The three phases within a view: rules N1 to N4.

use std::sync::Arc;

use super::{Justification, Message, Pbft, Prepared, Proposal, Refusal};
use crate::{
    chain::{Block, Header, Phase, View, Vote},
    crypto::PublicKey,
};

/// A primary's right to propose now. Only [`Pbft::plan`] makes one.
pub(crate) struct Plan {
    /// The block that it must carry over; otherwise it builds one.
    pub carried: Option<Arc<Block>>,
    justification: Option<Justification>,
}

impl Plan {
    /// A view change ends with a block even if there is nothing to put in it. An idle view 0 does not.
    pub fn allows_empty(&self) -> bool {
        self.justification.is_some()
    }
}

/// A proposal that lacks only its block's transactions and their execution. Only [`Pbft::screen`] makes one.
pub(crate) struct Screened(Proposal);

impl Pbft {
    pub(super) fn must_propose(&self) -> bool {
        self.primary() == self.context.key.public() && self.promises.prepare.is_none()
    }

    /// N1, V4: whether it is this validator's turn to propose.
    pub fn plan(&self) -> Option<Plan> {
        if !self.must_propose() || self.decision().is_some() {
            return None;
        }
        if self.view() == View(0) {
            return Some(Plan {
                carried: None,
                justification: None,
            });
        }
        let justification = self.justify()?;
        let carried = justification
            .prepared
            .as_ref()
            .and_then(|p| self.block(&p.block))
            .cloned();
        Some(Plan {
            carried,
            justification: Some(justification),
        })
    }

    /// N1.
    pub fn propose(&mut self, plan: Plan, block: Arc<Block>, now_ms: u64) {
        let vote = self.sign(Phase::Prepare, block.hash());
        let proposal = Proposal {
            vote,
            justification: plan.justification,
        };
        self.outbox
            .push(Message::Proposal(proposal.clone(), block.clone()));
        self.stand_by(proposal, block, vote, now_ms);
    }

    /// N2, V4: every check of a proposal but executing its block, which the replica does next. `clock_ms` is
    /// the time at which the header arrived.
    pub fn screen(
        &self,
        from: &PublicKey,
        proposal: Proposal,
        header: &Header,
        clock_ms: u64,
    ) -> Result<Screened, Refusal> {
        let vote = &proposal.vote;
        self.context.check_sender(from, &vote.key, vote.height)?;
        let has_voted = vote.view == self.view() && self.promises.prepare.is_some();
        if vote.view < self.view() || has_voted || Some(vote.view) <= self.spoiled {
            return Err(Refusal::Stale);
        }
        let primary = self.context.schedule.primary(vote.view);
        if vote.key != primary.key {
            return Err(Refusal::WrongSender);
        }
        if vote.phase != Phase::Prepare || vote.block != header.hash() {
            return Err(Refusal::WrongBlock);
        }
        self.context.check_vote(vote)?;

        let carried = match (&proposal.justification, vote.view) {
            (None, View(0)) => None,
            (Some(justification), View(1..)) => {
                self.check_justification(justification, vote.view)?
            }
            _ => return Err(Refusal::Unjustified),
        };
        match carried {
            // A quorum found its proposer and its time right when it was new.
            Some(carried) if carried == vote.block => {}
            Some(_) => return Err(Refusal::WrongBlock),
            None => {
                let is_idle = vote.view == View(0) && header.transaction_count == 0;
                if is_idle || header.proposer != primary.name {
                    return Err(Refusal::NotNew);
                }
                self.check_time(header.time_ms, vote.view, clock_ms)?;
            }
        }
        Ok(Screened(proposal))
    }

    /// Whether this is the proposal of a view that it has left, and that the others may still decide.
    pub fn is_late_proposal(&self, from: &PublicKey, vote: &Vote, header: &Header) -> bool {
        let is_primary = *from == self.context.schedule.primary(vote.view).key;
        let is_new = vote.block == header.hash() && self.block(&vote.block).is_none();
        vote.view < self.view() && is_primary && vote.key == *from && is_new
    }

    /// A time far ahead is in order only if it is the parent's, since time may not fall. A block may
    /// be older by as much as its view lasts longer than T, since syncing and sending it takes that time.
    fn check_time(&self, time_ms: u64, view: View, clock_ms: u64) -> Result<(), Refusal> {
        let ahead = i128::from(time_ms) - i128::from(clock_ms);
        let drift = i128::from(self.context.params.max_clock_drift_ms);
        let delay = i128::from(self.timeout_ms(view) - self.context.params.view_timeout_ms);
        if ahead < -drift - delay || (ahead > drift && time_ms > self.context.parent_time_ms) {
            return Err(Refusal::Untimely(ahead));
        }
        Ok(())
    }

    /// V3: the view has begun, though its block's transactions may be yet to come.
    pub fn await_block(&mut self, Screened(proposal): &Screened, now_ms: u64) {
        if proposal.vote.view > self.view() {
            self.enter(proposal.vote.view);
        }
        self.timer_started_ms.get_or_insert(now_ms);
    }

    /// N2: the block is valid, and is the one whose header was screened.
    pub fn accept(&mut self, screened: Screened, block: Arc<Block>, now_ms: u64) {
        self.await_block(&screened, now_ms);
        let Screened(proposal) = screened;
        let vote = self.sign(Phase::Prepare, proposal.vote.block);
        self.outbox.push(Message::Vote(vote));
        self.stand_by(proposal, block, vote, now_ms);
    }

    /// The block is invalid. The timer deals with its primary.
    pub fn reject(&mut self, Screened(proposal): Screened) {
        self.spoiled = Some(proposal.vote.view);
    }

    fn stand_by(&mut self, proposal: Proposal, block: Arc<Block>, own: Vote, now_ms: u64) {
        self.blocks.insert(own.block, block);
        self.prepares.insert(proposal.vote);
        self.prepares.insert(own);
        self.promises.proposal = Some(proposal);
        self.promises.prepare = Some(own);
        self.timer_started_ms.get_or_insert(now_ms);
        self.commit_if_prepared();
    }

    pub fn on_vote(&mut self, from: &PublicKey, vote: Vote) -> Result<(), Refusal> {
        self.context.check_sender(from, &vote.key, vote.height)?;
        let is_prepared = vote.view == self.view() && self.promises.commit.is_some();
        let tally = match vote.phase {
            Phase::Prepare if vote.view < self.promises.view || is_prepared => {
                return Err(Refusal::Stale);
            }
            Phase::Prepare => &mut self.prepares,
            Phase::Commit => &mut self.commits,
        };
        if !tally.is_new(&vote) {
            return Err(Refusal::Stale);
        }
        self.context.check_vote(&vote)?;
        tally.insert(vote);
        self.commit_if_prepared();
        Ok(())
    }

    /// N3.
    fn commit_if_prepared(&mut self) {
        let (Some(Vote { block, .. }), None) = (self.promises.prepare, self.promises.commit) else {
            return;
        };
        let Some(certificate) = self.prepares.certificate(self.view(), block) else {
            return;
        };
        let vote = self.sign(Phase::Commit, block);
        self.promises.prepared = Some(Prepared { block, certificate });
        self.promises.commit = Some(vote);
        self.commits.insert(vote);
        self.outbox.push(Message::Vote(vote));
    }
}
