//! The three phases within a view: rules N1 to N4.
//!
//! Every message that gets here is of this height, and was sent by the validator that it names.

use std::sync::Arc;

use super::{Justification, PrePrepare, Prepared, Round, Step, Turn, statement::Statement};
use crate::{
    chain::{Block, Header, Phase, View, Vote, head::Invalid},
    consensus::{Outline, Output, Proposal, Refusal, Stale, Timer},
};

/// The primary's part.
impl Round {
    /// N1, V4.
    pub(super) fn propose_if_primary(&mut self, turn: &mut Turn) {
        let is_its_turn =
            self.primary() == self.context.me && matches!(self.step, Step::AwaitingProposal);
        if !is_its_turn || self.decided_block().is_some() {
            return;
        }
        if self.view == View(0) {
            return self.build(None, turn);
        }
        let Some(justification) = self.justify() else {
            return;
        };
        match &justification.prepared {
            Some(prepared) => {
                let carried = self.blocks[&prepared.block].clone();
                self.propose(carried, Some(justification), turn);
            }
            None => self.build(Some(justification), turn),
        }
    }

    fn build(&mut self, justification: Option<Justification>, turn: &mut Turn) {
        self.step = Step::Building(justification);
        // A view change ends with a block even if there is nothing to put in it.
        turn.emit(Output::Build {
            view: self.view,
            allows_empty: self.view > View(0),
        });
    }

    pub(super) fn on_built(&mut self, view: View, block: Option<Arc<Block>>, turn: &mut Turn) {
        let Step::Building(justification) = &self.step else {
            return;
        };
        if view != self.view {
            return;
        }
        match block {
            Some(block) => self.propose(block, justification.clone(), turn),
            None => self.step = Step::AwaitingProposal,
        }
    }

    fn propose(&mut self, block: Arc<Block>, justification: Option<Justification>, turn: &Turn) {
        self.start_timer(turn);
        self.step = Step::Preparing(block.hash());
        self.blocks.insert(block.hash(), block.clone());
        self.cast(Statement::PrePrepare {
            view: self.view,
            block,
            justification,
        });
    }
}

/// A backup's part.
impl Round {
    /// `clock_ms` is the date at which the proposal arrived.
    pub(super) fn on_pre_prepare(
        &mut self,
        pre_prepare: PrePrepare,
        block: Arc<Block>,
        clock_ms: u64,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        self.check_may_vote(pre_prepare.view())?;
        self.check_proposal(&pre_prepare, &block.header, clock_ms, turn)?;
        self.begin_view(pre_prepare.view(), turn);
        self.judge(pre_prepare, block, turn);
        Ok(())
    }

    pub(super) fn on_outline(
        &mut self,
        outline: Outline,
        clock_ms: u64,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        let Proposal::Pbft(pre_prepare) = &outline.proposal else {
            return Err(Refusal::AnotherProtocol);
        };
        let view = pre_prepare.view();
        // It gets no vote, but the others may still decide it, and then it need not be fetched.
        if view < self.view && self.is_unknown_proposal(pre_prepare, &outline.header) {
            turn.emit(Output::Rebuild(outline));
            return Ok(());
        }
        self.check_may_vote(view)?;
        // One for each view, so that a primary cannot have the pool searched again and again.
        if view == self.view && matches!(self.step, Step::Rebuilding(_)) {
            return Err(Stale::SecondProposal.into());
        }
        self.check_proposal(pre_prepare, &outline.header, clock_ms, turn)?;
        self.begin_view(view, turn);
        self.step = Step::Rebuilding(pre_prepare.clone());
        turn.emit(Output::Rebuild(outline));
        Ok(())
    }

    fn is_unknown_proposal(&self, pre_prepare: &PrePrepare, header: &Header) -> bool {
        pre_prepare.proposer() == self.context.primary(pre_prepare.view()).key
            && pre_prepare.block() == header.hash()
            && !self.blocks.contains_key(&pre_prepare.block())
    }

    /// Whether a proposal of this view can still get this validator's PREPARE.
    fn check_may_vote(&self, view: View) -> Result<(), Stale> {
        // V1. Its VIEW-CHANGE would otherwise hide a certificate that it came to hold later.
        if view < self.view {
            return Err(Stale::OldView);
        }
        if view > self.view {
            return Ok(());
        }
        match self.step {
            // Nothing is signed for an outline, so a whole proposal may take its place.
            Step::AwaitingProposal | Step::Rebuilding(_) => Ok(()),
            Step::Building(_) | Step::Judging(..) => Err(Stale::SecondProposal),
            // N2. A second PREPARE in one view would let two blocks be prepared.
            Step::Preparing(_) | Step::Committing => Err(Stale::AlreadyVoted),
            // A primary whose block failed gets no second execution in that view.
            Step::Rejected => Err(Stale::RejectedView),
        }
    }

