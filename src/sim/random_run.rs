//! One random run: a storm of faults under load, then a calm in which the chain must catch up.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, seq::IteratorRandom};

use super::{
    Id, Options, Random,
    draw::{Draw, draw, one_of, weather},
    fixtures,
    governance_load::GovernanceLoad,
    load::Load,
    net::{Kind, Nodes, has, nodes},
    settlement_load,
    speed::Speed,
    traffic::{Carried, Traffic},
    world::World,
};
use crate::{
    chain::Height,
    crypto::Hash,
    ledger::Transaction,
    replica::{Dialect, Input},
};

/// How many rounds the calm may last, for each validator. A round is a view timeout and a block's
/// syncs.
const PATIENCE: u64 = 20;
/// A transaction may cross one link in a batch, in a proposal and in a page of blocks. Beyond that
/// there is room for a few small proposals.
const CROSSINGS: usize = 3;
const SPARE_BYTES: usize = 32 << 10;

#[derive(Clone, Copy)]
enum Event {
    Fault,
    Load,
    Burst,
    Governance,
    Damage,
    Start(Id),
    Mend,
    SetClock(Id),
}

/// What befalls a node.
#[derive(Clone, Copy)]
enum Blow {
    Crash,
    PowerCut,
    Wipe,
    Isolate,
    Pause,
    Blackout,
}

struct RandomRun {
    world: World,
    random: Random,
    load: Load,
    admins: GovernanceLoad,
    spare: usize,
    /// The size of all that clients have sent.
    offered_bytes: usize,
    events: BTreeMap<u64, Vec<Event>>,
    /// Each falls on the next node that signs this kind of message, or commits a block.
    ambushes: Vec<(Kind, Blow)>,
}

pub(super) fn run(seed: u64, options: &Options, keeps_timeline: bool) -> World {
    let mut random = Random::seed_from_u64(!seed);
    let Draw {
        world,
        agenda,
        spare,
    } = draw(seed, options, keeps_timeline, &mut random);
    let (load, mut admins) = (Load::default(), GovernanceLoad::default());
    admins.agenda.extend(agenda);
    let (offered_bytes, events, ambushes) = Default::default();
    let mut run = RandomRun {
        world,
        random,
        load,
        admins,
        spare,
        offered_bytes,
        events,
        ambushes,
    };
    run.inject_faults();
    run.demand_progress();
    run.world
}

impl RandomRun {
    fn inject_faults(&mut self) {
        let length_ms = self.random.random_range(1..=7) * self.world.timeout_ms();
        // A recovery and an epoch's end seldom meet by chance. Half the runs with a change of
        // validators therefore begin with a lost disk.
        if self.world.setting.seed.is_multiple_of(8) {
            let node = self.any_node();
            self.strike(node, Blow::Wipe);
        }
        self.after(0..length_ms / 2, Event::Governance);
        for _ in 0..self.random.random_range(1..=3) {
            self.after(0..length_ms, Event::Load);
        }
        if self.random.random_ratio(1, 3) {
            self.after(0..length_ms, Event::Burst);
        }
        for _ in 0..self.random.random_range(1..=6) {
            self.after(0..length_ms * 3 / 4, Event::Fault);
        }
        // By the seed itself, and late, when there are blocks to damage.
        if self.world.setting.seed % 5 < 2 {
            self.events
                .entry(length_ms * 3 / 4)
                .or_default()
                .push(Event::Damage);
        }
        while self.world.now_ms < length_ms && self.world.violation.is_none() {
            let next_ms = self
                .events
                .first_key_value()
                .map_or(length_ms, |(at_ms, _)| length_ms.min(*at_ms));
            if self.world.tick(next_ms) {
                self.spring_ambushes();
            } else {
                self.events
                    .remove(&next_ms)
                    .into_iter()
                    .flatten()
                    .for_each(|event| self.act(event));
            }
        }
    }

    fn after(&mut self, delay_ms: std::ops::Range<u64>, event: Event) {
        let at_ms = self.world.now_ms + self.random.random_range(delay_ms);
        self.events.entry(at_ms).or_default().push(event);
    }

    /// Mostly brief, and sometimes several view timeouts.
    fn duration_ms(&mut self) -> u64 {
        let most = one_of(&mut self.random, &[100, 1_500, 4_000]);
        self.random.random_range(1..most)
    }

    fn for_a_while(&mut self, ending: Event) {
        let ms = self.duration_ms();
        self.after(ms..ms + 1, ending);
    }

    fn any_node(&mut self) -> Id {
        self.random.random_range(self.world.ids())
    }

    fn some_nodes(&mut self) -> Nodes {
        if self.random.random_ratio(1, 3) {
            1 << self.any_node()
        } else {
            self.random.random()
        }
    }

