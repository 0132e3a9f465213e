//! Pays many rows of one batch: finds out where each stands on the chain, checks them all, and
//! pays those that are owed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::{Batch, Error, Event, Payer, Problem, Row, batch::Attempt, file::repeated_references};
use crate::{
    amounts::Assets,
    api::{Entry, MAX_BATCH, Standing},
    chain::Height,
    crypto::Hash,
    ledger::{Account, AssetCode, Reason, Sender, Transaction, Units},
    words,
};

/// Rows in one request, and requests under way: enough that the next block is full when one
/// commits.
const CHUNK_ROWS: usize = 1_024;
const CHUNKS_IN_FLIGHT: usize = 4;

/// Where a row stands, from the best news to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RowStatus {
    /// This run has paid it.
    Paid,
    /// Another run has paid it, with the same recipient, amount and asset.
    AlreadyPaid,
    /// This run has not sent it.
    Unpaid,
    /// This run's transaction is proved never to pay. The next run tries again.
    Failed,
    /// Its reference was paid with other content.
    Conflict,
    /// It was sent, and may still pay.
    Unknown,
}

impl RowStatus {
    pub(crate) const ALL: [Self; 6] = [
        Self::Paid,
        Self::AlreadyPaid,
        Self::Unpaid,
        Self::Failed,
        Self::Conflict,
        Self::Unknown,
    ];

    /// The stable name, such as `already_paid`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Paid => "paid",
            Self::AlreadyPaid => "already_paid",
            Self::Unpaid => "unpaid",
            Self::Failed => "failed",
            Self::Conflict => "conflict",
            Self::Unknown => "unknown",
        }
    }
}

/// A row, and what has become of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RowResult {
    pub row: Row,
    pub status: RowStatus,
    /// Of the transaction that gave it this status.
    pub hash: Option<Hash>,
    pub height: Option<Height>,
    pub reason: Option<Reason>,
    /// What went wrong, for people.
    pub message: Option<String>,
    attempt: u32,
}

impl RowResult {
    fn unpaid(row: Row, attempt: u32) -> Self {
        Self {
            row,
            status: RowStatus::Unpaid,
            hash: None,
            height: None,
            reason: None,
            message: None,
            attempt,
        }
    }

    fn is_unpaid(&self) -> bool {
        self.status == RowStatus::Unpaid
    }

    fn set(&mut self, status: RowStatus, entry: &Entry, message: Option<String>) {
        (self.status, self.hash, self.height) = (status, entry.hash, entry.height);
        (self.reason, self.message) = (entry.reason, message);
    }
}

/// What the rows came to in one asset when the run was planned.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Total {
    pub rows: usize,
    pub units: Units,
    /// The part of `units` that no earlier run had paid.
    pub owed: Units,
    /// What the payer could spend.
    pub balance: Units,
}

/// One attempt to pay a set of rows. If it leaves any unpaid, failed or unknown, plan a new one.
#[derive(Debug)]
pub struct Run {
    context: Context,
    results: Vec<RowResult>,
    totals: BTreeMap<AssetCode, Total>,
    is_checked: bool,
}

impl Payer {
    /// Finds out which rows earlier runs have paid, and sends nothing. A repeated reference, a
    /// conflict or a recipient with no account refuses all rows, with [`Error::Rows`].
    ///
    /// `on_progress` is given the number of rows that have been looked up since its last call.
    pub async fn plan(
        &self,
        batch: &Batch,
        rows: Vec<Row>,
        on_progress: impl Fn(usize) + Sync,
    ) -> Result<Run, Error> {
        refuse_if_any(repeated_references(&rows))?;
        let context = Context {
            payer: self.clone(),
            batch: batch.clone(),
            assets: Assets::fetch(&self.client).await?,
        };
        // The balance is read first, so that rows which an earlier run is still paying cannot count
        // both as owed and as gone from it.
        let account = self.client.account(self.address).await?.account;
        let mut results: Vec<_> = rows
            .into_iter()
            .map(|row| RowResult::unpaid(row, 0))
            .collect();
        let pages: Vec<_> = results
            .chunks_mut(MAX_BATCH)
            .map(|page| context.look_up(page, &on_progress))
            .collect();
        stream::iter(pages)
            .buffered(CHUNKS_IN_FLIGHT)
            .try_collect::<()>()
            .await?;
        refuse_if_any(context.problems(&results).await?)?;
        Ok(Run {
            totals: totals(&results, account.as_ref())?,
            context,
            results,
            is_checked: false,
        })
    }
}

