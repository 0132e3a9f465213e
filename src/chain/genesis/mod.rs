//! Checks a genesis file, and derives the chain id and block 0 from it.

mod file;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Display},
    sync::Arc,
};

pub(crate) use file::{Consensus, GenesisAccount, GenesisAsset, GenesisFile, MemberCard};

use super::{Block, BlockHash, Head, Header, Height, ValidatorSet};
use crate::{
    crypto::{
        Claim, Hash, PublicKey,
        merkle::{self, Frontier},
    },
    encoding::from_json,
    ledger::{
        Account, Address, Asset, Governance, MAX_ASSETS, MAX_DECIMALS, MAX_VALIDATORS, Member,
        State, Units, check_keys,
    },
};

const FORMAT: u32 = 1;

/// What is wrong with a genesis file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct GenesisError(String);

/// A checked genesis file: all that is needed to verify anything on its chain. Cheap to clone.
#[derive(Clone)]
pub struct Genesis(Arc<(GenesisFile, Head)>);

impl Genesis {
    /// Parses and checks the text of a genesis file.
    pub fn parse(text: &str) -> Result<Self, GenesisError> {
        /// A later format is named as such, and not by its first unknown field.
        #[derive(serde::Deserialize)]
        struct Version {
            format: u32,
        }
        let Version { format } = from_json(text).map_err(GenesisError)?;
        check_format(format).map_err(GenesisError)?;
        Self::new(from_json(text).map_err(GenesisError)?)
    }

    pub(crate) fn new(file: GenesisFile) -> Result<Self, GenesisError> {
        let head = found(&file).map_err(GenesisError)?;
        let genesis = Self(Arc::new((file, head)));
        genesis.check_signatures().map_err(GenesisError)?;
        Ok(genesis)
    }

    /// The hash of the content, which every signature on the chain covers.
    pub fn chain_id(&self) -> Hash {
        self.head().chain_id
    }

    /// The network's name.
    pub fn name(&self) -> &str {
        &self.file().name
    }

    /// The founding validators.
    pub fn validators(&self) -> &ValidatorSet {
        &self.head().validators
    }

    /// The founding assets.
    pub fn assets(&self) -> &[Asset] {
        &self.head().state.assets
    }

    /// Block 0.
    pub fn header(&self) -> &Header {
        &self.head().header
    }

    pub(crate) fn file(&self) -> &GenesisFile {
        &self.0.0
    }

    pub(crate) fn head(&self) -> &Head {
        &self.0.1
    }

    /// What a founder signs to say that it agrees to this content.
    pub(crate) fn endorsement(&self) -> Hash {
        Hash::tagged("quorate/genesis-signature/1", &self.chain_id())
    }

    fn check_signatures(&self) -> Result<(), String> {
        let signatures = &self.file().signatures;
        distinct(
            "signatures: the key",
            signatures.iter().map(|signed| signed.key),
        )?;
        for signed in signatures {
            let name = (self.validators().name_of(&signed.key)).ok_or(format!(
                "signatures: {} is not a validator's key",
                signed.key
            ))?;
            if !Claim::new(&signed.key, &self.endorsement(), &signed.signature).holds() {
                return Err(format!(
                    "signatures: {name} signed other content, so the file has changed since; undo \
                     the change, or remove \"signatures\" and have every member sign again"
                ));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Genesis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Genesis({:?}, {})", self.name(), self.chain_id())
    }
}

fn check_format(format: u32) -> Result<(), String> {
    if format == FORMAT {
        return Ok(());
    }
    Err(format!(
        "format: this version reads format {FORMAT}, not {format}"
    ))
}

fn distinct<T: Ord + Display>(what: &str, items: impl Iterator<Item = T>) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    for item in items {
        if let Some(repeated) = seen.replace(item) {
            return Err(format!("{what} {repeated} is a duplicate"));
        }
    }
    Ok(())
}

fn usable(field: &str, key: &PublicKey) -> Result<(), String> {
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
    distinct("validators: the name", cards.iter().map(|card| &card.name))?;
    distinct("validators: the key", cards.iter().map(|card| card.key))?;
    distinct("validators: the admin", cards.iter().map(|card| card.admin))?;
    let mut members = Vec::new();
    for MemberCard {
        name, key, admin, ..
    } in cards.iter().cloned()
    {
        usable("validators", &key)?;
        usable("validators", &admin.0)?;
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
    distinct(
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
        usable("assets", &issuer.0)?;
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
    usable("address", &listed.address.0)?;
    let mut account = Account::new(listed.address, true);
    if let Some(keys) = &listed.keys {
        distinct("the key", keys.iter())?;
        keys.iter().try_for_each(|key| usable("keys", key))?;
        account.keys = keys.clone();
        account.keys.sort();
    }
    account.threshold = match listed.threshold {
        None if account.keys.len() > 1 => return Err("several keys need a threshold".into()),
        threshold => threshold.unwrap_or(1),
    };
    check_keys(&account.keys, account.threshold)?;
    distinct(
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
    distinct(
        "accounts: the address",
        file.accounts.iter().map(|account| account.address),
    )?;
    let implied =
        (file.validators.iter().map(|card| card.admin)).chain(assets.iter().map(|a| a.issuer));
    let mut accounts: BTreeMap<_, _> = implied
        .map(|address| (address, Account::new(address, true)))
        .collect();
    for (index, listed) in file.accounts.iter().enumerate() {
        let account =
            account(listed, assets).map_err(|cause| format!("accounts[{index}]: {cause}"))?;
        accounts.insert(listed.address, account);
    }
    match file
        .validators
        .iter()
        .find(|card| accounts.contains_key(&card.key.into()))
    {
        Some(card) => Err(format!(
            "validators: the node key of {} is also an account; a node's key holds no funds, so \
             make another with 'quorate key new'",
            card.name
        )),
        None => Ok(accounts),
    }
}

fn found(file: &GenesisFile) -> Result<Head, String> {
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
    let members = members(file)?;
    let mut assets = assets(file)?;
    let accounts = accounts(file, &mut assets)?;

    let validators = ValidatorSet::new(0, &members);
    let proposer = members[0].name.clone();
    let governance = Governance::founding(members, params);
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
    Ok(Head::new(chain_id, header, time_ms, state, history))
}
