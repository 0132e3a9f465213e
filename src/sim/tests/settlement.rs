//! The nodes settle queued payments by themselves.

use super::*;
use crate::{
    chain::Protocol,
    ledger::{Operation, PaymentId, QueueStatus, Reader},
    sim::{
        fixtures::{ALICE, BOB, CAROL, TREASURY, VAULT},
        load::{FAR_MS, transfer},
        settlement_load::{FUNDS, queue},
    },
};

impl Scene {
    /// Commits the operations, and returns the id of the first.
    fn run(&mut self, via: Id, operations: Vec<Operation>) -> PaymentId {
        let transaction = self.load.sign(self.world.head(), operations);
        self.submit(via, std::slice::from_ref(&transaction));
        self.commits(transaction.hash(), 5 * T);
        PaymentId::new(transaction.hash(), 0)
    }

    #[track_caller]
    fn ends(&mut self, id: PaymentId, status: QueueStatus, within_ms: u64) {
        self.wait(within_ms, |world| status_of(world, id) == status);
    }
}

fn status_of(world: &World, id: PaymentId) -> QueueStatus {
    let payment = Reader::of(&world.head().state).payment(id);
    payment.unwrap().unwrap().status
}

fn ring() -> Vec<Operation> {
    vec![
        queue(ALICE, BOB, 10 * FUNDS, FAR_MS),
        queue(BOB, CAROL, 95 * FUNDS / 10, FAR_MS),
        queue(CAROL, ALICE, 98 * FUNDS / 10, FAR_MS),
    ]
}

#[test]
fn a_ring_settles_in_the_next_block_under_each_protocol() {
    for protocol in Protocol::ALL {
        let mut scene = Scene::of(Setting {
            protocol,
            ..Setting::honest(4)
        });
        let first = scene.run(B, ring());
        scene.ends(first, QueueStatus::Settled, AT_ONCE);
        scene.pass(10 * T);
        assert_eq!(scene.head().height(), Height(2), "{protocol}");
    }
}

#[test]
fn what_cannot_settle_makes_no_block_until_money_comes_or_it_lapses() {
    let mut scene = Scene::new(4);
    let deadline_ms = scene.now_at(A).clock_ms + 60 * T;
    let released = scene.run(B, vec![queue(ALICE, BOB, FUNDS + 1, FAR_MS)]);
    let lapsing = scene.run(B, vec![queue(CAROL, VAULT, 9 * FUNDS, deadline_ms)]);
    let behind = scene.run(B, vec![queue(CAROL, VAULT, 1, FAR_MS)]);
    scene.pass(30 * T);
    assert_eq!(scene.head().height(), Height(3));

    scene.run(C, vec![transfer(TREASURY, ALICE, "EUR", 1)]);
    scene.ends(released, QueueStatus::Settled, AT_ONCE);
    scene.ends(lapsing, QueueStatus::Lapsed, 31 * T);
    assert_eq!(status_of(&scene, behind), QueueStatus::Settled);
    scene.pass(30 * T);
    assert_eq!(scene.head().height(), Height(6));
    scene.changed_no_view();
}

#[test]
fn a_primary_that_dies_before_it_settles_is_replaced_though_no_client_sends_anything() {
    let mut scene = Scene::new(4);
    scene.lose(FOR_EVER, |l| {
        l.from == A && l.height > Height(1) && l.kind == Kind::Proposal
    });
    let first = scene.run(B, ring());
    scene.crash(A);
    scene.ends(first, QueueStatus::Settled, T);
}

#[test]
fn the_queues_are_read_again_after_a_blackout() {
    let mut scene = Scene::new(4);
    let first = scene.run(B, ring()[..2].into());
    scene.agree(T);
    scene.blackout(&[A, B, C, D]);
    scene.run(C, ring()[2..].into());
    scene.ends(first, QueueStatus::Settled, AT_ONCE);
}

#[test]
fn more_than_one_settlement_holds_goes_in_several_blocks_and_a_larger_gridlock_is_named() {
    let mut scene = Scene::new(4);
    let first = scene.run(B, vec![queue(ALICE, BOB, 2 * FUNDS, FAR_MS)]);
    for _ in 0..3 {
        scene.run(B, vec![queue(ALICE, BOB, 1, FAR_MS); 1_000]);
    }
    scene.run(
        C,
        vec![
            transfer(TREASURY, ALICE, "EUR", FUNDS),
            transfer(VAULT, ALICE, "EUR", 3_000),
        ],
    );
    scene.ends(first, QueueStatus::Settled, AT_ONCE);
    scene.wait(T, |world| world.replica(D).unwrap().queued_payments() == 0);

    // Alice has nothing now, and only all of these together give Carol back what she pays.
    let large = scene.run(B, vec![queue(CAROL, ALICE, 2_100 * FUNDS, FAR_MS)]);
    for _ in 0..3 {
        scene.run(B, vec![queue(ALICE, CAROL, FUNDS, FAR_MS); 700]);
    }
    scene.pass(5 * T);
    assert_eq!(status_of(&scene, large), QueueStatus::Waiting);
    let too_large = &scene.replica(D).unwrap().settlement().too_large;
    assert_eq!(
        Vec::from_iter(too_large.iter().map(|one| one.payments)),
        [2_101]
    );
}

#[test]
fn a_freeze_holds_a_queue_and_its_end_releases_it() {
    let mut scene = Scene::new(4);
    let registrar = fixtures::address(fixtures::user(ALICE));
    let first = scene.run(B, ring()[..2].into());
    scene.enact(&Change::FreezeLine { registrar }, B);
    scene.run(C, ring()[2..].into());
    scene.pass(5 * T);
    assert_eq!(status_of(&scene, first), QueueStatus::Waiting);
    scene.enact(&Change::UnfreezeLine { registrar }, B);
    scene.ends(first, QueueStatus::Settled, AT_ONCE);
}
