//! The state entries for accounts and assets.

use serde::{Deserialize, Serialize};

use super::{Address, AssetCode, Units};
use crate::crypto::PublicKey;

/// With [`MAX_HOLDS`] and [`MAX_KEYS`], this bounds an account's entry and so the work in a block.
pub(crate) const MAX_ASSETS: usize = 64;
pub(crate) const MAX_HOLDS: usize = 64;
pub(crate) const MAX_KEYS: usize = 32;
pub(crate) const MAX_DECIMALS: u8 = 30;

/// An account as the state tree holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Account {
    /// In ascending order.
    pub keys: Vec<PublicKey>,
    /// How many of the keys must sign.
    pub threshold: u8,
    /// Whether it may open accounts.
    pub registrar: bool,
    /// A frozen account receives, but nothing leaves it.
    pub frozen: bool,
    /// How many movements it has had; also the `seq` of the latest.
    pub movements: u64,
    /// Every asset that it has ever held, by code.
    pub balances: Vec<Balance>,
    /// Funds that it has reserved for others, by id.
    pub holds: Vec<Hold>,
}

/// What an account can spend of one asset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Balance {
    pub asset: AssetCode,
    pub units: Units,
    /// The `seq` of the account's latest movement in this asset, or 0.
    pub last_seq: u64,
}

/// Funds reserved for a payee until a deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Hold {
    /// The `seq` of the payer's movement that reserved the funds.
    pub id: u64,
    pub payee: Address,
    pub asset: AssetCode,
    pub units: Units,
    pub deadline_ms: u64,
}

/// A registered asset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Asset {
    pub code: AssetCode,
    pub decimals: u8,
    /// The account that mints and burns it.
    pub issuer: Address,
    /// The sum of all balances and holds.
    pub supply: Units,
}

impl Account {
    pub(crate) fn new(address: Address, registrar: bool) -> Self {
        Self {
            keys: vec![address.0],
            threshold: 1,
            registrar,
            frozen: false,
            movements: 0,
            balances: Vec::new(),
            holds: Vec::new(),
        }
    }

    /// What it can spend of an asset.
    pub fn balance(&self, asset: AssetCode) -> Units {
        let balance = self.balances.iter().find(|balance| balance.asset == asset);
        balance.map_or(Units(0), |balance| balance.units)
    }

    pub(crate) fn balance_mut(&mut self, asset: AssetCode) -> &mut Balance {
        let found = self.balances.binary_search_by_key(&asset, |b| b.asset);
        let index = found.unwrap_or_else(|index| {
            let (units, last_seq) = (Units(0), 0);
            self.balances.insert(
                index,
                Balance {
                    asset,
                    units,
                    last_seq,
                },
            );
            index
        });
        &mut self.balances[index]
    }
}

/// Checks the shape of an m-of-n key list.
pub(crate) fn check_keys(keys: &[PublicKey], threshold: u8) -> Result<(), String> {
    if !(1..=MAX_KEYS).contains(&keys.len()) {
        return Err(format!(
            "an account has 1 to {MAX_KEYS} keys, not {}",
            keys.len()
        ));
    }
    if !keys.is_sorted_by(|a, b| a < b) {
        return Err("an account's keys must be distinct and in ascending order".into());
    }
    if !(1..=keys.len()).contains(&usize::from(threshold)) {
        return Err(format!(
            "the threshold must be 1 to {}, not {threshold}",
            keys.len()
        ));
    }
    Ok(())
}
