//! `quorate statement`: saves an account's history over a period, as a proof, as CSV or as camt.053.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde_json::json;

use super::{
    proof_file::StatementWriter,
    proved::{Proved, Spool},
};
use crate::{
    amounts::Assets,
    books::{AddressBook, Camt053, CamtVersion},
    chain::Checkpoint,
    cli::common::{
        Connection, Exit, Output, assumption, freshness::AsOf, output::merge, payee::read_book,
        spreadsheet::Spreadsheet, texts::Opening, times,
    },
    client::{Booking, Client},
    files::Draft,
    ledger::Address,
    words,
};

/// Save an account's balances and movements over a period, with proof that none is missing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate statement qr1... --out all.json
  quorate statement qr1... --from 2026-01-01 --to 2026-01-31 \\
      --out january.json --csv january.csv
  quorate statement qr1... --from 2026-01-31 --to 2026-01-31 --camt053 day.xml --sealing-key bank.seal
  quorate verify january.json --genesis genesis.json

Dates are in UTC. If the period is over and the chain is idle, a validator is asked for a block that closes it.")]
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
    #[arg(long, value_name = "FILE", required_unless_present_any = ["csv", "camt053"])]
    out: Option<PathBuf>,
    /// A file for the movements as CSV, which is for reading and proves nothing
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    #[command(flatten)]
    spreadsheet: Spreadsheet,
    /// A file for the statement as ISO 20022 camt.053, for an accounting system; needs --genesis
    #[arg(long, value_name = "FILE")]
    camt053: Option<PathBuf>,
    /// Write camt.053.001.02 or .08
    #[arg(long, value_name = "VERSION", requires = "camt053", default_value = "8", value_parser = ["2", "8"])]
    camt_version: String,
    /// Call accounts in the camt.053 by their names here: CSV with the columns name and address
    #[arg(long, value_name = "BOOK.csv", requires = "camt053")]
    addresses: Option<PathBuf>,
    /// Put only this asset in the camt.053
    #[arg(long, value_name = "CODE", requires = "camt053")]
    asset: Option<String>,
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
    let paths = Vec::from_iter([&args.out, &args.csv, &args.camt053].into_iter().flatten());
    check_files(&args)?;
    let (keyring, book) = (
        args.opening.keyring()?,
        read_book(args.addresses.as_deref())?,
    );
    let client = args.connection.connect(out).await?;
    client.close_period(times_ms.end).await;

    let mut pages = client
        .statement_pages(args.address, times_ms.clone(), args.checkpoint)
        .await?;
    let mut proof = args.out.as_deref().map(StatementWriter::new).transpose()?;
    let mut spool = Spool::new(Some(paths[0]), !keyring.is_empty())?;
    let bar = out.progress(pages.remaining(), "movements");
    while let Some((inclusions, lines)) = pages.next().await? {
        bar.inc(lines.len() as u64);
        if let Some(proof) = &mut proof {
            inclusions
                .iter()
                .try_for_each(|inclusion| proof.push(inclusion))?;
        }
        drop(inclusions);
        // Bookings cost more requests, and only texts and a camt.053 need what they add.
        if keyring.is_empty() && args.camt053.is_none() {
            spool.extend(lines.into_iter().map(Booking::from))?;
        } else {
            spool.extend(client.bookings(lines, &keyring).await?)?;
        }
    }
    drop(bar);
    let (statement, period) = pages.finish().await?;
    let (proved, assets) = (spool.proves(period)?, Assets::fetch(&client).await?);
    if let Some(path) = &args.camt053 {
        write_camt(
            path,
            &args,
            &proved,
            times_ms.clone(),
            (&client, &assets, &book),
        )
        .await?;
    }
    if let Some(proof) = proof {
        proof.finish(&statement)?;
    }
    let (value, mut text) = proved.summary(&assets);
    match &args.csv {
        Some(path) => proved.write_csv(path, args.spreadsheet, &assets)?,
        None => text += &proved.texts()?,
    }
    let period = &proved.period;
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
            words::list(paths.iter().map(|path| path.display()))
        ),
    );
    proved.print(value, text, out)
}

fn check_files(args: &Args) -> Result<()> {
    let is_csv = |path: &PathBuf| {
        path.extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("csv"))
    };
    if args.out.as_ref().is_some_and(is_csv) {
        return Err(Exit::usage(
            "--out is for the proof, which is JSON; give the CSV its own file with --csv",
        ));
    }
    if args.camt053.is_some() && args.connection.genesis().is_none() {
        return Err(Exit::usage(
            "a camt.053 is made only from a verified statement; give --genesis FILE",
        ));
    }
    let inputs = [("the address book", args.addresses.as_deref())];
    let outputs = [
        ("--out", args.out.as_deref()),
        ("--csv", args.csv.as_deref()),
        ("--camt053", args.camt053.as_deref()),
    ];
    args.connection.check_outputs(&inputs, &outputs)
}

async fn write_camt(
    path: &Path,
    args: &Args,
    proved: &Proved,
    mut times_ms: Range<u64>,
    (client, assets, book): (&Client, &Assets, &AddressBook),
) -> Result<()> {
    if let (None, Some(genesis)) = (args.from, client.genesis()) {
        times_ms.start = genesis.header().time_ms.min(times_ms.end - 1);
    }
    let version = if args.camt_version == "2" {
        CamtVersion::V2
    } else {
        CamtVersion::V8
    };
    let directory = client.directory_or_none().await?;
    let mut camt = Camt053::new(&proved.period, times_ms, assets, version).addresses(book);
    if let Some(directory) = &directory {
        camt = camt.directory(directory);
    }
    if let Some(code) = &args.asset {
        camt = camt.only(assets.named(code)?.code);
    }
    let mut file = Draft::new(path)?;
    camt.write(&mut file, || proved.bookings())?;
    Ok(file.finish()?)
}
