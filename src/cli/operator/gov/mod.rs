//! `quorate gov`: the members propose, approve and list changes to the network.

mod proposed;

use anyhow::{Result, bail};
use proposed::Proposed;
use serde_json::json;

use crate::{
    api::Entry,
    cli::common::{
        Connection, Output,
        freshness::{AsOf, warn_if_stale},
        output::{merge, table},
        signing::{Session, Signing},
        submission::Submission,
    },
    client::{Client, Fate, Motion},
    ledger::{Governance, Operation, Proposal, quorum},
    words,
};

/// Change the members, assets or settings, by a quorum of members
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate gov propose register-asset GBP --decimals 2 --issuer qr1... \\
      --key admin0.key
  quorate gov list
  quorate gov approve 1 --key admin1.key")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// As a member's admin, propose a change, which counts as your approval; it is open for 7 days
    #[command(after_help = "Examples:
  quorate gov propose add-validator east.json --key admin0.key
  quorate gov propose remove-validator north --key admin0.key
  quorate gov propose freeze qr1... --key admin0.key
  quorate gov propose set view_timeout_ms=2000 term_ms=60000 --key admin0.key")]
    Propose {
        #[command(subcommand)]
        change: Proposed,
        #[command(flatten)]
        signing: Signing,
    },
    /// As a member's admin, approve a proposal; the approval that makes a quorum carries it out
    #[command(after_help = "Example:\n  quorate gov approve 1 --key admin1.key")]
    Approve {
        /// The proposal's number, from 'quorate gov list'
        id: u64,
        #[command(flatten)]
        signing: Signing,
    },
    /// List the open proposals in plain words, with the members and the settings
    #[command(after_help = "Example:\n  quorate gov list --genesis genesis.json")]
    List {
        #[command(flatten)]
        connection: Connection,
    },
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    match args.action {
        Action::Propose { change, signing } => propose(change, &signing.start(out).await?).await,
        Action::Approve { id, signing } => approve(id, &signing.start(out).await?).await,
        Action::List { connection } => {
            let client = connection.connect(out).await?;
            let reply = client.governance().await?;
            let as_of = AsOf::new(&client, reply.height, reply.time_ms, out);
            let governance = without_expired(reply.governance, &client);
            let describe =
                |p: &Proposal| merge(json!(p), json!({ "words": words::change(&p.change) }));
            let proposals: Vec<_> = governance.proposals.iter().map(describe).collect();
            let needed = quorum(governance.members.len());
            let more = json!({ "height": reply.height, "quorum": needed, "proposals": proposals });
            out.print(
                merge(json!(governance), merge(as_of.json(), more)),
                format!("{}\n\nThis is at {}.", list(&governance), as_of.words()),
            )
        }
    }
}

/// An idle chain's time stands still, and the next block's will be the present.
fn without_expired(mut governance: Governance, client: &Client) -> Governance {
    let now = client.time_ms();
    governance.proposals.retain(|p| p.expires_at_ms > now);
    governance
}

async fn propose(change: Proposed, session: &Session<'_>) -> Result<()> {
    let (client, is_repeat) = (
        &session.submission.client,
        session.earlier().await?.is_some(),
    );
    let change = change.change(client, is_repeat).await?;
    let operation = Operation::Propose {
        by: session.from,
        change: change.clone().into(),
    };
    let Some(entry) = session.commit(vec![operation]).await? else {
        return Ok(());
    };
    let motion = Motion {
        change: &change,
        admin: Some(session.from),
        // A first run takes less than the week that a proposal lasts, and a repeat may be any age.
        open_until_ms: if is_repeat { 0 } else { u64::MAX },
    };
    announce(&session.submission, &entry, None, Some(motion)).await
}

