//! What `/metrics` and `/ready` say.

use std::{
    fmt,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, text},
    metrics::MetricType,
    registry::Registry,
};

use super::watchdog::{HUNG, Watchdog};
use crate::{
    api::{Activity, Role, Status, ValidatorStatus},
    crypto::Verifier,
    network::{self, Traffic},
    replica::{Lane, Report},
    storage::Chain,
};

struct Diagnosis {
    status: Status,
    pool_bytes: usize,
    made: Instant,
}

pub(super) struct Metrics {
    pub watchdog: Arc<Watchdog>,
    diagnosis: Mutex<Option<Arc<Diagnosis>>>,
    view_changes: AtomicU64,
    refused_messages: AtomicU64,
    network: Arc<network::Counters>,
    verifier: Arc<Verifier>,
    chain: Arc<Chain>,
}

impl Metrics {
    pub fn new(
        network: Arc<network::Counters>,
        verifier: Arc<Verifier>,
        chain: Arc<Chain>,
    ) -> Self {
        let (view_changes, refused_messages) = Default::default();
        Self {
            watchdog: Arc::default(),
            diagnosis: Mutex::default(),
            view_changes,
            refused_messages,
            network,
            verifier,
            chain,
        }
    }

    pub fn publish(&self, status: Status, pool_bytes: usize) {
        let diagnosis = Arc::new(Diagnosis {
            status,
            pool_bytes,
            made: Instant::now(),
        });
        *self
            .diagnosis
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = Some(diagnosis);
    }

    fn diagnosis(&self) -> Option<Arc<Diagnosis>> {
        self.diagnosis
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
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
            Report::EnteredView { .. } => self.view_changes.fetch_add(1, Relaxed),
            Report::Refused { .. } => self.refused_messages.fetch_add(1, Relaxed),
            _ => 0,
        };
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

    pub fn text(self: &Arc<Self>) -> String {
        let (mut registry, mut output) = (Registry::with_prefix("quorate"), String::new());
        registry.register_collector(Box::new(Scrape(self.clone())));
        text::encode(&mut output, &registry)
            .map_or_else(|_| String::new(), |()| as_prometheus(&output))
    }
}

/// The library writes OpenMetrics, and `/metrics` is served as Prometheus's own text format. That
/// describes a counter under the name of its samples, and has no closing line.
fn as_prometheus(open_metrics: &str) -> String {
    let counters: Vec<&str> = open_metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"))
        .collect();
    let mut text = String::new();
    for line in open_metrics.lines().filter(|line| *line != "# EOF") {
        match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
            ["#", kind, name, rest] if counters.contains(&name) => {
                text += &format!("# {kind} {name}_total {rest}\n");
            }
            _ => text += &format!("{line}\n"),
        }
    }
    text
}

fn seconds(ms: u64) -> f64 {
    ms as f64 / 1e3
}

fn flag(is_set: bool) -> f64 {
    f64::from(u8::from(is_set))
}

type Reading = fn(&Status, &ValidatorStatus) -> Option<f64>;
type Count = fn(&Traffic) -> &AtomicU64;

