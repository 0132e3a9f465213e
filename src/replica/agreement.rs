//! Drives PBFT from height to height: feeds it messages, executes its blocks and commits its decisions.

use std::{collections::BTreeMap, mem, sync::Arc};

use super::{Committed, Fatal, Halt, Message, Replica, Report, schedule_after};
use crate::{
    chain::{Block, Certificate, Phase, View, head::Invalid},
    consensus::{self, Context, Pbft, Promises, Refusal},
    crypto::PublicKey,
    ledger::PROTOCOL_VERSION,
};

/// How many heights ahead a message may be and still be kept.
const EARLY_HEIGHTS: u64 = 3;

/// Messages for heights that have not begun here, within a byte budget for each sender.
#[derive(Default)]
pub(super) struct Early(BTreeMap<PublicKey, (usize, Vec<consensus::Message>)>);

impl Replica {
    /// The most that is kept for any one sender, and the budget for that.
    pub fn early_bytes(&self) -> (usize, usize) {
        let most = self.early.0.values().map(|(bytes, _)| *bytes).max();
        (most.unwrap_or(0), self.early_budget())
    }

    fn early_budget(&self) -> usize {
        EARLY_HEIGHTS as usize * (self.head.params().max_block_bytes as usize + (64 << 10))
    }

    pub(super) fn on_consensus(&mut self, from: PublicKey, message: consensus::Message) -> Result<(), Halt> {
        let height = message.height();
        self.peers.hint(from, height.previous());
        if !self.has_seat(&from) {
            // A validator of an epoch that this node has not reached, or has left.
            return Err(Refusal::Stale.into());
        }
        self.witness_message(&from, &message);
        match height.0.checked_sub(self.next_height().0) {
            Some(0) => self.deliver(from, message),
            Some(1..=EARLY_HEIGHTS) => self.keep(from, message),
            _ => Err(Refusal::Stale.into()),
        }
    }

    fn keep(&mut self, from: PublicKey, message: consensus::Message) -> Result<(), Halt> {
        let budget = self.early_budget();
        let (bytes, messages) = self.early.0.entry(from).or_default();
        if *bytes + message.size() > budget {
            return Err(Refusal::OverBudget.into());
        }
        *bytes += message.size();
        messages.push(message);
        Ok(())
    }

    fn deliver(&mut self, from: PublicKey, message: consensus::Message) -> Result<(), Halt> {
        let (pbft, now) = (self.pbft.as_mut().ok_or(Refusal::Stale)?, self.now);
        match message {
            consensus::Message::Vote(vote) => pbft.on_vote(&from, vote)?,
            consensus::Message::ViewChange(change) => pbft.on_view_change(&from, change, now.steady_ms)?,
            consensus::Message::Proposal(proposal, block) => {
                let screened = pbft.screen(&from, proposal, block.clone(), now.clock_ms)?;
                let verdict = self.validate(&block)?;
                let pbft = self.pbft.as_mut().ok_or(Refusal::Stale)?;
                match verdict {
                    Ok(()) => pbft.accept(screened, now.steady_ms),
                    Err(invalid) => {
                        pbft.reject(screened);
                        return Err(Refusal::from(invalid).into());
                    }
                }
            }
        }
        Ok(())
    }

    /// Executes a block once, and keeps the result for its commit.
    pub(super) fn validate(&mut self, block: &Arc<Block>) -> Result<Result<(), Invalid>, Fatal> {
        let hash = block.hash();
        if let Some(executed) = self.candidates.get(&hash) {
            // The hash covers only the header, so this copy's transactions are still unchecked.
            return Ok(if executed.block == *block { Ok(()) } else { Err(Invalid::Body) });
        }
        let verdict = self.head.execute(block, &self.verifier)?;
        Ok(verdict.map(|executed| drop(self.candidates.insert(hash, executed))))
    }

    /// Does all that needs no further message: times out, proposes, commits.
    pub(super) fn advance(&mut self) -> Result<(), Fatal> {
        self.commit_decided()?;
        self.check_timer();
        self.propose()?;
        // A lone validator decides as it proposes. It commits one block a step, so that each is stored.
        let height = self.head.height();
        self.commit_decided()?;
        if self.head.height() != height && !self.pool.is_empty() {
            self.wake.at(self.now.steady_ms);
        }
        self.drain_pbft();
        Ok(())
    }

    pub(super) fn view_deadline_ms(&self) -> Option<u64> {
        let pbft = self.pbft.as_ref()?;
        let primary = pbft.primary();
        let gone_ms =
            if primary == self.me { u64::MAX } else { self.peers.gone_ms(&primary, self.timeout_ms()) };
        pbft.deadline_ms(self.watch.since_ms(), gone_ms)
    }

