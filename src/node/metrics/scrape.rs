//! Writes what `/metrics` serves.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet, text},
    metrics::MetricType,
    registry::Registry,
};

use super::{Metrics, lock};
use crate::{
    api::{Activity, Status, ValidatorStatus},
    network::Traffic,
    replica::Lane,
};

impl Metrics {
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
        metrics.encode_service(&mut encoder)?;
        for (name, help, value) in [
            (
                "signer_fault",
                "Whether its key cannot sign",
                flag(status.signer_fault.is_some()),
            ),
            (
                "signing_seconds",
                "How long its last signature took",
                seconds(status.signing_ms),
            ),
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

impl Metrics {
    /// What clients get of this node, and what it will run out of.
    fn encode_service(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let help = "From a transaction's arrival at this node until its block is synced";
        let latency = encoder.encode_descriptor(
            "commit_latency_seconds",
            help,
            None,
            MetricType::Histogram,
        )?;
        self.commit_latency.encode(latency)?;

        let (failures, calls) = (lock(&self.failures).clone(), self.rpc.calls());
        let failures = failures
            .iter()
            .map(|([stage, reason], count)| ([*stage, *reason], *count));
        let calls = calls.iter().flat_map(|(method, [ok, error])| {
            [
                ([method.as_str(), "ok"], *ok),
                ([method.as_str(), "error"], *error),
            ]
        });
        for (name, help, labels, rows) in [
            (
                "transaction_failures",
                "Transactions that this node rejected, or that failed in a block",
                ["stage", "reason"],
                Vec::from_iter(failures),
            ),
            (
                "rpc_calls",
                "Calls of known methods",
                ["method", "result"],
                Vec::from_iter(calls),
            ),
        ] {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (values, count) in rows {
                family
                    .encode_family(&[(labels[0], values[0]), (labels[1], values[1])])?
                    .encode_counter::<NoLabelSet, _, u64>(&count, None)?;
            }
        }
        let help = "Requests and calls that lacked a token, a certificate or a right";
        encoder
            .encode_descriptor("rpc_denied", help, None, MetricType::Counter)?
            .encode_counter::<NoLabelSet, _, u64>(&self.rpc.denied.load(Relaxed), None)?;

        let disk = rustix::fs::statvfs(&self.data).ok();
        let bytes = |blocks: u64| {
            disk.as_ref()
                .map(|disk| blocks as f64 * disk.f_frsize as f64)
        };
        let expiry =
            Some(self.rpc.certificate_expiry_s.load(Relaxed)).filter(|seconds| *seconds > 0);
        for (name, help, value) in [
            (
                "disk_free_bytes",
                "Room left where the data folder is",
                disk.as_ref().and_then(|disk| bytes(disk.f_bavail)),
            ),
            (
                "disk_size_bytes",
                "The size of that disk",
                disk.as_ref().and_then(|disk| bytes(disk.f_blocks)),
            ),
            (
                "tls_certificate_expiry_timestamp_seconds",
                "When the first of the RPC's certificates expires",
                expiry.map(|seconds| seconds as f64),
            ),
            (
                "rpc_access_broken",
                "Whether a changed token, certificate or access file cannot be used",
                Some(flag(self.rpc.is_access_broken.load(Relaxed))),
            ),
        ] {
            if let Some(value) = value {
                encoder
                    .encode_descriptor(name, help, None, MetricType::Gauge)?
                    .encode_gauge(&value)?;
            }
        }
        Ok(())
    }
}
