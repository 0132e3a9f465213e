//! How a proposal is made, approved and carried out.

use super::{Abort, Execution, require};
use crate::{
    crypto::{Hash, PublicKey},
    ledger::{
        Account, Address, Asset, Change, Listing, MAX_ASSETS, MAX_OBSERVERS, MAX_VALIDATORS,
        Member, Name, Observer, Params, Proposal, Reason, Units,
        directory::MAX_LISTINGS,
        quorum,
        state::{AccountKey, DirectoryKey},
    },
};

const MAX_OPEN_PROPOSALS: usize = 4;
const PROPOSAL_LIFETIME_MS: u64 = 7 * 24 * 3_600_000;

impl Execution {
    /// The member for which this admin speaks.
    fn member_of(&self, admin: &Address) -> Result<Name, Reason> {
        let members = &self.governance().members;
        let member = members.iter().find(|member| member.admin == *admin);
        Ok(member.ok_or(Reason::NotAdmin)?.name.clone())
    }

    fn drop_expired_proposals(&mut self) -> Result<(), Abort> {
        let proposals = &mut self.state.governance_mut()?.proposals;
        proposals.retain(|proposal| proposal.expires_at_ms > self.time_ms);
        Ok(())
    }

    pub(super) fn propose(
        &mut self,
        by: &Address,
        change: &Change,
        transaction: Hash,
    ) -> Result<(), Abort> {
        let proposer = self.member_of(by)?;
        self.drop_expired_proposals()?;
        let proposals = &self.governance().proposals;
        let open = proposals.iter().filter(|open| open.proposer == proposer);
        require(open.count() < MAX_OPEN_PROPOSALS, Reason::TooManyProposals)?;
        // Refused now, and not only after everybody has gone to the trouble of approving it.
        self.check_change(change)?;
        let expires_at_ms = self.time_ms.saturating_add(PROPOSAL_LIFETIME_MS);
        let governance = self.state.governance_mut()?;
        let id = governance.next_proposal;
        governance.next_proposal += 1;
        governance.proposals.push(Proposal {
            id,
            transaction,
            proposer,
            change: change.clone(),
            expires_at_ms,
            approvals: Vec::new(),
        });
        self.approve(by, id)
    }

    pub(super) fn approve(&mut self, by: &Address, id: u64) -> Result<(), Abort> {
        let name = self.member_of(by)?;
        self.drop_expired_proposals()?;
        let governance = self.state.governance_mut()?;
        let index = governance
            .proposals
            .iter()
            .position(|proposal| proposal.id == id);
        let index = index.ok_or(Reason::UnknownProposal)?;
        let approvals = &mut governance.proposals[index].approvals;
        let is_new = !approvals.contains(&name);
        if is_new {
            approvals.push(name);
        }
        if approvals.len() < quorum(governance.members.len()) {
            // Approving again is allowed only where the quorum has shrunk to the approvals given.
            return require(is_new, Reason::AlreadyApproved);
        }
        let change = governance.proposals.remove(index).change;
        self.check_change(&change)?;
        self.apply_change(change)
    }

    pub(super) fn ready(&mut self, node: &Address) -> Result<(), Abort> {
        // Any account may send this, so it is refused before the entry is copied.
        let joining = &self.governance().joining;
        let index = joining.iter().position(|member| member.key == node.0);
        let index = index.ok_or(Reason::NotJoining)?;
        let governance = self.state.governance_mut()?;
        let member = governance.joining.remove(index);
        governance.members.retain(|old| old.name != member.name);
        governance.members.push(member);
        governance.members.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(())
    }

    fn check_node_key(&mut self, key: &PublicKey) -> Result<(), Abort> {
        require(key.is_usable(), Reason::UnusableKey)?;
        // Otherwise any registrar could veto a new node, by opening an account at its key in time.
        let is_an_accounts = if self.rules.judges_node_keys_apart() {
            self.governance().is_admin(&Address(*key))
        } else {
            self.account(&Address(*key))?.is_some()
        };
        let taken = self.governance().is_node_key(key) || is_an_accounts;
        require(!taken, Reason::KeyInUse)
    }

