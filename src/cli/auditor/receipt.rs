//! `quorate receipt`: saves the proof of a transaction's outcome.

use std::{path::PathBuf, str::FromStr};

use anyhow::{Result, bail};
use serde_json::json;

use crate::{
    api::{Entry, Queued},
    chain::{Checkpoint, Inclusion},
    cli::common::{Connection, Exit, Output, assumption, output::merge},
    client::Client,
    crypto::Hash,
    encoding::ParseError,
    files,
    ledger::{PaymentId, QueueStatus},
    words,
};

/// Save a proof of a transaction and its outcome, which anyone can check offline
#[derive(clap::Args)]
#[command(after_help = "Example:
  quorate receipt 5f2c... --out receipt.json
  quorate verify receipt.json --genesis genesis.json")]
pub(crate) struct Args {
    /// The transaction's hash; or a queued payment's id, for the proof that it has settled
    #[arg(value_name = "HASH|ID")]
    target: Target,
    /// The file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Make the proof pass through this block, for a verifier who trusts it
    #[arg(long, value_name = "HEIGHT:HASH")]
    checkpoint: Option<Checkpoint>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy)]
enum Target {
    Transaction(Hash),
    Payment(PaymentId),
}

impl FromStr for Target {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.contains(':') {
            text.parse().map(Self::Payment)
        } else {
            text.parse().map(Self::Transaction)
        }
    }
}

/// The transaction that has settled a queued payment.
async fn settlement_of(client: &Client, id: PaymentId) -> Result<Hash> {
    let reply = client.payments(&[id]).await?.remove(0);
    let Some(payment) = reply.value else {
        return Err(Exit::unknown(format_args!(
            "nothing is queued as {id} at block {}; for a plain transfer, give its hash alone",
            reply.height
        )));
    };
    let mut queued = Queued::waiting(id);
    queued.update(&payment, reply.time_ms);
    let no_receipt = format!(
        "there is no receipt at block {}. {}",
        reply.height,
        words::queued(&queued)
    );
    match (queued.status, queued.ended_by) {
        (QueueStatus::Settled, Some(hash)) => Ok(hash),
        (QueueStatus::Waiting, _) => Err(Exit::unknown(no_receipt)),
        _ => bail!(no_receipt),
    }
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let Args {
        target,
        out: path,
        checkpoint,
        connection,
    } = args;
    connection.check_output(&path)?;
    let client = connection.connect(out).await?;
    let (hash, payment) = match target {
        Target::Transaction(hash) => (hash, None),
        Target::Payment(id) => (settlement_of(&client, id).await?, Some(id)),
    };
    let receipt = client.receipt(hash, checkpoint).await?.ok_or_else(|| {
        Exit::unknown(format_args!(
            "no node that answered has {hash} in a block, so there is no receipt yet\n\
             To find out more:  quorate tx show {hash}{}",
            connection.flags()
        ))
    })?;
    files::write_json(&path, &receipt)?;
    let Inclusion {
        transaction,
        outcome,
        header,
        ..
    } = receipt.inclusion;
    let mut entry = Entry::in_block(hash, header.height, outcome.failure);
    entry.queued = Vec::from_iter(
        transaction
            .queued(hash, &outcome)
            .into_iter()
            .map(Queued::waiting),
    );
    let mut text = format!("Wrote {}, which proves that {hash} ", path.display());
    text += &match (entry.queued.first(), payment) {
        (Some(Queued { id, .. }), None) => format!(
            "was QUEUED in block {}, and not that it has paid.\nFor that:  quorate receipt {id} --out FILE",
            header.height
        ),
        (_, Some(id)) => format!("settled payment {id} in block {}", header.height),
        (None, None) => words::status(&entry),
    };
    let value = merge(json!(entry), json!({ "receipt": path.to_string_lossy() }));
    let (value, text) = assumption::add(client.genesis(), value, text);
    out.print(value, text)
}
