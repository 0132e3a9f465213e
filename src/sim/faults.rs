//! What can be done to a simulated network: start, crash and wipe nodes, and break and mend links.

use std::sync::Arc;

use super::{
    Id,
    disk::SimDisk,
    fixtures,
    marks::Mark,
    mutation::Mutator,
    net::{Label, Nodes, Weather, has, nodes},
    world::{Conduct, Node, Process, World},
};
use crate::{
    adversary::Adversary,
    chain::{Height, View},
    consensus::{self, majority::State},
    crypto::{Hash, SecretKey},
    replica::{Input, Replica, Setup, admitted},
};

/// How long the transport bears a silent connection.
const SILENCE_MS: u64 = 5_000;

impl World {
    /// A node with a new disk, not yet started.
    /// A node's signer signs nothing for so long, or until the node restarts.
    pub fn take_signer(&mut self, id: Id, ms: u64, says_so: bool) {
        if let Some(process) = &mut self.nodes[id].process {
            process.workers.signer_outage = Some((self.now_ms + ms, says_so));
            self.log(id, format_args!("loses its signer for {ms} ms"));
        }
    }

    pub fn add_node(&mut self, name: String, key: &Arc<SecretKey>, conduct: Conduct) -> Id {
        self.nodes.push(Node {
            name,
            key: key.clone(),
            public: key.public(),
            conduct,
            disk: SimDisk::new(),
            process: None,
            skew_ms: 0,
            paused_until_ms: 0,
            vote_without_journal: false,
            admits: 0,
        });
        self.net.add_node();
        self.ids().for_each(|id| self.admit_peers(id));
        self.nodes.len() - 1
    }

    /// Starts a second node with this one's key.
    pub fn add_twin(&mut self, id: Id) -> Id {
        let (name, key) = (
            format!("{}'", self.nodes[id].name),
            self.nodes[id].key.clone(),
        );
        let twin = self.add_node(name, &key, Conduct::SharesKey);
        self.start(twin);
        twin
    }

    /// Starts a node from its disk, unless it is running.
    pub fn start(&mut self, id: Id) {
        if self.nodes[id].process.is_some() {
            return;
        }
        // Its peers learn of the end of its last process first.
        self.relink();
        self.log(id, format_args!("starts"));
        let disk = &self.nodes[id].disk;
        if let Some(vote_state) = disk
            .pbft_journal()
            .filter(|vote_state| vote_state.height > disk.height())
        {
            self.marks
                .note(vote_state.prepare.map(|_| Mark::RestartWithVote));
            let is_changing = vote_state.view > View(0) && vote_state.prepare.is_none();
            self.marks
                .note(is_changing.then_some(Mark::RestartInViewChange));
        }
        let has_accepted =
            |state: &&State| state.height > disk.height() && state.accepted.is_some();
        let resumed = disk.majority_journal().filter(has_accepted);
        self.marks.note(resumed.map(|_| Mark::RestartWithVote));
        self.boot(id);
    }

    pub fn boot(&mut self, id: Id) {
        let disk = &mut self.nodes[id].disk;
        let head = match disk.open(&self.chain.heads[0], self.setting.caching) {
            Ok(head) => head,
            Err(fatal) => return self.violate(id, format_args!("cannot start: {fatal}")),
        };
        let (node, now) = (&self.nodes[id], self.now_at(id));
        let setup = Setup {
            head,
            committed: node.disk.committed,
            pool_bytes: self.setting.pool_bytes,
            consensus: consensus::Setup {
                me: node.public,
                verifier: self.verifier.clone(),
                vote_state: node.disk.journal.clone(),
                evidence: node.disk.evidence.clone(),
                seed: Hash::tagged(
                    "quorate/start",
                    &(self.setting.seed, id as u64, self.now_ms),
                ),
                vote_without_journal: node.vote_without_journal,
            },
        };
        let (key, seed, victim) = (
            &node.key,
            self.setting.seed,
            Some(fixtures::address(fixtures::user(fixtures::ALICE))),
        );
        let faulty = self.setting.faulty.iter().filter(|(other, _)| *other != id);
        let accomplices = faulty
            .map(|(other, _)| self.nodes[*other].key.clone())
            .collect();
        let (adversary, mutator) = match node.conduct {
            Conduct::Misbehaves(kind) => (
                Some(Adversary::new(kind, key.clone(), accomplices, seed, victim)),
                None,
            ),
            Conduct::Mutates => (
                None,
                Some(Mutator::new(key.clone(), accomplices, seed ^ self.now_ms)),
            ),
            Conduct::Honest | Conduct::SharesKey => (None, None),
        };
        let (replica, inbox) = (Replica::new(setup, now), Vec::new());
        let (started_ms, wake_ms) = (self.now_ms, self.now_ms);
        let (busy_until_us, workers, gauges_ms, repair) = Default::default();
        self.nodes[id].process = Some(Process {
            replica,
            adversary,
            mutator,
            inbox,
            started_ms,
            wake_ms,
            busy_until_us,
            workers,
            gauges_ms,
            repair,
        });
        self.admit_peers(id);
        self.relink_ms = self.now_ms;
    }

    /// Its peers notice once what it sent has arrived.
    pub fn crash(&mut self, id: Id) {
        self.nodes[id].disk.fuse = None;
        if self.nodes[id].process.take().is_some() {
            self.log(id, format_args!("crashes"));
            self.net.linked[id] = 0;
            self.net.uplinks[id].retain(|_| false);
            self.relink_ms = self
                .relink_ms
                .min(self.now_ms + self.net.weather.delay_ms.1 + 1);
        }
    }

