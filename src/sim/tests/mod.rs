//! Tests of the replica, in the simulator. Every invariant is checked throughout each of them.
//!
//! Unless a test says otherwise there are four validators, A is the primary, and T is one second.

mod catching_up;
mod crashes;
mod damage;
mod fairness;
mod floods;
mod forgeries;
mod guards;
mod loss;
mod majorities;
mod membership;
mod outlines;
mod seeds;
mod settlement;
mod signers;
mod slowness;
mod statuses;
mod tasks;
mod view_changes;

use std::{
    ops::{Deref, DerefMut},
    rc::Rc,
    sync::Arc,
};

use super::{
    Id, fixtures,
    governance_load::{has_passed, motion},
    load::Load,
    marks::Mark,
    net::{Kind, Label, Nodes, Packet, Payload, nodes},
    world::{Conduct, Setting, World},
};
use crate::{
    adversary::{Misbehaviour, forge::Forger},
    chain::{Block, BlockHash, Certificate, Height, View},
    consensus::pbft::VoteState,
    crypto::Hash,
    ledger::{Change, Transaction},
    replica::Message,
};

const A: Id = 0;
const B: Id = 1;
const C: Id = 2;
const D: Id = 3;
const E: Id = 4;
const T: u64 = 1_000;
/// Less than the pause before a repeat, so what happens within it needed none.
const AT_ONCE: u64 = T / 5;
const FOR_EVER: u64 = u64::MAX;

/// A world with a client, whose waits fail the test with the timeline.
struct Scene {
    world: World,
    load: Load,
}

impl Deref for Scene {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Scene {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!(
                "{}",
                self.timeline[self.timeline.len().saturating_sub(150)..].join("\n")
            );
        }
    }
}

impl Scene {
    fn of(setting: Setting) -> Self {
        Self::in_world(World::new(setting))
    }

    fn in_world(world: World) -> Self {
        let mut scene = Self {
            world,
            load: Load::default(),
        };
        scene.pass(20);
        scene
    }

    fn new(validators: usize) -> Self {
        Self::of(Setting::honest(validators))
    }

    /// These nodes speak as release 0.1.0 does.
    fn speaking(first_dialect: Nodes) -> Self {
        let mut world = World::new(Setting::honest(4));
        world.net.first_dialect = first_dialect;
        Self::in_world(world)
    }

    fn with(id: Id, kind: Misbehaviour) -> Self {
        Self::of(Setting {
            faulty: vec![(id, Conduct::Misbehaves(kind))],
            ..Setting::honest(4)
        })
    }

    /// The test itself speaks with this validator's key.
    fn with_puppet(id: Id) -> (Self, Forger) {
        let scene = Self::of(Setting {
            faulty: vec![(id, Conduct::SharesKey)],
            ..Setting::honest(4)
        });
        (
            scene,
            Forger::new(fixtures::node_key(id).clone(), Vec::new(), 0),
        )
    }

    #[track_caller]
    fn pass(&mut self, ms: u64) {
        self.run_for(ms);
        assert_eq!(self.violation, None);
    }

    #[track_caller]
    fn wait(&mut self, ms: u64, is_done: impl FnMut(&World) -> bool) {
        let is_done = self.run_until(ms, is_done);
        assert_eq!(self.violation, None);
        assert!(is_done, "it did not happen within {ms} ms");
    }

    /// Valid for a week by the clock of the node `via`.
    fn payment(&mut self, payer: usize, via: Id) -> Transaction {
        self.load.expires_at_ms = Some(self.now_at(via).clock_ms + 7 * 24 * 3_600_000);
        self.load.payment(self.world.head(), payer)
    }

    fn pay_from(&mut self, payer: usize, via: Id) -> Hash {
        let payment = self.payment(payer, via);
        self.submit(via, std::slice::from_ref(&payment));
        payment.hash()
    }

    fn pay(&mut self, via: Id) -> Hash {
        self.pay_from(fixtures::BOB, via)
    }

    #[track_caller]
    fn commits(&mut self, transaction: Hash, within_ms: u64) {
        self.wait(within_ms, |world| {
            world.chain.committed.contains(&transaction)
        });
    }

    /// Makes blocks, each of which `via` has before the next is paid for.
    #[track_caller]
    fn make_blocks(&mut self, count: usize, via: Id) {
        for _ in 0..count {
            let payment = self.pay(via);
            self.wait(5 * T, |w| {
                w.chain.committed.contains(&payment) && w.height(via) == w.head().height().0
            });
        }
    }

    /// Waits until every running honest node has the last block, and there is one.
    #[track_caller]
    fn agree(&mut self, within_ms: u64) {
        self.wait(within_ms, |world| {
            let mut running = world
                .ids()
                .filter(|&id| world.is_honest(id) && world.replica(id).is_some());
            running.all(|id| world.height(id) == world.head().height().0.max(1))
        });
    }