    fn check_timer(&mut self) {
        self.refresh_watch();
        if self.view_deadline_ms().is_some_and(|deadline| deadline <= self.now.steady_ms)
            && let Some(pbft) = &mut self.pbft
        {
            pbft.time_out(self.now.steady_ms);
        }
    }

    fn propose(&mut self) -> Result<(), Fatal> {
        let Some(plan) = self.pbft.as_ref().and_then(Pbft::plan) else { return Ok(()) };
        let block = match plan.carried.clone() {
            Some(block) => block,
            None => {
                let Some(executed) = self.build(plan.allows_empty())? else { return Ok(()) };
                let block = executed.block.clone();
                self.candidates.insert(executed.head.hash, executed);
                block
            }
        };
        if let Some(pbft) = &mut self.pbft {
            pbft.propose(plan, block, self.now.steady_ms);
        }
        Ok(())
    }

    /// Moves PBFT's new promises and messages to the effects.
    fn drain_pbft(&mut self) {
        let Some(pbft) = &mut self.pbft else { return };
        let (promises, messages) = pbft.take_output();
        self.candidates.retain(|hash, _| pbft.block(hash).is_some());
        if let Some(promises) = promises {
            self.spoke_ms = self.now.steady_ms;
            self.promise(promises);
        }
        for message in messages {
            if let consensus::Message::ViewChange(change) = &message {
                self.report(Report::EnteredView { height: change.signed.height, view: change.signed.view });
            }
            self.tell_validators(Message::Consensus(message));
        }
    }

    pub(super) fn promise(&mut self, promises: Promises) {
        self.promises = Some(promises.clone());
        self.effects.promises = Some(promises);
    }

    pub(super) fn commit_decided(&mut self) -> Result<(), Fatal> {
        while let Some(pbft) = &self.pbft
            && let Some((hash, certificate)) = pbft.decision()
            && let Some(block) = pbft.block(&hash).cloned()
        {
            self.commit(&block, certificate)?;
        }
        Ok(())
    }

    /// The one way onto the chain, for live blocks and fetched ones. The caller has checked the
    /// certificate, and that the transactions are those that the header names.
    pub(super) fn commit(&mut self, block: &Arc<Block>, certificate: Certificate) -> Result<(), Fatal> {
        let height = block.header.height;
        let mut executed = match self.candidates.remove(&block.hash()) {
            Some(executed) => executed,
            None => (self.head.execute(block, &self.verifier)?)
                .map_err(|cause| Fatal::Diverged { height, cause })?,
        };
        self.drain_pbft();
        self.candidates.clear();
        if self.written_back > self.shed_at {
            self.shed_at = self.written_back;
            executed.head.state.tree = executed.head.state.tree.shed(self.written_back.0);
        }
        certificate.votes(Phase::Commit, height, executed.head.hash).for_each(|vote| self.witness_vote(vote));

        let first = self.schedule.primary(View(0)).key;
        self.head = executed.head.clone();
        self.schedule = schedule_after(&self.head);
        if self.schedule.primary(View(0)).key != first {
            self.watch.took_over(self.now.steady_ms);
        }
        self.committed_ms = Some(self.now.steady_ms);
        self.clean_pool(&executed)?;
        self.catch_up.on_progress();
        self.effects.commits.push(Committed { executed, certificate });
        self.open_height();
        self.tell_followers();
        self.replay_early()
    }

    /// Starts voting at the next height, if this node may.
    pub(super) fn open_height(&mut self) {
        self.pbft = None;
        let protocol_version = self.head.state.governance.protocol_version;
        if protocol_version > PROTOCOL_VERSION {
            return self.report(Report::UpgradeNeeded { protocol_version });
        }
        let Some(promises) = self.promises_for_next_height() else { return };
        if self.head.validators.contains(&self.me) {
            let context = Context {
                chain_id: self.head.chain_id,
                height: self.next_height(),
                parent_time_ms: self.head.header.time_ms,
                schedule: self.schedule.clone(),
                params: *self.head.params(),
                key: self.key.clone(),
                verifier: self.verifier.clone(),
            };
            self.pbft = Some(Pbft::new(context, promises, self.now.steady_ms));
        }
    }

    fn replay_early(&mut self) -> Result<(), Fatal> {
        // The timer first, or a primary could outrun it for ever with blocks that leave somebody out.
        self.check_timer();
        for (from, (_, messages)) in mem::take(&mut self.early.0) {
            for message in messages {
                let is_early = message.height() > self.next_height();
                let result = if is_early { self.keep(from, message) } else { self.deliver(from, message) };
                self.note(from, result)?;
            }
        }
        Ok(())
    }
}
