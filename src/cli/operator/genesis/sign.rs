//! `quorate genesis sign`: a founder agrees to a genesis file, if its own seat is as it asked.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::{read_card, summary};
use crate::{
    chain::{Genesis, MemberCard, Signed},
    cli::common::Output,
    crypto::PublicKey,
    files,
    node::home,
    storage,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The genesis file
    file: PathBuf,
    /// Your node's home
    #[arg(long, value_name = "DIR", env = "QUORATE_HOME")]
    home: PathBuf,
    /// Sign although the file lets other keys act as your admin, since those keys are yours
    #[arg(long)]
    allow_admin_keys: bool,
}

pub(super) fn run(args: &Args, out: &Output) -> Result<()> {
    let (path, dir) = (&args.file, &args.home);
    let _lock = files::lock_for_update(path);
    let (genesis, key) = (home::read_dialable_genesis(path)?, home::read_key(dir)?);
    let public = key.public();
    let Some(seat) = seat_of(&genesis, public) else {
        bail!(
            "the key of {} is not among the validators of {}; only founders sign",
            dir.display(),
            path.display()
        );
    };
    let copy = dir.join(home::GENESIS);
    // A draft may be replaced until the node has run on it.
    if dir.join(home::DATA).join(storage::CHAIN_DIR).exists()
        && let Ok(old) = files::read_genesis(&copy)
        && old.chain_id() != genesis.chain_id()
    {
        let (home, old) = (dir.display(), old.chain_id());
        bail!(
            "{home} has already run on chain {old:.12}; another network needs a new home from 'quorate init'"
        );
    }
    check_seat(&seat, args, out)?;
    if !args.allow_admin_keys {
        check_admin_keys(&genesis, &seat, out)?;
    }

    let mut file = genesis.file().clone();
    file.signatures.retain(|signed| signed.key != public);
    file.signatures.push(Signed {
        key: public,
        signature: key.sign(&genesis.endorsement())?,
    });
    let signed = Genesis::new(file)?;
    files::write_json(path, signed.file())?;
    if !files::is_same(path, &copy) {
        files::write_json(&copy, signed.file())?;
    }
    out.note(format_args!(
        "Signed as {}, and copied the file to {}.\n",
        seat.name,
        copy.display()
    ));
    summary::print(&signed, out)
}

fn seat_of(genesis: &Genesis, key: PublicKey) -> Option<MemberCard> {
    let mut cards = genesis.file().validators.iter();
    cards.find(|card| card.key == key).cloned()
}

/// The seat that this member asked for, and where that is written: on its card, or failing that in
/// the draft that its home holds.
fn own_seat(args: &Args, key: PublicKey) -> Result<Option<(MemberCard, PathBuf)>> {
    let (card, draft) = (args.home.join(home::CARD), args.home.join(home::GENESIS));
    if card.exists() {
        return Ok(Some((read_card(&card)?, card)));
    }
    let is_other = |draft: &Path| !files::is_same(draft, &args.file);
    let earlier = files::read_genesis(&draft)
        .ok()
        .filter(|_| is_other(&draft));
    Ok(earlier.and_then(|earlier| Some((seat_of(&earlier, key)?, draft))))
}

fn check_seat(seat: &MemberCard, args: &Args, out: &Output) -> Result<()> {
    let Some((own, source)) = own_seat(args, seat.key)? else {
        out.note(format_args!(
            "warning: {} has no {} to compare with; make sure that {} is your admin",
            args.home.display(),
            home::CARD,
            seat.admin
        ));
        return Ok(());
    };
    let (file, source) = (args.file.display(), source.display());
    let fields = [
        ("admin", seat.admin.to_string(), own.admin.to_string()),
        ("name", seat.name.to_string(), own.name.to_string()),
    ];
    for (field, theirs, ours) in fields {
        ensure!(
            theirs == ours,
            "{file} gives your node the {field} {theirs}, and {source} says {ours}; nothing was \
             signed. Have the file mended, or if you want that change, make it in {source} too"
        );
    }
    // The signature does not cover the address, and a wrong one costs nobody control.
    if seat.address != own.address {
        out.note(format_args!(
            "warning: {file} gives your node the address {:?}, and {source} says {:?}",
            seat.address, own.address
        ));
    }
    Ok(())
}

/// A file can keep an admin's address, and hand that account to other keys.
fn check_admin_keys(genesis: &Genesis, seat: &MemberCard, out: &Output) -> Result<()> {
    let mut accounts = genesis.file().accounts.iter();
    let account = accounts.find(|account| account.address == seat.admin);
    let Some((account, control)) = account.zip(account.and_then(summary::control)) else {
        return Ok(());
    };
    let keys = account.keys.iter().flatten();
    let others = keys.filter(|key| **key != seat.admin.0).count();
    let finding = format!(
        "the file makes your admin {} answer to {control}",
        seat.admin
    );
    ensure!(
        others < account.threshold.unwrap_or(1).into(),
        "{finding}, so others could vote for you; nothing was signed. Have the file mended, or if \
         those keys are yours, add --allow-admin-keys"
    );
    out.note(format_args!("warning: {finding}"));
    Ok(())
}
