//! One node's logic. A [`Replica`] holds the parts, and routes between them.
//!
//! A replica is a function of its inputs and the time. The node and the simulator are two shells
//! around it. Each part owns its state, reads the shared [`Context`], and writes to the [`Outbox`].
//! Signing, executing and syncing are left to the shell, so a slow one holds up nothing else.

mod block_size;
mod catch_up;
mod context;
mod diagnosis;
mod execution;
pub(crate) mod intake;
mod io;
mod job;
mod mending;
mod messages;
mod notices;
mod outbox;
mod own_transaction;
mod peers;
mod pool;
mod proposals;
mod queue;
mod routing;
mod settler;
mod signatures;
mod statuses;
mod writer;

use std::{mem, sync::Arc};

use catch_up::{CatchUp, Server};
pub(crate) use catch_up::{PAGE_BLOCKS, PAGE_BYTES};
use context::Context;
use execution::Executor;
pub(crate) use io::{
    Committed, Effects, Fatal, Gauge, Input, Outgoing, Report, Source, StoredBlocks, Task,
};
pub(crate) use job::{Done, Job};
pub(crate) use mending::Mender;
pub(crate) use messages::{BatchNumber, Dialect, Message, PeerStatus, Progress};
use notices::Notices;
use outbox::{Failure, Outbox};
use peers::Peers;
pub(crate) use peers::{Admitted, admitted};
pub(crate) use pool::DEFAULT_POOL_BYTES;
use pool::{Arrival, Pool};
use proposals::{Proposer, Rebuilder};
pub(crate) use queue::{Lane, Postage, SendQueue};
use settler::Settler;
use signatures::{Asker, Signer};
use statuses::Pulse;
use writer::Writer;
pub(crate) use writer::{Disk, Write, Written};

pub(crate) use crate::consensus::Now;
use crate::{
    api::Status,
    chain::{Block, BlockHash, Evidence, Head, Height, View},
    consensus::{self, Consensus, Timer},
    crypto::{Hash, PublicKey, Verifier},
    ledger::{Address, AssetCode, Debts, Sender, Units, Verified, netting::Plan},
};

/// What a replica starts from.
pub(crate) struct Setup {
    pub head: Head,
    /// The last block that it has ever committed, which is above the head if blocks were lost.
    pub committed: Height,
    pub pool_bytes: usize,
    pub consensus: consensus::Setup,
}

pub(crate) struct Replica {
    context: Context,
    pool: Pool,
    proposer: Proposer,
    rebuilder: Rebuilder,
    executor: Executor,
    writer: Writer,
    catch_up: CatchUp,
    server: Server,
    notices: Notices,
    settler: Settler,
    pulse: Pulse,
    outbox: Outbox,
    next_heartbeat_ms: u64,
    committed_before_start: Height,
}

impl Replica {
    /// The first [`Self::step`] is due at once.
    pub fn new(setup: Setup, now: Now) -> Self {
        let consensus::Setup { me, seed, .. } = setup.consensus;
        let mut replica = Self {
            context: Context {
                me,
                verifier: setup.consensus.verifier.clone(),
                now,
                head: setup.head.clone(),
                committed_ms: None,
                sync_ms: 0,
                signer: Signer::default(),
                peers: Peers::new(now.steady_ms),
                consensus: Consensus::new(setup.consensus, &setup.head, now),
            },
            pool: Pool::new(setup.pool_bytes, me, now),
            proposer: Proposer::default(),
            rebuilder: Rebuilder::default(),
            executor: Executor::new(setup.head),
            writer: Writer::default(),
            catch_up: CatchUp::default(),
            server: Server::default(),
            notices: Notices::new(seed),
            settler: Settler::default(),
            pulse: Pulse::default(),
            outbox: Outbox::default(),
            next_heartbeat_ms: now.steady_ms,
            committed_before_start: setup.committed,
        };
        replica.report_upgrade();
        replica.consult(consensus::Input::Start);
        replica
    }

    /// Takes what has arrived, which is nothing if only [`Self::deadline_ms`] has come.
    pub fn step(
        &mut self,
        inputs: impl IntoIterator<Item = Input>,
        now: Now,
        stored: &impl StoredBlocks,
    ) -> Result<Effects, Fatal> {
        self.context.now = now;
        self.outbox.wake_ms = None;
        self.measure();
        for input in inputs {
            self.on_input(input)?;
        }
        if now.steady_ms >= self.next_heartbeat_ms {
            self.on_heartbeat()?;
        }
        self.advance_height()?;

        let (context, outbox) = (&self.context, &mut self.outbox);
        self.pool.tell_primary(context, outbox);
        for peer in self.pool.owed_acknowledgements() {
            statuses::send(context, &mut self.pool, peer, outbox);
        }
        self.pool.forward_overdue(context, outbox);
        let first_lacked = self.executor.first_lacked(context);
        self.catch_up.fetch(
            context,
            first_lacked,
            self.rebuilder.expected(context),
            outbox,
        );
        self.server.serve(context, stored, outbox)?;
        self.pulse.after_step(context);
        self.context.signer.ask_next(now.steady_ms, outbox);
        Ok(mem::take(&mut outbox.effects))
    }

