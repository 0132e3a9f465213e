//! `quorate genesis`: makes a genesis file from member cards, signs it, and says what it founds.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::{
    chain::{Consensus, Genesis, GenesisAccount, GenesisAsset, GenesisFile, MemberCard, Signed},
    cli::common::{Output, output::table},
    files::{self, FileError},
    ledger::{Address, AssetCode},
    node::{config, home},
    storage,
};

/// Found a network: make, sign and check its genesis file
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate genesis new genesis.json --name five-banks --member */member.json \\
      --asset USD:2:qr1... --fund qr1...:USD:1000000.00
  quorate genesis sign genesis.json --home north
  quorate genesis check genesis.json")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a genesis file from the members' cards; it may be edited until somebody signs it
    New(New),
    /// Add your node's signature to the file, and copy the file into the node's home
    Sign {
        /// The genesis file
        file: PathBuf,
        /// Your node's home
        #[arg(long, value_name = "DIR", env = "QUORATE_HOME")]
        home: PathBuf,
    },
    /// Check the file, and print its chain id, its quorum and who has signed it
    Check {
        /// The genesis file
        file: PathBuf,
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
    /// Let nodes be told to misbehave; never for real money
    #[arg(long)]
    testing: bool,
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
    let (consensus, signatures) = (Consensus::default(), Vec::new());
    let file = GenesisFile {
        format: 1,
        name,
        created_at,
        testing,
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
        card.context("--member takes the member.json that 'quorate init' wrote")?;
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
    let genesis = found(args.name, args.testing, cards, args.assets, args.funds)?;
    files::write_json(path, genesis.file())?;
    out.note(format_args!(
        "Wrote {}. Pass it from member to member, for 'quorate genesis sign'.\n",
        path.display()
    ));
    describe(&genesis, out)
}

fn sign(path: &Path, dir: &Path, out: &Output) -> Result<()> {
    let (genesis, key) = (home::read_dialable_genesis(path)?, home::read_key(dir)?);
    let public = key.public();
    let Some(name) = genesis.validators().name_of(&public) else {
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
    let mut file = genesis.file().clone();
    file.signatures.retain(|signed| signed.key != public);
    file.signatures.push(Signed {
        key: public,
        signature: key.sign(&genesis.endorsement()),
    });
    let signed = Genesis::new(file)?;
    files::write_json(path, signed.file())?;
    files::write_json(&copy, signed.file())?;
    out.note(format_args!(
        "Signed as {name}, and copied the file to {}.\n",
        copy.display()
    ));
    describe(&signed, out)
}

fn describe(genesis: &Genesis, out: &Output) -> Result<()> {
    let (file, set, chain_id) = (genesis.file(), genesis.validators(), genesis.chain_id());
    let (count, quorum, faults) = (set.len(), set.quorum(), set.faults_tolerated());
    let mut cards: Vec<_> = file.validators.iter().collect();
    cards.sort_by_key(|card| &card.name);
    let has_signed =
        |card: &MemberCard| file.signatures.iter().any(|signed| signed.key == card.key);
    let names = |signed: bool| -> Vec<&str> {
        cards
            .iter()
            .filter(|card| has_signed(card) == signed)
            .map(|card| card.name.as_str())
            .collect()
    };
    let json = json!({
        "name": file.name,
        "chain_id": chain_id,
        "testing": file.testing,
        "validators": cards,
        "quorum": quorum,
        "faults_tolerated": faults,
        "assets": genesis.assets(),
        "signed": names(true),
        "unsigned": names(false),
    });

    let members = cards.iter().map(|card| {
        let signed = if has_signed(card) { "yes" } else { "no" };
        [
            card.name.to_string(),
            signed.into(),
            card.key.to_string(),
            card.address.clone(),
        ]
    });
    let mut parts = vec![
        format!(
            "Network           {}\nChain id          {chain_id}\nQuorum            {quorum} of {count}\n\
             Faults tolerated  {faults}",
            file.name
        ),
        table(["validator", "signed", "node key", "address"], members),
    ];
    if !genesis.assets().is_empty() {
        let assets = genesis.assets().iter().map(|asset| {
            [
                asset.code.to_string(),
                asset.supply.to_amount(asset.decimals),
                asset.issuer.to_string(),
            ]
        });
        parts.push(table(["asset", ">supply", "issuer"], assets));
    }
    if faults == 0 {
        parts.push("It takes four validators to tolerate one that lies.".into());
    }
    if file.created_at > jiff::Timestamp::now() {
        parts.push(
            "created_at is in the future: until then, the ledger's time stands still there.".into(),
        );
    }
    if file.testing {
        parts.push("This is a test network: its nodes may be told to misbehave.".into());
    }
    out.print(json, parts.join("\n\n"))
}

pub(crate) fn run(args: Args, out: &Output) -> Result<()> {
    match args.action {
        Action::New(args) => new(args, out),
        Action::Sign { file, home } => sign(&file, &home, out),
        Action::Check { file } => describe(&home::read_dialable_genesis(&file)?, out),
    }
}
