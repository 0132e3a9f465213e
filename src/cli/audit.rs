//! `quorate audit`: replays a stored chain from genesis, and believes none of it.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use rayon::prelude::*;
use serde_json::json;

use super::Output;
use crate::{
    chain::{Head, Phase},
    crypto::Verifier,
    files,
    ledger::PROTOCOL_VERSION,
    node::home,
    storage::{Archive, Stored},
};

/// Signatures in one worker's batch: enough to get batching's whole gain.
const BATCH: usize = 256;

/// Replay a home or a backup from genesis, checking every certificate, signature and root
#[derive(clap::Args)]
#[command(
    after_help = "It only reads, so the node may be running. It cannot tell whether later blocks exist: \
compare the last block's hash with another member's.

Example:
  quorate audit --home north"
)]
pub(super) struct Args {
    /// A node's home, or a backup
    #[arg(long, value_name = "DIR", env = "QUORATE_HOME")]
    home: PathBuf,
    /// Your own copy of the genesis file [default: the one in the home]
    #[arg(long, value_name = "FILE")]
    genesis: Option<PathBuf>,
}

/// The head after `stored`, if all that is stored of it is right.
fn follow(head: &Head, stored: &Stored, verifier: &Verifier) -> Result<Head> {
    let Stored { block, certificate, outcomes } = stored;
    let subject = (Phase::Commit, head.height().next(), block.hash());
    certificate.check(&head.chain_id, &head.validators, verifier, subject)?;
    let executed = head.execute(block, verifier)??;
    ensure!(executed.outcomes == *outcomes, "its stored outcomes are not those that executing it gives");
    Ok(executed.head)
}

pub(super) fn run(args: Args, out: &Output) -> Result<()> {
    let genesis = match &args.genesis {
        Some(path) => files::read_genesis(path)?,
        None => home::read_genesis(&args.home)?,
    };
    let archive = Archive::open(&args.home.join(home::DATA))?;
    let verifier = Verifier::new(|claims, check| claims.par_chunks(BATCH).flat_map_iter(check).collect());
    let (mut head, mut transactions) = (genesis.head().clone(), 0);
    let progress = out.progress(archive.height().0, "blocks");
    while head.height() < archive.height() {
        let (height, version) = (head.height().next(), head.state.governance.protocol_version);
        ensure!(
            version <= PROTOCOL_VERSION,
            "block {height} is under protocol version {version}: upgrade quorate"
        );
        let stored = archive.block(height).map_err(anyhow::Error::from);
        match stored.and_then(|stored| follow(&head, &stored.ok_or(anyhow!("it is missing"))?, &verifier)) {
            Ok(next) => head = next,
            Err(cause) => {
                progress.finish_and_clear();
                let hint = if height.0 == 1 { ", or of another chain than the genesis file" } else { "" };
                let error = format!("block {height} is the first that is bad{hint}: {cause}");
                if out.is_json() {
                    out.print(json!({ "valid": false, "first_bad_block": height, "error": error }), "")?;
                }
                bail!(error);
            }
        }
        transactions += head.header.transaction_count;
        progress.inc(1);
    }
    progress.finish_and_clear();
    let (height, hash, state_root, epoch) =
        (head.height(), head.hash, head.header.state_root, head.validators.epoch);
    out.print(
        json!({
            "valid": true,
            "chain_id": head.chain_id,
            "height": height,
            "transactions": transactions,
            "epoch": epoch,
            "block_hash": hash,
            "state_root": state_root,
        }),
        format_args!(
            "Every certificate, signature and root holds.\nChain id      {}\nBlocks        {height}\n\
             Transactions  {transactions}\nEpochs        {}\nLast block    {hash}\nState root    {state_root}",
            head.chain_id,
            epoch + 1
        ),
    )
}
