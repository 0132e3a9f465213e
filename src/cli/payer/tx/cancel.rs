//! `quorate tx cancel`: spends a payment's nonce on nothing, so that the payment can never happen.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::json;

use super::{submit::report_cancelled, target::Target};
use crate::{
    api::Entry,
    cli::common::{
        Connection, Exit, Output, bundle,
        errors::with_advice,
        signing::Signers,
        submission::Submission,
        times,
        transaction_file::{self, Signable},
    },
    client::Client,
    crypto::Key,
    ledger::{Address, Body, Nonce},
    payments::{Batch, Bundle, Cancellation, Deadline, Error, Payer, TransactionFile},
    words,
};

/// Make certain that a payment never happens, or learn that it already has
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("payment").required(true).args(["target", "nonce", "batch"]))]
#[command(after_help = "Examples:
  quorate tx cancel swap.json --key alice.key
  quorate tx cancel --nonce 7 --key alice.key
  quorate tx cancel may.bundle.json --from qr1... --unsigned stop.json
  quorate tx cancel --batch invoices --reference INV-7 --key alice.key

A payment that waits in a queue is withdrawn from it.

With --batch, a command that is waiting to pay the reference stops, and one started later pays it afresh.

Exit status: 0 it is cancelled, 1 it has happened or the cancellation was refused, 3 not settled yet.")]
pub(super) struct Args {
    /// The hash of a transaction that a node still holds, a transaction file, or a bundle
    #[arg(value_name = "HASH|FILE")]
    target: Option<String>,
    /// The payment's nonce
    #[arg(long, value_name = "N")]
    nonce: Option<Nonce>,
    /// The payment's batch; running that batch again would pay it afresh
    #[arg(long, value_name = "NAME", requires = "reference")]
    batch: Option<Batch>,
    /// The payment's reference within the batch
    #[arg(
        long,
        value_name = "TEXT",
        requires = "batch",
        allow_hyphen_values = true
    )]
    reference: Option<String>,
    /// Send nothing, and write the cancellation here for 'quorate tx sign'; needs --from and no key
    #[arg(long, value_name = "FILE")]
    unsigned: Option<PathBuf>,
    /// When that file lapses: a length such as 2h, or a time [default: 1d]
    #[arg(long, value_name = "WHEN", requires = "unsigned", value_parser = times::deadline)]
    expires: Option<Deadline>,
    #[command(flatten)]
    signers: Signers,
}

pub(super) async fn run(args: Args, connection: &Connection, out: &Output) -> Result<()> {
    let (from, keys) = args.signers.read_unless(args.unsigned.as_ref())?;
    let target = args.target.as_deref().map(Target::read).transpose()?;
    let submission = Submission::connect(connection, None, out).await?;
    let mut payer = submission.payer(from, keys.clone());
    if let Some(path) = &args.unsigned {
        connection.check_output(path)?;
        payer = payer.expiry(args.expires.unwrap_or(TransactionFile::DEFAULT_EXPIRY));
    }
    if let Some(Target::File(Signable::Many(bundle))) = &target {
        return cancel_bundle(bundle, &payer, &keys, args.unsigned.as_deref(), &submission).await;
    }
    if let Some(path) = &args.unsigned {
        let nonce = match (target, args.nonce, &args.batch, &args.reference) {
            (Some(target), ..) => {
                let body = body_of(target, &submission.client).await?;
                let own = body.senders.iter().find(|sender| sender.address == from);
                let senders =
                    || Error::NotSender(body.senders.iter().map(|sender| sender.address).collect());
                own.ok_or_else(senders).map_err(with_advice)?.nonce
            }
            (_, Some(nonce), ..) => nonce,
            (.., Some(batch), Some(reference)) => payer.current_nonce(batch, reference).await?,
            _ => return Err(Exit::usage("name the payment to cancel")),
        };
        return match payer.cancelling_body(nonce).await? {
            Ok(body) => {
                transaction_file::create(&submission.client, body, path, &submission.assets, out)
                    .await
            }
            Err(settled) => report(&settled, from, args.batch.is_some(), &submission),
        };
    }
    let result = if let Some(target) = target {
        let body = body_of(target, &submission.client).await?;
        submission.wait(payer.cancel_transaction(&body)).await
    } else if let Some(nonce) = args.nonce {
        submission.wait(payer.cancel_nonce(nonce)).await
    } else if let (Some(batch), Some(reference)) = (&args.batch, &args.reference) {
        submission
            .wait(payer.cancel_reference(batch, reference))
            .await
    } else {
        return Err(Exit::usage("name the payment to cancel"));
    };
    match result {
        Ok(cancellation) => report(&cancellation, from, args.batch.is_some(), &submission),
        Err(Error::Unknown(entry)) => Err(Exit::unknown(format_args!(
            "the cancellation {}\nThe payment may still happen. Run this command again to settle it.",
            words::status(&entry)
        ))),
        Err(error) => Err(args.signers.advise(error, |error| submission.fail(error))),
    }
}

