//! What the node tells its operator: changes, and never one line a block.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use tracing::{error, info, warn};

use crate::{
    api::{Activity, Role, Status},
    chain::{Head, Height},
    crypto::PublicKey,
    ledger::Name,
    replica::Report,
};

/// Between two lines about progress, about view changes, about slowness, or about one peer's
/// refused messages.
const INTERVAL: Duration = Duration::from_secs(10);
/// A stall or a sync that ends sooner is not worth a line.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Progress,
    View,
    Refusal(PublicKey),
    Slowness,
    Signer,
}

#[derive(Default)]
pub(super) struct Log {
    last: BTreeMap<Topic, Instant>,
    height: Option<Height>,
    standing: Option<(Role, u64)>,
    /// A stall or a sync, since when, and whether it has been logged.
    trouble: Option<(Activity, Instant, bool)>,
    /// The slow links and disks that were last logged.
    slow: [Vec<Name>; 2],
    is_time_ahead: bool,
    has_signer_fault: bool,
    hung: Option<&'static str>,
}

fn list(names: &[Name]) -> String {
    names
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

impl Log {
    fn is_due(&mut self, topic: Topic) -> bool {
        self.last.retain(|_, when| when.elapsed() < INTERVAL);
        !self.last.contains_key(&topic) && self.last.insert(topic, Instant::now()).is_none()
    }

    pub fn on_report(&mut self, report: &Report, head: &Head) {
        match report {
            Report::Refused { from, refusal } if self.is_due(Topic::Refusal(*from)) => {
                let name = head
                    .validators
                    .name_of(from)
                    .map_or_else(|| from.to_string(), ToString::to_string);
                warn!("refused a message from {name}: {refusal}");
            }
            Report::EnteredView { height, view } if self.is_due(Topic::View) => {
                warn!("replacing the primary: entered view {view} at height {height}");
            }
            Report::Evidence(evidence) => error!(
                "{} voted twice at height {}; the proof is in get_evidence",
                evidence.validator, evidence.first.height
            ),
            Report::Recovered { votes_from } => {
                info!("safe to vote again from height {votes_from}")
            }
            Report::UpgradeNeeded { protocol_version } => {
                error!("the chain now needs protocol version {protocol_version}: upgrade quorate");
            }
            _ => {}
        }
    }

    pub fn on_hung(&mut self, thread: Option<&'static str>) {
        match (std::mem::replace(&mut self.hung, thread), thread) {
            (None, Some(thread)) => error!("the {thread} thread hangs; check the disk, or restart"),
            (Some(thread), None) => info!("the {thread} thread works again"),
            _ => {}
        }
    }

    fn note_causes(&mut self, status: &Status) {
        if self.has_signer_fault != status.signer_fault.is_some() && self.is_due(Topic::Signer) {
            self.has_signer_fault = status.signer_fault.is_some();
            match &status.signer_fault {
                Some(cause) => {
                    error!("this node cannot sign, and follows the chain without voting: {cause}")
                }
                None => info!("this node can sign again"),
            }
        }
        if (self.slow[0] != status.slow_links || self.slow[1] != status.slow_disks)
            && self.is_due(Topic::Slowness)
        {
            self.slow = [status.slow_links.clone(), status.slow_disks.clone()];
            for (what, names) in ["link to", "disk at"]
                .iter()
                .zip(&self.slow)
                .filter(|(_, names)| !names.is_empty())
            {
                warn!(
                    "slow {what} {}; view 0 now lasts {} ms",
                    list(names),
                    status.timeout_ms
                );
            }
            if self.slow.iter().all(Vec::is_empty) {
                info!("no link or disk is slow any more");
            }
        }
        let was_ahead = std::mem::replace(&mut self.is_time_ahead, status.time_ahead_ms.is_some());
        if let Some(ms) = status.time_ahead_ms.filter(|_| !was_ahead) {
            warn!(
                "block {} is dated {} s ahead of this node's clock",
                status.height,
                ms / 1_000
            );
        }
    }

    pub fn on_status(&mut self, status: &Status) {
        self.note_causes(status);
        let Status {
            height,
            epoch,
            quorum,
            role,
            activity,
            ..
        } = *status;
        if self.standing.replace((role, epoch)) != Some((role, epoch)) {
            let role = match role {
                Role::Validator => "a voting validator",
                Role::Recovering => {
                    "a validator that does not vote until it is sure never to vote twice"
                }
                Role::Joining => "a newcomer, to be a validator once it has caught up",
                Role::Observer => "an observer",
                Role::Outsider | Role::Unknown => "not admitted, as far as it has synced",
            };
            let count = status.validators.len();
            info!(
                "epoch {epoch} has {count} validators and a quorum of {quorum}; this node is {role}"
            );
        }
        if *self.height.get_or_insert(height) != height && self.is_due(Topic::Progress) {
            self.height = Some(height);
            info!("at height {height}; the primary is {}", status.primary);
        }
        match (&mut self.trouble, activity) {
            (Some((trouble, since, is_logged)), _) if *trouble == activity => {
                if since.elapsed() >= PATIENCE && !std::mem::replace(is_logged, true) {
                    match activity {
                        Activity::Stalled => {
                            warn!(
                                "stalled at height {height}, waiting for: {}",
                                list(&status.waiting_for)
                            )
                        }
                        _ => info!("behind the others, and syncing from height {height}"),
                    }
                }
            }
            (_, Activity::Stalled | Activity::Syncing) => {
                self.trouble = Some((activity, Instant::now(), false))
            }
            _ => {
                if let Some((_, _, true)) = self.trouble.take() {
                    info!("in step with a quorum at height {height}");
                }
            }
        }
    }
}
