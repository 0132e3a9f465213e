//! `quorate return`: sends a payment back to its payer, once.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::{
    cli::common::{
        Connection, Exit, Output,
        queueing::{Queueing, require_settled},
        signing::Signers,
        submission::Submission,
        transaction_file,
    },
    client::Details,
    ledger::PaymentId,
    payments::{Return, TransactionFile},
};

/// Send a payment back to its payer, once however often it is run
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate return 5f2c... --key bank.key --reason AC04
  quorate return 5f2c...:3 --key bank.key --queue

The return's memo names the original. Exit status: 0 returned or queued, 1 refused, 3 outcome unknown.")]
pub(crate) struct Args {
    /// The payment's transaction, with the operation's index if it holds several
    #[arg(value_name = "HASH[:INDEX]")]
    payment: String,
    /// An ISO 20022 reason, such as AC04 for a closed account, which every member can read
    #[arg(long, value_name = "CODE", value_parser = reason)]
    reason: Option<String>,
    /// A text that only the two parties can read
    #[arg(
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        conflicts_with = "unsigned"
    )]
    text: Option<String>,
    /// Save the receipt here once it commits
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
    /// Send nothing, and write the return here for 'quorate tx sign'; needs --from and no key
    #[arg(long, value_name = "FILE", conflicts_with = "receipt")]
    unsigned: Option<PathBuf>,
    #[command(flatten)]
    queueing: Queueing,
    #[command(flatten)]
    signers: Signers,
    #[command(flatten)]
    connection: Connection,
}

fn reason(text: &str) -> Result<String, &'static str> {
    let is_code = text.len() == 4 && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_code
        .then(|| text.to_uppercase())
        .ok_or("a reason has four letters or digits, such as AC04")
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let id: PaymentId = args.payment.parse().map_err(Exit::usage)?;
    let index = args.payment.contains(':').then(|| id.operation());
    let (from, keys) = args.signers.read_unless(args.unsigned.as_ref())?;
    let mut submission = Submission::connect(&args.connection, args.receipt.as_ref(), out).await?;
    let payer = submission.payer(from, keys);
    let back = payer.return_of(id.transaction(), index).await?;
    let mut payer = payer.memo(back.memo(args.reason.as_deref()));
    let Return {
        original,
        batch,
        mut payment,
        ..
    } = back;
    if let Some(terms) = args.queueing.terms() {
        payer = payer.queueing(terms);
    }
    if let Some(text) = &args.text {
        payment = payment.with_details(Details::new(text));
    }
    if let Some(path) = &args.unsigned {
        args.connection.check_output(path)?;
        let (client, payer) = (
            &submission.client,
            payer.expiry(TransactionFile::DEFAULT_EXPIRY),
        );
        let nonce = payer.current_nonce(&batch, payment.reference()).await?;
        let body = payer.body(
            nonce,
            vec![payment.operation(from, args.queueing.terms(), client.time_ms())],
        );
        return transaction_file::create(client, body, path, &submission.assets, out).await;
    }
    submission.cancel_options = Some(format!(
        "--batch {} --reference {}",
        batch.as_str(),
        payment.reference()
    ));
    let paid = submission.wait(payer.pay(&batch, &payment)).await;
    let paid = paid.map_err(|error| args.signers.advise(error, |error| submission.fail(error)))?;
    let mut entry = paid.entry;
    if args.queueing.wait {
        submission.wait_for_settlement(&mut entry).await;
    }
    let more = json!({ "returns": original, "already_returned": paid.is_repeat, "settled": entry.is_settled() });
    let remark = if paid.is_repeat {
        "It was already returned, and has not been sent back again."
    } else {
        ""
    };
    submission.announce(&entry, more, remark).await?;
    if entry.is_waiting() && !args.queueing.wait {
        return Ok(());
    }
    require_settled(&entry)
}
