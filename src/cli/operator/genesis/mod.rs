//! `quorate genesis`: makes a genesis file from member cards, signs it, and says what it founds.

mod sign;
mod summary;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::RangedI64ValueParser;

use crate::{
    chain::{Consensus, Genesis, GenesisAccount, GenesisAsset, GenesisFile, MemberCard, Protocol},
    cli::common::Output,
    files::{self, FileError},
    ledger::{Address, AssetCode, PROTOCOL_VERSION, Params},
    node::{config, home},
    words,
};

/// Found a network: make, sign and check its genesis file
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate genesis new genesis.json --name five-banks --member */member.json \\
      --asset USD:2:qr1... --fund qr1...:USD:1000000.00
  quorate genesis sign genesis.json --home north
  quorate genesis check genesis.json --all-signed")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a genesis file from the members' cards; it may be edited until somebody signs it
    New(New),
    /// Add your node's signature to the file, and copy the file into the node's home
    Sign(sign::Args),
    /// Check the file, and print its chain id, admins and opening balances, and who has signed it
    Check {
        /// The genesis file
        file: PathBuf,
        /// Fail unless every founder has signed
        #[arg(long)]
        all_signed: bool,
    },
}

#[derive(clap::Args)]
struct New {
    /// The file to create
    file: PathBuf,
    /// The network's name
    #[arg(long)]
    name: String,
    /// The founders' cards, which 'quorate init' writes as member.json
    #[arg(long = "member", value_name = "CARD", required = true, num_args = 1..)]
    members: Vec<PathBuf>,
    /// An asset, such as USD:2:qr1...; repeatable
    #[arg(long = "asset", value_name = "CODE:DECIMALS:ISSUER", value_parser = parse_asset)]
    assets: Vec<GenesisAsset>,
    /// An opening balance, such as qr1...:USD:1000.00; repeatable
    #[arg(long = "fund", value_name = "ADDRESS:ASSET:AMOUNT", value_parser = parse_fund)]
    funds: Vec<(Address, AssetCode, String)>,
    /// pbft tolerates members that lie. raft and paxos need fewer nodes, and trust every one
    #[arg(long, value_name = "PROTOCOL", default_value_t)]
    consensus: Protocol,
    /// Start under this version; queues, servicers, names and sealed texts need 2 [default: 1]
    #[arg(long, value_name = "N", value_parser = known_version())]
    protocol_version: Option<u32>,
    /// Let nodes be told to misbehave; never for real money
    #[arg(long)]
    testing: bool,
}

pub(crate) fn known_version() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(PROTOCOL_VERSION))
}

fn three_parts(text: &str) -> Result<[&str; 3]> {
    let parts = <[&str; 3]>::try_from(text.split(':').collect::<Vec<_>>());
    parts
        .ok()
        .context("expected three parts with ':' between them")
}

fn parse_asset(text: &str) -> Result<GenesisAsset> {
    let [code, decimals, issuer] = three_parts(text)?;
    let decimals = decimals
        .parse()
        .with_context(|| format!("{decimals:?} is not a number of decimals"))?;
    Ok(GenesisAsset {
        code: code.parse()?,
        decimals,
        issuer: issuer.parse()?,
    })
}

fn parse_fund(text: &str) -> Result<(Address, AssetCode, String)> {
    let [address, asset, amount] = three_parts(text)?;
    Ok((address.parse()?, asset.parse()?, amount.into()))
}

/// A checked genesis, dated now and with the default settings.
pub(crate) fn found(
    name: String,
    (protocol, protocol_version): (Protocol, Option<u32>),
    testing: bool,
    validators: Vec<MemberCard>,
    assets: Vec<GenesisAsset>,
    funds: impl IntoIterator<Item = (Address, AssetCode, String)>,
) -> Result<Genesis> {
    let mut accounts: Vec<GenesisAccount> = Vec::new();
    for (address, asset, amount) in funds {
        match accounts
            .iter_mut()
            .find(|account| account.address == address)
        {
            Some(account) => account.balances.push((asset, amount)),
            None => {
                let balances = vec![(asset, amount)];
                accounts.push(GenesisAccount {
                    address,
                    balances,
                    keys: None,
                    threshold: None,
                });
            }
        }
    }
    let created_at = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second())?;
    let (consensus, signatures) = (Consensus::new(protocol, Params::default()), Vec::new());
    let file = GenesisFile {
        format: 1,
        name,
        created_at,
        testing,
        protocol_version,
        consensus,
        validators,
        assets,
        accounts,
        signatures,
    };
    Ok(Genesis::new(file)?)
}

fn read_card(path: &Path) -> Result<MemberCard> {
    let card = files::read_json(path, files::SMALL);
    let card: MemberCard =
        card.context("a member's card is the member.json that 'quorate init' wrote")?;
    config::check_hint(&card).map_err(|cause| FileError::new(path, cause))?;
    Ok(card)
}

fn new(args: New, out: &Output) -> Result<()> {
    let path = &args.file;
    ensure!(
        !path.exists(),
        "{} already exists, and is never overwritten; choose another name",
        path.display()
    );
    let cards = args
        .members
        .iter()
        .map(|card| read_card(card))
        .collect::<Result<_, _>>()?;
    let genesis = found(
        args.name,
        (args.consensus, args.protocol_version),
        args.testing,
        cards,
        args.assets,
        args.funds,
    )?;
    files::create_json(path, genesis.file())?;
    out.note(format_args!(
        "Wrote {}. Pass it from member to member, for 'quorate genesis sign'.\n",
        path.display()
    ));
    summary::print(&genesis, out)
}

fn check(path: &Path, all_signed: bool, out: &Output) -> Result<()> {
    let genesis = home::read_dialable_genesis(path)?;
    summary::print(&genesis, out)?;
    let unsigned = summary::founders(&genesis, false);
    ensure!(
        !all_signed || unsigned.is_empty(),
        "it is not signed by {}; each founder runs 'quorate genesis sign'",
        words::list(unsigned)
    );
    Ok(())
}

pub(crate) fn run(args: Args, out: &Output) -> Result<()> {
    match args.action {
        Action::New(args) => new(args, out),
        Action::Sign(args) => sign::run(&args, out),
        Action::Check { file, all_signed } => check(&file, all_signed, out),
    }
}
