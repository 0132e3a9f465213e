//! `quorate gov`: the members propose, approve and list changes to the network.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::json;

use crate::{
    api::Entry,
    chain::MemberCard,
    cli::common::{
        Connection, Exit, Output,
        freshness::{AsOf, warn_if_stale},
        output::{merge, table},
        signing::{Session, Signing},
        submission::Submission,
    },
    client::{Client, Fate, Motion},
    crypto::PublicKey,
    files,
    ledger::{Address, AssetCode, Change, Governance, Name, Operation, Proposal, quorum},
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

#[derive(clap::Subcommand)]
enum Proposed {
    /// Admit a validator, which counts once its node has caught up
    AddValidator {
        /// The member card that its 'quorate init' wrote
        card: PathBuf,
    },
    /// Remove a validator, or a newcomer that has not joined
    RemoveValidator {
        /// The member's name
        name: Name,
    },
    /// Move a member's seat to a new node key, once that node has caught up
    ReplaceKey {
        /// The card that 'quorate init' wrote for the new node, under the member's name
        card: PathBuf,
    },
    /// Let another account speak for a member
    ReplaceAdmin {
        /// The member's name
        name: Name,
        /// The new admin account
        admin: Address,
    },
    /// Admit a node that verifies and serves the chain, with no vote
    AddObserver {
        /// A name for it
        name: Name,
        /// Its node's public key, from 'quorate key show HOME/node.key'
        node_key: PublicKey,
    },
    /// Remove an observer
    RemoveObserver {
        /// Its name
        name: Name,
    },
    /// Register an asset, with no supply until its issuer mints
    RegisterAsset {
        /// 1 to 12 of A-Z and 0-9
        code: AssetCode,
        /// How many decimals its amounts have, for ever
        #[arg(long, value_name = "N")]
        decimals: u8,
        /// The account that mints and burns it
        #[arg(long, value_name = "ADDRESS")]
        issuer: Address,
    },
    /// Stop anything from leaving an account
    Freeze {
        /// The account
        account: Address,
    },
    /// Undo a freeze
    Unfreeze {
        /// The account
        account: Address,
    },
    /// Change timeouts and limits; 'quorate gov list' shows them
    Set {
        /// Each setting, such as view_timeout_ms=2000
        #[arg(required = true, value_name = "NAME=VALUE", value_parser = setting)]
        values: Vec<(String, u64)>,
    },
    /// Raise the protocol version by one; every node that does not know it stops
    ///
    /// Rebuild every client and verifier that was built from release 0.1.0 before the vote, since
    /// those stop at the first operation that they do not know.
    Upgrade {
        /// The new version
        protocol_version: u32,
    },
}

fn setting(text: &str) -> Result<(String, u64), &'static str> {
    let pair = text
        .split_once('=')
        .and_then(|(name, value)| Some((name.into(), value.parse().ok()?)));
    pair.ok_or("write a name and a whole number, such as view_timeout_ms=2000")
}

impl Proposed {
    /// The ledger gives a bad setting only a code, so its range is explained here. A repeat of a
    /// command that has committed is not held against the state that it has changed.
    async fn change(self, client: &Client, is_repeat: bool) -> Result<Change> {
        let card = |path: PathBuf| {
            let card = files::read_json::<MemberCard>(&path, files::SMALL);
            card.context("give the member.json that 'quorate init' wrote")
        };
        Ok(match self {
            Self::AddValidator { card: path } => {
                let MemberCard {
                    name,
                    key,
                    admin,
                    address,
                } = card(path)?;
                Change::AddValidator {
                    name,
                    key,
                    admin,
                    address,
                }
            }
            Self::ReplaceKey { card: path } => {
                let MemberCard {
                    name, key, address, ..
                } = card(path)?;
                Change::ReplaceKey { name, key, address }
            }
            Self::Set { mut values } => {
                values.sort();
                let mut params = client.governance().await?.governance.params;
                values
                    .iter()
                    .try_for_each(|(name, value)| params.set(name, *value))
                    .map_err(Exit::usage)?;
                if !is_repeat {
                    params.check().map_err(|cause| anyhow!(cause))?;
                }
                Change::SetParams { values }
            }
            Self::RemoveValidator { name } => Change::RemoveValidator { name },
            Self::ReplaceAdmin { name, admin } => Change::ReplaceAdmin { name, admin },
            Self::AddObserver { name, node_key } => Change::AddObserver {
                name,
                key: node_key,
            },
            Self::RemoveObserver { name } => Change::RemoveObserver { name },
            Self::RegisterAsset {
                code,
                decimals,
                issuer,
            } => Change::RegisterAsset {
                code,
                decimals,
                issuer,
            },
            Self::Freeze { account } => Change::Freeze { account },
            Self::Unfreeze { account } => Change::Unfreeze { account },
            Self::Upgrade { protocol_version } => {
                let next = client
                    .governance()
                    .await?
                    .governance
                    .protocol_version
                    .saturating_add(1);
                if protocol_version != next && !is_repeat {
                    return Err(anyhow!(
                        "the version rises by one at a time, and the next is {next}"
                    ));
                }
                Change::Upgrade { protocol_version }
            }
        })
    }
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
