//! One node's logic. A [`Replica`] routes what arrives to its parts, and what they say to each other.
//!
//! A replica is a function of its inputs and the time. The node and the simulator are two shells
//! around it. Each part owns its state, reads the shared [`Context`], and writes to the [`Outbox`].

mod block_size;
mod catch_up;
mod context;
mod diagnosis;
mod execution;
pub(crate) mod intake;
mod io;
mod messages;
mod notices;
mod outbox;
mod peers;
mod pool;
mod proposals;
mod queue;
mod statuses;

use std::{mem, sync::Arc};

use catch_up::{CatchUp, PAGE_BLOCKS, PAGE_BYTES, Page, Server, Wanted};
use context::Context;
use execution::Executor;
pub(crate) use io::{
    Committed, Disk, Effects, Fatal, Gauge, Input, Outgoing, Released, Report, Source,
};
pub(crate) use messages::{BatchNumber, Dialect, Message, PeerStatus, Progress};
use notices::Notices;
use outbox::{Failure, Outbox};
use peers::Peers;
pub(crate) use peers::{Admitted, admitted};
pub(crate) use pool::DEFAULT_POOL_BYTES;
use pool::Pool;
use proposals::{Proposer, Rebuilder};
pub(crate) use queue::{Lane, Postage, SendQueue};

pub(crate) use crate::consensus::Now;
use crate::{
    api::Status,
    chain::{
        Block, BlockHash, Certificate, CertifiedBlock, Evidence, Head, Height, Phase, View,
        head::Invalid,
    },
    consensus::{
        self, Conditions, Consensus, Output, PeerMessage, Refusal, Stale, Timer, VoteState,
        slowest_honest,
    },
    crypto::{Hash, PublicKey, SecretKey, Verifier},
    ledger::{Sender, Verified},
};

/// What a replica starts from.
pub(crate) struct Setup {
    pub key: Arc<SecretKey>,
    pub verifier: Arc<Verifier>,
    pub head: Head,
    /// `None` if the journal is lost.
    pub vote_state: Option<VoteState>,
    pub evidence: Vec<Evidence>,
    /// Random, and new at each start.
    pub seed: Hash,
    pub pool_bytes: usize,
    /// The operator's override: vote after a lost journal without hearing from a quorum.
    pub vote_without_journal: bool,
}

pub(crate) struct Replica {
    key: Arc<SecretKey>,
    context: Context,
    pool: Pool,
    proposer: Proposer,
    rebuilder: Rebuilder,
    executor: Executor,
    catch_up: CatchUp,
    server: Server,
    notices: Notices,
    outbox: Outbox,
    effects: Effects,
    decided: Option<(Arc<Block>, Certificate)>,
    written_back: Height,
    next_heartbeat_ms: u64,
}

impl Replica {
    /// The first [`Self::step`] is due at once.
    pub fn new(setup: Setup, now: Now) -> Self {
        let me = setup.key.public();
        let consensus = consensus::Setup {
            me,
            verifier: setup.verifier.clone(),
            vote_state: setup.vote_state,
            evidence: setup.evidence,
            seed: setup.seed,
            vote_without_journal: setup.vote_without_journal,
        };
        let mut replica = Self {
            key: setup.key,
            context: Context {
                me,
                verifier: setup.verifier,
                now,
                consensus: Consensus::new(consensus, &setup.head, now),
                head: setup.head,
                committed_ms: None,
                sync_ms: 0,
                peers: Peers::new(now.steady_ms),
            },
            pool: Pool::new(setup.pool_bytes, me, now),
            proposer: Proposer::default(),
            rebuilder: Rebuilder::default(),
            executor: Executor::default(),
            catch_up: CatchUp::default(),
            server: Server::default(),
            notices: Notices::new(setup.seed),
            outbox: Outbox::default(),
            effects: Effects::default(),
            decided: None,
            written_back: Height(0),
            next_heartbeat_ms: now.steady_ms,
        };
        replica.report_upgrade();
        replica
            .consult(consensus::Input::Start)
            .expect("starting reads no storage");
        replica
    }

