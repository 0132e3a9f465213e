//! `quorate run`: opens a home, sets up the log, and runs the node.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Signal, getpid, kill_process};
use tracing_subscriber::EnvFilter;

use crate::{
    adversary::Misbehaviour,
    cli::common::Output,
    node::{self, Home, Options, config::Level},
};

/// Run a node until Ctrl-C or SIGTERM
#[derive(clap::Args)]
#[command(
    after_help = "The log goes to standard error, as JSON lines with --json. The settings are in the \
home's config.toml.

Examples:
  quorate run --home north
  quorate run --home north --restored"
)]
pub(crate) struct Args {
    /// The node's home, from 'quorate init' or 'quorate devnet'
    #[arg(long, value_name = "DIR", env = "QUORATE_HOME")]
    home: PathBuf,
    /// The disk came back from a snapshot or a copy: distrust its vote journal, and vote again only
    /// once that is safe. Give it for one start
    #[arg(long)]
    restored: bool,
    /// Vote after a lost journal even if too few others can say when that is safe. The node may
    /// then sign twice, so it counts as one of the faulty. Give it for one start
    #[arg(long)]
    vote_without_journal: bool,
    /// Misbehave on purpose, as 'quorate help devnet' lists; only where the genesis says "testing":
    /// true
    #[arg(long, value_name = "KIND")]
    misbehave: Option<Misbehaviour>,
    /// Stop when standard input closes, so that the node never outlives the process that started it
    #[arg(long, hide = true)]
    supervised: bool,
}

fn start_log(level: Level, json: bool) -> Result<()> {
    let filter = match std::env::var("QUORATE_LOG") {
        Ok(filter) => EnvFilter::try_new(filter)
            .context("QUORATE_LOG is not a filter such as 'quorate=debug'")?,
        // The libraries' warnings are about single connections, which the node reports in its own
        // words.
        Err(_) => EnvFilter::new(format!("error,quorate={}", tracing::Level::from(level))),
    };
    // Reporting a failed write would panic, on the very stream that failed.
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .log_internal_errors(false);
    let started = if json {
        log.json().flatten_event(true).try_init()
    } else {
        log.with_ansi(io::stderr().is_terminal())
            .with_target(false)
            .try_init()
    };
    started.map_err(|error| anyhow!("cannot start the log: {error}"))
}

fn stop_when_input_closes() -> io::Result<()> {
    let watch = || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _ = kill_process(getpid(), Signal::TERM);
    };
    std::thread::Builder::new()
        .name("supervised".into())
        .spawn(watch)
        .map(drop)
}

pub(crate) fn run(args: Args, out: &Output) -> Result<()> {
    let Args {
        home,
        restored,
        vote_without_journal,
        misbehave,
        supervised,
    } = args;
    let home = Home::open(&home)?;
    ensure!(
        misbehave.is_none() || home.genesis.file().testing,
        "--misbehave is refused, because the genesis file of {:?} does not say \"testing\": true",
        home.genesis.name()
    );
    let json = home.config.log.json || out.is_json();
    start_log(home.config.log.level, json)?;
    if supervised {
        stop_when_input_closes().context("cannot watch standard input")?;
    }
    match node::run(
        home,
        Options {
            restored,
            vote_without_journal,
            misbehave,
        },
    ) {
        // The last line matters most, so it too must be one that a collector can parse.
        Err(error) if json => {
            tracing::error!("{error:#}");
            out.fail_silently(&error);
            std::process::exit(1)
        }
        result => result,
    }
}
