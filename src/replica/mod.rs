//! One node's logic: it joins consensus to the ledger, and keeps the pool, the peers and catch-up.
//!
//! A replica is a function of its inputs and the time. The node and the simulator are two shells
//! around it.

mod agreement;
mod building;
mod catch_up;
mod diagnosis;
mod early;
mod holdings;
pub(crate) mod intake;
mod io;
mod messages;
pub(crate) mod outline;
mod overdue;
mod pace;
mod peers;
mod pool;
mod queue;
mod rebuilding;
mod recovery;
mod repeats;
mod serving;
mod spreading;
mod transactions;
mod watch;
mod witness;

use std::{collections::BTreeMap, mem, sync::Arc};

use early::Addressed;
pub(crate) use io::{
    Committed, Disk, Effects, Fatal, Gauge, Input, Now, Outgoing, Released, Report, Source,
};
pub(crate) use messages::{BatchNumber, Dialect, Message, PeerStatus, Progress};
use pace::Timer;
pub(crate) use peers::{Admitted, admitted};
pub(crate) use pool::DEFAULT_POOL_BYTES;
pub(crate) use queue::{Lane, Postage, SendQueue};
pub(crate) use recovery::Answer;
use serving::{PAGE_BLOCKS, PAGE_BYTES, Request, Wanted};

use crate::{
    chain::{BlockHash, Evidence, Head, Height, View, head::Executed},
    consensus::{Pbft, Promises, Refusal, Schedule},
    crypto::{Hash, PublicKey, SecretKey, Verifier},
};

/// What a replica starts from.
pub(crate) struct Setup {
    pub key: Arc<SecretKey>,
    pub verifier: Arc<Verifier>,
    pub head: Head,
    /// `None` if the journal is lost.
    pub promises: Option<Promises>,
    pub evidence: Vec<Evidence>,
    /// Random, and new at each start.
    pub seed: Hash,
    pub pool_bytes: usize,
    /// The operator's override: vote after a lost journal without hearing from a quorum.
    pub vote_without_journal: bool,
}

/// A message was dropped, or the node must stop.
enum Halt {
    Refused(Refusal),
    Fatal(Fatal),
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Fatal> for Halt {
    fn from(fatal: Fatal) -> Self {
        Self::Fatal(fatal)
    }
}

/// The earliest time for which the last step left something to do.
#[derive(Default)]
struct Wake(Option<u64>);

impl Wake {
    fn at(&mut self, ms: u64) {
        self.0 = Some(self.0.map_or(ms, |other| other.min(ms)));
    }
}

pub(crate) struct Replica {
    key: Arc<SecretKey>,
    me: PublicKey,
    verifier: Arc<Verifier>,
    now: Now,
    head: Head,
    schedule: Schedule,
    /// The journal's latest content, or `None` while it is lost.
    promises: Option<Promises>,
    /// Present while this node votes at the next height.
    pbft: Option<Pbft>,
    /// Executions of the blocks that `pbft` holds.
    candidates: BTreeMap<BlockHash, Executed>,
    early: early::Early,
    rebuilding: Option<rebuilding::Rebuilding>,
    fetched: rebuilding::Fetched,
    repeats: repeats::Repeats,
    pace: pace::Pace,
    block_size: building::BlockSize,
    pool: pool::Pool,
    spreader: spreading::Spreader,
    holdings: holdings::Holdings,
    watch: watch::Watch,
    overdue: overdue::Overdue,
    peers: peers::Peers,
    catch_up: catch_up::CatchUp,
    server: serving::Server,
    recovery: recovery::Recovery,
    witness: witness::Witness,
    /// When it last committed.
    committed_ms: Option<u64>,
    next_heartbeat_ms: u64,
    wake: Wake,
    /// The disk's `written_back`: now, and when the state tree last shed.
    written_back: Height,
    shed_at: Height,
    effects: Effects,
}

impl Replica {
    /// The first [`Self::step`] is due at once.
    pub fn new(setup: Setup, now: Now) -> Self {
        let mut replica = Self {
            me: setup.key.public(),
            spreader: spreading::Spreader::new(setup.key.public(), now.clock_ms),
            key: setup.key,
            verifier: setup.verifier,
            now,
            schedule: schedule_after(&setup.head),
            head: setup.head,
            promises: setup.promises,
            pbft: None,
            candidates: BTreeMap::new(),
            early: early::Early::default(),
            rebuilding: None,
            fetched: rebuilding::Fetched::default(),
            repeats: repeats::Repeats::default(),
            pace: pace::Pace::default(),
            block_size: building::BlockSize::default(),
            holdings: holdings::Holdings::default(),
            pool: pool::Pool::new(setup.pool_bytes),
            watch: watch::Watch::new(now.steady_ms),
            overdue: overdue::Overdue::default(),
            peers: peers::Peers::new(now.steady_ms),
            catch_up: catch_up::CatchUp::default(),
            server: serving::Server::default(),
            recovery: recovery::Recovery::new(
                setup.seed,
                setup.vote_without_journal,
                now.steady_ms,
            ),
            witness: witness::Witness::new(setup.evidence),
            committed_ms: None,
            next_heartbeat_ms: now.steady_ms,
            wake: Wake::default(),
            written_back: Height(0),
            shed_at: Height(0),
            effects: Effects::default(),
        };
        replica.open_height();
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
        (self.now, self.wake) = (now, Wake::default());
        (self.written_back, self.pace.sync_ms) = (disk.written_back(), disk.sync_ms());
        self.measure();
        for input in inputs {
            match input {
                Input::Message { from, message } => {
                    let result = self.on_message(from, message);
                    self.note(from, result)?;
                    self.commit_decided()?;
                }
                Input::Transactions {
                    source,
                    transactions,
                } => self.on_transactions(source, transactions)?,
                Input::Link { peer, dialect } => self.on_link(peer, dialect),
                Input::Gauges(gauges) => {
                    gauges
                        .into_iter()
                        .for_each(|(peer, gauge)| self.peers.on_gauge(&peer, gauge));
                    self.measure();
                }
                Input::Receiving { from, bytes } => {
                    self.peers.on_receiving(from, now);
                    self.catch_up.on_receiving(from, bytes, now.steady_ms);
                }
            }
        }
        if now.steady_ms >= self.next_heartbeat_ms {
            self.next_heartbeat_ms = now.steady_ms + self.duration_ms(Timer::Heartbeat);
            self.heartbeat();
            self.expire()?;
            self.challenge();
        }
        self.advance()?;
        self.acknowledge();
        self.forward_overdue();
        self.fetch();
        self.serve(disk)?;
        Ok(mem::take(&mut self.effects))
    }

