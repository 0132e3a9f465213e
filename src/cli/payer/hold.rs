//! `quorate hold`: reserves funds for a payee, and captures or releases them.

use anyhow::{Result, bail};
use serde_json::json;

use crate::{
    api::Entry,
    cli::common::{
        Output,
        freshness::warn_if_stale,
        money::{Money, Reference},
        payee::Payee,
        signing::{Session, Signing},
        times,
    },
    ledger::{Address, AssetCode, Movement, Operation, Reason, Units},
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

'quorate account show' lists an account's open holds, of which it may have 64, and those in its favour. \
A capture has its hold's reference, unless it is given another.")]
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
        /// The payee: an address, or a name from the directory
        #[arg(long, value_name = "ADDRESS")]
        to: Payee,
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
    let (by, reference) = (session.from, args.reference.text());
    match args.action {
        Action::Create {
            to,
            money,
            deadline,
        } => {
            create(
                &session,
                session.resolve(&to).await?,
                &money,
                deadline,
                reference,
            )
            .await
        }
        Action::Capture { id, payer, amount } => {
            capture(&session, id, payer, amount.as_deref(), reference).await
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

async fn create(
    session: &Session<'_>,
    to: Address,
    money: &Money,
    deadline: Deadline,
    reference: String,
) -> Result<()> {
    let submission = &session.submission;
    let (asset, units) = money.read(&submission.assets)?;
    let deadline_ms = match (deadline, session.earlier_operation().await?) {
        // A length of time counts from the first run.
        (Deadline::After(_), Some(Operation::Hold { deadline_ms, .. })) => deadline_ms,
        _ => deadline.time_ms(submission.client.time_ms()),
    };
    let hold = Operation::Hold {
        from: session.from,
        to,
        asset,
        units,
        deadline_ms,
        reference,
    };
    let Some(entry) = session.commit(vec![hold]).await? else {
        return Ok(());
    };
    let id = first_movement(&entry).map(|movement| movement.seq);
    let remark = id
        .map(|id| format!("The hold's id is {id}."))
        .unwrap_or_default();
    submission
        .announce(&entry, json!({ "hold": id }), &remark)
        .await
}

async fn capture(
    session: &Session<'_>,
    id: u64,
    payer: Address,
    amount: Option<&str>,
    mut reference: String,
) -> Result<()> {
    let submission = &session.submission;
    let reply = submission.client.account(payer).await?;
    let mut holds = reply.account.iter().flat_map(|account| &account.holds);
    let open = holds.find(|hold| hold.id == id);
    let whole = match open {
        Some(hold) => Some((hold.asset, hold.units)),
        None => session.earlier().await?.as_ref().and_then(captured_hold),
    };
    let Some((asset, held)) = whole else {
        warn_if_stale(&submission.client, submission.out);
        bail!(
            "{} at block {}; 'quorate account show {payer}' lists them",
            Reason::UnknownHold.message(),
            reply.height
        );
    };
    let units = match amount {
        Some(amount) => submission.assets.parse(amount, asset.as_str())?.1,
        None => held,
    };
    if reference.is_empty() {
        // A hold's id is the number of the movement that reserved its funds.
        let made = submission
            .client
            .movements(payer, id.saturating_sub(1), 1)
            .await?;
        reference.extend(made.movements.into_iter().map(|line| line.reference));
    }
    let capture = Operation::Capture {
        by: session.from,
        payer,
        hold: id,
        units,
        reference,
    };
    let Some(entry) = session.commit(vec![capture]).await? else {
        return Ok(());
    };
    let remark = open.map(|hold| words::capture(units, hold, &submission.assets));
    let more = json!({ "asset": asset, "amount": submission.assets.amount(asset, units) });
    submission
        .announce(&entry, more, &remark.unwrap_or_default())
        .await
}

fn first_movement(entry: &Entry) -> Option<&Movement> {
    entry.outcome.as_ref()?.movements.first()
}

/// What the hold was that a transaction captured: the part taken, and the rest that went back.
fn captured_hold(entry: &Entry) -> Option<(AssetCode, Units)> {
    let [Operation::Capture { .. }] = entry.transaction.as_ref()?.operations[..] else {
        return None;
    };
    let parts = entry.outcome.as_ref()?.movements.iter();
    let units = parts
        .map(|movement| movement.delta.units().0)
        .fold(0, u128::saturating_add);
    Some((first_movement(entry)?.asset, Units(units)))
}
