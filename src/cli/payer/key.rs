//! `quorate key`: makes a key file, or shows its address.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use crate::{
    cli::common::Output,
    crypto::{SealingKey, SealingSecret, SecretKey},
    files,
};

/// Make a key file, or show its address
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  quorate key new dave.key\n  quorate key show dave.key")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a key, in a file that only you can read; an existing file is never overwritten
    New {
        /// The file to create
        file: PathBuf,
        /// Make an X25519 key, which opens sealed texts and signs nothing
        #[arg(long)]
        sealing: bool,
    },
    /// Print a key's address, which is also its public key
    Show {
        /// An Ed25519 private key in PKCS#8 PEM, or a sealing key
        file: PathBuf,
    },
}

pub(crate) fn run(args: Args, out: &Output) -> Result<()> {
    let (key, file) = match args.action {
        Action::New {
            file,
            sealing: true,
        } => {
            let key = SealingSecret::generate()?;
            files::write_sealing_key(&file, &key)?;
            out.note(format_args!(
                "Wrote {}. Keep it secret, and keep a copy. 'quorate account publish-key' publishes its public half:",
                file.display()
            ));
            return print_sealing_key(key.public(), &file, out);
        }
        Action::New { file, .. } => {
            let key = SecretKey::generate()?;
            files::write_key(&file, &key)?;
            out.note(format_args!(
                "Wrote {}. Keep it secret, and keep a copy. Its address:",
                file.display()
            ));
            (key, file)
        }
        Action::Show { file } => match files::read_sealing_key(&file, SealingKey::from_pem) {
            Ok(key) => return print_sealing_key(key, &file, out),
            Err(_) => (files::read_key(&file)?, file),
        },
    };
    let address = key.public();
    out.print(
        json!({ "address": address, "file": file.to_string_lossy() }),
        address,
    )
}

fn print_sealing_key(key: SealingKey, file: &Path, out: &Output) -> Result<()> {
    out.print(
        json!({ "sealing_key": key, "file": file.to_string_lossy() }),
        key,
    )
}
