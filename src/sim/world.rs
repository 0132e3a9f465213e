//! The simulated shell: nodes, their clocks and the loop that steps them.

use std::{collections::BTreeMap, fmt, rc::Rc, sync::Arc};

use sha2::{Digest, Sha256};

use super::{
    Id,
    damage::Repair,
    disk::SimDisk,
    fixtures,
    invariants::chain::ChainRecord,
    invariants::majority::MajorityRecord,
    invariants::signing::SigningRecord,
    marks::{Mark, Marks},
    mutation::Mutator,
    net::{Kind, Net, Nodes, Packet, Payload, has, nodes},
    state::Caching,
    workers::{Finished, Workers},
};
use crate::{
    adversary::{Adversary, Misbehaviour},
    chain::{Consensus, Head, Protocol},
    crypto::{Hash, PublicKey, SecretKey, Verifier},
    ledger::{PROTOCOL_VERSION, Params, Reason, Transaction},
    replica::{DEFAULT_POOL_BYTES, Dialect, Input, Now, Outgoing, Replica, Source, Write, intake},
};

/// A replica that asks for this many steps in one millisecond would spin on a real machine.
const MAX_STEPS_AT_ONCE: u32 = 5_000;
const GAUGES_MS: u64 = 250;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Conduct {
    Honest,
    Misbehaves(Misbehaviour),
    /// Changes its messages a little, and signs them again.
    Mutates,
    /// Runs honest code, but its key is used elsewhere too: by a twin, or by a test.
    SharesKey,
}

#[derive(Clone)]
pub(super) struct Setting {
    pub seed: u64,
    pub protocol: Protocol,
    pub protocol_version: u32,
    pub validators: usize,
    pub faulty: Vec<(Id, Conduct)>,
    pub params: Params,
    pub pool_bytes: usize,
    pub caching: Caching,
    pub keeps_timeline: bool,
}

impl Setting {
    pub fn honest(validators: usize) -> Self {
        let (params, pool_bytes) = (Params::default(), DEFAULT_POOL_BYTES);
        Self {
            seed: 0,
            protocol: Protocol::Pbft,
            protocol_version: PROTOCOL_VERSION,
            validators,
            faulty: Vec::new(),
            params,
            pool_bytes,
            caching: Caching {
                run_blocks: 4,
                budget_bytes: usize::MAX,
            },
            keeps_timeline: true,
        }
    }
}

/// What a crash ends.
pub(super) struct Process {
    pub replica: Replica,
    pub adversary: Option<Adversary>,
    pub mutator: Option<Mutator>,
    pub inbox: Vec<Input>,
    pub started_ms: u64,
    pub wake_ms: u64,
    /// Until when it checks signatures.
    pub busy_until_us: u64,
    pub workers: Workers,
    /// When it is next told how its links are.
    pub gauges_ms: u64,
    pub repair: Repair,
}

impl Process {
    fn step_ms(&self) -> u64 {
        self.wake_ms.max(self.busy_until_us / 1_000)
    }
}

pub(super) struct Node {
    pub name: String,
    pub key: Arc<SecretKey>,
    pub public: PublicKey,
    pub conduct: Conduct,
    pub disk: SimDisk,
    pub process: Option<Process>,
    pub skew_ms: i64,
    /// Until when it is frozen. What arrives meanwhile makes one step.
    pub paused_until_ms: u64,
    pub vote_without_journal: bool,
    /// Whom its chain admits. A node that is no founder has everyone as a configured peer.
    pub admits: Nodes,
}

pub(super) struct World {
    pub setting: Setting,
    pub now_ms: u64,
    pub nodes: Vec<Node>,
    pub net: Net,
    pub chain: ChainRecord,
    pub signing: SigningRecord,
    pub majorities: MajorityRecord,
    pub marks: Marks,
    pub verifier: Arc<Verifier>,
    /// The first broken invariant, which stops the world.
    pub violation: Option<String>,
    pub timeline: Vec<String>,
    /// What honest nodes newly signed in the last tick; a `Block` is a commit.
    pub sightings: Vec<(Id, Kind)>,
    /// What became of each submitted batch, by ticket.
    pub verdicts: BTreeMap<u64, Vec<Result<(), Reason>>>,
    /// When the links next catch up with who is running and admitted.
    pub relink_ms: u64,
    /// When the ends of the silent connections give them up.
    pub give_up_ms: u64,
    pub trace: Sha256,
    tickets: u64,
    ticks_at_once: u32,
}

thread_local! {
    /// A signature's verdict is the same everywhere, so all replicas on a thread share one cache.
    static VERIFIER: Arc<Verifier> = Arc::default();
}

