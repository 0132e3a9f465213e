//! `quorate hold`: reserves funds for a payee, and captures or releases them.

use anyhow::{Context, Result};
use serde_json::json;

use crate::{
    cli::common::{
        Output,
        money::{Money, Reference},
        signing::Signing,
        times,
    },
    ledger::{Address, Operation, Reason},
    payments::Deadline,
    words,
};

/// Reserve funds for a payee until a deadline, then capture or release them
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate hold create --key alice.key --to BOB --amount 300 --asset USD \\
      --deadline 7d
  quorate hold capture 4 --key bob.key --payer ALICE --amount 280
  quorate hold release 4 --key bob.key --payer ALICE

'quorate account show PAYER' lists the open holds with their ids. An account may have 64.")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    reference: Reference,
    #[command(flatten)]
    signing: Signing,
}

#[derive(clap::Subcommand)]
enum Action {
    /// As the payer, reserve funds
    #[command(after_help = "Example:
  quorate hold create --key alice.key --to qr1... --amount 300 --asset USD \\
      --deadline 7d")]
    Create {
        /// The payee
        #[arg(long, value_name = "ADDRESS")]
        to: Address,
        #[command(flatten)]
        money: Money,
        /// Until when the payee may capture: a length such as 7d, or a time such as
        /// 2027-01-31T17:00:00Z
        #[arg(long, value_name = "WHEN", value_parser = times::deadline)]
        deadline: Deadline,
    },
    /// As the payee, take all or part of a hold before its deadline; the rest returns to the payer
    #[command(
        after_help = "Example:\n  quorate hold capture 4 --key bob.key --payer qr1... --amount 280"
    )]
    Capture {
        /// The hold's id
        id: u64,
        /// The account that reserved the funds
        #[arg(long, value_name = "ADDRESS")]
        payer: Address,
        /// How much to take [default: all of it]
        #[arg(long)]
        amount: Option<String>,
    },
    /// Return a hold to the payer: as the payee at any time, or as the payer after the deadline
    #[command(after_help = "Example:\n  quorate hold release 4 --key bob.key --payer qr1...")]
    Release {
        /// The hold's id
        id: u64,
        /// The account that reserved the funds [default: your own]
        #[arg(long, value_name = "ADDRESS")]
        payer: Option<Address>,
    },
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let session = args.signing.start(out).await?;
    let (submission, by, reference) = (&session.submission, session.from, args.reference.text());
    match args.action {
        Action::Create {
            to,
            money,
            deadline,
        } => {
            let deadline_ms = deadline.time_ms(submission.client.time_ms());
            let (asset, units) = money.read(&submission.assets)?;
            let hold = Operation::Hold {
                from: by,
                to,
                asset,
                units,
                deadline_ms,
                reference,
            };
            let Some(entry) = session.commit(vec![hold]).await? else {
                return Ok(());
            };
            let id = entry
                .outcome
                .iter()
                .flat_map(|outcome| &outcome.movements)
                .map(|m| m.seq)
                .next();
            let remark = id
                .map(|id| format!("The hold's id is {id}."))
                .unwrap_or_default();
            submission
                .announce(&entry, json!({ "hold": id }), &remark)
                .await
        }
        Action::Capture { id, payer, amount } => {
            let account = submission.client.account(payer).await?.account;
            let hold = account
                .into_iter()
                .flat_map(|account| account.holds)
                .find(|hold| hold.id == id);
            let hold = hold.with_context(|| {
                format!(
                    "{}; 'quorate account show {payer}' lists them",
                    Reason::UnknownHold.message()
                )
            })?;
            let units = match amount {
                Some(amount) => submission.assets.parse(&amount, hold.asset.as_str())?.1,
                None => hold.units,
            };
            let capture = Operation::Capture {
                by,
                payer,
                hold: id,
                units,
                reference,
            };
            let Some(entry) = session.commit(vec![capture]).await? else {
                return Ok(());
            };
            submission
                .announce(
                    &entry,
                    json!({}),
                    &words::capture(units, &hold, &submission.assets),
                )
                .await
        }
        Action::Release { id, payer } => {
            session
                .run(vec![Operation::Release {
                    by,
                    payer: payer.unwrap_or(by),
                    hold: id,
                    reference,
                }])
                .await
        }
    }
}
