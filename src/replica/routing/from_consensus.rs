//! Steps consensus, and routes its outputs.

use std::sync::Arc;

use crate::{
    chain::{Block, View},
    consensus::{Conditions, Input, Output, slowest_but},
    replica::{Asker, Context, Message, Outgoing, Replica, Report},
};

impl Replica {
    pub(in crate::replica) fn consult(&mut self, input: Input) {
        for output in self.context.consensus.step(input, self.context.now) {
            self.carry_out(output);
        }
    }

    pub(super) fn carry_out(&mut self, output: Output) {
        let (context, outbox) = (&self.context, &mut self.outbox);
        match output {
            Output::Sign(digest) => outbox.sign(Asker::Consensus, digest),
            Output::Persist(vote_state) => self.writer.journal(vote_state),
            Output::Send { to, message } => {
                self.pulse.on_sent(context, &to, &message);
                outbox.send(context, to, message.into());
            }
            Output::Propose(proposal, block) => {
                let transactions = self.executor.transactions(&proposal.block());
                self.proposer
                    .propose(context, &self.pool, (proposal, block), transactions, outbox);
            }
            Output::Build { view, allows_empty } => self.build(view, allows_empty),
            Output::Rebuild(outline) => {
                self.rebuilder.on_outline(context, &self.pool, outline);
                self.finish_rebuilding();
            }
            Output::Judge(block) => self.judge(block),
            Output::Decide(block, certificate) => self.executor.on_decided(block, certificate),
            Output::EnteredView(view) => {
                outbox.report(Report::EnteredView {
                    height: context.next_height(),
                    view,
                });
                self.proposer.on_view(view, outbox);
            }
            Output::NewPrimary => self.pool.on_new_primary(context.now),
            Output::Recovered { votes_from } => outbox.report(Report::Recovered { votes_from }),
            Output::Evidence(evidence) => {
                self.writer.keep_evidence(*evidence.clone());
                outbox.report(Report::Evidence(evidence.clone()));
                let to = context.peers.linked().map(|(key, _)| *key).collect();
                outbox.push(Outgoing::Message {
                    to,
                    gossip: true,
                    message: Message::Evidence(evidence),
                });
            }
            Output::Refused { from, refusal } => outbox.refuse(from, refusal),
        }
    }

    fn build(&mut self, view: View, allows_empty: bool) {
        let (context, outbox) = (&self.context, &mut self.outbox);
        let settlement = self.settler.for_own_block();
        let selection = if self.settler.is_signing_for_own_block() {
            None
        } else {
            self.proposer
                .select(context, &self.pool, settlement, allows_empty, outbox)
        };
        match selection {
            Some(selection) => {
                self.pool.on_selected(context, selection.findings);
                self.executor
                    .build(context, view, selection.transactions, allows_empty, outbox);
            }
            None => self.consult(Input::Built { view, block: None }),
        }
    }

    /// One execution is enough, however many copies of a missing block come meanwhile.
    pub(super) fn judge_missing(&mut self, block: Arc<Block>) {
        if !self.executor.is_judging(&block.hash()) {
            self.judge(block);
        }
    }

    fn judge(&mut self, block: Arc<Block>) {
        let rebuilt = self.rebuilder.take_last();
        if let Some(verdict) = self
            .executor
            .judge(&self.context, &block, rebuilt, &mut self.outbox)
        {
            self.consult(Input::Judged { block, verdict });
        }
    }

    pub(in crate::replica) fn finish_rebuilding(&mut self) {
        if let Some(block) = self.rebuilder.take_rebuilt(&self.context) {
            self.on_rebuilt(block);
        }
    }

    pub(super) fn on_rebuilt(&mut self, block: Arc<Block>) {
        if self.context.consensus.status().is_rebuilding {
            self.consult(Input::Rebuilt(block));
        } else if self.context.is_missing(&block.hash()) {
            self.judge_missing(block);
        }
    }

    pub(in crate::replica) fn conditions(&self) -> Conditions {
        // Not even the operator's override may have it sign where it knows that a block is final.
        let lacks_own_blocks = self.context.head.height() < self.committed_before_start;
        Conditions {
            has_work: !self.pool.pending().is_empty(),
            watched_since_ms: self.pool.watched_since_ms(),
            primary: self.context.peers.contact(&self.context.primary()),
            is_behind: self.context.is_behind() || (lacks_own_blocks && !self.context.is_voting()),
            can_sign: self.context.signer_fault().is_none(),
            is_committing: self.executor.is_committing(&self.context),
        }
    }

    pub(in crate::replica) fn view_deadline_ms(&self) -> Option<u64> {
        self.context
            .consensus
            .deadline_ms(&self.conditions(), self.context.now)
    }

    pub(in crate::replica) fn tick(&mut self) {
        self.pool.refresh_watch(&self.context);
        self.consult(Input::Tick(self.conditions()));
    }

    pub(in crate::replica) fn measure(&mut self) {
        self.context.sync_ms = self.writer.sync_ms(self.context.now.steady_ms);
        let Context {
            head,
            peers,
            sync_ms,
            signer,
            ..
        } = &self.context;
        let round_trips = head
            .validators
            .keys()
            .map(|key| peers.gauge(&key).round_trip_ms.unwrap_or(0));
        let faults = head.protocol.faults_tolerated(head.validators.len());
        let round_trip_ms = slowest_but(faults, round_trips);
        self.consult(Input::Measured {
            // A block waits for half as many signatures as syncs.
            sync_ms: sync_ms + signer.took_ms / 2,
            round_trip_ms,
        });
    }
}