impl Run {
    /// Every row, in the order given.
    pub fn results(&self) -> &[RowResult] {
        &self.results
    }

    /// What the rows come to, by asset.
    pub fn totals(&self) -> &BTreeMap<AssetCode, Total> {
        &self.totals
    }

    /// Checks that the keys and the balance suffice for the unpaid rows. It is the end of a dry
    /// run, and [`Self::pay`] does it if the caller has not.
    pub async fn check(&mut self) -> Result<(), Error> {
        if self.is_checked || !self.results.iter().any(RowResult::is_unpaid) {
            return Ok(());
        }
        let Context { payer, assets, .. } = &self.context;
        let authority = payer
            .client
            .authority(&[payer.address], &payer.public_keys())
            .await;
        authority
            .and_then(|authority| authority.check())
            .map_err(|cause| Error::NotSent { hash: None, cause })?;
        for (&asset, total) in &self.totals {
            if total.owed > total.balance {
                return Err(Error::InsufficientFunds(format!(
                    "{} is still to pay, and the account has {}",
                    assets.money(asset, total.owed),
                    assets.money(asset, total.balance)
                )));
            }
        }
        self.is_checked = true;
        Ok(())
    }

    /// Pays every unpaid row, until one conflicts or has no outcome in time. An error means that
    /// nothing was sent. **`Ok` does not mean that all are paid**: see [`Self::results`], which
    /// stay true if this future is dropped.
    ///
    /// `on_progress` is given the number of rows that have been dealt with since its last call.
    pub async fn pay(&mut self, on_progress: impl Fn(usize) + Sync) -> Result<(), Error> {
        self.check().await?;
        let (must_stop, mut unpaid) = (AtomicBool::new(false), unpaid(&mut self.results));
        let chunks: Vec<_> = unpaid
            .chunks_mut(CHUNK_ROWS)
            .map(|chunk| self.context.pay_chunk(chunk, &must_stop, &on_progress))
            .collect();
        stream::iter(chunks)
            .buffer_unordered(CHUNKS_IN_FLIGHT)
            .collect::<()>()
            .await;
        Ok(())
    }
}

fn refuse_if_any(problems: Vec<Problem>) -> Result<(), Error> {
    if problems.is_empty() {
        Ok(())
    } else {
        Err(Error::Rows(problems))
    }
}

fn unpaid(results: &mut [RowResult]) -> Vec<&mut RowResult> {
    results
        .iter_mut()
        .filter(|result| result.is_unpaid())
        .collect()
}

fn totals(
    results: &[RowResult],
    account: Option<&Account>,
) -> Result<BTreeMap<AssetCode, Total>, Error> {
    let mut totals = BTreeMap::new();
    for result in results {
        let (asset, units) = (result.row.payment.asset(), result.row.payment.units());
        let total = totals.entry(asset).or_insert_with(|| Total {
            balance: account.map_or(Units(0), |account| account.balance(asset)),
            ..Total::default()
        });
        let too_large = || Error::Invalid(format!("the total in {asset} is more than can exist"));
        total.units.0 = total.units.0.checked_add(units.0).ok_or_else(too_large)?;
        if result.is_unpaid() {
            total.owed.0 += units.0;
        }
        total.rows += 1;
    }
    Ok(totals)
}

/// What all rows of a run share.
#[derive(Debug)]
struct Context {
    payer: Payer,
    batch: Batch,
    assets: Assets,
}

impl Context {
    fn sender(&self, result: &RowResult) -> Sender {
        let reference = result.row.payment.reference();
        self.batch
            .sender(self.payer.address, reference, result.attempt)
    }

