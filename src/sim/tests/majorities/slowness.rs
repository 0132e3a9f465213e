//! The rules for real links and disks hold without PBFT too.

use super::*;
use crate::sim::speed::Speed;

#[test]
fn a_burst_commits_at_most_of_the_links_rate_and_crosses_each_about_once() {
    for (protocol, (bytes_per_s, count)) in BOTH
        .into_iter()
        .flat_map(|p| [(p, (1_250_000, 450)), (p, (125_000, 90))])
    {
        let mut stage = Stage::of(Setting {
            protocol,
            keeps_timeline: false,
            ..Setting::honest(3)
        });
        stage.let_go();
        stage.net.weather.delay_ms = (50, 50);
        stage.net.speeds.fill(Speed {
            uplink_bytes_per_s: Some(bytes_per_s),
            ..Speed::INSTANT
        });
        stage.pass(T);
        let needed = 2 * stage.burst(count, &[A, B, C]);
        let least_ms = needed as u64 * 1_000 / (3 * bytes_per_s);
        stage.wait(least_ms * 3 / 2, |world| {
            world.chain.committed.len() == count
        });
        assert!(stage.carried_in_all() <= needed * 5 / 4);
        assert_eq!(stage.leaders(), 1);
    }
}

#[test]
fn slow_disks_and_long_links_elect_a_leader_and_commit() {
    for protocol in BOTH {
        for (sync_ms, delay_ms) in [(1_200, 2), (5_000, 2), (0, 1_500)] {
            let mut world = World::new(Setting {
                protocol,
                ..Setting::honest(3)
            });
            world.net.weather.delay_ms = (delay_ms, delay_ms);
            let mut scene = Scene::in_world(world);
            scene.set_disks(sync_ms);
            let payment = scene.pay(B);
            scene.commits(payment, 20 * (sync_ms + delay_ms));
        }
    }
}

#[test]
fn a_leader_whose_disk_hangs_is_replaced_though_its_heartbeats_go_on() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 3);
        stage.let_go();
        stage.net.speeds[A].sync_ms = 1_000 * T;
        let payment = stage.pay(B);
        stage.commits(payment, 2 * T);
        stage.make_blocks(2, C);
    }
}

#[test]
fn a_day_without_a_majority_ends_as_quickly_as_a_minute() {
    for protocol in BOTH {
        let mut stage = Stage::of(Setting {
            protocol,
            keeps_timeline: false,
            ..Setting::honest(3)
        });
        stage.let_go();
        [A, B].into_iter().for_each(|id| stage.crash(id));
        let payment = stage.pay(C);
        stage.pass(24 * 3_600 * T);
        stage.start(B);
        stage.commits(payment, T);
    }
}

#[test]
fn connections_that_go_silent_cost_the_time_to_give_them_up() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 3);
        stage.let_go();
        stage.silence(ALL, ALL);
        let payment = stage.pay(B);
        stage.commits(payment, 6 * T);
    }
}
