//! A devnet's folder whose nodes a test starts, stops and questions one by one.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read, Write},
    net::{Ipv4Addr, TcpStream},
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
};

use quorate::{
    api::{Entry, Standing, Status},
    chain::Genesis,
    client::Client,
    crypto::SecretKey,
    ledger::{Address, Operation, Transaction, Units},
};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{DEADLINE, Ports, Process, Run, block_on, quorate, wait_for, wait_until};

/// Node i lives in `node{i}`. If the test fails, the end of each node's log is shown.
pub struct Network {
    // Dropped in this order: processes, then their ports and files.
    running: BTreeMap<usize, Process>,
    pub ports: Ports,
    dir: TempDir,
}

impl Network {
    /// Ports and an empty folder, for a test that makes its own homes.
    pub fn empty() -> Self {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Self {
            running: BTreeMap::new(),
            ports: Ports::claim(),
            dir,
        }
    }

    /// A devnet's folder, with nothing running.
    pub fn create(validators: usize) -> Self {
        Self::create_under("pbft", validators)
    }

    pub fn create_under(protocol: &str, validators: usize) -> Self {
        Self::create_with(&format!("--consensus {protocol}"), validators)
    }

    /// `options` go to `quorate devnet`.
    pub fn create_with(options: &str, validators: usize) -> Self {
        let network = Self::empty();
        let base = network.ports.base;
        network
            .cli(&format!(
                "devnet --init-only --dir . {options} --validators {validators} --base-port {base}"
            ))
            .ok();
        network
    }

    pub fn launch_version_2(validators: usize) -> Self {
        let mut network = Self::create_with("--protocol-version 2", validators);
        network.start_all();
        network
    }

    pub fn launch(validators: usize) -> Self {
        let mut network = Self::create(validators);
        network.start_all();
        network
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir().join(relative)
    }

    pub fn url(&self, index: usize) -> String {
        format!("http://127.0.0.1:{}", self.ports.rpc(index))
    }

    pub fn genesis(&self) -> Genesis {
        Genesis::parse(&fs::read_to_string(self.path("genesis.json")).unwrap()).unwrap()
    }

    /// Changes every copy of the genesis file, before any node has run.
    pub fn edit_genesis(&self, edit: impl FnOnce(&mut Value)) {
        let mut genesis =
            serde_json::from_slice(&fs::read(self.path("genesis.json")).unwrap()).unwrap();
        edit(&mut genesis);
        let homes =
            (0..self.genesis().validators().validators.len()).map(|index| format!("node{index}/"));
        for home in homes.chain([String::new()]) {
            fs::write(
                self.path(&format!("{home}genesis.json")),
                genesis.to_string(),
            )
            .unwrap();
        }
    }

    /// Replaces text in a node's config.toml, such as `#public = false`.
    pub fn edit_config(&self, index: usize, old: &str, new: &str) {
        let path = self.path(&format!("node{index}/config.toml"));
        let text = fs::read_to_string(&path).unwrap();
        assert!(text.contains(old), "config.toml has no {old:?}");
        fs::write(path, text.replace(old, new)).unwrap();
    }

    /// The key in `accounts/{account}.key`.
    pub fn key(&self, account: &str) -> SecretKey {
        SecretKey::from_pem(
            &fs::read_to_string(self.path(&format!("accounts/{account}.key"))).unwrap(),
        )
        .unwrap()
    }

    pub fn address(&self, account: &str) -> Address {
        self.key(account).public().into()
    }

    /// The binary, in this folder, with `QUORATE_RPC` naming the first running node and with
    /// `QUORATE_GENESIS`.
    pub fn command(&self) -> Command {
        let mut command = quorate(self.dir());
        command.env(
            "QUORATE_RPC",
            self.url(self.running.keys().next().copied().unwrap_or(0)),
        );
        command.env("QUORATE_GENESIS", self.path("genesis.json"));
        command
    }

    /// Runs [`Self::command`] with these words, which are split at spaces.
    #[track_caller]
    pub fn cli(&self, words: &str) -> Run {
        Run::of(self.command().args(words.split_whitespace()))
    }

