//! The jobs that wait for the intake, in a queue for each source, and the slices that are taken
//! from them in turn.

use std::{
    collections::{HashMap, VecDeque},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;

use super::Job;
use crate::{
    chain::Height,
    crypto::{Hash, PublicKey},
    ledger::{MAX_BLOCK_SIGNATURES, Reason, Transaction},
    replica::intake::{Decoded, Screening, decode},
};

/// The signatures of one round, for each thread that checks it. More would be barely cheaper each,
/// and others wait meanwhile.
const ROUND: usize = 1_024;
/// So that a round is no larger than the largest block.
const MOST_THREADS: usize = MAX_BLOCK_SIGNATURES / ROUND;
/// A payment waits for the round that is under way and for its own, here and again at the primary.
/// So rounds are this short while single payments are coming, though each signature then costs more.
const SHORT_ROUND: usize = 256;
/// A job of at most so many transactions keeps the rounds short for so long.
const SMALL_JOB: usize = 8;
const SHORT_ROUNDS_LAST: Duration = Duration::from_secs(5);
/// All the clients that have lately sent a bad signature get this much of a round, together.
const SUSPECTS_PART: usize = 64;
/// Decoding and hashing this much costs about what a signature does.
const BYTES_PER_SIGNATURE: usize = 512;
/// After so many, the rest of a call is refused unchecked.
const MAX_BAD_SIGNATURES: usize = 256;
/// How long a bad signature is held against its source.
const SUSPICION: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Client(u64),
    Peer(PublicKey),
    /// What a peer has sent ahead of its numbered batches.
    PeerAhead(PublicKey),
}

impl Source {
    fn of(job: &Job) -> Self {
        match job {
            Job::Client(submission) => Self::Client(submission.caller),
            Job::Peer(batch) if batch.number.is_some() => Self::Peer(batch.from),
            Job::Peer(batch) => Self::PeerAhead(batch.from),
        }
    }

    fn culprit(self) -> Self {
        match self {
            Self::PeerAhead(key) => Self::Peer(key),
            other => other,
        }
    }
}

/// A job, and how far it has come.
pub(super) struct Work {
    pub job: Job,
    transactions: Vec<Bytes>,
    pub screened: Vec<Screening>,
    /// The height on which the first of those was checked, and so the oldest.
    pub admitted_at: Option<Height>,
    /// Those after the screened ones that are in this round.
    pub slice: Vec<Decoded>,
    /// Whether its signatures are judged one by one, in small slices.
    pub is_suspect: bool,
    bad_signatures: usize,
}

impl Work {
    pub fn is_clients(&self) -> bool {
        matches!(self.job, Job::Client(_))
    }

    pub fn bytes(&self) -> usize {
        self.transactions.iter().map(Bytes::len).sum()
    }

    fn next(&self) -> Option<&Bytes> {
        self.transactions
            .get(self.screened.len() + self.slice.len())
    }

    /// Takes the verdicts on its slice.
    pub fn advance(&mut self, verdicts: impl Iterator<Item = Screening>, chain_id: &Hash) {
        self.slice.clear();
        for verdict in verdicts {
            if let Screening::Rejected(transaction, Reason::BadSignature) = &verdict {
                self.bad_signatures += transaction.signatures().len();
            }
            self.screened.push(verdict);
        }
        if self.bad_signatures >= MAX_BAD_SIGNATURES {
            for bytes in &self.transactions[self.screened.len()..] {
                self.screened.push(match decode(chain_id, bytes.clone()) {
                    Ok(transaction) => Screening::Rejected(transaction, Reason::PoolFull),
                    Err(malformed) => Screening::Malformed(malformed),
                });
            }
        }
    }

    pub fn has_bad_signature(&self) -> bool {
        self.bad_signatures > 0
    }
}

#[derive(Default)]
struct Queue {
    works: VecDeque<Work>,
    /// The works before this one have nothing more to give in this round.
    current: usize,
}

