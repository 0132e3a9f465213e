//! Shows all that a genesis file founds, which is what a founder's signature agrees to.

use anyhow::Result;
use serde_json::json;

use crate::{
    amounts::Assets,
    chain::{Genesis, GenesisAccount, MemberCard, Protocol},
    cli::common::{Output, output::table},
    ledger::Units,
    words,
};

/// The founders that have signed, or those that have not, in order.
pub(super) fn founders(genesis: &Genesis, signed: bool) -> Vec<&str> {
    let cards = cards(genesis).into_iter();
    let chosen = cards.filter(|card| has_signed(genesis, card) == signed);
    chosen.map(|card| card.name.as_str()).collect()
}

fn cards(genesis: &Genesis) -> Vec<&MemberCard> {
    let mut cards: Vec<_> = genesis.file().validators.iter().collect();
    cards.sort_by_key(|card| &card.name);
    cards
}

fn has_signed(genesis: &Genesis, card: &MemberCard) -> bool {
    let mut signatures = genesis.file().signatures.iter();
    signatures.any(|signed| signed.key == card.key)
}

/// Who controls an account, if that is not simply the key of its address.
pub(super) fn control(account: &GenesisAccount) -> Option<String> {
    let keys = account.keys.as_ref();
    let keys = keys.filter(|keys| **keys != [account.address.0])?;
    let threshold = account.threshold.unwrap_or(1);
    Some(format!("any {threshold} of {}", words::list(keys)))
}

pub(super) fn print(genesis: &Genesis, out: &Output) -> Result<()> {
    let (file, set) = (genesis.file(), genesis.validators());
    let protocol = genesis.protocol();
    let (quorum, faults) = (
        protocol.quorum(set.len()),
        protocol.faults_tolerated(set.len()),
    );
    let json = json!({
        "name": file.name,
        "chain_id": genesis.chain_id(),
        "created_at": file.created_at,
        "testing": file.testing,
        "consensus": file.consensus,
        "assumes": protocol.assumption(),
        "validators": cards(genesis),
        "quorum": quorum,
        "faults_tolerated": faults,
        "assets": genesis.assets(),
        "accounts": file.accounts,
        "signed": founders(genesis, true),
        "unsigned": founders(genesis, false),
    });
    let mut parts = vec![format!(
        "Network           {}\nChain id          {}\n\
         Consensus         {protocol}, which assumes that {}\nQuorum            {} of {}\n\
         Faults tolerated  {}\nCreated at        {}",
        file.name,
        genesis.chain_id(),
        protocol.assumption(),
        quorum,
        set.len(),
        faults,
        file.created_at
    )];
    parts.extend(members(genesis));
    parts.extend(money(genesis));
    parts.push(settings(genesis));
    parts.extend(remarks(genesis));
    out.print(json, parts.join("\n\n"))
}

fn members(genesis: &Genesis) -> [String; 2] {
    let node = |card: &MemberCard| {
        let signed = if has_signed(genesis, card) {
            "yes"
        } else {
            "no"
        };
        [
            card.name.to_string(),
            signed.into(),
            card.key.to_string(),
            card.address.clone(),
        ]
    };
    let admin = |card: &MemberCard| [card.name.to_string(), card.admin.to_string()];
    let cards = || cards(genesis).into_iter();
    [
        table(
            ["validator", "signed", "node key", "address"],
            cards().map(node),
        ),
        table(["validator", "admin"], cards().map(admin)),
    ]
}

fn money(genesis: &Genesis) -> Vec<String> {
    let (accounts, assets) = (&genesis.file().accounts, Assets::new(genesis.assets()));
    let mut parts = Vec::new();
    if !genesis.assets().is_empty() {
        let supplies = genesis.assets().iter().map(|asset| {
            [
                asset.code.to_string(),
                asset.supply.to_amount(asset.decimals),
                asset.issuer.to_string(),
            ]
        });
        parts.push(table(["asset", ">supply", "issuer"], supplies));
    }
    let mut balances = Vec::new();
    for account in accounts {
        let address = account.address.to_string();
        if account.balances.is_empty() {
            balances.push([address.clone(), "nothing".into()]);
        }
        for (code, amount) in &account.balances {
            // The amount has been checked, so it can only fail to parse by being zero.
            let units = assets
                .parse(amount, code.as_str())
                .map_or(Units(0), |sum| sum.1);
            balances.push([address.clone(), assets.money(*code, units)]);
        }
    }
    if !balances.is_empty() {
        parts.push(table(["account", ">opening balance"], balances));
    }
    for account in accounts {
        let says = |control| format!("The account {} answers to {control}.", account.address);
        parts.extend(control(account).map(says));
    }
    parts
}

fn settings(genesis: &Genesis) -> String {
    let settings = json!(genesis.file().consensus.params());
    let settings = settings.as_object().into_iter().flatten();
    table(
        ["setting", ">value"],
        settings.map(|(name, value)| [name.clone(), value.to_string()]),
    )
}

fn remarks(genesis: &Genesis) -> Vec<String> {
    let (file, mut remarks) = (genesis.file(), Vec::new());
    let protocol = genesis.protocol();
    if protocol != Protocol::Pbft {
        remarks.push(
            "Every operator must be trusted: one validator that lies can fork the chain.".into(),
        );
    }
    if protocol.faults_tolerated(genesis.validators().len()) == 0 {
        remarks.push(match protocol {
            Protocol::Pbft => "It takes four validators to tolerate one that lies.".into(),
            Protocol::Raft | Protocol::Paxos => {
                "It takes three validators to tolerate one that stops.".into()
            }
        });
    }
    if file.created_at > jiff::Timestamp::now() {
        remarks.push(
            "created_at is in the future: until then, the ledger's time stands still there.".into(),
        );
    }
    if file.testing {
        remarks.push("This is a test network: its nodes may be told to misbehave.".into());
    }
    remarks
}
