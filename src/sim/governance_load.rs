//! The members' admins: they see a list of changes through, one after another.

use std::collections::VecDeque;

use super::{
    Id, fixtures,
    load::{IN_MEMORY, Load},
    world::{Conduct, World},
};
use crate::{
    chain::Head,
    ledger::{Address, Change, Operation, Reader, Transaction, quorum},
};

/// One transaction has at most this many senders.
const APPROVALS_AT_ONCE: usize = 16;

impl World {
    /// A node for a new seat, not yet started, and the change that admits it.
    pub fn newcomer(&mut self) -> (Id, Change) {
        let id = self.nodes.len();
        let (name, key, admin) = (
            fixtures::name(id),
            fixtures::node_key(id),
            fixtures::address(fixtures::admin(id)),
        );
        self.add_node(name.to_string(), key, Conduct::Honest);
        (
            id,
            Change::AddValidator {
                name,
                key: key.public(),
                admin,
                address: String::new(),
            },
        )
    }

    /// As [`Self::newcomer`], with a new key for a founder's seat.
    pub fn successor(&mut self, seat: Id) -> (Id, Change) {
        let (name, key) = (fixtures::name(seat), fixtures::node_key(self.nodes.len()));
        let id = self.add_node(format!("{name}2"), key, Conduct::Honest);
        (
            id,
            Change::ReplaceKey {
                name,
                key: key.public(),
                address: String::new(),
            },
        )
    }

    /// As [`Self::newcomer`], for an observer.
    pub fn observer(&mut self) -> (Id, Change) {
        let (name, key) = (
            fixtures::name(self.nodes.len()),
            fixtures::node_key(self.nodes.len()),
        );
        let id = self.add_node(name.to_string(), key, Conduct::Honest);
        (
            id,
            Change::AddObserver {
                name,
                key: key.public(),
            },
        )
    }
}

pub(super) fn has_passed(head: &Head, change: &Change) -> bool {
    let governance = &head.state.governance;
    let is_frozen = |address| {
        head.state
            .account(address)
            .ok()
            .flatten()
            .is_some_and(|account| account.frozen)
    };
    let customer = |address: &Address| Reader::of(&head.state).customer(*address).expect(IN_MEMORY);
    let is_listed = |name| {
        Reader::of(&head.state)
            .directory()
            .expect(IN_MEMORY)
            .find(name)
            .is_some()
    };
    match change {
        Change::AddValidator { key, .. } | Change::ReplaceKey { key, .. } => {
            governance.nodes().any(|node| node.key == *key)
        }
        Change::RemoveValidator { name } => governance.nodes().all(|node| node.name != *name),
        Change::AddObserver { key, .. } => governance
            .observers
            .iter()
            .any(|observer| observer.key == *key),
        Change::RemoveObserver { name } => governance
            .observers
            .iter()
            .all(|observer| observer.name != *name),
        Change::ReplaceAdmin { admin, .. } => governance.nodes().any(|node| node.admin == *admin),
        Change::RegisterAsset { code, .. } => {
            head.state.assets.iter().any(|asset| asset.code == *code)
        }
        Change::Freeze { account } => is_frozen(account),
        Change::Unfreeze { account } => !is_frozen(account),
        Change::SetParams { values } => {
            let mut params = governance.params;
            values
                .iter()
                .all(|(name, value)| params.set(name, *value).is_ok())
                && params == governance.params
        }
        Change::Upgrade { protocol_version } => governance.protocol_version >= *protocol_version,
        Change::Name { name, .. } => is_listed(name),
        Change::Unname { name } => !is_listed(name),
        Change::RevokeRegistrar { registrar } => customer(registrar).line.revoked,
        Change::RestoreRegistrar { registrar } => !customer(registrar).line.revoked,
        Change::FreezeLine { registrar } => customer(registrar).line.frozen,
        Change::UnfreezeLine { registrar } => !customer(registrar).line.frozen,
        Change::RemoveServicer { account } => customer(account).profile.servicer.is_none(),
    }
}

/// The transaction that takes a change furthest: it proposes it if need be, and approves it.
pub(super) fn motion(load: &mut Load, head: &Head, change: &Change) -> Transaction {
    let governance = &head.state.governance;
    let open = governance
        .proposals
        .iter()
        .find(|proposal| proposal.change == *change);
    let (proposal, approvals) = open.map_or((governance.next_proposal, &[][..]), |p| {
        (p.id, &p.approvals)
    });
    let needed = quorum(governance.members.len())
        .saturating_sub(approvals.len())
        .clamp(1, APPROVALS_AT_ONCE);
    let admins = governance
        .members
        .iter()
        .filter(|member| !approvals.contains(&member.name))
        .take(needed);
    let mut operations: Vec<_> = admins
        .map(|member| Operation::Approve {
            by: member.admin,
            proposal,
        })
        .collect();
    if open.is_none() {
        operations[0] = Operation::Propose {
            by: operations[0].actor(),
            change: Box::new(change.clone()),
        };
    }
    load.sign(head, operations)
}

#[derive(Default)]
pub(super) struct GovernanceLoad {
    pub agenda: VecDeque<Change>,
    /// The motion that it is waiting for, and when it last sent it.
    pending: Option<(Transaction, u64)>,
}

impl GovernanceLoad {
    /// Sends the next motion to the node `via`, or the last one again if it seems lost.
    pub fn send_next(&mut self, world: &mut World, load: &mut Load, via: Id) {
        let head = world.head();
        // A newcomer takes its seat before the next change, so that the count of seats is as
        // planned.
        let is_seated = head.state.governance.joining.is_empty();
        while self
            .agenda
            .pop_front_if(|change| is_seated && has_passed(head, change))
            .is_some()
        {
            self.pending = None;
        }
        let Some(change) = self.agenda.front().filter(|_| is_seated) else {
            return;
        };
        let is_open = |motion: &Transaction| {
            motion
                .body()
                .senders
                .iter()
                .all(|sender| head.state.is_spent(sender).is_ok_and(|spent| !spent))
        };
        let motion = match self.pending.as_ref().filter(|(motion, _)| is_open(motion)) {
            Some((_, sent_ms)) if world.now_ms < sent_ms + world.timeout_ms() => return,
            Some((motion, _)) => motion.clone(),
            None => motion(load, head, change),
        };
        world.log(None, format_args!("the admins move: {change:?}"));
        world.submit(via, std::slice::from_ref(&motion));
        self.pending = Some((motion, world.now_ms));
    }
}
