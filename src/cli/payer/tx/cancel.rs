//! `quorate tx cancel`: spends a payment's nonce on nothing, so that the payment can never happen.

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::target::Target;
use crate::{
    api::Entry,
    cli::common::{
        Connection, Exit, Output, batch,
        signing::{Courier, Signers},
        words,
    },
    crypto::SecretKey,
    ledger::{Address, Body, Nonce, Sender},
};

/// Make certain that a payment never happens, or learn that it already has
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("payment").required(true).args(["target", "nonce", "batch"]))]
#[command(after_help = "Examples:
  quorate tx cancel swap.json --key alice.key
  quorate tx cancel --nonce 7 --key alice.key
  quorate tx cancel --batch invoices --reference INV-7 --key alice.key

Exit status: 0 it can never happen, 1 it has happened or the cancellation was refused, 3 not settled yet.")]
pub(super) struct Args {
    /// The hash of a transaction that a node still holds, or a file from 'quorate tx build'
    #[arg(value_name = "HASH|FILE")]
    target: Option<String>,
    /// The payment's nonce
    #[arg(long, value_name = "N")]
    nonce: Option<Nonce>,
    /// The payment's batch; running that batch again would pay it afresh
    #[arg(long, value_name = "NAME", requires = "reference", value_parser = batch::name)]
    batch: Option<String>,
    /// The payment's reference within the batch
    #[arg(
        long,
        value_name = "TEXT",
        requires = "batch",
        allow_hyphen_values = true
    )]
    reference: Option<String>,
    #[command(flatten)]
    signers: Signers,
}

pub(super) async fn run(args: Args, connection: &Connection, out: &Output) -> Result<()> {
    let (from, keys) = args.signers.read()?;
    let target = args.target.as_deref().map(Target::read).transpose()?;
    let courier = Courier::connect(connection, None, out).await?;
    let client = &courier.client;
    let body = match target {
        None => None,
        Some(Target::File(file)) => Some(file.check_chain(client).map(|()| file.body)?),
        Some(Target::Hash(hash)) => Some(client.transaction(hash).await?.transaction.ok_or_else(|| {
            Exit::unknown(format_args!(
                "no node that answered holds {hash}, so its nonce is not known; cancel it by its file, its \
                 --nonce, or its --batch and --reference"
            ))
        })?),
    };
    let sender = match (&body, args.nonce, args.batch.zip(args.reference)) {
        (Some(body), ..) => own_sender(body, from)?,
        (_, Some(nonce), _) => Sender {
            address: from,
            nonce,
        },
        (.., Some((name, reference))) => batch::standing(client, from, &name, &reference).await?.0,
        _ => return Err(Exit::usage("name the payment to cancel")),
    };

    let spender = spend(&courier, sender, &keys).await?;
    let (hash, height) = (
        spender.hash.unwrap_or_default(),
        spender.height.unwrap_or_default(),
    );
    let has_happened = !batch::is_void(&spender)
        && body.is_none_or(|body| spender.has_committed(&body.operations));
    let verdict = match (has_happened, spender.has_committed(&[])) {
        (true, _) => format!("Too late: transaction {hash} committed in block {height}"),
        (false, true) => {
            format!("Cancelled in block {height}, by transaction {hash}. It can never happen.")
        }
        (false, false) => {
            format!(
                "It can never happen. Its nonce went to {hash}, which {}",
                words::fate(&spender)
            )
        }
    };
    let deeds = words::content(&spender, &courier.assets);
    let value = json!({ "cancelled": !has_happened, "sender": from, "nonce": sender.nonce, "spent_by": spender });
    out.report(value, format!("{verdict}\n{}", deeds.unwrap_or_default()));
    if has_happened {
        bail!("it has already happened, and cannot be cancelled");
    }
    Ok(())
}

fn own_sender(body: &Body, from: Address) -> Result<Sender> {
    body.senders
        .iter()
        .copied()
        .find(|sender| sender.address == from)
        .with_context(|| {
            let senders = words::list(body.senders.iter().map(|sender| sender.address));
            format!("only a sender can cancel it, and those are {senders}; name yours with --from")
        })
}

/// The transaction that has the nonce in the end: an empty one of ours, unless another came first.
async fn spend(courier: &Courier<'_>, sender: Sender, keys: &[SecretKey]) -> Result<Entry> {
    let client = &courier.client;
    if let Some(spender) = client.spent_by(sender).await? {
        return Ok(spender);
    }
    let transaction = client
        .body(sender.address, sender.nonce, Vec::new())
        .sign(&client.chain_id(), keys)?;
    courier.check(&transaction).await?;
    match courier.send(&transaction).await {
        Entry {
            spent_by: Some(other),
            ..
        } => Ok(*other),
        entry if entry.is_in_block() => Ok(entry),
        entry => Err(Exit::unknown(format_args!(
            "the cancellation {}\nThe payment may still happen. Run this command again to settle it.",
            words::fate(&entry)
        ))),
    }
}
