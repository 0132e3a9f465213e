//! Finds out what became of a proposal that is no longer open.
//!
//! The ledger keeps no record of that. A proposal leaves the list when it passes, when it expires,
//! and when its proposer is removed or gets another admin.

use super::{Client, Error};
use crate::{
    api::GovernanceReply,
    ledger::{Address, Change, Governance, Name},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Passed,
    /// It may have expired or been dropped, and the ledger is not as it would have left it.
    NotInEffect,
    /// It may have expired or been dropped, and the ledger is as it would have left it.
    InEffect,
}

/// A proposal as it stood while it was open.
pub(crate) struct Motion<'a> {
    pub change: &'a Change,
    /// The admin that the proposer then had.
    pub admin: Option<Address>,
    /// It cannot have expired before this.
    pub open_until_ms: u64,
}

impl Client {
    /// `after` is the governance record that no longer lists the proposal.
    pub(crate) async fn fate(
        &self,
        motion: &Motion<'_>,
        after: &GovernanceReply,
    ) -> Result<Fate, Error> {
        let mut members = after.governance.members.iter();
        let has_proposer = members.any(|member| Some(member.admin) == motion.admin);
        let has_expired = after.time_ms >= motion.open_until_ms;
        if has_proposer && !has_expired {
            return Ok(Fate::Passed);
        }
        if !self.is_in_effect(motion.change, &after.governance).await? {
            return Ok(Fate::NotInEffect);
        }
        // These are refused where they would change nothing, so they were not in effect before.
        // They are also how a member's own proposal takes its seat or its admin away.
        let is_news = matches!(
            motion.change,
            Change::RemoveValidator { .. } | Change::ReplaceAdmin { .. }
        );
        Ok(if is_news && !has_expired {
            Fate::Passed
        } else {
            Fate::InEffect
        })
    }

    async fn is_in_effect(&self, change: &Change, governance: &Governance) -> Result<bool, Error> {
        let nodes = |name: &Name| {
            let name = name.clone();
            governance.nodes().filter(move |node| node.name == name)
        };
        let observer = |name: &Name| governance.observers.iter().find(|o| o.name == *name);
        let is_frozen = async |address| {
            let account = self.account(address).await?.account;
            Ok::<_, Error>(account.is_some_and(|account| account.frozen))
        };
        let customer = async |address| Ok::<_, Error>(self.customer(address).await?.value);
        Ok(match change {
            Change::AddValidator { name, key, .. } | Change::ReplaceKey { name, key, .. } => {
                nodes(name).any(|node| node.key == *key)
            }
            Change::RemoveValidator { name } => nodes(name).next().is_none(),
            Change::ReplaceAdmin { name, admin } => nodes(name).any(|node| node.admin == *admin),
            Change::AddObserver { name, key } => observer(name).is_some_and(|o| o.key == *key),
            Change::RemoveObserver { name } => observer(name).is_none(),
            Change::RegisterAsset {
                code,
                decimals,
                issuer,
            } => {
                let mut assets = self.assets().await?.assets.into_iter();
                assets.any(|a| (a.code, a.decimals, a.issuer) == (*code, *decimals, *issuer))
            }
            Change::Freeze { account } => is_frozen(*account).await?,
            Change::Unfreeze { account } => !is_frozen(*account).await?,
            Change::SetParams { values } => {
                let mut params = governance.params;
                let mut values = values.iter();
                values.all(|(name, value)| params.set(name, *value).is_ok())
                    && params == governance.params
            }
            Change::Upgrade { protocol_version } => {
                governance.protocol_version >= *protocol_version
            }
            Change::Name { name, account } => {
                self.directory().await?.value.find(name) == Some(*account)
            }
            Change::Unname { name } => self.directory().await?.value.find(name).is_none(),
            Change::RevokeRegistrar { registrar } => customer(*registrar).await?.line.revoked,
            Change::RestoreRegistrar { registrar } => !customer(*registrar).await?.line.revoked,
            Change::FreezeLine { registrar } => customer(*registrar).await?.line.frozen,
            Change::UnfreezeLine { registrar } => !customer(*registrar).await?.line.frozen,
            Change::RemoveServicer { account } => {
                customer(*account).await?.profile.servicer.is_none()
            }
        })
    }
}
