//! What each operation does to accounts and assets.

use std::mem;

use super::{Abort, Execution, require};
use crate::{
    crypto::{Hash, PublicKey},
    ledger::{
        Account, Address, AssetCode, Delta, Hold, Movement, Operation, PaymentId, QueueStatus,
        QueuedPayment, Reason, Servicer, Units, account::MAX_HOLDS, list::HoldsFor,
        state::AccountKey,
    },
};

impl Execution {
    /// Applies one operation. On an error the caller undoes the whole transaction.
    pub(super) fn apply_operation(
        &mut self,
        operation: &Operation,
        transaction: Hash,
    ) -> Result<(), Abort> {
        match *operation {
            Operation::Transfer {
                from,
                to,
                asset,
                units,
                ..
            } => {
                self.check_payment(&to, asset)?;
                self.post(&from, asset, Delta::debit(units))?;
                self.post(&to, asset, Delta::credit(units))
            }
            Operation::Open {
                by,
                address,
                registrar,
            } => self.open(&by, address, registrar),
            Operation::Mint {
                by,
                to,
                asset,
                units,
                ..
            } => {
                self.check_payment(&to, asset)?;
                self.change_supply(&by, asset, Delta::credit(units))?;
                self.post(&to, asset, Delta::credit(units))
            }
            Operation::Burn {
                by, asset, units, ..
            } => {
                self.change_supply(&by, asset, Delta::debit(units))?;
                self.post(&by, asset, Delta::debit(units))
            }
            Operation::SetKeys {
                account,
                ref keys,
                threshold,
            } => self.set_keys(account, keys, threshold),
            Operation::Hold {
                from,
                to,
                asset,
                units,
                deadline_ms,
                ..
            } => self.hold(&from, to, asset, units, deadline_ms),
            Operation::Capture {
                by,
                payer,
                hold,
                units,
                ..
            } => self.capture(&by, &payer, hold, units),
            Operation::Release {
                by, payer, hold, ..
            } => self.release(&by, &payer, hold),
            Operation::Propose { by, ref change } => self.propose(&by, change, transaction),
            Operation::Approve { by, proposal } => self.approve(&by, proposal),
            Operation::Ready { node } => self.ready(&node),

            Operation::Queue {
                from,
                to,
                asset,
                units,
                urgent,
                deadline_ms,
                ref reference,
            } => {
                let payment = QueuedPayment {
                    from,
                    to,
                    asset,
                    units,
                    reference: reference.clone(),
                    urgent,
                    deadline_ms,
                    queued_ms: self.time_ms,
                    place: 0,
                    line: self.line_of(&from)?,
                    status: QueueStatus::Waiting,
                    ended_by: None,
                };
                self.queue(PaymentId::new(transaction, self.operation_index), payment)
            }
            Operation::CancelQueued { by, payment } => {
                self.cancel_queued(&by, payment, transaction)
            }
            Operation::Prioritise {
                by,
                payment,
                urgent,
            } => self.prioritise(&by, payment, urgent),
            Operation::Settle {
                ref payments,
                ref lapsed,
                ..
            } => self.settle(payments, lapsed, transaction),

            Operation::SetServicer {
                account,
                servicer,
                recovery_delay_ms,
            } => {
                let servicer = servicer.map(|address| Servicer {
                    address,
                    recovery_delay_ms,
                });
                self.set_servicer(&account, servicer)
            }
            Operation::SetBlocked {
                by,
                account,
                blocked,
            } => self.set_blocked(&by, &account, blocked),
            Operation::StartRecovery {
                by,
                account,
                ref keys,
                threshold,
            } => self.start_recovery(&by, &account, keys, threshold),
            Operation::CompleteRecovery {
                by,
                account,
                ref keys,
                threshold,
            } => self.complete_recovery(&by, &account, keys, threshold),
            Operation::Object { account } => self.object(&account),
            Operation::PublishKey { account, key } => {
                self.profile_mut(&account)?.sealing_key = Some(key);
                Ok(())
            }
            // Its readers find it in the block.
            Operation::Attach { .. } => Ok(()),
        }
    }

    fn open(&mut self, by: &Address, address: Address, registrar: bool) -> Result<(), Abort> {
        let is_registrar = self.account(by)?.is_some_and(|account| account.registrar);
        require(is_registrar, Reason::NotRegistrar)?;
        require(!self.line(by)?.revoked, Reason::LineRevoked)?;
        require(self.account(&address)?.is_none(), Reason::AccountExists)?;
        require(!self.governance().is_node_key(&address.0), Reason::KeyInUse)?;
        // Otherwise any registrar could veto a new node, by opening an account at its key.
        let is_proposed = self.governance().is_proposed_key(&address.0, self.time_ms);
        require(!is_proposed, Reason::KeyInUse)?;
        require(address.0.is_usable(), Reason::UnusableKey)?;
        if self.rules.has_profiles() {
            self.profile_mut(&address)?.line = Some(self.line_of(by)?);
        }
        let account = Account::new(address, registrar);
        Ok(self.state.put(AccountKey(address), account)?)
    }