    /// What must be synced next, unless the last write is still unanswered. A shell that has
    /// answers at hand steps with them first, so that one sync covers all that they lead to.
    pub fn take_write(&mut self) -> Option<Write> {
        self.writer.take(self.context.now.steady_ms)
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
        match input {
            Input::Message { from, .. } if self.outbox.is_ignoring(&from) => {}
            Input::Message { from, message } => {
                let result = self.on_message(from, message);
                self.outbox.report_refusal(from, result)?;
            }
            Input::Transactions {
                source,
                transactions,
                admitted_at,
            } => {
                let arrival = Arrival {
                    transactions,
                    admitted_at,
                };
                self.pool
                    .on_transactions(&self.context, source, arrival, &mut self.outbox)?;
            }
            Input::Link { peer, dialect } => self.on_link(peer, dialect),
            Input::Gauges(gauges) => {
                for (peer, gauge) in gauges {
                    self.context.peers.on_gauge(&peer, gauge);
                }
                self.measure();
            }
            Input::Receiving { from, bytes } => {
                self.context.peers.on_receiving(from, self.context.now);
                self.catch_up.on_receiving(&self.context, from, bytes);
            }
            Input::BlockWanted => self.notices.is_block_wanted = true,
            Input::Refetch(height) => self.catch_up.refetch(height),
            Input::Salvaged(blocks) => self.catch_up.on_salvaged(&self.context, blocks),
            Input::Signed { digest, signature } => self.on_signed(digest, signature)?,
            Input::SignerFailed(cause) => self.context.signer.on_failed(cause),
            Input::Executed(done) => self.on_executed(*done)?,
            Input::Written(written) => self.on_written(written)?,
        }
        Ok(())
    }

    fn on_heartbeat(&mut self) -> Result<(), Fatal> {
        self.next_heartbeat_ms =
            self.context.now.steady_ms + self.context.duration_ms(Timer::Heartbeat);
        self.outbox.forgive_peers();
        self.pulse
            .on_heartbeat(&self.context, &mut self.pool, &mut self.outbox);
        self.consult(consensus::Input::Heartbeat);
        self.proposer.on_heartbeat(&self.context, &mut self.outbox);
        self.pool.on_heartbeat(&self.context)
    }

    /// Does all for the open height that needs no further input.
    fn advance_height(&mut self) -> Result<(), Fatal> {
        self.finish_rebuilding();
        self.tick();

        let (context, outbox) = (&self.context, &mut self.outbox);
        self.writer
            .commit(self.executor.take_decided(context, outbox)?);
        if !self.writer.is_backed_up()
            && let Some(next) = self.executor.accepts_from()
            && let Some(page) = self.catch_up.take_page(next)
        {
            self.executor
                .execute_certified(context, page.from, page.blocks, outbox);
        }
        if let Some(digest) = self.notices.draft(context, &self.pool) {
            outbox.sign(Asker::Notices, digest);
        }
        self.pool.spread(context, outbox);
        if !self.executor.is_committing(context) {
            self.settler.advance(context, &self.pool, outbox)?;
            if !self.catch_up.is_next_block_coming(context) {
                self.rebuilder.fetch(context, outbox);
            }
            self.consult(consensus::Input::ReadyToBuild);
        }
        self.executor.drop_unneeded(&self.context);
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

    /// What could settle when this node last looked.
    pub fn settlement(&self) -> &Plan {
        self.settler.plan()
    }

    /// What waits in queues in an account's favour.
    pub fn incoming(&self, payee: Address, asset: AssetCode) -> Units {
        let book = self.settler.book();
        book.map_or(Units(0), |book| book.incoming(payee, asset))
    }

    /// How many queues there are, and what up to `most` of them hold.
    pub fn debts(&self, most: usize) -> (usize, Vec<Debts>) {
        let book = self.settler.book();
        book.map(|book| book.debts(most)).unwrap_or_default()
    }

    /// How many payments wait in queues.
    pub fn queued_payments(&self) -> usize {
        self.settler.book().map_or(0, |book| book.len())
    }

    /// The bytes in the pool, and its capacity.
    pub fn pool_bytes(&self) -> (usize, usize) {
        (self.pool.pending().bytes, self.pool.pending().capacity)
    }

    /// What this node's own clients may still add.
    pub fn room_for_clients(&self) -> intake::Room {
        self.pool.room_for_clients(&self.context)
    }

    /// As [`Self::room_for_clients`], or `None` if that is what it was at the last call.
    pub fn take_changed_room(&mut self) -> Option<intake::Room> {
        self.pool.take_changed_room(&self.context)
    }

    /// `name` stands in where the chain has none for this node.
    pub fn diagnose(&self, name: &str, network: &str) -> Status {
        diagnosis::diagnose(
            &self.context,
            &self.pool,
            self.context
                .consensus
                .is_under_way(&self.conditions(), self.context.now),
            name,
            network,
        )
    }
}