impl World {
    /// The founders, running and linked.
    pub fn new(setting: Setting) -> Self {
        let consensus = Consensus::new(setting.protocol, setting.params);
        let genesis = fixtures::genesis(
            "simulation",
            setting.validators,
            consensus,
            setting.protocol_version,
        );
        let mut world = Self {
            now_ms: 0,
            nodes: Vec::new(),
            net: Net::new(setting.seed),
            chain: ChainRecord::new(genesis.head()),
            signing: SigningRecord::default(),
            majorities: MajorityRecord::default(),
            marks: Marks::default(),
            verifier: VERIFIER.with(Arc::clone),
            violation: None,
            timeline: Vec::new(),
            sightings: Vec::new(),
            verdicts: BTreeMap::new(),
            relink_ms: 0,
            give_up_ms: u64::MAX,
            trace: Sha256::new(),
            tickets: 0,
            ticks_at_once: 0,
            setting,
        };
        for id in 0..world.setting.validators {
            let faulty = world
                .setting
                .faulty
                .iter()
                .find(|(faulty, _)| *faulty == id);
            let conduct = faulty.map_or(Conduct::Honest, |(_, conduct)| *conduct);
            world.add_node(
                fixtures::name(id).to_string(),
                fixtures::node_key(id),
                conduct,
            );
        }
        world.ids().for_each(|id| world.boot(id));
        world
    }

    pub fn ids(&self) -> std::ops::Range<Id> {
        0..self.nodes.len()
    }

    pub fn is_honest(&self, id: Id) -> bool {
        self.nodes[id].conduct == Conduct::Honest
    }

    pub fn replica(&self, id: Id) -> Option<&Replica> {
        self.nodes[id]
            .process
            .as_ref()
            .map(|process| &process.replica)
    }

    pub fn id_of(&self, key: &PublicKey) -> Option<Id> {
        self.nodes.iter().position(|node| node.public == *key)
    }

    /// The last block that any honest node has committed.
    pub fn head(&self) -> &Head {
        self.chain.head()
    }

    /// T.
    pub fn timeout_ms(&self) -> u64 {
        self.setting.params.view_timeout_ms
    }

    /// The true date.
    pub fn clock_ms(&self) -> u64 {
        fixtures::START_MS + self.now_ms
    }

    pub fn now_at(&self, id: Id) -> Now {
        let node = &self.nodes[id];
        let started_ms = node
            .process
            .as_ref()
            .map_or(self.now_ms, |process| process.started_ms);
        Now {
            steady_ms: self.now_ms - started_ms,
            clock_ms: self.clock_ms().saturating_add_signed(node.skew_ms),
        }
    }

    pub fn log(&mut self, id: impl Into<Option<Id>>, event: fmt::Arguments) {
        if self.setting.keeps_timeline && self.violation.is_none() {
            let name = id.into().map_or("", |id| &self.nodes[id].name);
            let (seconds, ms) = (self.now_ms / 1_000, self.now_ms % 1_000);
            self.timeline
                .push(format!("{seconds:4}.{ms:03}  {name:4} {event}"));
        }
    }

    pub fn violate(&mut self, id: Id, what: impl fmt::Display) {
        if self.violation.is_none() {
            self.log(id, format_args!("VIOLATION: {what}"));
            self.violation = Some(format!("{} {what}", self.nodes[id].name));
        }
    }

    pub fn trace_hash(&self) -> Hash {
        Hash(self.trace.clone().finalize().into())
    }

    /// Hands transactions to a node as its client would, and returns the ticket for
    /// [`Self::verdicts`].
    pub fn submit(&mut self, id: Id, transactions: &[Transaction]) -> u64 {
        self.tickets += 1;
        self.log(
            id,
            format_args!("is sent {} transaction(s)", transactions.len()),
        );
        let batch: Vec<_> = transactions
            .iter()
            .map(|transaction| transaction.bytes().clone())
            .collect();
        self.take_in(id, Source::Client(self.tickets), &batch);
        self.tickets
    }

    pub fn run_for(&mut self, ms: u64) {
        self.run_until(ms, |_| false);
    }

    /// Runs until `is_done`, but for at most `ms`, and returns whether it was.
    pub fn run_until(&mut self, ms: u64, mut is_done: impl FnMut(&Self) -> bool) -> bool {
        let end_ms = self.now_ms + ms;
        while !is_done(self) {
            if !self.tick(end_ms) {
                return false;
            }
        }
        true
    }

