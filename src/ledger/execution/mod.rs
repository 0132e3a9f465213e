//! Admits transactions and runs them, all or nothing, over a working copy of the state.

use std::{
    collections::{BTreeSet, hash_map::Entry},
    mem,
    sync::Arc,
};

use foldhash::HashMap;
use serde::de::DeserializeOwned;

use super::{
    Account, Address, Asset, AssetCode, Failure, Governance, MAX_LIFETIME_MS, Movement, Operation,
    Outcome, ReadError, Reason, Sender, State, Transaction,
    state::{Key, NoncePage},
    tree::Leaf,
};
use crate::{crypto::Hash, encoding::encode};

/// Why execution stopped: a verdict on the transaction, or a fault of this node's disk, which never is one.
#[derive(Debug)]
pub(super) enum Stop {
    Refused(Reason),
    Read(ReadError),
}

impl From<Reason> for Stop {
    fn from(reason: Reason) -> Self {
        Self::Refused(reason)
    }
}

impl From<ReadError> for Stop {
    fn from(error: ReadError) -> Self {
        Self::Read(error)
    }
}

pub(super) fn require(condition: bool, otherwise: Reason) -> Result<(), Stop> {
    if condition {
        Ok(())
    } else {
        Err(otherwise.into())
    }
}

/// The outer error is fatal to the node; the inner one is about the transaction.
pub(crate) type Verdict<T> = Result<Result<T, Reason>, ReadError>;

fn verdict<T>(result: Result<T, Stop>) -> Verdict<T> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Stop::Refused(reason)) => Ok(Err(reason)),
        Err(Stop::Read(error)) => Err(error),
    }
}

/// An entry that has been read, and perhaps changed.
struct Slot<T> {
    path: Hash,
    value: T,
    /// The number of the last transaction that changed it, counting from 1; or 0.
    changed_by: u64,
}

/// Transactions applied on top of a state at one block time. Each entry is read and written once.
pub(crate) struct Execution {
    base: State,
    pub(super) time_ms: u64,
    accounts: HashMap<Address, Slot<Option<Account>>>,
    nonces: HashMap<(Address, u64), Slot<NoncePage>>,
    pub(super) assets: Arc<Vec<Asset>>,
    pub(super) governance: Arc<Governance>,
    /// How many transactions have been admitted, the running one included.
    transactions: u64,
    /// The running operation's index, and its transaction's movements so far.
    pub(super) operation: u16,
    pub(super) movements: Vec<Movement>,
    /// Accounts as they were before the running transaction changed them.
    undo: Vec<(Address, Option<Account>)>,
    /// The senders whose transactions, if authorised before, may no longer be.
    pub(super) authority_changed: BTreeSet<Address>,
}

impl Execution {
    pub fn new(base: &State, time_ms: u64) -> Self {
        Self {
            base: base.clone(),
            time_ms,
            accounts: HashMap::default(),
            nonces: HashMap::default(),
            assets: base.assets.clone(),
            governance: base.governance.clone(),
            transactions: 0,
            operation: 0,
            movements: Vec::new(),
            undo: Vec::new(),
            authority_changed: BTreeSet::new(),
        }
    }