struct Scrape(Arc<Metrics>);

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (metrics, Some(diagnosis)) = (&self.0, self.0.diagnosis()) else {
            return Ok(());
        };
        let status = &metrics.complete(diagnosis.status.clone());
        let help = "The protocol that orders blocks";
        // A gauge, since Prometheus's own text format has no type for information.
        encoder
            .encode_descriptor("consensus_info", help, None, MetricType::Gauge)?
            .encode_family(&[("protocol", status.consensus.name())])?
            .encode_gauge(&1_i64)?;
        for (name, help, value) in [
            ("height", "The last committed block", status.height.0 as f64),
            (
                "view",
                "The view at the next height, or the term or ballot",
                status.view.0 as f64,
            ),
            (
                "epoch",
                "The number of changes to the validator set",
                status.epoch as f64,
            ),
            ("voting", "Whether this node votes", flag(status.voting)),
            ("ready", "What /ready says", flag(metrics.ready().is_ok())),
            (
                "stalled",
                "Whether the chain is stalled",
                flag(status.activity == Activity::Stalled),
            ),
            (
                "spare_validators",
                "How many more validators may stop",
                status.spare as f64,
            ),
            (
                "peers_connected",
                "Direct links",
                metrics.network.links.load(Relaxed) as f64,
            ),
            (
                "pool_transactions",
                "Transactions that wait for a block",
                status.pending as f64,
            ),
            (
                "pool_bytes",
                "What they are charged against the pool",
                diagnosis.pool_bytes as f64,
            ),
            (
                "oldest_pending_seconds",
                "How long the oldest has waited",
                seconds(status.oldest_pending_ms),
            ),
            (
                "evidence_validators",
                "Validators caught voting twice",
                status.evidence.len() as f64,
            ),
            (
                "timeout_seconds",
                "How long view 0 lasts at present",
                seconds(status.timeout_ms),
            ),
            (
                "time_ahead_seconds",
                "How far the last block is dated ahead, if by more than clocks may differ",
                seconds(status.time_ahead_ms.unwrap_or(0)),
            ),
            (
                "hung",
                "Whether a thread has long been stuck",
                flag(
                    metrics
                        .last_status()
                        .is_some_and(|last| last.hung.is_some()),
                ),
            ),
            (
                "damaged",
                "Whether its stored data has damage that is not mended yet",
                flag(status.damage.is_some()),
            ),
            (
                "damage_kept",
                "Folders of evidence in data/damaged",
                status.damage_kept.len() as f64,
            ),
        ] {
            encoder
                .encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&value)?;
        }
        let (blocks, transactions) = metrics.chain.committed_since_start();
        for (name, help, value) in [
            ("blocks", "Blocks committed", blocks),
            (
                "transactions",
                "Transactions committed or failed",
                transactions,
            ),
            (
                "view_changes",
                "Views entered above view 0, or terms or ballots entered to replace a leader",
                metrics.view_changes.load(Relaxed),
            ),
            (
                "refused_messages",
                "Invalid messages from peers",
                metrics.refused_messages.load(Relaxed),
            ),
            (
                "signature_checks",
                "Signatures checked in batches",
                metrics.verifier.batch_checks(),
            ),
        ] {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            metric.encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }
        let by_validator: [(_, _, Reading); 9] = [
            (
                "validator_connected",
                "Whether a validator is heard",
                |_, v| Some(flag(v.connected)),
            ),
            (
                "validator_height",
                "The height that a validator claims",
                |_, v| v.height.map(|h| h.0 as f64),
            ),
            (
                "clock_skew_seconds",
                "Its clock less this node's",
                |_, v| Some(v.clock_skew_ms? as f64 / 1e3),
            ),
            (
                "link_round_trip_seconds",
                "A vote's way to it and back",
                |_, v| v.link?.round_trip_ms.map(seconds),
            ),
            (
                "link_bytes_per_second",
                "What the link carried when last full",
                |_, v| Some(v.link?.bytes_per_s? as f64),
            ),
            (
                "link_backlog_bytes",
                "What waits for the link, or is on it",
                |_, v| Some(v.link?.backlog_bytes as f64),
            ),
            ("link_slow", "Whether the link holds up blocks", |all, v| {
                Some(flag(all.slow_links.contains(&v.name)))
            }),
            (
                "disk_sync_seconds",
                "How long its disk takes to sync",
                |_, v| v.sync_ms.map(seconds),
            ),
            ("disk_slow", "Whether its disk holds up blocks", |all, v| {
                Some(flag(all.slow_disks.contains(&v.name)))
            }),
        ];
        for (name, help, read) in by_validator {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (validator, value) in status
                .validators
                .iter()
                .filter_map(|v| Some((v, read(status, v)?)))
            {
                family
                    .encode_family(&[("validator", validator.name.to_string())])?
                    .encode_gauge(&value)?;
            }
        }
        let by_lane: [(_, _, Count); 3] = [
            ("sent_messages", "Messages sent to peers", |traffic| {
                &traffic.messages
            }),
            ("sent_bytes", "Their size before encryption", |traffic| {
                &traffic.bytes
            }),
            (
                "dropped_messages",
                "Messages dropped from a full queue",
                |traffic| &traffic.dropped,
            ),
        ];
        for (name, help, read) in by_lane {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            let lanes = Lane::ALL
                .map(Lane::name)
                .into_iter()
                .zip(&metrics.network.lanes);
            for (lane, traffic) in lanes.chain([("gossip", &metrics.network.gossip)]) {
                family
                    .encode_family(&[("lane", lane)])?
                    .encode_counter::<NoLabelSet, _, u64>(&read(traffic).load(Relaxed), None)?;
            }
        }
        Ok(())
    }
}
