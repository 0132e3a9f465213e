//! `quorate tx`: looks transactions up, and makes those that several parties sign.

mod cancel;
mod target;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::json;

use crate::{
    amounts::Assets,
    api::Standing,
    cli::common::{
        Connection, Exit, Output,
        errors::with_advice,
        freshness::warn_if_stale,
        money::Reference,
        output::merge,
        payee::Payee,
        queueing::require_settled,
        signing::read_keys,
        submission::Submission,
        texts::{self, Opening},
        times, transaction_file,
    },
    client::{self, Keyring},
    crypto::Hash,
    files,
    ledger::{Address, Operation},
    payments::{Deadline, Review, TransactionFile, explain_shortfall},
    words,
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
        /// A transaction's hash, or a file from 'quorate tx build'
        #[arg(value_name = "HASH|FILE")]
        target: String,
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
        /// A key file to sign with; it may be repeated
        #[arg(long, required = true, value_name = "FILE")]
        key: Vec<PathBuf>,
        /// Write the signed copy here, and leave the original alone
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Send a signed file; anybody may, and doing it again is safe
    #[command(
        after_help = "Examples:\n  quorate tx submit swap.json --receipt receipt.json
  quorate tx submit signed-by-alice.json signed-by-bob.json"
    )]
    Submit {
        /// The file, or several copies of it whose signatures are to be joined
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Save the receipt here once it commits
        #[arg(long, value_name = "FILE")]
        receipt: Option<PathBuf>,
    },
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
        Action::Show { target, opening } => match Target::read(&target)? {
            Target::Hash(hash) => look_up(hash, &opening.keyring()?, connection, out).await,
            Target::File(file) => {
                let (assets, review) = review(&file, connection, out).await?;
                let (keyring, mut texts) = (opening.keyring()?, Vec::new());
                if !keyring.is_empty() {
                    texts = texts::describe(
                        file.body(),
                        &keyring.open_all(&file.chain_id(), file.body()),
                    );
                }
                transaction_file::print(&file, review.as_ref(), &assets, &texts.join("\n"), out)
            }
        },
        Action::Build(args) => build(args, connection, out).await,
        Action::Sign {
            file,
            key,
            out: copy,
        } => sign(&file, &key, copy.as_deref(), connection, out).await,
        Action::Submit { files, receipt } => {
            submit(&files, receipt.as_ref(), connection, out).await
        }
        Action::Cancel(args) => cancel::run(args, connection, out).await,
    }
}

