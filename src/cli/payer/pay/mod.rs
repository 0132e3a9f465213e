//! `quorate pay`: pays each row of a file exactly once, however often it is run.

mod amount;
mod file;
mod run;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;
use serde_json::json;

use crate::{
    chain::Height,
    cli::common::{
        Connection, Exit, Output,
        assets::Assets,
        batch,
        output::table,
        signing::{Signers, interrupt},
        spreadsheet, words,
    },
    crypto::Hash,
    files,
    ledger::{Account, Address, AssetCode, Reason, Units},
};
use file::Problem;
use run::{Payment, Run, State};

const MAX_FILE_BYTES: u64 = 256 << 20;
/// How many problems or rows are spelled out on a terminal. `--json` and `--out` have them all.
const SHOWN: usize = 20;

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

Exit status: 0 all paid, 1 refused or some rows failed, 2 wrong usage, 3 some rows may still pay."
)]
pub(crate) struct Args {
    /// The payments, as a spreadsheet saves them
    #[arg(value_name = "FILE.csv")]
    file: PathBuf,
    /// A name for this set of payments; each reference is paid once under it
    #[arg(long, value_name = "NAME", value_parser = batch::name)]
    batch: String,
    /// Check everything and show the totals, but pay nothing
    #[arg(long)]
    dry_run: bool,
    /// Write each row's result to this file, as CSV
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// How to read an amount such as 1,250, which is otherwise refused
    #[arg(long, value_name = "MARK")]
    decimal_mark: Option<amount::Mark>,
    #[command(flatten)]
    signers: Signers,
    #[command(flatten)]
    connection: Connection,
}

/// What the file comes to in one asset.
#[derive(Default)]
struct Total {
    rows: usize,
    units: Units,
    owed: Units,
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let (from, keys) = args.signers.read()?;
    let text = files::read_text(&args.file, MAX_FILE_BYTES)?;
    if let Some(path) = &args.out {
        if path.canonicalize().ok() == args.file.canonicalize().ok() {
            return Err(Exit::usage(
                "--out would overwrite the payment file; choose another name",
            ));
        }
        files::check_writable(path)?;
    }
    let client = &args.connection.connect(out).await?;
    let assets = &Assets::fetch(client).await?;
    let rows = file::read(&text, assets, args.decimal_mark)
        .map_err(|problems| refuse(&args, &problems, out))?;
    let mut payments: Vec<_> = rows.into_iter().map(Payment::new).collect();

    // Read before the survey, so that rows which an earlier run is still paying cannot count twice.
    let account = client.account(from).await?.account;
    let run = Run {
        client,
        assets,
        batch: &args.batch,
        from,
    };
    let row_count = payments.len() as u64;
    run.survey(&mut payments, &out.progress(row_count, "rows checked"))
        .await?;
    let problems = problems(&run, &payments).await?;
    if !problems.is_empty() {
        return Err(refuse(&args, &problems, out));
    }
    let totals = totals(&payments)?;
    let row = |(&asset, total): (&AssetCode, &Total)| {
        let balance = account
            .as_ref()
            .map_or(Units(0), |account| account.balance(asset));
        let [all, owed, balance] =
            [total.units, total.owed, balance].map(|units| assets.amount(asset, units));
        [
            asset.to_string(),
            total.rows.to_string(),
            all,
            owed,
            balance,
        ]
    };
    let overview = table(
        ["asset", ">rows", ">total", ">still to pay", ">balance"],
        totals.iter().map(row),
    );
    out.note(format_args!(
        "Batch {} from {from}\n{overview}\n",
        words::quote(&args.batch)
    ));

    let owed = payments
        .iter()
        .filter(|payment| payment.state == State::Unpaid)
        .count();
    if owed > 0 {
        let keys: Vec<_> = keys.iter().map(|key| key.public()).collect();
        client
            .authorize(&[from], &keys)
            .await
            .context("nothing was sent")?;
        check_funds(account.as_ref(), &totals, assets)?;
    }
    if !args.dry_run {
        let bar = out.progress(owed as u64, "rows paid");
        tokio::select! { () = run.pay(&mut payments, &keys, &bar) => {}, () = interrupt() => {} }
    }
    report(&args, &payments, &totals, assets, out)
}

/// The rows that the ledger as it stands forbids.
async fn problems(run: &Run<'_>, payments: &[Payment]) -> Result<Vec<Problem>> {
    let owed = payments
        .iter()
        .filter(|payment| payment.state == State::Unpaid);
    let recipients: BTreeSet<_> = owed.map(|payment| payment.row.to).collect();
    let unopened = BTreeSet::from_iter(run.client.unopened(&Vec::from_iter(recipients)).await?);
    let problem = |Payment {
                       row,
                       state,
                       message,
                       ..
                   }: &Payment| {
        let cause = match state {
            State::Conflict => message.clone()?,
            _ if unopened.contains(&row.to) => {
                format!("{} has no account; a registrar must open it first", row.to)
            }
            _ => return None,
        };
        Some(Problem {
            row: Some(row.number),
            cause,
        })
    };
    Ok(payments.iter().filter_map(problem).collect())
}

fn refuse(args: &Args, problems: &[Problem], out: &Output) -> anyhow::Error {
    let line = |Problem { row, cause }: &Problem| match row {
        Some(row) => format!("\n  row {row}: {cause}"),
        None => format!("\n  {cause}"),
    };
    let mut message = format!("{} is refused, and nothing was sent:", args.file.display());
    message.extend(problems.iter().take(SHOWN).map(line));
    if problems.len() > SHOWN {
        message += &format!(
            "\n  and {} more, which --json lists",
            problems.len() - SHOWN
        );
    }
    if out.is_json() {
        out.report(
            json!({ "error": message, "exit_status": 1, "problems": problems }),
            "",
        );
    }
    anyhow!(message)
}

