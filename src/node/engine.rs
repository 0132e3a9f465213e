//! Steps the replica, and hands its effects to the network, the executor and the clients.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tokio::sync::watch;

use super::{contacts::Contacts, log::Log, metrics::Metrics, signing::Signer, watchdog::Watchdog};
use crate::{
    adversary::Adversary,
    chain::{CertifiedBlock, Head, Height},
    clock::now_ms,
    ledger::Reason,
    network::{Network, Permit},
    replica::{
        Effects, Input, Job, Now, Replica, Report, Source, Task, Write, Written,
        intake::{Room, Screening},
    },
    rpc::{Question, Submission},
    storage::Chain,
};

/// The most events in one step, so that timers are looked at whatever arrives.
const STEP_EVENTS: usize = 512;
/// A handful of payments.
const SMALL_JOB_BYTES: usize = 2 << 10;
/// How often the diagnosis behind `/ready` and `/metrics` is renewed.
const DIAGNOSIS_MS: u64 = 50;
/// After an upgrade that it cannot follow, a node stays this long for peers that lack the last
/// block.
const LINGER_MS: u64 = 5_000;

/// Each holds a permit of its source, or comes once per link, which bounds the queue.
pub(super) enum Event {
    Input(Input, Option<Permit>),
    Submit(Vec<Screening>, Option<Height>, Submission),
    Question(Question),
    Stop,
}

#[derive(Clone, Copy)]
pub(super) struct Clock(pub Instant);

impl Clock {
    pub fn now(self) -> Now {
        Now {
            steady_ms: self.0.elapsed().as_millis() as u64,
            clock_ms: now_ms(),
        }
    }
}

pub(super) struct Engine {
    pub clock: Clock,
    pub replica: Replica,
    pub adversary: Option<Adversary>,
    pub chain: Arc<Chain>,
    pub network: Network,
    pub contacts: Contacts,
    pub head: watch::Sender<Head>,
    pub room: watch::Sender<Arc<Room>>,
    pub metrics: Arc<Metrics>,
    pub log: Log,
    pub signer: Signer,
    pub events: Receiver<Event>,
    pub jobs: Sender<Job>,
    /// For the repair, which asks again for a page that finds no room.
    pub refetched: Sender<Vec<CertifiedBlock>>,
    /// When it last renewed the diagnosis, and when it found that it needs an upgrade.
    pub diagnosed_ms: Option<u64>,
    pub outdated_ms: Option<u64>,
}

/// What one step takes in.
#[derive(Default)]
struct Gathered {
    inputs: Vec<Input>,
    permits: Vec<Permit>,
    submissions: BTreeMap<u64, (Vec<Screening>, Submission)>,
    questions: Vec<Question>,
    stop: bool,
}

impl Gathered {
    fn add(&mut self, event: Event) {
        match event {
            Event::Input(input, permit) => {
                self.inputs.push(input);
                self.permits.extend(permit);
            }
            Event::Submit(screened, admitted_at, submission) => {
                let ticket = self.submissions.len() as u64;
                let passed = screened
                    .iter()
                    .filter(|s| matches!(s, Screening::Passed(_)))
                    .cloned();
                let transactions = passed.filter_map(Screening::passed).collect();
                self.inputs.push(Input::Transactions {
                    source: Source::Client(ticket),
                    admitted_at,
                    transactions,
                });
                self.submissions.insert(ticket, (screened, submission));
            }
            Event::Question(question) => self.questions.push(question),
            Event::Stop => self.stop = true,
        }
    }
}

/// Why the engine stops, if nothing has failed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    Asked,
    NeedsUpgrade(u32),
}

pub(super) enum Pause {
    /// The engine can go on meanwhile.
    Write(Write),
    End(Ending),
}

/// Runs the jobs that are too large for the replica's thread. The replica starts only a few for
/// each view, which bounds the queue.
pub(super) fn execute(jobs: Receiver<Job>, events: Sender<Event>, watchdog: &Watchdog) {
    for job in jobs {
        let done = watchdog.execution.during(|| job.run());
        let _ = events.send(Event::Input(Input::Executed(Box::new(done)), None));
    }
}

