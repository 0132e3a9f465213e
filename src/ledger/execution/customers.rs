//! Who may stop an account or replace its keys: its servicer, and the members through its line.

use super::{Abort, Execution, require};
use crate::{
    crypto::PublicKey,
    ledger::{
        Address, LineState, Profile, ReadError, Reason, Recovery, Servicer,
        state::{LineKey, ProfileKey},
    },
};

impl Execution {
    /// The registrar at the top of an account's line, which may be the account itself.
    pub fn line_of(&mut self, address: &Address) -> Result<Address, ReadError> {
        let line = self.profile(address)?.and_then(|profile| profile.line);
        Ok(line.unwrap_or(*address))
    }

    pub(super) fn profile(&mut self, address: &Address) -> Result<Option<&Profile>, ReadError> {
        if !self.rules.has_profiles() {
            return Ok(None);
        }
        self.state.get(ProfileKey(*address))
    }

    pub(super) fn profile_mut(&mut self, address: &Address) -> Result<&mut Profile, ReadError> {
        let entry = self.state.entry_mut(ProfileKey(*address))?;
        Ok(entry.get_or_insert_default())
    }

    /// The state of the line that an account is in.
    pub(super) fn line(&mut self, address: &Address) -> Result<LineState, ReadError> {
        if !self.rules.has_profiles() {
            return Ok(LineState::default());
        }
        let top = self.line_of(address)?;
        Ok(self.state.get(LineKey(top))?.copied().unwrap_or_default())
    }

    pub(super) fn line_mut(&mut self, top: Address) -> Result<&mut LineState, ReadError> {
        Ok(self.state.entry_mut(LineKey(top))?.get_or_insert_default())
    }

    /// By a vote on the account, or on its line. A frozen admin could not vote for its own release.
    pub(super) fn is_frozen(&mut self, address: &Address) -> Result<bool, ReadError> {
        Ok(self.account(address)?.is_some_and(|account| account.frozen)
            || (self.line(address)?.frozen && !self.governance().is_admin(address)))
    }

    pub(super) fn check_not_frozen(&mut self, address: &Address) -> Result<(), Abort> {
        require(!self.is_frozen(address)?, Reason::Frozen)
    }

    /// Whether anything may leave an account.
    pub(super) fn check_not_stopped(&mut self, address: &Address) -> Result<(), Abort> {
        self.check_not_frozen(address)?;
        let is_blocked = self.profile(address)?.is_some_and(|one| one.blocked);
        require(!is_blocked, Reason::Blocked)
    }

    pub(super) fn set_servicer(
        &mut self,
        account: &Address,
        servicer: Option<Servicer>,
    ) -> Result<(), Abort> {
        if let Some(servicer) = servicer {
            let is_open = self.account(&servicer.address)?.is_some();
            require(is_open, Reason::UnknownAccount)?;
        }
        let profile = self.profile_mut(account)?;
        (profile.servicer, profile.recovery) = (servicer, None);
        Ok(())
    }

    /// Ends whatever its servicer has under way, and returns the profile if there is one.
    pub(super) fn end_recovery(
        &mut self,
        account: &Address,
    ) -> Result<Option<&mut Profile>, ReadError> {
        if self.profile(account)?.is_none() {
            return Ok(None);
        }
        // A blocked account may send an objection only while there is something to object to.
        self.changes.authority.insert(*account);
        let profile = self.profile_mut(account)?;
        profile.recovery = None;
        Ok(Some(profile))
    }

    fn check_servicer(&mut self, by: &Address, account: &Address) -> Result<(), Abort> {
        let servicer = self.profile(account)?.and_then(|profile| profile.servicer);
        let is_servicer = servicer.is_some_and(|servicer| servicer.address == *by);
        require(is_servicer, Reason::NotServicer)?;
        // Or its servicer would have a member's vote.
        require(!self.governance().is_admin(account), Reason::AdminInUse)
    }

    pub(super) fn is_blocked_by(
        &mut self,
        account: &Address,
        by: &Address,
    ) -> Result<bool, ReadError> {
        let blocked = self.profile(account)?.filter(|profile| profile.blocked);
        let servicer = blocked.and_then(|profile| profile.servicer);
        Ok(servicer.is_some_and(|servicer| servicer.address == *by))
    }

    pub(super) fn set_blocked(
        &mut self,
        by: &Address,
        account: &Address,
        blocked: bool,
    ) -> Result<(), Abort> {
        self.check_servicer(by, account)?;
        self.profile_mut(account)?.blocked = blocked;
        self.changes.authority.insert(*account);
        Ok(())
    }

    /// It takes the place of any other, whose delay is not carried over.
    pub(super) fn start_recovery(
        &mut self,
        by: &Address,
        account: &Address,
        keys: &[PublicKey],
        threshold: u8,
    ) -> Result<(), Abort> {
        self.check_servicer(by, account)?;
        self.check_not_frozen(account)?;
        require(keys.iter().all(PublicKey::is_usable), Reason::UnusableKey)?;
        self.profile_mut(account)?.recovery = Some(Recovery {
            keys: keys.to_vec(),
            threshold,
            started_ms: self.time_ms,
        });
        Ok(())
    }

    pub(super) fn complete_recovery(
        &mut self,
        by: &Address,
        account: &Address,
        keys: &[PublicKey],
        threshold: u8,
    ) -> Result<(), Abort> {
        self.check_servicer(by, account)?;
        self.check_not_frozen(account)?;
        let (line, time_ms) = (self.line(account)?, self.time_ms);
        let profile = self.profile(account)?.ok_or(Reason::NoRecovery)?;
        let is_announced = |one: &Recovery| one.keys == keys && one.threshold == threshold;
        let is_under_way = profile.recovery.as_ref().is_some_and(is_announced);
        require(is_under_way, Reason::NoRecovery)?;
        let is_due = |due_ms| time_ms >= due_ms;
        let is_due = profile.recovery_due_ms(&line).is_some_and(is_due);
        require(is_due, Reason::DeadlineNotReached)?;
        self.set_keys(*account, keys, threshold)
    }

    pub(super) fn is_being_recovered(&mut self, account: &Address) -> Result<bool, ReadError> {
        Ok(self.profile(account)?.is_some_and(|p| p.recovery.is_some()))
    }

    pub(super) fn object(&mut self, account: &Address) -> Result<(), Abort> {
        require(self.is_being_recovered(account)?, Reason::NoRecovery)?;
        self.end_recovery(account)?;
        Ok(())
    }

    pub(super) fn set_line_frozen(&mut self, top: Address, frozen: bool) -> Result<(), Abort> {
        let time_ms = self.time_ms;
        let line = self.line_mut(top)?;
        if line.frozen && !frozen {
            line.thawed_ms = time_ms;
        }
        line.frozen = frozen;
        self.changes.is_any_line_changed = true;
        Ok(())
    }
}
