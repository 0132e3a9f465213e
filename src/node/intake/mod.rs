//! The thread that checks transactions ahead of the replica.
//!
//! It works in rounds. Each takes a slice from every source in turn, and checks all their
//! signatures as one batch. So nobody waits for another's backlog, and a bad signature costs others
//! one more pass over a round.

mod queues;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::{Result, anyhow};
use crossbeam_channel::{Receiver, Sender};
use queues::{Queues, Work};
use tokio::sync::watch;

use super::engine::Event;
use crate::{
    chain::{Head, Height},
    clock::now_ms,
    crypto::Verifier,
    network::Batch,
    replica::{
        Input, Source,
        intake::{self, Room, Screening},
    },
    rpc::Submission,
};

pub(super) enum Job {
    Client(Submission),
    Peer(Batch),
}

pub(super) struct Intake {
    pub verifier: Arc<Verifier>,
    pub head: watch::Receiver<Head>,
    /// What clients may still add to the pool, as of the replica's last step.
    pub room: watch::Receiver<Arc<Room>>,
    pub events: Sender<Event>,
}

impl Intake {
    pub fn run(self, jobs: Receiver<Job>) -> Result<()> {
        let mut queues = Queues::default();
        loop {
            if queues.is_empty() {
                let Ok(job) = jobs.recv() else {
                    return Ok(());
                };
                queues.push(job);
            }
            jobs.try_iter().for_each(|job| queues.push(job));
            self.check_round(&mut queues)?;
            for work in queues.take_finished() {
                if self.events.send(event(work)).is_err() {
                    return Ok(());
                }
            }
        }
    }

    fn check_round(&self, queues: &mut Queues) -> Result<()> {
        let chain_id = self.head.borrow().chain_id;
        let mut round = queues.take_round(&chain_id, self.verifier.threads());
        // The suspects' slices come last, and are left out of the common batch.
        round.sort_by_key(|(_, work)| work.is_suspect);
        let (height, mut screened) = self.admit(&round)?;
        let are_judged = self.check_signatures(&round, &mut screened);

        let (mut screened, mut offenders) = (screened.into_iter(), Vec::new());
        for ((source, work), is_judged) in round.into_iter().zip(are_judged) {
            let verdicts: Vec<_> = screened.by_ref().take(work.slice.len()).collect();
            let is_malformed = verdicts
                .iter()
                .any(|s| matches!(s, Screening::Malformed(_)));
            if is_judged {
                work.admitted_at.get_or_insert(height);
                work.advance(verdicts.into_iter(), &chain_id);
            } else {
                // It comes again in a later round, as a suspect's.
                work.slice.clear();
            }
            if !is_judged || work.has_bad_signature() || (is_malformed && !work.is_clients()) {
                offenders.push(source);
            }
        }
        offenders.dedup();
        for source in offenders {
            queues.suspect(source);
        }
        Ok(())
    }

    /// Says of each slice whether its verdicts stand. If not, it holds a bad signature, which is
    /// not searched for at the others' expense.
    fn check_signatures(
        &self,
        round: &[(queues::Source, &mut Work)],
        mut screened: &mut [Screening],
    ) -> Vec<bool> {
        let trusted = round.iter().filter(|(_, work)| !work.is_suspect);
        let common: usize = trusted.map(|(_, work)| work.slice.len()).sum();
        let all_hold = intake::pass_all_or_none(&self.verifier, &mut screened[..common]);
        let mut are_judged = Vec::with_capacity(round.len());
        for (_, work) in round {
            let slice;
            (slice, screened) = screened.split_at_mut(work.slice.len());
            are_judged.push(if work.is_suspect {
                intake::pass_each(&self.verifier, slice);
                true
            } else {
                // A second check of the very same batch would only fail again.
                let was_whole_batch = slice.len() == common;
                all_hold || (!was_whole_batch && intake::pass_all_or_none(&self.verifier, slice))
            });
        }
        are_judged
    }

    /// All that is checked before the signatures, and the height at which it was.
    fn admit(&self, round: &[(queues::Source, &mut Work)]) -> Result<(Height, Vec<Screening>)> {
        loop {
            let (head, room) = (self.head.borrow().clone(), self.room.borrow().clone());
            let all = round.iter().flat_map(|(_, work)| {
                let is_clients = work.is_clients();
                work.slice.iter().map(move |one| (one.clone(), is_clients))
            });
            match intake::admit(&head, now_ms(), all.collect(), Room::clone(&room)) {
                Ok(screened) => return Ok((head.height(), screened)),
                // State that an old head left on disk may have been written over.
                Err(_) if self.head.borrow().height() > head.height() => {}
                Err(error) => return Err(anyhow!("storage failed: {error}")),
            }
        }
    }
}

fn event(work: Work) -> Event {
    let bytes = work.bytes();
    let Work {
        job,
        screened,
        admitted_at,
        ..
    } = work;
    match job {
        Job::Client(submission) => Event::Submit(screened, admitted_at, submission),
        Job::Peer(batch) => {
            if let Some(verdict) = batch.is_sound {
                let _ = verdict.send(true);
            }
            let input = Input::Transactions {
                admitted_at,
                source: Source::Peer(batch.from, batch.number.map(|number| (number, bytes))),
                transactions: screened.into_iter().filter_map(Screening::passed).collect(),
            };
            Event::Input(input, Some(batch.permit))
        }
    }
}
