//! `quorate status`: one node's diagnosis, for whoever is on call.

use std::slice;

use anyhow::{Result, bail, ensure};

use crate::{
    api::{Activity, Role, Status, ValidatorStatus},
    chain::Height,
    chain::Protocol,
    cli::common::{Connection, Exit, Output, output::table, times},
    client,
    clock::now_ms,
    ledger::Name,
    text::Escaped,
    words,
};

/// Diagnose the network as one node sees it, and say whether that node is safe to stop
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate status
  quorate status --rpc http://127.0.0.1:7402 --json | jq .safe_to_stop

The exit status is 0 whenever a node answers, healthy or not. With --min-height, a node that has \
not reached that block is passed over, and the status is 1 if none has. --genesis verifies the \
last block; the rest is the node's own word.")]
pub(crate) struct Args {
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(Args { connection }: Args, out: &Output) -> Result<()> {
    let status = match connection.min_height {
        None => connection.connect(out).await?.status().await?,
        Some(height) => first_at(height, &connection, out).await?,
    };
    out.print(&status, describe(&status, now_ms()))
}

/// The status of the first node that has reached this height.
async fn first_at(height: Height, connection: &Connection, out: &Output) -> Result<Status> {
    let mut faults = Vec::new();
    for url in &connection.urls() {
        let client = match connection.builder(slice::from_ref(url))?.connect().await {
            Err(client::Error::Invalid(cause)) => return Err(Exit::usage(cause)),
            connected => connected,
        };
        let answer = async {
            let client = client?;
            // As for any other read, the node waits briefly for the height.
            client.assets().await?;
            let status = client.status().await?;
            let (name, own) = (Escaped(&status.name), status.height);
            ensure!(own >= height, "{name} is at height {own}, below {height}");
            Ok(status)
        };
        match answer.await {
            Ok(status) => {
                for fault in faults {
                    out.note(format_args!("warning: {fault}"));
                }
                if connection.genesis().is_none() {
                    out.note("note: trusting the node; give --genesis FILE to verify what it says");
                }
                return Ok(status);
            }
            Err(fault) => faults.push(format!("{fault:#}")),
        }
    }
    bail!(faults.join("; "))
}

/// What to do about a chain that lacks a quorum.
fn remedy(status: &Status) -> &'static str {
    let running = || status.validators.iter().filter(|each| each.connected);
    // Each of them would have to hear from a quorum that votes, and there can be none.
    let silenced = running().filter(|each| !each.voting).count();
    if status.damage.is_some() && status.votes_from.is_some() {
        "This node votes again by itself once it has its blocks back. Start any that are unreachable."
    } else if silenced > status.validators.len().saturating_sub(status.quorum) {
        "Too many may not vote for the rest to tell them when it is safe; restarting them will not help.\n\
         If they were restored or lost their journals, follow \"Restoring the whole network\" in docs/runbooks.md."
    } else if silenced > 0 {
        "Some are running, but may not vote until they hear from the others; restarting them will not help.\n\
         Start any that are unreachable, then see \"A stalled chain\" in docs/runbooks.md."
    } else {
        "Start or reconnect them. The chain then resumes by itself, and nothing committed is lost."
    }
}

fn verdict(status: &Status) -> String {
    let waiting = match &status.waiting_for[..] {
        [] => String::new(),
        names => format!(" Waiting for {}.", words::list(names)),
    };
    let able = (status.quorum as i64).saturating_add(status.spare);
    let remedy = remedy(status);
    match status.activity {
        _ if status.role == Role::Outsider && status.activity != Activity::Syncing => {
            "Not admitted: this node has been removed, or has not yet synced its admission. Use another."
                .into()
        }
        Activity::Idle => format!("Idle: there is nothing to commit, and a quorum is in reach.{waiting}"),
        Activity::Committing => format!("Committing blocks.{waiting}"),
        Activity::Syncing => "Syncing: this node is behind the others.".into(),
        Activity::Unknown => {
            format!("The node is doing something that this version does not know.{waiting}")
        }
        Activity::Stalled if status.spare < 0 => format!(
            "STALLED: {able} of {} validators can vote, and a block needs {}.{waiting}\n{remedy}",
            status.validators.len(),
            status.quorum
        ),
        Activity::Stalled => format!(
            "STALLED: a quorum is in reach, but no block comes.{waiting}\nCheck their logs, links, disks and clocks."
        ),
    }
}