async fn cancel_bundle(
    bundle: &Bundle,
    payer: &Payer,
    keys: &[Key],
    unsigned: Option<&Path>,
    submission: &Submission<'_>,
) -> Result<()> {
    let Submission {
        client,
        assets,
        out,
        ..
    } = submission;
    if let Some(mut cancellation) = bundle.cancellation(payer).await.map_err(with_advice)? {
        if let Some(path) = unsigned {
            return bundle::create(client, &cancellation, path, assets, out).await;
        }
        for key in keys {
            cancellation.sign(key, || ())?;
        }
        // The whole bundle is reported on, with the rows that were settled before.
        let _ = cancellation
            .submit_cancellation(client, submission.listener())
            .await?;
    }
    let rows = bundle.standing(client).await.map_err(Exit::unknown)?;
    report_cancelled(&rows, out)
}

async fn body_of(target: Target, client: &Client) -> Result<Body> {
    let hash = match target {
        Target::Hash(hash) => hash,
        Target::File(Signable::Many(_)) => bail!("a bundle is no single transaction"),
        Target::File(Signable::One(file)) => {
            file.check_chain(client).map_err(with_advice)?;
            return Ok(file.body().clone());
        }
    };
    let entry = client.transaction(hash).await?;
    match entry.transaction {
        Some(body) => Ok(body),
        None if entry.is_too_new() => bail!(
            "transaction {hash} is too new for this version to read, and it has already {}",
            words::status(&entry)
        ),
        None => Err(Exit::unknown(format_args!(
            "no node that answered holds {hash}, so its nonce is not known; cancel it by its \
             file, its --nonce, or its --batch and --reference"
        ))),
    }
}

fn report(
    cancellation: &Cancellation,
    from: Address,
    is_of_batch: bool,
    submission: &Submission,
) -> Result<()> {
    let spender = &cancellation.spent_by;
    let hash = spender.hash.unwrap_or_default();
    let height = spender.height.unwrap_or_default();
    let verdict = if !cancellation.is_cancelled {
        format!("Too late: transaction {hash} committed in block {height}")
    } else if is_of_batch {
        format!(
            "Cancelled in block {height}, by transaction {hash}. This batch has not paid the \
             reference, and nothing signed for it so far can. Running the batch again would pay it."
        )
    } else if is_withdrawn(spender) {
        "It has left its queue unpaid, and can never happen.".into()
    } else if spender.has_committed(&[]) {
        format!("Cancelled in block {height}, by transaction {hash}. It can never happen.")
    } else {
        let status = words::status(spender);
        format!(
            "That transaction can never happen. Its nonce went to {hash}, which {status}\n\
             If it is of a batch, a later attempt may have paid: cancel by --batch and --reference."
        )
    };
    let content = words::content(spender, &submission.assets).unwrap_or_default();
    let value = json!({
        "cancelled": cancellation.is_cancelled,
        "sender": from,
        "nonce": cancellation.nonce,
        "spent_by": spender,
    });
    submission
        .out
        .report(value, format!("{verdict}\n{content}"));
    if !cancellation.is_cancelled {
        bail!("it has already happened, and cannot be cancelled");
    }
    Ok(())
}

fn is_withdrawn(entry: &Entry) -> bool {
    !entry.queued.is_empty() && entry.queued.iter().all(|one| one.status.is_void())
}
