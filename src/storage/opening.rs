//! Looks a chain over before it is opened for writing, and decides how the node goes on with it.
//!
//! | what is found | the node runs on | and |
//! | --- | --- | --- |
//! | the last blocks are gone | what is left | fetches them |
//! | damage that leaves its head and state readable | the damaged chain | makes a sound copy |
//! | any other damage | a new chain | salvages the old one's blocks, and fetches the rest |
//!
//! Each is safe because the journal stays: by R2 the node signs nothing below the journal's height,
//! and at that height only what agrees with what it signed there before.

use std::path::Path;

use tracing::{error, warn};

use super::{
    CHAIN_DIR, FEW_FILES, Limits, Result,
    appender::{Appender, check_chain_id},
    database::{Checks, Database},
    error::or_damage,
    folders::{self, COPY_DIR, SALVAGE_DIR},
    health::{Loss, Note, brief},
};
use crate::chain::{Evidence, Genesis, Height};

/// A chain to run on.
pub(super) struct Usable {
    pub appender: Appender,
    pub evidence: Vec<Evidence>,
    /// The highest block that the node is known to have committed.
    pub committed: Height,
}

pub(super) fn open(
    data: &Path,
    genesis: &Genesis,
    limits: Limits,
    mut committed: Height,
) -> Result<Usable> {
    folders::adopt_copy(data)?;
    let path = data.join(CHAIN_DIR);
    let (note, mut loss_cause) = match Note::read(&path) {
        Some(note) => {
            if note.is_usable {
                keep_bad_log(data, committed)?;
            }
            (Some(note), None)
        }
        None => {
            folders::remove_folder(&data.join(COPY_DIR))?;
            examine(data, genesis, committed)?
        }
    };
    let opened = match note {
        Some(note) if !note.is_usable => Err(note.cause),
        note => {
            let known = note.map(|note| note.cause);
            or_damage(Appender::open(&path, genesis, limits, known.clone()))?
                .map_err(|cause| known.unwrap_or_else(|| brief(&path, &cause)))
        }
    };
    let appender = match opened {
        Ok(appender) => appender,
        Err(cause) => {
            error!("the stored chain is damaged past use, and is being built again: {cause}");
            let is_usable = false;
            Note { is_usable, cause }.write(&path)?;
            folders::set_aside(data, committed)?;
            Appender::open(&path, genesis, limits, None)?
        }
    };

    // Peers send their evidence again on each new link, which makes up for any that is damaged.
    let (chain, mut evidence) = (&appender.chain, Vec::new());
    let _ = or_damage(chain.read(|database| database.read_evidence(&mut evidence)))?;
    let salvage = data.join(SALVAGE_DIR);
    if salvage.exists() {
        loss_cause = Note::read(&salvage).map(|note| note.cause);
        committed = committed.max(salvage_evidence(&salvage, &appender, &mut evidence)?);
    }
    let height = appender.head.height();
    if height < committed || salvage.exists() {
        let loss = Loss {
            committed,
            cause: loss_cause,
        };
        error!(
            "{}; the node gets them again, and signs nothing below its journal's height",
            loss.describe(height)
        );
        chain.health.set_loss(Some(loss));
    } else if let Some(damage) = chain.health.damage(height) {
        error!("the stored chain is damaged: {}", damage.cause);
    }
    Ok(Usable {
        appender,
        evidence,
        committed: committed.max(height),
    })
}

/// A node may stop between noting a bad log and replacing the chain. Opening deletes that log.
fn keep_bad_log(data: &Path, committed: Height) -> Result<()> {
    let path = data.join(CHAIN_DIR);
    let open = |checks| or_damage(Database::open_to_read(&path, Some(FEW_FILES), checks).map(drop));
    // Only the log tells these two apart.
    if let Err(cause) = open(Checks::Strict)?
        && open(Checks::Usual)?.is_ok()
    {
        folders::keep_files(data, &brief(&path, &format!("its log: {cause}")), committed)?;
    }
    Ok(())
}

/// Keeps the evidence of whatever is wrong. Returns a note if the chain needs a copy, and otherwise
/// what has cut it short, if that is known.
fn examine(
    data: &Path,
    genesis: &Genesis,
    committed: Height,
) -> Result<(Option<Note>, Option<String>)> {
    let path = data.join(CHAIN_DIR);
    // Its last block, and the one that its state is of.
    let probe = |checks| -> Result<(Height, Height)> {
        let database = Database::open_to_read(&path, Some(FEW_FILES), checks)?;
        check_chain_id(&database, &path, genesis.chain_id())?;
        let written_back = database.written_back()?.unwrap_or_default();
        Ok((database.unbroken_height()?, written_back))
    };
    let strict = match folders::holds_data(&path) {
        true => or_damage(probe(Checks::Strict))?,
        false => Ok((Height(0), Height(0))),
    };
    let (fault, heights) = match strict {
        Ok((height, written_back)) if height >= committed.max(written_back) => {
            return Ok((None, None));
        }
        Ok(heights) => (None, Some(heights)),
        Err(cause) => {
            let heights = or_damage(probe(Checks::Usual))?.ok();
            let what = if heights.is_some() { "its log: " } else { "" };
            (Some(brief(&path, &format!("{what}{cause}"))), heights)
        }
    };
    let cause = match (&fault, heights) {
        (Some(fault), _) => fault.clone(),
        (None, heights) => {
            let (height, written_back) = heights.unwrap_or_default();
            super::committed::describe_loss(height, committed.max(written_back))
        }
    };
    // A start in the middle of fetching lost blocks finds nothing new.
    let is_known = data.join(SALVAGE_DIR).exists() || folders::is_kept_for(data, committed);
    if fault.is_some() || !is_known {
        let folder = folders::keep_files(data, &cause, committed)?;
        let folder = folder.display();
        warn!("the stored chain is damaged: {cause}; its files are kept in {folder}");
    }
    // With a database's list of files lost, an opening would make a new one over them.
    let has_lost_list = folders::holds_data(&path) && !path.join("CURRENT").exists();
    match heights {
        Some((height, written_back)) if height >= written_back && !has_lost_list => {
            Ok((None, fault))
        }
        _ => {
            let note = Note {
                is_usable: !has_lost_list,
                cause,
            };
            note.write(&path).map(|()| (Some(note), None))
        }
    }
}

/// Carries the evidence of double votes over from a chain that was set aside, and returns that
/// chain's height as far as it can be read.
fn salvage_evidence(
    salvage: &Path,
    appender: &Appender,
    evidence: &mut Vec<Evidence>,
) -> Result<Height> {
    let opened = Database::open_to_read(salvage, Some(FEW_FILES), Checks::Lenient);
    let Ok(database) = or_damage(opened)? else {
        return Ok(Height(0));
    };
    let mut found = Vec::new();
    let _ = or_damage(database.read_evidence(&mut found))?;
    for piece in found {
        if !evidence.contains(&piece) {
            appender.keep_evidence(&piece)?;
            evidence.push(piece);
        }
    }
    Ok(or_damage(database.height())?.unwrap_or_default())
}