    /// The honest nodes that the chain admits.
    fn members(&self) -> impl Iterator<Item = Id> + Clone {
        let (world, governance) = (&self.world, &self.world.head().state.governance);
        let keys = governance
            .nodes()
            .map(|node| node.key)
            .chain(governance.observers.iter().map(|o| o.key));
        keys.filter_map(|key| world.id_of(&key))
            .filter(|&id| world.is_honest(id))
            .collect::<Vec<_>>()
            .into_iter()
    }

    fn any_member(&mut self) -> Id {
        let members: Vec<Id> = self.members().collect();
        members.into_iter().choose(&mut self.random).unwrap_or(0)
    }

    fn act(&mut self, event: Event) {
        match event {
            Event::Fault => {
                self.fault();
                // An idle network does not feel a fault.
                self.after(0..30, Event::Load);
            }
            Event::Load => {
                let (head, clock_ms) = (self.world.head(), self.world.clock_ms());
                let count = one_of(&mut self.random, &[1, 1, 1, 1, 1, 1, 2, 2, 3, 7]);
                let batch: Vec<_> = (0..count)
                    .map(|_| settlement_load::any(&mut self.load, head, clock_ms, &mut self.random))
                    .collect();
                self.offer(&batch);
                // A block hard on the heels of the last leaves the slower nodes a height behind.
                if self.random.random_ratio(1, 3) {
                    self.after(1..20, Event::Load);
                }
            }
            Event::Burst => {
                let (count, transfers) = one_of(&mut self.random, &[(12, 10), (8, 40), (2, 300)]);
                let batch: Vec<_> = (0..count)
                    .map(|_| self.load.bulky(self.world.head(), transfers))
                    .collect();
                self.offer(&batch);
                if self.random.random_ratio(1, 3) {
                    self.after(1..500, Event::Burst);
                }
            }
            Event::Governance => {
                let via = self.any_member();
                self.admins.send_next(&mut self.world, &mut self.load, via);
                if !self.admins.agenda.is_empty() {
                    self.after(1..400, Event::Governance);
                }
            }
            Event::Damage => self.damage(),
            Event::Start(id) => self.world.start(id),
            Event::Mend => self.world.mend_links(),
            Event::SetClock(id) => self.set_clock(id, 0),
        }
    }

    fn offer(&mut self, batch: &[Transaction]) {
        self.offered_bytes += batch
            .iter()
            .map(|transaction| transaction.as_bytes().len())
            .sum::<usize>();
        let to = self.any_node();
        self.world.submit(to, batch);
    }

    fn set_clock(&mut self, id: Id, skew_ms: i64) {
        self.world.nodes[id].skew_ms = skew_ms;
        self.world
            .log(id, format_args!("has its clock {skew_ms} ms off"));
    }

    fn fault(&mut self) {
        let blows = [
            Blow::Crash,
            Blow::PowerCut,
            Blow::Wipe,
            Blow::Isolate,
            Blow::Pause,
            Blow::Blackout,
        ];
        let (blow, node) = (one_of(&mut self.random, &blows), self.any_node());
        let (these, those, ms) = (self.some_nodes(), self.some_nodes(), self.duration_ms());
        match self.random.random_range(0..23) {
            0..=1 => self.strike(node, blow),
            2..=7 => {
                let moments = [Kind::Prepare, Kind::Commit, Kind::ViewChange, Kind::Block];
                self.ambushes
                    .push((one_of(&mut self.random, &moments), blow));
            }
            8..=9 => {
                let side = self.part_twins(these);
                self.world.sever(side, !side);
                self.for_a_while(Event::Mend);
            }
            10 => {
                self.world.sever(1 << node, those & !(1 << node));
                self.for_a_while(Event::Mend);
            }
            11 => {
                self.world.cut(these, those);
                self.for_a_while(Event::Mend);
            }
            12..=14 => {
                let kinds = [
                    Kind::Proposal,
                    Kind::Prepare,
                    Kind::Commit,
                    Kind::Commit,
                    Kind::ViewChange,
                ];
                let (kind, spared) = (one_of(&mut self.random, &kinds), these);
                let names = self.world.names(spared);
                self.world.log(
                    None,
                    format_args!("for {ms} ms only {names} get a {kind:?} or a fetched block"),
                );
                let is_aimed = move |at| at == kind || at == Kind::Page;
                self.world.lose(ms, move |label| {
                    is_aimed(label.kind) && !has(spared, label.to)
                });
            }
            15..=17 => self.split_phases(ms + 2_000),
            18 => {
                let skew_ms = one_of(&mut self.random, &[-3_600_000, -12_000, 12_000, 3_600_000]);
                self.set_clock(node, skew_ms);
                self.for_a_while(Event::SetClock(node));
            }
            19 => self.world.silence(these, !these),
            20..=21 => {
                for id in self.world.ids().filter(|id| has(these, *id)) {
                    self.world.take_signer(id, ms, self.random.random());
                }
            }
            _ => {
                self.world.net.weather = weather(&mut self.random);
                self.world
                    .log(None, format_args!("{:?}", { self.world.net.weather }));
            }
        }
    }