    /// When the next step is due if nothing arrives, on the steady clock.
    pub fn deadline_ms(&self) -> u64 {
        let timers = [
            self.view_deadline_ms(),
            self.forward_deadline_ms(),
            self.wake.0,
        ];
        timers
            .into_iter()
            .flatten()
            .fold(self.next_heartbeat_ms, u64::min)
    }

    pub fn head(&self) -> &Head {
        &self.head
    }

    pub fn verifier(&self) -> &Verifier {
        &self.verifier
    }

    pub fn view(&self) -> View {
        self.pbft.as_ref().map_or(View(0), Pbft::view)
    }

    pub fn primary(&self) -> PublicKey {
        self.schedule.primary(self.view()).key
    }

    pub fn is_voting(&self) -> bool {
        self.pbft.is_some()
    }

    fn on_message(&mut self, from: PublicKey, message: Message) -> Result<(), Halt> {
        self.peers.hear(from, self.now);
        let mut serve = |height, wanted| {
            self.server.on_request(Request {
                peer: from,
                height,
                wanted,
            });
            Ok(())
        };
        match message {
            Message::Fetch {
                height,
                block: None,
            } => serve(
                height,
                Wanted::Page {
                    count: PAGE_BLOCKS,
                    bytes: PAGE_BYTES,
                },
            ),
            Message::Fetch {
                height,
                block: Some(block),
            } => serve(height, Wanted::Block(block)),
            Message::FetchRange {
                first,
                count,
                bytes,
            } => serve(
                first,
                Wanted::Page {
                    count: count.into(),
                    bytes: bytes as usize,
                },
            ),
            Message::FetchParts {
                height,
                block,
                positions,
            } => serve(height, Wanted::Parts(block, positions)),
            Message::Consensus(message) => self.on_consensus(from, Addressed::Whole(message)),
            Message::Outline(outline) => self.on_consensus(from, Addressed::Outline(outline)),
            Message::Parts {
                block,
                transactions,
            } => self.on_parts(from, block, transactions),
            Message::Status(status) => {
                self.peers.on_status(from, status, self.now);
                self.repeat_proposal_if_lacked(from);
                Ok(())
            }
            Message::Progress(progress) => {
                self.spreader
                    .on_acknowledged(from, progress.batch, self.now.steady_ms);
                self.peers.on_progress(from, progress, self.now);
                self.repeat_proposal_if_lacked(from);
                Ok(())
            }
            Message::Holdings(claim) => {
                self.holdings.on_claim(from, claim);
                Ok(())
            }
            Message::Overdue(transactions) => self.on_overdue(from, transactions),
            Message::OverdueNames(names) => self.on_overdue_names(from, names),
            Message::FetchOverdue(names) => self.on_fetch_overdue(from, names),
            Message::OverdueParts(transactions) => self.on_overdue_parts(from, transactions),
            Message::Page(blocks) => self.on_page(from, blocks),
            Message::Block(block) => self.on_block(from, block),
            Message::Challenge(challenge) => self.on_challenge(from, challenge),
            Message::Answer(answer) => self.on_answer(from, answer),
            // An observer may not make this node check signatures at will.
            Message::Evidence(_) if !self.has_seat(&from) => Err(Refusal::Stale.into()),
            Message::Evidence(evidence) => self.on_evidence(evidence.first, evidence.second),
        }
    }

    fn note(&mut self, from: PublicKey, result: Result<(), Halt>) -> Result<(), Fatal> {
        match result {
            Ok(()) | Err(Halt::Refused(Refusal::Stale)) => {}
            Err(Halt::Refused(refusal)) => self.report(Report::Refused { from, refusal }),
            Err(Halt::Fatal(fatal)) => return Err(fatal),
        }
        Ok(())
    }

    fn report(&mut self, report: Report) {
        self.effects.released.reports.push(report);
    }

    /// A validator, or admitted to become one.
    fn has_seat(&self, key: &PublicKey) -> bool {
        self.head
            .state
            .governance
            .nodes()
            .any(|node| node.key == *key)
    }

    fn next_height(&self) -> Height {
        self.head.height().next()
    }
}

fn schedule_after(head: &Head) -> Schedule {
    Schedule::after(
        &head.header,
        head.parent_time_ms,
        head.validators.clone(),
        head.params().term_ms,
    )
}