async fn look_up(
    hash: Hash,
    keyring: &Keyring,
    connection: &Connection,
    out: &Output,
) -> Result<()> {
    // This is the command that settles a doubt, so no answer must not read as "it failed".
    let still_unknown = |error: anyhow::Error| match error.downcast_ref() {
        Some(client::Error::Unanswered(_) | client::Error::TooNew(_)) => Exit::unknown(error),
        _ => error,
    };
    let asked = async {
        let client = connection.connect(out).await?;
        let mut entry = client.transaction(hash).await?;
        client.refresh([&mut entry]).await?;
        Ok((entry, client))
    };
    let (mut entry, client) = asked.await.map_err(still_unknown)?;
    // The outcome is known, and without the decimals it can still be told in units.
    let assets = Assets::fetch(&client).await.unwrap_or_default();
    explain_shortfall(&client, &mut entry).await;
    let mut lines = vec![format!("Transaction {hash} {}", words::status(&entry))];
    lines.extend(words::content(&entry, &assets));
    let verified = entry.is_final && connection.genesis.is_some();
    let mut value = merge(
        json!(entry),
        json!({ "verified": verified, "settled": entry.is_settled() }),
    );
    if let Some(body) = entry.transaction.as_ref().filter(|_| !keyring.is_empty()) {
        let opened = keyring.open_all(&client.chain_id(), body);
        lines.extend(texts::describe(body, &opened));
        value["texts"] = json!(opened);
    }
    out.report(value, lines.join("\n"));
    match entry.status {
        Standing::Committed => require_settled(&entry),
        Standing::Failed => bail!("the transaction failed"),
        Standing::Rejected | Standing::Pending | Standing::Unknown => {
            warn_if_stale(&client, out);
            Err(Exit::unknown(format_args!(
                "the nodes that answered have it in no block yet, up to block {}, and a later one \
                 may hold it; 'quorate tx cancel' settles that",
                client.height()
            )))
        }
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

/// What the network adds to a file. A signer with the genesis file needs no network.
async fn review(
    file: &TransactionFile,
    connection: &Connection,
    out: &Output,
) -> Result<(Assets, Option<Review>)> {
    let client = connection
        .connect(out)
        .await
        .map_err(|error| match error.downcast_ref() {
            Some(client::Error::Unanswered(_)) => {
                error.context("no node answers, and offline this needs --genesis")
            }
            _ => error,
        })?;
    file.check_chain(&client).map_err(with_advice)?;
    match (Assets::fetch(&client).await, client.genesis()) {
        (Ok(assets), _) => {
            let review = file.review(&client, &assets).await?;
            warn_if_stale(&client, out);
            Ok((assets, Some(review)))
        }
        (Err(error), Some(genesis)) => {
            out.note(format_args!(
                "note: working offline, so the senders' keys are not checked ({error})"
            ));
            Ok((Assets::new(genesis.assets()), None))
        }
        (Err(error), None) => Err(error.into()),
    }
}

async fn sign(
    path: &Path,
    keys: &[PathBuf],
    copy: Option<&Path>,
    connection: &Connection,
    out: &Output,
) -> Result<()> {
    let target = copy.unwrap_or(path);
    // Two signers of one file must not each write it without the other's signature.
    let _lock = files::lock_for_update(target);
    let (mut file, keys) = (transaction_file::read(path)?, read_keys(keys)?);
    if let Some(copy) = copy {
        connection.check_output(copy)?;
        if !transaction_file::read(copy).is_ok_and(|old| old.hash() == file.hash()) {
            transaction_file::check_unsigned(copy)?;
        }
    }
    for key in &keys {
        file.sign(key)?;
    }
    let (assets, review) = review(&file, connection, out).await?;
    let strays = review.as_ref().map(Review::stray_keys).unwrap_or_default();
    for key in keys.iter().map(|key| key.public()) {
        ensure!(
            !strays.contains(&key),
            "the key {key} belongs to no sender of this transaction; nothing was signed"
        );
    }
    files::write_atomic(target, file.to_json())?;
    let next = match review.as_ref().map(Review::is_complete) {
        Some(true) => format!("It is complete:  quorate tx submit {}", target.display()),
        Some(false) => "Pass it to the next signer.".into(),
        None => "Pass it to the next signer, or to 'quorate tx submit'.".into(),
    };
    let remark = format!("Signed {}. {next}", target.display());
    transaction_file::print(&file, review.as_ref(), &assets, &remark, out)
}

async fn submit(
    paths: &[PathBuf],
    receipt: Option<&PathBuf>,
    connection: &Connection,
    out: &Output,
) -> Result<()> {
    let (first, others) = paths.split_first().context("name a file")?;
    let mut file = transaction_file::read(first)?;
    for path in others {
        file.merge(&transaction_file::read(path)?).map_err(|_| {
            let (first, path) = (first.display(), path.display());
            anyhow!("{first} and {path} hold different transactions")
        })?;
    }
    let submission = Submission::connect(connection, receipt, out).await?;
    let call = file.submit(&submission.client, submission.listener());
    let result = submission.wait(call).await;
    let mut entry = result.map_err(|error| submission.fail(error))?;
    // The file may have been submitted long ago. If this fails, what it queued counts as waiting.
    let _ = submission.client.refresh([&mut entry]).await;
    submission
        .announce(&entry, json!({ "settled": entry.is_settled() }), "")
        .await?;
    require_settled(&entry)
}
