//! A primary that leaves somebody out loses its seat, and an honest one under load does not.

use super::*;
use crate::{
    ledger::{Params, Reason},
    replica::intake::charge,
    sim::load::transfer,
};

/// A block holds 32 payments and takes 150 ms.
pub(super) fn narrow(faulty: Vec<(Id, Conduct)>) -> Scene {
    let params = Params {
        max_block_signatures: 32,
        ..Params::default()
    };
    let mut scene = Scene::of(Setting {
        params,
        faulty,
        ..Setting::honest(4)
    });
    scene.net.weather.delay_ms = (50, 50);
    scene
}

impl Scene {
    pub(super) fn pay_many(&mut self, count: usize, via: Id) {
        let batch: Vec<_> = (0..count)
            .map(|_| self.payment(fixtures::BOB, via))
            .collect();
        self.submit(via, &batch);
    }

    /// Keeps A supplied with other payments until the victim's commits, which must be within 3T.
    #[track_caller]
    fn outlast_the_censor(&mut self, victims: Hash) {
        for _ in 0..30 {
            if !self.chain.committed.contains(&victims) {
                self.pay(A);
                self.pass(T / 10);
            }
        }
        self.commits(victims, 0);
        assert_ne!(self.head().header.proposer, fixtures::name(A));
        assert_eq!(self.chain.heads[1].header.proposer, fixtures::name(A));
    }
}

#[test]
fn a_primary_that_drips_blocks_and_leaves_out_one_sender_loses_its_seat() {
    for drip_ms in [0, 9 * T / 10] {
        let mut scene = Scene::with(A, Misbehaviour::Censor);
        scene.delay(drip_ms, |l| l.kind == Kind::Proposal && l.from == A);
        let victims = scene.pay_from(fixtures::ALICE, C);
        scene.outlast_the_censor(victims);
    }
}

#[test]
fn a_primary_cannot_keep_its_seat_by_having_its_junk_carried_over() {
    let mut scene = Scene::with(A, Misbehaviour::Censor);
    // Only A sees each block prepared, and B needs A's VIEW-CHANGE, which shows the certificate.
    scene.lose(FOR_EVER, |l| match l.kind {
        Kind::Prepare => l.view == View(0) && l.to != A,
        Kind::ViewChange => (l.from, l.to) == (D, B),
        _ => false,
    });
    // A's next block is waiting for the others when they reach its height.
    scene.delay(30, |l| l.kind == Kind::Commit && l.to != A);
    let victims = scene.pay_from(fixtures::ALICE, C);
    scene.outlast_the_censor(victims);
    scene.reached(Mark::CarriedOver);
    scene.reached(Mark::KeptEarly);
}

#[test]
fn a_slow_primary_keeps_its_seat_for_one_term_only() {
    let mut scene = Scene::with(A, Misbehaviour::Slow);
    scene.make_blocks(2, A);
    assert!(scene.now_ms > 2 * 9 * T / 10);
    scene.wait(30 * T, |world| world.now_ms >= 30 * T - 1_000);
    scene.make_blocks(3, B);
    let payment = scene.pay(C);
    scene.commits(payment, AT_ONCE);
}

#[test]
fn a_payment_that_reaches_one_backup_commits_with_no_view_change() {
    let mut scene = Scene::new(4);
    scene.lose(FOR_EVER, |l| l.kind == Kind::Transactions);
    let payment = scene.pay(C);
    scene.commits(payment, T);
    scene.reached(Mark::Overdue);
    scene.changed_no_view();
}

#[test]
fn sustained_overload_under_an_honest_primary_changes_no_view() {
    let mut scene = narrow(Vec::new());
    for via in (0..4).cycle().take(40) {
        scene.pay_many(45, via);
        scene.pass(T / 10);
    }
    assert!(scene.replica(C).unwrap().diagnose("", "").oldest_pending_ms > 2 * T);
    scene.wait(10 * T, |world| world.chain.committed.len() == 40 * 45);
    scene.changed_no_view();
}

#[test]
fn full_pools_that_differ_change_no_view_under_an_honest_primary() {
    let mut scene = narrow(Vec::new());
    scene.lose(FOR_EVER, |l| l.kind == Kind::Transactions);
    [(A, 600), (B, 30), (C, 30), (D, 30)]
        .into_iter()
        .for_each(|(via, count)| scene.pay_many(count, via));
    scene.wait(10 * T, |world| world.chain.committed.len() == 690);
    scene.reached(Mark::Overdue);
    scene.changed_no_view();
}

