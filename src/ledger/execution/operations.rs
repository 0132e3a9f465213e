//! What each operation does to accounts and assets.

use super::{
    Account, Address, AssetCode, Delta, Hold, Movement, Operation, Reason, Units,
    account::MAX_HOLDS,
    execution::{Execution, Stop, require},
};
use crate::crypto::Hash;

impl Execution {
    /// Applies one operation. On an error the caller undoes the whole transaction.
    pub(super) fn operate(&mut self, operation: &Operation, hash: Hash) -> Result<(), Stop> {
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
            } => {
                require(
                    self.account(&by)?.is_some_and(|a| a.registrar),
                    Reason::NotRegistrar,
                )?;
                require(self.account(&address)?.is_none(), Reason::AccountExists)?;
                require(!self.governance.is_node_key(&address.0), Reason::KeyInUse)?;
                // Or any registrar could veto a new node, by opening an account at its key.
                require(
                    !self.governance.is_proposed_key(&address.0, self.time_ms),
                    Reason::KeyInUse,
                )?;
                require(address.0.is_usable(), Reason::UnusableKey)?;
                *self.account_mut(&address)? = Some(Account::new(address, registrar));
                Ok(())
            }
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
            } => {
                require(keys.iter().all(|key| key.is_usable()), Reason::UnusableKey)?;
                self.authority_changed.insert(account);
                let account = self.existing(&account)?;
                (account.keys, account.threshold) = (keys.clone(), threshold);
                Ok(())
            }
            Operation::Hold {
                from,
                to: payee,
                asset,
                units,
                deadline_ms,
                ..
            } => {
                self.check_payment(&payee, asset)?;
                require(self.time_ms < deadline_ms, Reason::DeadlinePassed)?;
                self.post(&from, asset, Delta::debit(units))?;
                let payer = self.existing(&from)?;
                require(payer.holds.len() < MAX_HOLDS, Reason::TooManyHolds)?;
                payer.holds.push(Hold {
                    id: payer.movements,
                    payee,
                    asset,
                    units,
                    deadline_ms,
                });
                Ok(())
            }
            Operation::Capture {
                by,
                payer,
                hold,
                units,
                ..
            } => {
                let hold = self.take_hold(&payer, hold)?;
                require(by == hold.payee, Reason::NotParty)?;
                require(!self.existing(&payer)?.frozen, Reason::Frozen)?;
                require(self.time_ms < hold.deadline_ms, Reason::DeadlinePassed)?;
                let rest = Delta::debit(units)
                    .apply(hold.units)
                    .ok_or(Reason::ExceedsHold)?;
                self.post(&by, hold.asset, Delta::credit(units))?;
                if rest > Units(0) {
                    self.post(&payer, hold.asset, Delta::credit(rest))?;
                }
                Ok(())
            }
            Operation::Release {
                by, payer, hold, ..
            } => {
                let hold = self.take_hold(&payer, hold)?;
                if by != hold.payee {
                    require(by == payer, Reason::NotParty)?;
                    require(self.time_ms >= hold.deadline_ms, Reason::DeadlineNotReached)?;
                }
                self.post(&payer, hold.asset, Delta::credit(hold.units))
            }
            Operation::Propose { by, ref change } => self.propose(&by, change, hash),
            Operation::Approve { by, proposal } => self.approve(&by, proposal),
            Operation::Ready { node } => self.ready(&node),
        }
    }

    fn check_payment(&mut self, to: &Address, asset: AssetCode) -> Result<(), Stop> {
        self.asset(asset)?;
        require(self.account(to)?.is_some(), Reason::UnknownRecipient)
    }

    fn existing(&mut self, address: &Address) -> Result<&mut Account, Stop> {
        Ok(self
            .account_mut(address)?
            .as_mut()
            .ok_or(Reason::UnknownAccount)?)
    }

    fn change_supply(&mut self, by: &Address, code: AssetCode, delta: Delta) -> Result<(), Stop> {
        let index = self.asset(code)?;
        let asset = &mut self.assets_mut()[index];
        require(asset.issuer == *by, Reason::NotIssuer)?;
        asset.supply = changed(asset.supply, delta)?;
        Ok(())
    }

    fn take_hold(&mut self, payer: &Address, id: u64) -> Result<Hold, Stop> {
        let holds = &mut self
            .account_mut(payer)?
            .as_mut()
            .ok_or(Reason::UnknownHold)?
            .holds;
        let index = holds.iter().position(|hold| hold.id == id);
        Ok(holds.remove(index.ok_or(Reason::UnknownHold)?))
    }

    /// The one place where a balance changes, so every change is a numbered movement.
    fn post(&mut self, address: &Address, asset: AssetCode, delta: Delta) -> Result<(), Stop> {
        require(delta.units() > Units(0), Reason::ZeroAmount)?;
        let operation = self.operation;
        let account = self.existing(address)?;
        account.movements += 1;
        let seq = account.movements;
        let balance = account.balance_mut(asset);
        balance.units = changed(balance.units, delta)?;
        let movement = Movement {
            operation,
            account: *address,
            seq,
            previous_seq: std::mem::replace(&mut balance.last_seq, seq),
            asset,
            delta,
            balance_after: balance.units,
        };
        self.movements.push(movement);
        Ok(())
    }
}

fn changed(units: Units, delta: Delta) -> Result<Units, Reason> {
    let reason = if delta.is_debit() {
        Reason::InsufficientFunds
    } else {
        Reason::Overflow
    };
    delta.apply(units).ok_or(reason)
}
