//! Validators that join, leave and change their keys.

use super::*;
use crate::api::Role;

impl Scene {
    /// Admits a node and starts it, and waits until it has its seat.
    #[track_caller]
    fn seat(&mut self, (id, change): (Id, Change), via: Id) -> Id {
        self.enact(&change, via);
        self.start(id);
        self.wait(3 * T, |world| world.is_voting(id));
        id
    }

    fn role(&self, id: Id) -> Role {
        self.replica(id).unwrap().diagnose("", "").role
    }
}

fn removal(id: Id) -> Change {
    Change::RemoveValidator {
        name: fixtures::name(id),
    }
}

#[test]
fn four_become_five_and_then_four_without_their_primary_and_a_new_node_follows_from_genesis() {
    let mut scene = Scene::new(4);
    let newcomer = scene.newcomer();
    scene.seat(newcomer, A);
    scene.crash(C);
    scene.make_blocks(2, E);
    scene.start(C);
    let name = scene.replica(E).unwrap().diagnose("", "").primary;
    let primary = scene.ids().find(|&id| fixtures::name(id) == name).unwrap();
    scene.enact(&removal(primary), E);
    scene.make_blocks(2, E);
    assert_eq!(
        (scene.head().validators.epoch, scene.head().validators.len()),
        (2, 4)
    );
    assert_eq!(scene.role(primary), Role::Outsider);
    scene.crash(primary);

    let (observer, change) = scene.observer();
    scene.enact(&change, E);
    scene.start(observer);
    scene.agree(2 * T);
    assert_eq!(scene.role(observer), Role::Observer);
    scene.make_blocks(1, observer);
    scene.prove_that_it_votes(E);
}

#[test]
fn a_newcomer_that_is_offline_does_not_cost_the_quorum() {
    let mut scene = Scene::new(4);
    scene.crash(D);
    let (newcomer, change) = scene.newcomer();
    scene.enact(&change, A);
    scene.pass(5 * T);
    scene.make_blocks(3, B);
    assert_eq!(scene.head().validators.len(), 4);
    scene.start(newcomer);
    scene.prove_that_it_votes(newcomer);
    assert_eq!(scene.head().validators.len(), 5);
}

#[test]
fn an_epoch_whose_last_block_only_the_removed_has_goes_on_and_a_node_three_epochs_behind_catches_up()
 {
    let mut scene = Scene::new(5);
    scene.crash(D);
    scene.lose(FOR_EVER, |l| {
        (l.kind, l.height) == (Kind::Commit, Height(1)) && l.to != E
    });
    scene.enact(&removal(E), A);
    assert_eq!([A, B, C, E].map(|id| scene.height(id)), [0, 0, 0, 1]);
    scene.make_blocks(1, A);
    scene.reached(Mark::Page);
    scene.crash(E);

    let newcomer = scene.newcomer();
    scene.seat(newcomer, A);
    let successor = scene.successor(C);
    scene.seat(successor, A);
    scene.make_blocks(1, A);
    scene.crash(C);
    assert_eq!(scene.head().validators.epoch, 3);
    scene.start(D);
    scene.agree(2 * T);
    scene.prove_that_it_votes(D);
}

#[test]
fn a_recovering_validator_asks_again_when_the_epoch_ends_first() {
    let mut scene = Scene::new(5);
    scene.make_blocks(1, B);
    scene.wipe(B, Height(0));
    scene.lose(FOR_EVER, |l| {
        l.from == B && matches!(l.kind, Kind::Transactions | Kind::Overdue)
    });
    scene.start(B);
    scene.wait(2 * T, |world| world.nodes[B].disk.journal.is_some());
    scene.enact(&removal(E), A);
    scene.wait(2 * T, |world| world.marks[Mark::AskedAgain] == 1);
    scene.pass(0);
    assert_eq!(scene.journal(B).height, Height(5));
    scene.prove_that_it_votes(B);
}

#[test]
fn at_a_protocol_version_that_it_does_not_know_a_validator_stops_voting_and_still_serves() {
    let mut scene = Scene::new(4);
    scene.crash(D);
    scene.enact(
        &Change::Upgrade {
            protocol_version: crate::ledger::PROTOCOL_VERSION + 1,
        },
        A,
    );
    scene.pay(A);
    scene.start(D);
    scene.pass(5 * T);
    assert!(
        scene
            .ids()
            .all(|id| scene.height(id) == 1 && !scene.is_voting(id))
    );
}