fn totals(payments: &[Payment]) -> Result<BTreeMap<AssetCode, Total>> {
    let mut totals = BTreeMap::<_, Total>::new();
    for Payment { row, state, .. } in payments {
        let total = totals.entry(row.asset).or_default();
        let units = total.units.0.checked_add(row.units.0);
        total.units.0 =
            units.with_context(|| format!("the total in {} is more than can exist", row.asset))?;
        total.owed.0 += if *state == State::Unpaid {
            row.units.0
        } else {
            0
        };
        total.rows += 1;
    }
    Ok(totals)
}

fn check_funds(
    account: Option<&Account>,
    totals: &BTreeMap<AssetCode, Total>,
    assets: &Assets,
) -> Result<()> {
    for (&asset, total) in totals {
        let balance = account.map_or(Units(0), |account| account.balance(asset));
        ensure!(
            total.owed <= balance,
            "the balance is too low (insufficient_funds): {} is still to pay, and the account has {}; nothing \
             was sent",
            assets.money(asset, total.owed),
            assets.money(asset, balance)
        );
    }
    Ok(())
}

/// A row's result in `--json`.
#[derive(Serialize)]
struct RowResult<'a> {
    row: usize,
    reference: &'a str,
    to: Address,
    amount: String,
    asset: AssetCode,
    status: State,
    hash: Option<Hash>,
    height: Option<Height>,
    reason: Option<Reason>,
    message: Option<&'a str>,
}

#[derive(Serialize)]
struct Results<'a> {
    batch: &'a str,
    dry_run: bool,
    #[serde(flatten)]
    counts: &'a BTreeMap<State, usize>,
    totals: BTreeMap<AssetCode, String>,
    rows: &'a [RowResult<'a>],
}

fn report(
    args: &Args,
    payments: &[Payment],
    totals: &BTreeMap<AssetCode, Total>,
    assets: &Assets,
    out: &Output,
) -> Result<()> {
    let rows: Vec<_> = (payments.iter())
        .map(
            |Payment {
                 row,
                 state,
                 hash,
                 height,
                 reason,
                 message,
                 ..
             }| RowResult {
                row: row.number,
                reference: &row.reference,
                to: row.to,
                amount: assets.amount(row.asset, row.units),
                asset: row.asset,
                status: *state,
                hash: *hash,
                height: *height,
                reason: *reason,
                message: message.as_deref(),
            },
        )
        .collect();
    let cells = |result: &RowResult| {
        [
            result.row.to_string(),
            result.reference.into(),
            format!("{} {}", result.amount, result.asset),
            result.status.name().into(),
            result.hash.map(|hash| hash.to_string()).unwrap_or_default(),
            result.message.unwrap_or_default().into(),
        ]
    };
    // These headings are no payment file's, so the results cannot be paid by mistake.
    let headings = ["row", "reference", "payment", "status", "hash", "message"];
    if let Some(Err(error)) = args
        .out
        .as_ref()
        .map(|path| spreadsheet::write(path, headings, rows.iter().map(cells)))
    {
        out.note(format_args!("warning: the results are not saved: {error}"));
    }

    let mut counts = BTreeMap::from(State::ALL.map(|state| (state, 0)));
    rows.iter()
        .for_each(|result| *counts.entry(result.status).or_default() += 1);
    let tally = counts.iter().filter(|(_, count)| **count > 0);
    let tally = words::list(
        tally.map(|(state, count)| format!("{count} {}", state.name().replace('_', " "))),
    );
    // A long file shows only what needs attention.
    let shown = rows
        .iter()
        .filter(|result| rows.len() <= SHOWN || result.status > State::Unpaid);
    let mut parts = Vec::new();
    if shown.clone().next().is_some() {
        parts.push(table(
            [">row", "reference", ">payment", "status", "hash", ""],
            shown.take(SHOWN).map(cells),
        ));
    }
    parts.push(format!("{}: {tally}.", words::count(rows.len(), "row")));
    if rows.len() > SHOWN && args.out.is_none() {
        parts.push("For every row's result, run it again with --out FILE or --json.".into());
    }
    parts.extend(
        args.dry_run
            .then(|| "The file can be paid. This was a dry run, and nothing was sent.".into()),
    );
    let totals = totals
        .iter()
        .map(|(&asset, total)| (asset, assets.amount(asset, total.units)))
        .collect();
    let results = Results {
        batch: &args.batch,
        dry_run: args.dry_run,
        counts: &counts,
        totals,
        rows: &rows,
    };
    out.report(results, parts.join("\n"));

    match counts
        .iter()
        .rfind(|(_, count)| **count > 0)
        .map(|(state, count)| (state, words::count(*count, "row")))
    {
        Some((State::Unknown, rows)) => Err(Exit::unknown(format_args!(
            "the outcome of {rows} is unknown; run the same command again, which finds out and pays no row twice"
        ))),
        Some((State::Conflict, rows)) => {
            bail!("stopped, because another run paid {rows} with other content")
        }
        Some((State::Failed, rows)) => {
            bail!("{rows} failed; mend the cause and run the same command again")
        }
        Some((State::Unpaid, rows)) if !args.dry_run => {
            bail!("stopped with {rows} to pay; run the same command again")
        }
        _ => Ok(()),
    }
}

#[cfg(fuzzing)]
pub(crate) fn fuzz_payments(text: &str, assets: &[crate::ledger::Asset]) {
    let _ = file::read(text, &Assets(assets.into()), None);
}