    /// Reads the entries that admitting these transactions will need, and those of `payees`, all at once.
    /// It changes no result, and is much faster than reading each when its turn comes.
    pub fn read_ahead<'a>(
        &mut self,
        transactions: impl Iterator<Item = &'a Transaction>,
        payees: impl Iterator<Item = Address>,
    ) -> Result<(), ReadError> {
        let senders: Vec<_> = transactions.flat_map(|t| &t.body().senders).collect();
        let pages = senders
            .iter()
            .map(|sender| (sender.address, NoncePage::number(sender.nonce)));
        fill(
            &mut self.nonces,
            &self.base,
            pages.collect(),
            |(a, page)| Key::Nonces(a, page),
            Option::unwrap_or_default,
        )?;
        let addresses = senders.iter().map(|sender| sender.address).chain(payees);
        fill(
            &mut self.accounts,
            &self.base,
            addresses.collect(),
            Key::Account,
            |account| account,
        )
    }

    /// Whether the transaction may be in a block here, its signatures aside.
    pub fn admit(&mut self, transaction: &Transaction) -> Verdict<()> {
        verdict(self.check(transaction))
    }

    fn check(&mut self, transaction: &Transaction) -> Result<(), Stop> {
        let body = transaction.body();
        // First, since it is the one refusal that tells a client its transaction's fate.
        for sender in &body.senders {
            require(
                !self.nonce_page(sender)?.value.has(sender.nonce),
                Reason::NonceUsed,
            )?;
        }
        require(self.time_ms < body.expires_at_ms, Reason::Expired)?;
        require(
            body.expires_at_ms - self.time_ms <= MAX_LIFETIME_MS,
            Reason::ExpiresTooLate,
        )?;

        // Bit i stands for signature i.
        let signed_by = |keys: &[_]| {
            let signers = transaction.signatures().iter().enumerate();
            signers.fold(0u32, |bits, (i, (key, _))| {
                bits | u32::from(keys.contains(key)) << i
            })
        };
        let mut used = 0;
        for Sender { address, .. } in &body.senders {
            let (signers, threshold) = match self.account(address)? {
                Some(account) if account.frozen => return Err(Reason::Frozen.into()),
                Some(account) => (signed_by(&account.keys), account.threshold),
                None => {
                    let is_node = self.governance.nodes().any(|node| node.key == address.0);
                    require(is_node, Reason::UnknownSender)?;
                    let notice = matches!(body.operations[..], [] | [Operation::Ready { .. }]);
                    require(notice && body.senders.len() == 1, Reason::Unauthorized)?;
                    (signed_by(&[address.0]), 1)
                }
            };
            require(
                signers.count_ones() >= threshold.into(),
                Reason::Unauthorized,
            )?;
            used |= signers;
        }
        require(
            used.count_ones() as usize == transaction.signatures().len(),
            Reason::Unauthorized,
        )
    }

    /// Runs a transaction whose signatures the caller vouches for. A rejected one changes nothing.
    pub fn apply(&mut self, transaction: &Transaction) -> Verdict<Outcome> {
        if let Err(reason) = self.admit(transaction)? {
            return Ok(Err(reason));
        }
        let body = transaction.body();
        self.transactions += 1;
        let number = self.transactions;
        for sender in &body.senders {
            let page = self.nonce_page(sender)?;
            page.value.insert(sender.nonce);
            page.changed_by = number;
        }
        self.undo.clear();
        self.movements = Vec::with_capacity(2 * body.operations.len());
        let before = (self.assets.clone(), self.governance.clone());
        for (index, operation) in (0..).zip(&body.operations) {
            self.operation = index;
            if let Err(reason) = verdict(self.operate(operation, transaction.hash()))? {
                (self.assets, self.governance) = before;
                for (address, account) in mem::take(&mut self.undo) {
                    account_slot(&mut self.accounts, &self.base, &address)?.value = account;
                }
                let failure = Some(Failure {
                    operation: index,
                    reason,
                });
                return Ok(Ok(Outcome {
                    failure,
                    movements: Vec::new(),
                }));
            }
        }
        Ok(Ok(Outcome {
            failure: None,
            movements: mem::take(&mut self.movements),
        }))
    }

    /// The state after block `height`, and the senders whose pooled transactions need admitting again.
    pub fn finish(mut self, height: u64) -> Result<(State, BTreeSet<Address>), ReadError> {
        let before = self.base.governance.clone();
        let seats = |g: &Governance| -> Vec<_> {
            g.members
                .iter()
                .map(|member| (member.name.clone(), member.key))
                .collect()
        };
        let mut leaves = Vec::with_capacity(self.accounts.len() + self.nonces.len() + 2);
        if !Arc::ptr_eq(&self.governance, &before) {
            if seats(&self.governance) != seats(&before) {
                let governance = self.governance_mut();
                governance.epoch += 1;
                governance.previous_members = before.members.clone();
            }
            self.authority_changed
                .extend(before.nodes().map(|node| Address(node.key)));
            leaves.push(Leaf::new(Key::Governance.path(), encode(&self.governance)));
        }
        if !Arc::ptr_eq(&self.assets, &self.base.assets) {
            leaves.push(Leaf::new(Key::Assets.path(), encode(&self.assets)));
        }
        // The maps' order does not matter: the tree sorts by path.
        for slot in self.accounts.values().filter(|slot| slot.changed_by > 0) {
            leaves.extend(
                slot.value
                    .as_ref()
                    .map(|account| Leaf::new(slot.path, encode(account))),
            );
        }
        for slot in self.nonces.values().filter(|slot| slot.changed_by > 0) {
            leaves.push(Leaf::new(slot.path, slot.value.0));
        }
        let tree = self.base.tree.update(leaves, height)?;
        let state = State {
            tree,
            assets: self.assets,
            governance: self.governance,
        };
        Ok((state, self.authority_changed))
    }

    fn nonce_page(&mut self, sender: &Sender) -> Result<&mut Slot<NoncePage>, ReadError> {
        Ok(
            match self
                .nonces
                .entry((sender.address, NoncePage::number(sender.nonce)))
            {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let path = Key::nonces(sender).path();
                    let value = self.base.read(&path)?.unwrap_or_default();
                    entry.insert(Slot {
                        path,
                        value,
                        changed_by: 0,
                    })
                }
            },
        )
    }

    pub(super) fn account(&mut self, address: &Address) -> Result<Option<&Account>, ReadError> {
        Ok(account_slot(&mut self.accounts, &self.base, address)?
            .value
            .as_ref())
    }

    pub(super) fn account_mut(
        &mut self,
        address: &Address,
    ) -> Result<&mut Option<Account>, ReadError> {
        let slot = account_slot(&mut self.accounts, &self.base, address)?;
        if mem::replace(&mut slot.changed_by, self.transactions) != self.transactions {
            self.undo.push((*address, slot.value.clone()));
        }
        Ok(&mut slot.value)
    }

    /// The asset's index.
    pub(super) fn asset(&self, code: AssetCode) -> Result<usize, Reason> {
        (self.assets.binary_search_by_key(&code, |asset| asset.code))
            .map_err(|_| Reason::UnknownAsset)
    }

    pub(super) fn assets_mut(&mut self) -> &mut Vec<Asset> {
        Arc::make_mut(&mut self.assets)
    }

    pub(super) fn governance_mut(&mut self) -> &mut Governance {
        Arc::make_mut(&mut self.governance)
    }
}

