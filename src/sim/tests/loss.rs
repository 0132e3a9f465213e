//! Lost and late messages, cut links, partitions and wrong clocks.

use std::{cell::RefCell, collections::BTreeSet};

use super::*;
use crate::{api::Activity, ledger::Params};

#[test]
fn losing_the_first_copy_of_any_kind_of_message_stops_nothing() {
    use Kind::*;
    for kind in [
        Transactions,
        Overdue,
        ViewChange,
        Proposal,
        Prepare,
        Commit,
        Status,
        Fetch,
        Page,
        Challenge,
        Answer,
    ] {
        let (mut scene, lost) = (Scene::new(4), Rc::new(RefCell::new(BTreeSet::new())));
        let seen = lost.clone();
        scene.lose(FOR_EVER, move |l| {
            l.kind == kind && seen.borrow_mut().insert((l.from, l.to))
        });
        // With A gone, the quorum needs every message of the others.
        scene.wipe(A, Height(0));
        scene.lose(3 * T, move |l| kind == Overdue && l.kind == Transactions);
        let payment = scene.pay(C);
        scene.commits(payment, 4 * T);
        scene.start(A);
        scene.wait(10 * T, |world| world.is_voting(A));
        assert!(!lost.borrow().is_empty(), "no {kind:?} was sent");
        scene.prove_that_it_votes(A);
    }
}

#[test]
fn a_waiting_payment_commits_when_cut_links_heal_with_nothing_more_submitted() {
    for closes in [true, false] {
        let mut scene = Scene::new(4);
        let payment = scene.pay(B);
        scene.pass(2);
        let fault = if closes { World::sever } else { World::cut };
        fault(&mut scene, nodes([A, B]), !0);
        scene.pass(5 * T);
        assert_eq!(scene.head().height(), Height(0));
        scene.heal();
        scene.commits(payment, 3 * T);
        scene.prove_that_it_votes(B);
    }
}

#[test]
fn a_day_without_a_quorum_ends_as_fast_as_a_minute() {
    // A long timeout makes for fewer heartbeats in the day.
    let params = Params {
        view_timeout_ms: 60_000,
        max_view_timeout_ms: 600_000,
        ..Params::default()
    };
    let mut scene = Scene::of(Setting {
        params,
        ..Setting::honest(4)
    });
    [C, D].into_iter().for_each(|id| scene.crash(id));
    let payment = scene.pay(A);
    scene.pass(24 * 3_600 * T);
    let status = scene.replica(A).unwrap().diagnose("", "");
    assert_eq!(
        (status.view, status.activity, status.spare),
        (View(1), Activity::Stalled, -1)
    );
    assert_eq!(status.waiting_for, [C, D].map(fixtures::name));
    scene.start(C);
    scene.commits(payment, 3 * params.view_timeout_ms);
}

#[test]
fn an_idle_network_signs_and_writes_nothing() {
    let mut scene = Scene::new(4);
    scene.make_blocks(1, B);
    scene.pass(T);
    let (journal, sent) = (scene.journal(A).clone(), scene.net.sent);
    scene.pass(100 * T);
    assert_eq!(
        (scene.journal(A), scene.head().height()),
        (&journal, Height(1))
    );
    let grew = (0..sent.len()).filter(|&kind| scene.net.sent[kind] > sent[kind]);
    assert_eq!(Vec::from_iter(grew), [Kind::Status as usize]);
    assert_eq!(
        scene.replica(A).unwrap().diagnose("", "").activity,
        Activity::Idle
    );
}

#[test]
fn neither_half_of_a_split_commits_even_with_a_double_voter_between() {
    let between = |kind| Setting {
        faulty: vec![(E, Conduct::Misbehaves(kind))],
        ..Setting::honest(5)
    };
    for (setting, left, right) in [
        (Setting::honest(6), nodes([A, B, E]), nodes([C, D, 5])),
        (
            between(Misbehaviour::DoubleVote),
            nodes([A, B]),
            nodes([C, D]),
        ),
        (
            between(Misbehaviour::Equivocate),
            nodes([A, B]),
            nodes([C, D]),
        ),
    ] {
        let mut scene = Scene::of(setting);
        scene.sever(left, right);
        let payments = [scene.pay(A), scene.pay(C)];
        scene.pass(20 * T);
        assert_eq!(scene.head().height(), Height(0));
        assert!(scene.net.sent[Kind::Prepare as usize] > 0);
        scene.heal();
        payments
            .into_iter()
            .for_each(|payment| scene.commits(payment, 5 * T));
    }
}

