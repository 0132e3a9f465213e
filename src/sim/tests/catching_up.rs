//! Nodes that are behind, and peers that do not help them.

use super::*;
use crate::sim::marks::Marks;

#[test]
fn a_node_syncs_past_a_peer_that_claims_any_height_and_serves_false_blocks() {
    let mut marks = Marks::default();
    for seed in 0..12 {
        let faulty = vec![(D, Conduct::Misbehaves(Misbehaviour::LieSync))];
        let mut scene = Scene::of(Setting {
            seed,
            faulty,
            ..Setting::honest(4)
        });
        scene.crash(C);
        scene.make_blocks(4, A);
        scene.delay(50, |l| l.kind == Kind::Status && l.from != D);
        scene.start(C);
        scene.agree(T);
        scene.pass(AT_ONCE);
        assert!(
            scene.replica(C).unwrap().diagnose("", "").ready,
            "a claimed height is only a hint"
        );
        scene.prove_that_it_votes(C);
        scene.changed_no_view();
        marks += &scene.marks;
    }
    assert!(marks[Mark::BadCertificate] > 0 && marks[Mark::InvalidBlock] > 0);
}

#[test]
fn a_peer_whose_status_always_comes_first_and_that_never_serves_delays_no_sync_for_long() {
    let (mut scene, _) = Scene::with_puppet(D);
    scene.crash(C);
    // Three pages.
    scene.make_blocks(260, A);
    // So that no vote is left to tell C the height.
    scene.pass(AT_ONCE);
    scene.delay(50, |l| l.kind == Kind::Status && l.from != D);
    scene.lose(FOR_EVER, |l| l.kind == Kind::Page && l.from == D);
    scene.start(C);
    scene.pass(40);
    assert_eq!(
        (scene.net.sent[Kind::Fetch as usize], scene.height(C)),
        (1, 0)
    );
    scene.agree(T / 2);
    assert_eq!(scene.marks[Mark::Page], 3);
    scene.prove_that_it_votes(C);
}

#[test]
fn a_validator_that_the_primary_starves_of_blocks_keeps_up_from_certificates() {
    let mut scene = Scene::with(A, Misbehaviour::Starve);
    for _ in 0..10 {
        scene.make_blocks(1, A);
        scene.agree(T / 2);
    }
    assert!(
        [B, C, D]
            .iter()
            .any(|&id| scene.journal(id).prepare.is_none())
    );
    assert!(scene.marks[Mark::Page] + scene.marks[Mark::FetchedByHash] >= 10);
    scene.changed_no_view();
}

#[test]
fn a_node_syncs_a_year_later_though_every_transaction_has_expired() {
    let mut scene = Scene::new(4);
    scene.make_blocks(5, A);
    scene
        .nodes
        .iter_mut()
        .for_each(|node| node.skew_ms = 365 * 24 * 3_600_000);
    scene.wipe(C, Height(0));
    scene.start(C);
    scene.prove_that_it_votes(C);
    assert_eq!(scene.block(C, 5).0.header, scene.chain.heads[5].header);
}

#[test]
fn a_peer_that_trickles_its_answer_for_ever_delays_a_sync_for_a_fixed_time() {
    let (mut scene, _) = Scene::with_puppet(D);
    scene.crash(C);
    scene.make_blocks(3, A);
    scene.agree(T);
    scene.delay(50, |l| l.kind == Kind::Status && l.from != D);
    scene.lose(FOR_EVER, |l| l.kind == Kind::Page && l.from == D);
    scene.start(C);
    for bytes in 1..100 {
        scene.pass(T / 10);
        let from = scene.nodes[D].public;
        scene.give(C, crate::replica::Input::Receiving { from, bytes });
        assert!(
            bytes > 50 || scene.height(C) == 0,
            "an answer that is coming is not asked for twice"
        );
    }
    assert_eq!(scene.height(C), 3);
}
