//! From nothing to a running network, by `devnet` and by the members' own commands.

use std::{collections::BTreeSet, fs, os::unix::fs::PermissionsExt, process::Command};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{Network, Process, Run, wait_for, wait_until};

#[test]
fn members_found_a_network_without_sharing_a_key() {
    let mut network = Network::empty();
    fs::create_dir(network.path("accounts")).unwrap();
    for account in ["alice", "bob", "admin0", "admin1", "admin2", "admin3"] {
        network.cli(&format!("key new accounts/{account}.key")).ok();
    }
    let init = |index: usize| {
        let (admin, port) = (
            network.address(&format!("admin{index}")),
            network.ports.peer(index),
        );
        network.cli(&format!(
            "init --home node{index} --name node{index} --admin {admin} --address /ip4/127.0.0.1/tcp/{port}"
        ))
    };
    (0..4).for_each(|index| drop(init(index).ok()));
    let key = fs::read(network.path("node0/node.key")).unwrap();
    init(0).fails(1, "never overwritten");
    assert_eq!(fs::read(network.path("node0/node.key")).unwrap(), key);
    assert_eq!(
        network
            .path("node0/node.key")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    network
        .cli("run --home node0")
        .fails(1, "copy the network's genesis file");

    let (alice, bob) = (network.address("alice"), network.address("bob"));
    let new = format!(
        "genesis new genesis.json --name banks --asset USD:2:{alice} --fund {alice}:USD:5.00 --fund {bob}:USD:0 \
         --member node0/member.json node1/member.json node2/member.json node3/member.json"
    );
    network
        .cli(&format!("{new} node0/member.json"))
        .fails(1, "node0 is a duplicate");
    let draft = network.cli(&format!("{new} --json")).json();
    network.cli(&new).fails(1, "never overwritten");
    for index in 0..4 {
        network
            .cli(&format!("genesis sign genesis.json --home node{index}"))
            .ok();
    }
    let checked = network.cli("genesis check genesis.json --json").json();
    assert_eq!(checked["chain_id"], draft["chain_id"]);
    assert_eq!([&checked["quorum"], &checked["faults_tolerated"]], [3, 1]);
    assert_eq!(checked["unsigned"], json!([]));
    let richer = fs::read_to_string(network.path("genesis.json"))
        .unwrap()
        .replace("5.00", "6.00");
    fs::write(network.path("richer.json"), richer).unwrap();
    network
        .cli("genesis check richer.json")
        .fails(1, "signed other content");

    network
        .cli("run --home node0 --misbehave silent")
        .fails(1, "\"testing\": true");
    network.start_all();
    network.pay(2);
    assert_eq!(
        json!(network.wait_same_head(&[0, 1, 2, 3]).chain_id),
        checked["chain_id"]
    );
    network
        .cli(&new.replace("genesis.json --name banks", "other.json --name other"))
        .ok();
    network
        .cli("genesis sign other.json --home node0")
        .fails(1, "has already run on chain");
}

#[test]
fn the_example_genesis_has_five_members_and_its_chain_id() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/genesis/five-banks.json");
    let checked = Run::of(
        Network::empty()
            .command()
            .args(["genesis", "check", "--json", example]),
    )
    .json();
    assert_eq!([&checked["quorum"], &checked["faults_tolerated"]], [4, 1]);
    assert_eq!(checked["unsigned"], json!([]));
    assert!(
        include_str!("../../genesis/README.md").contains(checked["chain_id"].as_str().unwrap())
    );
}

/// Starts `devnet`, and waits for what it announces.
fn devnet(network: &Network, log: &str) -> (Process, Value) {
    let base = network.ports.base.to_string();
    let mut command = network.command();
    command.args([
        "devnet",
        "--json",
        "--dir",
        "my devnet",
        "--base-port",
        &base,
    ]);
    let mut process = Process::spawn(&mut command, network.path(log));
    let announced = wait_for("the devnet's announcement", || {
        let log = process.log();
        assert_eq!(process.exited(), None, "{log}");
        serde_json::from_str(&log[log.find('{')?..]).ok()
    });
    (process, announced)
}

#[test]
fn a_devnet_outlives_a_node_stops_cleanly_and_continues_its_chain() {
    let network = Network::empty();
    let is_silent = || (0..4).all(|index| network.get(index, "/health").is_err());
    let (mut process, announced) = devnet(&network, "first.log");
    let paste =
        || Run::of(Command::new("sh").args(["-c", announced["transfer"].as_str().unwrap()])).ok();
    paste();
    Run::of(network.command().args(["devnet", "--dir", "my devnet"])).fails(1, "already running");
    let base = network.ports.base;
    network
        .cli(&format!("devnet --dir second --base-port {base}"))
        .fails(1, "in use");

    let pid = Pid::from_raw(announced["nodes"][2]["pid"].as_i64().unwrap() as i32).unwrap();
    kill_process(pid, Signal::KILL).unwrap();
    wait_until("the devnet to notice", || {
        process.log().contains("node2 has stopped")
    });
    paste();
    let height = network.status(0).height;
    process.signal(Signal::INT);
    assert_eq!(process.wait().code(), Some(0));
    assert!(is_silent());

    let seven = ["devnet", "--dir", "my devnet", "--validators", "7"];
    Run::of(network.command().args(seven)).fails(1, "a devnet of 4 validators");
    // A node that the devnet cannot question does not hold up its start.
    fs::write(
        network.path("my devnet/node3/rpc.token"),
        "sixteen-characters",
    )
    .unwrap();
    let config = network.path("my devnet/node3/config.toml");
    fs::write(
        &config,
        fs::read_to_string(&config)
            .unwrap()
            .replace("#token_file", "token_file"),
    )
    .unwrap();
    let (process, again) = devnet(&network, "second.log");
    assert!(
        !process.log().contains("Not every node is ready"),
        "{}",
        process.log()
    );
    assert_eq!(again["chain_id"], announced["chain_id"]);
    assert!(network.wait_same_head(&[0, 1, 2]).height >= height);
    drop(process);
    wait_until("the nodes of a killed devnet to end", is_silent);
}