    /// Does all that is due next, unless that is after `end_ms`.
    pub fn tick(&mut self, end_ms: u64) -> bool {
        self.sightings.clear();
        let due_ms = |node: &Node| match &node.process {
            Some(process) => process
                .step_ms()
                .min(process.workers.next_ms())
                .max(node.paused_until_ms),
            None => u64::MAX,
        };
        let links_ms = self.relink_ms.min(self.give_up_ms);
        let next_ms = self
            .nodes
            .iter()
            .map(due_ms)
            .fold(self.net.next_ms().min(links_ms), u64::min);
        if self.violation.is_some() || next_ms > end_ms {
            self.now_ms = if self.violation.is_some() {
                self.now_ms
            } else {
                end_ms
            };
            return false;
        }
        self.ticks_at_once = if next_ms > self.now_ms {
            0
        } else {
            self.ticks_at_once + 1
        };
        self.now_ms = self.now_ms.max(next_ms);
        if self.give_up_ms <= self.now_ms {
            self.give_up_silent_connections();
        }
        if self.relink_ms <= self.now_ms {
            self.relink();
        }
        self.net
            .arrivals(self.now_ms)
            .into_iter()
            .for_each(|packet| self.deliver(packet));
        for id in self.ids() {
            if due_ms(&self.nodes[id]) <= self.now_ms {
                self.finish_tasks(id);
                if self.nodes[id]
                    .process
                    .as_ref()
                    .is_some_and(|p| p.step_ms() <= self.now_ms)
                {
                    self.step(id);
                }
            }
        }
        self.net.transmit(self.now_ms);
        true
    }

    pub fn give(&mut self, id: Id, input: Input) {
        if let Some(process) = &mut self.nodes[id].process {
            process.inbox.push(input);
            process.wake_ms = self.now_ms;
        }
    }

    fn deliver(&mut self, Packet { from, to, payload }: Packet) {
        let is_numbered = self.net.dialect(from, to) == Dialect::Second;
        let from = self.nodes[from].public;
        match &*payload {
            Payload::Message(message) => self.give(
                to,
                Input::Message {
                    from,
                    message: (**message).clone(),
                },
            ),
            Payload::Transactions(number, batch) => self.take_in(
                to,
                Source::Peer(
                    from,
                    number
                        .filter(|_| is_numbered)
                        .map(|number| (number, batch.iter().map(|one| one.len()).sum())),
                ),
                batch,
            ),
            Payload::Piece(bytes) => self.give(
                to,
                Input::Receiving {
                    from,
                    bytes: *bytes,
                },
            ),
        }
    }

    fn take_in(&mut self, id: Id, source: Source, batch: &[bytes::Bytes]) {
        let Some(replica) = self.replica(id) else {
            return;
        };
        let (clock_ms, admitted_at) = (self.now_at(id).clock_ms, Some(replica.head().height()));
        match intake::screen(
            replica.head(),
            &self.verifier,
            clock_ms,
            batch.iter().cloned(),
        ) {
            Ok(screened) => {
                let transactions = screened
                    .into_iter()
                    .filter_map(|one| one.passed())
                    .collect();
                self.charge_signatures(id, batch.len());
                self.give(
                    id,
                    Input::Transactions {
                        source,
                        transactions,
                        admitted_at,
                    },
                );
            }
            Err(error) => self.violate(id, format_args!("cannot read its state: {error}")),
        }
    }

    fn charge_signatures(&mut self, id: Id, count: usize) {
        if let Some(process) = &mut self.nodes[id].process {
            let start_us = process.busy_until_us.max(self.now_ms * 1_000);
            process.busy_until_us = start_us + count as u64 * self.net.speeds[id].signature_us;
        }
    }

    fn finish_tasks(&mut self, id: Id) {
        let Some(process) = &mut self.nodes[id].process else {
            return;
        };
        for finished in process.workers.take_finished(self.now_ms) {
            match finished {
                Finished::Answer(input) => self.give(id, input),
                Finished::Write(write) => self.write(id, write),
            }
        }
    }

    fn write(&mut self, id: Id, write: Write) {
        let disk = &mut self.nodes[id].disk;
        let height = disk.height();
        disk.sync_ms = self.net.speeds[id].sync_ms;
        disk.write_back_if_due(self.setting.caching);
        self.marks
            .note(disk.state.has_been_read().then_some(Mark::StateLoaded));
        let result = write.perform(disk);
        let has_committed = disk.height() > height;
        self.inspect_journal(id);
        if has_committed {
            self.inspect_blocks(id, height.next());
        }
        match result {
            Ok(written) => self.give(id, Input::Written(written)),
            // The power has failed.
            Err(_) => {
                self.marks
                    .note(self.nodes[id].disk.lost_write.then_some(Mark::LostWrite));
                self.crash(id);
            }
        }
    }

    fn read_gauges(&mut self, id: Id) {
        if self.nodes[id]
            .process
            .as_ref()
            .is_none_or(|process| self.now_ms < process.gauges_ms)
        {
            return;
        }
        let linked = self.ids().filter(|&other| has(self.net.linked[id], other));
        let gauges = linked
            .map(|other| (self.nodes[other].public, self.net.gauge(id, other)))
            .collect();
        if let Some(process) = &mut self.nodes[id].process {
            process.gauges_ms = self.now_ms + GAUGES_MS;
            process.inbox.push(Input::Gauges(gauges));
        }
    }

