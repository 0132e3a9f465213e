//! A plain model of the ledger's rules: no tree, no cache and no undo log. It works on a copy of
//! itself, and says only whether a transaction is rejected, fails or applies.

mod customers;
mod queues;

use super::*;
use crate::crypto::PublicKey;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Holder {
    pub keys: Vec<PublicKey>,
    pub threshold: u8,
    pub registrar: bool,
    pub frozen: bool,
    pub movements: u64,
    pub balances: BTreeMap<AssetCode, u128>,
    pub holds: BTreeMap<u64, Hold>,
}

impl From<Account> for Holder {
    fn from(
        Account {
            keys,
            threshold,
            registrar,
            frozen,
            movements,
            balances,
            holds,
        }: Account,
    ) -> Self {
        let balances = balances
            .iter()
            .map(|balance| (balance.asset, balance.units.0))
            .collect();
        let holds = holds.iter().map(|hold| (hold.id, *hold)).collect();
        Self {
            keys,
            threshold,
            registrar,
            frozen,
            movements,
            balances,
            holds,
        }
    }
}

/// Node keys and admins, by name.
pub(super) type Seats = BTreeMap<Name, (PublicKey, Address)>;

pub(super) fn seats(members: &[Member]) -> Seats {
    members
        .iter()
        .map(|member| (member.name.clone(), (member.key, member.admin)))
        .collect()
}

#[derive(Clone)]
pub(super) struct Pending {
    change: Change,
    until_ms: u64,
    /// The proposer first.
    pub approvals: Vec<Name>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Fate {
    Rejected,
    Failed(u16),
    /// Each movement's account, number, change and balance.
    Applied(Vec<(Address, u64, Delta, u128)>),
}

#[derive(Clone, Default)]
pub(super) struct Model {
    pub now_ms: u64,
    /// Of the block, which an upgrade within it does not change.
    pub version: u32,
    pub accounts: BTreeMap<Address, Holder>,
    pub spent: BTreeSet<Sender>,
    pub issuers: BTreeMap<AssetCode, Address>,
    pub members: Seats,
    pub joining: Seats,
    pub observers: BTreeMap<Name, PublicKey>,
    pub proposals: BTreeMap<u64, Pending>,
    pub proposed: u64,
    pub upgrades: u32,
    pub params: Params,
    pub posted: Vec<(Address, u64, Delta, u128)>,
    /// Oldest first.
    pub waiting: Vec<queues::Waiting>,
    pub ended: BTreeMap<PaymentId, QueueStatus>,
    pub profiles: BTreeMap<Address, Profile>,
    pub lines: BTreeMap<Address, LineState>,
    pub names: BTreeMap<Alias, Address>,
    /// The holds that were made under version 2, each by its payer and its id, oldest first.
    pub listed_holds: Vec<(Address, u64)>,
}

fn need(condition: bool) -> Option<()> {
    condition.then_some(())
}

impl Model {
    pub fn apply(&mut self, body: &Body, signers: &BTreeSet<PublicKey>) -> Fate {
        if self.admit(body, signers).is_none() {
            return Fate::Rejected;
        }
        self.spent.extend(&body.senders);
        let mut copy = self.clone();
        let hash = body.hash(&CHAIN);
        let mut numbered = (0..).zip(&body.operations);
        match numbered
            .position(|(index, one)| copy.operate(one, PaymentId::new(hash, index)).is_none())
        {
            Some(index) => Fate::Failed(index as u16),
            None => {
                *self = copy;
                Fate::Applied(std::mem::take(&mut self.posted))
            }
        }
    }

    /// Not a counter, but the sum of what the accounts have.
    pub fn supply(&self, asset: AssetCode) -> u128 {
        let held = |holder: &Holder| {
            holder
                .holds
                .values()
                .filter(|h| h.asset == asset)
                .map(|h| h.units.0)
                .sum::<u128>()
        };
        self.accounts
            .values()
            .map(|holder| holder.balances.get(&asset).unwrap_or(&0) + held(holder))
            .sum()
    }

