//! Who the members are, and the changes that they may propose.

use serde::{Deserialize, Serialize};

use super::{Address, Alias, AssetCode, MAX_DECIMALS, Name, Params};
use crate::{
    crypto::{Hash, PublicKey},
    encoding::tagged_in_json,
};

pub(crate) const MAX_VALIDATORS: usize = 100;
pub(crate) const MAX_OBSERVERS: usize = 100;
const MAX_NODE_ADDRESS_BYTES: usize = 256;

/// How many of `n` make a quorum. Two quorums share at least a third of `n`, which is more than
/// may be faulty, and so they share an honest member.
pub(crate) fn quorum(n: usize) -> usize {
    (2 * n).div_ceil(3)
}

/// An organisation that runs a validator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Member {
    pub name: Name,
    /// Its node's key.
    pub key: PublicKey,
    /// The account that speaks for it.
    pub admin: Address,
    /// Where to dial its node. Empty for founders, whose addresses are in the genesis file.
    pub address: String,
}

/// A node that verifies and serves the chain, with no vote.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Observer {
    pub name: Name,
    pub key: PublicKey,
}

tagged_in_json! {
    /// What a proposal does once a quorum of members has approved it.
    #[derive(Clone, Debug, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum Change as "Change" {
        /// Admits a node, which becomes a validator once it has caught up and said so.
        AddValidator { name: Name, key: PublicKey, admin: Address, address: String },
        /// Removes a validator, or a newcomer that has not yet joined.
        RemoveValidator { name: Name },
        /// Admits a member's new node, which replaces the old once it has caught up and said so.
        ReplaceKey { name: Name, key: PublicKey, address: String },
        /// Gives a member another admin account.
        ReplaceAdmin { name: Name, admin: Address },
        /// Admits an observer.
        AddObserver { name: Name, key: PublicKey },
        /// Removes an observer.
        RemoveObserver { name: Name },
        /// Registers an asset with no supply.
        RegisterAsset { code: AssetCode, decimals: u8, issuer: Address },
        /// Stops anything from leaving an account.
        Freeze { account: Address },
        /// Undoes a freeze.
        Unfreeze { account: Address },
        /// Sets some of the [`Params`], by name. Others keep whatever value they have by then.
        SetParams { values: Vec<(String, u64)> },
        /// Raises the protocol version by one. Binaries that do not know it stop.
        Upgrade { protocol_version: u32 },

        /// Lists an account in the directory, under a name that is free.
        Name { name: Alias, account: Address },
        /// Takes a name out of the directory.
        Unname { name: Alias },
        /// Stops the registrar at the top of a line, and all accounts under it, from opening more.
        RevokeRegistrar { registrar: Address },
        /// Undoes that.
        RestoreRegistrar { registrar: Address },
        /// Freezes the registrar at the top of a line and all accounts under it, but for admins.
        FreezeLine { registrar: Address },
        /// Undoes that. An account that was frozen by itself stays so.
        UnfreezeLine { registrar: Address },
        /// Frees an account of its servicer, and ends any block and recovery.
        RemoveServicer { account: Address },
    }
}

impl Change {
    /// The key that it would give to a node.
    fn node_key(&self) -> Option<&PublicKey> {
        match self {
            Self::AddValidator { key, .. }
            | Self::ReplaceKey { key, .. }
            | Self::AddObserver { key, .. } => Some(key),
            Self::RemoveValidator { .. }
            | Self::ReplaceAdmin { .. }
            | Self::RemoveObserver { .. }
            | Self::RegisterAsset { .. }
            | Self::Freeze { .. }
            | Self::Unfreeze { .. }
            | Self::SetParams { .. }
            | Self::Upgrade { .. }
            | Self::Name { .. }
            | Self::Unname { .. }
            | Self::RevokeRegistrar { .. }
            | Self::RestoreRegistrar { .. }
            | Self::FreezeLine { .. }
            | Self::UnfreezeLine { .. }
            | Self::RemoveServicer { .. } => None,
        }
    }

