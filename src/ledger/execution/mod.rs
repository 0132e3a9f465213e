//! Runs transactions, each all or nothing, over a working copy of the state.

mod admission;
mod customers;
mod operations;
mod proposals;
mod queues;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, mem, sync::Arc};

use super::{
    Account, Address, AssetCode, Failure, Governance, Movement, Outcome, PaymentId, QueuedPayment,
    ReadError, Reason, Rules, State, Transaction,
    overlay::Overlay,
    state::{AccountKey, NoncePageKey, ProfileKey},
};

/// Why execution stopped early.
#[derive(Debug)]
enum Abort {
    /// A verdict on the transaction.
    Refused(Reason),
    /// A fault of this node's disk, which never is a verdict.
    Read(ReadError),
}

impl From<Reason> for Abort {
    fn from(reason: Reason) -> Self {
        Self::Refused(reason)
    }
}

impl From<ReadError> for Abort {
    fn from(error: ReadError) -> Self {
        Self::Read(error)
    }
}

fn require(condition: bool, otherwise: Reason) -> Result<(), Abort> {
    if condition {
        Ok(())
    } else {
        Err(otherwise.into())
    }
}

/// The outer error is fatal to the node; the inner one is about the transaction.
pub(crate) type Verdict<T> = Result<Result<T, Reason>, ReadError>;

fn verdict<T>(result: Result<T, Abort>) -> Verdict<T> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Abort::Refused(reason)) => Ok(Err(reason)),
        Err(Abort::Read(error)) => Err(error),
    }
}

/// Transactions applied on top of a parent block's state, at one block time.
pub(crate) struct Execution {
    state: Overlay,
    rules: Rules,
    time_ms: u64,
    /// The index of the running operation in its transaction.
    operation_index: u16,
    /// The running transaction's movements so far.
    movements: Vec<Movement>,
    changes: Changes,
}

/// What a block has changed, for those that keep something beside the state. It is not undone when
/// a transaction fails, since naming too much only has them look again.
#[derive(Clone, Default)]
pub(crate) struct Changes {
    /// The accounts that may have gained or lost the right to send.
    pub authority: BTreeSet<Address>,
    /// Whether that holds for a whole line, whose accounts cannot be listed.
    pub is_any_line_changed: bool,
    /// The queued payments that it has made or changed, as they now are.
    pub payments: Vec<(PaymentId, QueuedPayment)>,
}

impl Execution {
    pub fn new(parent: &State, time_ms: u64) -> Self {
        Self {
            state: Overlay::new(parent),
            rules: Rules::after(parent),
            time_ms,
            operation_index: 0,
            movements: Vec::new(),
            changes: Changes::default(),
        }
    }

    pub fn rules(&self) -> Rules {
        self.rules
    }

    /// Reads, all at once, the entries that admitting these transactions will need, and the
    /// accounts of `others`. It changes no result, and is much faster than reading each in turn.
    pub fn read_ahead<'a>(
        &mut self,
        transactions: impl Iterator<Item = &'a Transaction>,
        others: impl Iterator<Item = Address>,
    ) -> Result<(), ReadError> {
        let senders: Vec<_> = transactions.flat_map(|t| &t.body().senders).collect();
        let pages = senders.iter().map(|sender| NoncePageKey::of(sender));
        self.state.prefetch(pages.collect())?;
        let addresses = || senders.iter().map(|sender| sender.address);
        if self.rules.has_profiles() {
            self.state.prefetch(addresses().map(ProfileKey).collect())?;
        }
        let accounts = addresses().chain(others).map(AccountKey);
        self.state.prefetch(accounts.collect())
    }

    /// Whether the transaction may be in a block here, its signatures aside.
    pub fn admit(&mut self, transaction: &Transaction) -> Verdict<()> {
        verdict(self.check_admission(transaction))
    }

    /// Runs a transaction whose signatures the caller vouches for. A rejected one changes nothing.
    pub fn apply(&mut self, transaction: &Transaction) -> Verdict<Outcome> {
        if let Err(reason) = self.admit(transaction)? {
            return Ok(Err(reason));
        }
        // Before the savepoint, since a transaction that fails still spends its nonces.
        for sender in &transaction.body().senders {
            let page = self.state.entry_mut(NoncePageKey::of(sender))?;
            page.get_or_insert_default().insert(sender.nonce);
        }
        self.state.begin();
        let outcome = self.apply_operations(transaction);
        if outcome
            .as_ref()
            .is_ok_and(|outcome| outcome.failure.is_none())
        {
            self.state.commit();
        } else {
            self.state.undo();
        }
        outcome.map(Ok)
    }

    /// Applies the operations in order, up to the first that fails.
    fn apply_operations(&mut self, transaction: &Transaction) -> Result<Outcome, ReadError> {
        let operations = &transaction.body().operations;
        self.movements = Vec::with_capacity(2 * operations.len());
        for (index, operation) in (0..).zip(operations) {
            self.operation_index = index;
            if let Err(reason) = verdict(self.apply_operation(operation, transaction.hash()))? {
                let failure = Failure {
                    operation: index,
                    reason,
                };
                return Ok(Outcome {
                    failure: Some(failure),
                    movements: Vec::new(),
                });
            }
        }
        Ok(Outcome {
            failure: None,
            movements: mem::take(&mut self.movements),
        })
    }

    /// The state after block `height`.
    pub fn finish(mut self, height: u64) -> Result<(State, Changes), ReadError> {
        let before = self.state.base().governance.clone();
        if !Arc::ptr_eq(self.governance(), &before) {
            if !self.governance().has_same_validators(&before) {
                let governance = self.state.governance_mut()?;
                governance.epoch += 1;
                governance.previous_members = before.members.clone();
            }
            // One that is no longer an admin is frozen with its line, and a new one is not.
            let after = self.governance().clone();
            for node in before.nodes().chain(after.nodes()) {
                self.changes.authority.extend([node.key.into(), node.admin]);
            }
        }
        self.changes.payments = self.state.changed_payments();
        Ok((self.state.finish(height)?, self.changes))
    }

    /// As this block has left it so far. For the protocol version, ask `rules` instead.
    pub fn governance(&self) -> &Arc<Governance> {
        self.state.governance()
    }

    fn account(&mut self, address: &Address) -> Result<Option<&Account>, ReadError> {
        self.state.get(AccountKey(*address))
    }

    /// An account that must be open.
    fn account_mut(&mut self, address: &Address) -> Result<&mut Account, Abort> {
        let entry = self.state.entry_mut(AccountKey(*address))?;
        Ok(entry.as_mut().ok_or(Reason::UnknownAccount)?)
    }

    fn asset_index(&self, code: AssetCode) -> Result<usize, Reason> {
        let assets = self.state.assets();
        let index = assets.binary_search_by_key(&code, |asset| asset.code);
        index.map_err(|_| Reason::UnknownAsset)
    }
}
