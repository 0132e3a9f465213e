//! A simulated node's signer, executor and disk, which work beside its replica and take time.

use std::collections::BTreeMap;

use super::speed::Speed;
use crate::{
    crypto::SecretKey,
    replica::{Input, Task, Write},
};

/// A write reaches the disk only as it ends, so a crash before then loses it.
pub(super) enum Finished {
    Answer(Input),
    Write(Write),
}

#[derive(Default)]
pub(super) struct Workers {
    /// Until when the signer is away, and whether it says so or just hangs.
    pub signer_outage: Option<(u64, bool)>,
    signer_free_us: u64,
    executor_free_us: u64,
    /// By the millisecond in which each ends.
    under_way: BTreeMap<u64, Vec<Finished>>,
}

impl Workers {
    pub fn start(&mut self, task: Task, now_ms: u64, speed: &Speed, key: &SecretKey) {
        let occupy = |free_us: &mut u64, time_us| {
            *free_us = (*free_us).max(now_ms * 1_000) + time_us;
            *free_us / 1_000
        };
        let (end_ms, finished) = match task {
            Task::Sign(digest) => {
                if let Some((until_ms, says_so)) = self.signer_outage
                    && now_ms < until_ms
                {
                    self.signer_free_us = self.signer_free_us.max(until_ms * 1_000);
                    if says_so {
                        let failed = Finished::Answer(Input::SignerFailed("it is away".into()));
                        self.under_way.entry(now_ms).or_default().push(failed);
                    }
                }
                let signed = Input::Signed {
                    digest,
                    signature: key.sign(&digest),
                };
                (
                    occupy(&mut self.signer_free_us, speed.signing_ms * 1_000),
                    Finished::Answer(signed),
                )
            }
            Task::Execute(job) => {
                let end_ms = occupy(&mut self.executor_free_us, speed.executing_us(job.bytes()));
                (
                    end_ms,
                    Finished::Answer(Input::Executed(Box::new(job.run()))),
                )
            }
        };
        self.under_way.entry(end_ms).or_default().push(finished);
    }

    pub fn start_write(&mut self, write: Write, now_ms: u64, speed: &Speed) {
        let end_ms = now_ms + write.syncs() as u64 * speed.sync_ms;
        self.under_way
            .entry(end_ms)
            .or_default()
            .push(Finished::Write(write));
    }

    pub fn next_ms(&self) -> u64 {
        self.under_way
            .first_key_value()
            .map_or(u64::MAX, |(end_ms, _)| *end_ms)
    }

    pub fn take_finished(&mut self, now_ms: u64) -> Vec<Finished> {
        let ended = self.under_way.extract_if(..=now_ms, |_, _| true);
        ended.flat_map(|(_, finished)| finished).collect()
    }
}