    /// Takes what has arrived, which is nothing if only [`Self::deadline_ms`] has come. The effects
    /// must be persisted before the next step.
    pub fn step(
        &mut self,
        inputs: impl IntoIterator<Item = Input>,
        now: Now,
        disk: &impl Disk,
    ) -> Result<Effects, Fatal> {
        let stored = self.context.head.height();
        self.context.now = now;
        self.context.sync_ms = disk.sync_ms();
        self.written_back = disk.written_back();
        self.outbox.wake_ms = None;
        self.measure()?;
        for input in inputs {
            self.on_input(input)?;
        }
        if now.steady_ms >= self.next_heartbeat_ms {
            self.on_heartbeat()?;
        }

        if let Some(page) = self.catch_up.take_waiting_page(&self.context) {
            let from = page.from;
            let result = self.commit_page(page);
            self.outbox.wake_at(now.steady_ms);
            self.outbox.report_refusal(from, result)?;
        }
        // The first commit may open an outline that came early.
        for _ in 0..2 {
            self.finish_rebuilding()?;
            if !self.catch_up.is_next_block_coming(&self.context) {
                self.rebuilder.fetch(&self.context, &mut self.outbox);
            }
            self.commit_decided()?;
        }
        self.tick()?;
        if let Some(digest) = self.notices.draft(&self.context, &self.pool) {
            self.sign(digest)?;
        }
        self.pool.spread(&self.context, &mut self.outbox);
        self.consult(consensus::Input::ReadyToBuild)?;
        // A lone validator decides as it proposes.
        let height = self.context.head.height();
        self.commit_decided()?;
        if self.context.head.height() != height && !self.pool.pending().is_empty() {
            self.outbox.wake_at(now.steady_ms);
        }
        self.executor.drop_unneeded(&self.context);

        let (context, outbox) = (&self.context, &mut self.outbox);
        for peer in self.pool.take_owed_acknowledgements() {
            statuses::send(context, &self.pool, peer, outbox);
        }
        self.pool.tell_primary(context, outbox);
        self.pool.forward_overdue(context, outbox);
        self.catch_up
            .fetch(context, self.rebuilder.expected(context), outbox);
        self.server.serve(context, disk, stored, outbox)?;
        self.effects.released = mem::take(&mut outbox.released);
        Ok(mem::take(&mut self.effects))
    }

    /// When the next step is due if nothing arrives, on the steady clock.
    pub fn deadline_ms(&self) -> u64 {
        let deadlines = [
            self.view_deadline_ms(),
            self.pool.deadline_ms(&self.context),
            self.outbox.wake_ms,
        ];
        deadlines
            .into_iter()
            .flatten()
            .fold(self.next_heartbeat_ms, u64::min)
    }

    fn on_input(&mut self, input: Input) -> Result<(), Fatal> {
        let now = self.context.now;
        match input {
            Input::Message { from, message } => {
                let result = self.on_message(from, message);
                self.outbox.report_refusal(from, result)?;
                self.commit_decided()
            }
            Input::Transactions {
                source,
                transactions,
            } => self
                .pool
                .on_transactions(&self.context, source, transactions, &mut self.outbox),
            Input::Link { peer, dialect } => self.on_link(peer, dialect),
            Input::Gauges(gauges) => {
                for (peer, gauge) in gauges {
                    self.context.peers.on_gauge(&peer, gauge);
                }
                self.measure()
            }
            Input::Receiving { from, bytes } => {
                self.context.peers.on_receiving(from, now);
                self.catch_up.on_receiving(&self.context, from, bytes);
                Ok(())
            }
        }
    }

