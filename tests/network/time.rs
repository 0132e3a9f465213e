//! Payments commit whatever their expiry, and whatever the chain's time.

use std::{fs, time::Duration};

use serde_json::json;

use crate::harness::Network;

#[test]
fn a_dead_primary_is_replaced_for_a_payment_that_expires_soon_or_with_any_clock_drift() {
    for (drift_ms, options) in [(10_000, "--expires 15s"), (300_000, "")] {
        let mut network = Network::create(4);
        network
            .edit_genesis(|genesis| genesis["consensus"]["max_clock_drift_ms"] = json!(drift_ms));
        network.start_all();
        network.kill(network.primary());
        let bob = network.address("bob");
        network
            .cli(&format!(
                "transfer --key accounts/alice.key --to {bob} --amount 1 --asset USD {options}"
            ))
            .ok();
    }
}

#[test]
fn clients_count_from_a_block_that_is_dated_ahead_and_the_node_names_it() {
    for (hours, length) in [(1, " min"), (365 * 24, " days")] {
        // The first block is as good as any, and needs no false clock.
        let (mut network, ahead) = (
            Network::create(4),
            jiff::Timestamp::now() + Duration::from_secs(hours * 3_600),
        );
        network.edit_genesis(|genesis| genesis["created_at"] = json!(format!("{ahead:.0}")));
        network.start_all();
        network.pay(1);

        let (alice, bob) = (network.address("alice"), network.address("bob"));
        let payment = format!("--key accounts/alice.key --to {bob} --amount 1 --asset USD");
        fs::write(
            network.path("rows.csv"),
            format!("reference,to,amount,asset\nINV-1,{bob},1.00,USD\n"),
        )
        .unwrap();
        for words in [
            format!("transfer {payment}"),
            format!("transfer {payment} --expires 15s"),
            format!("hold create {payment} --deadline 1m"),
            "pay rows.csv --batch ahead --key accounts/alice.key".into(),
            format!("tx build --transfer {alice} {bob} 1 USD --out swap.json"),
            "tx sign swap.json --key accounts/alice.key".into(),
            "tx submit swap.json".into(),
        ] {
            network.cli(&words).ok();
        }
        let soon = jiff::Timestamp::now() + Duration::from_secs(600);
        network
            .cli(&format!("transfer {payment} --expires {soon:.0}"))
            .fails(1, "dated after its expiry");
        let unverified = format!("transfer {payment}");
        crate::harness::Run::of(
            network
                .command()
                .env_remove("QUORATE_GENESIS")
                .args(unverified.split(' ')),
        )
        .ok();

        let told = network.cli("status").ok();
        assert!(
            told.contains("TIME AHEAD") && told.contains(&format!("{length} AHEAD")),
            "{told}"
        );
        let (_, metrics) = network.get(0, "/metrics").unwrap();
        let seconds = metrics
            .lines()
            .find_map(|line| line.strip_prefix("quorate_time_ahead_seconds "))
            .unwrap();
        assert!(
            seconds.parse::<f64>().unwrap() > (hours * 3_000) as f64,
            "{seconds}"
        );
        assert!(network.log(0).contains("ahead of this node's clock"));
    }
}
