//! Runs the tutorial's commands as a reader would, but for the ports.

use std::{env, fs, path::Path, process::Command};

use crate::harness::{Network, Run};

#[test]
fn five_banks_go_from_nothing_through_a_business_day() {
    let network = Network::empty();
    let blocks = include_str!("../../docs/tutorial.md")
        .split("```sh\n")
        .skip(1);
    let script: String = blocks
        .map(|block| block.split("```").next().unwrap())
        .collect();
    let script = script
        .replace("port=7500", &format!("port={}", network.ports.peer(0)))
        .replace("http://127.0.0.1:7400", &network.url(0))
        .replace("http://127.0.0.1:7401", &network.url(1));
    let binaries = Path::new(env!("CARGO_BIN_EXE_quorate")).parent().unwrap();
    // `timeout` ends the nodes too, if the script waits for ever.
    let printed = Run::of(
        Command::new("timeout")
            .args(["300", "bash", "-ec"])
            .arg(format!(
                "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}"
            ))
            .env(
                "PATH",
                format!("{}:{}", binaries.display(), env::var("PATH").unwrap()),
            )
            .current_dir(network.dir()),
    )
    .ok();

    for words in [
        "It was already paid",
        "840.00 EUR more would release",
        "Lovelace Engines",
    ] {
        assert!(printed.contains(words), "{words}: {printed}");
    }
    let camt = fs::read_to_string(network.path("five-banks/south.xml")).unwrap();
    for words in [
        ">100.00<",
        ">110.00<",
        "Babbage Ltd",
        "The period is closed",
    ] {
        assert!(camt.contains(words), "{words}: {camt}");
    }
}
