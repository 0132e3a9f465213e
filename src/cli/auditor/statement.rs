//! `quorate statement`: saves the proof of an account's history over a period.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    amounts::Assets,
    chain::{Checkpoint, Line, Period, PeriodBalance},
    cli::common::{
        Connection, Exit, Output, assumption,
        freshness::AsOf,
        output::{merge, table},
        spreadsheet::Spreadsheet,
        texts::{self, Opening},
        times,
    },
    files,
    ledger::Address,
    words,
};

/// Save an account's balances and movements over a period, with proof that none is missing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate statement qr1... --out all.json
  quorate statement qr1... --from 2026-01-01 --to 2026-01-31 \\
      --out january.json --csv january.csv
  quorate verify january.json --genesis genesis.json

Dates are in UTC. A statement holds at most 100,000 movements.")]
pub(crate) struct Args {
    /// The account
    address: Address,
    /// The first day, such as 2026-01-01, or an exact time [default: the genesis]
    #[arg(long, value_name = "DATE", value_parser = times::start)]
    from: Option<u64>,
    /// The last day, which is included, or an exact time, which is not [default: now]
    #[arg(long, value_name = "DATE", value_parser = times::end)]
    to: Option<u64>,
    /// The file for the proof, in JSON
    #[arg(long, value_name = "FILE", required_unless_present = "csv")]
    out: Option<PathBuf>,
    /// A file for the movements as CSV, which is for reading and proves nothing
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    #[command(flatten)]
    spreadsheet: Spreadsheet,
    /// Make the proof pass through this block, for a verifier who trusts it
    #[arg(long, value_name = "HEIGHT:HASH")]
    checkpoint: Option<Checkpoint>,
    #[command(flatten)]
    opening: Opening,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let times_ms = args.from.unwrap_or(0)..args.to.unwrap_or(u64::MAX);
    if times_ms.is_empty() {
        return Err(Exit::usage("--to is before --from"));
    }
    let is_csv = |path: &PathBuf| {
        path.extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("csv"))
    };
    let both = args.out.as_ref().zip(args.csv.as_ref());
    if args.out.as_ref().is_some_and(is_csv) || both.is_some_and(|(a, b)| files::is_same(a, b)) {
        return Err(Exit::usage(
            "--out is for the proof, which is JSON; give the CSV its own file with --csv",
        ));
    }
    let paths = || args.out.iter().chain(&args.csv);
    paths().try_for_each(|path| args.connection.check_output(path))?;
    let keyring = args.opening.keyring()?;
    let client = args.connection.connect(out).await?;
    let (statement, period) = client
        .statement(args.address, times_ms.clone(), args.checkpoint)
        .await?;
    let assets = Assets::fetch(&client).await?;
    let texts = texts::of_lines(&client, &keyring, &period.movements).await?;
    if let Some(path) = &args.out {
        files::write_json(path, &statement)?;
    }
    if let Some(path) = &args.csv {
        write_csv(path, args.spreadsheet, &period, texts.as_deref(), &assets)?;
    }
    let (mut value, mut text) = summary(&period, &assets);
    texts::add_to_movements(&mut value, texts.as_deref());
    for (line, opened) in period.movements.iter().zip(texts.iter().flatten()) {
        if let (Some(opened), None) = (opened, &args.csv) {
            text += &format!(
                "\nSealed text of movement {}: {}",
                line.seq,
                words::quote(opened)
            );
        }
    }
    let as_of = AsOf::new(&client, period.height, period.time_ms, out);
    let is_open = !period.reaches(times_ms.end);
    let end = if is_open {
        format!(
            "The period is still open: this ends at {}, and later blocks may add to it.",
            as_of.words()
        )
    } else {
        format!("The period is closed, as of {}.", as_of.words())
    };
    if is_open && args.to.is_some() {
        out.note(format_args!(
            "warning: the period is still open: no node that answered has a block dated {} or \
             later",
            words::time(times_ms.end)
        ));
    }
    let (value, text) = assumption::add(
        client.genesis(),
        merge(merge(value, as_of.json()), json!({ "open": is_open })),
        format!(
            "{text}\n\n{end}\nWrote {}",
            words::list(paths().map(|path| path.display()))
        ),
    );
    out.print(value, text)
}

/// What a statement proves, for programs and for people.
pub(crate) fn summary(period: &Period, assets: &Assets) -> (Value, String) {
    let start = period.after_ms.map_or("after the genesis".into(), |ms| {
        format!("after {}", words::time(ms))
    });
    let end = match period.before_ms {
        Some(ms) => format!("and before {}", words::time(ms)),
        None => format!(
            "and up to block {} ({})",
            period.height,
            words::time(period.time_ms)
        ),
    };
    let row = |&PeriodBalance {
                   asset,
                   opening,
                   closing,
               }| {
        [
            asset.to_string(),
            assets.amount(asset, opening),
            assets.amount(asset, closing),
        ]
    };
    let text = format!(
        "Statement of {}\n{}, which is all that moved {start} {end}\n\n{}",
        period.address,
        words::count(period.movements.len(), "movement"),
        table(
            ["asset", ">opening", ">closing"],
            period.balances.iter().map(row)
        )
    );
    (merge(json!(period), json!({ "kind": "statement" })), text)
}

/// Money in and out have a column each, so that no cell starts with a minus sign.
pub(crate) fn write_csv(
    path: &Path,
    spreadsheet: Spreadsheet,
    period: &Period,
    texts: Option<&[Option<String>]>,
    assets: &Assets,
) -> Result<()> {
    let row = |line: &Line| {
        let size = assets.amount(line.asset, line.delta.units());
        let (debit, credit) = if line.delta.is_debit() {
            (size, String::new())
        } else {
            (String::new(), size)
        };
        [
            line.seq.to_string(),
            words::exact_time(line.time_ms),
            line.asset.to_string(),
            debit,
            credit,
            assets.amount(line.asset, line.balance_after),
            line.counterparty
                .map(|other| other.to_string())
                .unwrap_or_default(),
            line.reference.clone(),
            line.height.to_string(),
            line.hash.to_string(),
        ]
    };
    let headings = [
        "seq",
        "time",
        "asset",
        "debit",
        "credit",
        "balance",
        "counterparty",
        "reference",
        "height",
        "hash",
    ];
    let rows = period.movements.iter().map(row);
    let Some(texts) = texts else {
        return spreadsheet.write(path, headings, rows);
    };
    let texts = texts.iter().map(|text| text.clone().unwrap_or_default());
    let rows = rows
        .zip(texts)
        .map(|(row, text)| row.into_iter().chain([text]));
    spreadsheet.write(path, headings.into_iter().chain(["text"]), rows)
}
