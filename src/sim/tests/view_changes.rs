//! What a view change must carry over, and when it must not happen.

use super::*;
use crate::{
    chain::Phase,
    consensus::pbft::{Justification, Prepared, SignedClaim},
    ledger::Params,
};

#[test]
fn a_killed_primary_is_replaced_at_once_and_only_once() {
    let mut scene = Scene::new(4);
    scene.crash(A);
    for _ in 0..5 {
        let payment = scene.pay(C);
        scene.commits(payment, 40);
        scene.agree(40);
    }
    assert_eq!(
        Vec::from_iter(scene.signing.views.iter().copied()),
        [(Height(1), View(1))]
    );
    scene.start(A);
    scene.prove_that_it_votes(A);
}

#[test]
fn the_seat_of_the_primary_passes_on_when_its_term_ends() {
    let mut scene = Scene::new(4);
    for proposer in [B, C, D, A] {
        scene.pass(30 * T);
        scene.make_blocks(2, A);
        assert_eq!(scene.head().header.proposer, fixtures::name(proposer));
    }
    scene.changed_no_view();
}

#[test]
fn of_two_prepared_blocks_the_one_from_the_higher_view_commits() {
    let mut scene = Scene::new(4);
    scene.lose(FOR_EVER, |l| match (l.kind, l.view.0) {
        (Kind::Prepare, 0) => l.to != C,
        (Kind::ViewChange, 1) => l.from == C,
        (Kind::Prepare, 1) => l.to != D,
        _ => false,
    });
    scene.pay(A);
    scene.wait(3 * T, |world| world.prepared(D).is_some());
    let (Some((0, x)), Some((1, y))) = (scene.prepared(C), scene.prepared(D)) else {
        panic!("not as planned")
    };
    assert_ne!(x, y);
    scene.crash(A);
    scene.agree(5 * T);
    assert_eq!(scene.head().hash, y);
    scene.reached(Mark::CarriedOver);
}

#[test]
fn a_block_whose_commits_are_lost_for_three_views_commits_unchanged_with_its_old_time() {
    let params = Params {
        max_clock_drift_ms: T,
        ..Params::default()
    };
    let mut scene = Scene::of(Setting {
        params,
        ..Setting::honest(4)
    });
    scene.lose(FOR_EVER, |l| l.kind == Kind::Commit && l.view < View(3));
    scene.pay(A);
    scene.wait(AT_ONCE, |world| world.prepared(B).is_some());
    let first = scene.journal(B).blocks[0].clone();
    scene.agree(6 * T);
    let (block, certificate) = scene.block(D, 1);
    assert_eq!((&block, certificate.view), (&first, View(3)));
    assert!(scene.clock_ms() - block.header.time_ms > 4 * params.max_clock_drift_ms);
}

#[test]
fn a_new_primary_fetches_the_block_that_it_must_carry() {
    let mut scene = Scene::new(4);
    scene.lose(FOR_EVER, |l| {
        l.view == View(0) && (l.kind == Kind::Commit || (l.kind, l.to) == (Kind::Proposal, B))
    });
    scene.pay(A);
    scene.agree(2 * T);
    let (block, certificate) = scene.block(B, 1);
    assert_eq!(
        (&block.header.proposer, certificate.view),
        (&fixtures::name(A), View(1))
    );
    scene.reached(Mark::FetchedByHash);
}

#[test]
fn two_hundred_failed_views_leave_the_traffic_flat_and_the_chain_able_to_go_on() {
    let params = Params {
        max_view_timeout_ms: 2 * T,
        ..Params::default()
    };
    let mut scene = Scene::of(Setting {
        params,
        ..Setting::honest(4)
    });
    scene.lose(FOR_EVER, |l| l.kind == Kind::Proposal);
    let payment = scene.pay(B);
    let [_, early, _, late] = [8, 28, 180, 200].map(|view| {
        let (before, since_ms) = (scene.net.sent.iter().sum::<u64>(), scene.now_ms);
        scene.wait(6_000 * T, |world| world.journal(A).view == View(view));
        (scene.net.sent.iter().sum::<u64>() - before) * T / (scene.now_ms - since_ms)
    });
    assert!(
        late <= early,
        "{early} packets a second in early views, {late} in late ones"
    );
    scene.heal();
    scene.commits(payment, 60 * T);
}

#[test]
fn one_validator_asking_for_any_view_moves_nobody() {
    let mut scene = Scene::with(D, Misbehaviour::ViewSpam);
    for _ in 0..3 {
        scene.pass(2 * T);
        scene.make_blocks(1, B);
    }
    assert!(scene.net.sent[Kind::ViewChange as usize] >= 3 * 3 * 3);
    scene.changed_no_view();
}