/// What is wrong with this node itself, each on a line of its own.
fn ailments(status: &Status) -> String {
    let mut lines = String::new();
    if let Some(thread) = &status.hung {
        lines += &format!(
            "\nHUNG: its {} thread is stuck, so this may be out of date. Check its disk, or restart it.",
            Escaped(thread)
        );
    }
    if let Some(cause) = &status.signer_fault {
        lines += &format!(
            "\nNOT SIGNING: {}. It follows the chain, and votes again by itself once its key is back.",
            Escaped(cause)
        );
    }
    if !status.not_upgraded.is_empty() {
        lines += &format!(
            "\nStill on release 0.1.0, which refuses a peer whose key is in a module: {}.",
            crate::words::list(&status.not_upgraded)
        );
    }
    if let Some(damage) = &status.damage {
        lines += &format!(
            "\nDAMAGED: {}.\nThe node has mended {} of {} blocks",
            Escaped(&damage.cause),
            damage.mended_height,
            damage.needed_height
        );
        if let Some(obstacle) = &damage.obstacle {
            lines += &format!(", but {}", Escaped(obstacle));
        }
        lines += ". See \"Damaged data\" in docs/runbooks.md.";
    } else if let Some(folder) = status.damage_kept.last() {
        lines += &format!(
            "\nMENDED: this node has had damaged data. Check its disk, then delete the evidence in \
             data/damaged; the latest is {}.",
            Escaped(folder)
        );
    }
    lines
}

/// What slows the chain or puts its time out, each on a line of its own.
fn causes(status: &Status) -> String {
    let slow = |what: &str, names: &[Name]| {
        let (names, timeout) = (words::list(names), status.timeout_ms as f64 / 1e3);
        format!(
            "\nSLOW {what} {names}; the timeout is now {timeout:.1} s. See \"A slow link or disk\" in docs/runbooks.md."
        )
    };
    let ahead = |ms| {
        format!(
            "\nTIME AHEAD: the last block is dated {} after this node's clock. If that clock is right, see \
             \"A block dated ahead\" in docs/runbooks.md.",
            times::length(ms)
        )
    };
    let causes = [
        (!status.slow_links.is_empty()).then(|| slow("LINK to", &status.slow_links)),
        (!status.slow_disks.is_empty()).then(|| slow("DISK at", &status.slow_disks)),
        status.time_ahead_ms.map(ahead),
    ];
    causes.into_iter().flatten().collect()
}

fn role(status: &Status) -> String {
    match (status.role, status.votes_from) {
        (Role::Validator, _) => "a validator".into(),
        (Role::Recovering, Some(height)) => {
            format!("a recovering validator that votes again at block {height}")
        }
        (Role::Recovering, None) if status.consensus != Protocol::Pbft => {
            "a recovering validator that must hear from every other before it votes".into()
        }
        (Role::Recovering, None) => {
            "a recovering validator that must hear from a quorum before it votes".into()
        }
        (Role::Joining, _) => "a newcomer that votes once it has caught up".into(),
        (Role::Observer, _) => "an observer".into(),
        (Role::Unknown, _) => "in a role that only a later release knows".into(),
        (Role::Outsider, _) => "not a member, as far as it has synced".into(),
    }
}

/// Under PBFT a view has its primary from the start.
fn is_electing(status: &Status) -> bool {
    status.consensus != Protocol::Pbft && status.changing_primary
}