    fn on_message(&mut self, from: PublicKey, message: Message) -> Result<(), Failure> {
        let (context, outbox) = (&mut self.context, &mut self.outbox);
        context.peers.hear(from, context.now);
        if let Some(height) = message.senders_height() {
            context.peers.hint(from, height);
        }
        match message {
            Message::Consensus(message) => {
                self.tell_consensus(from, PeerMessage::Ordering(message))?
            }
            Message::Outline(outline) => {
                self.tell_consensus(from, PeerMessage::Outline(outline))?
            }
            Message::Challenge(challenge) => {
                self.tell_consensus(from, PeerMessage::Challenge(challenge))?
            }
            Message::Answer(answer) => self.tell_consensus(from, PeerMessage::Answer(answer))?,
            Message::Evidence(evidence) => {
                self.tell_consensus(from, PeerMessage::Evidence(evidence))?
            }

            Message::Status(status) => {
                context.peers.on_status(from, status, context.now);
                self.proposer.on_status(context, &self.pool, from, outbox);
            }
            Message::Progress(progress) => {
                self.pool.on_acknowledged(context, from, progress.batch);
                context.peers.on_progress(from, progress, context.now);
                self.proposer.on_status(context, &self.pool, from, outbox);
            }

            Message::Holdings(taken) => self.pool.on_holdings(from, taken),
            Message::Overdue(transactions) => self.pool.on_overdue(context, from, transactions)?,
            Message::OverdueNames(names) => {
                self.pool.on_overdue_names(context, from, names, outbox)?
            }
            Message::FetchOverdue(names) => {
                self.pool.on_fetch_overdue(context, from, names, outbox)?
            }
            Message::OverdueParts(transactions) => {
                self.pool.on_overdue_parts(context, from, transactions)?
            }

            Message::Fetch {
                height,
                block: None,
            } => {
                self.server.on_request(
                    from,
                    height,
                    Wanted::Page {
                        count: PAGE_BLOCKS,
                        bytes: PAGE_BYTES,
                    },
                );
            }
            Message::Fetch {
                height,
                block: Some(block),
            } => self.server.on_request(from, height, Wanted::Block(block)),
            Message::FetchRange {
                first,
                count,
                bytes,
            } => {
                self.server.on_request(
                    from,
                    first,
                    Wanted::Page {
                        count: count.into(),
                        bytes: bytes as usize,
                    },
                );
            }
            Message::FetchParts {
                height,
                block,
                positions,
            } => {
                self.server
                    .on_request(from, height, Wanted::Parts(block, positions));
            }

            Message::Parts {
                block,
                transactions,
            } => self.rebuilder.on_parts(from, block, transactions)?,
            Message::Block(block) if self.rebuilder.on_whole(&from, &block.hash()) => {
                self.on_rebuilt(block)?
            }
            Message::Block(block) => {
                self.catch_up.on_block(context, from)?;
                let result = self.on_missing_block(block);
                self.catch_up.judge_answer(&self.context, from, &result);
                result?;
            }
            Message::Page(blocks) => {
                if let Some(page) = self.catch_up.on_page(context, from, blocks)? {
                    self.commit_page(page)?;
                }
            }
        }
        Ok(())
    }

    fn on_link(&mut self, peer: PublicKey, dialect: Option<Dialect>) -> Result<(), Fatal> {
        self.context.peers.on_link(peer, dialect, self.context.now);
        let (context, outbox) = (&self.context, &mut self.outbox);
        self.catch_up.on_link(&peer);
        self.pool.on_link(context, peer, dialect);
        if dialect.is_none() {
            // If only the link has failed, the peer learns at once that this node is not gone.
            statuses::gossip(context, outbox);
            return Ok(());
        }
        statuses::send(context, &self.pool, peer, outbox);
        for evidence in context.consensus.evidence() {
            outbox.send_direct(context, peer, Message::Evidence(Box::new(evidence.clone())));
        }
        if context.is_validator(&peer) {
            self.proposer.on_link(context, &self.pool, peer, outbox);
            self.consult(consensus::Input::Linked(peer))?;
        }
        Ok(())
    }

    fn on_heartbeat(&mut self) -> Result<(), Fatal> {
        self.next_heartbeat_ms =
            self.context.now.steady_ms + self.context.duration_ms(Timer::Heartbeat);
        statuses::send_to_all(&self.context, &self.pool, &mut self.outbox);
        self.consult(consensus::Input::Heartbeat)?;
        self.proposer.on_heartbeat(&self.context, &mut self.outbox);
        self.pool.on_heartbeat(&self.context)
    }
}

/// The meeting with consensus.
impl Replica {
    fn tell_consensus(&mut self, from: PublicKey, message: PeerMessage) -> Result<(), Fatal> {
        self.consult(consensus::Input::Message { from, message })
    }

    fn consult(&mut self, input: consensus::Input) -> Result<(), Fatal> {
        for output in self.context.consensus.step(input, self.context.now) {
            self.carry_out(output)?;
        }
        Ok(())
    }

