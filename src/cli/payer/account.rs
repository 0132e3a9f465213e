//! `quorate account`: shows an account, opens one, or changes its keys.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;

use crate::{
    amounts::Assets,
    cli::common::{
        Connection, Exit, Output,
        freshness::AsOf,
        output::{merge, table},
        signing::Signing,
    },
    crypto::PublicKey,
    ledger::{Account, Address, Operation, check_keys},
    payments::key_warnings,
    words,
};

/// Show an account, open one, or change its keys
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
        /// The account; 'quorate key show FILE' prints a key's address
        address: Address,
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
        /// Each public key, as 'quorate key show' prints it
        #[arg(required = true, value_name = "PUBLIC_KEY")]
        keys: Vec<PublicKey>,
        /// How many of them must sign; required if there are several
        #[arg(long, value_name = "M")]
        threshold: Option<u8>,
        #[command(flatten)]
        signing: Signing,
    },
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    match args.action {
        Action::Show {
            address,
            connection,
        } => show(address, &connection, out).await,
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
        Action::SetKeys {
            mut keys,
            threshold,
            signing,
        } => {
            let threshold = threshold.or((keys.len() == 1).then_some(1));
            let threshold =
                threshold.ok_or_else(|| Exit::usage("say how many must sign: --threshold M"))?;
            keys.sort();
            if let Some(pair) = keys.windows(2).find(|pair| pair[0] == pair[1]) {
                return Err(Exit::usage(format_args!(
                    "the key {} is listed twice",
                    pair[0]
                )));
            }
            check_keys(&keys, threshold).map_err(Exit::usage)?;
            let session = signing.start(out).await?;
            // A file shows these among its notes.
            if !session.is_unsigned() {
                for warning in key_warnings(&session.submission.client, &keys).await? {
                    out.note(format_args!("warning: {warning}"));
                }
            }
            session
                .run(vec![Operation::SetKeys {
                    account: session.from,
                    keys,
                    threshold,
                }])
                .await
        }
    }
}

async fn show(address: Address, connection: &Connection, out: &Output) -> Result<()> {
    let client = connection.connect(out).await?;
    let mut reply = client.account(address).await?;
    let time_ms = reply
        .proof
        .take()
        .map_or(0, |proof| proof.block.header.time_ms);
    let as_of = AsOf::new(&client, reply.height, time_ms, out);
    let assets = Assets::fetch(&client).await?;
    let at = format!("at {}", as_of.words());
    let text = match &reply.account {
        Some(account) => format!(
            "Account {address} {at}\n{}",
            describe(address, account, &assets)
        ),
        None => format!(
            "{address} has no account {at}.\nA registrar opens it with 'quorate account open'."
        ),
    };
    let amounts: BTreeMap<_, _> = reply
        .balances
        .iter()
        .map(|(asset, units)| (*asset, assets.amount(*asset, *units)))
        .collect();
    out.print(
        merge(
            json!(reply),
            merge(as_of.json(), json!({ "amounts": amounts })),
        ),
        text,
    )
}

fn describe(address: Address, account: &Account, assets: &Assets) -> String {
    let mut parts = Vec::new();
    if account.frozen {
        parts.push("It is frozen: it can receive, and nothing can leave it.".into());
    }
    if account.registrar {
        parts.push("It is a registrar: it may open accounts.".into());
    }
    if account.keys != [address.0] {
        parts.push(format!(
            "It answers to any {} of these keys:",
            account.threshold
        ));
        parts.extend(account.keys.iter().map(|key| format!("  {key}")));
    }
    parts.push(format!(
        "It has had {}.\n",
        words::count(account.movements as usize, "movement")
    ));
    let balances = account
        .balances
        .iter()
        .map(|b| [b.asset.to_string(), assets.amount(b.asset, b.units)]);
    parts.push(match account.balances.len() {
        0 => "It holds nothing.".into(),
        _ => table(["asset", ">spendable"], balances),
    });
    if !account.holds.is_empty() {
        let holds = account.holds.iter().map(|hold| {
            let money = assets.money(hold.asset, hold.units);
            [
                hold.id.to_string(),
                money,
                hold.payee.to_string(),
                words::time(hold.deadline_ms),
            ]
        });
        parts.push(format!(
            "\n{}",
            table([">hold", ">reserved", "for", "until"], holds)
        ));
    }
    parts.join("\n")
}
