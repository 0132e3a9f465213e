//! `quorate pay`: pays each row of a file exactly once, however often it is run.

mod reading;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::{
    amounts::Assets,
    cli::common::{
        Connection, Exit, Output, bundle,
        errors::with_advice,
        freshness::warn_if_stale,
        payee::read_book,
        queueing::Queueing,
        results::{self, Reporting, Waiting},
        signing::Signers,
        spreadsheet::Spreadsheet,
        times,
    },
    client::Keyring,
    files::{self, Draft},
    keys,
    ledger::Address,
    payments::{
        Batch, Deadline, Error, MAX_FILE_BYTES, Payer, Run, StatusReport, Table, TransactionFile,
    },
    words,
};
use reading::Reading;

/// Pay each row of a file exactly once, however often it is run
#[derive(clap::Args)]
#[command(
    after_help = "The file is CSV, xlsx, pain.001, pacs.008 or pacs.009. A table has these columns, in any order, and may have others:
  reference,to,amount,asset
  INV-1,qr1...,12.50,USD

Examples:
  quorate pay may.csv --batch payroll-2026-05 --key alice.key --dry-run
  quorate pay may.csv --batch payroll-2026-05 --key alice.key --out results.csv
  quorate pay day.xml --batch acme-2026-05-29 --key bank.key --addresses book.csv --queue --report status.xml
  quorate pay may.xlsx --batch payroll-2026-05 --from qr1... --unsigned may.bundle.json

If anything goes wrong, run the same command again, from any machine. Keep the batch's name: under a new \
name every row is a new payment.

Exit status: 0 all paid, 1 refused or some rows failed, 2 wrong usage, 3 some rows may still pay. \
With --queue and without --wait, 0 means that all are paid or queued."
)]
pub(crate) struct Args {
    /// The payments, as a spreadsheet or a banking system saves them
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// A name for this set of payments; each reference is paid once under it
    #[arg(long, value_name = "NAME")]
    batch: Batch,
    /// Check everything and show the totals, but pay nothing
    #[arg(long)]
    dry_run: bool,
    /// Write each row's result to this file, as CSV
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Answer an ISO 20022 file here, with pain.002 or pacs.002
    #[arg(long, value_name = "FILE.xml")]
    report: Option<PathBuf>,
    /// Where a payee has no sealing key, put the row's names, IBANs and text where every member can read them
    #[arg(long)]
    public_text: bool,
    /// Seal each row's text to this account too; it may be repeated
    #[arg(long, value_name = "ADDRESS")]
    auditor: Vec<Address>,
    /// Your own sealing key, with which a row is compared with the customers of an earlier run's payment
    #[arg(long, value_name = "FILE")]
    sealing_key: Vec<PathBuf>,
    /// Pay rows that look like this batch's own payments under rewritten references
    #[arg(long)]
    allow_repeats: bool,
    /// Pay nothing, and write a bundle here for 'quorate tx sign'; needs --from and no key
    #[arg(long, value_name = "BUNDLE", conflicts_with_all = ["dry_run", "out", "wait"])]
    unsigned: Option<PathBuf>,
    /// When the bundle lapses: a length such as 2h, or a time [default: 1d]
    #[arg(long, value_name = "WHEN", requires = "unsigned", value_parser = times::deadline)]
    expires: Option<Deadline>,
    #[command(flatten)]
    spreadsheet: Spreadsheet,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    queueing: Queueing,
    #[command(flatten)]
    signers: Signers,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let waiting = Waiting::default();
    pay(&args, &waiting, out)
        .await
        .map_err(|error| waiting.qualify(error))
}