    /// N2, V4: every check of a proposal but executing its block.
    fn check_proposal(
        &self,
        pre_prepare: &PrePrepare,
        header: &Header,
        clock_ms: u64,
        turn: &Turn,
    ) -> Result<(), Refusal> {
        let vote = &pre_prepare.vote;
        let primary = self.context.primary(vote.view);
        if vote.key != primary.key {
            return Err(Refusal::NotThePrimary);
        }
        if vote.phase != Phase::Prepare || vote.block != header.hash() {
            return Err(Refusal::VoteForAnotherBlock);
        }
        self.context.check_signature(vote)?;

        let must_carry = match (vote.view, &pre_prepare.justification) {
            (View(0), None) => None,
            (View(1..), Some(justification)) => {
                self.check_justification(justification, vote.view)?
            }
            (View(0), Some(_)) | (View(1..), None) => return Err(Refusal::MisplacedJustification),
        };
        if header.height != vote.height {
            return Err(Refusal::AnotherHeight);
        }
        match must_carry {
            // A quorum found its proposer and its time right when it was new.
            Some(prepared) if prepared == vote.block => Ok(()),
            Some(_) => Err(Refusal::DropsPreparedBlock),
            None if header.proposer != primary.name => Err(Refusal::AnotherProposer),
            // An idle network makes no blocks.
            None if vote.view == View(0) && header.transaction_count == 0 => {
                Err(Refusal::EmptyBlock)
            }
            None => self.check_time(header.time_ms, vote.view, clock_ms, turn),
        }
    }

    fn check_time(
        &self,
        time_ms: u64,
        view: View,
        clock_ms: u64,
        turn: &Turn,
    ) -> Result<(), Refusal> {
        let params = self.context.params();
        let ahead = i128::from(time_ms) - i128::from(clock_ms);
        let drift = i128::from(params.max_clock_drift_ms);
        // Where views last longer than the setting, syncing and sending a block takes that time.
        let delay = i128::from(turn.timers.duration_ms(Timer::View(view)) - params.view_timeout_ms);
        let is_too_old = ahead < -drift - delay;
        // Time may not fall, so the parent's time is in order however far ahead it is.
        let is_too_new = ahead > drift && time_ms > self.context.parent_time_ms;
        if is_too_old || is_too_new {
            return Err(Refusal::Untimely(ahead));
        }
        Ok(())
    }

    /// V2, V3: a sound proposal shows that its view has begun.
    fn begin_view(&mut self, view: View, turn: &mut Turn) {
        if view > self.view {
            self.enter_view(view, turn);
        }
        self.start_timer(turn);
    }

    pub(super) fn on_rebuilt(&mut self, block: Arc<Block>, turn: &mut Turn) {
        if let Step::Rebuilding(pre_prepare) = &self.step
            && pre_prepare.block() == block.hash()
        {
            self.judge(pre_prepare.clone(), block, turn);
        }
    }

    fn judge(&mut self, pre_prepare: PrePrepare, block: Arc<Block>, turn: &mut Turn) {
        self.step = Step::Judging(pre_prepare, block.clone());
        turn.emit(Output::Judge(block));
    }

    pub(super) fn on_judged(
        &mut self,
        block: Arc<Block>,
        verdict: Result<(), Invalid>,
        turn: &mut Turn,
    ) {
        match (&self.step, verdict) {
            // N2. A hash covers only the header, so a verdict holds for that very copy alone.
            (Step::Judging(pre_prepare, judged), Ok(())) if Arc::ptr_eq(judged, &block) => {
                self.prepare(pre_prepare.clone(), block);
            }
            (Step::Judging(pre_prepare, judged), Err(invalid)) if Arc::ptr_eq(judged, &block) => {
                turn.report_refusal(pre_prepare.proposer(), Err(invalid.into()));
                self.step = Step::Rejected;
            }
            // It was fetched, or its view has ended meanwhile.
            (_, Ok(())) if self.missing().iter().any(|(hash, _)| *hash == block.hash()) => {
                self.blocks.insert(block.hash(), block);
            }
            _ => {}
        }
    }

    fn prepare(&mut self, pre_prepare: PrePrepare, block: Arc<Block>) {
        self.step = Step::Preparing(block.hash());
        self.blocks.insert(block.hash(), block.clone());
        self.prepares.insert(pre_prepare.vote);
        self.cast(Statement::Prepare { pre_prepare, block });
    }
}

/// Everybody's part.
impl Round {
    pub(super) fn on_vote(&mut self, vote: Vote) -> Result<(), Refusal> {
        let tally = match vote.phase {
            Phase::Prepare if vote.view < self.view => return Err(Stale::OldView.into()),
            Phase::Prepare if vote.view == self.view && matches!(self.step, Step::Committing) => {
                return Err(Stale::AlreadyPrepared.into());
            }
            Phase::Prepare => &mut self.prepares,
            // N4: in whichever view.
            Phase::Commit => &mut self.commits,
        };
        if !tally.is_new(&vote) {
            return Err(Stale::Repeated.into());
        }
        self.context.check_signature(&vote)?;
        tally.insert(vote);
        self.commit_if_prepared();
        Ok(())
    }

    /// N3.
    pub(super) fn commit_if_prepared(&mut self) {
        if let Step::Preparing(block) = self.step
            && let Some(certificate) = self.prepares.certificate(self.view, block)
        {
            let prepared = Prepared { block, certificate };
            self.step = Step::Committing;
            self.prepared = Some(prepared.clone());
            self.cast(Statement::Commit(prepared));
        }
    }
}
