//! What a replica can tell an operator about itself and the network.

use super::{Gauge, Replica, admitted, peers::Peer};
use crate::{
    api::{Activity, LinkStatus, Role, Status, ValidatorStatus},
    chain::{Validator, View},
    crypto::PublicKey,
    ledger::Name,
};

/// How far behind a node may be while blocks are flowing, and still count as caught up.
const SLACK_BLOCKS: u64 = 3;

/// The most that a peer's word for its own disk may excuse its silence.
const LONGEST_SYNC_MS: u64 = 60_000;

/// Whether a vote's round trip takes half of `timeout_ms`, or the backlog all of it.
fn is_slow(link: &LinkStatus, timeout_ms: u64) -> bool {
    let is_backed_up =
        |rate: u64| link.backlog_bytes.saturating_mul(1_000) > rate.saturating_mul(timeout_ms);
    link.round_trip_ms.is_some_and(|ms| ms >= timeout_ms / 2)
        || link.bytes_per_s.is_some_and(is_backed_up)
}

impl Replica {
    /// A peer that is live, or whose silence its slow disk explains.
    fn reachable_peer(&self, key: &PublicKey) -> Option<&Peer> {
        let peer = self
            .peers
            .known
            .get(key)
            .filter(|peer| peer.status.is_some())?;
        let syncing_ms = 3 * peer.sync_ms.unwrap_or(0).min(LONGEST_SYNC_MS);
        (self.peers.gone_ms(key, self.timeout_ms() + syncing_ms) > self.now.steady_ms)
            .then_some(peer)
    }

    fn since_commit_ms(&self) -> u64 {
        self.committed_ms
            .map_or(u64::MAX, |ms| self.now.steady_ms - ms)
    }

    /// Whether enough validators claim more blocks that an honest one does.
    pub(super) fn is_behind(&self) -> bool {
        let slack = if self.since_commit_ms() < self.timeout_ms() {
            SLACK_BLOCKS
        } else {
            0
        };
        let live = self
            .head
            .validators
            .keys()
            .filter_map(|key| self.live_peer(&key));
        let ahead = live
            .filter(|peer| peer.height.0 > self.head.height().0 + slack)
            .count();
        ahead > self.head.validators.faults_tolerated()
    }

    fn role(&self) -> Role {
        let governance = &self.head.state.governance;
        if self.head.validators.contains(&self.me) {
            if self.is_voting() {
                Role::Validator
            } else {
                Role::Recovering
            }
        } else if governance
            .joining
            .iter()
            .any(|member| member.key == self.me)
        {
            Role::Joining
        } else if governance
            .observers
            .iter()
            .any(|observer| observer.key == self.me)
        {
            Role::Observer
        } else {
            Role::Outsider
        }
    }

    fn validator_status(&self, Validator { name, key }: &Validator) -> ValidatorStatus {
        let is_me = *key == self.me;
        let peer = self
            .peers
            .known
            .get(key)
            .filter(|peer| peer.status.is_some());
        let status = if is_me {
            Some(self.own_status())
        } else {
            peer.and_then(|peer| peer.status.clone())
        };
        let connected = is_me || self.reachable_peer(key).is_some();
        let link = self.peers.is_linked(key).then(|| {
            let Gauge {
                round_trip_ms,
                bytes_per_s,
                backlog_bytes,
            } = self.peers.gauge(key);
            LinkStatus {
                round_trip_ms,
                bytes_per_s,
                backlog_bytes,
            }
        });
        ValidatorStatus {
            name: name.clone(),
            key: *key,
            connected,
            voting: connected && status.as_ref().is_some_and(|status| status.voting),
            height: if is_me {
                Some(self.head.height())
            } else {
                peer.map(|peer| peer.height)
            },
            view: status.as_ref().map(|status| status.view),
            version: status.map(|status| status.version.map(|part| part.to_string()).join(".")),
            clock_skew_ms: if is_me {
                Some(0)
            } else {
                peer.map(|peer| peer.clock_skew_ms)
            },
            sync_ms: if is_me {
                Some(self.pace.sync_ms)
            } else {
                peer.and_then(|peer| peer.sync_ms)
            },
            link,
        }
    }

