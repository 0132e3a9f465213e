//! Power cuts, wiped disks and restored backups.

use super::*;
use crate::{api::Role, consensus::Answer, replica::PeerStatus, sim::marks::Marks};

#[test]
fn a_crash_at_any_write_or_send_brings_the_same_votes_again_and_never_others() {
    let mut marks = Marks::default();
    for victim in [A, B, C] {
        for point in 1.. {
            let mut scene = Scene::new(4);
            // The quorum needs the victim, and a view change that carries the block.
            scene.crash(D);
            scene.lose(FOR_EVER, |l| {
                (l.kind, l.height, l.view) == (Kind::Commit, Height(1), View(0))
            });
            scene.nodes[victim].disk.fuse = Some(point);
            scene.pay(A);
            scene.wait(5 * T, |world| {
                world.replica(victim).is_none() || world.height(victim) > 0
            });
            if scene.replica(victim).is_some() {
                assert!(point > 20);
                break;
            }
            // A primary that had forgotten its block would now make another.
            scene.start(victim);
            scene.make_blocks(1, victim);
            scene.agree(T);
            marks += &scene.marks;
        }
    }
    for mark in [
        Mark::LostWrite,
        Mark::CrashMidSend,
        Mark::RestartWithVote,
        Mark::RestartInViewChange,
    ] {
        assert!(marks[mark] > 0, "{mark:?}");
    }
}

#[test]
fn after_a_blackout_a_block_that_one_committed_or_all_prepared_is_everyones() {
    for committer in [Some(A), None] {
        let mut scene = Scene::new(4);
        scene.lose(FOR_EVER, move |l| {
            (l.kind == Kind::Commit && Some(l.to) != committer) || l.kind == Kind::Page
        });
        scene.pay(A);
        scene.pass(AT_ONCE);
        assert_eq!(
            [A, B].map(|id| scene.height(id)),
            [committer.is_some().into(), 0]
        );
        let (_, block) = scene.prepared(B).unwrap();
        scene.blackout(&[B, C, D]);
        scene.lose(FOR_EVER, |l| l.kind == Kind::Commit && l.view == View(0));
        scene.pay(B);
        scene.agree(3 * T);
        assert_eq!(scene.block(D, 1).0.hash(), block);
        scene.reached(Mark::CarriedOver);
        scene.start(A);
        scene.prove_that_it_votes(A);
    }
}

#[test]
fn a_view_that_two_had_voted_in_goes_on_after_all_restart() {
    for is_repeated in [true, false] {
        let mut scene = Scene::new(4);
        scene.crash(A);
        scene.lose(FOR_EVER, |l| (l.kind, l.to) == (Kind::Proposal, D));
        let payment = scene.pay(C);
        scene.wait(T, |world| {
            world.has_voted_in(B, 1) && world.has_voted_in(C, 1)
        });
        assert!(!scene.has_voted_in(D, 1));
        scene.blackout(&[B, C, D]);
        scene.lose(FOR_EVER, move |l| {
            !is_repeated && (l.kind, l.view) == (Kind::Proposal, View(1))
        });
        scene.agree(3 * T);
        // Every pool was lost, so a view that carries nothing ends with an empty block.
        assert_eq!(scene.chain.committed.contains(&payment), is_repeated);
        scene.reached(Mark::RestartInViewChange);
    }
}

#[test]
fn a_block_prepared_by_one_and_then_outvoted_is_still_there_to_carry_after_all_restart() {
    let mut scene = Scene::new(4);
    let not_prepared_in_view_1 = |l: &Label| (l.kind, l.view) == (Kind::Prepare, View(1));
    scene.lose(FOR_EVER, not_prepared_in_view_1);
    scene.lose(FOR_EVER, |l| {
        (l.kind == Kind::Prepare && l.to != D) || (l.kind == Kind::ViewChange && l.from == D)
    });
    scene.pay(A);
    scene.wait(3 * T, |world| {
        world.ids().all(|id| world.has_voted_in(id, 1))
    });
    let (_, x) = scene.prepared(D).unwrap();
    assert_ne!(scene.journal(D).prepare.unwrap().block, x);
    scene.blackout(&[B, C, D]);
    scene.lose(FOR_EVER, not_prepared_in_view_1);
    scene.agree(3 * T);
    assert_eq!(scene.head().hash, x);
    scene.reached(Mark::FetchedByHash);
}

