//! Drives PBFT from height to height: feeds it messages, executes its blocks and commits its decisions.

use std::sync::Arc;

use super::{
    Committed, Fatal, Halt, Replica, Report,
    early::{Addressed, Arrival, EARLY_HEIGHTS, Early},
    pace::Wait,
    schedule_after,
};
use crate::{
    chain::{Block, Certificate, Phase, View, head::Invalid},
    consensus::{self, Context, Pbft, Promises, Proposal, Refusal},
    crypto::PublicKey,
    ledger::PROTOCOL_VERSION,
};

impl Replica {
    /// The most that is kept for any one sender, and the budget for that.
    pub fn early_bytes(&self) -> (usize, usize) {
        (self.early.most_bytes(), Early::budget(self.head.params()))
    }

    pub(super) fn on_consensus(&mut self, from: PublicKey, message: Addressed) -> Result<(), Halt> {
        self.peers.hint(from, message.height().previous());
        if !self.has_seat(&from) {
            // A validator of an epoch that this node has not reached, or has left.
            return Err(Refusal::Stale.into());
        }
        self.witness_message(&from, &message);
        self.route(Arrival {
            from,
            message,
            clock_ms: self.now.clock_ms,
        })
    }

    fn route(&mut self, arrival: Arrival) -> Result<(), Halt> {
        match arrival.message.height().0.checked_sub(self.next_height().0) {
            Some(0) => {
                let result = self.deliver(arrival);
                self.drain_pbft();
                result
            }
            Some(1..=EARLY_HEIGHTS) => Ok(self.early.keep(arrival, self.head.params())?),
            _ => Err(Refusal::Stale.into()),
        }
    }

    fn deliver(
        &mut self,
        Arrival {
            from,
            message,
            clock_ms,
        }: Arrival,
    ) -> Result<(), Halt> {
        let pbft = self.pbft.as_mut().ok_or(Refusal::Stale)?;
        match message {
            Addressed::Whole(consensus::Message::Vote(vote)) => Ok(pbft.on_vote(&from, vote)?),
            Addressed::Whole(consensus::Message::ViewChange(change)) => {
                Ok(pbft.on_view_change(&from, change, self.now.steady_ms)?)
            }
            Addressed::Whole(consensus::Message::Proposal(proposal, block)) => {
                self.on_proposal(from, proposal, block, clock_ms)
            }
            Addressed::Outline(outline) => self.on_outline(from, outline, clock_ms),
        }
    }

    pub(super) fn on_proposal(
        &mut self,
        from: PublicKey,
        proposal: Proposal,
        block: Arc<Block>,
        arrived_clock_ms: u64,
    ) -> Result<(), Halt> {
        let pbft = self.pbft.as_mut().ok_or(Refusal::Stale)?;
        let screened = pbft.screen(&from, proposal, &block.header, arrived_clock_ms)?;
        pbft.await_block(&screened, self.now.steady_ms);
        let verdict = self.validate(&block)?;
        let pbft = self.pbft.as_mut().ok_or(Refusal::Stale)?;
        match verdict {
            Ok(()) => pbft.accept(screened, block, self.now.steady_ms),
            Err(invalid) => {
                pbft.reject(screened);
                return Err(Refusal::from(invalid).into());
            }
        }
        self.drain_pbft();
        Ok(())
    }

    /// Executes a block once, and keeps the result for its commit.
    pub(super) fn validate(&mut self, block: &Arc<Block>) -> Result<Result<(), Invalid>, Fatal> {
        let hash = block.hash();
        if let Some(executed) = self.candidates.get(&hash) {
            // The hash covers only the header, so this copy's transactions are still unchecked.
            return Ok(if executed.block == *block {
                Ok(())
            } else {
                Err(Invalid::Body)
            });
        }
        let verdict = self.head.execute(block, &self.verifier)?;
        Ok(verdict.map(|executed| drop(self.candidates.insert(hash, executed))))
    }

    /// Does all that needs no further message: times out, proposes, commits.
    pub(super) fn advance(&mut self) -> Result<(), Fatal> {
        self.commit_waiting_page()?;
        self.rebuild()?;
        self.commit_decided()?;
        // That commit may have opened an outline that came early.
        self.rebuild()?;
        self.commit_decided()?;
        self.check_timer();
        self.send_notices()?;
        self.spread();
        self.age_own_batches();
        self.propose()?;
        self.drain_pbft();
        // A lone validator decides as it proposes. It commits one block a step, so that each is stored.
        let height = self.head.height();
        self.commit_decided()?;
        if self.head.height() != height && !self.pool.is_empty() {
            self.wake.at(self.now.steady_ms);
        }
        self.drain_pbft();
        Ok(())
    }

    /// A primary does not hold itself to its pool: it may be waiting until the others hold what is there.
    fn watched_since_ms(&self) -> Option<u64> {
        self.watch.since_ms().filter(|_| self.primary() != self.me)
    }