    fn check_admin(&mut self, admin: &Address) -> Result<(), Abort> {
        require(!self.governance().is_admin(admin), Reason::AdminInUse)?;
        require(!self.governance().is_node_key(&admin.0), Reason::KeyInUse)?;
        match self.account(admin)? {
            Some(account) => require(!account.frozen, Reason::Frozen),
            None => require(admin.0.is_usable(), Reason::UnusableKey),
        }
    }

    fn check_change(&mut self, change: &Change) -> Result<(), Abort> {
        let governance = self.governance().clone();
        let is_member = |name: &Name| governance.members.iter().any(|m| m.name == *name);
        match change {
            Change::AddValidator {
                name, key, admin, ..
            } => {
                require(!governance.has_name(name), Reason::NameInUse)?;
                let newcomers = governance.joining.iter().filter(|m| !is_member(&m.name));
                let count = governance.members.len() + newcomers.count();
                require(count < MAX_VALIDATORS, Reason::LimitReached)?;
                require(*key != admin.0, Reason::KeyInUse)?;
                self.check_node_key(key)?;
                self.check_admin(admin)
            }
            Change::RemoveValidator { name } => {
                require(
                    governance.nodes().any(|m| m.name == *name),
                    Reason::UnknownMember,
                )?;
                require(
                    governance.members.iter().any(|m| m.name != *name),
                    Reason::Unworkable,
                )
            }
            Change::ReplaceKey { name, key, .. } => {
                require(is_member(name), Reason::UnknownMember)?;
                self.check_node_key(key)
            }
            Change::ReplaceAdmin { name, admin } => {
                require(is_member(name), Reason::UnknownMember)?;
                self.check_admin(admin)
            }
            Change::AddObserver { name, key } => {
                require(!governance.has_name(name), Reason::NameInUse)?;
                require(
                    governance.observers.len() < MAX_OBSERVERS,
                    Reason::LimitReached,
                )?;
                self.check_node_key(key)
            }
            Change::RemoveObserver { name } => require(
                governance.observers.iter().any(|o| o.name == *name),
                Reason::UnknownMember,
            ),
            Change::RegisterAsset { code, issuer, .. } => {
                require(self.asset_index(*code).is_err(), Reason::NameInUse)?;
                require(self.state.assets().len() < MAX_ASSETS, Reason::LimitReached)?;
                require(self.account(issuer)?.is_some(), Reason::UnknownAccount)
            }
            Change::Freeze { account } => {
                // A frozen admin could not vote, not even for its own release.
                require(!governance.is_admin(account), Reason::AdminInUse)?;
                require(self.account(account)?.is_some(), Reason::UnknownAccount)
            }
            Change::Unfreeze { account } => {
                require(self.account(account)?.is_some(), Reason::UnknownAccount)
            }
            Change::SetParams { values } => self.params_with(values).map(drop),
            Change::Upgrade { protocol_version } => {
                let next = governance.protocol_version.checked_add(1);
                require(Some(*protocol_version) == next, Reason::Unworkable)
            }
            Change::Name { name, account } => {
                let directory = self.state.get(DirectoryKey)?;
                let is_taken = directory.is_some_and(|all| all.find(name).is_some());
                require(!is_taken, Reason::NameInUse)?;
                let count = directory.map_or(0, |all| all.names.len());
                require(count < MAX_LISTINGS, Reason::LimitReached)?;
                require(self.account(account)?.is_some(), Reason::UnknownAccount)
            }
            Change::Unname { name } => {
                let directory = self.state.get(DirectoryKey)?;
                let is_listed = directory.is_some_and(|all| all.find(name).is_some());
                require(is_listed, Reason::UnknownName)
            }
            Change::RevokeRegistrar { registrar }
            | Change::RestoreRegistrar { registrar }
            | Change::FreezeLine { registrar }
            | Change::UnfreezeLine { registrar } => {
                require(self.account(registrar)?.is_some(), Reason::UnknownAccount)?;
                require(self.line_of(registrar)? == *registrar, Reason::NotTopOfLine)
            }
            Change::RemoveServicer { account } => {
                require(self.account(account)?.is_some(), Reason::UnknownAccount)
            }
        }
    }

    fn params_with(&self, values: &[(String, u64)]) -> Result<Params, Abort> {
        let mut params = self.governance().params;
        let set = values
            .iter()
            .try_for_each(|(name, value)| params.set(name, *value));
        require(set.is_ok() && params.check().is_ok(), Reason::Unworkable)?;
        Ok(params)
    }

