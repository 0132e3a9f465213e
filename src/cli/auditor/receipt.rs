//! `quorate receipt`: saves the proof of a transaction's outcome.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::{
    api::Entry,
    chain::Checkpoint,
    cli::common::{Connection, Exit, Output, assumption, output::merge},
    crypto::Hash,
    files, words,
};

/// Save a proof of a transaction and its outcome, which anyone can check offline
#[derive(clap::Args)]
#[command(after_help = "Example:
  quorate receipt 5f2c... --out receipt.json
  quorate verify receipt.json --genesis genesis.json")]
pub(crate) struct Args {
    /// The transaction's hash
    hash: Hash,
    /// The file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Make the proof pass through this block, for a verifier who trusts it
    #[arg(long, value_name = "HEIGHT:HASH")]
    checkpoint: Option<Checkpoint>,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let Args {
        hash,
        out: path,
        checkpoint,
        connection,
    } = args;
    connection.check_output(&path)?;
    let client = connection.connect(out).await?;
    let receipt = client.receipt(hash, checkpoint).await?.ok_or_else(|| {
        Exit::unknown(format_args!(
            "no node that answered has {hash} in a block, so there is no receipt yet\n\
             To find out more:  quorate tx show {hash}{}",
            connection.flags()
        ))
    })?;
    files::write_json(&path, &receipt)?;
    let entry = Entry::in_block(
        hash,
        receipt.inclusion.header.height,
        receipt.inclusion.outcome.failure,
    );
    let text = format!(
        "Wrote {}, which proves that {hash} {}",
        path.display(),
        words::status(&entry)
    );
    let value = merge(json!(entry), json!({ "receipt": path.to_string_lossy() }));
    let (value, text) = assumption::add(client.genesis(), value, text);
    out.print(value, text)
}
