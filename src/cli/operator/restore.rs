//! `quorate restore`: puts a backup's chain into a home, which then cannot sign anything twice.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{
    cli::common::Output,
    files,
    node::home,
    storage::{self, CHAIN_DIR},
};

/// Put a backup's chain into a stopped node's home; it votes again only once that is safe
#[derive(clap::Args)]
#[command(
    after_help = "The home needs only node.key: a missing config.toml or genesis.json comes from the backup.

Example:
  quorate restore --home north --from backups/monday"
)]
pub(crate) struct Args {
    /// The node's home
    #[arg(long, value_name = "DIR", env = "QUORATE_HOME")]
    home: PathBuf,
    /// A folder that 'quorate backup' wrote, on this node or another
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
}

/// Moves the staged chain into place, and returns where the old one went.
fn swap(staged: &Path, data: &Path) -> io::Result<Option<PathBuf>> {
    let chain = data.join(CHAIN_DIR);
    let aside = data.join(format!(
        "{CHAIN_DIR}.replaced-{}",
        jiff::Timestamp::now().as_millisecond()
    ));
    let aside = chain
        .exists()
        .then(|| fs::rename(&chain, &aside).map(|()| aside))
        .transpose()?;
    // A node that never ran has no chain to back up.
    if staged.join(CHAIN_DIR).exists() {
        fs::rename(staged.join(CHAIN_DIR), chain)?;
    }
    File::open(data)?.sync_all()?;
    Ok(aside)
}

pub(crate) fn run(Args { home: dir, from }: Args, out: &Output) -> Result<()> {
    ensure!(
        from.join(home::GENESIS).exists() && from.join(home::DATA).exists(),
        "{} is not a whole backup; give the folder that 'quorate backup --to' wrote",
        from.display()
    );
    let genesis = home::read_genesis(&from)?;
    ensure!(
        dir.join(home::KEY).exists(),
        "{} has no node.key, and a backup holds none; put your copy of the node's key there first",
        dir.display()
    );
    ensure!(
        dir.canonicalize()? != from.canonicalize()?,
        "--from must be a backup, and not the home itself"
    );
    let _lock = home::lock(&dir, "stop that node first")?;
    if dir.join(home::GENESIS).exists() {
        let (ours, theirs) = (home::read_genesis(&dir)?.chain_id(), genesis.chain_id());
        ensure!(
            ours == theirs,
            "the backup is of chain {theirs:.12}, and {} of {ours:.12}",
            dir.display()
        );
    }

    // Staged inside the data folder, which may be a disk of its own. A bad backup thus changes
    // nothing.
    let data = dir.join(home::DATA);
    let unwritable = || format!("cannot write to {}", data.display());
    fs::create_dir_all(&data).with_context(unwritable)?;
    let staged = tempfile::Builder::new()
        .prefix("restoring-")
        .tempdir_in(&data)
        .with_context(unwritable)?;
    let height = storage::backup(&from.join(home::DATA), staged.path())?;
    // Nothing shows whether a journal found here is the latest, so none is trusted.
    storage::discard_journal(&data)?;
    let replaced = swap(staged.path(), &data).with_context(unwritable)?;
    for name in [home::GENESIS, home::CONFIG]
        .into_iter()
        .filter(|name| !dir.join(name).exists())
    {
        files::write_atomic(
            &dir.join(name),
            files::read_text(&from.join(name), files::LARGE)?,
        )?;
    }

    if let Some(replaced) = &replaced {
        out.note(format_args!(
            "The old chain is now {}; delete it once the node runs.",
            replaced.display()
        ));
    }
    let replaced = replaced.as_deref().map(Path::to_string_lossy);
    out.print(
        json!({ "home": dir.to_string_lossy(), "height": height, "replaced": replaced }),
        format_args!(
            "Restored up to block {height}. 'quorate run' now syncs the rest, and votes again once a quorum of \
             the other validators has answered. Where they can make none, see --vote-without-journal."
        ),
    )
}
