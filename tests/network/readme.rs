//! Runs the README's first screen as a reader would, but for the build and the ports.

use std::{fs, os::unix::fs::symlink, process::Command};

use rustix::process::Signal;

use crate::harness::{Network, Process, Run, wait_until};

#[test]
fn the_readme_leads_from_a_clone_to_a_verified_payment() {
    let blocks = include_str!("../../README.md").split("```sh\n").skip(1);
    let blocks: Vec<_> = blocks
        .map(|block| block.split("```").next().unwrap())
        .collect();
    let [start, pay] = blocks[..] else {
        panic!("the README has a block that this test does not run")
    };

    let (network, binary) = (Network::empty(), env!("CARGO_BIN_EXE_quorate"));
    fs::create_dir_all(network.path("target/release")).unwrap();
    symlink(binary, network.path("target/release/quorate")).unwrap();
    symlink(
        concat!(env!("CARGO_MANIFEST_DIR"), "/scripts"),
        network.path("scripts"),
    )
    .unwrap();
    let shell = |script: &str| {
        let mut shell = Command::new("bash");
        shell.args(["-ec", script]).current_dir(network.dir());
        shell
            .env("QUORATE", binary)
            .env("QUORATE_RPC", network.url(0));
        shell
    };
    let start = format!(
        "exec {} --base-port {}",
        start.split('#').next().unwrap(),
        network.ports.base
    );
    let mut devnet = Process::spawn(&mut shell(&start), network.path("devnet.log"));
    wait_until("the devnet's announcement", || {
        devnet.log().contains("Ctrl-C")
    });

    assert!(Run::of(&mut shell(pay)).ok().contains("1000012.50"));
    devnet.signal(Signal::INT);
    assert_eq!(devnet.wait().code(), Some(0));
}