    /// Reads what earlier runs did. A node that hides a payment gains nothing: its nonce is spent.
    async fn look_up(
        &self,
        page: &mut [RowResult],
        on_progress: &impl Fn(usize),
    ) -> Result<(), Error> {
        let (count, mut open) = (page.len(), unpaid(page));
        while !open.is_empty() {
            let senders: Vec<_> = open.iter().map(|result| self.sender(result)).collect();
            let spenders = self.payer.client.spenders(&senders).await?;
            for (result, spender) in std::mem::take(&mut open).into_iter().zip(spenders) {
                let Some(spender) = spender else { continue };
                self.record_spender(result, &spender);
                if result.is_unpaid() {
                    open.push(result);
                }
            }
        }
        on_progress(count);
        Ok(())
    }

    /// The rows that the ledger as it stands forbids.
    async fn problems(&self, results: &[RowResult]) -> Result<Vec<Problem>, Error> {
        let owed = results.iter().filter(|result| result.is_unpaid());
        let recipients: BTreeSet<_> = owed.map(|result| result.row.payment.to()).collect();
        let missing = self
            .payer
            .client
            .missing_accounts(&Vec::from_iter(recipients))
            .await?;
        let (missing, mut problems) = (BTreeSet::from_iter(missing), Vec::new());
        for result in results {
            let (number, to) = (result.row.number, result.row.payment.to());
            if let (RowStatus::Conflict, Some(message)) = (result.status, &result.message) {
                problems.push(Problem::in_row(number, message.clone()));
            } else if missing.contains(&to) {
                let cause = format!("{to} has no account; a registrar must open it first");
                problems.push(Problem::in_row(number, cause));
            }
        }
        Ok(problems)
    }

    async fn pay_chunk(
        &self,
        chunk: &mut [&mut RowResult],
        must_stop: &AtomicBool,
        on_progress: &impl Fn(usize),
    ) {
        // A row comes round again only if another run's transaction took its attempt, and was void.
        while !must_stop.load(Relaxed) && chunk.iter().any(|result| result.is_unpaid()) {
            let (mut sent, mut transactions) = (Vec::new(), Vec::new());
            for result in chunk.iter_mut().filter(|result| result.is_unpaid()) {
                if let Some(transaction) = self.sign(result) {
                    (self.payer.listener)(Event::Sending(&transaction));
                    transactions.push(transaction);
                    sent.push(result);
                }
            }
            let entries = self.payer.client.send_all(&transactions).await;
            let mut finished = 0;
            for (result, entry) in sent.into_iter().zip(entries) {
                self.record_outcome(result, &entry);
                if matches!(result.status, RowStatus::Conflict | RowStatus::Unknown) {
                    must_stop.store(true, Relaxed);
                }
                finished += usize::from(!result.is_unpaid());
            }
            on_progress(finished);
        }
    }

    /// Signs a row's present attempt, whose outcome is unknown from then on.
    fn sign(&self, result: &mut RowResult) -> Option<Transaction> {
        let operation = result.row.payment.operation(self.payer.address);
        match self.payer.sign(self.sender(result).nonce, vec![operation]) {
            Ok(transaction) => {
                (result.status, result.hash) = (RowStatus::Unknown, Some(transaction.hash()));
                Some(transaction)
            }
            Err(error) => {
                (result.status, result.message) = (RowStatus::Failed, Some(error.to_string()));
                None
            }
        }
    }

    /// Records what became of the transaction that this run sent for a row.
    fn record_outcome(&self, result: &mut RowResult, entry: &Entry) {
        let message = || Some(format!("its transaction {}", words::status(entry)));
        if let Some(spender) = &entry.spent_by {
            self.record_spender(result, spender);
        } else if entry.status == Standing::Committed {
            result.set(RowStatus::Paid, entry, None);
        } else if entry.is_final {
            result.set(RowStatus::Failed, entry, message());
        } else {
            result.set(RowStatus::Unknown, entry, message());
        }
    }

    /// Records that another transaction is proved to have spent a row's present attempt.
    fn record_spender(&self, result: &mut RowResult, spender: &Entry) {
        let payment = &result.row.payment;
        match payment.attempt(self.payer.address, spender) {
            Attempt::Paid => result.set(RowStatus::AlreadyPaid, spender, None),
            Attempt::Void => {
                *result = RowResult::unpaid(result.row.clone(), result.attempt.saturating_add(1));
            }
            Attempt::Conflict => {
                let message = payment.conflict(spender, &self.assets);
                result.set(RowStatus::Conflict, spender, Some(message));
            }
        }
    }
}
