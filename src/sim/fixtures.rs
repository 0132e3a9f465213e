//! The keys, names and genesis of a simulated network. They are the same in every run.

use std::sync::{Arc, OnceLock};

use crate::{
    chain::{Consensus, Genesis, GenesisAccount, GenesisAsset, GenesisFile, MemberCard},
    crypto::{Hash, SecretKey},
    ledger::{Address, AssetCode, Name},
};

/// The date at which every run begins: 2030-01-01.
pub(super) const START_MS: u64 = 1_893_456_000_000;
/// Sets of nodes are the bits of a `u128`.
pub(super) const MAX_NODES: usize = 128;

pub(super) const ALICE: usize = 0;
pub(super) const BOB: usize = 1;
pub(super) const CAROL: usize = 2;
/// The account that changes its keys.
pub(super) const VAULT: usize = 3;
pub(super) const TREASURY: usize = 4;
/// Those above the treasury are opened during a run.
pub(super) const USERS: usize = 8;

fn key(index: usize) -> &'static Arc<SecretKey> {
    static KEYS: [OnceLock<Arc<SecretKey>>; USERS + 2 * MAX_NODES] = [const { OnceLock::new() }; _];
    KEYS[index].get_or_init(|| {
        Arc::new(SecretKey::from_seed(
            Hash::tagged("quorate/fixtures", &(index as u64)).0,
        ))
    })
}

pub(super) fn user(index: usize) -> &'static SecretKey {
    key(index)
}

pub(super) fn node_key(node: usize) -> &'static Arc<SecretKey> {
    key(USERS + node)
}

pub(super) fn admin(seat: usize) -> &'static SecretKey {
    key(USERS + MAX_NODES + seat)
}

pub(super) fn address(key: &SecretKey) -> Address {
    key.public().into()
}

/// A, B, C and so on, in the order of primaries.
pub(super) fn name(seat: usize) -> Name {
    let text = ('A'..='Z')
        .nth(seat)
        .map_or_else(|| format!("Z{seat:03}"), String::from);
    text.try_into().expect("letters and digits make a name")
}

pub(super) fn asset(code: &str) -> AssetCode {
    code.parse().expect("the simulator's codes are well formed")
}

pub(super) fn genesis(
    network: &str,
    validators: usize,
    consensus: Consensus,
    protocol_version: u32,
) -> Genesis {
    let card = |seat| MemberCard {
        name: name(seat),
        key: node_key(seat).public(),
        admin: address(admin(seat)),
        address: String::new(),
    };
    let funded = |index| GenesisAccount {
        address: address(user(index)),
        balances: ["EUR", "USD"]
            .map(|code| (asset(code), "1000000".into()))
            .into(),
        keys: None,
        threshold: None,
    };
    let issued = |code| GenesisAsset {
        code: asset(code),
        decimals: 2,
        issuer: address(user(TREASURY)),
    };
    let file = GenesisFile {
        format: 1,
        name: network.into(),
        created_at: jiff::Timestamp::constant(START_MS as i64 / 1_000, 0),
        testing: true,
        protocol_version: Some(protocol_version),
        consensus,
        validators: (0..validators).map(card).collect(),
        assets: ["EUR", "USD"].map(issued).into(),
        accounts: (0..=TREASURY).map(funded).collect(),
        signatures: Vec::new(),
    };
    Genesis::new(file).expect("the simulator's genesis is valid")
}