    /// `name` stands in where the chain has none for this node.
    pub fn diagnose(&self, name: &str, network: &str) -> Status {
        let (head, role, quorum) = (&self.head, self.role(), self.head.validators.quorum());
        let validators: Vec<_> = head
            .validators
            .validators
            .iter()
            .map(|v| self.validator_status(v))
            .collect();
        // A claimed height is as old as the last status, so under load it says little. One that is
        // behind a chain at rest is still syncing.
        let is_at_rest = self.since_commit_ms() >= self.timeout_ms();
        let is_able = |v: &&ValidatorStatus| {
            let height = v.height.unwrap_or_default().0;
            v.voting && height.saturating_add(if is_at_rest { 0 } else { 500 }) >= head.height().0
        };
        let able = validators.iter().filter(is_able).count();
        let able_others = able - usize::from(self.is_voting());

        let oldest_pending_ms = self
            .pool
            .iter()
            .next()
            .map_or(0, |(_, p)| self.now.steady_ms - p.arrived_ms);
        let has_work =
            !self.pool.is_empty() || self.view() > View(0) || self.view_deadline_ms().is_some();
        let is_stuck = oldest_pending_ms.min(self.since_commit_ms()) > 2 * self.timeout_ms();
        let activity = match () {
            () if self.is_behind() => Activity::Syncing,
            () if able < quorum || is_stuck => Activity::Stalled,
            () if has_work || !is_at_rest => Activity::Committing,
            () => Activity::Idle,
        };
        let waiting_for: Vec<Name> = match &self.pbft {
            Some(pbft) if has_work && able >= quorum => pbft
                .waiting_for()
                .iter()
                .filter_map(|key| head.validators.name_of(key).cloned())
                .collect(),
            _ if able < quorum || role == Role::Recovering => validators
                .iter()
                .filter(|v| v.key != self.me && !is_able(v))
                .map(|v| v.name.clone())
                .collect(),
            _ => Vec::new(),
        };
        let mut evidence: Vec<Name> = self
            .evidence()
            .iter()
            .map(|e| e.validator.clone())
            .collect();
        evidence.sort();
        evidence.dedup();
        // By the setting, since the timeout that was learned has grown to suit them.
        let set_ms = head.params().view_timeout_ms;
        let named = |is_so: &dyn Fn(&ValidatorStatus) -> bool| {
            validators
                .iter()
                .filter(|v| is_so(v))
                .map(|v| v.name.clone())
                .collect()
        };
        let slow_links = named(&|v| v.link.is_some_and(|link| is_slow(&link, set_ms)));
        let slow_disks = named(&|v| v.sync_ms.is_some_and(|ms| ms >= set_ms / 4));
        let ahead_ms = head.header.time_ms.saturating_sub(self.now.clock_ms);
        let own_name = admitted(head)
            .into_iter()
            .find(|node| node.key == self.me)
            .map(|node| node.name);

        Status {
            name: own_name.map_or_else(|| name.into(), |name| name.to_string()),
            key: self.me,
            version: env!("CARGO_PKG_VERSION").into(),
            network: network.into(),
            chain_id: head.chain_id,
            protocol_version: head.state.governance.protocol_version,
            epoch: head.validators.epoch,
            height: head.height(),
            block_hash: head.hash,
            state_root: head.header.state_root,
            time_ms: head.header.time_ms,
            view: self.view(),
            primary: self.schedule.primary(self.view()).name.clone(),
            quorum,
            spare: able as i64 - quorum as i64,
            role,
            voting: self.is_voting(),
            votes_from: self
                .promises
                .as_ref()
                .filter(|_| role == Role::Recovering)
                .map(|p| p.height),
            activity,
            ready: able >= quorum
                && !self.is_behind()
                && !matches!(role, Role::Recovering | Role::Outsider),
            pending: self.pool.len(),
            oldest_pending_ms,
            waiting_for,
            safe_to_stop: !self.is_voting() || able_others >= quorum,
            evidence,
            timeout_ms: self.timeout_ms(),
            slow_links,
            slow_disks,
            time_ahead_ms: (ahead_ms > head.params().max_clock_drift_ms).then_some(ahead_ms),
            validators,
        }
    }
}