    /// The limits that need no state.
    pub(super) fn check(&self) -> Result<(), String> {
        match self {
            Self::AddValidator { address, .. } | Self::ReplaceKey { address, .. } => {
                check_node_address(address)
            }
            Self::RegisterAsset { decimals, .. } => {
                if *decimals > MAX_DECIMALS {
                    return Err(format!("an asset has at most {MAX_DECIMALS} decimals"));
                }
                Ok(())
            }
            Self::SetParams { values } => {
                if values.is_empty() || !values.is_sorted_by(|a, b| a.0 < b.0) {
                    return Err("name one or more settings, each once, in ascending order".into());
                }
                for (name, value) in values {
                    Params::default().set(name, *value)?;
                }
                Ok(())
            }
            Self::RemoveValidator { .. }
            | Self::ReplaceAdmin { .. }
            | Self::AddObserver { .. }
            | Self::RemoveObserver { .. }
            | Self::Freeze { .. }
            | Self::Unfreeze { .. }
            | Self::Upgrade { .. }
            | Self::Name { .. }
            | Self::Unname { .. }
            | Self::RevokeRegistrar { .. }
            | Self::RestoreRegistrar { .. }
            | Self::FreezeLine { .. }
            | Self::UnfreezeLine { .. }
            | Self::RemoveServicer { .. } => Ok(()),
        }
    }
}

fn check_node_address(address: &str) -> Result<(), String> {
    let is_visible = address.bytes().all(|byte| byte.is_ascii_graphic());
    if address.len() > MAX_NODE_ADDRESS_BYTES || !is_visible {
        return Err(format!(
            "a node's address is at most {MAX_NODE_ADDRESS_BYTES} visible ASCII characters"
        ));
    }
    Ok(())
}

/// A change that is waiting for approvals.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Proposal {
    pub id: u64,
    /// The transaction that proposed it.
    pub transaction: Hash,
    pub proposer: Name,
    pub change: Change,
    pub expires_at_ms: u64,
    /// The members that have approved.
    pub approvals: Vec<Name>,
}

/// The state entry for everything that the members decide together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Governance {
    pub protocol_version: u32,
    pub params: Params,
    /// Counts the blocks that changed the validators.
    pub epoch: u64,
    /// The validators, by name.
    pub members: Vec<Member>,
    /// The validators of the epoch before.
    pub previous_members: Vec<Member>,
    /// Newcomers and new keys that have not yet said that they are ready.
    pub joining: Vec<Member>,
    pub observers: Vec<Observer>,
    /// May include expired ones, which the next proposal or approval clears.
    pub proposals: Vec<Proposal>,
    pub next_proposal: u64,
}

impl Governance {
    pub(crate) const FIRST_PROPOSAL: u64 = 1;

    /// As a chain starts. The members are in order of name.
    pub(crate) fn founding(members: Vec<Member>, params: Params, protocol_version: u32) -> Self {
        Self {
            protocol_version,
            params,
            epoch: 0,
            members,
            previous_members: Vec::new(),
            joining: Vec::new(),
            observers: Vec::new(),
            proposals: Vec::new(),
            next_proposal: Self::FIRST_PROPOSAL,
        }
    }

    /// Validators and those waiting to be.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().chain(&self.joining)
    }

    pub(crate) fn is_node_key(&self, key: &PublicKey) -> bool {
        self.nodes().any(|member| member.key == *key)
            || self.observers.iter().any(|observer| observer.key == *key)
    }

    /// Whether the same members validate, with the same keys. If not, an epoch has ended.
    pub(super) fn has_same_validators(&self, other: &Self) -> bool {
        let ours = self.members.iter().map(|member| (&member.name, member.key));
        let theirs = other
            .members
            .iter()
            .map(|member| (&member.name, member.key));
        ours.eq(theirs)
    }

    /// Whether an open proposal would give this key to a node.
    pub(super) fn is_proposed_key(&self, key: &PublicKey, time_ms: u64) -> bool {
        let mut open = self
            .proposals
            .iter()
            .filter(|proposal| proposal.expires_at_ms > time_ms);
        open.any(|proposal| proposal.change.node_key() == Some(key))
    }

    pub(super) fn is_admin(&self, account: &Address) -> bool {
        self.nodes().any(|member| member.admin == *account)
    }

    pub(super) fn has_name(&self, name: &Name) -> bool {
        self.nodes().any(|member| member.name == *name)
            || self.observers.iter().any(|observer| observer.name == *name)
    }

    /// What a member said under an admin that is gone no longer counts.
    pub(super) fn forget_approvals(&mut self, name: &Name) {
        self.proposals.retain(|proposal| proposal.proposer != *name);
        for proposal in &mut self.proposals {
            proposal.approvals.retain(|approver| approver != name);
        }
    }
}
