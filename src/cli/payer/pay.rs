//! `quorate pay`: pays each row of a file exactly once, however often it is run.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;

use crate::{
    amounts::Assets,
    cli::common::{
        Connection, Exit, Output, bundle,
        errors::with_advice,
        freshness::warn_if_stale,
        queueing::Queueing,
        results::{self, Reporting, Waiting},
        signing::Signers,
        spreadsheet::Spreadsheet,
        times,
    },
    files,
    payments::{
        Batch, Deadline, DecimalMark, FileReader, MAX_FILE_BYTES, Payer, Table, TransactionFile,
    },
    words,
};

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
    /// Pay nothing, and write a bundle here for 'quorate tx sign'; needs --from and no key
    #[arg(long, value_name = "BUNDLE", conflicts_with_all = ["dry_run", "out", "wait"])]
    unsigned: Option<PathBuf>,
    /// When the bundle lapses: a length such as 2h, or a time [default: 1d]
    #[arg(long, value_name = "WHEN", requires = "unsigned", value_parser = times::deadline)]
    expires: Option<Deadline>,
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
    let waiting = Waiting::default();
    pay(&args, &waiting, out)
        .await
        .map_err(|error| waiting.qualify(error))
}

async fn pay(args: &Args, waiting: &Waiting, out: &Output) -> Result<()> {
    let (from, keys) = args.signers.read_unless(args.unsigned.as_ref())?;
    let text = files::read_text(&args.file, MAX_FILE_BYTES)?;
    for (flag, path) in [("--out", &args.out), ("--unsigned", &args.unsigned)] {
        let Some(path) = path else { continue };
        if files::is_same(path, &args.file) {
            return Err(Exit::usage(format_args!(
                "{flag} would overwrite the payment file; choose another name"
            )));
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
    let refuse = |error| waiting.refuse(&args.file, error, out);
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

    let mut payer = Payer::with_keys(&client, from, keys)
        .begun_at(began)
        .on_event(waiting.listener());
    if let Some(terms) = args.queueing.terms() {
        payer = payer.queueing(terms);
    }
    if args.allow_repeats {
        payer = payer.allow_repeats();
    }
    if args.unsigned.is_some() {
        payer = payer.expiry(args.expires.unwrap_or(TransactionFile::DEFAULT_EXPIRY));
    }
    let bar = out.progress(rows.len() as u64, "rows checked");
    let planned = payer.plan(&args.batch, rows, move |rows| bar.inc(rows as u64));
    let mut run = planned.await.map_err(refuse)?;
    out.note(results::overview(args.batch.as_str(), from, &run, &assets));
    if !run.warnings().is_empty() {
        out.note(format_args!(
            "warning: this may pay again what has been paid:{}\n",
            results::list(run.warnings())
        ));
    }

    if let Some(path) = &args.unsigned {
        // The account may be funded by the time that the officers have signed.
        if let Err(error) = run.check_funds() {
            out.note(format_args!("warning: {error}"));
        }
        match run.bundle().await.map_err(with_advice)? {
            Some(bundle) => return bundle::create(&client, &bundle, path, &assets, out).await,
            None => out.note("No row is left to sign, so no bundle was written."),
        }
    }
    run.check()
        .await
        .map_err(|error| args.signers.advise(error, Into::into))?;
    if !args.dry_run {
        waiting.pay(&mut run, args.queueing.wait, out).await?;
    }
    let reporting = Reporting {
        batch: args.batch.as_str(),
        dry_run: args.dry_run,
        is_queued_enough: args.queueing.terms().is_some() && !args.queueing.wait,
        csv: args.out.as_deref().map(|path| (path, args.spreadsheet)),
    };
    results::report(&reporting, &run, &ignored_columns, &assets, out)
}
