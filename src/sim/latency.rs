//! The time to commit a payment over wide-area delays. Only the delays count: links are infinitely
//! wide, and nodes take no time to compute or to write.

use serde::Serialize;

use super::{
    fixtures,
    load::Load,
    net::{Kind, Label, Weather},
    world::{Setting, World},
};
use crate::chain::Protocol;

/// One way, between five regions placed roughly as Virginia, Oregon, Frankfurt, Singapore and São
/// Paulo. The validators take the regions in turn.
const DELAY_MS: [[u64; 5]; 5] = [
    [1, 35, 45, 110, 60],
    [35, 1, 70, 85, 90],
    [45, 70, 1, 80, 100],
    [110, 85, 80, 1, 165],
    [60, 90, 100, 165, 1],
];
const PAYMENTS: usize = 20;

/// From a node's taking a payment to that node's committing it.
#[derive(Serialize)]
pub(crate) struct Latency {
    pub validators: usize,
    pub min_ms: u64,
    pub p50_ms: u64,
    pub max_ms: u64,
    /// Proposals and votes, repeats included.
    pub messages_per_block: u64,
}

/// Sends one payment at a time, to each validator in turn.
pub(crate) fn latency(protocol: Protocol, validators: usize) -> Result<Latency, String> {
    let mut world = World::new(Setting {
        protocol,
        keeps_timeline: false,
        ..Setting::honest(validators)
    });
    world.net.weather = Weather {
        delay_ms: (1, 1),
        ..Weather::CALM
    };
    let between = |label: &Label| Some(DELAY_MS[label.from % 5][label.to % 5] - 1);
    world.net.rules.push((u64::MAX, Box::new(between)));
    // The first election is no block's cost.
    if protocol != Protocol::Pbft {
        world.run_for(5 * world.timeout_ms());
        world.net.sent.fill(0);
    }
    let (mut load, mut times) = (Load::default(), Vec::new());
    for via in (0..validators).cycle().take(PAYMENTS) {
        let (payment, height) = (
            load.payment(world.head(), fixtures::ALICE),
            world.head().height(),
        );
        let sent_ms = world.now_ms;
        world.submit(via, &[payment]);
        let has_committed = |world: &World, id: usize| world.nodes[id].disk.height() > height;
        world.run_until(60_000, |world| has_committed(world, via));
        times.push(world.now_ms - sent_ms);
        if !world.run_until(60_000, |world| {
            world.ids().all(|id| has_committed(world, id))
        }) {
            return Err(world
                .violation
                .unwrap_or_else(|| "a payment did not commit in a minute".into()));
        }
    }
    times.sort_unstable();
    let messages: u64 = world.net.sent[..=Kind::ViewChange as usize].iter().sum();
    Ok(Latency {
        validators,
        min_ms: times[0],
        p50_ms: times[PAYMENTS / 2],
        max_ms: times[PAYMENTS - 1],
        messages_per_block: messages / world.head().height().0,
    })
}
