//! The changes that `quorate gov propose` offers.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};

use crate::{
    chain::MemberCard,
    cli::common::Exit,
    client::Client,
    crypto::PublicKey,
    files,
    ledger::{Address, Alias, AssetCode, Change, Name},
};

#[derive(clap::Subcommand)]
pub(super) enum Proposed {
    /// Admit a validator, which counts once its node has caught up
    AddValidator {
        /// The member card that its 'quorate init' wrote
        card: PathBuf,
    },
    /// Remove a validator, or a newcomer that has not joined
    RemoveValidator {
        /// The member's name
        name: Name,
    },
    /// Move a member's seat to a new node key, once that node has caught up
    ReplaceKey {
        /// The card that 'quorate init' wrote for the new node, under the member's name
        card: PathBuf,
    },
    /// Let another account speak for a member
    ReplaceAdmin {
        /// The member's name
        name: Name,
        /// The new admin account
        admin: Address,
    },
    /// Admit a node that verifies and serves the chain, with no vote
    AddObserver {
        /// A name for it
        name: Name,
        /// Its node's public key, from 'quorate key show HOME/node.key'
        node_key: PublicKey,
    },
    /// Remove an observer
    RemoveObserver {
        /// Its name
        name: Name,
    },
    /// Register an asset, with no supply until its issuer mints
    RegisterAsset {
        /// 1 to 12 of A-Z and 0-9
        code: AssetCode,
        /// How many decimals its amounts have, for ever
        #[arg(long, value_name = "N")]
        decimals: u8,
        /// The account that mints and burns it
        #[arg(long, value_name = "ADDRESS")]
        issuer: Address,
    },
    /// Stop anything from leaving an account
    Freeze {
        /// The account
        account: Address,
    },
    /// Undo a freeze
    Unfreeze {
        /// The account
        account: Address,
    },
    /// List an account in the directory, so that it can be paid by that name
    Name {
        /// A BIC, or up to 32 letters, digits, '-', '_' and '.'; case does not matter
        name: Alias,
        /// The account
        address: Address,
    },
    /// Take a name out of the directory
    Unname {
        /// The name
        name: Alias,
    },
    /// Stop a registrar, and every account opened under it, from opening accounts
    RevokeRegistrar {
        /// The registrar at the top of the line, which 'quorate account show' names
        registrar: Address,
    },
    /// Undo that
    RestoreRegistrar {
        /// The registrar at the top of the line, which 'quorate account show' names
        registrar: Address,
    },
    /// Freeze a registrar and every account opened under it, but for admins
    FreezeLine {
        /// The registrar at the top of the line, which 'quorate account show' names
        registrar: Address,
    },
    /// Undo the freeze of a line
    UnfreezeLine {
        /// The registrar at the top of the line, which 'quorate account show' names
        registrar: Address,
    },
    /// Free an account of a servicer that is gone or hostile, and of its block
    RemoveServicer {
        /// The account
        account: Address,
    },
    /// Change timeouts and limits; 'quorate gov list' shows them
    Set {
        /// Each setting, such as view_timeout_ms=2000
        #[arg(required = true, value_name = "NAME=VALUE", value_parser = setting)]
        values: Vec<(String, u64)>,
    },
    /// Raise the protocol version by one; every node that does not know it stops
    ///
    /// Rebuild every client and verifier that was built from release 0.1.0 before the vote, since
    /// those stop at the first operation that they do not know.
    Upgrade {
        /// The new version
        protocol_version: u32,
    },
}

fn setting(text: &str) -> Result<(String, u64), &'static str> {
    let pair = text
        .split_once('=')
        .and_then(|(name, value)| Some((name.into(), value.parse().ok()?)));
    pair.ok_or("write a name and a whole number, such as view_timeout_ms=2000")
}

impl Proposed {
    /// The ledger gives a bad setting only a code, so its range is explained here. A repeat of a
    /// command that has committed is not held against the state that it has changed.
    pub async fn change(self, client: &Client, is_repeat: bool) -> Result<Change> {
        let card = |path: PathBuf| {
            let card = files::read_json::<MemberCard>(&path, files::SMALL);
            card.context("give the member.json that 'quorate init' wrote")
        };
        Ok(match self {
            Self::AddValidator { card: path } => {
                let MemberCard {
                    name,
                    key,
                    admin,
                    address,
                } = card(path)?;
                Change::AddValidator {
                    name,
                    key,
                    admin,
                    address,
                }
            }
            Self::ReplaceKey { card: path } => {
                let MemberCard {
                    name, key, address, ..
                } = card(path)?;
                Change::ReplaceKey { name, key, address }
            }
            Self::Set { mut values } => {
                values.sort();
                let mut params = client.governance().await?.governance.params;
                values
                    .iter()
                    .try_for_each(|(name, value)| params.set(name, *value))
                    .map_err(Exit::usage)?;
                if !is_repeat {
                    params.check().map_err(|cause| anyhow!(cause))?;
                }
                Change::SetParams { values }
            }
            Self::RemoveValidator { name } => Change::RemoveValidator { name },
            Self::ReplaceAdmin { name, admin } => Change::ReplaceAdmin { name, admin },
            Self::AddObserver { name, node_key } => Change::AddObserver {
                name,
                key: node_key,
            },
            Self::RemoveObserver { name } => Change::RemoveObserver { name },
            Self::RegisterAsset {
                code,
                decimals,
                issuer,
            } => Change::RegisterAsset {
                code,
                decimals,
                issuer,
            },
            Self::Freeze { account } => Change::Freeze { account },
            Self::Unfreeze { account } => Change::Unfreeze { account },
            Self::Name { name, address } => Change::Name {
                name,
                account: address,
            },
            Self::Unname { name } => Change::Unname { name },
            Self::RevokeRegistrar { registrar } => Change::RevokeRegistrar {
                registrar: top(client, registrar).await?,
            },
            Self::RestoreRegistrar { registrar } => Change::RestoreRegistrar {
                registrar: top(client, registrar).await?,
            },
            Self::FreezeLine { registrar } => Change::FreezeLine {
                registrar: top(client, registrar).await?,
            },
            Self::UnfreezeLine { registrar } => Change::UnfreezeLine {
                registrar: top(client, registrar).await?,
            },
            Self::RemoveServicer { account } => Change::RemoveServicer { account },
            Self::Upgrade { protocol_version } => {
                let next = client
                    .governance()
                    .await?
                    .governance
                    .protocol_version
                    .saturating_add(1);
                if protocol_version != next && !is_repeat {
                    return Err(anyhow!(
                        "the version rises by one at a time, and the next is {next}"
                    ));
                }
                Change::Upgrade { protocol_version }
            }
        })
    }
}

/// A vote on a line reaches far, so the proposer must name its top itself.
async fn top(client: &Client, registrar: Address) -> Result<Address> {
    let top = client.customer(registrar).await?.value.top;
    if top != registrar {
        bail!("{registrar} is in the line of {top}; name that to act on the whole line");
    }
    Ok(top)
}
