//! `quorate init`: makes a node's home, with its key, its settings and its member card.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use libp2p::{Multiaddr, multiaddr::Protocol};
use serde_json::json;

use crate::{
    chain::MemberCard,
    cli::common::Output,
    crypto::PublicKey,
    files, keys,
    ledger::{Address, Name},
    node::{config, home},
    pkcs11::Uri,
    storage,
};

/// How far a node's RPC port lies below its peer port, unless it is told otherwise.
pub(crate) const PORT_GAP: u16 = 100;

/// Make a node's home: its key, its settings and its member card
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate init --home north --name north --admin qr1... \\
      --address /dns4/north.example/tcp/7500
  quorate init --home audit --name audit --observer \\
      --address /ip4/10.0.0.9/tcp/7500 --genesis genesis.json")]
pub(crate) struct Args {
    /// The folder to create
    #[arg(long, value_name = "DIR")]
    home: PathBuf,
    /// The member's name, as the others will see it
    #[arg(long)]
    name: Name,
    /// The account that speaks for the member; 'quorate key new' makes its key
    #[arg(long, value_name = "ADDRESS", required_unless_present = "observer")]
    admin: Option<Address>,
    /// Where the other nodes reach this one, such as /dns4/north.example/tcp/7500
    #[arg(long, value_name = "MULTIADDR", value_parser = config::parse_address)]
    address: Multiaddr,
    /// Make an observer, which has no vote, no admin and no member card
    #[arg(long, conflicts_with = "admin")]
    observer: bool,
    /// Where to serve RPC [default: 127.0.0.1, on the port of --address less 100]
    #[arg(long, value_name = "IP:PORT")]
    rpc_listen: Option<SocketAddr>,
    /// The genesis file of a network that already exists, to copy into the home
    #[arg(long, value_name = "FILE")]
    genesis: Option<PathBuf>,
    #[command(flatten)]
    key: NewKey,
}

#[derive(Default, clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct NewKey {
    /// Encrypt the node's key, with the passphrase in QUORATE_PASSPHRASE or from a prompt
    #[arg(long)]
    encrypt: bool,
    /// Make the node's key in a hardware module, under this PKCS#11 URI
    #[arg(long, value_name = "URI", conflicts_with = "encrypt")]
    key: Option<String>,
}

/// Makes a home that lacks only its genesis file, and returns its key.
pub(crate) fn create_home(
    dir: &Path,
    name: &Name,
    address: &Multiaddr,
    rpc_listen: Option<SocketAddr>,
    new_key: &NewKey,
) -> Result<PublicKey> {
    if let Some(uri) = &new_key.key {
        uri.parse::<Uri>()?;
    }
    fs::create_dir_all(dir)
        .with_context(|| format!("cannot create the folder {}", dir.display()))?;
    let _lock = home::lock(dir, "choose another --home")?;
    if let Some(found) = [home::KEY, home::CONFIG, home::DATA]
        .iter()
        .find(|name| dir.join(name).exists())
    {
        bail!(
            "{} already holds {found}, and a home is never overwritten; choose another --home",
            dir.display()
        );
    }
    // Always a new one: an empty journal may only ever stand beside a key that has signed nothing.
    let place = new_key
        .key
        .as_ref()
        .map_or(dir.join(home::KEY), PathBuf::from);
    let key = keys::create(&place, new_key.encrypt)?;
    storage::create(&dir.join(home::DATA), key)?;
    let (listen, default_rpc) = listeners(address);
    let mut settings = config::template(name, &listen, rpc_listen.unwrap_or(default_rpc));
    if let Some(uri) = &new_key.key {
        let line = format!("key = {}", toml::Value::from(uri.as_str()));
        settings = settings.replace(&format!("#key = {:?}", home::KEY), &line);
    }
    files::write_atomic(&dir.join(home::CONFIG), settings)?;
    Ok(key)
}