    pub(super) fn set_keys(
        &mut self,
        address: Address,
        keys: &[PublicKey],
        threshold: u8,
    ) -> Result<(), Abort> {
        require(keys.iter().all(PublicKey::is_usable), Reason::UnusableKey)?;
        self.changes.authority.insert(address);
        // Whoever can change the keys has not lost them.
        self.end_recovery(&address)?;
        let account = self.account_mut(&address)?;
        account.keys = keys.to_vec();
        account.threshold = threshold;
        Ok(())
    }

    fn hold(
        &mut self,
        payer: &Address,
        payee: Address,
        asset: AssetCode,
        units: Units,
        deadline_ms: u64,
    ) -> Result<(), Abort> {
        self.check_payment(&payee, asset)?;
        require(self.time_ms < deadline_ms, Reason::DeadlinePassed)?;
        self.post(payer, asset, Delta::debit(units))?;
        let account = self.account_mut(payer)?;
        require(account.holds.len() < MAX_HOLDS, Reason::TooManyHolds)?;
        let id = account.movements;
        account.holds.push(Hold {
            id,
            payee,
            asset,
            units,
            deadline_ms,
        });
        if self.rules.has_profiles() {
            self.state.push(HoldsFor(payee), (*payer, id))?;
        }
        Ok(())
    }

    fn capture(
        &mut self,
        by: &Address,
        payer: &Address,
        id: u64,
        units: Units,
    ) -> Result<(), Abort> {
        let hold = self.take_hold(payer, id)?;
        require(*by == hold.payee, Reason::NotParty)?;
        // A block does not count, or a payer could go back on a hold through a servicer of its own.
        self.check_not_frozen(payer)?;
        require(self.time_ms < hold.deadline_ms, Reason::DeadlinePassed)?;
        let rest = Delta::debit(units).apply(hold.units);
        let rest = rest.ok_or(Reason::ExceedsHold)?;
        self.post(by, hold.asset, Delta::credit(units))?;
        if rest > Units(0) {
            self.post(payer, hold.asset, Delta::credit(rest))?;
        }
        Ok(())
    }

    fn release(&mut self, by: &Address, payer: &Address, id: u64) -> Result<(), Abort> {
        let hold = self.take_hold(payer, id)?;
        if *by != hold.payee {
            require(by == payer, Reason::NotParty)?;
            require(self.time_ms >= hold.deadline_ms, Reason::DeadlineNotReached)?;
        }
        self.post(payer, hold.asset, Delta::credit(hold.units))
    }

    pub(super) fn check_payment(&mut self, to: &Address, asset: AssetCode) -> Result<(), Abort> {
        self.asset_index(asset)?;
        require(self.account(to)?.is_some(), Reason::UnknownRecipient)
    }

    fn change_supply(&mut self, by: &Address, code: AssetCode, delta: Delta) -> Result<(), Abort> {
        let index = self.asset_index(code)?;
        let asset = &mut self.state.assets_mut()?[index];
        require(asset.issuer == *by, Reason::NotIssuer)?;
        asset.supply = apply_delta(asset.supply, delta)?;
        Ok(())
    }

    fn take_hold(&mut self, payer: &Address, id: u64) -> Result<Hold, Abort> {
        let entry = self.state.entry_mut(AccountKey(*payer))?;
        let holds = &mut entry.as_mut().ok_or(Reason::UnknownHold)?.holds;
        let index = holds.iter().position(|hold| hold.id == id);
        let hold = holds.remove(index.ok_or(Reason::UnknownHold)?);
        self.state.remove(HoldsFor(hold.payee), (*payer, id))?;
        Ok(hold)
    }

    /// The one place where a balance changes, so every change is a numbered movement.
    pub(super) fn post(
        &mut self,
        address: &Address,
        asset: AssetCode,
        delta: Delta,
    ) -> Result<(), Abort> {
        require(delta.units() > Units(0), Reason::ZeroAmount)?;
        let operation = self.operation_index;
        let account = self.account_mut(address)?;
        account.movements += 1;
        let seq = account.movements;
        let balance = account.balance_mut(asset);
        balance.units = apply_delta(balance.units, delta)?;
        let movement = Movement {
            operation,
            account: *address,
            seq,
            previous_seq: mem::replace(&mut balance.last_seq, seq),
            asset,
            delta,
            balance_after: balance.units,
        };
        self.movements.push(movement);
        Ok(())
    }
}

fn apply_delta(units: Units, delta: Delta) -> Result<Units, Reason> {
    let reason = if delta.is_debit() {
        Reason::InsufficientFunds
    } else {
        Reason::Overflow
    };
    delta.apply(units).ok_or(reason)
}
