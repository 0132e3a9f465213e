//! The thread that checks transactions' signatures, in batches across their sources, ahead of the
//! replica.

use std::{
    collections::HashMap,
    mem,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};
use rayon::prelude::*;
use tokio::sync::watch;

use super::engine::{Event, clock_ms};
use crate::{
    chain::Head,
    crypto::{PublicKey, Recent, SignatureCheck, Verifier},
    ledger::Reason,
    network::Batch,
    replica::{
        Input, Source,
        intake::{Screening, screen_mixed},
    },
    rpc::Submission,
};

/// No more jobs join a batch of this size: it is barely cheaper per signature, and a block may be
/// waiting.
const BATCH_BYTES: usize = 512 << 10;
/// A smaller part of a batch loses more than a second thread gains.
const LEAST_PART: usize = 1_536;
/// No honest node passes on a bad signature, so the transactions of a peer that does are ignored
/// this long.
const MUTE: Duration = Duration::from_secs(10);

/// Each holds a permit of its source, which bounds the queue.
pub(super) enum Job {
    Client(Submission),
    Peer(Batch),
}

impl Job {
    fn transactions(&mut self) -> &mut Vec<Bytes> {
        match self {
            Self::Client(submission) => &mut submission.transactions,
            Self::Peer(batch) => &mut batch.transactions,
        }
    }
}

/// Spreads a large batch over the cores.
pub(super) fn spread(
    claims: &[SignatureCheck],
    check: &(dyn Fn(&[SignatureCheck]) -> Vec<bool> + Sync),
) -> Vec<bool> {
    match claims.len() / LEAST_PART {
        0 | 1 => check(claims),
        most => {
            let parts = most.min(rayon::current_num_threads());
            claims
                .par_chunks(claims.len().div_ceil(parts))
                .flat_map_iter(check)
                .collect()
        }
    }
}

pub(super) struct Intake {
    pub verifier: Arc<Verifier>,
    pub head: watch::Receiver<Head>,
    /// What clients may still add to the pool, as of the replica's last step.
    pub room: Arc<AtomicUsize>,
    pub events: Sender<Event>,
}

impl Intake {
    pub fn run(self, jobs: Receiver<Job>) -> Result<()> {
        let (mut muted, mut spoilers) = (HashMap::<PublicKey, Instant>::new(), Recent::new(1_024));
        while let Ok(first) = jobs.recv() {
            muted.retain(|_, since| since.elapsed() < MUTE);
            let (mut bytes, mut together, mut alone) = (0, Vec::new(), Vec::new());
            for mut job in [first].into_iter().chain(jobs.try_iter()) {
                bytes += job.transactions().iter().map(Bytes::len).sum::<usize>();
                match &job {
                    Job::Peer(batch) if muted.contains_key(&batch.from) => {}
                    Job::Client(submission) if spoilers.get(&submission.source).is_some() => {
                        alone.push(vec![job])
                    }
                    _ => together.push(job),
                }
                if bytes >= BATCH_BYTES {
                    break;
                }
            }
            for mut group in [together].into_iter().chain(alone) {
                for (screened, job) in self.screen(&mut group)?.into_iter().zip(group) {
                    let has_failed = |screening: &Screening| {
                        matches!(screening, Screening::Rejected(_, Reason::BadSignature))
                    };
                    let is_spoiled = screened.iter().any(has_failed);
                    let event = match job {
                        Job::Client(submission) => {
                            is_spoiled.then(|| spoilers.insert(submission.source, ()));
                            Event::Submit(screened, submission)
                        }
                        Job::Peer(batch) => {
                            let is_sound = !is_spoiled
                                && !screened
                                    .iter()
                                    .any(|s| matches!(s, Screening::Malformed(_)));
                            if !is_sound && muted.insert(batch.from, Instant::now()).is_none() {
                                tracing::warn!(
                                    "peer {} passed on a transaction that is malformed or badly signed",
                                    batch.from
                                );
                            }
                            batch.is_sound.map(|verdict| verdict.send(is_sound));
                            let transactions =
                                screened.into_iter().filter_map(Screening::passed).collect();
                            Event::Input(
                                Input::Transactions {
                                    source: Source::Peer(batch.from, batch.number),
                                    transactions,
                                },
                                Some(batch.permit),
                            )
                        }
                    };
                    if self.events.send(event).is_err() {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }

    /// The screenings of each job.
    fn screen(&self, jobs: &mut [Job]) -> Result<Vec<Vec<Screening>>> {
        let batches: Vec<_> = jobs
            .iter_mut()
            .map(|job| (matches!(job, Job::Client(_)), mem::take(job.transactions())))
            .collect();
        loop {
            let head = self.head.borrow().clone();
            let all = batches.iter().flat_map(|(is_client, batch)| {
                batch.iter().map(|bytes| (bytes.clone(), *is_client))
            });
            match screen_mixed(
                &head,
                &self.verifier,
                clock_ms(),
                all,
                self.room.load(Relaxed),
            ) {
                Ok(screened) => {
                    let mut screened = screened.into_iter();
                    return Ok(batches
                        .iter()
                        .map(|(_, batch)| screened.by_ref().take(batch.len()).collect())
                        .collect());
                }
                // State that an old head left on disk may have been written over.
                Err(_) if self.head.borrow().height() > head.height() => {}
                Err(error) => return Err(anyhow!("storage failed: {error}")),
            }
        }
    }
}