#[test]
fn messages_that_come_a_height_early_are_kept_even_under_a_flood() {
    for is_flooded in [false, true] {
        let mut scene = if is_flooded {
            Scene::with(D, Misbehaviour::Flood)
        } else {
            Scene::new(4)
        };
        scene.pass(5 * T);
        // C is needed at height 2, and ends height 1 late.
        scene.lose(FOR_EVER, |l| {
            l.from == D && matches!(l.kind, Kind::Prepare | Kind::Commit)
        });
        scene.delay(50, |l| {
            (l.kind, l.height, l.to) == (Kind::Commit, Height(1), C)
        });
        scene.make_blocks(1, A);
        let payment = scene.pay(A);
        scene.wait(AT_ONCE, |world| world.journal(B).height == Height(2));
        assert_eq!(scene.height(C), 0);
        scene.commits(payment, 100);
        scene.reached(if is_flooded {
            Mark::OverBudget
        } else {
            Mark::KeptEarly
        });
        scene.changed_no_view();
    }
}

#[test]
fn a_cut_link_beside_a_dead_validator_costs_no_time_and_no_view_change() {
    for (one, other) in [(A, B), (B, C)] {
        let mut scene = Scene::new(4);
        scene.crash(D);
        scene.sever(1 << one, 1 << other);
        for via in [A, B, C, A, B, C] {
            scene.pass(T);
            let payment = scene.pay(via);
            scene.commits(payment, 40);
        }
        scene.reached(Mark::Relayed);
        scene.changed_no_view();
    }
}

#[test]
fn a_clock_that_is_an_hour_off_stops_nothing_and_moves_no_block_time() {
    for (id, skew_ms) in [
        (A, 3_600_000),
        (A, -3_600_000),
        (D, 3_600_000),
        (D, -3_600_000),
    ] {
        let mut scene = Scene::new(4);
        scene.nodes[id].skew_ms = skew_ms;
        for _ in 0..6 {
            scene.pass(15 * T);
            scene.make_blocks(1, B);
            scene.agree(T);
            assert!(scene.head().header.time_ms.abs_diff(scene.clock_ms()) < 5 * T);
        }
        scene.reached(Mark::Untimely);
    }
}

#[test]
fn a_proposal_that_is_only_late_is_not_sent_again() {
    // In the first dialect only a block's size suggests that it is still on its way.
    for (first_dialect, payments) in [(0, 1), (0, 1_200), (!0, 1_200)] {
        let mut scene = Scene::speaking(first_dialect);
        let sent = Rc::new(RefCell::new(BTreeSet::new()));
        scene.lose(FOR_EVER, move |l| {
            assert!(
                l.kind != Kind::Proposal || sent.borrow_mut().insert((l.height, l.view, l.to)),
                "{l:?}"
            );
            false
        });
        // A link keeps its order.
        scene.delay(8 * T / 10, |l| {
            l.from == A && matches!(l.kind, Kind::Proposal | Kind::Status)
        });
        scene.pay_many(payments, A);
        scene.wait(3 * T, |world| world.chain.committed.len() == payments);
    }
}

#[test]
fn an_overdue_transaction_that_a_restarted_node_has_committed_is_fetched_once() {
    let mut scene = Scene::new(4);
    let is_of_a_block = |kind| kind < Kind::Status || matches!(kind, Kind::Page | Kind::Block);
    scene.lose(FOR_EVER, move |l| l.to == D && is_of_a_block(l.kind));
    let payment = scene.pay(D);
    scene.commits(payment, T);
    scene.pass(AT_ONCE);
    scene.crash(A);
    scene.start(A);
    scene.pass(10 * T);
    assert!(scene.net.sent[Kind::Overdue as usize] > 10);
    assert_eq!(scene.net.sent[Kind::Parts as usize], 1);
}
