//! What the signing commands share: their options, and the way from operations to an exit status.
//!
//! Once signed bytes have left, status 1 is kept for a transaction that is proved never to pay.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};

use super::{
    Connection, Exit, Output, assets::Assets, times, transaction_file::TransactionFile, words,
};
use crate::{
    api::{Entry, Standing},
    client::{self, Client},
    crypto::SecretKey,
    files,
    ledger::{Address, Body, Nonce, Operation, Reason, Sender, Transaction},
};

/// After this long with no outcome, the user is told what is being waited for.
const QUIET: Duration = Duration::from_secs(3);

/// Who signs, and for which account.
#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Signing")]
pub(crate) struct Signers {
    /// The key file to sign with (required); repeat it for an account that needs several
    #[arg(long, global = true, value_name = "FILE")]
    pub key: Vec<PathBuf>,
    /// The account to act for, if it is not the first key's own
    #[arg(long, global = true, value_name = "ADDRESS")]
    pub from: Option<Address>,
}

impl Signers {
    /// The account, and the keys, of which there is at least one.
    pub fn read(&self) -> Result<(Address, Vec<SecretKey>)> {
        let keys = read_keys(&self.key)?;
        let first = keys
            .first()
            .ok_or_else(|| Exit::usage("give the key to sign with: --key FILE"))?;
        Ok((self.from.unwrap_or(first.public().into()), keys))
    }
}

pub(crate) fn read_keys(paths: &[PathBuf]) -> Result<Vec<SecretKey>> {
    Ok(paths
        .iter()
        .map(|path| files::read_key(path))
        .collect::<Result<_, _>>()?)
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
    /// When it lapses if not committed: a length such as 2h, or a time [default: 10m; 1d with --unsigned]
    #[arg(long, global = true, value_name = "WHEN", value_parser = times::future)]
    expires: Option<times::Future>,
    /// Save the receipt here once it commits
    #[arg(long, global = true, value_name = "FILE")]
    receipt: Option<PathBuf>,
    /// Send nothing, and write the transaction here for 'quorate tx sign'; needs --from and no key
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "receipt")]
    unsigned: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

/// A connection through which one transaction is sent and its outcome told.
pub(crate) struct Courier<'a> {
    pub out: &'a Output,
    pub client: Client,
    pub assets: Assets,
    connection: &'a Connection,
    receipt: Option<&'a PathBuf>,
}

impl<'a> Courier<'a> {
    pub async fn connect(
        connection: &'a Connection,
        receipt: Option<&'a PathBuf>,
        out: &'a Output,
    ) -> Result<Self> {
        receipt
            .map(|path| files::check_writable(path))
            .transpose()?;
        let client = connection.connect(out).await?;
        Ok(Self {
            assets: Assets::fetch(&client).await?,
            out,
            client,
            connection,
            receipt,
        })
    }

    /// Stops with status 1 if the ledger would reject the transaction, while nothing has left.
    pub async fn check(&self, transaction: &Transaction) -> Result<()> {
        let Err(error) = self.client.check(transaction).await else {
            return Ok(());
        };
        if let (client::Error::Refused { reason, message }, true) = (&error, self.out.is_json()) {
            let entry = Entry::rejected(Some(transaction.hash()), *reason);
            let entry = Entry {
                message: Some(message.clone()),
                ..entry
            };
            self.out.report(
                merge(json!(entry), json!({ "error": message, "exit_status": 1 })),
                "",
            );
        }
        Err(error).context("nothing was sent")
    }

    /// Waits for the outcome. Ctrl-C leaves it unknown, and still tells how to find out.
    pub async fn send(&self, transaction: &Transaction) -> Entry {
        let hash = transaction.hash();
        let interrupted = async {
            let remind = async {
                tokio::time::sleep(QUIET).await;
                self.out
                    .note(format_args!("Waiting for transaction {hash} ..."));
                std::future::pending().await
            };
            tokio::select! { () = interrupt() => {}, () = remind => {} }
        };
        let mut entry = tokio::select! {
            entry = self.client.send(transaction) => entry,
            () = interrupted => Entry::new(Some(hash), Standing::Unknown),
        };
        entry
            .transaction
            .get_or_insert_with(|| transaction.body().clone());
        entry
    }

    /// Passes a committed entry on, and ends the command with the right status for any other.
    pub fn committed(&self, entry: Entry) -> Result<Entry> {
        if entry.status == Standing::Committed {
            return Ok(entry);
        }
        let (hash, flags) = (entry.hash.unwrap_or_default(), self.connection.flags());
        let mut message = format!("transaction {hash} {}", words::fate(&entry));
        if !entry.is_final {
            message = format!(
                "the outcome is unknown: {message}\nIt may still commit, so do not send it afresh.\n\
                 To find out:  quorate tx show {hash}{flags}"
            );
            if let Some(Sender { address, nonce }) =
                entry.transaction.as_ref().and_then(|t| t.senders.first())
            {
                message += &format!(
                    "\nTo stop it:   quorate tx cancel --from {address} --nonce {nonce} --key FILE{flags}"
                );
            }
        }
        if self.out.is_json() {
            let status = if entry.is_final { 1 } else { 3 };
            self.out.report(
                merge(
                    json!(entry),
                    json!({ "error": message, "exit_status": status }),
                ),
                "",
            );
        }
        Err(if entry.is_final {
            anyhow!(message)
        } else {
            Exit::unknown(message)
        })
    }