    /// Starts a node's process with any command, and waits for nothing.
    pub fn spawn(&mut self, index: usize, command: &mut Command) {
        let process = Process::spawn(command, self.path(&format!("node{index}.log")));
        assert!(
            self.running.insert(index, process).is_none(),
            "node{index} was running"
        );
    }

    fn spawn_node(&mut self, index: usize, options: &str) {
        let words = format!("run --supervised --home node{index} {options}");
        self.spawn(index, quorate(self.dir()).args(words.split_whitespace()));
    }

    /// Waits until the node takes connections.
    #[track_caller]
    pub fn wait_up(&mut self, index: usize) {
        wait_until(&format!("node{index} to answer"), || {
            assert_eq!(self.process(index).exited(), None, "node{index} ended");
            self.get(index, "/health").is_ok()
        });
    }

    /// Starts a node with options such as `--restored`, and waits until it answers.
    #[track_caller]
    pub fn start_with(&mut self, index: usize, options: &str) {
        self.spawn_node(index, options);
        self.wait_up(index);
    }

    #[track_caller]
    pub fn start(&mut self, index: usize) {
        self.start_with(index, "");
    }

    /// Starts the founders that are not running, and waits until those are ready.
    #[track_caller]
    pub fn start_all(&mut self) {
        let founders = 0..self.genesis().validators().validators.len();
        let stopped: Vec<_> = founders
            .filter(|index| !self.running.contains_key(index))
            .collect();
        stopped.iter().for_each(|&index| self.spawn_node(index, ""));
        stopped.iter().for_each(|&index| self.wait_up(index));
        stopped.iter().for_each(|&index| self.wait_ready(index));
    }

    pub fn running(&self) -> Vec<usize> {
        self.running.keys().copied().collect()
    }

    pub fn process(&mut self, index: usize) -> &mut Process {
        self.running
            .get_mut(&index)
            .expect("the node is not running")
    }

    #[track_caller]
    pub fn wait_exit(&mut self, index: usize) -> ExitStatus {
        let status = self.process(index).wait();
        self.running.remove(&index);
        status
    }

    /// SIGKILL.
    #[track_caller]
    pub fn kill(&mut self, index: usize) {
        self.process(index).signal(Signal::KILL);
        self.wait_exit(index);
    }

    /// SIGTERM, which must end the node with success.
    #[track_caller]
    pub fn stop(&mut self, index: usize) {
        self.process(index).signal(Signal::TERM);
        assert_eq!(
            self.wait_exit(index).code(),
            Some(0),
            "node{index} did not stop cleanly"
        );
    }

    /// All that the node has logged, in every run.
    pub fn log(&self, index: usize) -> String {
        String::from_utf8_lossy(
            &fs::read(self.path(&format!("node{index}.log"))).unwrap_or_default(),
        )
        .into()
    }