    /// The same side of a partition, but with one of each pair of twins.
    fn part_twins(&self, side: Nodes) -> Nodes {
        let world = &self.world;
        nodes(
            world
                .ids()
                .filter(|&id| match world.id_of(&world.nodes[id].public) {
                    Some(first) if first != id => !has(side, first),
                    _ => has(side, id),
                }),
        )
    }

    /// Each phase of each view reaches only some nodes, however often it is repeated. This is what
    /// leaves different nodes with different certificates.
    fn split_phases(&mut self, ms: u64) {
        self.world.log(
            None,
            format_args!("for {ms} ms each phase of each view misses some nodes"),
        );
        let (mut random, mut deaf) = (Random::seed_from_u64(self.random.random()), BTreeMap::new());
        self.world.lose(ms, move |label| {
            let percent = match label.kind {
                Kind::Proposal | Kind::ViewChange => 15,
                Kind::Prepare => 50,
                Kind::Commit | Kind::Page => 80,
                _ => return false,
            };
            let phase = (label.height, label.view, label.kind, label.to);
            *deaf
                .entry(phase)
                .or_insert_with(|| random.random_ratio(percent, 100))
        });
    }

    fn spring_ambushes(&mut self) {
        for (id, kind) in std::mem::take(&mut self.world.sightings) {
            let ambush = self.ambushes.iter().position(|(moment, _)| *moment == kind);
            if let Some(index) = ambush.filter(|_| self.random.random()) {
                if self.random.random() {
                    self.world.net.swallow(id);
                }
                let (_, blow) = self.ambushes.swap_remove(index);
                self.strike(id, blow);
            }
        }
    }

    /// Whether the chain is bound to go on if this node loses what it has stored.
    fn may_lose_data(&self, id: Id) -> bool {
        let is_unsettled = |other: &Id| *other != id && !self.world.nodes[*other].disk.is_settled();
        self.world.is_honest(id) && self.world.ids().filter(is_unsettled).count() < self.spare
    }

    fn damage(&mut self) {
        let id = self.any_member();
        let last = self.world.nodes[id].disk.height().0;
        if last == 0 || !self.may_lose_data(id) {
            return;
        }
        let height = Height(self.random.random_range(1..=last));
        if self.random.random_ratio(1, 3) {
            self.world.lose_blocks(id, height.previous());
            return self.for_a_while(Event::Start(id));
        }
        let unnoticed_ms = self.duration_ms();
        self.world.damage_block(id, height, unnoticed_ms);
        if self.random.random_ratio(1, 3) {
            self.strike(id, Blow::Crash);
        }
    }

    fn strike(&mut self, id: Id, blow: Blow) {
        match blow {
            Blow::Wipe if self.may_lose_data(id) => {
                let height = self
                    .random
                    .random_range(0..=self.world.nodes[id].disk.height().0);
                self.world
                    .wipe(id, Height(one_of(&mut self.random, &[0, height])));
            }
            Blow::Crash | Blow::Wipe => self.world.crash(id),
            Blow::PowerCut => {
                self.world.nodes[id].disk.fuse = Some(self.random.random_range(1..12));
                self.after(1_000..3_000, Event::Start(id));
            }
            Blow::Isolate => {
                self.world.sever(1 << id, !(1 << id));
                return self.for_a_while(Event::Mend);
            }
            Blow::Pause => {
                let ms = self.duration_ms();
                self.world.nodes[id].paused_until_ms = self.world.now_ms + ms;
                return self.world.log(id, format_args!("freezes for {ms} ms"));
            }
            Blow::Blackout => {
                for other in self.world.ids() {
                    self.world.crash(other);
                    self.after(1..300, Event::Start(other));
                }
            }
        }
        self.for_a_while(Event::Start(id));
    }

    /// How long the calm may last, by the slowest node's disk, processor and link.
    fn patience_ms(&self) -> u64 {
        let nodes = self.world.nodes.len();
        let speeds = || self.world.net.speeds.iter();
        let working_us = |speed: &Speed| {
            4_000 * (speed.sync_ms + speed.signing_ms) + speed.executing_us(self.offered_bytes)
        };
        let working_us = speeds().map(working_us).max().unwrap_or(0);
        let sending_us = speeds()
            .map(|speed| speed.sending_us(self.offered_bytes))
            .max()
            .unwrap_or(0);
        nodes as u64
            * (PATIENCE * (self.world.timeout_ms() + working_us / 1_000)
                + 2 * CROSSINGS as u64 * sending_us / 1_000)
    }

