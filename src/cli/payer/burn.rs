//! `quorate burn`: an issuer destroys money of its own.

use anyhow::Result;

use crate::{
    cli::common::{
        Output,
        money::{Money, Reference},
        signing::Signing,
    },
    ledger::Operation,
};

/// Destroy some of an asset that you issue, from your own balance
#[derive(clap::Args)]
#[command(after_help = "Example:\n  quorate burn --key treasury.key --amount 5000 --asset USD")]
pub(crate) struct Args {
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
    let reference = args.reference.text();
    session
        .run(vec![Operation::Burn {
            by: session.from,
            asset,
            units,
            reference,
        }])
        .await
}
