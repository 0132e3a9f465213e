//! Raft and Paxos, in scripted cases. Unless a test names one of them, it runs under both.

mod elections;
mod epochs;
mod logs;
mod lost_journals;
mod slowness;

use std::cell::Cell;

use super::*;
use crate::{chain::Protocol, sim::net::has};

const BOTH: [Protocol; 2] = [Protocol::Raft, Protocol::Paxos];
const F: Id = 5;
const G: Id = 6;
const ALL: Nodes = Nodes::MAX;

/// A scene in which the test says who may stand for election, and who gets proposals.
struct Stage {
    scene: Scene,
    may_stand: Rc<Cell<Nodes>>,
    get_proposals: Rc<Cell<Nodes>>,
}

impl Deref for Stage {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

impl DerefMut for Stage {
    fn deref_mut(&mut self) -> &mut Scene {
        &mut self.scene
    }
}

impl Stage {
    /// A leads.
    fn new(protocol: Protocol, validators: usize) -> Self {
        Self::of(Setting {
            protocol,
            ..Setting::honest(validators)
        })
    }

    fn of(setting: Setting) -> Self {
        let mut world = World::new(setting);
        let (may_stand, get_proposals) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(ALL)));
        let (standing, getting) = (may_stand.clone(), get_proposals.clone());
        world.lose(FOR_EVER, move |label| match label.kind {
            Kind::PreVote => !has(standing.get(), label.from),
            Kind::Proposal => !has(getting.get(), label.to),
            _ => false,
        });
        let mut stage = Self {
            scene: Scene::in_world(world),
            may_stand,
            get_proposals,
        };
        stage.elect(A);
        stage
    }

    /// Waits until this node is newly elected. Nobody else stands from now on.
    #[track_caller]
    fn elect(&mut self, id: Id) {
        self.may_stand.set(1 << id);
        let before = self.leaders();
        self.wait(10 * T, |world| world.leaders() > before);
        assert_eq!(self.leader(), id);
        self.pass(10);
    }

    /// Has the leader propose a payment to these followers alone, and returns the block.
    #[track_caller]
    fn propose_to(&mut self, followers: &[Id]) -> BlockHash {
        self.get_proposals.set(nodes(followers.iter().copied()));
        let leader = self.leader();
        self.pay(leader);
        self.pass(AT_ONCE);
        let block = self.accepted_by(leader).expect("it has proposed");
        assert!(
            followers
                .iter()
                .all(|&id| self.accepted_by(id) == Some(block))
        );
        block
    }

    /// Ends the test's own rules, and leaves the other faults.
    fn let_go(&mut self) {
        self.may_stand.set(ALL);
        self.get_proposals.set(ALL);
        self.net.rules.truncate(1);
    }
}

impl World {
    /// How many elections have been won.
    fn leaders(&self) -> usize {
        self.majorities.leaders.len()
    }

    /// The winner of the latest.
    fn leader(&self) -> Id {
        *self.majorities.leaders.last_key_value().unwrap().1
    }

    /// The block in its journal.
    fn accepted_by(&self, id: Id) -> Option<BlockHash> {
        Some(self.nodes[id].disk.majority_journal()?.accepted?.block())
    }

    fn chosen_at(&self, height: u64) -> Option<BlockHash> {
        self.chain.at(Height(height)).map(|head| head.hash)
    }
}
