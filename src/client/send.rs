//! Prepares transactions, and sends them again and again until each has a proved outcome.

use std::{borrow::Cow, sync::atomic::Ordering::Relaxed, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::{
    Answer, Client, Error, Node, Problem, RETRY_DELAY, ensure_honest,
    error::lie,
    node::REQUEST_TIMEOUT,
    report::{Code, Report},
};
use crate::{
    api::{Entry, MAX_REQUEST_BYTES, MAX_SUBMIT, Standing, requests},
    clock::now_ms,
    crypto::{PublicKey, SecretKey, SignatureCheck},
    ledger::{Address, Body, MAX_LIFETIME_MS, Nonce, Operation, Reason, Sender, Transaction},
};

/// How long a body from [`Client::body`] stays valid, and so how long its outcome can be in doubt.
const LIFETIME_MS: u64 = 10 * 60_000;
/// Base64 adds a third, and the rest is room for the JSON around it.
const MAX_SUBMIT_BYTES: usize = MAX_REQUEST_BYTES * 2 / 3;

/// The result of `submit`.
#[derive(Deserialize)]
struct Submitted {
    results: Vec<Report>,
}

/// Whether asking the same node again could help.
fn is_retryable(entry: &Entry) -> bool {
    entry.status != Standing::Rejected
        || matches!(entry.reason, Some(Reason::PoolFull | Reason::NonceUsed))
}

impl Client {
    /// An unused nonce. They count up from a random multiple of 256, so clients do not collide.
    pub fn next_nonce(&self) -> Nonce {
        Nonce(self.0.next_nonce.fetch_add(1, Relaxed))
    }

    /// A body with one sender, valid for ten minutes from [`Self::time_ms`]. To make a payment safe
    /// to repeat after a crash, derive its nonce from the payment, as [`Nonce::for_payment`] does.
    pub fn body(&self, from: Address, nonce: Nonce, operations: Vec<Operation>) -> Body {
        Body::new(
            vec![Sender {
                address: from,
                nonce,
            }],
            self.time_ms().saturating_add(LIFETIME_MS),
            operations,
        )
    }

    /// Signs a body, checks it with [`Self::check`], and sends it. On an error, nothing was sent.
    pub async fn sign_and_send(&self, body: Body, keys: &[SecretKey]) -> Result<Entry, Error> {
        let transaction = body.sign(&self.chain_id(), keys)?;
        self.check(&transaction).await?;
        Ok(self.send(&transaction).await)
    }

    /// Finds what would get a transaction rejected, while it is still certain that it cannot pay.
    /// Once sent, one that is rejected today might be accepted tomorrow.
    pub async fn check(&self, transaction: &Transaction) -> Result<(), Error> {
        let (body, hash) = (transaction.body(), transaction.hash());
        let refuse = |reason, message| Err(Error::Refused { reason, message });
        for (key, signature) in transaction.signatures() {
            if !SignatureCheck::new(key, &hash, signature).holds() {
                let message = format!("the signature of {key} is not for this transaction");
                return refuse(Reason::BadSignature, message);
            }
        }
        let lifetime_ms = body.expires_at_ms.saturating_sub(self.time_ms());
        if lifetime_ms == 0 {
            let mut message = String::from(Reason::Expired.message());
            if body.expires_at_ms > now_ms() {
                message +=
                    ": the last block is dated after its expiry, and ahead of this machine's clock";
            }
            return refuse(Reason::Expired, message);
        }
        if lifetime_ms > MAX_LIFETIME_MS {
            return refuse(
                Reason::ExpiresTooLate,
                Reason::ExpiresTooLate.message().into(),
            );
        }
        let senders: Vec<_> = body.senders.iter().map(|sender| sender.address).collect();
        let keys: Vec<_> = transaction
            .signatures()
            .iter()
            .map(|(key, _)| *key)
            .collect();
        self.require_version_of(&body.operations).await?;
        let mut authority = self.authority(&senders, &keys).await?;
        if let [Operation::Object { .. }] = body.operations[..] {
            authority.overlook_blocks();
        }
        authority.check()
    }

    /// What one node says would become of a transaction in the next block, if these keys signed it.
    /// **Nothing of it is proved**, and the entry is never final. The node gets no signature.
    pub async fn dry_run(&self, body: &Body, keys: &[PublicKey]) -> Result<Entry, Error> {
        let request = requests::DryRun {
            transaction: body.clone(),
            keys: keys.into(),
            min_height: self.min_height(),
        };
        let entry: Entry = self
            .ask(|node| node.call("dry_run", request.clone()))
            .await?;
        Ok(Entry {
            is_final: false,
            message: entry.reason.map(|reason| reason.message().into()),
            transaction: Some(body.clone()),
            ..entry
        })
    }

    /// Sends a transaction until it has an outcome, or the timeout passes.
    ///
    /// If the entry `is_final`, it is proved: `committed`, `failed`, or `rejected` because it
    /// expired or `spent_by` took its nonce. **Otherwise it may still pay**: send the same bytes
    /// again, or spend the nonce on a body with no operations.
    pub async fn send(&self, transaction: &Transaction) -> Entry {
        self.send_all(std::slice::from_ref(transaction))
            .await
            .swap_remove(0)
    }

    /// As [`Self::send`] for any number, with one entry each, in order. The timeout starts again
    /// whenever one of them is settled.
    pub async fn send_all(&self, transactions: &[Transaction]) -> Vec<Entry> {
        let mut entries: Vec<_> = transactions
            .iter()
            .map(|t| Entry::new(Some(t.hash()), Standing::Unknown))
            .collect();
        // How many nodes in a row have refused each for a lasting reason.
        let mut refusals = vec![0; transactions.len()];
        let mut deadline = Instant::now() + self.0.timeout;
        let mut most = MAX_SUBMIT;
        loop {
            let nodes = self.candidates();
            let mut bytes = 0;
            let mut open: Vec<_> = (0..entries.len())
                .filter(|&i| !entries[i].is_final && refusals[i] < nodes.len())
                .collect();
            open.truncate(most);
            open.retain(|&index| {
                bytes += transactions[index].as_bytes().len();
                bytes <= MAX_SUBMIT_BYTES
            });
            let Some(&node) = nodes.first().filter(|_| !open.is_empty()) else {
                return entries;
            };

            // The last round does not wait, so that it learns where things stand.
            let wait = deadline
                .checked_duration_since(Instant::now())
                .map(|left| left.min(REQUEST_TIMEOUT));
            let batch: Vec<_> = open.iter().map(|&index| &transactions[index]).collect();
            let mut progress = 0;
            match self.ask_node(node, self.submit(node, &batch, wait)).await {
                Ok(None) => {}
                Ok(Some(results)) => {
                    most = MAX_SUBMIT.min(most + most.div_ceil(4));
                    for (&index, entry) in open.iter().zip(results) {
                        progress += usize::from(entry.is_final);
                        refusals[index] = if is_retryable(&entry) {
                            0
                        } else {
                            refusals[index] + 1
                        };
                        entries[index] = entry;
                    }
                }
                Err(fault) => {
                    if fault.problem.is_lack_of_memory() {
                        most = open.len().div_ceil(2);
                    }
                    let is_forbidden = matches!(fault.problem, Problem::Forbidden(_));
                    for &index in &open {
                        if is_retryable(&entries[index]) {
                            entries[index].message = Some(fault.to_string());
                            refusals[index] += usize::from(is_forbidden);
                        } else {
                            refusals[index] += 1;
                        }
                    }
                }
            }
            if progress > 0 {
                deadline = Instant::now() + self.0.timeout;
            } else if wait.is_none() {
                return entries;
            }
            if progress < open.len() {
                self.fail_over(node);
                sleep(RETRY_DELAY).await;
            }
        }
    }

    /// One round with one node; `None` if the wait ran out. Only what it proves comes back as
    /// final.
    async fn submit(
        &self,
        node: &Node,
        batch: &[&Transaction],
        wait: Option<Duration>,
    ) -> Answer<Option<Vec<Entry>>> {
        let encoded = batch
            .iter()
            .map(|t| requests::Base64(Cow::Owned(BASE64_STANDARD.encode(t.as_bytes()))));
        let request = requests::Submit {
            transactions: encoded.collect(),
            wait: wait.is_some(),
        };
        let Some(Submitted { results }) = node
            .call_within(wait.unwrap_or(REQUEST_TIMEOUT / 5), "submit", request)
            .await?
        else {
            return Ok(None);
        };
        let hashes = results.iter().map(|report| report.hash);
        ensure_honest(
            hashes.eq(batch.iter().map(|t| Some(t.hash()))),
            "it answered for other transactions",
        )?;

        let claims = results.iter().map(|report| {
            if report.claims_a_block() {
                Some(report)
            } else {
                report.spent_by.as_deref()
            }
        });
        let proved = self.prove(node, &claims.collect::<Vec<_>>()).await?;
        let mut entries = Vec::new();
        for ((transaction, report), proved) in batch.iter().zip(&results).zip(proved) {
            entries.push(
                self.verify_report(node, transaction, report, proved)
                    .await?,
            );
        }
        Ok(Some(entries))
    }

    async fn verify_report(
        &self,
        node: &Node,
        transaction: &Transaction,
        report: &Report,
        proved: Option<Entry>,
    ) -> Answer<Entry> {
        let (hash, body) = (transaction.hash(), transaction.body());
        match proved {
            Some(entry) if entry.hash == Some(hash) => Ok(entry),
            Some(other) if body.senders.iter().any(|sender| other.spends(sender)) => {
                Ok(Entry::superseded(hash, other))
            }
            Some(_) => Err(lie(
                "it blamed a nonce on a transaction that did not spend it",
            )),
            // This version cannot tell how to prove what it does not know, so that stays open.
            None if !report.is_final || report.has_unknown_code() => {
                Ok(report.unproved_entry(hash))
            }
            None if report.reason == Some(Code::Known(Reason::Expired)) => {
                self.prove_expired(node, transaction).await
            }
            None if report.reason == Some(Code::Known(Reason::NonceUsed)) => {
                Err(lie("it says that a nonce is spent, and not by what"))
            }
            None => Err(lie("it calls final what is not")),
        }
    }

    /// If the nonce is unspent at a block that is dated at or past the expiry, the transaction has
    /// not committed, and no later block can hold it.
    async fn prove_expired(&self, node: &Node, transaction: &Transaction) -> Answer<Entry> {
        let body = transaction.body();
        let nonce = self.nonce_at(node, body.senders[0]).await?;
        ensure_honest(
            nonce.time_ms >= body.expires_at_ms,
            "it says that a transaction has expired, and no block shows it",
        )?;
        if nonce.spent {
            return Err(Problem::Busy("the nonce was spent meanwhile".into()));
        }
        Ok(Entry {
            is_final: true,
            ..Entry::rejected(Some(transaction.hash()), Reason::Expired)
        })
    }
}
