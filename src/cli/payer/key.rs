//! `quorate key`: makes a key, or shows its address.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::{
    cli::common::Output,
    keys::{self, Public},
};

/// Make a key, in a file or a hardware module, or show its address
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate key new dave.key --encrypt
  quorate key new 'pkcs11:token=bank;object=treasury?module-path=/usr/lib/softhsm/libsofthsm2.so'
  quorate key show dave.key

A secret comes from QUORATE_PASSPHRASE or QUORATE_PIN, from the file that the same name with _FILE gives, \
or from a prompt.")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a key, in a file that only you can read or in a module; nothing is ever overwritten
    New {
        /// The file to create, or a PKCS#11 URI
        #[arg(value_name = "FILE|URI")]
        file: PathBuf,
        /// Encrypt the file with a passphrase
        #[arg(long)]
        encrypt: bool,
        /// Make an X25519 key, which opens sealed texts and signs nothing
        #[arg(long)]
        sealing: bool,
    },
    /// Print a key's address, which is also its public key
    Show {
        /// A private or public key in PEM, or a PKCS#11 URI
        #[arg(value_name = "FILE|URI")]
        file: PathBuf,
    },
}

pub(crate) fn run(args: Args, out: &Output) -> Result<()> {
    let (key, file) = match args.action {
        Action::New {
            file,
            encrypt,
            sealing: true,
        } => {
            let key = keys::create_sealing(&file, encrypt)?;
            out.note(format_args!(
                "Wrote {}. Keep it secret, and keep a copy. 'quorate account publish-key' publishes its public half:",
                file.display()
            ));
            (Public::Sealing(key), file)
        }
        Action::New { file, encrypt, .. } => {
            let key = keys::create(&file, encrypt)?;
            match keys::uri_in(&file)? {
                Some(_) => out.note(
                    "Made the key in the module, from which it cannot be read out. Its address:",
                ),
                None => out.note(format_args!(
                    "Wrote {}. Keep it secret, and keep a copy. Its address:",
                    file.display()
                )),
            }
            (Public::Signing(key), file)
        }
        Action::Show { file } => (keys::public_half(&file)?, file),
    };
    let file = file.to_string_lossy();
    match key {
        Public::Signing(address) => out.print(json!({ "address": address, "file": file }), address),
        Public::Sealing(key) => out.print(json!({ "sealing_key": key, "file": file }), key),
    }
}