async fn pay(args: &Args, waiting: &Waiting, out: &Output) -> Result<()> {
    let (from, keys) = args.signers.read_unless(args.unsigned.as_ref())?;
    let bytes = files::read_bytes(&args.file, MAX_FILE_BYTES)?;
    let book = read_book(args.reading.addresses.as_deref())?;
    let secrets = args
        .sealing_key
        .iter()
        .map(|path| keys::read_sealing_secret(path));
    let keyring = Keyring::new(secrets.collect::<Result<_>>()?, Vec::new());
    check_outputs(args)?;
    let client = args.connection.connect(out).await?;
    let payer = Payer::with_keys(&client, from, keys).begun_at(client.height());
    let payer = with_options(payer.keyring(keyring).on_event(waiting.listener()), args);
    let (assets, directory) = (
        Assets::fetch(&client).await?,
        client.directory_or_none().await?,
    );

    let mut message = None;
    let reader = args
        .reading
        .reader(&assets, directory.as_ref(), &book)?
        .paying_from(from);
    let table = reader.read_noting(&bytes, &mut message);
    drop(bytes);
    if table.is_ok() && args.report.is_some() && message.is_none() {
        return Err(Exit::usage(
            "--report answers an ISO 20022 file; for a table, --out has the results",
        ));
    }
    warn_if_stale(&client, out);
    let answering = args.report.as_deref().zip(message.as_ref());
    let planned = async { plan(args, &payer, from, table?, &assets, out).await };
    let (mut run, ignored_columns) = match planned.await {
        Ok(planned) => planned,
        Err(error) => {
            if let Some((path, message)) = answering {
                let report = StatusReport::of_refusal(message, &error, &payer, &args.batch).await;
                save_report(path, report.map_err(Into::into), out);
            } else if args.report.is_some() {
                out.note(
                    "note: no report was written, since the file could not be read to its end",
                );
            }
            return Err(args
                .signers
                .advise(error, |error| waiting.refuse(&args.file, error, out)));
        }
    };

    let bundle = match &args.unsigned {
        Some(path) => run
            .bundle()
            .await
            .map_err(with_advice)?
            .map(|bundle| (path, bundle)),
        None => None,
    };
    if !args.dry_run && bundle.is_none() {
        waiting.pay(&mut run, args.queueing.wait, out).await?;
    }
    if let Some((path, message)) = answering {
        let report = StatusReport::of_run(message, run.results(), args.dry_run || bundle.is_some());
        save_report(path, Ok(Some(report)), out);
    }
    match bundle {
        Some((path, bundle)) => return bundle::create(&client, &bundle, path, &assets, out).await,
        None if args.unsigned.is_some() => {
            out.note("No row is left to sign, so no bundle was written.")
        }
        None => {}
    }
    let reporting = Reporting {
        batch: args.batch.as_str(),
        dry_run: args.dry_run,
        is_queued_enough: args.queueing.terms().is_some() && !args.queueing.wait,
        csv: args.out.as_deref().map(|path| (path, args.spreadsheet)),
    };
    results::report(&reporting, &run, &ignored_columns, &assets, out)
}

fn check_outputs(args: &Args) -> Result<()> {
    let inputs = [
        ("the payment file", Some(args.file.as_path())),
        ("the address book", args.reading.addresses.as_deref()),
    ];
    let outputs = [
        ("--out", args.out.as_deref()),
        ("--unsigned", args.unsigned.as_deref()),
        ("--report", args.report.as_deref()),
    ];
    args.connection.check_outputs(&inputs, &outputs)
}

fn with_options(payer: Payer, args: &Args) -> Payer {
    let mut payer = payer.auditors(args.auditor.clone());
    if let Some(terms) = args.queueing.terms() {
        payer = payer.queueing(terms);
    }
    if args.allow_repeats {
        payer = payer.allow_repeats();
    }
    if args.public_text {
        payer = payer.allow_public_details();
    }
    if args.unsigned.is_some() {
        payer = payer.expiry(args.expires.unwrap_or(TransactionFile::DEFAULT_EXPIRY));
    }
    payer
}

/// Checks everything, and tells the user what would be paid. Returns the ignored columns too.
async fn plan(
    args: &Args,
    payer: &Payer,
    from: Address,
    table: Table,
    assets: &Assets,
    out: &Output,
) -> Result<(Run, Vec<String>), Error> {
    reading::describe(&table, out);
    let bar = out.progress(table.rows.len() as u64, "rows checked");
    let mut run = payer
        .plan(&args.batch, table.rows, move |rows| bar.inc(rows as u64))
        .await?;
    out.note(results::overview(args.batch.as_str(), from, &run, assets));
    if !run.warnings().is_empty() {
        out.note(format_args!(
            "warning: this may pay again what has been paid:{}\n",
            results::list(run.warnings())
        ));
    }
    if run.uncompared_rows() > 0 {
        out.note(format_args!(
            "warning: an earlier run has sent the reference and sum of {} to the same bank, with a text that was not compared; \
             if it may have been for other customers, give your own --sealing-key",
            words::count(run.uncompared_rows(), "row")
        ));
    }
    if run.unsealed_rows() > 0 {
        let fate = if args.public_text {
            "become public"
        } else {
            "are not sent"
        };
        let rows = words::count(run.unsealed_rows(), "row");
        out.note(format_args!(
            "note: the names and text of {rows} {fate}, since the payee has no sealing key"
        ));
    }
    if args.unsigned.is_none() {
        run.check().await?;
    } else if let Err(error) = run.check_funds() {
        // The account may be funded by the time that the officers have signed.
        out.note(format_args!("warning: {error}"));
    }
    Ok((run, table.ignored_columns))
}

/// Whatever goes wrong here must not look like a failure to pay.
fn save_report(path: &Path, report: Result<Option<StatusReport>>, out: &Output) {
    let saved = report.and_then(|report| {
        let report = report.context("nothing was decided about the file")?;
        let mut file = Draft::new(path)?;
        report.write(&mut file)?;
        Ok(file.finish()?)
    });
    if let Err(error) = saved {
        out.note(format_args!("warning: the report is not saved: {error}"));
    }
}