    /// Crashes a node and leaves it with no journal, and with its blocks up to `height`: a restored
    /// backup or, at 0, an empty disk.
    pub fn wipe(&mut self, id: Id, height: Height) {
        self.crash(id);
        self.log(
            id,
            format_args!("loses its journal, and all blocks above {height}"),
        );
        self.marks.note([if height == Height(0) {
            Mark::Wiped
        } else {
            Mark::Restored
        }]);
        self.signing.on_journal_lost(id);
        self.majorities.on_journal_lost(id);
        let disk = &mut self.nodes[id].disk;
        disk.restore(height);
        (disk.journal, disk.evidence) = (None, Vec::new());
    }

    pub fn names(&self, set: Nodes) -> String {
        let names: Vec<_> = self
            .ids()
            .filter(|&id| has(set, id))
            .map(|id| &*self.nodes[id].name)
            .collect();
        format!("{{{}}}", names.join(" "))
    }

    /// Closes every link between the two sets.
    pub fn sever(&mut self, these: Nodes, those: Nodes) {
        self.log(
            None,
            format_args!(
                "links close between {} and {}",
                self.names(these),
                self.names(those)
            ),
        );
        for id in self.ids() {
            self.net.severed[id] |= across(id, these, those);
        }
        self.relink_ms = self.now_ms;
    }

    /// Loses packets one way, with no link closing.
    pub fn cut(&mut self, from: Nodes, to: Nodes) {
        self.log(
            None,
            format_args!(
                "packets vanish from {} to {}",
                self.names(from),
                self.names(to)
            ),
        );
        self.ids()
            .filter(|&id| has(from, id))
            .for_each(|id| self.net.cut[id] |= to);
    }

    /// The connections between the two sets carry nothing more, as when a firewall forgets them.
    /// Only new ones will.
    pub fn silence(&mut self, these: Nodes, those: Nodes) {
        self.log(
            None,
            format_args!(
                "connections go silent between {} and {}",
                self.names(these),
                self.names(those)
            ),
        );
        self.marks.note([Mark::SilentConnection]);
        for id in self.ids() {
            self.net.silent[id] |= across(id, these, those);
        }
        self.give_up_ms = self.give_up_ms.min(self.now_ms + SILENCE_MS);
    }

    pub fn give_up_silent_connections(&mut self) {
        self.log(None, format_args!("the silent connections are given up"));
        self.relink();
        self.net.silent.fill(0);
        (self.give_up_ms, self.relink_ms) =
            (u64::MAX, self.now_ms + 4 * self.net.weather.delay_ms.1);
    }

    /// For the next `ms`, loses the packets that `is_lost` picks.
    pub fn lose(&mut self, ms: u64, mut is_lost: impl FnMut(&Label) -> bool + 'static) {
        let rule = move |label: &Label| (!is_lost(label)).then_some(0);
        self.net
            .rules
            .push((self.now_ms.saturating_add(ms), Box::new(rule)));
    }

    pub fn mend_links(&mut self) {
        self.log(None, format_args!("all links are mended"));
        self.net.severed.fill(0);
        self.net.cut.fill(0);
        self.relink_ms = self.now_ms;
    }

    /// Ends every fault of the network.
    pub fn heal(&mut self) {
        self.mend_links();
        self.net.rules.clear();
        self.net.weather = Weather::CALM;
    }

    /// Brings whom a node admits up to date with its chain.
    pub fn admit_peers(&mut self, id: Id) {
        let Some(replica) = self.replica(id) else {
            return;
        };
        let is_founder = self.chain.heads[0]
            .validators
            .contains(&self.nodes[id].public);
        let peers = admitted(replica.head());
        let is_admitted =
            |&other: &Id| !is_founder || peers.iter().any(|p| p.key == self.nodes[other].public);
        let admits = nodes(self.ids().filter(is_admitted));
        if std::mem::replace(&mut self.nodes[id].admits, admits) != admits {
            self.relink_ms = self
                .relink_ms
                .min(self.now_ms + self.net.weather.delay_ms.1 + 1);
        }
    }

    /// Opens and closes links, and tells the nodes.
    pub fn relink(&mut self) {
        self.relink_ms = u64::MAX;
        for id in self.ids() {
            let node = &self.nodes[id];
            let can_link = |&other: &Id| {
                let peer = &self.nodes[other];
                let are_running = node.process.is_some() && peer.process.is_some();
                are_running
                    && peer.public != node.public
                    && has(node.admits, other)
                    && has(peer.admits, id)
            };
            let given_up = if self.give_up_ms <= self.now_ms {
                self.net.silent[id]
            } else {
                0
            };
            let linked = nodes(self.ids().filter(can_link)) & !self.net.severed[id] & !given_up;
            let changed = linked ^ std::mem::replace(&mut self.net.linked[id], linked);
            self.net.uplinks[id].retain(|other| !has(changed, other));
            for other in self.ids().filter(|&other| has(changed, other)) {
                // A link to either twin is a link to their key.
                let peer = self.nodes[other].public;
                let up = self
                    .ids()
                    .any(|any| has(linked, any) && self.nodes[any].public == peer);
                self.give(
                    id,
                    Input::Link {
                        peer,
                        dialect: up.then(|| self.net.dialect(id, other)),
                    },
                );
            }
        }
    }
}

/// The nodes on the other side from this one.
fn across(id: Id, these: Nodes, those: Nodes) -> Nodes {
    (if has(these, id) { those } else { 0 }) | (if has(those, id) { these } else { 0 })
}
