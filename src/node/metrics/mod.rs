//! What `/metrics` and `/ready` say.

mod scrape;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use prometheus_client::metrics::histogram::Histogram;

use super::watchdog::{HUNG, Watchdog};
use crate::{
    api::{Activity, Role, Status},
    crypto::Verifier,
    ledger::Reason,
    network,
    replica::{Replica, Report},
    rpc,
    storage::Chain,
};

const LATENCY_BUCKETS_S: [f64; 13] = [
    0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
];

/// Nothing behind these locks is ever half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Diagnosis {
    status: Status,
    pool_bytes: usize,
    made: Instant,
}

pub(super) struct Metrics {
    pub watchdog: Arc<Watchdog>,
    name: String,
    diagnosis: Mutex<Option<Arc<Diagnosis>>>,
    view_changes: AtomicU64,
    refused_messages: AtomicU64,
    commit_latency: Histogram,
    /// Transactions that were refused at the door or failed in a block, by that stage and reason.
    failures: Mutex<BTreeMap<[&'static str; 2], u64>>,
    network: Arc<network::Counters>,
    rpc: Arc<rpc::Counters>,
    verifier: Arc<Verifier>,
    chain: Arc<Chain>,
    data: PathBuf,
}

impl Metrics {
    pub fn new(
        name: String,
        network: Arc<network::Counters>,
        rpc: Arc<rpc::Counters>,
        verifier: Arc<Verifier>,
        chain: Arc<Chain>,
        data: PathBuf,
    ) -> Self {
        let (view_changes, refused_messages) = Default::default();
        Self {
            watchdog: Arc::default(),
            name,
            diagnosis: Mutex::default(),
            view_changes,
            refused_messages,
            commit_latency: Histogram::new(LATENCY_BUCKETS_S),
            failures: Mutex::default(),
            network,
            rpc,
            data,
            verifier,
            chain,
        }
    }

    /// Every diagnosis is made here, so that `/ready` is never behind a `status` that was answered.
    pub fn diagnose(&self, replica: &Replica) -> Status {
        let status = replica.diagnose(&self.name, self.chain.genesis().name());
        let diagnosis = Arc::new(Diagnosis {
            status: status.clone(),
            pool_bytes: replica.pool_bytes().0,
            made: Instant::now(),
        });
        *lock(&self.diagnosis) = Some(diagnosis);
        status
    }

    fn diagnosis(&self) -> Option<Arc<Diagnosis>> {
        lock(&self.diagnosis).clone()
    }

    /// Adds to the replica's diagnosis what only the shell knows.
    pub fn complete(&self, mut status: Status) -> Status {
        let health = &self.chain.health;
        status.damage = health.damage(status.height);
        status.damage_kept = health.kept();
        status.hung = self.watchdog.hung(Instant::now()).map(String::from);
        // With blocks missing, it would tell clients that their payments are unknown.
        let lacks_blocks = health.lost_until().is_some_and(|last| status.height < last);
        status.ready &= status.hung.is_none() && !lacks_blocks;
        status
    }

    pub fn last_status(&self) -> Option<Status> {
        let diagnosis = self.diagnosis()?;
        let mut status = self.complete(diagnosis.status.clone());
        if diagnosis.made.elapsed() > HUNG {
            (status.hung, status.ready) = (Some("replica".into()), false);
        }
        Some(status)
    }

    pub fn count(&self, report: &Report) {
        match report {
            Report::EnteredView { .. } => drop(self.view_changes.fetch_add(1, Relaxed)),
            Report::Refused { .. } => drop(self.refused_messages.fetch_add(1, Relaxed)),
            Report::Committed { waits_ms, failures } => {
                for ms in waits_ms {
                    self.commit_latency.observe(*ms as f64 / 1e3);
                }
                for reason in failures {
                    self.count_failure("failed", *reason);
                }
            }
            _ => {}
        }
    }

    pub fn count_failure(&self, stage: &'static str, reason: Reason) {
        *lock(&self.failures)
            .entry([stage, reason.code()])
            .or_default() += 1;
    }

    /// Says why not, if the node is not ready.
    pub fn ready(&self) -> Result<(), String> {
        let status = self.last_status().ok_or("starting")?;
        if let Some(thread) = &status.hung {
            return Err(format!(
                "not responding: its {thread} thread hangs; its disk may be stuck"
            ));
        }
        Err(match status.role {
            _ if status.ready => return Ok(()),
            _ if status.activity == Activity::Syncing => {
                format!("syncing, at height {}", status.height)
            }
            Role::Recovering => {
                "recovering: it does not vote until it is sure never to vote twice".into()
            }
            Role::Validator if status.signer_fault.is_some() => {
                "not voting: its key cannot sign".into()
            }
            Role::Outsider => "not admitted, as far as it has synced".into(),
            _ if status.spare < 0 => format!(
                "no quorum in reach: {} more validators are needed",
                -status.spare
            ),
            _ if status.activity == Activity::Stalled => format!(
                "stalled: transactions wait, and no block has come after {}",
                status.height
            ),
            _ => "damaged: it is getting back blocks that it has lost".into(),
        })
    }
}
