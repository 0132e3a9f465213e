//! `quorate pay`: pays each row of a file exactly once, however often it is run.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::{Result, anyhow, bail};
use serde::Serialize;
use serde_json::json;

use crate::{
    amounts::Assets,
    chain::Height,
    cli::common::{
        Connection, Exit, Output, freshness::warn_if_stale, output::table, queueing::Queueing,
        signing::Signers, spreadsheet::Spreadsheet, submission::interrupt,
    },
    crypto::Hash,
    files,
    ledger::{Address, AssetCode, PaymentId, Reason},
    payments::{
        Batch, DecimalMark, Error, Event, FileReader, MAX_FILE_BYTES, Payer, Problem, RowResult,
        RowStatus, Run, Table, Total,
    },
    words,
};

/// How many problems or rows are spelled out on a terminal. `--json` and `--out` have them all.
const SHOWN: usize = 20;
const STILL_QUEUED: &str =
    "Some rows wait in a queue, and may still pay; 'quorate queue list' shows them.";

/// Pay each row of a CSV file exactly once, however often it is run
#[derive(clap::Args)]
#[command(
    after_help = "The file has these columns, in any order, and may have others:
  reference,to,amount,asset
  INV-1,qr1...,12.50,USD

Examples:
  quorate pay may.csv --batch payroll-2026-05 --key alice.key --dry-run
  quorate pay may.csv --batch payroll-2026-05 --key alice.key --out results.csv

If anything goes wrong, run the same command again, from any machine. Keep the batch's name: under a new \
name every row is a new payment.

