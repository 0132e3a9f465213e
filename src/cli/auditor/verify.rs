//! `quorate verify`: checks a receipt, statement or evidence file with no network.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use super::{evidence, proof_file::ProofFile, proved::Spool};
use crate::{
    amounts::Assets,
    api::Entry,
    chain::{Anchor, Checkpoint, EvidenceFile, Genesis, Inclusion, Receipt, Statement},
    cli::common::{
        Exit, Output, assumption, connection::check_output, output::merge, spreadsheet::Spreadsheet,
    },
    client::Booking,
    encoding::from_json,
    files,
    ledger::PROTOCOL_VERSION,
    payments::Label,
    words,
};

/// Check a receipt, statement or evidence file, offline
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate verify receipt.json --genesis genesis.json
  quorate verify january.json --genesis genesis.json --csv january.csv
  quorate verify receipt.json --genesis genesis.json --checkpoint 1200:9f3c...

Exit status: 0 the proof holds, 1 it does not, or it is the receipt of a transaction that failed, 3 it \
proves only that a payment was queued.

Read what is printed: a true proof of another payment or another period passes too.")]
pub(crate) struct Args {
    /// The proof
    file: PathBuf,
    /// Your own copy of the network's genesis file
    #[arg(long, env = "QUORATE_GENESIS", value_name = "FILE")]
    genesis: PathBuf,
    /// Demand that a receipt or statement pass through this block, which you trust
    #[arg(long, value_name = "HEIGHT:HASH")]
    checkpoint: Option<Checkpoint>,
    /// Write a statement's proved movements to this file as CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    #[command(flatten)]
    spreadsheet: Spreadsheet,
}

/// Reads a proof. One that does not parse may be genuine and from a later release, which its anchor
/// can show, since headers and certificates keep their form. `text` is all or a part of `whole`.
fn parse<T: DeserializeOwned>(text: &str, whole: &str, genesis: &Genesis) -> Result<T> {
    #[derive(Deserialize)]
    struct Anchored {
        anchor: Anchor,
    }
    let certified_version = || {
        let Anchored { anchor } = from_json(whole).ok()?;
        Some(anchor.verify(genesis, None).ok()?.protocol_version)
    };
    from_json(text).map_err(|cause| match certified_version() {
        Some(version) if version > PROTOCOL_VERSION => anyhow!(
            "it is too new to check: it was made under protocol version {version}, and this \
             program knows {PROTOCOL_VERSION}; upgrade it ({cause})"
        ),
        _ => anyhow!(cause),
    })
}

pub(crate) fn run(args: Args, out: &Output) -> Result<()> {
    let genesis = files::read_genesis(&args.genesis)?;
    let invalid = || format!("{} proves nothing", args.file.display());
    let file = ProofFile::open(&args.file)?;
    let text = file.read(None).with_context(invalid)?;
    let kind = Label::of(&text)
        .map_err(|cause| anyhow!(cause))
        .with_context(invalid)?
        .kind;
    if let Some(csv) = &args.csv {
        if kind != "statement" || files::is_same(csv, &args.file) {
            return Err(Exit::usage(
                "--csv is for a statement, and needs a file of its own",
            ));
        }
        check_output(csv, Some(&args.genesis))?;
    }
    if args.checkpoint.is_some() && kind == "evidence" {
        return Err(Exit::usage(
            "--checkpoint is for receipts and statements; evidence is in no block",
        ));
    }
    let assets = Assets::new(genesis.assets());
    let vouch = |(value, text): (Value, String)| {
        let checkpoint = args
            .checkpoint
            .map(|checkpoint| format!(" and checkpoint {checkpoint}"));
        let basis = format!("{}{}", network(&genesis), checkpoint.unwrap_or_default());
        let label = json!({ "valid": true, "kind": kind, "chain_id": genesis.chain_id() });
        let text = format!("{text}\n\nVerified against {basis}.");
        assumption::add(Some(&genesis), merge(value, label), text)
    };
    let print = |found| {
        let (value, text) = vouch(found);
        out.print(value, text)
    };
    match kind.as_str() {
        "receipt" => {
            let receipt: Receipt = parse(&text, &text, &genesis).with_context(invalid)?;
            let failure = receipt
                .verify(&genesis, args.checkpoint)
                .with_context(invalid)?
                .failure;
            let Inclusion {
                hash,
                transaction,
                outcome,
                ..
            } = &receipt.inclusion;
            let queued = transaction.queued(*hash, outcome);
            print(describe(receipt.inclusion, &assets))?;
            if let Some(id) = queued.first() {
                return Err(Exit::unknown(format_args!(
                    "the receipt is genuine, and it proves only that the payment was QUEUED; once it \
                     has settled, 'quorate receipt {id}' gives the proof of that"
                )));
            }
            ensure!(
                failure.is_none(),
                "the receipt is genuine, and it proves that the transaction FAILED"
            );
            Ok(())
        }
        "statement" => {
            let statement: Statement = parse(&text, &text, &genesis).with_context(invalid)?;
            let mut check = statement
                .begin_check(&genesis, args.checkpoint)
                .with_context(invalid)?;
            let mut spool = Spool::new(args.csv.as_deref(), false)?;
            let mut visit = |json: &RawValue| {
                let lines = check.push(&parse(json.get(), &text, &genesis)?)?;
                Ok(spool.extend(lines.into_iter().map(Booking::from))?)
            };
            file.read(Some(&mut visit)).with_context(invalid)?;
            let proved = spool.proves(check.finish(&statement).with_context(invalid)?)?;
            if let Some(path) = &args.csv {
                proved.write_csv(path, args.spreadsheet, &assets)?;
            }
            let (value, mut text) = proved.summary(&assets);
            if proved.period.before_ms.is_none() {
                let height = proved.period.height;
                text += &format!(
                    "\n\nIt holds up to block {height}: nothing is proved of later blocks."
                );
            }
            let (value, text) = vouch((value, text));
            proved.print(value, text, out)
        }
        "evidence" => {
            let file: EvidenceFile = parse(&text, &text, &genesis).with_context(invalid)?;
            file.verify(&genesis).with_context(invalid)?;
            print((json!(file.evidence), evidence::describe(&file.evidence)))
        }
        "transaction" | "bundle" => bail!(
            "{}: it is a transaction to sign; 'quorate tx show' reads it",
            invalid()
        ),
        other => bail!(
            "{}: its kind is {other:.20?}, not receipt, statement or evidence",
            invalid()
        ),
    }
}

fn network(genesis: &Genesis) -> String {
    format!(
        "the genesis of {} (chain {:.12})",
        words::quote(genesis.name()),
        genesis.chain_id()
    )
}

fn describe(
    Inclusion {
        hash,
        transaction,
        outcome,
        header,
        ..
    }: Inclusion,
    assets: &Assets,
) -> (Value, String) {
    let mut lines = Vec::new();
    // A capture does not name the rest of its hold, so the movements say what went back.
    lines.extend(outcome.movements.iter().map(|movement| {
        format!(
            "  {} {} {}",
            movement.account,
            assets.delta(movement.asset, movement.delta),
            movement.asset
        )
    }));
    let entry = Entry::proved(hash, header.height, transaction, outcome);
    lines.splice(..0, words::content(&entry, assets));
    let title = format!(
        "Transaction {hash}, at {}, {}",
        words::time(header.time_ms),
        words::status(&entry)
    );
    (
        merge(
            json!(entry),
            json!({ "time_ms": header.time_ms, "settled": entry.is_settled() }),
        ),
        format!("{title}\n{}", lines.join("\n")),
    )
}
