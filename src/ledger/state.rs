//! The ledger after some block: typed entries over the state tree.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Account, Address, Asset, Governance, Nonce, ReadError, Sender,
    tree::{Leaf, Tree},
};
use crate::{
    crypto::Hash,
    encoding::{decode, encode},
};

/// Names a state entry. Entries are written and never deleted.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) enum Key {
    Account(Address),
    Nonces(Address, u64),
    Assets,
    Governance,
}

impl Key {
    pub fn nonces(sender: &Sender) -> Self {
        Self::Nonces(sender.address, NoncePage::number(sender.nonce))
    }

    /// Where the entry is in the tree.
    pub fn path(&self) -> Hash {
        Hash::tagged("", self)
    }
}

/// Which of 256 neighbouring nonces an account has spent.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(from = "Hash")]
pub(crate) struct NoncePage(pub [u8; 32]);

impl From<Hash> for NoncePage {
    fn from(bytes: Hash) -> Self {
        Self(bytes.0)
    }
}

impl NoncePage {
    pub fn number(nonce: Nonce) -> u64 {
        nonce.0 / 256
    }

    pub fn has(&self, nonce: Nonce) -> bool {
        self.0[(nonce.0 % 256 / 8) as usize] >> (nonce.0 % 8) & 1 == 1
    }

    pub fn insert(&mut self, nonce: Nonce) {
        self.0[(nonce.0 % 256 / 8) as usize] |= 1 << (nonce.0 % 8);
    }
}

/// Immutable, and cheap to clone.
#[derive(Clone)]
pub(crate) struct State {
    pub tree: Tree,
    /// The two entries that nearly every transaction needs, kept decoded.
    pub assets: Arc<Vec<Asset>>,
    pub governance: Arc<Governance>,
}

fn read<T: DeserializeOwned>(tree: &Tree, path: &Hash) -> Result<Option<T>, ReadError> {
    (tree.get(path, decode)?.transpose())
        .map_err(|error| ReadError(format!("state entry {path} is damaged: {error}")))
}

impl State {
    pub fn new(tree: Tree) -> Result<Self, ReadError> {
        let missing = || ReadError("the state lacks its assets or its members".into());
        Ok(Self {
            assets: read(&tree, &Key::Assets.path())?.ok_or_else(missing)?,
            governance: read(&tree, &Key::Governance.path())?.ok_or_else(missing)?,
            tree,
        })
    }

    /// The state of block 0.
    pub fn founding(
        accounts: &BTreeMap<Address, Account>,
        assets: &[Asset],
        governance: &Governance,
    ) -> Result<Self, ReadError> {
        let leaf = |(address, account): (&Address, &Account)| {
            Leaf::new(Key::Account(*address).path(), encode(account))
        };
        let mut leaves: Vec<Leaf> = accounts.iter().map(leaf).collect();
        leaves.push(Leaf::new(Key::Assets.path(), encode(assets)));
        leaves.push(Leaf::new(Key::Governance.path(), encode(governance)));
        Self::new(Tree::default().update(leaves, 0)?)
    }

    pub(super) fn read<T: DeserializeOwned>(&self, path: &Hash) -> Result<Option<T>, ReadError> {
        read(&self.tree, path)
    }

    /// Shows `take` each entry in turn.
    pub(super) fn read_each<T: DeserializeOwned>(
        &self,
        paths: &[Hash],
        mut take: impl FnMut(Option<T>),
    ) -> Result<(), ReadError> {
        let damaged = |error| ReadError(format!("a state entry is damaged: {error}"));
        self.tree.get_each(paths, |value| {
            value
                .map(decode)
                .transpose()
                .map(&mut take)
                .map_err(damaged)
        })
    }

    pub fn account(&self, address: &Address) -> Result<Option<Account>, ReadError> {
        self.read(&Key::Account(*address).path())
    }

    pub fn is_spent(&self, sender: &Sender) -> Result<bool, ReadError> {
        let page: Option<NoncePage> = self.read(&Key::nonces(sender).path())?;
        Ok(page.is_some_and(|page| page.has(sender.nonce)))
    }
}
