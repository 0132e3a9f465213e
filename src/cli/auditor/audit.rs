//! `quorate audit`: replays a stored chain from genesis, and believes none of it.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::json;

use crate::{
    chain::{Head, Height},
    cli::common::Output,
    cli::common::assumption,
    cores,
    crypto::Verifier,
    files,
    node::home,
    storage::{Archive, StorageError, Stored},
};

/// Replay a home or a backup from genesis, checking every certificate, signature, root and
/// checksum
#[derive(clap::Args)]
#[command(
    after_help = "It only reads, so the node may be running. It fails if blocks that this node had \
committed are gone, but cannot tell whether the others have more: compare the last block's hash with another member's.

Example:
  quorate audit --home north"
)]
pub(crate) struct Args {
    /// A node's home, or a backup
    #[arg(long, value_name = "DIR", env = "QUORATE_HOME")]
    home: PathBuf,
    /// Your own copy of the genesis file [default: the one in the home]
    #[arg(long, value_name = "FILE")]
    genesis: Option<PathBuf>,
}

/// The head after `stored`, if all that is stored of it is right.
fn follow(head: &Head, stored: &Stored, verifier: &Verifier) -> Result<Head> {
    let Stored {
        block,
        certificate,
        outcomes,
    } = stored;
    head.check_certificate(block.hash(), certificate, verifier)?;
    let executed = head.execute(block, verifier)??;
    ensure!(
        executed.outcomes == *outcomes,
        "its stored outcomes are not those that executing it gives"
    );
    Ok(executed.head)
}

/// Fails. `first_bad_block` is `None` for damage that is in no block.
fn reject(out: &Output, first_bad_block: Option<Height>, error: String) -> Result<()> {
    if out.is_json() {
        let verdict = json!({ "valid": false, "first_bad_block": first_bad_block, "error": error });
        out.print(verdict, "")?;
    }
    bail!(error)
}

pub(crate) fn run(args: Args, out: &Output) -> Result<()> {
    let genesis = match &args.genesis {
        Some(path) => files::read_genesis(path)?,
        None => home::read_genesis(&args.home)?,
    };
    let archive = match Archive::open(&home::existing_data(&args.home)?) {
        Err(damage @ StorageError::Damaged(_)) => return reject(out, None, damage.to_string()),
        opened => opened?,
    };
    let verifier = Verifier::new(cores::workers());
    let (mut head, mut transactions) = (genesis.head().clone(), 0);
    let progress = out.progress(archive.height().0, "blocks");
    while head.height() < archive.height() {
        let height = head.height().next();
        if let Some(version) = head.needs_upgrade() {
            bail!("block {height} is under protocol version {version}: upgrade quorate");
        }
        let stored = archive.block(height).map_err(anyhow::Error::from);
        match stored
            .and_then(|stored| follow(&head, &stored.ok_or(anyhow!("it is missing"))?, &verifier))
        {
            Ok(next) => head = next,
            Err(cause) => {
                progress.finish_and_clear();
                let hint = if height.0 == 1 {
                    ", or of another chain than the genesis file"
                } else {
                    ""
                };
                let error = format!("block {height} is the first that is bad{hint}: {cause}");
                return reject(out, Some(height), error);
            }
        }
        transactions += head.header.transaction_count;
        progress.inc(1);
    }
    progress.finish_and_clear();
    if let Err(error) = archive.check_end() {
        return reject(out, Some(head.height().next()), error.to_string());
    }
    if let Err(error) = archive.check_files() {
        return reject(out, None, error.to_string());
    }
    let (height, hash, state_root, epoch) = (
        head.height(),
        head.hash,
        head.header.state_root,
        head.validators.epoch,
    );
    let (value, text) = assumption::add(
        Some(&genesis),
        json!({
            "valid": true,
            "chain_id": head.chain_id,
            "height": height,
            "transactions": transactions,
            "epoch": epoch,
            "block_hash": hash,
            "state_root": state_root,
        }),
        format!(
            "Every certificate, signature and root holds.\nChain id      {}\nBlocks        {height}\n\
             Transactions  {transactions}\nEpochs        {}\nLast block    {hash}\nState root    {state_root}",
            head.chain_id,
            epoch + 1
        ),
    );
    out.print(value, text)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{
        chain::tests::TestChain,
        ledger::{
            Change,
            tests::{name, pay},
        },
    };

    /// These are forgeries with good checksums, which a test cannot easily put on a disk.
    #[test]
    fn each_part_of_a_stored_block_is_checked() {
        let mut chain = TestChain::new(5);
        chain.enact(Change::RemoveValidator { name: name("v4") });
        chain.run("alice", vec![pay("alice", "bob", "USD", 1)]);
        let (parent, last) = (&chain.blocks[0].head, &chain.blocks[1]);
        let verdict = |signers: [&str; 3], forge: fn(&mut Stored)| {
            let (block, outcomes) = (last.block.clone(), last.outcomes.clone());
            let certificate = chain.certificate(&block.header, []);
            let mut stored = Stored {
                block,
                certificate,
                outcomes,
            };
            forge(&mut stored);
            stored.certificate = chain.certificate(&stored.block.header, signers);
            follow(parent, &stored, &Verifier::default())
                .map(|head| head.hash)
                .map_err(|error| error.to_string())
        };
        let quorum = ["v0", "v1", "v2"];
        assert_eq!(verdict(quorum, |_| ()), Ok(last.head.hash));
        assert!(
            verdict(["v0", "v1", "v4"], |_| ())
                .unwrap_err()
                .contains("not a validator")
        );

        // Not even a quorum can vouch for these.
        let refuses = |cause: &str, forge| {
            let error = verdict(quorum, forge).unwrap_err();
            assert!(error.contains(cause), "{error}");
        };
        refuses("stored outcomes", |stored| {
            stored.outcomes[0].movements.clear()
        });
        refuses("other results", |stored| {
            Arc::make_mut(&mut stored.block).header.state_root.0[0] ^= 1
        });
        refuses("bad_signature", |stored| {
            let block = Arc::make_mut(&mut stored.block);
            let mut bytes = block.transactions[0].to_vec();
            *bytes.iter_mut().nth_back(20).unwrap() ^= 1;
            block.transactions[0] = bytes.into();
            block.header.body_hash = crate::chain::Block::body_hash(&block.transactions);
        });
    }
}
