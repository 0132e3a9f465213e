//! `quorate transfer`: makes one payment.

use anyhow::Result;
use serde_json::json;

use crate::{
    cli::common::{
        Output,
        money::{Money, Reference},
        signing::Signing,
    },
    ledger::{Address, Operation},
    payments::{Batch, Payment},
};

/// Pay an account
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate transfer --key alice.key --to qr1... --amount 12.50 --asset USD

  Safe to repeat after a crash, and with a receipt:
  quorate transfer --key alice.key --to qr1... --amount 12.50 --asset USD \\
      --batch invoices --reference INV-7 --receipt inv-7.json

Exit status: 0 paid, 1 this run has not paid and never will, 2 wrong usage, 3 it may still pay.")]
pub(crate) struct Args {
    /// The account to pay
    #[arg(long, value_name = "ADDRESS")]
    to: Address,
    #[command(flatten)]
    money: Money,
    #[command(flatten)]
    reference: Reference,
    /// Pay this reference once within this batch, however often the command is run
    #[arg(long, value_name = "NAME")]
    #[arg(requires = "reference", conflicts_with_all = ["nonce", "unsigned"])]
    batch: Option<Batch>,
    #[command(flatten)]
    signing: Signing,
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let mut session = args.signing.start(out).await?;
    let (asset, units) = args.money.read(&session.submission.assets)?;
    let (to, reference) = (args.to, args.reference.text());
    let Some(batch) = &args.batch else {
        let from = session.from;
        let transfer = Operation::Transfer {
            from,
            to,
            asset,
            units,
            reference,
        };
        return session.run(vec![transfer]).await;
    };
    let payment = Payment::new(to, asset, units, &reference)?;
    session.submission.cancel_options = Some(format!(
        "--batch {} --reference {}",
        shell_word(batch.as_str()),
        shell_word(payment.reference())
    ));
    let warn = |warning: &str| out.note(format_args!("warning: {warning}"));
    let call = session.payer.pay_with_warning(batch, &payment, Some(&warn));
    let paid = session.wait(call).await?;
    let remark = if paid.is_repeat && !session.submission.has_sent() {
        "It was already paid, and has not been paid again."
    } else {
        ""
    };
    let more = json!({ "already_paid": paid.is_repeat });
    session.submission.announce(&paid.entry, more, remark).await
}

/// Somebody's text, for a command that is to be pasted into a shell.
fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