    /// A height that an honest validator has ended needs no other primary, however long its block takes to come.
    pub(super) fn view_deadline_ms(&self) -> Option<u64> {
        self.view_end_ms()
            .filter(|end_ms| *end_ms > self.now.steady_ms || !self.is_behind())
    }

    fn view_end_ms(&self) -> Option<u64> {
        let (pbft, primary) = (self.pbft.as_ref()?, self.primary());
        if primary == self.me {
            return pbft.deadline_ms(None, false, u64::MAX);
        }
        // A primary that waits for its disk is silent too, so its silence may last as long as its view.
        let gone_ms = self.peers.gone_ms(&primary, pbft.timeout_ms(pbft.view()));
        pbft.deadline_ms(self.watched_since_ms(), !self.pool.is_empty(), gone_ms)
    }

    /// Notes how long the primary has kept this node waiting so far.
    fn observe_timer(&mut self) {
        let Some(pbft) = &self.pbft else { return };
        let Some(since_ms) = pbft.timer_since_ms(self.watched_since_ms()) else {
            return;
        };
        if self.is_behind() {
            return self.pace.forget_wait();
        }
        let (view, primary) = (pbft.view(), pbft.primary());
        self.pace.observe(
            Wait {
                view,
                primary,
                since_ms,
                timeout_ms: pbft.timeout_ms(view),
            },
            self.now.steady_ms,
        );
    }

    fn check_timer(&mut self) {
        self.refresh_watch();
        self.recover();
        self.observe_timer();
        if self
            .view_deadline_ms()
            .is_some_and(|deadline| deadline <= self.now.steady_ms)
            && let Some(pbft) = &mut self.pbft
        {
            pbft.time_out(self.now.steady_ms);
            self.drain_pbft();
        }
    }

    fn propose(&mut self) -> Result<(), Fatal> {
        let Some(plan) = self.pbft.as_ref().and_then(Pbft::plan) else {
            return Ok(());
        };
        let block = match plan.carried.clone() {
            Some(block) => block,
            None => {
                let Some(executed) = self.build(plan.allows_empty())? else {
                    return Ok(());
                };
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
            self.promise(promises);
        }
        for message in messages {
            if let consensus::Message::ViewChange(change) = &message {
                self.report(Report::EnteredView {
                    height: change.signed.height,
                    view: change.signed.view,
                });
                self.give_up_proposal(change.signed.view);
            }
            self.publish(message);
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
    pub(super) fn commit(
        &mut self,
        block: &Arc<Block>,
        certificate: Certificate,
    ) -> Result<(), Fatal> {
        let height = block.header.height;
        let mut executed = match self.candidates.remove(&block.hash()) {
            Some(executed) => executed,
            None => (self.head.execute(block, &self.verifier)?)
                .map_err(|cause| Fatal::Diverged { height, cause })?,
        };
        self.drain_pbft();
        self.candidates.clear();
        self.observe_timer();
        self.pace.on_commit(
            certificate.view,
            &executed.head.validators,
            self.now.steady_ms,
        );
        if self.written_back > self.shed_at {
            self.shed_at = self.written_back;
            executed.head.state.tree = executed.head.state.tree.evict(self.written_back.0);
        }
        certificate
            .votes(Phase::Commit, height, executed.head.hash)
            .for_each(|vote| self.witness_vote(vote));

        let first = self.schedule.primary(View(0)).key;
        self.head = executed.head.clone();
        self.schedule = schedule_after(&self.head);
        if self.schedule.primary(View(0)).key != first {
            self.watch.took_over(self.now.steady_ms);
        }
        self.committed_ms = Some(self.now.steady_ms);
        self.close_proposal(executed.head.hash);
        self.clean_pool(&executed)?;
        self.catch_up.on_progress();
        self.effects.commits.push(Committed {
            executed,
            certificate,
        });
        self.open_height();
        self.tell_followers();
        self.replay_early()
    }

    /// Starts voting at the next height, if this node may.
    pub(super) fn open_height(&mut self) {
        (self.pbft, self.rebuilding) = (None, None);
        let protocol_version = self.head.state.governance.protocol_version;
        if protocol_version > PROTOCOL_VERSION {
            return self.report(Report::UpgradeNeeded { protocol_version });
        }
        let Some(promises) = self.promises_for_next_height() else {
            return;
        };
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
            self.pbft = Some(Pbft::new(
                context,
                promises,
                self.pace.timeouts,
                self.now.steady_ms,
            ));
            if let Some((proposal, block)) = self.pbft.as_ref().and_then(Pbft::own_proposal) {
                self.publish_proposal(&proposal, &block);
            }
        }
    }

    fn replay_early(&mut self) -> Result<(), Fatal> {
        // The timer first, or a primary could outrun it for ever with blocks that leave somebody out.
        self.check_timer();
        for arrival in self.early.take() {
            let from = arrival.from;
            let result = self.route(arrival);
            self.note(from, result)?;
        }
        Ok(())
    }
}
