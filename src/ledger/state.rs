//! The ledger after some block: typed entries over the state tree.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Account, Address, Asset, Directory, Governance, LineState, Nonce, PaymentId, Profile,
    QueuedPayment, ReadError, Sender,
    queue::{QueueId, QueueTotals},
    tree::{LEAST_ENTRIES, Leaf, Tree},
};
use crate::{
    crypto::Hash,
    encoding::{decode, encode},
    workers::Workers,
};

/// Names a state entry. A variant's position is part of the entry's path, so new kinds go last.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) enum Key {
    Account(Address),
    Nonces(Address, u64),
    Assets,
    Governance,
    Profile(Address),
    Line(Address),
    Directory,
    Payment(PaymentId),
    QueueTotals,
    /// The rest are [lists](super::list). The flag says whether a lane is the urgent one.
    Lane(QueueId, bool),
    LaneLink(QueueId, bool, PaymentId),
    Queues,
    QueuesLink(QueueId),
    HoldsFor(Address),
    HoldsForLink(Address, Address, u64),
}

impl Key {
    pub fn nonces(sender: &Sender) -> Self {
        NoncePageKey::of(sender).untyped()
    }

    /// Where the entry is in the tree.
    pub fn path(&self) -> Hash {
        Hash::tagged("", self)
    }
}

/// The key of one kind of entry, which knows the type of its value.
pub(super) trait TypedKey: Copy + Eq + std::hash::Hash + Sync + 'static {
    type Value: Clone + Send + Serialize + DeserializeOwned;

    fn untyped(self) -> Key;

    /// Reads the entry of this kind that is at `path`.
    fn read(state: &State, path: &Hash) -> Result<Option<Self::Value>, ReadError> {
        read(&state.tree, path)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct AccountKey(pub Address);

impl TypedKey for AccountKey {
    type Value = Account;

    fn untyped(self) -> Key {
        Key::Account(self.0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct NoncePageKey {
    address: Address,
    page: u64,
}

impl NoncePageKey {
    /// The page that holds the sender's nonce.
    pub fn of(sender: &Sender) -> Self {
        Self {
            address: sender.address,
            page: NoncePage::number(sender.nonce),
        }
    }
}

impl TypedKey for NoncePageKey {
    type Value = NoncePage;

    fn untyped(self) -> Key {
        Key::Nonces(self.address, self.page)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct AssetsKey;

impl TypedKey for AssetsKey {
    type Value = Arc<Vec<Asset>>;

    fn untyped(self) -> Key {
        Key::Assets
    }

    fn read(state: &State, _: &Hash) -> Result<Option<Self::Value>, ReadError> {
        Ok(Some(state.assets.clone()))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct GovernanceKey;

impl TypedKey for GovernanceKey {
    type Value = Arc<Governance>;

    fn untyped(self) -> Key {
        Key::Governance
    }

    fn read(state: &State, _: &Hash) -> Result<Option<Self::Value>, ReadError> {
        Ok(Some(state.governance.clone()))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ProfileKey(pub Address);

impl TypedKey for ProfileKey {
    type Value = Profile;

    fn untyped(self) -> Key {
        Key::Profile(self.0)
    }
}

/// By the registrar at its top.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LineKey(pub Address);

impl TypedKey for LineKey {
    type Value = LineState;

    fn untyped(self) -> Key {
        Key::Line(self.0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct DirectoryKey;

impl TypedKey for DirectoryKey {
    type Value = Directory;

    fn untyped(self) -> Key {
        Key::Directory
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct QueueTotalsKey;

impl TypedKey for QueueTotalsKey {
    type Value = QueueTotals;

    fn untyped(self) -> Key {
        Key::QueueTotals
    }
}

impl TypedKey for PaymentId {
    type Value = QueuedPayment;

    fn untyped(self) -> Key {
        Key::Payment(self)
    }
}

/// Which of 256 neighbouring nonces an account has spent. It is encoded as a [`struct@Hash`] is,
/// which gives the same 32 bytes faster than an array would.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Hash", into = "Hash")]
pub(crate) struct NoncePage(pub [u8; 32]);

impl From<Hash> for NoncePage {
    fn from(bytes: Hash) -> Self {
        Self(bytes.0)
    }
}

impl From<NoncePage> for Hash {
    fn from(page: NoncePage) -> Self {
        Self(page.0)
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

type Found<K> = (Hash, Option<<K as TypedKey>::Value>);

fn read<T: DeserializeOwned>(tree: &Tree, path: &Hash) -> Result<Option<T>, ReadError> {
    tree.get(path, decode)?
        .transpose()
        .map_err(|error| ReadError(format!("state entry {path} is damaged: {error}")))
}

/// The error for a state that lacks one of the two entries that every state has.
pub(super) fn missing_entry() -> ReadError {
    ReadError("the state lacks its assets or its members".into())
}

impl State {
    pub fn new(tree: Tree) -> Result<Self, ReadError> {
        Ok(Self {
            assets: read(&tree, &Key::Assets.path())?.ok_or_else(missing_entry)?,
            governance: read(&tree, &Key::Governance.path())?.ok_or_else(missing_entry)?,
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

    /// The same state, for a caller that must neither wait for other threads nor take their time.
    pub fn on_one_thread(&self) -> Self {
        Self {
            tree: self.tree.clone().with_workers(Workers::default()),
            ..self.clone()
        }
    }

    pub(super) fn get<K: TypedKey>(&self, key: K) -> Result<Option<K::Value>, ReadError> {
        K::read(self, &key.untyped().path())
    }

    /// The path and the entry of each key, in order.
    pub(super) fn read_each<K: TypedKey>(
        &self,
        keys: &[K],
    ) -> Result<impl Iterator<Item = Found<K>> + use<K>, ReadError> {
        let damaged = |error| ReadError(format!("a state entry is damaged: {error}"));
        let read = |keys: &[K]| {
            let paths = Vec::from_iter(keys.iter().map(|key| key.untyped().path()));
            let mut found = Vec::with_capacity(keys.len());
            self.tree.get_each(&paths, |value| {
                found.push((
                    paths[found.len()],
                    value.map(decode).transpose().map_err(damaged)?,
                ));
                Ok(())
            })?;
            Ok(found)
        };
        let parts = self
            .tree
            .workers()
            .map_parts(keys, LEAST_ENTRIES, &|keys| vec![read(keys)]);
        let parts: Vec<_> = parts.into_iter().collect::<Result<_, ReadError>>()?;
        Ok(parts.into_iter().flatten())
    }

    pub fn account(&self, address: &Address) -> Result<Option<Account>, ReadError> {
        self.get(AccountKey(*address))
    }

    pub fn is_spent(&self, sender: &Sender) -> Result<bool, ReadError> {
        let page = self.get(NoncePageKey::of(sender))?;
        Ok(page.is_some_and(|page| page.has(sender.nonce)))
    }
}