#[test]
fn every_step_of_the_demo_holds() {
    let network = Network::empty();
    let mut demo = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/demo"));
    demo.env("QUORATE", env!("CARGO_BIN_EXE_quorate"))
        .env("PAUSE", "0");
    let story = Run::of(demo.env("BASE_PORT", network.ports.base.to_string())).ok();
    assert!(story.contains("checked: the forgery is refused"), "{story}");
}

#[test]
fn the_alert_rules_and_the_manual_name_the_metrics_that_a_node_serves() {
    fn names(text: &str) -> BTreeSet<&str> {
        let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        words.filter(|word| word.starts_with("quorate_")).collect()
    }
    let network = Network::launch(2);
    let (bob, key) = (network.address("bob"), "accounts/alice.key");
    let overdraw = format!("transfer --key {key} --to {bob} --amount 999999999 --asset USD");
    assert_ne!(network.cli(&overdraw).code, Some(0));
    let text = wait_for("a link's metrics, and the failure", || {
        Some(network.get(0, "/metrics").unwrap().1)
            .filter(|text| text.contains("round_trip_seconds{") && text.contains("failures_total{"))
    });
    // Some have no sample yet: a link has no rate until it has been full, and this node has no TLS.
    let mut samples: String = text
        .split_inclusive('\n')
        .filter(|line| !line.starts_with('#'))
        .collect();
    assert!(text.contains("# TYPE quorate_link_bytes_per_second "));
    samples += " quorate_link_bytes_per_second";
    samples += " quorate_tls_certificate_expiry_timestamp_seconds";
    let served = names(&samples);
    for file in [
        include_str!("../../deploy/alerts.yaml"),
        include_str!("../../deploy/dashboard.json"),
    ] {
        let used = names(file);
        assert!(
            !used.is_empty() && used.is_subset(&served),
            "{used:?} against {served:?}"
        );
    }
    assert_eq!(names(include_str!("../../docs/operations.md")), served);
}

#[test]
fn a_founder_signs_only_a_file_that_leaves_it_its_own_admin() {
    let network = Network::empty();
    let new_key = |name: &str| {
        network
            .cli(&format!("key new {name}.key"))
            .ok()
            .trim()
            .to_owned()
    };
    let [north, south, mallory] = ["north", "south", "mallory"].map(new_key);
    for (name, admin) in [("north", &north), ("south", &south)] {
        let address = "--address /ip4/127.0.0.1/tcp/7500";
        network
            .cli(&format!(
                "init --home {name} --name {name} --admin {admin} {address}"
            ))
            .ok();
    }
    network
        .cli(&format!(
            "genesis new genesis.json --name banks --member north/member.json south/member.json \
             --asset USD:2:{south} --fund {mallory}:USD:73.5"
        ))
        .ok();
    let shown = network.cli("genesis check genesis.json").ok();
    for (subject, fact) in [("north", north.as_str()), (&mallory, "73.50 USD")] {
        let says = |line: &str| line.starts_with(subject) && line.ends_with(fact);
        assert!(shown.lines().any(says), "{shown}");
    }

    let draft = fs::read_to_string(network.path("genesis.json")).unwrap();
    let sign = |text: &str, options: &str| {
        fs::write(network.path("edited.json"), text).unwrap();
        network.cli(&format!("genesis sign edited.json --home north {options}"))
    };
    let replaced = draft.replace(&north, &mallory);
    sign(&replaced, "").fails(
        1,
        &format!("the admin {mallory}, and north/member.json says {north}"),
    );
    sign(&draft.replace("\"north\"", "\"west\""), "").fails(1, "the name west");
    let mut rekeyed: Value = serde_json::from_str(&draft).unwrap();
    let account = json!({ "address": north, "keys": [north, mallory], "threshold": 1 });
    rekeyed["accounts"].as_array_mut().unwrap().push(account);
    sign(&rekeyed.to_string(), "").fails(1, "others could vote for you");
    assert!(!network.path("north/genesis.json").exists());
    assert!(
        sign(&rekeyed.to_string(), "--allow-admin-keys")
            .ok()
            .contains("answers to any 1 of")
    );

    let check = || network.cli("genesis check genesis.json --all-signed");
    check().fails(1, "not signed by north and south");
    std::thread::scope(|scope| {
        for home in ["north", "south"] {
            let network = &network;
            scope.spawn(move || {
                network
                    .cli(&format!("genesis sign genesis.json --home {home}"))
                    .ok()
            });
        }
    });
    check().ok();

    // Without its card, the home's earlier draft says who the admin is.
    fs::remove_file(network.path("north/member.json")).unwrap();
    sign(&replaced, "").fails(1, "north/genesis.json says");
}
