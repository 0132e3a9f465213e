//! The devnet's folder: one genesis, a home for each validator, and the accounts' keys.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use libp2p::{Multiaddr, multiaddr::Protocol};

use crate::{
    chain::{self, Genesis, GenesisAsset, MemberCard},
    cli::operator::{
        genesis::found,
        init::{NewKey, PORT_GAP, create_home},
    },
    files, keys,
    ledger::{Address, AssetCode, Name},
    node::{Config, home},
    rpc, storage,
};

pub(super) const FUNDED: [&str; 3] = ["alice", "bob", "carol"];
pub(super) const FUNDS: &str = "1000000.00";
pub(super) const ASSETS: [&str; 2] = ["USD", "EUR"];

/// A devnet as its files describe it.
pub(super) struct Folder {
    pub dir: PathBuf,
    pub genesis: Genesis,
    pub nodes: Vec<Node>,
}

pub(super) struct Node {
    pub name: String,
    pub home: PathBuf,
    pub rpc: rpc::Settings,
}

impl Node {
    pub fn url(&self) -> String {
        let scheme = if self.rpc.tls_key_file.is_some() {
            "https"
        } else {
            "http"
        };
        format!("{scheme}://{}", self.rpc.listen)
    }

    /// Whether a client needs neither a token nor a certificate authority.
    pub fn is_open(&self) -> bool {
        self.rpc.token_file.is_none() && self.rpc.tls_key_file.is_none()
    }

    pub fn log(&self) -> PathBuf {
        self.home.join("node.log")
    }
}

pub(super) fn key_file(dir: &Path, account: &str) -> PathBuf {
    dir.join("accounts").join(format!("{account}.key"))
}

fn new_account(dir: &Path, account: &str) -> Result<Address> {
    Ok(keys::create(&key_file(dir, account), false)?.into())
}

/// Fills an empty folder. The genesis file comes last, and so marks a devnet that is whole.
pub(super) fn create(
    dir: &Path,
    rules: (chain::Protocol, Option<u32>),
    validators: u16,
    base_port: u16,
) -> Result<()> {
    let unusable = || format!("cannot make a devnet in {}", dir.display());
    ensure!(
        storage::is_empty(dir),
        "{} is not empty, and has no genesis.json as a devnet has; choose another --dir",
        dir.display()
    );
    fs::create_dir(dir.join("accounts")).with_context(unusable)?;
    let mut cards = Vec::new();
    for index in 0..validators {
        let name: Name = format!("node{index}").parse()?;
        let rpc = SocketAddr::from((Ipv4Addr::LOCALHOST, base_port + index));
        let address = Multiaddr::from(rpc.ip()).with(Protocol::Tcp(rpc.port() + PORT_GAP));
        let key = create_home(
            &dir.join(name.as_str()),
            &name,
            &address,
            Some(rpc),
            &NewKey::default(),
        )?;
        let admin = new_account(dir, &format!("admin{index}"))?;
        cards.push(MemberCard {
            name,
            key,
            admin,
            address: address.to_string(),
        });
    }
    let issuer = new_account(dir, "treasury")?;
    let codes = ASSETS
        .iter()
        .map(|code| code.parse())
        .collect::<Result<Vec<AssetCode>, _>>()?;
    let assets = codes
        .iter()
        .map(|&code| GenesisAsset {
            code,
            decimals: 2,
            issuer,
        })
        .collect();
    let mut funds = Vec::new();
    for account in FUNDED {
        let address = new_account(dir, account)?;
        funds.extend(codes.iter().map(|&code| (address, code, FUNDS.to_owned())));
    }
    let genesis = found("devnet".into(), rules, true, cards, assets, funds)?;
    for card in &genesis.file().validators {
        files::write_json(
            &dir.join(card.name.as_str()).join(home::GENESIS),
            genesis.file(),
        )?;
    }
    Ok(files::write_json(&dir.join(home::GENESIS), genesis.file())?)
}

impl Folder {
    pub fn read(dir: &Path) -> Result<Self> {
        let genesis = files::read_genesis(&dir.join(home::GENESIS))?;
        let node = |index| {
            let name = format!("node{index}");
            let home = dir.join(&name);
            Ok(Node {
                rpc: Config::read(&home.join(home::CONFIG))?.rpc,
                name,
                home,
            })
        };
        let nodes = (0..genesis.validators().len())
            .map(node)
            .collect::<Result<_>>();
        let nodes = nodes.with_context(|| format!("{} is not a working devnet", dir.display()))?;
        Ok(Self {
            dir: dir.into(),
            genesis,
            nodes,
        })
    }

    pub fn address(&self, account: &str) -> Result<Address> {
        Ok(keys::read(&key_file(&self.dir, account))?.public().into())
    }
}
