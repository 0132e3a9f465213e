//! `quorate devnet`: a whole test network on this machine.

mod children;
mod folder;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    adversary::Misbehaviour,
    chain::Protocol,
    cli::operator::genesis::known_version,
    cli::{
        common::{Exit, Output, block_on, output::table},
        operator::init::PORT_GAP,
    },
    ledger::MAX_VALIDATORS,
    node::home,
};
use children::Running;
use folder::{ASSETS, FUNDED, FUNDS, Folder, key_file};

const BASE_PORT: u16 = 7400;
const HIGHEST_BASE_PORT: u16 = u16::MAX - PORT_GAP - MAX_VALIDATORS as u16;

/// Run a test network on this machine until Ctrl-C; the next start continues its chain
#[derive(clap::Args)]
#[command(after_help = format!("{}

Examples:
  quorate devnet
  quorate devnet --validators 7 --dir seven --base-port 8400
  quorate devnet --consensus raft --dir raft
  quorate devnet --misbehave 0:equivocate", misbehaviours()))]
pub(crate) struct Args {
    /// The protocol of a new devnet: pbft, raft or paxos [default: pbft]
    #[arg(long, value_name = "PROTOCOL")]
    consensus: Option<Protocol>,
    /// The version of a new devnet; queues, servicers, names and sealed texts need 2 [default: 1]
    #[arg(long, value_name = "N", value_parser = known_version(), overrides_with = "protocol_version")]
    protocol_version: Option<u32>,
    /// How many validators a new devnet has [default: 4 under pbft, and otherwise 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_VALIDATORS as i64))]
    validators: Option<u16>,
    /// The devnet's folder, which is created if it is missing
    #[arg(long, default_value = "devnet")]
    dir: PathBuf,
    /// Node i of a new devnet serves RPC on this port + i, and its peers 100 above that [default:
    /// 7400]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..=HIGHEST_BASE_PORT as i64))]
    base_port: Option<u16>,
    /// Create the folder, and start nothing
    #[arg(long, conflicts_with = "misbehave")]
    init_only: bool,
    /// Make a validator misbehave, such as 0:equivocate; repeatable
    #[arg(long, value_name = "INDEX:KIND", value_parser = parse_misbehaviour)]
    misbehave: Vec<(usize, Misbehaviour)>,
}

fn misbehaviours() -> String {
    let lines = Misbehaviour::ALL
        .iter()
        .map(|kind| format!("\n  {kind:17}{}", kind.summary()));
    format!(
        "Misbehaviours (the censor's victim is alice):{}",
        lines.collect::<String>()
    )
}

fn parse_misbehaviour(text: &str) -> Result<(usize, Misbehaviour), String> {
    let parts = text
        .split_once(':')
        .and_then(|(index, kind)| Some((index.parse().ok()?, kind)));
    let (index, kind) = parts.ok_or("expected a node's number and a kind, such as 0:equivocate")?;
    Ok((
        index,
        kind.parse::<Misbehaviour>()
            .map_err(|error| error.to_string())?,
    ))
}

impl Args {
    /// Each node's misbehaviour.
    fn roles(&self, protocol: Protocol, validators: usize) -> Result<Vec<Option<Misbehaviour>>> {
        let mut roles = vec![None; validators];
        for &(index, kind) in &self.misbehave {
            kind.check_for(protocol).map_err(Exit::usage)?;
            let last = validators - 1;
            let role = roles.get_mut(index);
            let role = role.ok_or(Exit::usage(format_args!(
                "--misbehave: the nodes are 0 to {last}, not {index}"
            )))?;
            if role.replace(kind).is_some() {
                return Err(Exit::usage(format_args!(
                    "--misbehave: node {index} is named twice"
                )));
            }
        }
        Ok(roles)
    }

    /// An option that an existing devnet contradicts is refused, not ignored.
    fn check_against(&self, folder: &Folder) -> Result<()> {
        let (count, port) = (folder.nodes.len(), folder.nodes[0].rpc.listen.port());
        let protocol = folder.genesis.protocol();
        ensure!(
            self.consensus.is_none_or(|asked| asked == protocol)
                && self
                    .validators
                    .is_none_or(|asked| usize::from(asked) == count)
                && self.base_port.is_none_or(|asked| asked == port),
            "{} already holds a devnet of {count} validators on base port {port}, under {protocol}; to have \
             another, choose another --dir or delete that folder",
            self.dir.display()
        );
        Ok(())
    }
}

