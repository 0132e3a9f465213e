//! Waits for one transaction, and turns its outcome into output and an exit status.
//!
//! Once signed bytes have left, status 1 is kept for a transaction that is proved never to pay.

use std::{
    future::pending,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use super::{
    Connection, Exit, Output, errors::with_advice, freshness::warn_if_stale, output::merge,
};
use crate::{
    amounts::Assets,
    api::{Entry, Standing},
    chain::Height,
    client::{self, Client},
    crypto::{Hash, Key},
    files,
    ledger::{Address, Sender, Transaction},
    payments::{Error, Event, Payer},
    words,
};

/// After this long with no outcome, the user is told what is being waited for.
const REMINDER_DELAY: Duration = Duration::from_secs(3);

/// A connection through which one transaction is sent and its outcome told.
pub(crate) struct Submission<'a> {
    pub out: &'a Output,
    pub client: Client,
    pub assets: Assets,
    /// How `tx cancel` names the payment, if not by its nonce. A batch has one for each attempt.
    pub cancel_options: Option<String>,
    connection: &'a Connection,
    receipt: Option<&'a PathBuf>,
    last_sent: watch::Sender<Option<Transaction>>,
    began: Height,
}

impl<'a> Submission<'a> {
    pub async fn connect(
        connection: &'a Connection,
        receipt: Option<&'a PathBuf>,
        out: &'a Output,
    ) -> Result<Self> {
        if let Some(path) = receipt {
            connection.check_output(path)?;
        }
        let client = connection.connect(out).await?;
        Ok(Self {
            began: client.height(),
            assets: Assets::fetch(&client).await?,
            out,
            client,
            cancel_options: None,
            connection,
            receipt,
            last_sent: watch::Sender::default(),
        })
    }

    /// What the library must be given, for [`Self::wait`] to know what has been sent.
    pub fn listener(&self) -> impl Fn(Event<'_>) + Send + Sync + use<> {
        let last_sent = self.last_sent.clone();
        move |event| match event {
            Event::Sending(transaction) => {
                last_sent.send_replace(Some(transaction.clone()));
            }
            Event::Waiting(_) => {}
            Event::StraySignature(key) => Output::new(false).note(format_args!(
                "warning: {key} has signed, and belongs to no sender"
            )),
        }
    }

    pub fn payer(&self, from: Address, keys: Vec<Key>) -> Payer {
        Payer::with_keys(&self.client, from, keys)
            .begun_at(self.began)
            .on_event(self.listener())
    }

    pub fn has_sent(&self) -> bool {
        self.last_sent.borrow().is_some()
    }

    /// Runs a call that sends. Ctrl-C after it has sent leaves the outcome unknown.
    pub async fn wait<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        tokio::select! {
            result = call => result,
            entry = self.interrupted() => Err(Error::Unknown(entry.into())),
        }
    }

    /// If this fails or is interrupted, the payment still counts as waiting.
    pub async fn wait_for_settlement(&self, entry: &mut Entry) {
        tokio::select! {
            _ = self.client.wait_for_settlement([entry]) => {}
            () = interrupt() => {}
        }
    }

    /// Until something has been sent, Ctrl-C is left to end the process.
    async fn interrupted(&self) -> Entry {
        let _ = self.last_sent.subscribe().wait_for(Option::is_some).await;
        let last_sent = || {
            let sent = self.last_sent.borrow();
            Entry {
                transaction: sent.as_ref().map(|sent| sent.body().clone()),
                ..Entry::new(sent.as_ref().map(Transaction::hash), Standing::Unknown)
            }
        };
        let remind = async {
            sleep(REMINDER_DELAY).await;
            let hash = last_sent().hash.unwrap_or_default();
            self.out
                .note(format_args!("Waiting for transaction {hash} ..."));
            pending().await
        };
        tokio::select! { () = interrupt() => {}, () = remind => {} }
        last_sent()
    }

    /// The error that ends the command. With `--json`, the transaction's entry is printed too.
    pub fn fail(&self, error: Error) -> anyhow::Error {
        match &error {
            Error::NotSent {
                hash,
                cause: client::Error::Refused { reason, message },
            } => {
                let entry = Entry {
                    message: Some(message.clone()),
                    ..Entry::rejected(*hash, *reason)
                };
                self.report_failure(&entry, message, 1);
                warn_if_stale(&self.client, self.out);
                error.into()
            }
            Error::Failed(entry) => {
                self.report_failure(entry, &error.to_string(), 1);
                error.into()
            }
            Error::Unknown(entry) => {
                let message = format!("{error}\n{}", self.how_to_settle(entry));
                self.report_failure(entry, &message, 3);
                Exit::unknown(message)
            }
            _ => with_advice(error),
        }
    }

    fn report_failure(&self, entry: &Entry, message: &str, exit_status: u8) {
        if self.out.is_json() {
            let error = json!({ "error": message, "exit_status": exit_status });
            self.out.report(merge(json!(entry), error), "");
        }
    }

    fn how_to_settle(&self, entry: &Entry) -> String {
        let (hash, flags) = (entry.hash.unwrap_or_default(), self.connection.flags());
        let mut advice = format!(
            "It may still {}, so do not send it afresh.\n\
             To find out:  quorate tx show {hash}{flags}",
            if entry.is_waiting() {
                "settle"
            } else {
                "commit"
            }
        );
        let sender = entry
            .transaction
            .as_ref()
            .and_then(|body| body.senders.first());
        if let Some(Sender { address, nonce }) = sender {
            let which = self
                .cancel_options
                .clone()
                .unwrap_or(format!("--nonce {nonce}"));
            advice += &format!(
                "\nTo stop it:   quorate tx cancel --from {address} {which} --key FILE{flags}"
            );
        }
        advice
    }

    /// Tells of a committed transaction. Nothing that goes wrong here may look like a failure to
    /// pay.
    pub async fn announce(&self, entry: &Entry, more: Value, remark: &str) -> Result<()> {
        let hash = entry.hash.unwrap_or_default();
        let mut lines = vec![format!("Transaction {hash} {}", words::status(entry))];
        lines.extend(words::content(entry, &self.assets));
        if !remark.is_empty() {
            lines.push(remark.into());
        }
        let mut value = merge(json!(entry), more);
        if let Some(path) = self.receipt {
            // The receipt of a payment that has waited is that of its settlement.
            let hash = match &entry.queued[..] {
                [only] if entry.is_settled() => only.ended_by.unwrap_or(hash),
                _ => hash,
            };
            match self.save_receipt(hash, path).await {
                Ok(()) => {
                    lines.push(format!("Wrote the receipt to {}", path.display()));
                    if !entry.is_settled() {
                        lines.push(
                            "It proves that the payment was queued, and not that it was paid."
                                .into(),
                        );
                    }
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

    async fn save_receipt(&self, hash: Hash, path: &Path) -> Result<()> {
        let receipt = self.client.receipt(hash, None).await?;
        Ok(files::write_json(
            path,
            &receipt.context("no node has it")?,
        )?)
    }
}

/// Ends at Ctrl-C, and never where that cannot be listened for.
pub(crate) async fn interrupt() {
    if tokio::signal::ctrl_c().await.is_err() {
        pending().await
    }
}
