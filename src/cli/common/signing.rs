//! The options of the commands that sign, and the way from their operations to a transaction.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use serde_json::json;

use super::{
    Connection, Exit, Output, payee::Payee, submission::Submission, times, transaction_file,
};
use crate::{
    api::{Entry, Standing},
    client,
    crypto::Key,
    keys,
    ledger::{Address, Body, Nonce, Operation, Reason, Sender},
    payments::{Deadline, Error, Payer, TransactionFile},
};

/// Who signs, and for which account.
#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Signing")]
pub(crate) struct Signers {
    /// The key to sign with (required), a file or a PKCS#11 URI; repeat it for an account that needs several
    #[arg(long, global = true, value_name = "FILE|URI")]
    pub key: Vec<PathBuf>,
    /// The account to act for, if it is not the first key's own
    #[arg(long, global = true, value_name = "ADDRESS")]
    pub from: Option<Address>,
}

impl Signers {
    /// The account, and the keys, of which there is at least one.
    pub fn read(&self) -> Result<(Address, Vec<Key>)> {
        let keys = read_keys(&self.key)?;
        let first = keys
            .first()
            .ok_or_else(|| Exit::usage("give the key to sign with: --key FILE"))?;
        Ok((self.from.unwrap_or(first.public().into()), keys))
    }

    /// As [`Self::read`]. With `--unsigned` there is an account, and no key.
    pub fn read_unless(&self, unsigned: Option<&PathBuf>) -> Result<(Address, Vec<Key>)> {
        match (unsigned, self.from) {
            (None, _) => self.read(),
            (Some(_), Some(from)) if self.key.is_empty() => Ok((from, Vec::new())),
            (Some(_), _) => Err(Exit::usage("--unsigned needs --from ADDRESS, and no --key")),
        }
    }

    /// Turns an error into the command's own with `convert`, with a hint for the commonest slip.
    pub fn advise(
        &self,
        error: Error,
        convert: impl FnOnce(Error) -> anyhow::Error,
    ) -> anyhow::Error {
        if self.from.is_some() || !is_wrong_account(&error) {
            return convert(error);
        }
        let subject = if self.key.len() > 1 {
            "keys sign"
        } else {
            "key signs"
        };
        anyhow!(
            "{}\nIf the {subject} for another account, add --from ADDRESS.",
            convert(error)
        )
    }
}

pub(crate) fn read_keys(paths: &[PathBuf]) -> Result<Vec<Key>> {
    paths.iter().map(|place| keys::open(place)).collect()
}

/// The options of a command that makes one transaction.
#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Signing")]
pub(crate) struct Signing {
    #[command(flatten)]
    signers: Signers,
    /// Spend this nonce, so that repeating the command cannot act twice
    #[arg(long, global = true, value_name = "N")]
    nonce: Option<Nonce>,
    /// A note that every member can read, of at most 256 bytes
    #[arg(long, global = true, value_name = "TEXT", allow_hyphen_values = true)]
    memo: Option<String>,
    /// When it lapses if not committed: a length such as 2h, or a time [default: 10m; 1d with
    /// --unsigned]
    #[arg(long, global = true, value_name = "WHEN", value_parser = times::deadline)]
    expires: Option<Deadline>,
    /// Save the receipt here once it commits
    #[arg(long, global = true, value_name = "FILE")]
    receipt: Option<PathBuf>,
    /// Send nothing, and write the transaction here for 'quorate tx sign'; needs --from and no key
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "receipt")]
    unsigned: Option<PathBuf>,
    #[command(flatten)]
    pub connection: Connection,
}

impl Signing {
    pub async fn start<'a>(&'a self, out: &'a Output) -> Result<Session<'a>> {
        let (from, keys) = self.signers.read_unless(self.unsigned.as_ref())?;
        if let Some(path) = &self.unsigned {
            self.connection.check_output(path)?;
        }
        let submission = Submission::connect(&self.connection, self.receipt.as_ref(), out).await?;
        let mut payer = submission
            .payer(from, keys)
            .memo(self.memo.clone().unwrap_or_default());
        if let Some(expiry) = self.expires {
            payer = payer.expiry(expiry);
        } else if self.unsigned.is_some() {
            payer = payer.expiry(TransactionFile::DEFAULT_EXPIRY);
        }
        Ok(Session {
            submission,
            from,
            payer,
            options: self,
        })
    }
}

/// A signing command in progress.
pub(crate) struct Session<'a> {
    pub submission: Submission<'a>,
    pub from: Address,
    pub payer: Payer,
    options: &'a Signing,
}

impl Session<'_> {
    /// The transaction that has already committed with the command's `--nonce`, if any. A command
    /// that makes its operation from the present state needs this to be safe to repeat.
    pub async fn earlier(&self) -> Result<Option<Entry>> {
        let Some(nonce) = self.options.nonce else {
            return Ok(None);
        };
        let address = self.from;
        let spender = self
            .submission
            .client
            .spent_by(Sender { address, nonce })
            .await?;
        Ok(spender.filter(|entry| entry.status == Standing::Committed))
    }

    /// The first operation of [`Self::earlier`].
    pub async fn earlier_operation(&self) -> Result<Option<Operation>> {
        let body = self.earlier().await?.and_then(|entry| entry.transaction);
        Ok(body.and_then(|body| body.operations.into_iter().next()))
    }

    /// Does the whole of a command that has nothing to add to the outcome.
    pub async fn run(&self, operations: Vec<Operation>) -> Result<()> {
        let Some(entry) = self.commit(operations).await? else {
            return Ok(());
        };
        self.submission.announce(&entry, json!({}), "").await
    }

    pub async fn resolve(&self, payee: &Payee) -> Result<Address> {
        payee
            .resolve(&self.submission.client, self.submission.out)
            .await
    }

    pub fn is_unsigned(&self) -> bool {
        self.options.unsigned.is_some()
    }

    /// The committed entry, which the caller announces; `None` if a file was written instead.
    pub async fn commit(&self, operations: Vec<Operation>) -> Result<Option<Entry>> {
        self.commit_body(self.body(operations)).await
    }

    pub fn body(&self, operations: Vec<Operation>) -> Body {
        let nonce = self.options.nonce;
        let nonce = nonce.unwrap_or_else(|| self.submission.client.next_nonce());
        self.payer.body(nonce, operations)
    }

    /// As [`Self::commit`], for what has been made of [`Self::body`].
    pub async fn commit_body(&self, body: Body) -> Result<Option<Entry>> {
        let Submission {
            client,
            out,
            assets,
            ..
        } = &self.submission;
        if let Some(path) = &self.options.unsigned {
            client.require_version_of(&body.operations).await?;
            transaction_file::create(client, body, path, assets, out).await?;
            return Ok(None);
        }
        let committed = self
            .wait(self.payer.commit_body(body, self.options.nonce))
            .await?;
        if committed.is_repeat {
            out.note(
                "note: this was already done with the same nonce, and has not been done again",
            );
        }
        Ok(Some(committed.entry))
    }

    /// Runs a call of the payer's, with a hint for the commonest slip.
    pub async fn wait<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<T> {
        let result = self.submission.wait(call).await;
        let fail = |error| self.submission.fail(error);
        result.map_err(|error| self.options.signers.advise(error, fail))
    }
}

fn is_wrong_account(error: &Error) -> bool {
    let Error::NotSent {
        cause: client::Error::Refused { reason, .. },
        ..
    } = error
    else {
        return false;
    };
    matches!(reason, Reason::UnknownSender | Reason::Unauthorized)
}
