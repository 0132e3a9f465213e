//! A slow signer, executor or disk holds up nothing else.

use super::*;
use crate::sim::speed::Speed;

const HUNG_MS: u64 = 1_000 * T;

#[test]
fn a_node_that_waits_for_its_signer_its_executor_or_its_disk_goes_on_taking_and_spreading_payments()
{
    for speed in [
        Speed {
            signing_ms: HUNG_MS,
            ..Speed::INSTANT
        },
        Speed {
            execute_ns_per_byte: HUNG_MS * 1_000_000,
            ..Speed::INSTANT
        },
        Speed {
            sync_ms: HUNG_MS,
            ..Speed::INSTANT
        },
    ] {
        let mut scene = Scene::new(4);
        scene.net.speeds[D] = speed;
        for _ in 0..3 {
            let payment = scene.pay(D);
            scene.commits(payment, AT_ONCE);
            scene.pass(2 * T);
        }
        assert_eq!(scene.journal(D).prepare, None, "{speed:?}");
        assert!(scene.status(A).validators[D].connected, "{speed:?}");
        scene.changed_no_view();
    }
}

#[test]
fn a_validator_whose_signer_is_slow_follows_the_chain_and_votes_when_it_is_needed() {
    let mut scene = Scene::new(4);
    scene.net.speeds[D].signing_ms = 3 * T;
    scene.make_blocks(20, D);
    assert!(scene.now_ms < T);
    scene.crash(C);
    let payment = scene.pay(A);
    scene.commits(payment, 200 * T);
}

#[test]
fn a_disk_that_hangs_is_named_while_it_hangs() {
    let mut scene = Scene::new(4);
    scene.net.speeds[D].sync_ms = HUNG_MS;
    scene.make_blocks(1, A);
    scene.pass(2 * T);
    for id in [A, D] {
        assert_eq!(scene.status(id).slow_disks, [fixtures::name(D)]);
    }
}

#[test]
fn a_vote_is_not_repeated_before_its_sync_has_ended() {
    let mut scene = Scene::new(4);
    scene.net.speeds[B].sync_ms = 3 * T;
    scene.crash(D);
    scene.pay(A);
    scene.pass(AT_ONCE);
    // A new link brings a repeat of all votes, and the simulator checks each against the disk.
    scene.isolate(B);
    scene.pass(10);
    scene.heal();
    scene.pass(2 * T);
    assert_eq!(scene.journal(B).prepare, None);
    scene.wait(T, |world| world.has_voted_in(B, 0));
}
