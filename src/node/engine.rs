//! The replica's thread: steps it, and hands its effects to the network, the workers and the
//! clients.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, bail};
use crossbeam_channel::{Receiver, RecvTimeoutError};
use tokio::sync::watch;

use super::{contacts::Contacts, log::Log, metrics::Metrics, workers::Workers};
use crate::{
    adversary::Adversary,
    chain::Head,
    ledger::{PROTOCOL_VERSION, Reason},
    network::{Network, Permit},
    replica::{Effects, Input, Now, Replica, Report, Source, intake::Screening},
    rpc::{Question, Submission},
    storage::Chain,
};

/// The most events in one step, so that timers are looked at whatever arrives.
const STEP_EVENTS: usize = 512;
/// How often the diagnosis behind `/ready` and `/metrics` is renewed.
const DIAGNOSIS_MS: u64 = 50;
/// After an upgrade that it cannot follow, a node stays this long for peers that lack the last
/// block.
const LINGER_MS: u64 = 5_000;

/// Each holds a permit of its source, or comes once per link, which bounds the queue.
pub(super) enum Event {
    Input(Input, Option<Permit>),
    Submit(Vec<Screening>, Submission),
    Question(Question),
    Stop,
}

pub(super) fn clock_ms() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_millis() as u64)
}

#[derive(Clone, Copy)]
pub(super) struct Clock(pub Instant);

impl Clock {
    pub fn now(self) -> Now {
        Now {
            steady_ms: self.0.elapsed().as_millis() as u64,
            clock_ms: clock_ms(),
        }
    }
}

pub(super) struct Engine {
    pub name: String,
    pub network_name: String,
    pub clock: Clock,
    pub replica: Replica,
    pub adversary: Option<Adversary>,
    pub chain: Arc<Chain>,
    pub network: Network,
    pub contacts: Contacts,
    pub head: watch::Sender<Head>,
    pub room: Arc<AtomicUsize>,
    pub metrics: Arc<Metrics>,
    pub log: Log,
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
            Event::Submit(screened, submission) => {
                let ticket = self.submissions.len() as u64;
                let passed = screened
                    .iter()
                    .filter(|s| matches!(s, Screening::Passed(_)))
                    .cloned();
                let transactions = passed.filter_map(Screening::passed).collect();
                self.inputs.push(Input::Transactions {
                    source: Source::Client(ticket),
                    transactions,
                });
                self.submissions.insert(ticket, (screened, submission));
            }
            Event::Question(question) => self.questions.push(question),
            Event::Stop => self.stop = true,
        }
    }
}

/// Why the replica's thread stops, if nothing has failed.
enum Ending {
    Asked,
    NeedsUpgrade(u32),
}

impl Engine {
    pub fn run(mut self, events: Receiver<Event>, workers: Workers) -> Result<()> {
        let ending = self.step_until_the_end(&events, &workers);
        let closed = workers.close(ending.is_ok());
        match ending? {
            Ending::Asked => closed,
            Ending::NeedsUpgrade(needed) => closed.and_then(|()| {
                bail!(
                    "the members have raised the protocol version to {needed}, and this binary knows \
                     only {PROTOCOL_VERSION}: upgrade quorate and start it again"
                )
            }),
        }
    }

    fn step_until_the_end(
        &mut self,
        events: &Receiver<Event>,
        workers: &Workers,
    ) -> Result<Ending> {
        let (mut diagnosed_ms, mut outdated_ms) = (None, None);
        loop {
            self.contacts.update(self.replica.head(), &self.network);
            let noise_ms = self
                .adversary
                .as_ref()
                .map_or(u64::MAX, Adversary::deadline_ms);
            let deadline =
                self.clock.0 + Duration::from_millis(self.replica.deadline_ms().min(noise_ms));
            let mut gathered = Gathered::default();
            match events.recv_deadline(deadline) {
                Ok(first) => [first]
                    .into_iter()
                    .chain(events.try_iter().take(STEP_EVENTS))
                    .for_each(|e| gathered.add(e)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => gathered.stop = true,
            }
            if gathered.stop {
                return Ok(Ending::Asked);
            }
            let now = self.clock.now();
            let mut inputs = self.step(gathered, now, workers)?;
            while !inputs.is_empty() {
                inputs = self.step(
                    Gathered {
                        inputs,
                        ..Gathered::default()
                    },
                    now,
                    workers,
                )?;
            }
            if diagnosed_ms.is_none_or(|ms| now.steady_ms >= ms + DIAGNOSIS_MS) {
                diagnosed_ms = Some(now.steady_ms);
                let status = self.replica.diagnose(&self.name, &self.network_name);
                self.log.on_status(&status);
                self.metrics.publish(status, self.replica.pool_bytes().0);
            }
            if let Some(needed) = self.replica.head().needs_upgrade()
                && now.steady_ms >= *outdated_ms.get_or_insert(now.steady_ms) + LINGER_MS
            {
                return Ok(Ending::NeedsUpgrade(needed));
            }
        }
    }

    /// Returns the answers that the workers had at once.
    fn step(&mut self, mut gathered: Gathered, now: Now, workers: &Workers) -> Result<Vec<Input>> {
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
        self.room.store(self.replica.room_for_clients(), Relaxed);
        if self.head.borrow().height() != self.replica.head().height() {
            self.head.send_replace(self.replica.head().clone());
        }
        let answers = tasks
            .into_iter()
            .filter_map(|task| workers.start(task))
            .collect();
        for report in reports {
            self.metrics.count(&report);
            self.log.on_report(&report, self.replica.head());
            if let Report::Submitted { ticket, verdicts } = report
                && let Some((screened, submission)) = gathered.submissions.remove(&ticket)
            {
                let _ = submission.reply.send(self.judged(screened, verdicts));
            }
        }
        gathered
            .questions
            .into_iter()
            .for_each(|question| question(&self.replica));
        Ok(answers)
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
        screened.into_iter().map(judge).collect()
    }
}
