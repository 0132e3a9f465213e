//! `quorate backup`: copies a home, all but its key and its vote journal.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{cli::common::Output, files, node::home, storage};

/// Copy a node's chain and settings, while it runs or not; its key and its votes are left out
#[derive(clap::Args)]
#[command(after_help = "Example:
  quorate backup --home north --to backups/monday
  quorate audit --home backups/monday")]
pub(crate) struct Args {
    /// The node's home
    #[arg(long, value_name = "DIR", env = "QUORATE_HOME")]
    home: PathBuf,
    /// A folder that is missing or empty
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
}

pub(crate) fn run(Args { home: dir, to }: Args, out: &Output) -> Result<()> {
    let (genesis, data) = (home::read_genesis(&dir)?, home::existing_data(&dir)?);
    let settings = files::read_text(&dir.join(home::CONFIG), files::SMALL)?;
    let unusable = || format!("cannot use the folder {}", to.display());
    fs::create_dir_all(&to).with_context(unusable)?;
    let _lock = home::lock(&to, "choose another --to")?;
    ensure!(
        storage::is_empty(&to),
        "{} is not empty, and a backup never overwrites anything; choose another --to",
        to.display()
    );
    let height = storage::backup(&data, &to.join(home::DATA)).inspect_err(|_| {
        // Half a copy is of no use, and may be what filled the disk.
        let _ = fs::remove_dir_all(to.join(home::DATA));
    })?;
    files::write_atomic(&to.join(home::CONFIG), settings)?;
    // Last, because `restore` takes it as the sign of a whole backup.
    files::write_json(&to.join(home::GENESIS), genesis.file())?;
    out.print(
        json!({ "to": to.to_string_lossy(), "chain_id": genesis.chain_id(), "height": height }),
        format_args!(
            "Backed up to {}, up to block {height}. Keep node.key safe apart from it.",
            to.display()
        ),
    )
}