    fn carry_out(&mut self, output: Output) -> Result<(), Fatal> {
        let (context, outbox) = (&self.context, &mut self.outbox);
        match output {
            Output::Persist(vote_state) => self.effects.vote_state = Some(vote_state),
            Output::Send { to, message } => outbox.send(context, to, message.into()),
            Output::Propose(proposal, block) => {
                let transactions = self.executor.transactions(&proposal.block());
                self.proposer
                    .propose(context, &self.pool, (proposal, block), transactions, outbox);
            }
            Output::Build { view, allows_empty } => {
                let (height, block) = (context.next_height(), self.build(allows_empty)?);
                self.consult(consensus::Input::Built {
                    height,
                    view,
                    block,
                })?;
            }
            Output::Rebuild(outline) => {
                self.rebuilder.on_outline(context, &self.pool, outline);
                self.finish_rebuilding()?;
            }
            Output::Judge(block) => {
                let verdict = self.executor.judge(context, &block)?;
                self.consult(consensus::Input::Judged { block, verdict })?;
            }
            Output::Sign(digest) => self.sign(digest)?,
            Output::Decide(block, certificate) => self.decided = Some((block, certificate)),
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
                self.effects.evidence.push(*evidence.clone());
                outbox.report(Report::Evidence(evidence.clone()));
                let to = context.peers.linked().map(|(key, _)| *key).collect();
                outbox.push(Outgoing::Message {
                    to,
                    gossip: true,
                    message: Message::Evidence(evidence),
                });
            }
            Output::Refused { from, refusal } => {
                outbox.report_refusal(from, Err(refusal.into()))?
            }
        }
        Ok(())
    }

    fn conditions(&self) -> Conditions {
        Conditions {
            has_work: !self.pool.pending().is_empty(),
            watched_since_ms: self.pool.watched_since_ms(),
            primary: self.context.peers.contact(&self.context.primary()),
            is_behind: self.context.is_behind(),
        }
    }

    fn view_deadline_ms(&self) -> Option<u64> {
        self.context
            .consensus
            .deadline_ms(&self.conditions(), self.context.now)
    }

    fn tick(&mut self) -> Result<(), Fatal> {
        self.pool.refresh_watch(&self.context);
        self.consult(consensus::Input::Tick(self.conditions()))
    }

    fn measure(&mut self) -> Result<(), Fatal> {
        let Context {
            head,
            peers,
            sync_ms,
            ..
        } = &self.context;
        let round_trips = head
            .validators
            .keys()
            .map(|key| peers.gauge(&key).round_trip_ms.unwrap_or(0));
        let round_trip_ms = slowest_honest(round_trips, &head.validators);
        self.consult(consensus::Input::Measured {
            sync_ms: *sync_ms,
            round_trip_ms,
        })
    }

    fn sign(&mut self, digest: Hash) -> Result<(), Fatal> {
        let signature = self.key.sign(&digest);
        if let Some(notice) = self.notices.on_signed(&self.context, digest, signature) {
            self.pool.admit_own(&self.context, vec![notice])?;
        }
        self.consult(consensus::Input::Signed { digest, signature })
    }

    fn build(&mut self, allows_empty: bool) -> Result<Option<Arc<Block>>, Fatal> {
        let Some(selection) =
            self.proposer
                .select(&self.context, &self.pool, allows_empty, &mut self.outbox)
        else {
            return Ok(None);
        };
        let block = self
            .executor
            .build(&self.context, &selection.transactions, allows_empty)?;
        match block {
            Some(_) => self.pool.on_built(&self.context, selection.findings),
            None => self.pool.revalidate(&self.context)?,
        }
        Ok(block)
    }

    fn finish_rebuilding(&mut self) -> Result<(), Fatal> {
        let Some((primary, block)) = self.rebuilder.take_rebuilt(&self.context) else {
            return Ok(());
        };
        let result = self.on_rebuilt(block);
        self.outbox.report_refusal(primary, result)
    }

    fn on_rebuilt(&mut self, block: Arc<Block>) -> Result<(), Failure> {
        if self.context.consensus.status().is_rebuilding {
            return Ok(self.consult(consensus::Input::Rebuilt(block))?);
        }
        self.on_missing_block(block)
    }

    fn on_missing_block(&mut self, block: Arc<Block>) -> Result<(), Failure> {
        if !self.context.is_missing(&block.hash()) {
            return Err(Stale::Unasked.into());
        }
        self.executor.judge_missing(&self.context, &block)?;
        Ok(self.consult(consensus::Input::Fetched(block))?)
    }

    fn commit_decided(&mut self) -> Result<(), Fatal> {
        while let Some((block, certificate)) = self.decided.take() {
            self.commit(&block, certificate)?;
        }
        Ok(())
    }

    fn commit_page(&mut self, page: Page) -> Result<(), Failure> {
        let result = page
            .blocks
            .into_iter()
            .try_for_each(|certified| self.commit_certified(certified));
        self.catch_up
            .judge_answer(&self.context, page.from, &result);
        result
    }

    fn commit_certified(
        &mut self,
        CertifiedBlock { block, certificate }: CertifiedBlock,
    ) -> Result<(), Failure> {
        let Context { head, verifier, .. } = &self.context;
        if block.header.height != self.context.next_height() || head.needs_upgrade().is_some() {
            return Ok(());
        }
        let subject = (Phase::Commit, block.header.height, block.hash());
        certificate
            .check(&head.chain_id, &head.validators, verifier, subject)
            .map_err(Refusal::from)?;
        if !block.is_whole() {
            return Err(Refusal::from(Invalid::Body).into());
        }
        Ok(self.commit(&block, certificate)?)
    }

    /// The one way onto the chain, for live blocks and fetched ones.
    fn commit(&mut self, block: &Arc<Block>, certificate: Certificate) -> Result<(), Fatal> {
        let executed = self
            .executor
            .finish(&self.context, block, self.written_back)?;
        let conditions = self.conditions();
        self.decided = None;
        let outputs = self.context.consensus.step(
            consensus::Input::Committed {
                head: &executed.head,
                certificate: &certificate,
                conditions,
            },
            self.context.now,
        );
        self.context.head = executed.head.clone();
        self.context.committed_ms = Some(self.context.now.steady_ms);
        self.proposer
            .on_commit(&self.context, executed.head.hash, &mut self.outbox);
        self.rebuilder.on_commit();
        self.catch_up.on_commit();
        self.pool.on_commit(&self.context, &executed)?;
        self.effects.commits.push(Committed {
            executed,
            certificate,
        });
        self.report_upgrade();
        for output in outputs {
            self.carry_out(output)?;
        }
        statuses::send_to_followers(&self.context, &mut self.outbox);
        // The timer first, or a primary could outrun it for ever with blocks that leave somebody out.
        self.tick()?;
        while self.context.consensus.status().has_early_messages {
            self.consult(consensus::Input::Resume)?;
        }
        Ok(())
    }

    fn report_upgrade(&mut self) {
        if let Some(protocol_version) = self.context.head.needs_upgrade() {
            self.outbox
                .report(Report::UpgradeNeeded { protocol_version });
        }
    }
}