    pub fn nodes(&self) -> impl Iterator<Item = &(PublicKey, Address)> {
        self.members.values().chain(self.joining.values())
    }

    fn is_node(&self, key: PublicKey) -> bool {
        self.nodes().any(|node| node.0 == key) || self.observers.values().any(|&other| other == key)
    }

    fn admit(&self, body: &Body, signers: &BTreeSet<PublicKey>) -> Option<()> {
        need((self.now_ms + 1..=self.now_ms + 30 * 86_400_000).contains(&body.expires_at_ms))?;
        need(
            body.operations
                .iter()
                .all(|one| one.protocol_version() <= self.version),
        )?;
        let mut strangers = signers.clone();
        for sender in &body.senders {
            need(!self.spent.contains(sender))?;
            let who = sender.address;
            let is_nodes = self.nodes().any(|node| node.0 == who.0)
                && body.senders.len() == 1
                && signers.contains(&who.0)
                && matches!(
                    body.operations[..],
                    [] | [Operation::Ready { .. } | Operation::Settle { .. }]
                );
            let (keys, threshold) = if is_nodes {
                (vec![who.0], 1)
            } else {
                let objects = body.operations == [Operation::Object { account: who }]
                    && self.profile(who).recovery.is_some();
                need(!self.is_frozen(who) && (objects || !self.profile(who).blocked))?;
                let holder = self.accounts.get(&who)?;
                (holder.keys.clone(), holder.threshold)
            };
            need(keys.iter().filter(|key| signers.contains(key)).count() >= threshold.into())?;
            strangers.retain(|key| !keys.contains(key));
        }
        need(strangers.is_empty())
    }

    fn post(&mut self, who: Address, asset: AssetCode, delta: Delta) -> Option<()> {
        let (holder, units) = (self.accounts.get_mut(&who)?, delta.units().0);
        need(units > 0 && self.issuers.contains_key(&asset))?;
        let balance = holder.balances.entry(asset).or_default();
        *balance = if delta.is_debit() {
            balance.checked_sub(units)?
        } else {
            balance.checked_add(units)?
        };
        holder.movements += 1;
        self.posted.push((who, holder.movements, delta, *balance));
        Some(())
    }

    fn open(&mut self, address: Address) -> &mut Holder {
        self.accounts.entry(address).or_insert(Holder {
            keys: vec![address.0],
            threshold: 1,
            ..Holder::default()
        })
    }

