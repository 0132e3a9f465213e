//! What a replica can tell an operator about itself and the network.

use super::{Context, Gauge, admitted, peers::Peer, pool::Pool, statuses};
use crate::{
    api::{Activity, LinkStatus, Role, Status, ValidatorStatus},
    chain::Validator,
    consensus::Participation,
    crypto::PublicKey,
    ledger::Name,
};

/// The most that a peer's word for its own disk may excuse its silence.
const LONGEST_SYNC_MS: u64 = 60_000;
/// A shorter stall is a view change or two, for which no client should be sent elsewhere.
const UNREADY_STALL_MS: u64 = 10_000;

/// Whether a vote's round trip takes half of `timeout_ms`, or the backlog all of it.
fn is_slow(link: &LinkStatus, timeout_ms: u64) -> bool {
    let is_backed_up =
        |rate: u64| link.backlog_bytes.saturating_mul(1_000) > rate.saturating_mul(timeout_ms);
    link.round_trip_ms.is_some_and(|ms| ms >= timeout_ms / 2)
        || link.bytes_per_s.is_some_and(is_backed_up)
}

/// A peer that is live, or whose silence its slow disk explains.
fn reachable_peer<'a>(context: &'a Context, key: &PublicKey) -> Option<&'a Peer> {
    let sync_ms = context
        .peers
        .get(key)?
        .sync_ms
        .unwrap_or(0)
        .min(LONGEST_SYNC_MS);
    context
        .peers
        .heard_within(key, context.timeout_ms() + 3 * sync_ms, context.now)
}

fn role(context: &Context) -> Role {
    let governance = &context.head.state.governance;
    if context.head.validators.contains(&context.me) {
        if context.is_voting() {
            Role::Validator
        } else {
            Role::Recovering
        }
    } else if governance
        .joining
        .iter()
        .any(|member| member.key == context.me)
    {
        Role::Joining
    } else if governance
        .observers
        .iter()
        .any(|observer| observer.key == context.me)
    {
        Role::Observer
    } else {
        Role::Outsider
    }
}

fn validator_status(context: &Context, Validator { name, key }: &Validator) -> ValidatorStatus {
    let is_me = *key == context.me;
    let peer = context.peers.get(key).filter(|peer| peer.status.is_some());
    let status = if is_me {
        Some(statuses::own(context))
    } else {
        peer.and_then(|peer| peer.status.clone())
    };
    let connected = is_me || reachable_peer(context, key).is_some();
    let link = context.peers.is_linked(key).then(|| {
        let Gauge {
            round_trip_ms,
            bytes_per_s,
            backlog_bytes,
        } = context.peers.gauge(key);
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
            Some(context.head.height())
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
            Some(context.sync_ms)
        } else {
            peer.and_then(|peer| peer.sync_ms)
        },
        link,
    }
}

