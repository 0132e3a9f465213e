//! Following accounts, through failures of the nodes and of the follower.

use std::{collections::BTreeSet, path::Path, process::Command, thread, time::Duration};

use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use super::{proxy::Proxy, *};
use crate::harness::{Load, wait_until};

fn movements(net: &Network, node: usize) -> u64 {
    let account = net.rpc(
        node,
        "get_account",
        serde_json::json!({ "address": net.address("bob") }),
    );
    account["account"]["movements"].as_u64().unwrap()
}

#[test]
fn a_watch_that_is_killed_and_loses_nodes_leaves_no_gap() {
    let mut net = Network::launch(4);
    let urls = Vec::from_iter((0..4).map(|index| net.url(index))).join(",");
    let words = format!("watch @bob @carol --cursor feed.cursor --json --rpc {urls}");
    let seen = |net: &Network| -> BTreeSet<u64> {
        let lines = read(net, "feed.log");
        let objects = lines
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        objects
            .filter(|one| one["account"] == expand(net, "@bob"))
            .map(|one| one["seq"].as_u64().unwrap())
            .collect()
    };
    let load = Load::start(&net, &[2, 3]);
    for round in 0..4 {
        let watch = start(&net, &words, "feed.log");
        for step in 0..2 {
            let before = seen(&net).len();
            wait_until("more movements", || seen(&net).len() > before);
            if (round, step) == (1, 0) {
                run(&net, &words).fails(1, "another 'quorate watch'");
                net.kill(0);
            }
        }
        drop(watch);
    }
    load.finish(&net, &[1, 2, 3]);
    assert!(
        start(&net, &format!("{words} --once"), "feed.log")
            .wait()
            .success()
    );
    assert!(seen(&net).into_iter().eq(1..=movements(&net, 1)));
    assert_eq!(run(&net, &format!("{words} --once")).ok(), "");
}

#[test]
fn a_watch_names_each_kind_and_believes_no_node_and_no_other_file() {
    let net = Network::launch(1);
    run(
        &net,
        "transfer +alice --to @bob --amount 1.25 --asset USD --reference INV-1",
    )
    .ok();
    run(&net, "mint +treasury --to @bob --amount 2 --asset EUR").ok();
    let lines = Vec::from_iter(
        run(&net, "watch @bob --once --json")
            .ok()
            .lines()
            .map(parse),
    );
    let fields = ["kind", "delta", "amount", "reference", "counterparty"]
        .map(|name| lines[0][name].as_str().unwrap());
    assert_eq!(
        fields.join(" "),
        expand(&net, "transfer 125 +1.25 INV-1 @alice")
    );
    assert_eq!((&lines[1]["kind"], lines.len()), (&"mint".into(), 2));

    let hiding = Proxy::forging(&net, "get_movements", |page| {
        drop(page["movements"].as_array_mut().unwrap().remove(0))
    });
    assert_eq!(hiding.run(&net, "watch @bob").fails(1, "is lying"), "");
    run(&net, "watch @bob --once --cursor node0/config.toml").fails(1, "no cursor");
    run(&net, "watch @bob --once --cursor feed.cursor").ok();
    write(
        &net,
        "feed.cursor",
        &read(&net, "feed.cursor").replace(": 2", ": 9"),
    );
    run(&net, "watch @bob --once --cursor feed.cursor").fails(1, "has had only 2");
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test-integrations installs it and runs this"]
fn the_postgres_example_has_each_movement_once_however_it_is_killed() {
    let net = Network::launch(1);
    let database = std::env::var("QUORATE_TEST_DATABASE").unwrap();
    let example = Path::new(env!("CARGO_BIN_EXE_quorate")).with_file_name("examples/postgres");
    let follow = || {
        let mut command = Command::new(&example);
        command.args([
            "genesis.json",
            &net.url(0),
            &expand(&net, "@bob"),
            &database,
        ]);
        Process::spawn(command.current_dir(net.dir()), net.path("example.log"))
    };
    let query = |sql| Run::of(Command::new("psql").args([&database, "-At", "-c", sql])).stdout;
    let (load, mut random) = (Load::start(&net, &[0]), ChaCha8Rng::seed_from_u64(1));
    load.wait_for_progress();
    for _ in 0..30 {
        let _copies = Vec::from_iter((0..random.random_range(1..=2)).map(|_| follow()));
        thread::sleep(Duration::from_millis(random.random_range(10..400)));
    }
    load.finish(&net, &[0]);
    let (_example, count) = (follow(), movements(&net, 0));
    // Each movement is a cent.
    let expected = format!("{count}|{count}|{count}|{}\n", 100_000_000 + count);
    wait_until("the table to be whole", || {
        query("SELECT count(*), max(seq), sum(delta), max(balance_after) FROM movements")
            == expected
    });
}
