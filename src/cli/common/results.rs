//! Carries a planned run out, and tells what became of its rows.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::{Result, anyhow, bail};
use serde::Serialize;
use serde_json::json;

use super::{Exit, Output, output::table, spreadsheet::Spreadsheet, submission::interrupt};
use crate::{
    amounts::Assets,
    chain::Height,
    crypto::Hash,
    ledger::{Address, AssetCode, PaymentId, Reason},
    payments::{Error, Event, Problem, RowResult, RowStatus, Run, Total},
    words,
};

/// How many problems or rows are spelled out on a terminal. `--json` and `--out` have them all.
const SHOWN: usize = 20;

/// Whether a run has met rows that wait in a queue, and so may pay whatever becomes of it.
#[derive(Clone, Default)]
pub(crate) struct Waiting(Arc<AtomicBool>);

impl Waiting {
    pub fn listener(&self) -> impl Fn(Event<'_>) + Send + Sync + use<> {
        let noticed = self.0.clone();
        move |event| match event {
            Event::Waiting(_) => noticed.store(true, Relaxed),
            Event::StraySignature(key) => Output::new(false).note(format_args!(
                "warning: {key} has signed, and belongs to no sender"
            )),
            Event::Sending(_) => {}
        }
    }

    /// Status 1 would say that nothing more is paid.
    pub fn qualify(&self, error: anyhow::Error) -> anyhow::Error {
        if !self.0.load(Relaxed) || error.is::<Exit>() {
            return error;
        }
        Exit::unknown(format_args!(
            "{error:#}\nSome rows wait in a queue, and may still pay; 'quorate queue list' shows them."
        ))
    }

    /// Names all that is wrong with a file.
    pub fn refuse(&self, file: &Path, error: Error, out: &Output) -> anyhow::Error {
        let Error::Rows(problems) = error else {
            return error.into();
        };
        let message = format!(
            "{} is refused, and nothing was sent:{}",
            file.display(),
            list(&problems)
        );
        if out.is_json() {
            let exit_status = if self.0.load(Relaxed) { 3 } else { 1 };
            out.report(
                json!({ "error": message, "exit_status": exit_status, "problems": problems }),
                "",
            );
        }
        anyhow!(message)
    }

    /// Pays until it is done or interrupted, and with `waits` until the queued rows have ended.
    pub async fn pay(&self, run: &mut Run, waits: bool, out: &Output) -> Result<()> {
        let is_owed = |result: &&RowResult| result.status == RowStatus::Unpaid;
        let bar = out.progress(
            run.results().iter().filter(is_owed).count() as u64,
            "rows paid",
        );
        let paying = async {
            run.pay(move |rows| bar.inc(rows as u64)).await?;
            if waits && let Err(error) = run.wait().await {
                out.note(format_args!("warning: {error}"));
            }
            anyhow::Ok(())
        };
        tokio::select! {
            result = paying => result?,
            () = interrupt() => {}
        }
        let is_queued = |result: &RowResult| result.status == RowStatus::Queued;
        self.0.store(run.results().iter().any(is_queued), Relaxed);
        Ok(())
    }
}

/// How a run's results are told.
pub(crate) struct Reporting<'a> {
    pub batch: &'a str,
    pub dry_run: bool,
    /// Whether a row that waits in a queue counts as success.
    pub is_queued_enough: bool,
    pub csv: Option<(&'a Path, Spreadsheet)>,
}

/// The first few, each on a new line.
pub(crate) fn list(problems: &[Problem]) -> String {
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

pub(crate) fn overview(batch: &str, from: Address, run: &Run, assets: &Assets) -> String {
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
    let headings = ["asset", ">rows", ">total", ">still to pay", ">balance"];
    let totals = table(headings, run.totals().iter().map(row));
    format!("Batch {} from {from}\n{totals}\n", words::quote(batch))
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

pub(crate) fn report(
    args: &Reporting,
    run: &Run,
    ignored_columns: &[String],
    assets: &Assets,
    out: &Output,
) -> Result<()> {
    let mut results = Results {
        batch: args.batch,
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
    if let Some((path, spreadsheet)) = args.csv {
        // These headings are no payment file's, so the results cannot be paid by mistake.
        let headings = ["row", "reference", "payment", "status", "hash", "message"];
        match spreadsheet.write(path, headings, results.rows.iter().map(Line::cells).map(Ok)) {
            Ok(()) => is_saved = true,
            Err(error) => out.note(format_args!("warning: the results are not saved: {error}")),
        }
    }
    out.report(&results, describe(&results, is_saved));
    exit_status(&results)?;
    let queued = results.counts[&RowStatus::Queued];
    let is_enough = args.dry_run || args.is_queued_enough;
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
