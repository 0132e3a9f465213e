//! Sends signed transactions at a pace, and tallies what becomes of them.

use std::time::Duration;

use anyhow::{Result, bail};
use futures::{StreamExt, stream::FuturesUnordered};
use hdrhistogram::Histogram;
use serde::Deserialize;
use tokio::time::{Instant, sleep, sleep_until};

use super::workload::{Request, Workload};
use crate::{api::Standing, chain::Height, cli::common::Output, client::Node, ledger::Reason};

/// At a fixed rate. Requests that are due beyond these wait, and the wait counts as latency.
const REQUESTS_PER_SECOND: u64 = 200;
const MAX_REQUESTS: usize = 400;
/// How long one request may go without an outcome, from any node.
const OUTCOME_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone, Copy)]
pub(super) enum Pace {
    /// Transactions a second.
    Rate(u64),
    InFlight(usize),
}

impl Pace {
    /// The transactions in one request.
    pub fn batch(self, transfers_per_transaction: usize) -> usize {
        let wanted = match self {
            Self::Rate(rate) => rate.div_ceil(REQUESTS_PER_SECOND) as usize,
            Self::InFlight(count) => count / 16,
        };
        wanted.clamp(1, 4_096 / transfers_per_transaction)
    }
}

pub(super) struct Tally {
    pub committed: u64,
    pub failed: u64,
    pub pool_full: u64,
    /// Up to the last outcome.
    pub elapsed: Duration,
    pub latency_us: Histogram<u64>,
    pub each_second: Vec<u64>,
    pub height: Height,
}

impl Tally {
    pub fn rate(&self) -> f64 {
        self.committed as f64 / self.elapsed.as_secs_f64()
    }
}

/// As little of an entry as will do: the load shares its cores with the nodes.
#[derive(Deserialize)]
struct Outcome {
    status: Standing,
    reason: Option<Reason>,
    height: Option<Height>,
}

#[derive(Deserialize)]
struct Reply {
    results: Vec<Outcome>,
}

pub(super) struct Nodes(pub Vec<Node>);

impl Nodes {
    /// Sends to one node, and to the next for as long as any outcome is open.
    async fn settle(&self, first: usize, request: &Request) -> Result<Vec<Outcome>> {
        let started = Instant::now();
        for (attempt, node) in self.0.iter().cycle().skip(first % self.0.len()).enumerate() {
            // A refusal is sure only if no other node may have the transaction.
            let is_settled = |outcome: &Outcome| match outcome.status {
                Standing::Rejected => attempt == 0 || outcome.reason != Some(Reason::PoolFull),
                Standing::Committed | Standing::Failed => true,
                Standing::Pending | Standing::Unknown => false,
            };
            match node
                .call_within::<Reply>(OUTCOME_TIMEOUT / 2, "submit", &request.params)
                .await
            {
                Ok(Some(reply)) if reply.results.iter().all(is_settled) => return Ok(reply.results),
                _ if started.elapsed() > OUTCOME_TIMEOUT => break,
                _ if attempt >= self.0.len() => sleep(Duration::from_millis(100)).await,
                _ => {}
            }
        }
        bail!(
            "no node gave an outcome in {} s; see 'quorate status'",
            OUTCOME_TIMEOUT.as_secs()
        )
    }

    pub async fn drive(
        &self,
        requests: Vec<Request>,
        pace: Pace,
        duration: Duration,
        workload: &mut Workload,
        out: &Output,
    ) -> Result<Tally> {
        let mut tally = Tally {
            committed: 0,
            failed: 0,
            pool_full: 0,
            elapsed: Duration::ZERO,
            latency_us: Histogram::new(3)?,
            each_second: Vec::new(),
            height: Height(0),
        };
        let (progress, started) = (out.progress(duration.as_secs(), "seconds"), Instant::now());
        let batch = requests.first().map_or(1, |request| request.numbers.len());
        let (mut waiting, mut under_way) = (
            requests.into_iter().enumerate().peekable(),
            FuturesUnordered::new(),
        );
        loop {
            let due = waiting.peek().and_then(|(index, _)| match pace {
                Pace::Rate(rate) => (under_way.len() < MAX_REQUESTS).then(|| {
                    started + Duration::from_secs_f64((index * batch) as f64 / rate as f64)
                }),
                Pace::InFlight(count) => (under_way.len() * batch < count
                    && started.elapsed() < duration)
                    .then(Instant::now),
            });
            if let Some(due) = due.filter(|due| *due <= Instant::now())
                && let Some((index, request)) = waiting.next()
            {
                under_way.push(async move {
                    (self.settle(index, &request).await, request.numbers, due)
                });
                continue;
            }
            let (outcomes, numbers, due) = tokio::select! {
                Some(settled) = under_way.next() => settled,
                () = sleep_until(due.unwrap_or(started)), if due.is_some() => continue,
                else => return Ok(tally),
            };
            let before = tally.committed;
            for (number, outcome) in numbers.zip(outcomes?) {
                tally.height = tally.height.max(outcome.height.unwrap_or_default());
                match (outcome.status, outcome.reason) {
                    (Standing::Rejected, Some(Reason::PoolFull)) => tally.pool_full += 1,
                    (Standing::Rejected, Some(reason)) => {
                        bail!("a transaction was rejected as {reason}")
                    }
                    (Standing::Committed, _) => {
                        tally.committed += 1;
                        workload.on_committed(number);
                    }
                    _ => tally.failed += 1,
                }
            }
            tally.elapsed = started.elapsed();
            let (second, count) = (tally.elapsed.as_secs() as usize, tally.committed - before);
            if count > 0 {
                tally
                    .latency_us
                    .record_n(due.elapsed().as_micros() as u64, count)?;
            }
            tally.each_second.resize(second + 1, 0);
            tally.each_second[second] += count;
            progress.set_position(second as u64);
        }
    }
}
