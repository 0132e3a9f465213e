//! `quorate mint`: an issuer creates money.

use anyhow::Result;

use crate::{
    cli::common::{
        Output,
        money::{Money, Reference},
        payee::Payee,
        signing::Signing,
    },
    ledger::Operation,
};

/// Create more of an asset that you issue
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  quorate mint --key treasury.key --to qr1... --amount 5000 --asset USD"
)]
pub(crate) struct Args {
    /// The account that receives it [default: the issuer's own]
    #[arg(long, value_name = "ADDRESS")]
    to: Option<Payee>,
    #[command(flatten)]
    money: Money,
    #[command(flatten)]
    reference: Reference,
    #[command(flatten)]
    signing: Signing,
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let session = args.signing.start(out).await?;
    let (asset, units) = args.money.read(&session.submission.assets)?;
    let (by, reference) = (session.from, args.reference.text());
    let to = session
        .resolve(&args.to.unwrap_or(Payee::Address(by)))
        .await?;
    session
        .run(vec![Operation::Mint {
            by,
            to,
            asset,
            units,
            reference,
        }])
        .await
}
