//! Thin links, slow disks and dead connections slow the chain, and never stop it.

use super::*;
use crate::{api::Status, ledger::Params, sim::speed::Speed};

const MBIT: u64 = 125_000;

/// Every node has this uplink, and round trips take 100 ms.
pub(super) fn wide_area(bytes_per_s: u64) -> Scene {
    let mut scene = Scene::of(Setting {
        keeps_timeline: false,
        ..Setting::honest(4)
    });
    scene.net.weather.delay_ms = (50, 50);
    scene.net.speeds.fill(Speed {
        uplink_bytes_per_s: Some(bytes_per_s),
        ..Speed::INSTANT
    });
    scene.pass(T);
    scene
}

impl Scene {
    /// Sends so many transactions of about 17 KB, through these nodes in turn, and returns their
    /// size.
    pub(super) fn burst(&mut self, count: usize, vias: &[Id]) -> usize {
        let mut bytes = 0;
        for &via in vias.iter().cycle().take(count) {
            let transaction = self.load.bulky(self.world.head(), 100);
            bytes += transaction.as_bytes().len();
            self.submit(via, &[transaction]);
        }
        bytes
    }

    pub(super) fn carried_in_all(&self) -> usize {
        self.net
            .traffic
            .0
            .values()
            .map(|carried| carried.total_bytes())
            .sum()
    }

    pub(super) fn status(&self, id: Id) -> Status {
        self.replica(id).unwrap().diagnose("", "")
    }

    pub(super) fn set_disks(&mut self, sync_ms: u64) {
        self.net
            .speeds
            .iter_mut()
            .for_each(|speed| speed.sync_ms = sync_ms);
    }
}

#[test]
fn a_burst_commits_at_most_of_the_links_rate_and_crosses_each_about_once() {
    for (bytes_per_s, count, vias) in [
        (10 * MBIT, 600, &[A, B, C, D][..]),
        (MBIT, 120, &[A, B, C, D]),
        (10 * MBIT, 150, &[C]),
        (MBIT, 40, &[A]),
    ] {
        let mut scene = wide_area(bytes_per_s);
        let needed = 3 * scene.burst(count, vias);
        let least_ms = needed as u64 * 1_000 / (bytes_per_s * vias.len() as u64);
        scene.wait(least_ms * 3 / 2, |world| {
            world.chain.committed.len() == count
        });
        assert!(
            scene.carried_in_all() <= needed * 5 / 4,
            "{} for {needed}",
            scene.carried_in_all()
        );
        assert!(scene.signing.views.len() <= 1, "{:?}", scene.signing.views);
    }
}

#[test]
fn one_member_on_a_thin_link_holds_up_nobody_and_is_named() {
    let mut scene = wide_area(10 * MBIT);
    scene.net.speeds[D].uplink_bytes_per_s = Some(MBIT / 4);
    scene.burst(10, &[D]);
    scene.burst(150, &[A, B, C]);
    scene.wait(4 * T, |world| world.chain.committed.len() >= 150);
    assert_eq!(scene.status(D).slow_links, [A, B, C].map(fixtures::name));
    assert_eq!(scene.status(A).slow_links, []);
    scene.wait(30 * T, |world| world.chain.committed.len() == 160);
}

#[test]
fn commits_resume_soon_after_an_outage_or_after_every_connection_has_gone_silent() {
    for is_outage in [true, false] {
        let mut scene = wide_area(10 * MBIT);
        let needed = 3 * scene.burst(300, &[A, B, C, D]);
        scene.pass(T);
        if is_outage {
            scene.cut(!0, !0);
            scene.pass(5 * T);
            scene.sever(!0, !0);
            scene.pass(5 * T);
            scene.heal();
        } else {
            scene.silence(!0, !0);
            scene.pass(T);
        }
        let height = scene.head().height();
        scene.wait(9 * T, |world| world.head().height() > height);
        scene.wait(20 * T, |world| world.chain.committed.len() == 300);
        assert!(
            scene.carried_in_all() <= 2 * needed,
            "{} for {needed}",
            scene.carried_in_all()
        );
    }
}

#[test]
fn a_node_that_is_behind_gets_each_block_once_and_from_several_peers_at_a_time() {
    let mut scene = Scene::of(Setting {
        keeps_timeline: false,
        ..Setting::honest(4)
    });
    scene.crash(D);
    let mut bytes = 0;
    for round in 1..=40 {
        bytes += scene.burst(12, &[A]);
        scene.wait(T, |world| world.chain.committed.len() == 12 * round);
    }
    scene.net.weather.delay_ms = (50, 50);
    scene.net.speeds.fill(Speed {
        uplink_bytes_per_s: Some(10 * MBIT),
        ..Speed::INSTANT
    });
    scene.start(D);
    // Sooner than one peer's link could carry it.
    scene.agree(bytes as u64 * 1_000 / (10 * MBIT) * 3 / 4);
    assert!(
        scene.carried(Kind::Page) <= bytes * 11 / 10,
        "{} for {bytes}",
        scene.carried(Kind::Page)
    );
}