    /// On a sound network, a byte crosses a link between honest nodes about once.
    fn check_traffic(&mut self, views_before: usize) {
        let world = &self.world;
        let is_flooded = |((from, to), carried): &(&(Id, Id), &Carried)| {
            // The first dialect has no names, so each view may bring a block and an overdue batch
            // whole.
            let crossings = match world.net.dialect(*from, *to) {
                Dialect::First => CROSSINGS + 2 * (1 + world.signing.views.len() - views_before),
                Dialect::Second => CROSSINGS,
            };
            world.is_honest(*from)
                && world.is_honest(*to)
                && carried.total_bytes() > crossings * carried.distinct_bytes + SPARE_BYTES
        };
        if let Some((&(from, to), carried)) = world.net.traffic.0.iter().find(is_flooded) {
            let (name, bytes, distinct) = (
                &world.nodes[to].name,
                &carried.bytes,
                carried.distinct_bytes,
            );
            let what = format!(
                "floods its link to {name}: {bytes:?}, for {distinct} bytes of transactions"
            );
            self.world.violate(from, what);
        }
    }

    /// Ends all faults but the traitors and the slow machines, and demands progress.
    fn demand_progress(&mut self) {
        if self.world.violation.is_some() {
            return;
        }
        self.world.log(None, format_args!("the storm ends"));
        self.world.heal();
        for id in self.world.ids() {
            let node = &mut self.world.nodes[id];
            (node.disk.fuse, node.paused_until_ms) = (None, 0);
            node.skew_ms = if node.skew_ms.abs() > 3_000 {
                0
            } else {
                node.skew_ms
            };
            self.world.start(id);
        }
        let timeout_ms = self.world.timeout_ms();
        let end_ms = self.world.now_ms + self.patience_ms();
        self.world.net.traffic = Traffic::default();
        let views_before = self.world.signing.views.len();
        // What is under way must end with no new transaction to stir it. Then a new one must
        // commit.
        let mut probe = None;
        while self.world.violation.is_none() {
            let via = self.any_member();
            self.admins.send_next(&mut self.world, &mut self.load, via);
            match (self.laggard(probe), probe) {
                (None, Some(_)) => return,
                (None, None) => {
                    self.load.nonce += 1;
                    let payment = self.load.payment(self.world.head(), fixtures::ALICE);
                    probe = Some(payment.hash());
                    self.world.submit(via, &[payment]);
                }
                (Some((id, what)), _) if self.world.now_ms > end_ms => {
                    if self.has_too_many_liars() {
                        return;
                    }
                    self.world.violate(
                        id,
                        format_args!("is stalled long after the last fault: {what}"),
                    );
                }
                _ => {}
            }
            self.world.run_for(timeout_ms / 20);
            self.check_traffic(views_before);
        }
    }

    /// Progress is then not promised. Such a run is there to show a fork.
    fn has_too_many_liars(&self) -> bool {
        let validators = &self.world.head().validators;
        let is_liar = |id: &Id| {
            !self.world.is_honest(*id) && validators.contains(&self.world.nodes[*id].public)
        };
        self.world.ids().filter(is_liar).count() > validators.faults_tolerated()
    }

    /// An honest node that is not yet where it should be.
    fn laggard(&self, probe: Option<Hash>) -> Option<(Id, &'static str)> {
        let (world, head) = (&self.world, self.world.head());
        let can_settle = world.chain.queues.can_settle(head);
        let fault = |id: Id| {
            let Some(replica) = world.replica(id) else {
                return Some("it is not running");
            };
            let mut inbox = world.nodes[id]
                .process
                .iter()
                .flat_map(|process| &process.inbox);
            let faults = [
                (replica.head().height() < head.height(), "it lacks blocks"),
                (
                    head.validators.contains(&world.nodes[id].public) && !replica.is_voting(),
                    "it does not vote",
                ),
                (
                    !world.nodes[id].disk.damaged.is_empty(),
                    "it has not mended its blocks",
                ),
                (replica.pool_bytes().0 > 0, "transactions wait in its pool"),
                (
                    inbox.any(|input| matches!(input, Input::Transactions { .. })),
                    "transactions wait to be read",
                ),
                (
                    !self.admins.agenda.is_empty(),
                    "a change of the network has not taken effect",
                ),
                (can_settle, "payments that could settle still wait"),
                (
                    probe.is_some_and(|hash| !world.chain.committed.contains(&hash)),
                    "a payment has not committed",
                ),
            ];
            faults
                .into_iter()
                .find_map(|(is_so, what)| is_so.then_some(what))
        };
        self.members().find_map(|id| Some((id, fault(id)?)))
    }
}
