//! `quorate block`: shows one block.

use anyhow::{Context, Result};
use serde_json::json;

use crate::{
    amounts::Assets,
    chain::{Checkpoint, Genesis, Height, Protocol},
    cli::common::{Connection, Output, assumption, freshness, output::merge},
    words,
};

/// Show a block, who certified it, and its transactions
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  quorate block\n  quorate block 12 --genesis genesis.json --json"
)]
pub(crate) struct Args {
    /// The block's height; the genesis is 0 [default: the latest]
    height: Option<Height>,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let client = args.connection.connect(out).await?;
    let block = client.block(args.height).await?.with_context(|| {
        let height = args.height.unwrap_or_default();
        format!("no node that answered has block {height}; 'quorate block' shows the latest")
    })?;
    if args.height.is_none() {
        freshness::warn_if_stale(&client, out);
    }
    let assets = Assets::fetch(&client).await?;
    let (header, certificate, verified) = (
        &block.header,
        &block.certificate,
        client.genesis().is_some(),
    );
    let checkpoint = Checkpoint {
        height: header.height,
        hash: block.hash,
    }
    .to_string();
    let protocol = client
        .genesis()
        .map_or(Protocol::default(), Genesis::protocol);
    let origin = match header.height.0 {
        0 => "Made from    the genesis file".into(),
        _ => format!(
            "Proposer     {}\nCertified by {}, in {} {} of epoch {}",
            header.proposer,
            words::list(&certificate.signers),
            protocol.terms().0,
            certificate.view,
            header.epoch
        ),
    };
    let mut lines = vec![
        format!(
            "Block        {checkpoint}{}",
            if verified { " (verified)" } else { "" }
        ),
        format!(
            "Time         {}, {}",
            words::time(header.time_ms),
            freshness::age(header.time_ms)
        ),
        origin,
        format!("State root   {}", header.state_root),
        format!(
            "Holds        {}\n",
            words::count(block.transactions.len(), "transaction")
        ),
    ];
    for entry in &block.transactions {
        lines.push(format!(
            "{} {}",
            entry.hash.unwrap_or_default(),
            words::status(entry)
        ));
        lines.extend(words::content(entry, &assets));
    }
    let (value, text) = assumption::add(
        client.genesis(),
        merge(
            json!(block),
            json!({ "checkpoint": checkpoint, "verified": verified }),
        ),
        lines.join("\n"),
    );
    out.print(value, text)
}