async fn approve(id: u64, session: &Session<'_>) -> Result<()> {
    let Submission { client, out, .. } = &session.submission;
    let reply = client.governance().await?;
    let (height, before) = (reply.height, without_expired(reply.governance, client));
    let proposal = before.proposals.iter().find(|proposal| proposal.id == id);
    if let Some(proposal) = proposal {
        let change = words::change(&proposal.change);
        out.note(format_args!("Proposal {id} is to {change}."));
    } else if session.earlier().await?.is_none() {
        warn_if_stale(client, out);
        let cause = if (1..before.next_proposal).contains(&id) {
            "it has passed, expired or been dropped"
        } else {
            "nobody has made it yet"
        };
        bail!("proposal {id} is not open at block {height}: {cause}; see 'quorate gov list'");
    }
    let operation = Operation::Approve {
        by: session.from,
        proposal: id,
    };
    let Some(entry) = session.commit(vec![operation]).await? else {
        return Ok(());
    };
    let motion = proposal.map(|proposal| {
        let proposer = before.members.iter().find(|m| m.name == proposal.proposer);
        Motion {
            change: &proposal.change,
            admin: proposer.map(|member| member.admin),
            open_until_ms: proposal.expires_at_ms,
        }
    });
    announce(&session.submission, &entry, Some(id), motion).await
}

/// Says where the proposal stands after a committed proposal or approval.
async fn announce(
    submission: &Submission<'_>,
    entry: &Entry,
    id: Option<u64>,
    motion: Option<Motion<'_>>,
) -> Result<()> {
    let client = &submission.client;
    let Ok(reply) = client.governance().await else {
        return submission
            .announce(entry, json!({ "proposal": id }), "See 'quorate gov list'.")
            .await;
    };
    let is_it =
        |proposal: &&Proposal| Some(proposal.id) == id || Some(proposal.transaction) == entry.hash;
    if let Some(proposal) = reply.governance.proposals.iter().find(is_it) {
        let (id, tally) = (proposal.id, tally(proposal, &reply.governance));
        let remark = if proposal.expires_at_ms > client.time_ms() {
            format!(
                "Proposal {id} is {tally}.\n\
                 The other admins run:  quorate gov approve {id} --key FILE"
            )
        } else {
            format!("Proposal {id} has expired. It was {tally}.")
        };
        let more = json!({ "proposal": id, "passed": false });
        return submission.announce(entry, more, &remark).await;
    }
    let fate = match &motion {
        Some(motion) => client.fate(motion, &reply).await.ok(),
        None => None,
    };
    let (passed, remark) = match fate {
        Some(Fate::Passed) => (Some(true), "The proposal has passed."),
        Some(Fate::NotInEffect) => (
            Some(false),
            "The proposal is no longer open, and its change is NOT in effect. A proposal is \
             dropped when it expires, and when its proposer is removed or gets another admin.",
        ),
        Some(Fate::InEffect) => (
            None,
            "The proposal is no longer open, and its change is in effect.",
        ),
        None => (
            None,
            "The proposal is no longer open; see 'quorate gov list'.",
        ),
    };
    let more = json!({ "proposal": id, "passed": passed });
    submission.announce(entry, more, remark).await
}

fn tally(proposal: &Proposal, governance: &Governance) -> String {
    let (given, needed) = (&proposal.approvals, quorum(governance.members.len()));
    format!(
        "approved by {} ({} of the {needed} needed)",
        words::list(given),
        given.len()
    )
}

fn list(governance: &Governance) -> String {
    let mut parts = Vec::new();
    for proposal in &governance.proposals {
        parts.push(format!(
            "Proposal {}, by {}: {}\n  It is {}, and expires at {}.",
            proposal.id,
            proposal.proposer,
            words::change(&proposal.change),
            tally(proposal, governance),
            words::time(proposal.expires_at_ms)
        ));
    }
    if parts.is_empty() {
        parts.push("No proposal is open.".into());
    }
    let members = [
        ("validator", &governance.members),
        ("joining", &governance.joining),
    ];
    let members = members.into_iter().flat_map(|(role, members)| {
        members.iter().map(move |m| {
            [
                m.name.to_string(),
                role.into(),
                m.key.to_string(),
                m.admin.to_string(),
            ]
        })
    });
    let observers = (governance.observers.iter()).map(|observer| {
        [
            observer.name.to_string(),
            "observer".into(),
            observer.key.to_string(),
            String::new(),
        ]
    });
    parts.push(table(
        ["name", "role", "node key", "admin"],
        members.chain(observers),
    ));
    let settings = merge(
        json!(governance.params),
        json!({ "protocol_version": governance.protocol_version }),
    );
    let settings = settings.as_object().into_iter().flatten();
    parts.push(table(
        ["setting", ">value"],
        settings.map(|(name, value)| [name.clone(), value.to_string()]),
    ));
    parts.join("\n\n")
}