impl Queue {
    /// Adds one transaction to the round, and returns its cost in signatures.
    fn take_one(&mut self, chain_id: &Hash, is_suspect: bool) -> Option<usize> {
        while self.works.get(self.current)?.next().is_none() {
            self.current += 1;
        }
        let work = &mut self.works[self.current];
        let bytes = work.next()?;
        let (size, decoded) = (bytes.len(), decode(chain_id, bytes.clone()));
        // Each sender is an account and a nonce to read, perhaps from the disk.
        let checks = |t: &Arc<Transaction>| t.signatures().len().max(t.body().senders.len());
        let signatures = decoded.as_ref().map_or(1, checks);
        work.is_suspect = is_suspect;
        work.slice.push(decoded);
        Some(signatures.max(size / BYTES_PER_SIGNATURE))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Peers,
    Clients,
    Suspects,
}

/// Each job holds memory or a permit of its source, which bounds the queues.
#[derive(Default)]
pub(super) struct Queues {
    queues: HashMap<Source, Queue>,
    /// The sources with a queue, from the one whose turn is next.
    order: VecDeque<Source>,
    /// When each source last sent a bad signature.
    suspects: HashMap<Source, Instant>,
    last_small_job: Option<Instant>,
}

impl Queues {
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// No honest node passes on a bad signature, so what comes from a peer that has is dropped.
    pub fn push(&mut self, mut job: Job) {
        let source = Source::of(&job);
        if matches!(job, Job::Peer(_)) && self.is_suspect(source) {
            return;
        }
        let transactions = mem::take(match &mut job {
            Job::Client(submission) => &mut submission.transactions,
            Job::Peer(batch) => &mut batch.transactions,
        });
        // The watchdog's probe is empty, and no payer waits for it.
        if (1..=SMALL_JOB).contains(&transactions.len()) {
            self.last_small_job = Some(Instant::now());
        }
        let queue = self.queues.entry(source).or_insert_with(|| {
            self.order.push_back(source);
            Queue::default()
        });
        queue.works.push_back(Work {
            job,
            screened: Vec::with_capacity(transactions.len().min(ROUND)),
            transactions,
            admitted_at: None,
            slice: Vec::new(),
            is_suspect: false,
            bad_signatures: 0,
        });
    }

    fn is_suspect(&self, source: Source) -> bool {
        let since = self.suspects.get(&source.culprit());
        since.is_some_and(|since| since.elapsed() < SUSPICION)
    }

    /// A peer's waiting jobs are dropped.
    pub fn suspect(&mut self, source: Source) {
        self.suspects.retain(|_, since| since.elapsed() < SUSPICION);
        self.suspects.insert(source.culprit(), Instant::now());
        if let Source::Peer(key) = source.culprit() {
            tracing::warn!("peer {key} passed on a transaction that is malformed or badly signed");
            self.queues.remove(&Source::Peer(key));
            self.queues.remove(&Source::PeerAhead(key));
            self.order.retain(|source| self.queues.contains_key(source));
        }
    }

    /// Chooses the next round, and returns the works that have a slice in it.
    pub fn take_round(&mut self, chain_id: &Hash, threads: usize) -> Vec<(Source, &mut Work)> {
        let size = match self.last_small_job {
            Some(came) if came.elapsed() < SHORT_ROUNDS_LAST => SHORT_ROUND,
            _ => ROUND * threads.min(MOST_THREADS),
        };
        // What other nodes have accepted already comes first, up to this much.
        let peers_part = size / 4 * 3;
        let mut taken = self.take(Class::Peers, peers_part, chain_id);
        taken += self.take(Class::Clients, size - taken.min(peers_part), chain_id);
        self.take(Class::Peers, size.saturating_sub(taken), chain_id);
        self.take(Class::Suspects, SUSPECTS_PART, chain_id);
        let mut round = Vec::new();
        for (source, queue) in &mut self.queues {
            let touched = queue.works.iter_mut().take(queue.current + 1);
            let sliced = touched.filter(|work| !work.slice.is_empty());
            round.extend(sliced.map(|work| (*source, work)));
            queue.current = 0;
        }
        round
    }

    /// Takes a transaction from each source of a class in turn, until it has so many signatures.
    fn take(&mut self, class: Class, most: usize, chain_id: &Hash) -> usize {
        let (mut turns, mut rest): (VecDeque<_>, VecDeque<_>) = mem::take(&mut self.order)
            .into_iter()
            .partition(|source| self.class_of(*source) == class);
        let mut taken = 0;
        while taken < most
            && let Some(source) = turns.pop_front()
        {
            let queue = self.queues.get_mut(&source);
            match queue.and_then(|queue| queue.take_one(chain_id, class == Class::Suspects)) {
                Some(cost) => {
                    taken += cost;
                    turns.push_back(source);
                }
                None => rest.push_back(source),
            }
        }
        turns.append(&mut rest);
        self.order = turns;
        taken
    }

    fn class_of(&self, source: Source) -> Class {
        match source {
            Source::Peer(_) | Source::PeerAhead(_) => Class::Peers,
            Source::Client(_) if self.is_suspect(source) => Class::Suspects,
            Source::Client(_) => Class::Clients,
        }
    }

    /// The works that are done, each source's in the order in which they came.
    pub fn take_finished(&mut self) -> Vec<Work> {
        let mut finished = Vec::new();
        // What a peer sent ahead must stay ahead, since a sender's later ones are in its batches.
        let (ahead, others): (Vec<Source>, Vec<Source>) = self
            .order
            .iter()
            .partition(|source| matches!(source, Source::PeerAhead(_)));
        for source in ahead.into_iter().chain(others) {
            if let Source::Peer(key) = source
                && self.queues.contains_key(&Source::PeerAhead(key))
            {
                continue;
            }
            let Some(Queue { works, .. }) = self.queues.get_mut(&source) else {
                continue;
            };
            while let Some(work) = works.pop_front_if(|work| work.next().is_none()) {
                finished.push(work);
            }
            if works.is_empty() {
                self.queues.remove(&source);
            }
        }
        self.order.retain(|source| self.queues.contains_key(source));
        finished
    }
}