    /// Tells of a committed transaction. Nothing that goes wrong here may look like a failure to pay.
    pub async fn announce(&self, entry: &Entry, more: Value, remark: &str) -> Result<()> {
        let hash = entry.hash.unwrap_or_default();
        let mut lines = vec![format!("Transaction {hash} {}", words::fate(entry))];
        lines.extend(words::content(entry, &self.assets));
        lines.extend((!remark.is_empty()).then(|| remark.into()));
        let mut value = merge(json!(entry), more);
        if let Some(path) = self.receipt {
            let saved = async {
                let receipt = self
                    .client
                    .receipt(hash, None)
                    .await?
                    .context("no node has it")?;
                anyhow::Ok(files::write_json(path, &receipt)?)
            };
            match saved.await {
                Ok(()) => {
                    lines.push(format!("Wrote the receipt to {}", path.display()));
                    value["receipt"] = path.to_string_lossy().into();
                }
                Err(error) => self.out.note(format_args!(
                    "warning: it committed, but the receipt is not saved: {error}\n\
                     To fetch it:  quorate receipt {hash} --out {path:?}{}",
                    self.connection.flags()
                )),
            }
        }
        self.out.report(value, lines.join("\n"));
        Ok(())
    }
}

/// Ends at Ctrl-C, and never where that cannot be listened for.
pub(crate) async fn interrupt() {
    if tokio::signal::ctrl_c().await.is_err() {
        std::future::pending().await
    }
}

/// One object with the fields of both.
pub(crate) fn merge(mut value: Value, more: Value) -> Value {
    if let (Some(fields), Value::Object(more)) = (value.as_object_mut(), more) {
        fields.extend(more);
    }
    value
}

/// A signing command in progress.
pub(crate) struct Session<'a> {
    pub courier: Courier<'a>,
    pub from: Address,
    pub keys: Vec<SecretKey>,
    options: &'a Signing,
}

impl Signing {
    pub async fn start<'a>(&'a self, out: &'a Output) -> Result<Session<'a>> {
        let (from, keys) = match (&self.unsigned, self.signers.from) {
            (None, _) => self.signers.read()?,
            (Some(_), Some(from)) if self.signers.key.is_empty() => (from, Vec::new()),
            (Some(_), _) => {
                return Err(Exit::usage("--unsigned needs --from ADDRESS, and no --key"));
            }
        };
        let courier = Courier::connect(&self.connection, self.receipt.as_ref(), out).await?;
        Ok(Session {
            courier,
            from,
            keys,
            options: self,
        })
    }
}

impl Session<'_> {
    /// Does the whole of a command that has nothing to add to the outcome.
    pub async fn run(&self, operations: Vec<Operation>) -> Result<()> {
        let Some(entry) = self.commit(operations).await? else {
            return Ok(());
        };
        self.courier.announce(&entry, json!({}), "").await
    }

    pub fn body(&self, nonce: Nonce, operations: Vec<Operation>) -> Body {
        let mut body = self.courier.client.body(self.from, nonce, operations);
        body.memo = self.options.memo.clone().unwrap_or_default();
        if let Some(expiry) = self.options.expires.or(self
            .options
            .unsigned
            .as_ref()
            .map(|_| TransactionFile::EXPIRY))
        {
            body.expires_at_ms = expiry.time_ms(self.courier.client.time_ms());
        }
        body
    }

    /// As [`Courier::check`], with a hint for the commonest slip.
    pub async fn check(&self, transaction: &Transaction) -> Result<()> {
        self.courier.check(transaction).await.map_err(|error| match error.downcast_ref() {
            Some(client::Error::Refused { reason: Reason::UnknownSender | Reason::Unauthorized, .. })
                if self.options.signers.from.is_none() =>
            {
                anyhow!("{error:#}\nIf the key signs for another account, name that with --from ADDRESS.")
            }
            _ => error,
        })
    }

    /// The committed entry, which the caller announces; `None` if a file was written instead.
    pub async fn commit(&self, operations: Vec<Operation>) -> Result<Option<Entry>> {
        let Courier {
            client,
            out,
            assets,
            ..
        } = &self.courier;
        let nonce = self.options.nonce.unwrap_or_else(|| client.next_nonce());
        let body = self.body(nonce, operations);
        if let Some(path) = &self.options.unsigned {
            return TransactionFile::create(client, body, path, assets, out)
                .await
                .map(|()| None);
        }
        let transaction = body.sign(&client.chain_id(), &self.keys)?;
        // A repeat must learn of the first run even if the account has been frozen since.
        let spender = match self.options.nonce {
            Some(nonce) => {
                client
                    .spent_by(Sender {
                        address: self.from,
                        nonce,
                    })
                    .await?
            }
            None => None,
        };
        let mut entry = match spender {
            Some(other) => Entry::superseded(transaction.hash(), other),
            None => {
                self.check(&transaction).await?;
                self.courier.send(&transaction).await
            }
        };
        if let Some(earlier) = entry
            .spent_by
            .take_if(|other| other.has_committed(&transaction.body().operations))
        {
            out.note(
                "note: this was already done with the same nonce, and has not been done again",
            );
            entry = *earlier;
        }
        self.courier.committed(entry).map(Some)
    }
}