#[test]
fn a_validator_that_has_left_a_view_does_not_vote_in_it() {
    let mut scene = Scene::new(4);
    scene.delay(T + AT_ONCE, |l| {
        l.kind == Kind::Proposal && l.view == View(0)
    });
    scene.lose(FOR_EVER, |l| l.kind == Kind::Proposal && l.view == View(1));
    scene.pay(A);
    scene.pass(2 * T);
    assert_eq!(
        (scene.journal(C).view, scene.journal(C).prepare),
        (View(1), None)
    );
    scene.agree(2 * T);
}

/// Only A commits a block and is then cut off. The `liar` is the next primary to be heard, and
/// `lie` changes the genuine justification of its NEW-VIEW, which proposes another block.
fn lie_after_a_lone_commit(
    liar: Id,
    mark: Mark,
    lie: impl Fn(&World, &Forger, &mut Justification, BlockHash),
) {
    let (mut scene, forger) = Scene::with_puppet(liar);
    let (view, honest) = (View(liar as u64), [B + C - liar, D]);
    scene.lose(FOR_EVER, |l| {
        (l.kind == Kind::Commit && l.to != A) || (l.kind == Kind::Proposal && l.from != A)
    });
    scene.pay(A);
    scene.wait(AT_ONCE, |world| world.height(A) == 1);
    scene.isolate(A);
    scene.wait(5 * T, |world| {
        honest.iter().all(|&id| world.journal(id).view == view)
    });

    let (x, y, slot) = (scene.head().hash, scene.new_block(liar), (Height(1), view));
    let mut claims: Vec<_> = honest
        .iter()
        .map(|&id| scene.journal(id).view_change.as_ref().unwrap().signed)
        .collect();
    claims.push(forger.view_change(scene.head(), slot, None).signed);
    claims.sort_by_key(|signed| signed.key);
    let mut justification = Justification {
        claims,
        prepared: scene.journal(D).prepared.clone(),
    };
    lie(&scene, &forger, &mut justification, y.hash());
    let proposal = forger.proposal(scene.head(), slot, Some(justification), y);
    honest
        .into_iter()
        .for_each(|id| scene.is_refused(liar, id, proposal.clone(), mark));

    // A stays away, so the others must find the block among themselves.
    scene.net.rules.clear();
    scene.wait(5 * T, |world| {
        honest.iter().all(|&id| world.height(id) == 1)
    });
    assert_eq!(scene.block(D, 1).0.hash(), x);
}

#[test]
fn a_block_committed_by_one_replica_survives_a_new_view_with_genuine_claims_and_another_block() {
    lie_after_a_lone_commit(B, Mark::WrongBlock, |_, _, _, _| {});
    lie_after_a_lone_commit(B, Mark::BadClaim, |_, _, justification, _| {
        justification.prepared = None
    });
}

#[test]
fn a_block_committed_by_one_replica_survives_a_forged_higher_certificate() {
    for way in 0..4 {
        lie_after_a_lone_commit(
            C,
            Mark::BadCertificate,
            |world, forger, justification, block| {
                let certificate = forger.certificate(
                    world.head(),
                    Phase::Prepare,
                    (Height(1), View(1)),
                    block,
                    way,
                );
                justification.prepared = Some(Prepared { block, certificate });
                let own = forger.view_change(
                    world.head(),
                    (Height(1), View(2)),
                    justification.prepared.clone(),
                );
                *justification
                    .claims
                    .iter_mut()
                    .find(|signed| signed.key == own.signed.key)
                    .unwrap() = own.signed;
            },
        );
    }
}

#[test]
fn a_block_committed_by_one_replica_survives_a_primary_that_strips_the_claims() {
    lie_after_a_lone_commit(B, Mark::BadSignature, |_, _, justification, _| {
        justification
            .claims
            .iter_mut()
            .for_each(|signed| signed.claim = None);
        justification.prepared = None;
    });
}

#[test]
fn a_new_view_needs_a_quorum_of_distinct_claims_for_its_own_view() {
    for copies in [1, 3] {
        lie_after_a_lone_commit(B, Mark::Unjustified, |_, _, justification, _| {
            let own = *justification
                .claims
                .iter()
                .find(|signed| signed.claim.is_none())
                .unwrap();
            *justification = Justification {
                claims: vec![own; copies],
                prepared: None,
            };
        });
    }
    // As if the validators had signed these at another height, or for another view.
    for (height, view) in [(2, 2), (1, 1)] {
        lie_after_a_lone_commit(C, Mark::Unjustified, |world, _, justification, _| {
            for signed in &mut justification.claims {
                let key = fixtures::node_key(world.id_of(&signed.key).unwrap());
                *signed = SignedClaim::sign(
                    key,
                    &world.head().chain_id,
                    Height(height),
                    View(view),
                    None,
                );
            }
            justification.prepared = None;
        });
    }
}