    fn operate(&mut self, operation: &Operation, id: PaymentId) -> Option<()> {
        let now_ms = self.now_ms;
        self.proposals
            .retain(|_, pending| pending.until_ms > now_ms);
        match operation.clone() {
            Operation::Transfer {
                from,
                to,
                asset,
                units,
                ..
            } => {
                self.post(from, asset, Delta::debit(units))?;
                self.post(to, asset, Delta::credit(units))?;
            }
            Operation::Open {
                by,
                address,
                registrar,
            } => {
                need(self.accounts[&by].registrar && !self.accounts.contains_key(&address))?;
                let claims = |pending: &Pending| {
                    matches!(pending.change, Change::AddValidator { key, .. } | Change::ReplaceKey { key, .. }
                        | Change::AddObserver { key, .. } if key == address.0)
                };
                need(!self.is_node(address.0) && !self.proposals.values().any(claims))?;
                need(!self.line(by).revoked)?;
                self.open(address).registrar = registrar;
                if self.version >= 2 {
                    self.profile_mut(address).line = Some(self.top(by));
                }
            }
            Operation::Mint {
                by,
                to,
                asset,
                units,
                ..
            } => {
                need(self.issuers.get(&asset) == Some(&by))?;
                self.supply(asset).checked_add(units.0)?;
                self.post(to, asset, Delta::credit(units))?;
            }
            Operation::Burn {
                by, asset, units, ..
            } => {
                need(self.issuers.get(&asset) == Some(&by))?;
                self.post(by, asset, Delta::debit(units))?;
            }
            Operation::SetKeys {
                account,
                keys,
                threshold,
            } => {
                let holder = self.open(account);
                (holder.keys, holder.threshold) = (keys, threshold);
                self.profile_mut(account).recovery = None;
            }
            Operation::Hold {
                from,
                to: payee,
                asset,
                units,
                deadline_ms,
                ..
            } => {
                need(self.accounts.contains_key(&payee) && deadline_ms > now_ms)?;
                self.post(from, asset, Delta::debit(units))?;
                let payer = self.open(from);
                payer.holds.insert(
                    payer.movements,
                    Hold {
                        id: payer.movements,
                        payee,
                        asset,
                        units,
                        deadline_ms,
                    },
                );
                need(payer.holds.len() <= 64)?;
                let hold = payer.movements;
                if self.version >= 2 {
                    self.listed_holds.push((from, hold));
                }
            }
            Operation::Capture {
                by,
                payer,
                hold,
                units,
                ..
            } => {
                need(!self.is_frozen(payer))?;
                let hold = self.accounts.get_mut(&payer)?.holds.remove(&hold)?;
                need(by == hold.payee && now_ms < hold.deadline_ms && units <= hold.units)?;
                self.post(by, hold.asset, Delta::credit(units))?;
                if units < hold.units {
                    self.post(
                        payer,
                        hold.asset,
                        Delta::credit(Units(hold.units.0 - units.0)),
                    )?;
                }
            }
            Operation::Release {
                by, payer, hold, ..
            } => {
                let hold = self.accounts.get_mut(&payer)?.holds.remove(&hold)?;
                need(by == hold.payee || (by == payer && now_ms >= hold.deadline_ms))?;
                self.post(payer, hold.asset, Delta::credit(hold.units))?;
            }
            Operation::Propose { by, change } => {
                let member = self.member_of(by)?;
                need(
                    self.proposals
                        .values()
                        .filter(|pending| pending.approvals[0] == member)
                        .count()
                        < 4,
                )?;
                self.clone().enact(&change)?;
                self.proposed += 1;
                let pending = Pending {
                    change: *change,
                    until_ms: now_ms + 7 * 86_400_000,
                    approvals: vec![],
                };
                self.proposals.insert(self.proposed, pending);
                let proposal = self.proposed;
                self.operate(&Operation::Approve { by, proposal }, id)?;
            }
            Operation::Approve { by, proposal } => {
                let member = self.member_of(by)?;
                let approvals = &mut self.proposals.get_mut(&proposal)?.approvals;
                let is_new = !approvals.contains(&member);
                if is_new {
                    approvals.push(member);
                }
                if 3 * approvals.len() < 2 * self.members.len() {
                    return need(is_new);
                }
                let change = self.proposals.remove(&proposal)?.change;
                self.enact(&change)?;
            }
            Operation::Ready { node } => {
                let name = self
                    .joining
                    .iter()
                    .find(|(_, seat)| seat.0 == node.0)?
                    .0
                    .clone();
                self.members.extend(self.joining.remove_entry(&name));
            }
            Operation::Queue { .. }
            | Operation::CancelQueued { .. }
            | Operation::Prioritise { .. }
            | Operation::Settle { .. } => self.operate_on_queues(operation, id)?,
            Operation::SetServicer { .. }
            | Operation::SetBlocked { .. }
            | Operation::StartRecovery { .. }
            | Operation::CompleteRecovery { .. }
            | Operation::Object { .. }
            | Operation::PublishKey { .. } => self.operate_on_profiles(operation)?,
            Operation::Attach { .. } => {}
        }
        Some(())
    }

    fn member_of(&self, admin: Address) -> Option<Name> {
        self.members
            .iter()
            .find(|(_, seat)| seat.1 == admin)
            .map(|(name, _)| name.clone())
    }

    fn free_name(&self, name: &Name) -> Option<()> {
        need(
            self.members
                .keys()
                .chain(self.joining.keys())
                .chain(self.observers.keys())
                .all(|other| other != name),
        )
    }

