//! `quorate account`: shows an account, opens one, or changes who controls it.

mod new_keys;
mod servicing;
mod show;

use std::path::PathBuf;

use anyhow::Result;
use new_keys::{NewKeys, warn_of_keys};

use crate::{
    cli::common::{Connection, Output, payee::Payee, signing::Signing},
    keys,
    ledger::{Address, Operation},
};

/// Show an account, open one, or change who controls it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate account show $(quorate key show alice.key)
  quorate account open $(quorate key show dave.key) --key alice.key
  quorate account set-keys KEY1 KEY2 KEY3 --threshold 2 --key dave.key")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show an account's balances, keys and holds, or that it does not exist
    #[command(after_help = "Example:\n  quorate account show $(quorate key show alice.key)")]
    Show {
        /// The account or its name; 'quorate key show FILE' prints a key's address
        address: Payee,
        #[command(flatten)]
        connection: Connection,
    },
    /// As a registrar, open accounts, so that they can be paid
    #[command(
        after_help = "Example:\n  quorate account open $(quorate key show dave.key) --key alice.key"
    )]
    Open {
        /// The address of each new account's key
        #[arg(required = true, value_name = "ADDRESS")]
        addresses: Vec<Address>,
        /// Let them open accounts too
        #[arg(long)]
        registrar: bool,
        #[command(flatten)]
        signing: Signing,
    },
    /// Hand an account to any m of n keys; its address stays, and keys not listed lose control
    #[command(
        after_help = "Example:\n  quorate account set-keys KEY1 KEY2 KEY3 --threshold 2 --key dave.key"
    )]
    SetKeys {
        #[command(flatten)]
        new: NewKeys,
        #[command(flatten)]
        signing: Signing,
    },
    #[command(flatten)]
    Servicing(servicing::Action),
    /// Publish the key to which others seal their texts for you
    #[command(after_help = "Example:
  quorate key new --sealing north-sealing.key
  quorate account publish-key north-sealing.key --key north.key")]
    PublishKey {
        /// An X25519 key in PEM, private or public; only the public half is sent
        file: PathBuf,
        #[command(flatten)]
        signing: Signing,
    },
    /// List the names and BICs of the directory
    Names {
        #[command(flatten)]
        connection: Connection,
    },
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    match args.action {
        Action::Show {
            address,
            connection,
        } => show::show(&address, &connection, out).await,
        Action::Open {
            addresses,
            registrar,
            signing,
        } => {
            let session = signing.start(out).await?;
            let open = |address| Operation::Open {
                by: session.from,
                address,
                registrar,
            };
            session.run(addresses.into_iter().map(open).collect()).await
        }
        Action::SetKeys { new, signing } => {
            let (keys, threshold) = new.check()?;
            let session = signing.start(out).await?;
            warn_of_keys(&session, &keys).await?;
            let account = session.from;
            session
                .run(vec![Operation::SetKeys {
                    account,
                    keys,
                    threshold,
                }])
                .await
        }
        Action::Servicing(action) => servicing::run(action, out).await,
        Action::PublishKey { file, signing } => {
            let key = keys::read_sealing_key(&file)?;
            let session = signing.start(out).await?;
            let account = session.from;
            session
                .run(vec![Operation::PublishKey { account, key }])
                .await
        }
        Action::Names { connection } => show::names(&connection, out).await,
    }
}
