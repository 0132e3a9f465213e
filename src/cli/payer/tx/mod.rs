//! `quorate tx`: looks transactions up, and makes those that several parties sign.

mod cancel;
mod target;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::{
    api::Standing,
    chain::Signed,
    cli::common::{
        Connection, Exit, Output,
        assets::{Assets, Reference},
        signing::{Courier, merge, read_keys},
        times,
        transaction_file::{Background, TransactionFile},
        words,
    },
    client,
    crypto::Hash,
    files,
    ledger::{Address, Body, Operation, Sender, Transaction},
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

Exit status for a hash: 0 committed, 1 failed, 3 in no block yet."
    )]
    Show {
        /// A transaction's hash, or a file from 'quorate tx build'
        #[arg(value_name = "HASH|FILE")]
        target: String,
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
    #[arg(long, value_name = "WHEN", value_parser = times::future)]
    expires: Option<times::Future>,
    /// The file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let connection = &args.connection;
    match args.action {
        Action::Show { target } => match Target::read(&target)? {
            Target::Hash(hash) => look_up(hash, connection, out).await,
            Target::File(file) => {
                let (assets, background) = context(&file, connection, out).await?;
                file.print(background.as_ref(), &assets, "", out)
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

async fn look_up(hash: Hash, connection: &Connection, out: &Output) -> Result<()> {
    // This is the command that settles a doubt, so no answer must not read as "it failed".
    let still_unknown = |error: anyhow::Error| match error.downcast_ref() {
        Some(client::Error::Unanswered(_) | client::Error::TooNew(_)) => Exit::unknown(error),
        _ => error,
    };
    let asked = async {
        let client = connection.connect(out).await?;
        Ok((
            client.transaction(hash).await?,
            Assets::fetch(&client).await?,
        ))
    };
    let (entry, assets) = asked.await.map_err(still_unknown)?;
    let mut lines = vec![format!("Transaction {hash} {}", words::fate(&entry))];
    lines.extend(words::content(&entry, &assets));
    let verified = entry.is_final && connection.genesis.is_some();
    out.report(
        merge(json!(entry), json!({ "verified": verified })),
        lines.join("\n"),
    );
    match entry.status {
        Standing::Committed => Ok(()),
        Standing::Failed => bail!("the transaction failed"),
        _ => Err(Exit::unknown(
            "it is in no block yet, and may still be; 'quorate tx cancel' settles that",
        )),
    }
}

async fn build(args: Build, connection: &Connection, out: &Output) -> Result<()> {
    let client = connection.connect(out).await?;
    let assets = Assets::fetch(&client).await?;
    let (mut senders, mut operations) = (Vec::<Sender>::new(), Vec::new());
    for [from, to, amount, asset] in args.transfer.as_chunks().0 {
        let (from, to): (Address, Address) = (from.parse()?, to.parse()?);
        let (asset, units) = assets.read(amount, asset)?;
        ensure!(
            client.account(to).await?.exists,
            "the recipient {to} has no account"
        );
        if !senders.iter().any(|sender| sender.address == from) {
            senders.push(Sender {
                address: from,
                nonce: client.next_nonce(),
            });
        }
        let reference = args.reference.text();
        operations.push(Operation::Transfer {
            from,
            to,
            asset,
            units,
            reference,
        });
    }
    let expires_at_ms = args
        .expires
        .unwrap_or(TransactionFile::EXPIRY)
        .time_ms(client.time_ms());
    let mut body = Body::new(senders, expires_at_ms, operations);
    body.memo = args.memo.unwrap_or_default();
    TransactionFile::create(&client, body, &args.out, &assets, out).await
}

/// What the network adds to a file. A signer with the genesis file needs no network.
async fn context(
    file: &TransactionFile,
    connection: &Connection,
    out: &Output,
) -> Result<(Assets, Option<Background>)> {
    let client = connection
        .connect(out)
        .await
        .map_err(|error| match error.downcast_ref() {
            Some(client::Error::Unanswered(_)) => {
                error.context("no node answers, and offline this needs --genesis")
            }
            _ => error,
        })?;
    file.check_chain(&client)?;
    match (client.assets().await, client.genesis()) {
        (Ok(reply), _) => {
            let assets = Assets(reply.assets);
            let background = file.background(&client, &assets).await?;
            Ok((assets, Some(background)))
        }
        (Err(error), Some(genesis)) => {
            out.note(format_args!(
                "note: working offline, so the senders' keys are not checked ({error})"
            ));
            Ok((Assets(genesis.assets().into()), None))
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
    let (mut file, keys) = (TransactionFile::read(path)?, read_keys(keys)?);
    let (hash, expires_at_ms) = (file.hash(), file.body.expires_at_ms);
    ensure!(
        expires_at_ms > client::now_ms(),
        "it expired at {}; build it again",
        times::show(expires_at_ms)
    );
    file.add(keys.iter().map(|key| Signed {
        key: key.public(),
        signature: key.sign(&hash),
    }));
    let (assets, background) = context(&file, connection, out).await?;
    for key in keys.iter().map(|key| key.public()) {
        let belongs = background
            .as_ref()
            .is_none_or(|background| background.accepts(&key));
        ensure!(
            belongs,
            "the key {key} belongs to no sender of this transaction; nothing was signed"
        );
    }
    let path = copy.unwrap_or(path);
    files::write_json(path, &file)?;
    let next = match background.as_ref().map(Background::is_complete) {
        Some(true) => format!("It is complete:  quorate tx submit {}", path.display()),
        Some(false) => "Pass it to the next signer.".into(),
        None => "Pass it to the next signer, or to 'quorate tx submit'.".into(),
    };
    file.print(
        background.as_ref(),
        &assets,
        &format!("Signed {}. {next}", path.display()),
        out,
    )
}

async fn submit(
    paths: &[PathBuf],
    receipt: Option<&PathBuf>,
    connection: &Connection,
    out: &Output,
) -> Result<()> {
    let (first, others) = paths.split_first().context("name a file")?;
    let mut file = TransactionFile::read(first)?;
    for path in others {
        let copy = TransactionFile::read(path)?;
        ensure!(
            copy.hash() == file.hash(),
            "{} and {} hold different transactions",
            first.display(),
            path.display()
        );
        file.add(copy.signatures);
    }
    let courier = Courier::connect(connection, receipt, out).await?;
    let client = &courier.client;
    file.check_chain(client)?;

    // Another party may have sent it, and by now it may have expired or its keys have changed.
    let mut entry = client.transaction(file.hash()).await?;
    if !entry.is_final {
        ensure!(
            !file.signatures.is_empty(),
            "nobody has signed it; each signer runs 'quorate tx sign'"
        );
        // One signature too many, such as one made offline with the wrong key, would spoil the rest.
        let background = file.background(client, &courier.assets).await?;
        let (own, stray): (Vec<Signed>, Vec<Signed>) = file
            .signatures
            .iter()
            .partition(|signed| background.accepts(&signed.key));
        for Signed { key, .. } in &stray {
            out.note(format_args!(
                "warning: {key} has signed, and belongs to no sender"
            ));
        }
        let signatures = if own.is_empty() { stray } else { own };
        let signatures = signatures
            .into_iter()
            .map(|signed| (signed.key, signed.signature))
            .collect();
        let transaction = Transaction::new(&file.chain_id, file.body, signatures)?;
        if entry.status != Standing::Pending {
            courier.check(&transaction).await?;
        }
        entry = courier.send(&transaction).await;
    }
    courier
        .announce(&courier.committed(entry)?, json!({}), "")
        .await
}