/// The public address may be a name or a gateway's, so only a loopback address is bound as it is.
fn listeners(address: &Multiaddr) -> (Multiaddr, SocketAddr) {
    let port = address.iter().find_map(|part| {
        if let Protocol::Tcp(port) = part {
            Some(port)
        } else {
            None
        }
    });
    let port = port.unwrap_or(7500);
    let host = match address.iter().next() {
        Some(Protocol::Ip4(ip)) if ip.is_loopback() => Protocol::Ip4(ip),
        Some(Protocol::Ip6(ip)) if ip.is_loopback() => Protocol::Ip6(ip),
        Some(Protocol::Ip6(_) | Protocol::Dns6(_)) => {
            Protocol::Ip6(std::net::Ipv6Addr::UNSPECIFIED)
        }
        _ => Protocol::Ip4(Ipv4Addr::UNSPECIFIED),
    };
    let rpc_port = port
        .checked_sub(PORT_GAP)
        .filter(|port| *port >= 1024)
        .unwrap_or(7400);
    (
        Multiaddr::from(host).with(Protocol::Tcp(port)),
        (Ipv4Addr::LOCALHOST, rpc_port).into(),
    )
}

pub(crate) fn run(args: Args, out: &Output) -> Result<()> {
    let Args {
        home: dir,
        name,
        address,
        ..
    } = args;
    let is_wildcard = |part| match part {
        Protocol::Ip4(ip) => ip.is_unspecified(),
        Protocol::Ip6(ip) => ip.is_unspecified(),
        _ => false,
    };
    if address.iter().any(is_wildcard) {
        out.note(
            "warning: --address is what the others dial, and a wildcard leads them to their own machines",
        );
    }
    let genesis = args
        .genesis
        .as_deref()
        .map(home::read_dialable_genesis)
        .transpose()?;
    let key = create_home(&dir, &name, &address, args.rpc_listen, &args.key)?;
    if let Some(genesis) = &genesis {
        files::write_json(&dir.join(home::GENESIS), genesis.file())?;
    }
    let card = dir.join(home::CARD);
    let next = match args.admin {
        Some(admin) => {
            let address = address.to_string();
            files::write_json(&card, &MemberCard { name: name.clone(), key, admin, address })?;
            let taker = match genesis {
                Some(_) => "a member, who proposes it with 'quorate gov propose'",
                None => "whoever runs 'quorate genesis new'",
            };
            format!("Send {}, which holds nothing secret, to {taker}.", card.display())
        }
        None => "Send the name and the node key to a member, who proposes the observer with 'quorate gov propose'."
            .into(),
    };
    let json = json!({
        "home": dir.to_string_lossy(),
        "name": name,
        "key": key,
        "admin": args.admin,
        "address": address.to_string(),
        "card": args.admin.map(|_| card.to_string_lossy()),
    });
    let care = match args.key.key {
        Some(_) => {
            "The key is in the module. Links to it need release 0.2.0 at every other node.".into()
        }
        None => format!(
            "Keep {} secret, and keep a copy.",
            dir.join(home::KEY).display()
        ),
    };
    let home = dir.display();
    out.print(
        json,
        format_args!("Made the home of {name} in {home}.\nNode key: {key}\n\n{care}\n{next}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_listens_where_its_address_can_reach_it() {
        for (address, listen, rpc_port) in [
            (
                "/dns4/north.example/tcp/7500",
                "/ip4/0.0.0.0/tcp/7500",
                7400,
            ),
            ("/ip4/127.0.0.1/tcp/9101", "/ip4/127.0.0.1/tcp/9101", 9001),
            ("/ip6/2001:db8::1/tcp/443", "/ip6/::/tcp/443", 7400),
        ] {
            let (peers, rpc) = listeners(&address.parse().unwrap());
            assert_eq!((peers.to_string().as_str(), rpc.port()), (listen, rpc_port));
            assert!(rpc.ip().is_loopback());
        }
    }
}
