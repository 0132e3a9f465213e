//! `quorate restore`: puts a backup's chain into a home, which then cannot sign anything twice.

use std::{
    fs, io,
    os::unix::fs::{MetadataExt, lchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{cli::common::Output, files, keys, node::home, storage};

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

/// The user and group that run the node, if root is restoring for another.
fn other_owner(dir: &Path) -> Option<(u32, u32)> {
    if !rustix::process::geteuid().is_root() {
        return None;
    }
    // The root of a new volume is root's, whoever owns what is in it.
    let paths = [dir.into(), dir.join(home::KEY), dir.join(home::DATA)];
    let found = paths.into_iter().filter_map(|path| path.metadata().ok());
    found
        .map(|metadata| (metadata.uid(), metadata.gid()))
        .find(|(user, _)| *user != 0)
}

/// For a folder that this process has made, and that nobody else can enter.
fn give_all(folder: &Path, (user, group): (u32, u32)) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            give_all(&entry.path(), (user, group))?;
        }
        lchown(entry.path(), Some(user), Some(group))?;
    }
    Ok(())
}

pub(crate) fn run(Args { home: dir, from }: Args, out: &Output) -> Result<()> {
    ensure!(
        from.join(home::GENESIS).exists() && from.join(home::DATA).exists(),
        "{} is not a whole backup; give the folder that 'quorate backup --to' wrote",
        from.display()
    );
    let genesis = home::read_genesis(&from)?;
    let has_config = dir.join(home::CONFIG).exists();
    let config = if has_config { &dir } else { &from }.join(home::CONFIG);
    let key = home::key_place(&dir, &config)?;
    ensure!(
        key.exists() || keys::uri_in(&key)?.is_some(),
        "{} has no {}, and a backup holds none; put your copy of the node's key there first",
        dir.display(),
        key.file_name().unwrap_or_default().display()
    );
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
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
    let (data, owner) = (dir.join(home::DATA), other_owner(&dir));
    let unwritable = || format!("cannot write to {}", data.display());
    fs::create_dir_all(&data).with_context(unwritable)?;
    let staged = tempfile::Builder::new()
        .prefix("restoring-")
        .tempdir_in(&data)
        .with_context(unwritable)?;
    let height = storage::backup(&from.join(home::DATA), staged.path())?;
    if let Some(owner) = owner {
        give_all(staged.path(), owner).with_context(unwritable)?;
    }
    let replaced = storage::restore(staged.path(), &data)?;
    let mut written = replaced.written.to_vec();
    written.push(data.clone());
    for name in [home::GENESIS, home::CONFIG]
        .into_iter()
        .filter(|name| !dir.join(name).exists())
    {
        files::write_atomic(
            &dir.join(name),
            files::read_text(&from.join(name), files::LARGE)?,
        )?;
        written.push(dir.join(name));
    }
    if let Some((user, group)) = owner {
        for path in written.iter().filter(|path| path.exists()) {
            lchown(path, Some(user), Some(group))
                .with_context(|| format!("cannot give {} to user {user}", path.display()))?;
        }
    }

    if replaced.height > height {
        out.note(format_args!(
            "This node had committed block {}, and the backup ends at {height}. The blocks between \
             must come from its peers.",
            replaced.height
        ));
    }
    if let Some(replaced) = &replaced.chain {
        out.note(format_args!(
            "The old chain is now {}; delete it once the node runs.",
            replaced.display()
        ));
    }
    let replaced = replaced.chain.as_deref().map(Path::to_string_lossy);
    out.print(
        json!({ "home": dir.to_string_lossy(), "height": height, "replaced": replaced }),
        format_args!(
            "Restored up to block {height}. 'quorate run' now syncs the rest, and votes again once a quorum of \
             the other validators has answered. If they are being restored too, follow \"Restoring the whole \
             network\" in docs/runbooks.md."
        ),
    )
}
