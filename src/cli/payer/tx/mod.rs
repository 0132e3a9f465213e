//! `quorate tx`: looks transactions up, and makes those that several parties sign.

mod cancel;
mod look_up;
mod signing;
mod submit;
mod target;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::{
    amounts::Assets,
    cli::common::{
        Connection, Output, money::Reference, payee::Payee, texts::Opening, times, transaction_file,
    },
    ledger::{Address, Operation},
    payments::{Deadline, TransactionFile},
};
use target::Target;

/// Look up or cancel a transaction, or build one that several parties sign
#[derive(clap::Args)]
#[command(
    after_help = "An atomic swap, with the file passed from party to party:
  quorate tx build --transfer ALICE BOB 110.00 USD \\
      --transfer BOB ALICE 100.00 EUR --out swap.json
  quorate tx show swap.json
  quorate tx sign swap.json --key alice.key
  quorate tx sign swap.json --key bob.key
  quorate tx submit swap.json

Every signing command writes such a file when given --unsigned FILE."
)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Say what became of a transaction, or what signing a file would agree to
    #[command(
        after_help = "Examples:\n  quorate tx show 5f2c...\n  quorate tx show swap.json

Exit status for a hash: 0 committed and paid, 1 failed, lapsed or cancelled, 3 queued or in no block yet."
    )]
    Show {
        /// A transaction's hash, or a file from 'quorate tx build' or --unsigned
        #[arg(value_name = "HASH|FILE")]
        target: String,
        /// Of a bundle, show the row with this number; it may be repeated
        #[arg(long, value_name = "N")]
        row: Vec<usize>,
        /// Of a bundle, show every row
        #[arg(long, conflicts_with = "row")]
        all_rows: bool,
        #[command(flatten)]
        opening: Opening,
    },
    /// Write a file of transfers that all happen or none does, for every payer to sign
    #[command(after_help = "Example:
  quorate tx build --transfer ALICE BOB 110.00 USD \\
      --transfer BOB ALICE 100.00 EUR --out swap.json")]
    Build(Build),
    /// Add your signature to a file; with --genesis this works offline
    #[command(after_help = "Example:\n  quorate tx sign swap.json --key alice.key")]
    Sign {
        /// The transaction file
        file: PathBuf,
        /// A key to sign with, a file or a PKCS#11 URI; it may be repeated
        #[arg(long, required = true, value_name = "FILE|URI")]
        key: Vec<PathBuf>,
        /// Write the signed copy here, and leave the original alone
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    Submit(submit::Args),
    Cancel(cancel::Args),
}

#[derive(clap::Args)]
struct Build {
    /// One transfer; it may be repeated
    #[arg(long, required = true, num_args = 4, value_names = ["FROM", "TO", "AMOUNT", "ASSET"])]
    transfer: Vec<String>,
    #[command(flatten)]
    reference: Reference,
    /// A note that every member can read, of at most 256 bytes
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    memo: Option<String>,
    /// When it lapses, within 30 days: a length such as 2h, or a time [default: 1d]
    #[arg(long, value_name = "WHEN", value_parser = times::deadline)]
    expires: Option<Deadline>,
    /// The file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let connection = &args.connection;
    match args.action {
        Action::Show {
            target,
            row,
            all_rows,
            opening,
        } => match Target::read(&target)? {
            Target::Hash(hash) => look_up::run(hash, &opening.keyring()?, connection, out).await,
            Target::File(file) => {
                let rows = (all_rows || !row.is_empty()).then_some(&row[..]);
                signing::show(&file, rows, &opening.keyring()?, connection, out).await
            }
        },
        Action::Build(args) => build(args, connection, out).await,
        Action::Sign {
            file,
            key,
            out: copy,
        } => signing::sign(&file, &key, copy.as_deref(), connection, out).await,
        Action::Submit(args) => submit::run(args, connection, out).await,
        Action::Cancel(args) => cancel::run(args, connection, out).await,
    }
}

async fn build(args: Build, connection: &Connection, out: &Output) -> Result<()> {
    connection.check_output(&args.out)?;
    let client = connection.connect(out).await?;
    let assets = Assets::fetch(&client).await?;
    let mut operations = Vec::new();
    for [from, to, amount, asset] in args.transfer.as_chunks().0 {
        let from: Address = from.parse()?;
        let to = to.parse::<Payee>()?.resolve(&client, out).await?;
        let (asset, units) = assets.parse(amount, asset)?;
        ensure!(
            client.account(to).await?.exists,
            "the recipient {to} has no account"
        );
        let reference = args.reference.text();
        operations.push(Operation::Transfer {
            from,
            to,
            asset,
            units,
            reference,
        });
    }
    let expiry = args.expires.unwrap_or(TransactionFile::DEFAULT_EXPIRY);
    let mut body = TransactionFile::joint_body(&client, operations, expiry);
    body.memo = args.memo.unwrap_or_default();
    transaction_file::create(&client, body, &args.out, &assets, out).await
}