fn row(status: &Status, validator: &ValidatorStatus) -> [String; 11] {
    fn known(value: Option<impl ToString>) -> String {
        value.map_or_else(|| "-".into(), |value| value.to_string())
    }
    let state = match (validator.connected, validator.voting) {
        (false, _) => "UNREACHABLE",
        (true, false) => "not voting",
        (true, true) => "voting",
    };
    let marks = [
        (validator.key == status.key, "this node"),
        (
            validator.name == status.primary && !is_electing(status),
            status.consensus.terms().1,
        ),
        (status.evidence.contains(&validator.name), "VOTED TWICE"),
        (status.slow_links.contains(&validator.name), "SLOW LINK"),
        (status.slow_disks.contains(&validator.name), "SLOW DISK"),
    ];
    let marks: Vec<_> = marks
        .into_iter()
        .filter_map(|(holds, mark)| holds.then_some(mark))
        .collect();
    [
        validator.name.to_string(),
        state.into(),
        known(validator.height),
        known(validator.view),
        known(validator.version.as_ref()),
        known(validator.clock_skew_ms.map(|ms| format!("{ms:+} ms"))),
        known(
            validator
                .link
                .and_then(|link| link.round_trip_ms)
                .map(|ms| format!("{ms} ms")),
        ),
        known(
            validator
                .link
                .and_then(|link| link.bytes_per_s)
                .map(|rate| format!("{:.2} Mbit/s", rate as f64 * 8e-6)),
        ),
        known(
            validator
                .link
                .map(|link| format!("{} KiB", link.backlog_bytes >> 10)),
        ),
        known(validator.sync_ms.map(|ms| format!("{ms} ms"))),
        marks.join(", "),
    ]
}

fn describe(status: &Status, now_ms: u64) -> String {
    let name = Escaped(&status.name);
    let age = match status.time_ahead_ms {
        Some(ms) => format!("dated {} AHEAD", times::length(ms)),
        None => format!(
            "{} ago",
            times::length(now_ms.saturating_sub(status.time_ms))
        ),
    };
    let pool = match status.pending {
        0 => "empty".into(),
        pending => format!(
            "{pending} waiting, the oldest for {}",
            times::length(status.oldest_pending_ms)
        ),
    };
    let margin = match status.spare {
        ..0 => format!("{} short", status.spare.unsigned_abs()),
        0 => "NO more may fail".into(),
        spare => format!("{spare} more may fail"),
    };
    let stop = match (status.safe_to_stop, status.spare) {
        (true, _) => format!("yes, the chain does not depend on {name}"),
        (false, ..0) => "NO, the chain already lacks a quorum".into(),
        (false, _) => format!("NO, the chain would halt without {name}"),
    };
    let (view, primary) = status.consensus.terms();
    let leadership = match is_electing(status) {
        true => "electing a leader".into(),
        false => format!("{primary} {}", status.primary),
    };
    let view_heading = format!(">{view}");
    let mut lines = vec![
        format!(
            "{}{}{}\n",
            verdict(status),
            ailments(status),
            causes(status)
        ),
        format!(
            "Node          {name}, {}, version {}",
            role(status),
            Escaped(&status.version)
        ),
        format!(
            "Network       {}, epoch {}, protocol {}",
            Escaped(&status.network),
            status.epoch,
            status.protocol_version
        ),
        format!(
            "Consensus     {}, which assumes that {}",
            status.consensus,
            status.consensus.assumption()
        ),
        format!("Chain id      {}", status.chain_id),
        format!(
            "Last block    {}:{}, {age}",
            status.height, status.block_hash
        ),
        format!("Next block    {view} {}, {leadership}", status.view),
        format!("Pool          {pool}"),
        format!(
            "Quorum        {} of {}; {margin}",
            status.quorum,
            status.validators.len()
        ),
        format!("Safe to stop  {stop}"),
    ];
    if !status.evidence.is_empty() {
        let culprits = words::list(&status.evidence);
        lines.push(format!(
            "Evidence      {culprits} voted twice; 'quorate evidence' exports the proof"
        ));
    }
    let headings = [
        "validator",
        "state",
        ">height",
        &view_heading,
        "version",
        ">clock skew",
        ">round trip",
        ">rate",
        ">backlog",
        ">sync",
        "",
    ];
    lines.push(format!(
        "\n{}",
        table(
            headings,
            status.validators.iter().map(|each| row(status, each))
        )
    ));
    lines.join("\n")
}
