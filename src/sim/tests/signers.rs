//! Signers that are slow, that fail and that hang.

use super::*;
use crate::{chain::Protocol, sim::speed::Speed};

fn scene(protocol: Protocol) -> Scene {
    Scene::of(Setting {
        protocol,
        ..Setting::honest(4)
    })
}

fn pay_within(scene: &mut Scene, ms: u64) {
    let payment = scene.load.payment(scene.world.head(), fixtures::ALICE);
    scene.submit(B, std::slice::from_ref(&payment));
    scene.commits(payment.hash(), ms);
}

#[test]
fn a_primary_without_its_signer_is_replaced_follows_the_chain_says_why_and_comes_back() {
    for (protocol, says_so) in Protocol::ALL
        .into_iter()
        .flat_map(|one| [(one, true), (one, false)])
    {
        let mut scene = scene(protocol);
        pay_within(&mut scene, 5 * T);
        scene.pass(T);
        let primary = scene.replica(B).unwrap().primary();
        let away = scene.id_of(&primary).unwrap();
        scene.take_signer(away, 40 * T, says_so);
        for _ in 0..5 {
            pay_within(&mut scene, 4 * T);
        }
        scene.agree(2 * T);
        scene.pass(3 * T);
        let status = scene.replica(away).unwrap().diagnose("", "");
        assert!(
            status.signer_fault.is_some() && !status.voting && !status.ready,
            "{protocol}"
        );

        scene.pass(40 * T);
        assert_eq!(
            scene.replica(away).unwrap().diagnose("", "").signer_fault,
            None
        );
        // Now its vote is needed.
        let other = [A, C, D].into_iter().find(|id| *id != away).unwrap();
        scene.crash(other);
        pay_within(&mut scene, 10 * T);
    }
}

#[test]
fn the_chain_goes_on_when_every_signature_takes_three_timeouts() {
    for protocol in Protocol::ALL {
        let mut scene = scene(protocol);
        scene.net.speeds.fill(Speed {
            signing_ms: 3 * T,
            ..Speed::INSTANT
        });
        pay_within(&mut scene, 100 * T);
        pay_within(&mut scene, 30 * T);
    }
}