    /// Stops other validators until the quorum needs this one, and commits a payment.
    #[track_caller]
    fn prove_that_it_votes(&mut self, id: Id) {
        self.heal();
        self.wait(10 * T, |world| world.is_voting(id));
        let validators = self.head().validators.clone();
        let mut others: Vec<Id> = validators
            .keys()
            .filter_map(|key| self.id_of(&key))
            .collect();
        others.retain(|&other| other != id && self.replica(other).is_some());
        others.sort_by_key(|&other| !self.is_honest(other));
        others[self.head().quorum() - 1..]
            .iter()
            .for_each(|&other| self.crash(other));
        self.make_blocks(1, id);
        let (_, certificate) = self.block(id, self.height(id));
        assert!(
            certificate
                .signatures
                .iter()
                .any(|signed| signed.key == self.nodes[id].public)
        );
    }

    /// Has the admins pass a change.
    #[track_caller]
    fn enact(&mut self, change: &Change, via: Id) {
        let motion = motion(&mut self.load, self.world.head(), change);
        self.submit(via, &[motion]);
        self.wait(5 * T, |world| has_passed(world.head(), change));
    }

    /// Delivers a message in the next millisecond, whatever the state of the network.
    #[track_caller]
    fn inject(&mut self, from: Id, to: Id, message: Message) {
        let (at_ms, payload) = (
            self.now_ms + 1,
            Rc::new(Payload::Message(Box::new(message))),
        );
        self.net.place(at_ms, Packet { from, to, payload });
        self.pass(1);
    }

    #[track_caller]
    fn is_refused(&mut self, from: Id, to: Id, message: Message, mark: Mark) {
        let (before, journal) = (self.marks[mark], self.nodes[to].disk.journal.clone());
        self.inject(from, to, message.clone());
        assert_eq!(self.marks[mark], before + 1, "{mark:?} for {message:?}");
        assert_eq!(self.nodes[to].disk.journal, journal);
    }

    fn delay(&mut self, ms: u64, is_late: impl Fn(&Label) -> bool + 'static) {
        self.net.rules.push((
            FOR_EVER,
            Box::new(move |label| Some(if is_late(label) { ms } else { 0 })),
        ));
    }

    fn isolate(&mut self, id: Id) {
        self.sever(1 << id, !(1 << id));
    }

    /// All lose power, and `survivors` come back to a sound network.
    fn blackout(&mut self, survivors: &[Id]) {
        for id in self.ids() {
            self.crash(id);
            self.net.swallow(id);
        }
        self.heal();
        survivors.iter().for_each(|&id| self.start(id));
    }

    #[track_caller]
    fn reached(&self, mark: Mark) {
        assert!(self.marks[mark] > 0, "the test did not reach {mark:?}");
    }

    #[track_caller]
    fn changed_no_view(&self) {
        assert_eq!(self.signing.views.first(), None);
    }
}

impl World {
    fn height(&self, id: Id) -> u64 {
        self.nodes[id].disk.height().0
    }

    fn is_voting(&self, id: Id) -> bool {
        self.replica(id).is_some_and(|replica| replica.is_voting())
    }

    fn journal(&self, id: Id) -> &VoteState {
        self.nodes[id].disk.pbft_journal().unwrap()
    }

    /// The view and block of its highest prepared certificate.
    fn prepared(&self, id: Id) -> Option<(u64, BlockHash)> {
        self.journal(id)
            .prepared
            .as_ref()
            .map(|prepared| (prepared.certificate.view.0, prepared.block))
    }

    fn has_voted_in(&self, id: Id, view: u64) -> bool {
        self.journal(id)
            .prepare
            .is_some_and(|vote| vote.view == View(view))
    }

    fn block(&self, id: Id, height: u64) -> (Arc<Block>, Certificate) {
        let stored = &self.nodes[id].disk.blocks[height as usize - 1];
        (stored.executed.block.clone(), stored.certificate.clone())
    }

    /// A valid block 1, of one payment that nobody has been sent.
    fn new_block(&self, proposer: Id) -> Arc<Block> {
        let head = &self.chain.heads[0];
        let payment = Arc::new(
            Load {
                nonce: 1 << 40,
                expires_at_ms: None,
            }
            .payment(head, fixtures::CAROL),
        );
        let mut draft = head.draft(fixtures::name(proposer), self.clock_ms());
        for verified in crate::ledger::Verified::all(&self.verifier, vec![payment])
            .iter()
            .flatten()
        {
            draft.push(verified).unwrap().unwrap();
        }
        draft.seal().unwrap().block
    }
}