    /// Makes the admin a registrar, as the founders' admins are, opening its account if need be.
    fn open_admin(&mut self, admin: &Address) -> Result<(), Abort> {
        let entry = self.state.entry_mut(AccountKey(*admin))?;
        let account = entry.get_or_insert_with(|| Account::new(*admin, true));
        account.registrar = true;
        // It starts a line of its own, and no servicer has a hold on it any more.
        if let Some(profile) = self.end_recovery(admin)? {
            (profile.line, profile.blocked) = (None, false);
        }
        Ok(())
    }

    fn set_frozen(&mut self, address: &Address, frozen: bool) -> Result<(), Abort> {
        self.account_mut(address)?.frozen = frozen;
        self.changes.authority.insert(*address);
        // A frozen account could not object.
        if frozen {
            self.end_recovery(address)?;
        }
        Ok(())
    }

    fn apply_change(&mut self, change: Change) -> Result<(), Abort> {
        match change {
            Change::AddValidator {
                name,
                key,
                admin,
                address,
            } => {
                self.open_admin(&admin)?;
                self.state.governance_mut()?.joining.push(Member {
                    name,
                    key,
                    admin,
                    address,
                });
            }
            Change::RemoveValidator { name } => {
                let governance = self.state.governance_mut()?;
                governance.members.retain(|member| member.name != name);
                governance.joining.retain(|member| member.name != name);
                governance.forget_approvals(&name);
            }
            Change::ReplaceKey { name, key, address } => {
                let governance = self.state.governance_mut()?;
                let member = governance.members.iter().find(|member| member.name == name);
                let admin = member.ok_or(Reason::UnknownMember)?.admin;
                governance.joining.retain(|member| member.name != name);
                governance.joining.push(Member {
                    name,
                    key,
                    admin,
                    address,
                });
            }
            Change::ReplaceAdmin { name, admin } => {
                self.open_admin(&admin)?;
                let governance = self.state.governance_mut()?;
                let nodes = governance.members.iter_mut().chain(&mut governance.joining);
                for member in nodes.filter(|member| member.name == name) {
                    member.admin = admin;
                }
                governance.forget_approvals(&name);
            }
            Change::AddObserver { name, key } => {
                self.state
                    .governance_mut()?
                    .observers
                    .push(Observer { name, key });
            }
            Change::RemoveObserver { name } => {
                self.state
                    .governance_mut()?
                    .observers
                    .retain(|observer| observer.name != name);
            }
            Change::RegisterAsset {
                code,
                decimals,
                issuer,
            } => {
                let assets = self.state.assets_mut()?;
                assets.push(Asset {
                    code,
                    decimals,
                    issuer,
                    supply: Units(0),
                });
                assets.sort_by_key(|asset| asset.code);
            }
            Change::Freeze { account } => self.set_frozen(&account, true)?,
            Change::Unfreeze { account } => self.set_frozen(&account, false)?,
            Change::SetParams { values } => {
                let params = self.params_with(&values)?;
                self.state.governance_mut()?.params = params;
            }
            Change::Upgrade { protocol_version } => {
                self.state.governance_mut()?.protocol_version = protocol_version;
            }
            Change::Name { name, account } => {
                let directory = self.state.entry_mut(DirectoryKey)?.get_or_insert_default();
                let (Ok(place) | Err(place)) = directory.position(&name);
                directory.names.insert(place, Listing { name, account });
            }
            Change::Unname { name } => {
                let directory = self.state.entry_mut(DirectoryKey)?.get_or_insert_default();
                directory.names.retain(|listing| listing.name != name);
            }
            Change::RevokeRegistrar { registrar } => self.line_mut(registrar)?.revoked = true,
            Change::RestoreRegistrar { registrar } => self.line_mut(registrar)?.revoked = false,
            Change::FreezeLine { registrar } => self.set_line_frozen(registrar, true)?,
            Change::UnfreezeLine { registrar } => self.set_line_frozen(registrar, false)?,
            Change::RemoveServicer { account } => {
                if let Some(profile) = self.end_recovery(&account)? {
                    (profile.servicer, profile.blocked) = (None, false);
                }
            }
        }
        Ok(())
    }
}
