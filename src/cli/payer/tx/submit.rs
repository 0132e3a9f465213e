//! `quorate tx submit`: sends a signed transaction or bundle, or says what would become of it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::{
    amounts::Assets,
    api::Standing,
    cli::common::{
        Connection, Exit, Output,
        errors::with_advice,
        output::merge,
        queueing::require_settled,
        results::{self, Reporting, Waiting},
        spreadsheet::Spreadsheet,
        submission::Submission,
        transaction_file::{self, Signable},
    },
    payments::{Bundle, CancelledRows, TransactionFile},
    words,
};

/// Send a signed file; anybody may, and doing it again is safe
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate tx submit swap.json --receipt receipt.json
  quorate tx submit signed-by-alice.json signed-by-bob.json
  quorate tx submit may.bundle.json --dry-run

Exit status: 0 done, 1 refused or failed, 3 queued or outcome unknown.")]
pub(super) struct Args {
    /// The file, or several copies of it whose signatures are to be joined
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Save the receipt here once it commits; not for a bundle
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
    /// Say whether it would commit now, and send nothing
    #[arg(long, conflicts_with = "receipt")]
    dry_run: bool,
    /// Of a bundle, write each row's result to this file, as CSV
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    spreadsheet: Spreadsheet,
    /// Of a bundle, wait up to --timeout for its queued rows to settle
    #[arg(long)]
    wait: bool,
}

pub(super) async fn run(args: Args, connection: &Connection, out: &Output) -> Result<()> {
    let (first, others) = args.files.split_first().context("name a file")?;
    let mut file = transaction_file::read(first)?;
    for path in others {
        let both = || format!("cannot join {} and {}", first.display(), path.display());
        match (&mut file, transaction_file::read(path)?) {
            (Signable::One(file), Signable::One(copy)) => file.merge(&copy).with_context(both)?,
            (Signable::Many(all), Signable::Many(copy)) => all.merge(&copy).with_context(both)?,
            _ => bail!("{}: only one of them is a bundle", both()),
        }
    }
    match file {
        Signable::One(_) if args.out.is_some() || args.wait => {
            Err(Exit::usage("--out and --wait are for a bundle"))
        }
        Signable::One(file) if args.dry_run => try_one(&file, connection, out).await,
        Signable::One(file) => submit_one(&file, &args, connection, out).await,
        Signable::Many(_) if args.receipt.is_some() => Err(Exit::usage(
            "a bundle has a receipt for each row; --out lists their hashes",
        )),
        Signable::Many(bundle) if bundle.is_cancellation() => {
            let client = connection.connect(out).await?;
            if args.dry_run {
                bundle
                    .check_cancellation(&client)
                    .await
                    .map_err(with_advice)?;
                let rows = bundle.standing(&client).await?;
                let text = format!(
                    "It would cancel {}. Nothing was sent.",
                    words::count(rows.open.len(), "row")
                );
                return out.print(merge(json!(rows), json!({ "dry_run": true })), text);
            }
            let rows = bundle
                .submit_cancellation(&client, Waiting::default().listener())
                .await;
            report_cancelled(&rows.map_err(with_advice)?, out)
        }
        Signable::Many(bundle) => {
            let waiting = Waiting::default();
            let result = pay(&bundle, first, &args, &waiting, connection, out).await;
            result.map_err(|error| waiting.qualify(error))
        }
    }
}

async fn submit_one(
    file: &TransactionFile,
    args: &Args,
    connection: &Connection,
    out: &Output,
) -> Result<()> {
    let submission = Submission::connect(connection, args.receipt.as_ref(), out).await?;
    let call = file.submit(&submission.client, submission.listener());
    let mut entry = submission
        .wait(call)
        .await
        .map_err(|error| submission.fail(error))?;
    // The file may have been submitted long ago. If this fails, what it queued counts as waiting.
    let _ = submission.client.refresh([&mut entry]).await;
    submission
        .announce(&entry, json!({ "settled": entry.is_settled() }), "")
        .await?;
    require_settled(&entry)
}

async fn try_one(file: &TransactionFile, connection: &Connection, out: &Output) -> Result<()> {
    let submission = Submission::connect(connection, None, out).await?;
    let entry = file
        .dry_run(&submission.client)
        .await
        .map_err(|error| submission.fail(error))?;
    let is_good = entry.status == Standing::Committed;
    let verdict = if entry.is_final {
        format!("It is too late to try: it {}", words::status(&entry))
    } else if !is_good {
        let reason = entry.reason.map(|reason| reason.code()).unwrap_or_default();
        format!(
            "It would not commit now ({reason}): {}",
            entry.message.as_deref().unwrap_or_default()
        )
    } else if entry.is_waiting() {
        "By the node's word it would commit now, and wait in a queue".into()
    } else {
        "By the node's word it would commit now".into()
    };
    let value = json!({
        "hash": file.hash(),
        "dry_run": true,
        "would_commit": is_good && !entry.is_final,
        "already_committed": is_good && entry.is_final,
        "would_queue": entry.is_waiting() && !entry.is_final,
        "reason": entry.reason,
        "operation": entry.operation,
    });
    if !is_good {
        out.report(
            merge(value, json!({ "error": verdict, "exit_status": 1 })),
            "This was a dry run, and nothing was sent.",
        );
        bail!(verdict);
    }
    out.print(
        value,
        format!("{verdict}. This was a dry run, and nothing was sent."),
    )
}

async fn pay(
    bundle: &Bundle,
    path: &Path,
    args: &Args,
    waiting: &Waiting,
    connection: &Connection,
    out: &Output,
) -> Result<()> {
    if let Some(results) = &args.out {
        transaction_file::check_unsigned(results)?;
        connection.check_output(results)?;
    }
    let client = connection.connect(out).await?;
    let assets = Assets::fetch(&client).await?;
    let bar = out.progress(bundle.rows().len() as u64, "rows checked");
    let planned = bundle.plan(&client, waiting.listener(), move |rows| {
        bar.inc(rows as u64)
    });
    let mut run = planned
        .await
        .map_err(|error| waiting.refuse(path, error, out))?;
    out.note(results::overview(
        bundle.batch(),
        bundle.from(),
        &run,
        &assets,
    ));
    run.check().await?;
    if !args.dry_run {
        waiting.pay(&mut run, args.wait, out).await?;
    }
    let reporting = Reporting {
        batch: bundle.batch(),
        dry_run: args.dry_run,
        is_queued_enough: false,
        csv: args.out.as_deref().map(|path| (path, args.spreadsheet)),
    };
    results::report(&reporting, &run, &[], &assets, out)
}

pub(super) fn report_cancelled(rows: &CancelledRows, out: &Output) -> Result<()> {
    let count = |rows: &[usize]| words::count(rows.len(), "row");
    let first_few = |rows: &[usize]| words::list(rows.iter().take(20));
    out.report(
        rows,
        format!(
            "{} can never be paid by what was signed. Running the batch again would pay afresh.",
            count(&rows.cancelled)
        ),
    );
    if !rows.open.is_empty() {
        return Err(Exit::unknown(format_args!(
            "{} may still be paid, among them {}; cancel the bundle again",
            count(&rows.open),
            first_few(&rows.open)
        )));
    }
    ensure!(
        rows.paid.is_empty(),
        "it is too late for {} already paid, among them {}",
        count(&rows.paid),
        first_few(&rows.paid)
    );
    Ok(())
}
