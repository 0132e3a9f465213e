//! `quorate run`: opens a home, sets up the log, and runs the node.

use std::{
    env,
    io::{self, IsTerminal},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Signal, getpid, kill_process};
use tracing_subscriber::EnvFilter;

use crate::{
    adversary::Misbehaviour,
    cli::common::Output,
    node::{self, Home, NeedsRestart, Options, config::Level},
};

/// A disk that fails a node so many times in a row, each within this time, needs a person.
const MOST_RESTARTS: u32 = 3;
const SOON: Duration = Duration::from_secs(600);
/// Carries the count from one start to the next.
const RESTARTS_VARIABLE: &str = "QUORATE_RESTARTS";
const FOR_ONE_START: [&str; 2] = ["--restored", "--vote-without-journal"];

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
    /// then sign twice, so follow docs/runbooks.md. Give it for one start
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
    let filter = match env::var("QUORATE_LOG") {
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

/// Starts the node again in this process, so that it needs no supervisor. Returns only if it does
/// not.
fn restart(lasted: Duration, cause: &anyhow::Error) {
    let earlier = env::var(RESTARTS_VARIABLE).ok().filter(|_| lasted < SOON);
    let count = earlier.and_then(|text| text.parse().ok()).unwrap_or(0u32);
    if count >= MOST_RESTARTS {
        return tracing::error!("damage keeps stopping the node; replace the disk");
    }
    tracing::error!("{cause:#}; the node starts again to mend it");
    let arguments = env::args_os().skip(1);
    let arguments = arguments.filter(|word| !FOR_ONE_START.iter().any(|flag| word == flag));
    let error = match env::current_exe() {
        Ok(program) => Command::new(program)
            .args(arguments)
            .env(RESTARTS_VARIABLE, (count + 1).to_string())
            .exec(),
        Err(error) => error,
    };
    tracing::error!("the node cannot start itself again: {error}");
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
    if let Some(kind) = misbehave {
        kind.check_for(home.genesis.protocol())
            .map_err(anyhow::Error::msg)?;
    }
    let json = home.config.log.json || out.is_json();
    start_log(home.config.log.level, json)?;
    if supervised {
        stop_when_input_closes().context("cannot watch standard input")?;
    }
    let options = Options {
        restored,
        vote_without_journal,
        misbehave,
    };
    let (started, result) = (Instant::now(), node::run(home, options));
    if let Err(error) = &result
        && error.is::<NeedsRestart>()
    {
        restart(started.elapsed(), error);
    }
    match result {
        // The last line matters most, so it too must be one that a collector can parse.
        Err(error) if json => {
            tracing::error!("{error:#}");
            out.fail_silently(&error);
            std::process::exit(1)
        }
        result => result,
    }
}
