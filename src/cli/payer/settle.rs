//! `quorate settle`: settles by hand what the nodes would settle by themselves.

use anyhow::Result;
use serde_json::json;

use crate::{
    amounts::Assets,
    api::SettlementReply,
    cli::common::{Output, freshness::warn_if_stale, output::merge, signing::Signing},
    ledger::Operation,
    words,
};

/// Settle the queued payments that cover each other; the nodes do this by themselves
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate settle --dry-run
  quorate settle --key alice.key

Any account may settle, since the ledger checks the order of each queue and every balance.")]
pub(crate) struct Args {
    /// Show what could settle, and send nothing; it needs no key
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    signing: Signing,
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    if args.dry_run {
        let client = args.signing.connection.connect(out).await?;
        let reply = client.settlement(None).await?;
        warn_if_stale(&client, out);
        return show(&reply, &Assets::fetch(&client).await?, out);
    }
    let session = args.signing.start(out).await?;
    let submission = &session.submission;
    let reply = submission.client.settlement(None).await?;
    if reply.payments.is_empty() && reply.lapsed.is_empty() {
        warn_if_stale(&submission.client, out);
        return show(&reply, &submission.assets, out);
    }
    let more = json!({ "sent": true, "payments": reply.payments, "lapsed": reply.lapsed });
    let settle = Operation::Settle {
        by: session.from,
        payments: reply.payments,
        lapsed: reply.lapsed,
    };
    match session.commit(vec![settle]).await? {
        Some(entry) => submission.announce(&entry, more, "").await,
        None => Ok(()),
    }
}

fn show(reply: &SettlementReply, assets: &Assets, out: &Output) -> Result<()> {
    let mut lines = vec![format!(
        "At block {} the node has {} waiting, of which {} can settle and {} have lapsed.",
        reply.height,
        words::count(reply.waiting, "payment"),
        reply.payments.len(),
        reply.lapsed.len()
    )];
    let payments = reply.payments.iter();
    lines.extend(payments.map(|payment| format!("  {}", words::settled(payment, assets))));
    for gridlock in &reply.too_large {
        lines.push(format!(
            "{} payments in {} could settle only together, which is more than one settlement holds.",
            gridlock.payments, gridlock.asset
        ));
    }
    lines.push("Nothing was sent.".into());
    out.print(
        merge(json!(reply), json!({ "sent": false })),
        lines.join("\n"),
    )
}
