//! `quorate transfer`: makes one payment.

use anyhow::{Result, bail};
use serde_json::json;

use crate::{
    cli::common::{
        Output,
        assets::{Money, Reference},
        batch::{self, Spent},
        signing::{Session, Signing},
    },
    ledger::{Address, Operation},
};

/// Pay an account
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate transfer --key alice.key --to qr1... --amount 12.50 --asset USD

  Safe to repeat after a crash, and with a receipt:
  quorate transfer --key alice.key --to qr1... --amount 12.50 --asset USD \\
      --batch invoices --reference INV-7 --receipt inv-7.json

Exit status: 0 paid, 1 it can never pay, 2 wrong usage, 3 it may still pay.")]
pub(crate) struct Args {
    /// The account to pay
    #[arg(long, value_name = "ADDRESS")]
    to: Address,
    #[command(flatten)]
    money: Money,
    #[command(flatten)]
    reference: Reference,
    /// Pay this reference once within this batch, however often the command is run
    #[arg(long, value_name = "NAME", value_parser = batch::name)]
    #[arg(requires = "reference", conflicts_with_all = ["nonce", "unsigned"])]
    batch: Option<String>,
    #[command(flatten)]
    signing: Signing,
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let session = args.signing.start(out).await?;
    let (asset, units) = args.money.read(&session.courier.assets)?;
    let reference = &args.reference.text();
    let reference = if args.batch.is_some() {
        batch::reference(reference)?
    } else {
        reference
    };
    let payment = Operation::Transfer {
        from: session.from,
        to: args.to,
        asset,
        units,
        reference: reference.into(),
    };
    match &args.batch {
        Some(batch) => pay_once(&session, batch, payment).await,
        None => session.run(vec![payment]).await,
    }
}

async fn pay_once(session: &Session<'_>, batch: &str, payment: Operation) -> Result<()> {
    let courier = &session.courier;
    loop {
        let (sender, earlier) =
            batch::standing(&courier.client, session.from, batch, payment.reference()).await?;
        if let Some(earlier) = earlier {
            if Spent::by(&earlier, &payment) != Spent::Paid {
                bail!(
                    "{}; nothing was sent",
                    batch::conflict(&payment, &earlier, &courier.assets)
                );
            }
            let remark = "It was already paid, and has not been paid again.";
            return courier
                .announce(&earlier, json!({ "already_paid": true }), remark)
                .await;
        }
        let body = session.body(sender.nonce, vec![payment.clone()]);
        let transaction = body.sign(&courier.client.chain_id(), &session.keys)?;
        session.check(&transaction).await?;
        let entry = courier.send(&transaction).await;
        match entry.spent_by.as_deref() {
            Some(other) if Spent::by(other, &payment) == Spent::Paid => {
                return courier
                    .announce(other, json!({ "already_paid": true }), "")
                    .await;
            }
            // Another run took this attempt, so these bytes can never pay.
            Some(_) => {}
            None => {
                let entry = courier.committed(entry)?;
                return courier
                    .announce(&entry, json!({ "already_paid": false }), "")
                    .await;
            }
        }
    }
}