/// `name` stands in where the chain has none for this node.
pub(super) fn diagnose(
    context: &Context,
    pool: &Pool,
    is_under_way: bool,
    name: &str,
    network: &str,
) -> Status {
    let consensus = context.consensus.status();
    let (head, role, quorum) = (&context.head, role(context), context.head.quorum());
    let validators: Vec<_> = head
        .validators
        .validators
        .iter()
        .map(|v| validator_status(context, v))
        .collect();
    // A claimed height is as old as the last status, so under load it says little. One that is
    // behind a chain at rest is still syncing.
    let is_at_rest = context.since_commit_ms() >= context.timeout_ms();
    let is_able = |v: &&ValidatorStatus| {
        let height = v.height.unwrap_or_default().0;
        v.voting && height.saturating_add(if is_at_rest { 0 } else { 500 }) >= head.height().0
    };
    let able = validators.iter().filter(is_able).count();
    let able_others = able - usize::from(context.can_vote());

    let oldest_pending_ms = pool
        .pending()
        .iter()
        .next()
        .map_or(0, |(_, p)| context.now.steady_ms - p.arrived_ms);
    let has_work = !pool.pending().is_empty() || consensus.is_changing_primary || is_under_way;
    let leaderless_ms = consensus
        .leaderless_since_ms
        .map_or(0, |since_ms| context.now.steady_ms - since_ms);
    let waited_ms = oldest_pending_ms
        .max(leaderless_ms)
        .min(context.since_commit_ms());
    let is_stuck = waited_ms > 2 * context.timeout_ms();
    // A faulty peer can keep the pool stocked with what nobody holds the primary to.
    let is_long_stuck = is_stuck
        && waited_ms > UNREADY_STALL_MS
        && (pool.watched_since_ms().is_some() || leaderless_ms > 0);
    let activity = match () {
        () if context.is_behind() => Activity::Syncing,
        () if able < quorum || is_stuck => Activity::Stalled,
        () if has_work || !is_at_rest => Activity::Committing,
        () => Activity::Idle,
    };
    let waiting_for: Vec<Name> = if context.is_voting() && has_work && able >= quorum {
        let keys = context.consensus.waiting_for();
        keys.iter()
            .filter_map(|key| head.validators.name_of(key).cloned())
            .collect()
    } else if able < quorum || role == Role::Recovering {
        let unable = validators
            .iter()
            .filter(|v| v.key != context.me && !is_able(v));
        unable.map(|v| v.name.clone()).collect()
    } else {
        Vec::new()
    };
    let mut evidence: Vec<Name> = context
        .consensus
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
    let is_first_release = |key: &PublicKey| {
        let status = context.peers.get(key).and_then(|peer| peer.status.as_ref());
        status.is_some_and(|status| status.version < [0, 2, 0])
    };
    let nodes = admitted(head).into_iter();
    let not_upgraded = nodes
        .filter(|node| is_first_release(&node.key))
        .map(|node| node.name)
        .collect();
    let ahead_ms = head.header.time_ms.saturating_sub(context.now.clock_ms);
    let own_name = admitted(head)
        .into_iter()
        .find(|node| node.key == context.me)
        .map(|node| node.name);

    Status {
        name: own_name.map_or_else(|| name.into(), |name| name.to_string()),
        key: context.me,
        version: env!("CARGO_PKG_VERSION").into(),
        network: network.into(),
        chain_id: head.chain_id,
        protocol_version: head.state.governance.protocol_version,
        epoch: head.validators.epoch,
        height: head.height(),
        block_hash: head.hash,
        state_root: head.header.state_root,
        time_ms: head.header.time_ms,
        consensus: head.protocol,
        view: consensus.view,
        primary: consensus.primary.name.clone(),
        changing_primary: consensus.is_changing_primary,
        quorum,
        spare: able as i64 - quorum as i64,
        role,
        voting: context.can_vote(),
        votes_from: match consensus.participation {
            Participation::Recovering { votes_from }
            | Participation::BehindItsJournal { votes_from }
                if role == Role::Recovering =>
            {
                Some(votes_from)
            }
            _ => None,
        },
        activity,
        ready: able >= quorum
            && !context.is_behind()
            && !is_long_stuck
            && (role != Role::Validator || context.can_vote())
            && !matches!(role, Role::Recovering | Role::Outsider),
        pending: pool.pending().len(),
        oldest_pending_ms,
        waiting_for,
        safe_to_stop: !context.can_vote() || able_others >= quorum,
        evidence,
        timeout_ms: context.timeout_ms(),
        slow_links,
        slow_disks,
        time_ahead_ms: (ahead_ms > head.params().max_clock_drift_ms).then_some(ahead_ms),
        signer_fault: context.signer_fault().map(Into::into),
        signing_ms: context.signer.took_ms,
        not_upgraded,
        // Only the shell knows of these.
        hung: None,
        damage: None,
        damage_kept: Vec::new(),
        validators,
    }
}
