//! The overlay against a plain map that is copied whole at each savepoint.

use std::{collections::BTreeMap, convert::Infallible};

use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use super::*;
use crate::{
    crypto::{Hash, PublicKey},
    encoding::encode,
    ledger::{
        Account, Address, Nonce, Params, Sender, Units,
        state::NoncePage,
        tests::code,
        tree::{Leaf, Tree},
    },
};

/// Each entry's bytes, by path.
type Model = BTreeMap<Hash, Vec<u8>>;

const ADDRESSES: u8 = 40;

fn address(number: u8) -> Address {
    Address(PublicKey([number; 32]))
}

fn nonce_key(number: u8) -> NoncePageKey {
    NoncePageKey::of(&Sender {
        address: address(number),
        nonce: Nonce(0),
    })
}

fn empty_state() -> State {
    let governance = Governance::founding(Vec::new(), Params::default(), 1);
    State::founding(&BTreeMap::new(), &[], &governance).unwrap()
}

fn changes(state: &State, since: Option<u64>) -> Model {
    let mut model = Model::new();
    let Ok(()) = state.tree.changes(since, |path, value| {
        model.insert(*path, value.unwrap().to_vec());
        Ok::<_, Infallible>(())
    });
    model
}

/// Checks what the overlay holds at `key`, and then perhaps puts `value` there or deletes it.
fn step<K: HasTable>(overlay: &mut Overlay, model: &mut Model, key: K, value: K::Value, dice: u8) {
    let path = key.untyped().path();
    if dice.is_multiple_of(2) {
        overlay.prefetch(vec![key, key]).unwrap();
    }
    let found = overlay.get(key).unwrap().map(encode);
    assert_eq!(found.as_ref(), model.get(&path));
    match dice % 3 {
        0 => {
            model.insert(path, encode(&value));
            overlay.put(key, value).unwrap();
        }
        1 => {
            model.remove(&path);
            overlay.delete(key).unwrap();
        }
        _ => {}
    }
}

fn random_step(overlay: &mut Overlay, model: &mut Model, random: &mut ChaCha8Rng) {
    let (number, dice) = (random.random_range(0..ADDRESSES), random.random());
    match random.random_range(0..8) {
        0 => {
            let path = AssetsKey.untyped().path();
            assert_eq!(encode(overlay.assets()), model[&path]);
            overlay.assets_mut().unwrap().push(Asset {
                code: code("USD"),
                decimals: dice,
                issuer: address(number),
                supply: Units(0),
            });
            model.insert(path, encode(overlay.assets()));
        }
        1 => {
            let path = GovernanceKey.untyped().path();
            assert_eq!(encode(overlay.governance()), model[&path]);
            overlay.governance_mut().unwrap().next_proposal = random.random();
            model.insert(path, encode(overlay.governance()));
        }
        2..5 => {
            let page = NoncePage(random.random());
            step(overlay, model, nonce_key(number), page, dice);
        }
        _ => {
            let mut account = Account::new(address(number), false);
            account.movements = random.random();
            step(overlay, model, AccountKey(address(number)), account, dice);
        }
    }
}

fn assert_holds(state: &State, model: &Model) {
    let leaves = model
        .iter()
        .map(|(path, value)| Leaf::new(*path, &value[..]));
    let root = Tree::default().update(leaves.collect(), 0).unwrap().root();
    assert_eq!(state.tree.root(), root);
    assert_eq!(encode(&state.assets), model[&AssetsKey.untyped().path()]);
    assert_eq!(
        encode(&state.governance),
        model[&GovernanceKey.untyped().path()]
    );
    for number in 0..ADDRESSES {
        let keys = [
            AccountKey(address(number)).untyped(),
            nonce_key(number).untyped(),
        ];
        for path in keys.map(|key| key.path()) {
            let proof = state.tree.prove(&path).unwrap();
            assert!(proof.proves(&root, &path, model.get(&path).map(Vec::as_slice)));
        }
    }
}

#[test]
fn puts_deletes_and_undos_give_the_root_and_proofs_of_a_plain_map() {
    for seed in 0..12 {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut state = empty_state();
        let mut model = changes(&state, None);
        for height in 1..15 {
            let mut overlay = Overlay::new(&state);
            for _ in 0..random.random_range(0..20) {
                // Outside any savepoint, as a transaction's nonces are.
                random_step(&mut overlay, &mut model, random);
                let saved = model.clone();
                overlay.begin();
                for _ in 0..random.random_range(0..12) {
                    random_step(&mut overlay, &mut model, random);
                }
                if random.random_ratio(1, 2) {
                    overlay.undo();
                    model = saved;
                } else {
                    overlay.commit();
                }
            }
            state = overlay.finish(height).unwrap();
            assert_holds(&state, &model);
        }
    }
}

#[test]
fn what_was_only_read_or_was_undone_is_neither_written_nor_deleted() {
    let mut overlay = Overlay::new(&empty_state());
    overlay.get(AccountKey(address(1))).unwrap();
    overlay.begin();
    let account = Account::new(address(2), false);
    overlay.put(AccountKey(address(2)), account).unwrap();
    overlay.governance_mut().unwrap().epoch = 9;
    overlay.undo();
    let writes = overlay.tables.writes();
    assert!(writes.entries().next().is_none() && writes.deleted.is_empty());
}

#[test]
fn no_state_comes_of_deleting_the_assets_or_governance() {
    let mut overlay = Overlay::new(&empty_state());
    overlay.delete(AssetsKey).unwrap();
    assert!(overlay.finish(1).is_err());
    let mut overlay = Overlay::new(&empty_state());
    overlay.delete(GovernanceKey).unwrap();
    assert!(overlay.finish(1).is_err());
}