/// What the shells may read.
impl Replica {
    pub fn head(&self) -> &Head {
        &self.context.head
    }

    pub fn verifier(&self) -> &Verifier {
        &self.context.verifier
    }

    pub fn view(&self) -> View {
        self.context.consensus.status().view
    }

    pub fn primary(&self) -> PublicKey {
        self.context.primary()
    }

    pub fn is_voting(&self) -> bool {
        self.context.is_voting()
    }

    /// A block of the open height that this node has found valid.
    pub fn open_block(&self, hash: &BlockHash) -> Option<&Arc<Block>> {
        self.context.consensus.block(hash)
    }

    pub fn evidence(&self) -> &[Evidence] {
        self.context.consensus.evidence()
    }

    /// The most that is kept of any one sender's messages for later heights, and the limit.
    pub fn early_bytes(&self) -> (usize, usize) {
        self.context.consensus.early_bytes()
    }

    pub fn pending(&self, hash: &Hash) -> Option<&Verified> {
        self.pool.pending().get(hash)
    }

    pub fn pending_with(&self, sender: &Sender) -> Option<&Verified> {
        self.pool.pending().spending(sender)
    }

    /// The bytes in the pool, and its capacity.
    pub fn pool_bytes(&self) -> (usize, usize) {
        (self.pool.pending().bytes, self.pool.pending().capacity)
    }

    /// What this node's own clients may still add.
    pub fn room_for_clients(&self) -> usize {
        self.pool.room_for_clients(&self.context)
    }

    /// `name` stands in where the chain has none for this node.
    pub fn diagnose(&self, name: &str, network: &str) -> Status {
        diagnosis::diagnose(
            &self.context,
            &self.pool,
            self.view_deadline_ms().is_some(),
            name,
            network,
        )
    }
}
