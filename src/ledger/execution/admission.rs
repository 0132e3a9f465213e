//! Whether a transaction may be in a block: its nonces, its operations' version, its time and its
//! authority.

use super::{Abort, Execution, require};
use crate::{
    crypto::PublicKey,
    ledger::{Address, MAX_LIFETIME_MS, Operation, Reason, Transaction, state::NoncePageKey},
};

/// Some of a transaction's signatures, of which there are at most 32. Bit i stands for the ith.
type Signers = u32;

impl Execution {
    pub(super) fn check_admission(&mut self, transaction: &Transaction) -> Result<(), Abort> {
        let body = transaction.body();
        // First, since it is the one refusal that tells a client its transaction's fate.
        for sender in &body.senders {
            let page = self.state.get(NoncePageKey::of(sender))?;
            let is_spent = page.is_some_and(|page| page.has(sender.nonce));
            require(!is_spent, Reason::NonceUsed)?;
        }
        // A node that knows only this version cannot decode a later operation, and calls the
        // transaction malformed. Every node must give that verdict.
        for operation in &body.operations {
            require(self.rules.allows(operation), Reason::Malformed)?;
        }
        require(self.time_ms < body.expires_at_ms, Reason::Expired)?;
        let lifetime_ms = body.expires_at_ms - self.time_ms;
        require(lifetime_ms <= MAX_LIFETIME_MS, Reason::ExpiresTooLate)?;

        let mut used: Signers = 0;
        for sender in &body.senders {
            used |= self.authorize(&sender.address, transaction)?;
        }
        let all_are_used = used.count_ones() as usize == transaction.signatures().len();
        require(all_are_used, Reason::Unauthorized)
    }

    /// Checks that the transaction may act for `sender`, and returns the signatures that say so.
    fn authorize(&mut self, sender: &Address, transaction: &Transaction) -> Result<Signers, Abort> {
        let is_node = self.governance().nodes().any(|node| node.key == sender.0);
        // First, so that nothing which is done to an account at a node's key holds up the node.
        if is_node {
            let as_node = authorize_node(sender, transaction);
            if as_node.is_ok() || self.account(sender)?.is_none() {
                return as_node;
            }
        }
        let is_objection = matches!(transaction.body().operations[..], [Operation::Object { account }] if account == *sender);
        if is_objection && self.is_being_recovered(sender)? {
            self.check_not_frozen(sender)?;
        } else {
            self.check_not_stopped(sender)?;
        }
        let account = self.account(sender)?.ok_or(Reason::UnknownSender)?;
        check_threshold(transaction, &account.keys, account.threshold)
    }
}

fn authorize_node(sender: &Address, transaction: &Transaction) -> Result<Signers, Abort> {
    let body = transaction.body();
    let node_may_send = match &body.operations[..] {
        [] => true,
        [only] => only.is_open_to_node_keys(),
        [_, _, ..] => false,
    };
    require(node_may_send, Reason::Unauthorized)?;
    require(body.senders.len() == 1, Reason::Unauthorized)?;
    check_threshold(transaction, &[sender.0], 1)
}

/// The transaction's signatures by any of `keys`, if there are at least `threshold`.
fn check_threshold(
    transaction: &Transaction,
    keys: &[PublicKey],
    threshold: u8,
) -> Result<Signers, Abort> {
    let mut signers: Signers = 0;
    for (index, (key, _)) in transaction.signatures().iter().enumerate() {
        if keys.contains(key) {
            signers |= 1 << index;
        }
    }
    let is_met = signers.count_ones() >= threshold.into();
    require(is_met, Reason::Unauthorized)?;
    Ok(signers)
}