#[test]
fn a_payment_commits_however_slow_the_disks_and_the_timeout_returns_when_they_mend() {
    for sync_ms in [1_200, 5_000, 90_000] {
        let mut scene = Scene::new(4);
        scene.set_disks(sync_ms);
        for via in [B, C, D] {
            let payment = scene.pay(via);
            scene.commits(payment, 12 * sync_ms);
        }
        assert!(scene.signing.views.len() <= 1, "{:?}", scene.signing.views);
        assert!(
            scene.status(A).slow_disks.contains(&fixtures::name(A))
                && scene.status(A).timeout_ms > 4 * sync_ms
        );
        scene.set_disks(0);
        scene.pass(4 * sync_ms);
        scene.make_blocks(150, B);
        scene.pass(T);
        assert!(scene.status(A).timeout_ms < T + T / 10 && scene.status(A).slow_disks.is_empty());
    }
}

#[test]
fn views_outgrow_any_delay_whatever_the_settings() {
    let params = Params {
        max_view_timeout_ms: 2 * T,
        ..Params::default()
    };
    let mut scene = Scene::of(Setting {
        params,
        ..Setting::honest(4)
    });
    scene.delay(3 * T, |l| l.kind == Kind::Proposal);
    let payment = scene.pay(B);
    scene.commits(payment, 60 * T);
}

#[test]
fn later_heights_remember_a_delay_that_nothing_measures() {
    let mut scene = Scene::new(4);
    scene.delay(3 * T, |l| l.kind == Kind::Proposal);
    let payment = scene.pay(B);
    scene.commits(payment, 60 * T);
    let views = scene.signing.views.len();
    assert!(views > 2);
    for _ in 0..5 {
        let payment = scene.pay(B);
        scene.commits(payment, 4 * T);
    }
    assert_eq!(scene.signing.views.len(), views);
}

#[test]
fn one_slow_primary_cannot_lengthen_the_timeout() {
    let mut scene = Scene::with(A, Misbehaviour::Slow);
    for _ in 0..100 {
        scene.make_blocks(1, C);
        scene.pass(T);
        assert!(scene.status(C).timeout_ms < T + T / 10);
    }
    assert!(
        (1..=100)
            .filter(|&height| scene.block(C, height).0.header.proposer == fixtures::name(A))
            .count()
            > 5
    );
}

#[test]
fn a_primary_builds_smaller_blocks_after_its_own_has_timed_out_and_larger_ones_as_they_pass() {
    let params = Params {
        max_block_signatures: 256,
        ..Params::default()
    };
    let mut world = World::new(Setting {
        params,
        ..Setting::honest(4)
    });
    // So that no block waits for acknowledgements, and each is as full as its primary allows.
    world.net.first_dialect = !0;
    let mut scene = Scene::in_world(world);
    scene.lose(FOR_EVER, |l| {
        l.kind == Kind::Proposal && l.height == Height(1) && l.view < View(4)
    });
    scene.pay_many(1_000, A);
    scene.wait(20 * T, |world| world.height(A) >= 2);
    assert_eq!(
        [1, 2].map(|height| scene.block(A, height).0.transactions.len()),
        [128, 256]
    );
}

#[test]
fn a_dead_primary_is_replaced_for_a_payment_that_expires_soon_or_with_any_clock_drift() {
    for (max_clock_drift_ms, lifetime_ms) in [(10_000, 15_000), (300_000, 600_000)] {
        let params = Params {
            max_clock_drift_ms,
            ..Params::default()
        };
        for closes in [true, false] {
            let mut scene = Scene::of(Setting {
                params,
                ..Setting::honest(4)
            });
            if closes {
                scene.crash(A)
            } else {
                scene.cut(1 << A, !0)
            }
            scene.load.expires_at_ms = Some(scene.clock_ms() + lifetime_ms);
            let Scene { world, load } = &mut scene;
            let payment = load.payment(world.head(), fixtures::BOB);
            scene.submit(C, std::slice::from_ref(&payment));
            scene.commits(payment.hash(), 2 * T);
        }
    }
}

#[test]
fn a_block_dated_ahead_is_named_until_the_clocks_reach_it() {
    let mut scene = Scene::new(4);
    scene
        .nodes
        .iter_mut()
        .for_each(|node| node.skew_ms = 3_600_000);
    scene.make_blocks(1, B);
    assert_eq!(scene.status(B).time_ahead_ms, None);
    scene.nodes.iter_mut().for_each(|node| node.skew_ms = 0);
    scene.make_blocks(1, B);
    assert!(scene.status(B).time_ahead_ms.unwrap().abs_diff(3_600_000) < T);
    scene.pass(3_600 * T);
    assert_eq!(scene.status(B).time_ahead_ms, None);
}
