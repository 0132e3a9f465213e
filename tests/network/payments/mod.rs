//! What a paying user does, through the command line and the client, against real nodes.

mod bank_day;
mod bundles;
mod cancelling;
mod connecting;
mod customers;
mod doubt;
mod files;
mod forgery;
mod freshness;
mod governance;
mod gridlock;
mod library;
mod messages;
mod operations;
mod proofs;
mod proxy;
mod queues;
mod random;
mod releases;
mod repeats;
mod texts;
mod watching;

use std::fs;

use serde_json::Value;

use crate::harness::{Network, Process, Run};

const ACCOUNTS: [&str; 5] = ["alice", "bob", "carol", "treasury", "dave"];

/// Writes `@alice` as her address, and `+alice` as the option that signs with her key.
fn expand(network: &Network, text: &str) -> String {
    let known = ACCOUNTS
        .into_iter()
        .filter(|who| network.path(&format!("accounts/{who}.key")).exists());
    known.fold(text.into(), |text: String, who| {
        text.replace(&format!("@{who}"), &network.address(who).to_string())
            .replace(&format!("+{who}"), &format!("--key accounts/{who}.key"))
    })
}

#[track_caller]
fn run(network: &Network, words: &str) -> Run {
    network.cli(&expand(network, words))
}

/// Starts a command, with both outputs in `log`.
fn start(network: &Network, words: &str, log: &str) -> Process {
    let words = expand(network, words);
    let mut command = network.command();
    Process::spawn(command.args(words.split_whitespace()), network.path(log))
}

/// What `account show` says that an account can spend.
#[track_caller]
fn balance(network: &Network, who: &str, asset: &str) -> String {
    let account = run(network, &format!("account show @{who} --json")).json();
    account["amounts"][asset].as_str().unwrap_or("none").into()
}

#[track_caller]
fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[track_caller]
fn read(network: &Network, file: &str) -> String {
    fs::read_to_string(network.path(file)).unwrap()
}

fn write(network: &Network, file: &str, text: &str) {
    fs::write(network.path(file), expand(network, text)).unwrap();
}

#[track_caller]
fn assert_says(text: &str, phrase: &str) {
    assert!(text.contains(phrase), "expected {phrase:?} in:\n{text}");
}
