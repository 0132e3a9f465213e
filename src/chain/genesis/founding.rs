//! Checks what a genesis file says, and derives the chain id and block 0 from it.

use std::collections::BTreeMap;

use super::{GenesisAccount, GenesisAsset, GenesisFile, MemberCard, check_distinct, check_format};
use crate::{
    chain::{Block, BlockHash, Head, Header, Height, ValidatorSet},
    crypto::{
        Hash, PublicKey,
        merkle::{self, Frontier},
    },
    ledger::{
        Account, Address, Asset, Governance, MAX_ASSETS, MAX_DECIMALS, MAX_VALIDATORS, Member,
        PROTOCOL_VERSION, State, Units, check_keys,
    },
};

fn check_usable(field: &str, key: &PublicKey) -> Result<(), String> {
    if key.is_usable() {
        return Ok(());
    }
    Err(format!(
        "{field}: no signature could ever verify with the key {key}"
    ))
}

fn members(file: &GenesisFile) -> Result<Vec<Member>, String> {
    let cards = &file.validators;
    if !(1..=MAX_VALIDATORS).contains(&cards.len()) {
        return Err(format!(
            "validators: there must be 1 to {MAX_VALIDATORS}, not {}",
            cards.len()
        ));
    }
    check_distinct("validators: the name", cards.iter().map(|card| &card.name))?;
    check_distinct("validators: the key", cards.iter().map(|card| card.key))?;
    check_distinct("validators: the admin", cards.iter().map(|card| card.admin))?;
    let mut members = Vec::new();
    for MemberCard {
        name, key, admin, ..
    } in cards.iter().cloned()
    {
        check_usable("validators", &key)?;
        check_usable("validators", &admin.0)?;
        members.push(Member {
            name,
            key,
            admin,
            address: String::new(),
        });
    }
    members.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(members)
}

fn assets(file: &GenesisFile) -> Result<Vec<Asset>, String> {
    if file.assets.len() > MAX_ASSETS {
        return Err(format!("assets: there may be at most {MAX_ASSETS}"));
    }
    check_distinct(
        "assets: the code",
        file.assets.iter().map(|asset| asset.code),
    )?;
    let mut assets = Vec::new();
    for &GenesisAsset {
        code,
        decimals,
        issuer,
    } in &file.assets
    {
        if decimals > MAX_DECIMALS {
            return Err(format!(
                "assets: {code} may have at most {MAX_DECIMALS} decimals"
            ));
        }
        check_usable("assets", &issuer.0)?;
        assets.push(Asset {
            code,
            decimals,
            issuer,
            supply: Units(0),
        });
    }
    assets.sort_by_key(|asset| asset.code);
    Ok(assets)
}

/// Reads one listed account, and adds its balances to the supplies.
fn account(listed: &GenesisAccount, assets: &mut [Asset]) -> Result<Account, String> {
    check_usable("address", &listed.address.0)?;
    let mut account = Account::new(listed.address, true);
    if let Some(keys) = &listed.keys {
        check_distinct("the key", keys.iter())?;
        keys.iter().try_for_each(|key| check_usable("keys", key))?;
        account.keys = keys.clone();
        account.keys.sort();
    }
    account.threshold = match listed.threshold {
        None if account.keys.len() > 1 => return Err("several keys need a threshold".into()),
        threshold => threshold.unwrap_or(1),
    };
    check_keys(&account.keys, account.threshold)?;
    check_distinct(
        "the balance in",
        listed.balances.iter().map(|(code, _)| code),
    )?;
    for (code, amount) in &listed.balances {
        let asset = assets.iter_mut().find(|asset| asset.code == *code);
        let asset = asset.ok_or(format!("{code} is not among the assets"))?;
        let units =
            Units::from_amount(amount, asset.decimals).map_err(|e| format!("{code}: {e}"))?;
        let supply = asset.supply.0.checked_add(units.0);
        asset.supply = Units(supply.ok_or(format!("the supply of {code} is too large"))?);
        if units > Units(0) {
            account.balance_mut(*code).units = units;
        }
    }
    Ok(account)
}

fn accounts(
    file: &GenesisFile,
    assets: &mut [Asset],
) -> Result<BTreeMap<Address, Account>, String> {
    check_distinct(
        "accounts: the address",
        file.accounts.iter().map(|account| account.address),
    )?;
    let admins = file.validators.iter().map(|card| card.admin);
    let issuers = assets.iter().map(|asset| asset.issuer);
    let mut accounts: BTreeMap<_, _> = admins
        .chain(issuers)
        .map(|address| (address, Account::new(address, true)))
        .collect();
    for (index, listed) in file.accounts.iter().enumerate() {
        let account =
            account(listed, assets).map_err(|cause| format!("accounts[{index}]: {cause}"))?;
        accounts.insert(listed.address, account);
    }
    for card in &file.validators {
        if accounts.contains_key(&card.key.into()) {
            return Err(format!(
                "validators: the node key of {} is also an account; a node's key holds no funds, \
                 so make another with 'quorate key new'",
                card.name
            ));
        }
    }
    Ok(accounts)
}

/// The head of the chain at block 0.
pub(super) fn first_head(file: &GenesisFile) -> Result<Head, String> {
    check_format(file.format)?;
    if !(1..=64).contains(&file.name.len()) || file.name.contains(char::is_control) {
        return Err("name: use 1 to 64 bytes, with no control characters".into());
    }
    let time_ms = u64::try_from(file.created_at.as_millisecond());
    let time_ms = time_ms.map_err(|_| "created_at: it must not be before 1970")?;
    let params = file.consensus.params();
    params
        .check()
        .map_err(|cause| format!("consensus: {cause}"))?;
    let protocol_version = file.protocol_version.unwrap_or(1);
    if !(1..=PROTOCOL_VERSION).contains(&protocol_version) {
        return Err(format!(
            "protocol_version: this program knows 1 to {PROTOCOL_VERSION}, and not {protocol_version}"
        ));
    }
    let members = members(file)?;
    let mut assets = assets(file)?;
    let accounts = accounts(file, &mut assets)?;

    let validators = ValidatorSet::new(0, &members);
    let proposer = members[0].name.clone();
    let governance = Governance::founding(members, params, protocol_version);
    let state = State::founding(&accounts, &assets, &governance).map_err(|error| error.0)?;

    // The state root stands for the members, settings, assets and accounts, whatever their order.
    let state_root = state.tree.root();
    let content = (
        &file.name,
        time_ms,
        file.testing,
        file.consensus.protocol,
        state_root,
    );
    let chain_id = Hash::tagged("quorate/genesis/1", &content);
    let header = Header {
        protocol_version: governance.protocol_version,
        height: Height(0),
        parent: BlockHash(chain_id),
        time_ms,
        epoch: 0,
        proposer,
        transaction_count: 0,
        body_hash: Block::body_hash(&[]),
        results_root: merkle::root(&[]),
        state_root,
        history_root: merkle::root(&[]),
        next_validators: validators.hash(),
    };
    let mut history = Frontier::default();
    history.push(header.hash().leaf());
    let protocol = file.consensus.protocol;
    Ok(Head::new(
        chain_id, protocol, header, time_ms, state, history,
    ))
}