/// A path as one word for a shell.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
    {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// How to call this program from any folder.
fn program() -> String {
    let called = PathBuf::from(std::env::args_os().next().unwrap_or("quorate".into()));
    let is_on_path = called.components().count() == 1;
    quoted(&if is_on_path {
        called
    } else {
        std::env::current_exe().unwrap_or(called)
    })
}

fn announce(folder: &Folder, running: &[Running], out: &Output) -> Result<()> {
    let (dir, genesis) = (&folder.dir, folder.dir.join(home::GENESIS));
    let process = |index: usize| {
        running
            .get(index)
            .map_or((None, None), |node| (node.pid, node.misbehaviour))
    };
    let (mut node_rows, mut nodes) = (Vec::new(), Vec::new());
    for (index, node) in folder.nodes.iter().enumerate() {
        let (pid, misbehaviour) = process(index);
        let misbehaviour = misbehaviour.map(|kind| kind.to_string());
        let note = misbehaviour
            .as_ref()
            .map(|kind| format!("misbehaves: {kind}"))
            .unwrap_or_default();
        node_rows.push([
            node.name.clone(),
            node.url(),
            pid.map_or("-".into(), |pid| pid.to_string()),
            note,
        ]);
        let home = node.home.to_string_lossy();
        nodes.push(json!({ "name": node.name, "url": node.url(), "home": home, "pid": pid, "misbehave": misbehaviour }));
    }
    let (mut account_rows, mut accounts) = (Vec::new(), Vec::new());
    for name in FUNDED {
        let address = folder.address(name)?;
        account_rows.push([name.to_owned(), address.to_string()]);
        accounts
            .push(json!({ "name": name, "address": address, "key": key_file(dir, name).to_string_lossy() }));
    }

    let honest = (0..folder.nodes.len())
        .find(|&index| process(index).1.is_none())
        .unwrap_or(0);
    let transfer = format!(
        "{} transfer --rpc {} --genesis {} --key {} --to {} --amount 12.50 --asset USD",
        program(),
        folder.nodes[honest].url(),
        quoted(&genesis),
        quoted(&key_file(dir, "alice")),
        folder.address("bob")?,
    );
    let next = if running.is_empty() {
        format!("Start it with: {} devnet --dir {}", program(), quoted(dir))
    } else {
        "Open a node's URL in a browser to watch. Each node logs to node.log in its home. Ctrl-C stops them all."
            .into()
    };
    let (chain_id, set) = (folder.genesis.chain_id(), folder.genesis.validators());
    let protocol = folder.genesis.protocol();
    let text = format!(
        "Devnet in {}, chain {chain_id:.12}: under {protocol}, a quorum is {} of {}.\n\n{}\n\n{}\n\nEach began with {FUNDS} {}. To pay \
         Bob from another terminal:\n\n  {transfer}\n\n{next}",
        dir.display(),
        protocol.quorum(set.len()),
        set.len(),
        table(["node", "URL", ">pid", ""], node_rows),
        table(["account", "address"], account_rows),
        ASSETS.join(" and "),
    );
    let json = json!({
        "dir": dir.to_string_lossy(),
        "genesis": genesis.to_string_lossy(),
        "chain_id": chain_id,
        "consensus": protocol,
        "nodes": nodes,
        "accounts": accounts,
        "transfer": transfer,
    });
    out.print(json, text)
}

/// Returns only on failure. A node that ends is left stopped: seeing the rest go on is the point.
async fn supervise<'a>(
    folder: &'a Folder,
    roles: Vec<Option<Misbehaviour>>,
    running: &mut Vec<Running<'a>>,
    out: &Output,
) -> Result<()> {
    for (node, role) in folder.nodes.iter().zip(roles) {
        running.push(Running::start(node, role)?);
    }
    if !children::wait_until_up(folder, running).await? {
        out.note("Not every node is ready yet; 'quorate status' says why.");
    }
    announce(folder, running, out)?;
    while !running.is_empty() {
        let (node, status) = children::next_exit(running).await?;
        let (name, home) = (&node.name, quoted(&node.home));
        out.note(format_args!(
            "{name} has stopped ({status}). Start it again with: {} run --home {home}",
            program()
        ));
    }
    bail!("every node has stopped; the last lines of each home's node.log say why")
}

pub(crate) fn run(args: Args, out: &Output) -> Result<()> {
    let dir = std::path::absolute(&args.dir).context("--dir is not a usable path")?;
    let is_new = !dir.join(home::GENESIS).exists();
    let protocol = args.consensus.unwrap_or_default();
    // The fewest that tolerate a fault.
    let validators = args
        .validators
        .unwrap_or(if protocol == Protocol::Pbft { 4 } else { 3 });
    if is_new {
        args.roles(protocol, validators.into())?;
        fs::create_dir_all(&dir)
            .with_context(|| format!("cannot create the folder {}", dir.display()))?;
    }
    let _lock = home::lock(&dir, "this devnet is already running")?;
    if is_new {
        folder::create(
            &dir,
            (protocol, args.protocol_version),
            validators,
            args.base_port.unwrap_or(BASE_PORT),
        )?;
    }
    let folder = Folder::read(&dir)?;
    args.check_against(&folder)?;
    let founded = folder.genesis.head().header.protocol_version;
    if args.protocol_version.is_some_and(|asked| asked != founded) {
        out.note(format_args!(
            "note: this devnet was founded under protocol version {founded}, and only a vote changes that"
        ));
    }
    let roles = args.roles(folder.genesis.protocol(), folder.nodes.len())?;
    if args.init_only {
        return announce(&folder, &[], out);
    }
    block_on(async {
        let (mut interrupt, mut terminate) = (
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        );
        let mut running = Vec::new();
        // Ctrl-C reaches the children too, and their ending is then no news.
        let result = tokio::select! {
            biased;
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            result = supervise(&folder, roles, &mut running, out) => result,
        };
        children::stop_all(&mut running).await;
        result.inspect(|()| out.note("Stopped. The next start continues this chain."))
    })
}
