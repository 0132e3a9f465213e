//! Blocks that are damaged or lost, and state that is evicted and written back.

use super::*;
use crate::{
    api::{Activity, Role},
    sim::{marks::Marks, state::Caching},
};

fn is_mended(world: &World, id: Id) -> bool {
    world.nodes[id].disk.damaged.is_empty()
}

#[test]
fn a_node_votes_on_with_a_damaged_block_and_mends_it_once_a_peer_serves_it() {
    for first_dialect in [0, 1 << B] {
        let mut scene = Scene::speaking(first_dialect);
        scene.make_blocks(6, B);
        scene.agree(T);
        scene.crash(D);
        scene.lose(3 * T, |l| l.kind == Kind::Page);
        scene.damage_block(B, Height(2), 0);
        scene.make_blocks(3, B);
        scene.changed_no_view();
        assert!(!is_mended(&scene, B));
        scene.wait(10 * T, |world| is_mended(world, B));
    }
}

#[test]
fn a_peer_that_syncs_past_damage_gets_the_block_elsewhere_and_the_holder_notices() {
    let mut scene = Scene::new(4);
    scene.crash(D);
    scene.make_blocks(6, A);
    scene.agree(T);
    for (id, height) in [(A, 2), (B, 3), (C, 4)] {
        scene.damage_block(id, Height(height), FOR_EVER);
    }
    scene.start(D);
    scene.agree(2 * T);
    scene.wait(2 * T, |world| world.marks[Mark::Mended] > 0);
    assert!(scene.ids().all(|id| scene.is_voting(id)));
}

#[test]
fn a_peer_that_serves_false_blocks_or_none_neither_spoils_a_repair_nor_holds_it_up() {
    let mut marks = Marks::default();
    for seed in 0..6 {
        let mut scene = Scene::of(Setting {
            seed,
            faulty: vec![(A, Conduct::Misbehaves(Misbehaviour::LieSync))],
            ..Setting::honest(4)
        });
        scene.make_blocks(3 + seed as usize, B);
        scene.agree(T);
        // The one honest holder of block 1 is asked last or first, by the order of the keys.
        for id in [B, C] {
            scene.damage_block(id, Height(1), 0);
        }
        scene.wait(10 * T, |world| is_mended(world, B) && is_mended(world, C));
        marks += &scene.marks;
    }
    assert_eq!(marks[Mark::Mended], 6);
}

#[test]
fn a_node_that_lost_its_last_blocks_signs_nothing_until_it_has_them_again() {
    // With its state on disk below the loss, and above it.
    for (kept, is_salvaged) in [(5, false), (2, true)] {
        let mut scene = Scene::new(4);
        scene.make_blocks(6, A);
        scene.lose(3 * T, |l| l.kind == Kind::Commit || l.kind == Kind::Page);
        let payment = scene.pay(A);
        scene.wait(AT_ONCE, |world| {
            world.journal(A).height == Height(7) && world.prepared(A).is_some()
        });
        assert_eq!(scene.nodes[A].disk.state.height(), Height(4));
        scene.lose_blocks(A, Height(kept));
        let journal = scene.journal(A).clone();
        scene.start(A);
        scene.pay(A);
        scene.pass(2 * T);
        let status = scene.replica(A).unwrap().diagnose("", "");
        assert_eq!(
            (status.height, status.role, status.votes_from),
            (Height(kept), Role::Recovering, Some(Height(7)))
        );
        assert_eq!(scene.journal(A), &journal);
        assert_eq!(scene.marks[Mark::Salvaged] > 0, is_salvaged);
        scene.commits(payment, 10 * T);
        scene.prove_that_it_votes(A);
    }
}

#[test]
fn the_operators_word_does_not_make_a_node_vote_below_a_block_that_it_had_committed() {
    let mut scene = Scene::new(1);
    scene.make_blocks(3, A);
    scene.lose_blocks(A, Height(2));
    scene.nodes[A].disk.journal = None;
    scene.nodes[A].vote_without_journal = true;
    scene.start(A);
    scene.pay(A);
    scene.pass(20 * T);
    assert_eq!((scene.height(A), scene.is_voting(A)), (2, false));
}

#[test]
fn a_crash_in_the_middle_of_a_repair_only_delays_it() {
    for height in 1..=6 {
        let mut scene = Scene::new(4);
        scene.make_blocks(6, B);
        scene.agree(T);
        scene.lose(T, |l| l.kind == Kind::Page);
        scene.damage_block(B, Height(height), 0);
        scene.pass(T / 2);
        scene.crash(B);
        scene.start(B);
        scene.wait(10 * T, |world| world.nodes[B].disk.is_settled());
        scene.prove_that_it_votes(B);
    }
}

#[test]
fn with_nothing_in_its_cache_a_node_reads_its_state_from_the_last_run_also_after_a_restart() {
    let mut scene = Scene::of(Setting {
        caching: Caching {
            run_blocks: 2,
            budget_bytes: 0,
        },
        ..Setting::honest(4)
    });
    for blocks in 1..=4 {
        scene.make_blocks(blocks, B);
        scene.crash(B);
        scene.start(B);
    }
    assert!(scene.nodes[B].disk.state.height() >= Height(8));
    scene.reached(Mark::StateLoaded);
    scene.prove_that_it_votes(B);
}

#[test]
fn a_chain_that_stalls_with_a_quorum_in_reach_is_not_ready_and_an_idle_one_is() {
    let mut scene = Scene::new(4);
    let status = |world: &World| world.replica(B).unwrap().diagnose("", "");
    scene.make_blocks(1, B);
    scene.pass(60 * T);
    assert!(status(&scene).ready);

    scene.lose(FOR_EVER, |l| l.kind == Kind::Commit);
    let payment = scene.pay(B);
    scene.pass(5 * T);
    assert!(status(&scene).ready);
    scene.pass(10 * T);
    let stalled = status(&scene);
    assert_eq!(
        (stalled.activity, stalled.spare, stalled.ready),
        (Activity::Stalled, 1, false)
    );
    scene.heal();
    scene.commits(payment, 30 * T);
    scene.wait(T, |world| status(world).ready);
}
