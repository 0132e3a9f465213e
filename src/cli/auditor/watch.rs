//! `quorate watch`: prints each movement of some accounts as it is proved, and remembers how far it came.

use std::{
    fs::{File, TryLockError},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    amounts::Assets,
    chain::{FILE_FORMAT, Line},
    cli::common::{
        Connection, Output,
        freshness::warn_if_stale,
        output::merge,
        texts::{self, Opening},
    },
    client::{self, Booking, Client, Cursor, Keyring, Watch},
    crypto::Hash,
    files,
    ledger::Address,
    text::Escaped,
    words,
};

const KIND: &str = "cursor";
const RETRY_DELAY: Duration = Duration::from_millis(500);

/// Follow accounts, and print each movement once it is verified
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate watch qr1... --cursor books.cursor --json
  quorate watch qr1... qr1... --once

With --json it prints one object a line. It never skips a movement. After a crash it may repeat the last \
ones, so know them by account and seq.")]
pub(crate) struct Args {
    /// The accounts
    #[arg(required = true, value_name = "ADDRESS")]
    addresses: Vec<Address>,
    /// Go on from where this file says, and keep it up to date [default: from the first movement]
    #[arg(long, value_name = "FILE")]
    cursor: Option<PathBuf>,
    /// End when it has caught up
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    opening: Opening,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct CursorFile {
    kind: String,
    format: u32,
    chain_id: Hash,
    /// It keeps accounts that are not watched this time.
    accounts: Cursor,
}

impl CursorFile {
    fn read(path: Option<&Path>, chain_id: Hash) -> Result<Self> {
        let Some(path) = path.filter(|path| !matches!(path.try_exists(), Ok(false))) else {
            return Ok(Self {
                kind: KIND.into(),
                format: FILE_FORMAT,
                chain_id,
                accounts: Cursor::default(),
            });
        };
        let file: Self = files::read_json(path, files::LARGE).context("that is no cursor")?;
        ensure!(
            (file.kind.as_str(), file.format) == (KIND, FILE_FORMAT),
            "{} is no cursor of format {FILE_FORMAT}",
            path.display()
        );
        ensure!(
            file.chain_id == chain_id,
            "{} is a cursor of chain {:.12}, not {chain_id:.12}",
            path.display(),
            file.chain_id
        );
        Ok(file)
    }
}

/// Two readers with one cursor would each miss what the other took. The cursor itself is replaced at
/// each step, so the lock is on a file beside it.
fn lock(cursor: &Path) -> Result<File> {
    let path = cursor.with_added_extension("lock");
    let file = File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!("another 'quorate watch' is using {}", cursor.display())
        }
        Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
    }
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let path = args.cursor.as_deref();
    path.map(|path| args.connection.check_output(path))
        .transpose()?;
    let (_lock, keyring) = (path.map(lock).transpose()?, args.opening.keyring()?);
    let client = args.connection.connect(out).await?;
    let mut file = CursorFile::read(path, client.chain_id())?;
    let start = |address: &Address| (*address, file.accounts.0.get(address).copied().unwrap_or(0));
    let mut feed = Feed {
        watch: client.watch(Cursor(args.addresses.iter().map(start).collect())),
        client: &client,
        keyring: &keyring,
        assets: Assets::default(),
        unprinted: None,
    };
    if args.once {
        for address in &args.addresses {
            ensure!(
                client.account(*address).await?.exists,
                "{address} has no account, so it has no movements"
            );
        }
        warn_if_stale(&client, out);
    }
    let (until, mut is_failing) = (args.once.then(|| client.height()), false);
    loop {
        let (address, bookings) = match feed.next(until).await {
            Ok(Some(found)) => found,
            Ok(None) => return Ok(()),
            // With every node caught lying, or too new, nothing is left to wait for.
            Err(error)
                if args.once
                    || client.liars().len() == args.connection.urls().len()
                    || matches!(error, client::Error::TooNew(_)) =>
            {
                return Err(error.into());
            }
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    out.note(format_args!("warning: it will keep trying: {error}"));
                }
                sleep(RETRY_DELAY).await;
                continue;
            }
        };
        is_failing = false;
        // Printed first, so that a crash between the two repeats movements and loses none.
        feed.print(address, &bookings, out)
            .context("cannot write to standard output")?;
        if let Some(path) = path {
            file.accounts.0.extend(&feed.watch.cursor().0);
            files::write_json(path, &file)?;
        }
    }
}

struct Feed<'a> {
    watch: Watch,
    client: &'a Client,
    keyring: &'a Keyring,
    assets: Assets,
    /// What the watch has given, while its texts or decimals cannot be had.
    unprinted: Option<(Address, Vec<Line>)>,
}

impl Feed<'_> {
    async fn next(
        &mut self,
        until: Option<crate::chain::Height>,
    ) -> Result<Option<(Address, Vec<Booking>)>, client::Error> {
        if self.unprinted.is_none() {
            self.unprinted = match until {
                Some(height) => self.watch.next_up_to(height).await?,
                None => Some(self.watch.next().await?),
            };
        }
        let Some((address, lines)) = self.unprinted.clone() else {
            return Ok(None);
        };
        if lines
            .iter()
            .any(|line| self.assets.named(line.asset.as_str()).is_err())
        {
            self.assets = Assets::fetch(self.client).await?;
        }
        let bookings = self.client.bookings(lines, self.keyring).await?;
        self.unprinted = None;
        Ok(Some((address, bookings)))
    }

    fn print(&self, account: Address, bookings: &[Booking], out: &Output) -> io::Result<()> {
        let mut stdout = BufWriter::new(io::stdout().lock());
        for Booking { line, details, .. } in bookings {
            let (time, amount) = (
                words::exact_time(line.time_ms),
                self.assets.delta(line.asset, line.delta),
            );
            let mut text = if out.is_json() {
                let mut value = merge(
                    json!(line),
                    json!({ "account": account, "time": time, "amount": amount }),
                );
                if !self.keyring.is_empty() {
                    texts::add_details(&mut value, details.as_ref());
                }
                value.to_string()
            } else {
                let other = line
                    .counterparty
                    .map_or(String::new(), |other| format!(" with {other}"));
                let sealed = details.as_ref().map_or(String::new(), |details| {
                    format!(", {}", words::quote(&details.to_string()))
                });
                let (balance, reference) = (
                    self.assets.money(line.asset, line.balance_after),
                    words::quote(&line.reference),
                );
                let text = format!(
                    "{time} {account} #{} {amount} to {balance}: {}{other} {reference}{sealed}",
                    line.seq, line.kind
                );
                Escaped(&text).to_string()
            };
            // In one piece, so that a crash leaves no half line.
            text.push('\n');
            stdout.write_all(text.as_bytes())?;
        }
        stdout.flush()
    }
}
