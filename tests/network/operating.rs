//! What a node meets on a real machine: limits, signals, volumes, owners, names and monitoring.

use std::{
    env, fs,
    io::Write,
    net::{Ipv4Addr, TcpStream},
    os::unix::fs::{MetadataExt, chown},
    path::PathBuf,
    process::{Command, Stdio},
};

use rustix::process::{Signal, geteuid};

use crate::{
    agreement::fingerprint,
    harness::{Network, Run, wait_for, wait_until},
};

fn start_limited(network: &mut Network, index: usize, limit: &str) {
    let script = format!(r#"ulimit {limit}; exec "$0" run --supervised --home node{index}"#);
    let mut limited = Command::new("bash");
    limited
        .args(["-c", &script, env!("CARGO_BIN_EXE_quorate")])
        .current_dir(network.dir());
    network.spawn(index, &mut limited);
    network.wait_up(index);
}

fn idle_connections(port: u16, count: usize) -> Vec<TcpStream> {
    let connect = |_| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    (0..count).map(connect).collect()
}

#[test]
fn idle_connections_cannot_take_the_files_that_storage_needs() {
    let mut network = Network::create(2);
    start_limited(&mut network, 0, "-S -n 128");
    start_limited(&mut network, 1, "-n 256");
    (0..2).for_each(|index| network.wait_ready(index));
    let cut_down = "open files leaves room for 32 RPC connections";
    assert!(network.log(1).contains(cut_down) && !network.log(0).contains("open files"));

    // The soft limit has risen.
    let idle = idle_connections(network.ports.rpc(0), 200);
    network.pay(0);
    drop(idle);

    let mut idle = idle_connections(network.ports.rpc(1), 64);
    assert_eq!(network.get(1, "/health").unwrap().0, 200);
    idle.extend(idle_connections(network.ports.rpc(1), 236));
    idle.extend(idle_connections(network.ports.peer(1), 200));
    // Both must vote, and a clean stop writes a new table.
    network.pay(0);
    network.stop(1);
    assert!(!network.log(1).contains("Too many open files"));
}

/// Where `scripts/test` puts it, or else the one on the path.
fn promtool() -> Command {
    let home_cache = || env::home_dir().unwrap_or_default().join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").map_or_else(home_cache, PathBuf::from);
    let cached = cache.join("quorate/promtool");
    Command::new(if cached.exists() {
        cached
    } else {
        "promtool".into()
    })
}

#[test]
fn promtool_finds_no_fault_in_the_metrics_or_the_alert_rules() {
    let network = Network::launch(2);
    network.pay(0);
    let metrics = wait_for("a link's metrics", || {
        let (_, text) = network.get(0, "/metrics").unwrap();
        text.contains("round_trip_seconds{").then_some(text)
    });
    assert!(metrics.contains("\nquorate_blocks_total 1\n"), "{metrics}");
    let mut check = promtool()
        .args(["check", "metrics"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("promtool is missing; scripts/test fetches it");
    let input = check.stdin.take();
    input.unwrap().write_all(metrics.as_bytes()).unwrap();
    let output = check.wait_with_output().unwrap();
    let faults = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{faults}");
    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/alerts.yaml");
    Run::of(promtool().args(["check", "rules", rules])).ok();
}

#[test]
fn a_node_outlives_sighup_and_says_that_nothing_was_reloaded() {
    let mut network = Network::launch(1);
    network.process(0).signal(Signal::HUP);
    wait_until("the log to mention it", || {
        network.log(0).contains("SIGHUP is ignored")
    });
    network.pay(0);
    network.stop(0);
}

#[test]
fn new_volumes_take_a_backup_and_a_restore_and_root_leaves_the_files_to_their_owner() {
    let mut network = Network::launch(1);
    network.pay(0);
    network.stop(0);
    for volume in ["saved", "new", "new/data"] {
        fs::create_dir_all(network.path(&format!("{volume}/lost+found"))).unwrap();
    }
    network.cli("backup --home node0 --to saved").ok();
    fs::copy(network.path("node0/node.key"), network.path("new/node.key")).unwrap();
    // Only root can give a file away. For anybody else, the files must simply stay theirs.
    let owner = match geteuid().as_raw() {
        0 => 10_001,
        user => user,
    };
    chown(network.path("new/node.key"), Some(owner), None).unwrap();
    network.cli("restore --home new --from saved").ok();
    let mut paths = fingerprint(&network.path("new"));
    paths.retain(|path, _| !path.ends_with("lost+found"));
    assert!(paths.len() > 10);
    for path in paths.keys() {
        assert_eq!(fs::metadata(path).unwrap().uid(), owner, "{path}");
    }
    assert_eq!(network.cli("audit --home new --json").json()["height"], 1);
}

#[test]
fn a_home_that_was_copied_into_a_folder_in_place_of_onto_it_is_pointed_out() {
    let network = Network::create(1);
    fs::create_dir(network.path("service")).unwrap();
    fs::rename(network.path("node0"), network.path("service/north")).unwrap();
    network
        .cli("run --home service")
        .fails(1, "not a node's home, but service/north is one");
}

#[test]
fn a_node_whose_name_has_only_ipv6_records_says_where_to_listen() {
    let mut network = Network::create(1);
    let port = network.ports.peer(0);
    // The resolver gives a literal back as its only record.
    network.edit_genesis(|genesis| {
        genesis["validators"][0]["address"] = format!("/dns/::1/tcp/{port}").into();
        genesis.as_object_mut().unwrap().remove("signatures");
    });
    network.start(0);
    let cure = format!("set listen = \"/ip6/::/tcp/{port}\"");
    wait_until("the warning", || network.log(0).contains(&cure));
}

#[test]
fn status_with_a_least_height_passes_over_a_node_that_is_cut_off_below_it() {
    let mut network = Network::launch(4);
    network.stop(3);
    network.pay(0);
    (0..3).for_each(|index| network.stop(index));
    // It dials nobody, and nobody finds it.
    for index in 0..3 {
        let key = network.genesis().validators().validators[index].key;
        let (path, port) = (network.path("node3/config.toml"), network.ports.peer(10));
        let peer = format!("[[peers]]\nkey = \"{key}\"\naddress = \"/ip4/127.0.0.1/tcp/{port}\"\n");
        fs::write(&path, fs::read_to_string(&path).unwrap() + &peer).unwrap();
    }
    let [old, new] = [3, 11].map(|index| format!("/tcp/{}\"", network.ports.peer(index)));
    network.edit_config(3, &old, &new);
    [0, 3].into_iter().for_each(|index| network.start(index));

    let (lagging, sound) = (network.url(3), network.url(0));
    let status = |urls: &str, more| network.cli(&format!("status --json --rpc {urls} {more}"));
    assert_eq!(status(&lagging, "").json()["height"], 0);
    status(&lagging, "--min-height 1").fails(1, "is behind");
    let run = status(&format!("{lagging},{sound}"), "--min-height 1");
    assert!(run.stderr.contains("node3"), "{run:?}");
    assert_eq!(run.json()["name"], "node0");
}