#[test]
fn full_pools_that_differ_do_not_hide_a_primary_that_leaves_out_the_oldest_payment() {
    let mut scene = narrow(vec![(A, Conduct::Misbehaves(Misbehaviour::Censor))]);
    let victims = scene.pay_from(fixtures::ALICE, C);
    scene.pass(60);
    scene.lose(FOR_EVER, |l| l.kind == Kind::Transactions);
    scene.ids().for_each(|via| scene.pay_many(200, via));
    scene.outlast_the_censor(victims);
}

#[test]
fn a_payment_taken_while_cut_off_commits_and_its_node_is_back_in_view_0() {
    let mut scene = Scene::new(4);
    scene.isolate(D);
    let payment = scene.pay(D);
    scene.pass(2 * T);
    assert_eq!(scene.journal(D).view, View(1));
    scene.heal();
    scene.commits(payment, T);
    scene.agree(T);
    scene.prove_that_it_votes(D);
    assert_eq!(scene.block(D, 2).1.view, View(0));
}

#[test]
fn a_payment_held_by_one_backup_commits_though_the_primary_sends_only_statuses() {
    let (mut scene, _) = Scene::with_puppet(A);
    scene.lose(FOR_EVER, |l| {
        l.kind == Kind::Transactions || (l.from == A && l.kind != Kind::Status)
    });
    let payment = scene.pay(D);
    scene.commits(payment, 2 * T);
    scene.agree(T);
    scene.prove_that_it_votes(D);
    assert_eq!(scene.block(D, 2).1.view, View(0));
}

#[test]
fn payments_that_expire_at_once_change_no_view_though_the_clocks_differ() {
    let mut scene = Scene::new(4);
    scene.nodes[A].skew_ms = 4_000;
    for _ in 0..20 {
        // Already expired for the primary, and good for three view timeouts for the rest.
        scene.load.expires_at_ms = Some(scene.clock_ms() + 3 * T);
        let payment = scene.load.payment(scene.world.head(), fixtures::BOB);
        scene.submit(C, std::slice::from_ref(&payment));
        scene.pass(T / 2);
        assert!(scene.replica(B).unwrap().pending(&payment.hash()).is_some());
    }
    scene.wait(4 * T, |world| {
        world
            .ids()
            .all(|id| world.replica(id).unwrap().pool_bytes().0 == 0)
    });
    assert_eq!(scene.head().height(), Height(0));
    scene.changed_no_view();
}

#[test]
fn of_a_hundred_payments_for_ten_places_exactly_the_accepted_commit_and_the_rest_may_come_again() {
    let mut sizing = Scene::new(4);
    let batch: Vec<_> = (0..100).map(|_| sizing.payment(fixtures::BOB, B)).collect();
    // A node's clients get three quarters of one of five shares.
    let pool_bytes = (10 * charge(batch[0].as_bytes().len()) + 50) * 4 / 3 * 5;
    let mut scene = Scene::of(Setting {
        pool_bytes,
        ..Setting::honest(4)
    });
    for round in 0..10 {
        let ticket = scene.submit(B, &batch[10 * round..]);
        scene.pass(AT_ONCE);
        let verdicts = &scene.verdicts[&ticket];
        assert_eq!(verdicts[..10], [Ok(()); 10]);
        assert_eq!(verdicts[10..], vec![Err(Reason::PoolFull); 90 - 10 * round]);
        assert_eq!(
            scene.chain.committed,
            batch[..10 * round + 10]
                .iter()
                .map(Transaction::hash)
                .collect()
        );
    }
}

#[test]
fn of_two_payments_with_one_nonce_exactly_one_commits_and_the_other_leaves_every_pool() {
    let mut scene = Scene::new(4);
    let tickets = [(C, 1), (D, 2)].map(|(via, units)| {
        let payment = Load::default().sign(
            scene.head(),
            vec![transfer(fixtures::ALICE, fixtures::BOB, "USD", units)],
        );
        scene.submit(via, &[payment])
    });
    scene.pass(AT_ONCE);
    assert!(
        tickets
            .iter()
            .all(|ticket| scene.verdicts[ticket] == [Ok(())])
    );
    assert!(
        scene
            .ids()
            .all(|id| scene.replica(id).unwrap().pool_bytes().0 == 0)
    );
    scene.pass(3 * T);
    assert_eq!(scene.chain.committed.len(), 1);
    scene.changed_no_view();
}