/// Reads those of the entries that have no slot yet.
fn fill<K: Copy + Eq + std::hash::Hash, S: DeserializeOwned, T>(
    slots: &mut HashMap<K, Slot<T>>,
    base: &State,
    mut keys: Vec<K>,
    name: impl Fn(K) -> Key,
    value: impl Fn(Option<S>) -> T,
) -> Result<(), ReadError> {
    let mut paths = Vec::with_capacity(keys.len());
    slots.reserve(keys.len());
    keys.retain(|&key| {
        let Entry::Vacant(entry) = slots.entry(key) else {
            return false;
        };
        paths.push(
            entry
                .insert(Slot {
                    path: name(key).path(),
                    value: value(None),
                    changed_by: 0,
                })
                .path,
        );
        true
    });
    let mut keys = keys.iter();
    base.read_each(&paths, |stored| {
        if let Some(slot) = keys.next().and_then(|key| slots.get_mut(key)) {
            slot.value = value(stored);
        }
    })
}

fn account_slot<'a>(
    accounts: &'a mut HashMap<Address, Slot<Option<Account>>>,
    base: &State,
    address: &Address,
) -> Result<&'a mut Slot<Option<Account>>, ReadError> {
    Ok(match accounts.entry(*address) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => {
            let path = Key::Account(*address).path();
            entry.insert(Slot {
                path,
                value: base.read(&path)?,
                changed_by: 0,
            })
        }
    })
}