impl Engine {
    /// `written` is taken before all that has queued meanwhile, since a vote or a client waits for
    /// it.
    pub fn run(&mut self, mut written: Option<Written>) -> Result<Pause> {
        loop {
            self.contacts.update(self.replica.head(), &self.network);
            let gathered = match written.take() {
                Some(written) => Gathered {
                    inputs: vec![Input::Written(written)],
                    ..Gathered::default()
                },
                None => self.gather(),
            };
            if gathered.stop {
                return Ok(Pause::End(Ending::Asked));
            }
            let now = self.clock.now();
            let write = self.step_and_answer(gathered, now)?;
            if self
                .diagnosed_ms
                .is_none_or(|ms| now.steady_ms >= ms + DIAGNOSIS_MS)
            {
                self.diagnosed_ms = Some(now.steady_ms);
                self.log.on_status(&self.metrics.diagnose(&self.replica));
                self.log.on_hung(self.metrics.watchdog.hung(Instant::now()));
            }
            if let Some(needed) = self.replica.head().needs_upgrade()
                && now.steady_ms >= *self.outdated_ms.get_or_insert(now.steady_ms) + LINGER_MS
            {
                return Ok(Pause::End(Ending::NeedsUpgrade(needed)));
            }
            if let Some(write) = write {
                return Ok(Pause::Write(write));
            }
        }
    }

    /// Waits for events, or for the replica's deadline.
    fn gather(&self) -> Gathered {
        let noise_ms = self
            .adversary
            .as_ref()
            .map_or(u64::MAX, Adversary::deadline_ms);
        let deadline_ms = self.replica.deadline_ms().min(noise_ms);
        let mut gathered = Gathered::default();
        match self
            .events
            .recv_deadline(self.clock.0 + Duration::from_millis(deadline_ms))
        {
            Ok(first) => {
                gathered.add(first);
                for event in self.events.try_iter().take(STEP_EVENTS) {
                    gathered.add(event);
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => gathered.stop = true,
        }
        gathered
    }

    /// Steps until no task is left that is done sooner than another thread would wake.
    fn step_and_answer(&mut self, mut gathered: Gathered, now: Now) -> Result<Option<Write>> {
        loop {
            let mut inputs = Vec::new();
            for task in self.step(gathered, now)? {
                match task {
                    Task::Sign(digest) => inputs.extend(self.signer.sign(digest)),
                    Task::Execute(job) if job.bytes() <= SMALL_JOB_BYTES => {
                        inputs.push(Input::Executed(Box::new(job.run())))
                    }
                    // A thread that has ended is the supervisor's concern.
                    Task::Execute(job) => drop(self.jobs.send(job)),
                }
            }
            if inputs.is_empty() {
                return Ok(self.replica.take_write());
            }
            gathered = Gathered {
                inputs,
                ..Gathered::default()
            };
        }
    }

    fn step(&mut self, mut gathered: Gathered, now: Now) -> Result<Vec<Task>> {
        if let Some(adversary) = &mut self.adversary {
            adversary.filter(&mut gathered.inputs, &self.replica);
        }
        let mut effects = self.replica.step(gathered.inputs, now, &*self.chain)?;
        if let Some(adversary) = &mut self.adversary {
            effects = adversary.distort(effects, &self.replica, now);
        }
        let Effects {
            tasks,
            outgoing,
            reports,
        } = effects;
        self.network.send(outgoing);
        if let Some(room) = self.replica.take_changed_room() {
            self.room.send_replace(room.into());
        }
        if self.head.borrow().height() != self.replica.head().height() {
            self.head.send_replace(self.replica.head().clone());
        }
        for report in reports {
            self.metrics.count(&report);
            self.log.on_report(&report, self.replica.head());
            match report {
                Report::Submitted { ticket, verdicts } => {
                    if let Some((screened, submission)) = gathered.submissions.remove(&ticket) {
                        let _ = submission.reply.send(self.judged(screened, verdicts));
                    }
                }
                Report::Refetched(blocks) => drop(self.refetched.try_send(blocks)),
                _ => {}
            }
        }
        gathered
            .questions
            .into_iter()
            .for_each(|question| question(&self.replica));
        Ok(tasks)
    }

    /// Joins the intake's verdicts and the pool's.
    fn judged(
        &self,
        screened: Vec<Screening>,
        verdicts: Vec<Result<(), Reason>>,
    ) -> Vec<Screening> {
        let mut verdicts = verdicts.into_iter();
        let judge = |screening| match screening {
            Screening::Passed(transaction) => match verdicts.next() {
                Some(Err(reason)) => Screening::Rejected(transaction.shared().clone(), reason),
                _ => Screening::Passed(transaction),
            },
            // A pool with no room may hold this very one.
            Screening::Rejected(transaction, Reason::PoolFull) => {
                match self.replica.pending(&transaction.hash()) {
                    Some(pending) => Screening::Passed(pending.clone()),
                    None => Screening::Rejected(transaction, Reason::PoolFull),
                }
            }
            other => other,
        };
        let count = |screening: &Screening| {
            if let Screening::Rejected(_, reason) = screening {
                self.metrics.count_failure("rejected", *reason);
            }
        };
        screened.into_iter().map(judge).inspect(count).collect()
    }
}