    fn free_key(&self, key: PublicKey) -> Option<()> {
        let is_an_accounts = match self.version {
            1 => self.accounts.contains_key(&key.into()),
            _ => self.is_admin(key.into()),
        };
        need(!self.is_node(key) && !is_an_accounts)
    }

    fn appoint(&mut self, admin: Address) -> Option<()> {
        need(!self.is_node(admin.0) && self.nodes().all(|node| node.1 != admin))?;
        self.open(admin).registrar = true;
        let profile = self.profile_mut(admin);
        (profile.line, profile.blocked, profile.recovery) = (None, false, None);
        need(!self.accounts[&admin].frozen)
    }

    fn forget(&mut self, name: &Name) {
        self.proposals
            .retain(|_, pending| pending.approvals[0] != *name);
        self.proposals
            .values_mut()
            .for_each(|pending| pending.approvals.retain(|other| other != name));
    }

    fn enact(&mut self, change: &Change) -> Option<()> {
        match change.clone() {
            Change::AddValidator {
                name, key, admin, ..
            } => {
                need(key != admin.0)?;
                self.appoint(admin)?;
                self.free_name(&name).and(self.free_key(key))?;
                self.joining.insert(name, (key, admin));
            }
            Change::RemoveValidator { name } => {
                self.members.remove(&name).or(self.joining.remove(&name))?;
                need(!self.members.is_empty())?;
                self.forget(&name);
            }
            Change::ReplaceKey { name, key, .. } => {
                self.free_key(key)?;
                self.joining
                    .insert(name.clone(), (key, self.members.get(&name)?.1));
            }
            Change::ReplaceAdmin { name, admin } => {
                self.appoint(admin)?;
                self.members.get_mut(&name)?.1 = admin;
                self.forget(&name);
                self.joining.entry(name).and_modify(|seat| seat.1 = admin);
            }
            Change::AddObserver { name, key } => {
                self.free_name(&name).and(self.free_key(key))?;
                self.observers.insert(name, key);
            }
            Change::RemoveObserver { name } => self.observers.remove(&name).map(drop)?,
            Change::RegisterAsset { code, issuer, .. } => {
                need(
                    self.accounts.contains_key(&issuer)
                        && self.issuers.insert(code, issuer).is_none(),
                )?;
            }
            Change::Freeze { account } => {
                need(self.nodes().all(|node| node.1 != account))?;
                self.accounts.get_mut(&account)?.frozen = true;
                self.profile_mut(account).recovery = None;
            }
            Change::Unfreeze { account } => self.accounts.get_mut(&account)?.frozen = false,
            Change::SetParams { values } => {
                values
                    .iter()
                    .try_for_each(|(setting, value)| self.params.set(setting, *value))
                    .ok()?;
                self.params.check().ok()?;
            }
            Change::Upgrade { protocol_version } => {
                self.upgrades += 1;
                need(protocol_version == 1 + self.upgrades)?;
            }
            Change::Name { name, account } => {
                need(
                    self.accounts.contains_key(&account)
                        && self.names.insert(name, account).is_none(),
                )?;
            }
            Change::Unname { name } => self.names.remove(&name).map(drop)?,
            Change::RevokeRegistrar { registrar } => self.line_at(registrar)?.revoked = true,
            Change::RestoreRegistrar { registrar } => self.line_at(registrar)?.revoked = false,
            Change::FreezeLine { registrar } => self.line_at(registrar)?.frozen = true,
            Change::UnfreezeLine { registrar } => {
                let now_ms = self.now_ms;
                let line = self.line_at(registrar)?;
                if std::mem::take(&mut line.frozen) {
                    line.thawed_ms = now_ms;
                }
            }
            Change::RemoveServicer { account } => {
                need(self.accounts.contains_key(&account))?;
                let profile = self.profile_mut(account);
                (profile.servicer, profile.blocked, profile.recovery) = (None, false, None);
            }
        }
        Some(())
    }
}