#[test]
fn a_validator_wiped_in_the_middle_of_a_height_sits_it_out_and_then_votes_again() {
    let mut scene = Scene::new(4);
    scene.make_blocks(2, A);
    scene.lose(3 * T, |l| l.kind == Kind::Commit);
    let payment = scene.pay(A);
    scene.wait(AT_ONCE, |world| {
        world.journal(B).height == Height(3) && world.prepared(B).is_some()
    });
    scene.wipe(B, Height(0));
    scene.start(B);
    scene.pass(2 * T);
    let status = scene.replica(B).unwrap().diagnose("", "");
    assert_eq!(
        (status.height, status.role, status.ready),
        (Height(2), Role::Recovering, false)
    );
    assert_eq!(status.votes_from, Some(Height(5)));
    scene.commits(payment, 5 * T);
    scene.prove_that_it_votes(B);
}

#[test]
fn a_wiped_primary_that_was_a_block_ahead_of_everyone_does_not_propose_there_again() {
    let mut scene = Scene::new(4);
    scene.lose(2 * T, |l| {
        (l.kind == Kind::Commit && l.to != A) || l.kind == Kind::Page
    });
    scene.make_blocks(1, A);
    scene.pay(A);
    scene.wait(AT_ONCE, |world| world.journal(A).height == Height(2));
    scene.wipe(A, Height(0));
    scene.start(A);
    scene.wait(T, |world| world.nodes[A].disk.journal.is_some());
    assert_eq!((scene.height(B), scene.journal(A).height), (0, Height(3)));
    scene.prove_that_it_votes(A);
}

#[test]
fn old_statuses_and_answers_do_not_end_a_recovery_and_an_idle_chain_does_not_prolong_it() {
    for backup in [Height(0), Height(2)] {
        let mut scene = Scene::new(4);
        scene.make_blocks(5, B);
        scene.wipe(B, backup);
        scene.lose(FOR_EVER, |l| l.to == B);
        scene.start(B);
        for id in [A, C, D].repeat(10) {
            let old = Answer::sign(
                fixtures::node_key(id),
                &scene.head().chain_id,
                Hash::default(),
                backup,
            );
            scene.inject(id, B, Message::Answer(old));
            scene.inject(
                id,
                B,
                Message::Status(PeerStatus {
                    height: backup,
                    voting: true,
                    ..Default::default()
                }),
            );
            scene.pass(T / 5);
        }
        assert_eq!(
            (&scene.nodes[B].disk.journal, scene.is_voting(B)),
            (&None, false)
        );
        scene.heal();
        scene.wait(3 * T, |world| world.is_voting(B));
        assert_eq!(scene.height(B), 7);
        scene.prove_that_it_votes(B);
    }
}

#[test]
fn a_restart_in_the_middle_of_a_recovery_does_not_shorten_it() {
    let mut scene = Scene::new(4);
    scene.make_blocks(1, B);
    scene.wipe(B, Height(0));
    scene.lose(FOR_EVER, |l| {
        matches!(l.kind, Kind::Transactions | Kind::Overdue)
    });
    scene.start(B);
    scene.wait(2 * T, |world| world.nodes[B].disk.journal.is_some());
    scene.crash(B);
    scene.start(B);
    scene.pass(3 * T);
    assert!(!scene.is_voting(B));
    scene.prove_that_it_votes(B);
}

#[test]
fn without_a_quorum_of_others_a_wiped_validator_votes_only_on_the_operators_word() {
    let mut scene = Scene::new(4);
    scene.make_blocks(3, B);
    scene.agree(T);
    scene.crash(D);
    scene.wipe(B, Height(0));
    scene.start(B);
    let payment = scene.pay(A);
    scene.pass(20 * T);
    assert_eq!((scene.height(B), scene.is_voting(B)), (3, false));
    scene.crash(B);
    scene.nodes[B].vote_without_journal = true;
    scene.start(B);
    scene.commits(payment, 5 * T);
}