Exit status: 0 all paid, 1 refused or some rows failed, 2 wrong usage, 3 some rows may still pay. \
With --queue and without --wait, 0 means that all are paid or queued."
)]
pub(crate) struct Args {
    /// The payments, as a spreadsheet saves them
    #[arg(value_name = "FILE.csv")]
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
    /// How to read an amount such as 1,250, which is otherwise refused
    #[arg(long, value_name = "MARK")]
    decimal_mark: Option<Mark>,
    /// Pay rows that look like this batch's own payments under rewritten references
    #[arg(long)]
    allow_repeats: bool,
    #[command(flatten)]
    spreadsheet: Spreadsheet,
    #[command(flatten)]
    queueing: Queueing,
    #[command(flatten)]
    signers: Signers,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mark {
    /// 1,250.00
    Point,
    /// 1.250,00
    Comma,
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let has_waiting_rows = Arc::new(AtomicBool::new(false));
    let Err(error) = pay(&args, has_waiting_rows.clone(), out).await else {
        return Ok(());
    };
    // Status 1 would say that nothing more is paid.
    if has_waiting_rows.load(Relaxed) && !error.is::<Exit>() {
        return Err(Exit::unknown(format_args!("{error:#}\n{STILL_QUEUED}")));
    }
    Err(error)
}

async fn pay(args: &Args, has_waiting_rows: Arc<AtomicBool>, out: &Output) -> Result<()> {
    let (from, keys) = args.signers.read()?;
    let text = files::read_text(&args.file, MAX_FILE_BYTES)?;
    if let Some(path) = &args.out {
        if files::is_same(path, &args.file) {
            return Err(Exit::usage(
                "--out would overwrite the payment file; choose another name",
            ));
        }
        args.connection.check_output(path)?;
    }
    let client = args.connection.connect(out).await?;
    let began = client.height();
    let assets = Assets::fetch(&client).await?;
    let directory = match client.has_version_2().await? {
        true => Some(client.directory().await?.value),
        false => None,
    };
    let mut reader = FileReader::new(&assets);
    if let Some(directory) = &directory {
        reader = reader.directory(directory);
    }
    let reader = match args.decimal_mark {
        Some(Mark::Point) => reader.decimal_mark(DecimalMark::Point),
        Some(Mark::Comma) => reader.decimal_mark(DecimalMark::Comma),
        None => reader,
    };
    let refuse = |error| refuse(args, error, has_waiting_rows.load(Relaxed), out);
    let Table {
        rows,
        ignored_columns,
    } = reader.read_text(&text).map_err(refuse)?;
    if !ignored_columns.is_empty() {
        let names = ignored_columns.iter().map(|name| words::quote(name));
        out.note(format_args!(
            "note: these columns are ignored: {}",
            words::list(names)
        ));
    }
    let named = rows
        .iter()
        .filter_map(|row| Some((row.payee_name.as_ref()?, row.payment.to())));
    for (name, address) in BTreeMap::from_iter(named) {
        out.note(format_args!("{name} is {address}"));
    }
    warn_if_stale(&client, out);

    let noticed = has_waiting_rows.clone();
    let mut payer = Payer::new(&client, from, keys)
        .begun_at(began)
        .on_event(move |event| {
            noticed.fetch_or(matches!(event, Event::Waiting(_)), Relaxed);
        });
    if let Some(terms) = args.queueing.terms() {
        payer = payer.queueing(terms);
    }
    if args.allow_repeats {
        payer = payer.allow_repeats();
    }
    let bar = out.progress(rows.len() as u64, "rows checked");
    let planned = payer.plan(&args.batch, rows, move |rows| bar.inc(rows as u64));
    let mut run = planned.await.map_err(refuse)?;
    out.note(format_args!(
        "Batch {} from {from}\n{}\n",
        words::quote(args.batch.as_str()),
        overview(&run, &assets)
    ));

    if !run.warnings().is_empty() {
        out.note(format_args!(
            "warning: this may pay again what has been paid:{}\n",
            list(run.warnings())
        ));
    }

    let checked = run.check().await;
    checked.map_err(|error| args.signers.advise(error, Into::into))?;
    if !args.dry_run {
        let is_owed = |result: &&RowResult| result.status == RowStatus::Unpaid;
        let bar = out.progress(
            run.results().iter().filter(is_owed).count() as u64,
            "rows paid",
        );
        let paying = async {
            run.pay(move |rows| bar.inc(rows as u64)).await?;
            if args.queueing.wait
                && let Err(error) = run.wait().await
            {
                out.note(format_args!("warning: {error}"));
            }
            anyhow::Ok(())
        };
        tokio::select! {
            result = paying => result?,
            () = interrupt() => {}
        }
    }
    let is_queued = |result: &RowResult| result.status == RowStatus::Queued;
    has_waiting_rows.store(run.results().iter().any(is_queued), Relaxed);
    report(args, &run, &ignored_columns, &assets, out)
}

fn refuse(args: &Args, error: Error, has_waiting_rows: bool, out: &Output) -> anyhow::Error {
    let Error::Rows(problems) = error else {
        return error.into();
    };
    let message = format!(
        "{} is refused, and nothing was sent:{}",
        args.file.display(),
        list(&problems)
    );
    if out.is_json() {
        out.report(
            json!({ "error": message, "exit_status": if has_waiting_rows { 3 } else { 1 }, "problems": problems }),
            "",
        );
    }
    anyhow!(message)
}

/// The first few, each on a new line.
fn list(problems: &[Problem]) -> String {
    let mut text = String::new();
    for problem in problems.iter().take(SHOWN) {
        text += &format!("\n  {problem}");
    }
    if problems.len() > SHOWN {
        text += &format!(
            "\n  and {} more, which --json lists",
            problems.len() - SHOWN
        );
    }
    text
}

fn overview(run: &Run, assets: &Assets) -> String {
    let row = |(&asset, total): (&AssetCode, &Total)| {
        let [all, owed, balance] =
            [total.units, total.owed, total.balance].map(|units| assets.amount(asset, units));
        [
            asset.to_string(),
            total.rows.to_string(),
            all,
            owed,
            balance,
        ]
    };
    table(
        ["asset", ">rows", ">total", ">still to pay", ">balance"],
        run.totals().iter().map(row),
    )
}

/// A row's result as it is printed.
#[derive(Serialize)]
struct Line<'a> {
    row: usize,
    reference: &'a str,
    to: Address,
    amount: String,
    asset: AssetCode,
    status: RowStatus,
    hash: Option<Hash>,
    height: Option<Height>,
    reason: Option<Reason>,
    message: Option<&'a str>,
    cancelled: bool,
    /// If it has had to wait: its id in the queue, and the transaction that ended the wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<PaymentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ended_by: Option<Hash>,
}

impl<'a> Line<'a> {
    fn new(result: &'a RowResult, assets: &Assets) -> Self {
        let payment = &result.row.payment;
        Self {
            row: result.row.number,
            reference: payment.reference(),
            to: payment.to(),
            amount: assets.amount(payment.asset(), payment.units()),
            asset: payment.asset(),
            status: result.status,
            hash: result.hash,
            height: result.height,
            reason: result.reason,
            message: result.message.as_deref(),
            cancelled: result.is_cancelled,
            id: result.queued.as_ref().map(|queued| queued.id),
            ended_by: result.queued.as_ref().and_then(|queued| queued.ended_by),
        }
    }

    fn cells(&self) -> [String; 6] {
        [
            self.row.to_string(),
            self.reference.into(),
            format!("{} {}", self.amount, self.asset),
            self.status.name().into(),
            self.hash.map(|hash| hash.to_string()).unwrap_or_default(),
            self.message.unwrap_or_default().into(),
        ]
    }
}

/// The command's result, in the form of `--json`.
#[derive(Serialize)]
struct Results<'a> {
    batch: &'a str,
    dry_run: bool,
    #[serde(flatten)]
    counts: BTreeMap<RowStatus, usize>,
    totals: BTreeMap<AssetCode, String>,
    rows: Vec<Line<'a>>,
    ignored_columns: &'a [String],
    warnings: &'a [Problem],
}