    /// HTTP/1.0, so that the body simply ends with the connection.
    fn http(&self, index: usize, request: &str, body: &str) -> io::Result<(u16, String)> {
        let port = self.ports.rpc(index);
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_read_timeout(Some(DEADLINE))?;
        let headers = format!("Host: 127.0.0.1:{port}\r\nContent-Type: application/json");
        let request = format!(
            "{request} HTTP/1.0\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes())?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply)?;
        let parsed = reply
            .split_once("\r\n\r\n")
            .and_then(|(head, body)| Some((head.get(9..12)?.parse().ok()?, body)));
        parsed
            .map(|(status, body)| (status, body.into()))
            .ok_or(io::Error::other("not an HTTP reply"))
    }

    /// The status code and the body.
    pub fn get(&self, index: usize, path: &str) -> io::Result<(u16, String)> {
        self.http(index, &format!("GET {path}"), "")
    }

    /// One JSON-RPC call: its result, or its error object. A failed connection is a string.
    pub fn try_rpc(&self, index: usize, method: &str, params: Value) -> Result<Value, Value> {
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let (_, body) = self
            .http(index, "POST /", &call.to_string())
            .map_err(|error| error.to_string())?;
        let mut reply: Value = serde_json::from_str(&body).map_err(|_| body)?;
        if reply["result"].is_null() {
            Err(reply["error"].take())
        } else {
            Ok(reply["result"].take())
        }
    }

    #[track_caller]
    pub fn rpc(&self, index: usize, method: &str, params: Value) -> Value {
        match self.try_rpc(index, method, params) {
            Ok(result) => result,
            Err(error) => panic!("node{index} answered {method} with {error}"),
        }
    }

    #[track_caller]
    pub fn status(&self, index: usize) -> Status {
        serde_json::from_value(self.rpc(index, "status", json!({}))).unwrap()
    }

    #[track_caller]
    pub fn wait_status(&self, index: usize, what: &str, holds: impl Fn(&Status) -> bool) -> Status {
        wait_for(&format!("node{index} {what}"), || {
            Some(self.status(index)).filter(&holds)
        })
    }

    #[track_caller]
    pub fn wait_ready(&self, index: usize) {
        self.wait_status(index, "to be ready", |status| status.ready);
    }

    /// Waits until these nodes have the same last block and nothing pending. Gives the first one's
    /// status.
    #[track_caller]
    pub fn wait_same_head(&self, nodes: &[usize]) -> Status {
        wait_for("one head", || {
            let mut all: Vec<_> = nodes.iter().map(|&index| self.status(index)).collect();
            let is_same = all
                .iter()
                .all(|status| status.block_hash == all[0].block_hash && status.pending == 0);
            is_same.then(|| all.swap_remove(0))
        })
    }

    /// The index of the primary, as the first running node sees it.
    #[track_caller]
    pub fn primary(&self) -> usize {
        self.status(self.running()[0])
            .primary
            .as_str()
            .trim_start_matches("node")
            .parse()
            .unwrap()
    }

    /// Under Raft or Paxos: waits until the running validators agree on one of them, and gives its
    /// index.
    #[track_caller]
    pub fn leader(&self) -> usize {
        wait_for("a leader", || {
            let statuses = self
                .running()
                .into_iter()
                .map(|index| (index, self.status(index)));
            let voters: Vec<_> = statuses.filter(|(_, status)| status.voting).collect();
            let (index, leader) = voters
                .iter()
                .find(|(_, status)| status.primary.as_str() == status.name)?;
            let follows =
                |status: &Status| status.primary == leader.primary && !status.changing_primary;
            voters
                .iter()
                .all(|(_, status)| follows(status))
                .then_some(*index)
        })
    }

    /// A client of these nodes that verifies their answers.
    pub fn client(&self, nodes: &[usize]) -> Client {
        let builder = Client::builder(nodes.iter().map(|&index| self.url(index)));
        block_on(builder.genesis(self.genesis()).timeout(DEADLINE).connect()).unwrap()
    }

    /// A signed transfer of one cent of USD from alice to bob, with a nonce of its own.
    pub fn transfer(&self) -> Transaction {
        let (client, from, to) = (
            self.client(&[0]),
            self.address("alice"),
            self.address("bob"),
        );
        let (asset, reference) = ("USD".parse().unwrap(), String::new());
        let operation = Operation::Transfer {
            from,
            to,
            asset,
            units: Units(1),
            reference,
        };
        let body = client.body(from, client.next_nonce(), vec![operation]);
        body.sign(&client.chain_id(), [&self.key("alice")]).unwrap()
    }

    /// Sends a new [`Self::transfer`] through one node, and demands that it commits.
    #[track_caller]
    pub fn pay(&self, index: usize) -> Entry {
        let entry = block_on(self.client(&[index]).send(&self.transfer()));
        assert_eq!(entry.status, Standing::Committed, "{entry:?}");
        entry
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for (index, log) in (0..19)
            .map(|index| (index, self.log(index)))
            .filter(|(_, log)| !log.is_empty())
        {
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "---- node{index} ----\n{}",
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}
