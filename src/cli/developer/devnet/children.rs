//! The devnet's validators as child processes: starting them, watching them and stopping them.

use std::{
    fs::{self, File},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::future::{join_all, select_all};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::{Child, ChildStdin, Command},
    time::{Instant, sleep, timeout},
};

use super::folder::{Folder, Node};
use crate::{adversary::Misbehaviour, client::Client};

/// How long a node gets to stop cleanly before it is killed.
const STOP_LIMIT: Duration = Duration::from_secs(20);
/// How long the nodes get to find each other once they all answer. Misbehaving ones may never do.
const READY_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Running<'a> {
    pub node: &'a Node,
    pub misbehaviour: Option<Misbehaviour>,
    pub pid: Option<u32>,
    child: Child,
    /// The node stops when this closes, so it ends even if the devnet is killed.
    _lifeline: Option<ChildStdin>,
}

impl<'a> Running<'a> {
    pub fn start(node: &'a Node, misbehaviour: Option<Misbehaviour>) -> Result<Self> {
        let log = File::options().create(true).append(true).open(node.log());
        let log = log.with_context(|| format!("cannot write {}", node.log().display()))?;
        let mut command =
            Command::new(std::env::current_exe().context("cannot find this program's file")?);
        command
            .args(["run", "--supervised", "--home"])
            .arg(&node.home);
        command.args(misbehaviour.map(|kind| format!("--misbehave={kind}")));
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(log);
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot start {}", node.name))?;
        Ok(Self {
            node,
            misbehaviour,
            pid: child.id(),
            _lifeline: child.stdin.take(),
            child,
        })
    }

    async fn stop(&mut self) {
        // There is no id once the child has been reaped, so this never reaches a stranger.
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process(pid, Signal::TERM);
        }
        if timeout(STOP_LIMIT, self.child.wait()).await.is_err() {
            let _ = self.child.kill().await;
        }
    }
}

pub(super) async fn stop_all(running: &mut [Running<'_>]) {
    join_all(running.iter_mut().map(Running::stop)).await;
}

/// Waits until one of the nodes, of which there must be some, has ended, and takes it off the list.
pub(super) async fn next_exit<'a>(
    running: &mut Vec<Running<'a>>,
) -> Result<(&'a Node, ExitStatus)> {
    let (status, index, _) =
        select_all(running.iter_mut().map(|node| Box::pin(node.child.wait()))).await;
    Ok((
        running.remove(index).node,
        status.context("cannot wait for a node")?,
    ))
}

/// Waits until every open node answers, and says whether the honest ones are then ready.
pub(super) async fn wait_until_up(folder: &Folder, running: &mut [Running<'_>]) -> Result<bool> {
    let (mut clients, mut is_excused) = (Vec::new(), Vec::new());
    for Running {
        node, misbehaviour, ..
    } in running.iter().filter(|running| running.node.is_open())
    {
        is_excused.push(misbehaviour.is_some());
        clients.push(
            Client::builder([node.url()])
                .genesis(folder.genesis.clone())
                .connect()
                .await?,
        );
    }
    let mut deadline = Instant::now() + 6 * READY_LIMIT;
    loop {
        let statuses = join_all(clients.iter().map(Client::status)).await;
        sleep(Duration::from_millis(50)).await;
        for Running { node, child, .. } in running.iter_mut() {
            if let Some(status) = child.try_wait()? {
                let log = fs::read(node.log()).unwrap_or_default();
                let log = String::from_utf8_lossy(&log);
                let cause = log
                    .lines()
                    .last()
                    .unwrap_or_default()
                    .trim_start_matches("error: ");
                let ports = "\nA new devnet can take other ports: quorate devnet --dir DIR --base-port PORT";
                let advice = if cause.contains("in use") && !cause.contains("folder") {
                    ports
                } else {
                    ""
                };
                bail!("{} did not start ({status}): {cause}{advice}", node.name);
            }
        }
        if statuses.iter().all(Result::is_ok) {
            let mut nodes = statuses.iter().flatten().zip(&is_excused);
            if nodes.all(|(status, is_excused)| status.ready || *is_excused) {
                return Ok(true);
            }
            deadline = deadline.min(Instant::now() + READY_LIMIT);
        }
        if Instant::now() >= deadline {
            return Ok(false);
        }
    }
}
