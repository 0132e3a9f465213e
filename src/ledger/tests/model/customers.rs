//! The plain model of lines and servicers.

use super::*;

impl Model {
    pub fn profile(&self, who: Address) -> Profile {
        self.profiles.get(&who).cloned().unwrap_or_default()
    }

    pub(super) fn profile_mut(&mut self, who: Address) -> &mut Profile {
        self.profiles.entry(who).or_default()
    }

    pub fn top(&self, who: Address) -> Address {
        self.profile(who).line.unwrap_or(who)
    }

    pub fn line(&self, who: Address) -> LineState {
        self.lines.get(&self.top(who)).copied().unwrap_or_default()
    }

    pub(super) fn line_at(&mut self, top: Address) -> Option<&mut LineState> {
        need(self.accounts.contains_key(&top) && self.top(top) == top)?;
        Some(self.lines.entry(top).or_default())
    }

    pub(super) fn is_admin(&self, who: Address) -> bool {
        self.nodes().any(|node| node.1 == who)
    }

    pub(super) fn is_frozen(&self, who: Address) -> bool {
        self.accounts.get(&who).is_some_and(|holder| holder.frozen)
            || (self.line(who).frozen && !self.is_admin(who))
    }

    pub fn is_stopped(&self, who: Address) -> bool {
        self.is_frozen(who) || self.profile(who).blocked
    }

    pub fn blocker(&self, who: Address) -> Option<Address> {
        need(self.profile(who).blocked)?;
        Some(self.profile(who).servicer?.address)
    }

    fn serviced(&mut self, by: Address, account: Address) -> Option<&mut Profile> {
        need(self.profile(account).servicer?.address == by && !self.is_admin(account))?;
        Some(self.profile_mut(account))
    }

    pub(super) fn operate_on_profiles(&mut self, operation: &Operation) -> Option<()> {
        let now_ms = self.now_ms;
        if let Operation::SetServicer {
            account,
            servicer,
            recovery_delay_ms,
        } = *operation
        {
            need(servicer.is_none_or(|servicer| self.accounts.contains_key(&servicer)))?;
            let profile = self.profile_mut(account);
            profile.servicer = servicer.map(|address| Servicer {
                address,
                recovery_delay_ms,
            });
            profile.recovery = None;
        }
        if let Operation::SetBlocked {
            by,
            account,
            blocked,
        } = *operation
        {
            self.serviced(by, account)?.blocked = blocked;
        }
        if let Operation::StartRecovery {
            by,
            account,
            keys,
            threshold,
        } = operation.clone()
        {
            need(!self.is_frozen(account))?;
            self.serviced(by, account)?.recovery = Some(Recovery {
                keys,
                threshold,
                started_ms: now_ms,
            });
        }
        if let Operation::CompleteRecovery {
            by,
            account,
            keys,
            threshold,
        } = operation.clone()
        {
            need(!self.is_frozen(account))?;
            let thawed_ms = self.line(account).thawed_ms;
            let profile = self.serviced(by, account)?;
            let (recovery, delay_ms) = (
                profile.recovery.take()?,
                profile.servicer?.recovery_delay_ms,
            );
            need(recovery.keys == keys && recovery.threshold == threshold)?;
            need(now_ms >= recovery.started_ms + delay_ms && now_ms >= thawed_ms + delay_ms)?;
            let holder = self.open(account);
            (holder.keys, holder.threshold) = (keys, threshold);
        }
        if let Operation::Object { account } = *operation {
            self.profile_mut(account).recovery.take()?;
        }
        if let Operation::PublishKey { account, key } = *operation {
            self.profile_mut(account).sealing_key = Some(key);
        }
        Some(())
    }
}