fn report(
    args: &Args,
    run: &Run,
    ignored_columns: &[String],
    assets: &Assets,
    out: &Output,
) -> Result<()> {
    let mut results = Results {
        batch: args.batch.as_str(),
        dry_run: args.dry_run,
        counts: RowStatus::ALL.map(|status| (status, 0)).into(),
        totals: BTreeMap::new(),
        rows: Vec::new(),
        ignored_columns,
        warnings: run.warnings(),
    };
    for result in run.results() {
        *results.counts.entry(result.status).or_default() += 1;
        results.rows.push(Line::new(result, assets));
    }
    for (&asset, total) in run.totals() {
        results
            .totals
            .insert(asset, assets.amount(asset, total.units));
    }
    let mut is_saved = false;
    if let Some(path) = &args.out {
        // These headings are no payment file's, so the results cannot be paid by mistake.
        let headings = ["row", "reference", "payment", "status", "hash", "message"];
        match args
            .spreadsheet
            .write(path, headings, results.rows.iter().map(Line::cells))
        {
            Ok(()) => is_saved = true,
            Err(error) => out.note(format_args!("warning: the results are not saved: {error}")),
        }
    }
    out.report(&results, describe(&results, is_saved));
    exit_status(&results)?;
    let queued = results.counts[&RowStatus::Queued];
    let is_enough = args.dry_run || (args.queueing.terms().is_some() && !args.queueing.wait);
    if queued > 0 && !is_enough {
        return Err(Exit::unknown(format_args!(
            "{} queued and not paid yet; run the same command again, which finds out and pays no row twice",
            words::count(queued, "row")
        )));
    }
    Ok(())
}

fn describe(results: &Results, is_saved: bool) -> String {
    let (rows, mut parts) = (&results.rows, Vec::new());
    // A long file shows only what needs attention.
    let is_long = rows.len() > SHOWN;
    let shown = rows
        .iter()
        .filter(|line| !is_long || line.status > RowStatus::Unpaid);
    let shown: Vec<_> = shown.take(SHOWN).map(Line::cells).collect();
    if !shown.is_empty() {
        parts.push(table(
            [">row", "reference", ">payment", "status", "hash", ""],
            shown,
        ));
    }
    let counts = results.counts.iter().filter(|(_, count)| **count > 0);
    let counts =
        counts.map(|(status, count)| format!("{count} {}", status.name().replace('_', " ")));
    parts.push(format!(
        "{}: {}.",
        words::count(rows.len(), "row"),
        words::list(counts)
    ));
    if is_long && !is_saved {
        parts.push("For every row's result, run it again with --out FILE or --json.".into());
    }
    if results.dry_run {
        let verdict = match results.counts[&RowStatus::Unpaid] {
            0 if results.counts[&RowStatus::Queued] > 0 => "Nothing is left to send.",
            0 => "Nothing is left to pay.",
            _ if results.warnings.is_empty() => "The file can be paid.",
            _ => "The file can be paid, but read the warning first.",
        };
        parts.push(format!(
            "{verdict} This was a dry run, and nothing was sent."
        ));
    }
    parts.join("\n")
}

/// The worst row decides, of those that are not queued.
fn exit_status(results: &Results) -> Result<()> {
    let mut counts = results.counts.range(..RowStatus::Queued);
    let Some((worst, &count)) = counts.rfind(|(_, count)| **count > 0) else {
        return Ok(());
    };
    let rows = words::count(count, "row");
    let cancelled = results.rows.iter().filter(|line| line.cancelled).count();
    // Every other failure advises a second run, which would undo the cancellation.
    let caution = format!(
        "{} cancelled during this run; take such rows out of the file, or the next run pays them",
        words::count(cancelled, "row")
    );
    match worst {
        RowStatus::Failed if cancelled == count => bail!("{caution}"),
        RowStatus::Failed if cancelled > 0 => bail!("{rows} failed, with {caution}"),
        RowStatus::Unknown if cancelled > 0 => Err(Exit::unknown(format_args!(
            "the outcome of {rows} is unknown, with {caution}; then run the same command again"
        ))),
        RowStatus::Paid | RowStatus::AlreadyPaid | RowStatus::Queued => Ok(()),
        RowStatus::Unpaid if results.dry_run => Ok(()),
        RowStatus::Unpaid => bail!("stopped with {rows} to pay; run the same command again"),
        RowStatus::Failed => bail!("{rows} failed; mend the cause and run the same command again"),
        RowStatus::Conflict => bail!("stopped, because another run paid {rows} with other content"),
        RowStatus::Unknown => Err(Exit::unknown(format_args!(
            "the outcome of {rows} is unknown; run the same command again, which finds out and \
             pays no row twice"
        ))),
    }
}