    fn step(&mut self, id: Id) {
        if self.ticks_at_once > MAX_STEPS_AT_ONCE {
            return self.violate(id, "spins: its deadline never moves");
        }
        self.read_gauges(id);
        let now = self.now_at(id);
        let Node {
            process: Some(process),
            disk,
            key,
            ..
        } = &mut self.nodes[id]
        else {
            return;
        };
        let Process {
            replica,
            adversary,
            mutator,
            inbox,
            started_ms,
            wake_ms,
            workers,
            ..
        } = process;
        let (height, view) = (replica.head().height(), replica.view());
        if let Some(adversary) = adversary {
            adversary.filter(inbox, replica);
        }
        let mut effects = match replica.step(inbox.drain(..), now, disk) {
            Ok(effects) => effects,
            Err(fatal) if self.is_honest(id) => {
                return self.on_fatal(id, &fatal);
            }
            Err(_) => return self.crash(id),
        };
        let mut deadline_ms = replica.deadline_ms();
        if let Some(mutator) = mutator {
            mutator.distort(&mut effects.outgoing, replica);
        }
        if let Some(adversary) = adversary {
            effects = adversary.distort(effects, replica, now);
            deadline_ms = deadline_ms.min(adversary.deadline_ms());
        }
        *wake_ms = deadline_ms.saturating_add(*started_ms);
        for task in effects.tasks.drain(..) {
            workers.start(task, self.now_ms, &self.net.speeds[id], key);
        }
        if let Some(write) = replica.take_write() {
            workers.start_write(write, self.now_ms, &self.net.speeds[id]);
        }

        if replica.head().height() > height {
            self.admit_peers(id);
        } else if replica.view().0 > view.0.saturating_add(1) {
            self.marks.note([Mark::SkippedView]);
        }
        self.inspect_step(id, &effects);
        for outgoing in effects.outgoing {
            self.send(id, outgoing);
        }
        self.repair(id, effects.reports);
        if self.nodes[id].disk.is_blown() {
            self.crash(id);
        }
    }

    fn send(&mut self, from: Id, outgoing: Outgoing) {
        let (to, gossip, payload) = match outgoing {
            Outgoing::Message {
                to,
                gossip,
                message,
            } => (to, gossip, Payload::Message(Box::new(message))),
            Outgoing::Transactions {
                to,
                batch,
                transactions,
            } => (to, false, Payload::Transactions(batch, transactions)),
            Outgoing::GossipedTransactions(transactions) => {
                (Vec::new(), true, Payload::Transactions(None, transactions))
            }
            Outgoing::Withdraw(block) => return self.net.uplinks[from].withdraw(block),
        };
        let dialect = match &payload {
            Payload::Message(message) => message.dialect(),
            _ => Dialect::First,
        };
        if gossip && dialect > Dialect::First && self.is_honest(from) {
            return self.violate(from, "gossips what release 0.1.0 cannot read");
        }
        let (payload, direct) = (Rc::new(payload), self.net.direct(from));
        let mut label = payload.label(from, from);
        if label.kind != Kind::Status {
            self.trace.update(
                [self.now_ms, from as u64, label.kind as u64]
                    .map(u64::to_le_bytes)
                    .as_flattened(),
            );
        }
        let relays = || {
            nodes(
                self.ids()
                    .filter(|&id| self.is_honest(id) && self.replica(id).is_some()),
            )
        };
        let gossiped = if gossip {
            self.net.reach(from, relays())
        } else {
            0
        };
        for id in self.ids() {
            let node = &self.nodes[id];
            // One copy stands for the direct one and the gossiped one.
            let tries = u32::from(has(direct, id) && to.contains(&node.public))
                + u32::from(has(gossiped, id));
            if tries == 0 || node.public == self.nodes[from].public || !has(node.admits, from) {
                continue;
            }
            if dialect > self.net.dialect(from, id) {
                continue;
            }
            let disk = &mut self.nodes[from].disk;
            if label.kind != Kind::Status && !disk.is_blown() && !disk.has_power() {
                self.marks.note([Mark::CrashMidSend]);
            }
            if disk.is_blown() {
                return;
            }
            let is_relayed = !has(direct, id);
            self.marks
                .note((is_relayed && label.kind <= Kind::ViewChange).then_some(Mark::Relayed));
            label.to = id;
            self.net.send(
                self.now_ms,
                label,
                &payload,
                1 + u64::from(is_relayed),
                tries,
            );
        }
    }
}
