//! How a proposal is made, approved and carried out.

use super::{
    Account, Address, Asset, Change, MAX_ASSETS, MAX_OBSERVERS, MAX_VALIDATORS, Member, Name,
    Observer, Params, Proposal, Reason, Units,
    execution::{Execution, Stop, require},
    quorum,
};
use crate::crypto::{Hash, PublicKey};

const MAX_OPEN_PROPOSALS: usize = 4;
const PROPOSAL_LIFETIME_MS: u64 = 7 * 24 * 3_600_000;

impl Execution {
    fn member_of(&mut self, admin: &Address) -> Result<Name, Stop> {
        let member = self
            .governance
            .members
            .iter()
            .find(|member| member.admin == *admin);
        let name = member.ok_or(Reason::NotAdmin)?.name.clone();
        let now = self.time_ms;
        self.governance_mut()
            .proposals
            .retain(|proposal| proposal.expires_at_ms > now);
        Ok(name)
    }

    pub(super) fn propose(
        &mut self,
        by: &Address,
        change: &Change,
        hash: Hash,
    ) -> Result<(), Stop> {
        let proposer = self.member_of(by)?;
        let open = self
            .governance
            .proposals
            .iter()
            .filter(|p| p.proposer == proposer);
        require(open.count() < MAX_OPEN_PROPOSALS, Reason::TooManyProposals)?;
        // Refused now, and not only after everybody has gone to the trouble of approving it.
        self.check_change(change)?;
        let expires_at_ms = self.time_ms.saturating_add(PROPOSAL_LIFETIME_MS);
        let governance = self.governance_mut();
        let id = governance.next_proposal;
        governance.next_proposal += 1;
        governance.proposals.push(Proposal {
            id,
            transaction: hash,
            proposer,
            change: change.clone(),
            expires_at_ms,
            approvals: Vec::new(),
        });
        self.approve(by, id)
    }

    pub(super) fn approve(&mut self, by: &Address, id: u64) -> Result<(), Stop> {
        let name = self.member_of(by)?;
        let governance = self.governance_mut();
        let index = governance
            .proposals
            .iter()
            .position(|proposal| proposal.id == id);
        let index = index.ok_or(Reason::UnknownProposal)?;
        let approvals = &mut governance.proposals[index].approvals;
        let is_new = !approvals.contains(&name);
        approvals.extend(is_new.then_some(name));
        if approvals.len() < quorum(governance.members.len()) {
            // Approving again is allowed only where the quorum has shrunk to the approvals given.
            return require(is_new, Reason::AlreadyApproved);
        }
        let change = governance.proposals.remove(index).change;
        self.check_change(&change)?;
        self.apply_change(change)
    }

    pub(super) fn ready(&mut self, node: &Address) -> Result<(), Stop> {
        // Any account may send this, so it is refused before the entry is copied.
        let index = self
            .governance
            .joining
            .iter()
            .position(|member| member.key == node.0);
        let index = index.ok_or(Reason::NotJoining)?;
        let governance = self.governance_mut();
        let member = governance.joining.remove(index);
        governance.members.retain(|old| old.name != member.name);
        governance.members.push(member);
        governance.members.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(())
    }

    fn check_node_key(&mut self, key: &PublicKey) -> Result<(), Stop> {
        require(key.is_usable(), Reason::UnusableKey)?;
        let taken = self.governance.is_node_key(key) || self.account(&Address(*key))?.is_some();
        require(!taken, Reason::KeyInUse)
    }

    fn check_admin(&mut self, admin: &Address) -> Result<(), Stop> {
        require(!self.governance.is_admin(admin), Reason::AdminInUse)?;
        require(!self.governance.is_node_key(&admin.0), Reason::KeyInUse)?;
        match self.account(admin)? {
            Some(account) => require(!account.frozen, Reason::Frozen),
            None => require(admin.0.is_usable(), Reason::UnusableKey),
        }
    }

    fn check_change(&mut self, change: &Change) -> Result<(), Stop> {
        let governance = self.governance.clone();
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
                require(self.asset(*code).is_err(), Reason::NameInUse)?;
                require(self.assets.len() < MAX_ASSETS, Reason::LimitReached)?;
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
        }
    }

    fn params_with(&self, values: &[(String, u64)]) -> Result<Params, Stop> {
        let mut params = self.governance.params;
        let set = values
            .iter()
            .try_for_each(|(name, value)| params.set(name, *value));
        require(set.is_ok() && params.check().is_ok(), Reason::Unworkable)?;
        Ok(params)
    }

    /// An admin exists as a registrar, as the founders' do.
    fn open_admin(&mut self, admin: &Address) -> Result<(), Stop> {
        let account = self.account_mut(admin)?;
        account
            .get_or_insert_with(|| Account::new(*admin, true))
            .registrar = true;
        Ok(())
    }

    fn set_frozen(&mut self, address: &Address, frozen: bool) -> Result<(), Stop> {
        self.account_mut(address)?
            .as_mut()
            .ok_or(Reason::UnknownAccount)?
            .frozen = frozen;
        self.authority_changed.insert(*address);
        Ok(())
    }

    fn apply_change(&mut self, change: Change) -> Result<(), Stop> {
        match change {
            Change::AddValidator {
                name,
                key,
                admin,
                address,
            } => {
                self.open_admin(&admin)?;
                self.governance_mut().joining.push(Member {
                    name,
                    key,
                    admin,
                    address,
                });
            }
            Change::RemoveValidator { name } => {
                let governance = self.governance_mut();
                governance.members.retain(|member| member.name != name);
                governance.joining.retain(|member| member.name != name);
                governance.forget_approvals(&name);
            }
            Change::ReplaceKey { name, key, address } => {
                let governance = self.governance_mut();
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
                let governance = self.governance_mut();
                let nodes = governance.members.iter_mut().chain(&mut governance.joining);
                nodes
                    .filter(|member| member.name == name)
                    .for_each(|member| member.admin = admin);
                governance.forget_approvals(&name);
            }
            Change::AddObserver { name, key } => {
                self.governance_mut().observers.push(Observer { name, key });
            }
            Change::RemoveObserver { name } => {
                self.governance_mut()
                    .observers
                    .retain(|observer| observer.name != name);
            }
            Change::RegisterAsset {
                code,
                decimals,
                issuer,
            } => {
                let assets = self.assets_mut();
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
                self.governance_mut().params = self.params_with(&values)?;
            }
            Change::Upgrade { protocol_version } => {
                self.governance_mut().protocol_version = protocol_version;
            }
        }
        Ok(())
    }
}
