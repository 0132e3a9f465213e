//! Pays many rows of one batch: finds out where each stands on the chain, checks them all, and
//! pays those that are owed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::{
    Batch, Error, Event, Payer, Problem, Row,
    batch::{self, Attempt, cancels_since},
    file::repeated_references,
};
use crate::{
    amounts::Assets,
    api::{Entry, MAX_BATCH, Queued, Standing},
    chain::Height,
    client::now_ms,
    crypto::{Hash, SealingKey},
    ledger::{Account, Address, AssetCode, QueueStatus, Reason, Sender, Transaction, Units},
    words,
};

/// Rows in one request, and requests under way: enough that the next block is full when one
/// commits.
const CHUNK_ROWS: usize = 1_024;
const CHUNKS_IN_FLIGHT: usize = 4;

/// Where a row stands. But for `Queued`, they go from the best news to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RowStatus {
    /// This run has paid it, or has seen it settle.
    Paid,
    /// Another run has paid it, with the same recipient, amount and asset.
    AlreadyPaid,
    /// This run has not sent it.
    Unpaid,
    /// This run's transaction is proved never to pay, or the row was cancelled during the run. The
    /// next run tries again.
    Failed,
    /// Its reference was paid with other content.
    Conflict,
    /// It was sent, and may still pay.
    Unknown,
    /// It waits in its payer's queue. It has not paid, and may yet.
    Queued,
}

impl RowStatus {
    pub(crate) const ALL: [Self; 7] = [
        Self::Paid,
        Self::AlreadyPaid,
        Self::Unpaid,
        Self::Failed,
        Self::Conflict,
        Self::Unknown,
        Self::Queued,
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
            Self::Queued => "queued",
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
    /// Whether it is `Failed` because somebody cancelled it during this run.
    pub is_cancelled: bool,
    /// If it has had to wait in a queue: its id there, and the transaction that ended the wait.
    pub queued: Option<Queued>,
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
            is_cancelled: false,
            queued: None,
            attempt,
        }
    }

    fn is_unpaid(&self) -> bool {
        self.status == RowStatus::Unpaid
    }

    fn set(&mut self, status: RowStatus, entry: &Entry, message: Option<String>) {
        (self.status, self.hash, self.height) = (status, entry.hash, entry.height);
        (self.reason, self.message, self.is_cancelled) = (entry.reason, message, false);
        self.queued = entry.queued.first().cloned();
    }
}

/// What the rows came to in one asset when the run was planned.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Total {
    pub rows: usize,
    pub units: Units,
    /// The part of `units` that no earlier run had paid or queued.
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
    warnings: Vec<Problem>,
    is_checked: bool,
}

impl Payer {
    /// Finds out which rows earlier runs have paid, and sends nothing. A repeated reference, a
    /// conflict or a recipient with no account refuses all rows, with [`Error::Rows`]. So does a
    /// row that its file gives to another payer or a later date, and one that the batch seems to
    /// have paid before its reference was rewritten: see [`Self::allow_repeats`].
    ///
    /// `on_progress` is given the number of rows that have been looked up since its last call.
    pub async fn plan(
        &self,
        batch: &Batch,
        rows: Vec<Row>,
        on_progress: impl Fn(usize) + Sync,
    ) -> Result<Run, Error> {
        refuse_if_any(repeated_references(&rows))?;
        // The balance is read first, so that rows which an earlier run is still paying cannot count
        // both as owed and as gone from it.
        let reply = self.client.account(self.address).await?;
        let mut context = Context {
            payer: self.clone(),
            batch: batch.clone(),
            assets: Assets::fetch(&self.client).await?,
            began: self.begun_at.unwrap_or(reply.height),
            readers: BTreeMap::new(),
        };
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
        for result in results.iter().filter(|result| result.is_unpaid()) {
            let payment = &result.row.payment;
            if payment.details().is_some() && !context.readers.contains_key(&payment.to()) {
                context
                    .readers
                    .insert(payment.to(), self.readers(payment).await?);
            }
        }
        Ok(Run {
            warnings: context.check_repeats(&results).await?,
            totals: totals(&results, reply.account.as_ref())?,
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

    /// The rows that will be paid, and look like payments of the last week. Show them to a person
    /// before [`Self::pay`].
    pub fn warnings(&self) -> &[Problem] {
        &self.warnings
    }

    /// Checks that the keys suffice for the unpaid rows, and the balance too unless they may be
    /// queued. It is the end of a dry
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
        if payer.terms.is_some() {
            payer.client.require_version_2().await?;
        }
        let mut shortfalls = Vec::new();
        for (&asset, total) in &self.totals {
            if total.owed > total.balance && payer.terms.is_none() {
                shortfalls.push(format!(
                    "{} is still to pay, and the account has {}, so {} is {} short",
                    assets.money(asset, total.owed),
                    assets.money(asset, total.balance),
                    payer.address,
                    assets.money(asset, Units(total.owed.0 - total.balance.0))
                ));
            }
        }
        if !shortfalls.is_empty() {
            return Err(Error::InsufficientFunds(shortfalls.join("; ")));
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

    /// Finds out what has become of the queued rows, and waits until none is left or the client's
    /// timeout passes with none having ended. One that lapses or is cancelled has then failed. The
    /// results stay true after an error, and if this future is dropped.
    pub async fn wait(&mut self) -> Result<(), Error> {
        let is_queued = |result: &&mut RowResult| result.status == RowStatus::Queued;
        let mut rows: Vec<_> = self.results.iter_mut().filter(is_queued).collect();
        let mut queued: Vec<_> = rows.iter().filter_map(|row| row.queued.clone()).collect();
        let client = &self.context.payer.client;
        let result = client.wait_for_payments(queued.iter_mut().collect()).await;
        for (row, queued) in rows.iter_mut().zip(queued) {
            row.status = match queued.status {
                QueueStatus::Waiting => RowStatus::Queued,
                QueueStatus::Settled => RowStatus::Paid,
                QueueStatus::Cancelled | QueueStatus::Lapsed => RowStatus::Failed,
            };
            row.is_cancelled = queued.status == QueueStatus::Cancelled;
            row.message = queued.status.is_void().then(|| words::queued(&queued));
            row.queued = Some(queued);
        }
        Ok(result?)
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
    /// How far the chain had come when the run was planned.
    began: Height,
    /// The keys to seal to, by payee.
    readers: BTreeMap<Address, Vec<SealingKey>>,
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
        self.follow_attempts(unpaid(page)).await?;
        on_progress(page.len());
        Ok(())
    }

    /// Moves each row on past its spent attempts. A cancelled one may have been paid since.
    async fn follow_attempts(&self, mut open: Vec<&mut RowResult>) -> Result<(), Error> {
        while !open.is_empty() {
            let senders: Vec<_> = open.iter().map(|result| self.sender(result)).collect();
            let mut spenders = self.payer.client.spenders(&senders).await?;
            let found: Vec<_> = spenders.iter_mut().flatten().collect();
            self.payer.client.refresh(found).await?;
            for (result, spender) in std::mem::take(&mut open).into_iter().zip(spenders) {
                let Some(spender) = spender else { continue };
                self.record_spender(result, &spender);
                if result.is_unpaid() || result.is_cancelled {
                    open.push(result);
                }
            }
        }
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
        let now = now_ms();
        for result in results {
            let (number, to) = (result.row.number, result.row.payment.to());
            let conditions = &result.row.conditions;
            if let (RowStatus::Conflict, Some(message)) = (result.status, &result.message) {
                problems.push(Problem::in_row(number, message.clone()));
            } else if missing.contains(&to) {
                let cause = format!("{to} has no account; a registrar must open it first");
                problems.push(Problem::in_row(number, cause));
            } else if let Err(cause) = conditions.check_payer(self.payer.address) {
                problems.push(Problem::in_row(number, cause));
            } else if let (true, Err(cause)) = (result.is_unpaid(), conditions.check_date(now)) {
                problems.push(Problem::in_row(number, cause));
            }
        }
        Ok(problems)
    }

    /// Refuses rows that the batch seems to have paid already, and gives the warnings about others.
    async fn check_repeats(&self, results: &[RowResult]) -> Result<Vec<Problem>, Error> {
        let owed = results.iter().filter(|result| result.is_unpaid());
        let owed = owed.map(|result| &result.row).collect();
        let all: Vec<_> = results.iter().map(|result| &result.row).collect();
        let mut repeats = self.payer.repeats(&self.batch, &all, owed).await?;
        if !self.payer.allows_repeats {
            for problem in &mut repeats.rewritten {
                problem.cause +=
                    "; restore the reference, or for a new payment give --allow-repeats";
            }
            refuse_if_any(std::mem::take(&mut repeats.rewritten))?;
        }
        repeats.rewritten.extend(repeats.warnings);
        Ok(repeats.rewritten)
    }

    async fn pay_chunk(
        &self,
        chunk: &mut [&mut RowResult],
        must_stop: &AtomicBool,
        on_progress: &impl Fn(usize),
    ) {
        // A row comes round again only if its attempt went to another run's failure, or to a
        // cancellation from before this run.
        while !must_stop.load(Relaxed) && chunk.iter().any(|result| result.is_unpaid()) {
            let (mut sent, mut transactions) = (Vec::new(), Vec::new());
            for result in chunk.iter_mut().filter(|result| result.is_unpaid()) {
                if let Some(transaction) = self.sign(result) {
                    (self.payer.listener)(Event::Sending(&transaction));
                    transactions.push(transaction);
                    sent.push(result);
                }
            }
            let mut entries = self.payer.client.send_all(&transactions).await;
            // If this fails, what another run has queued counts as waiting, which frees no attempt.
            let others: Vec<_> = entries
                .iter_mut()
                .filter_map(|entry| entry.spent_by.as_deref_mut())
                .collect();
            let _ = self.payer.client.refresh(others).await;
            let (mut finished, mut cancelled) = (0, Vec::new());
            for (result, entry) in sent.into_iter().zip(entries) {
                self.record_outcome(result, &entry);
                if matches!(result.status, RowStatus::Conflict | RowStatus::Unknown) {
                    must_stop.store(true, Relaxed);
                }
                finished += usize::from(!result.is_unpaid());
                if result.is_cancelled {
                    cancelled.push(&mut **result);
                }
            }
            // If this fails, it stays true that this run has not paid them.
            let _ = self.follow_attempts(cancelled).await;
            on_progress(finished);
        }
    }

    /// Signs a row's present attempt, whose outcome is unknown from then on.
    fn sign(&self, result: &mut RowResult) -> Option<Transaction> {
        let payment = &result.row.payment;
        let readers = self
            .readers
            .get(&payment.to())
            .map_or(&[][..], Vec::as_slice);
        match self
            .payer
            .sign_payment(self.sender(result).nonce, payment, readers)
        {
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
        } else if entry.is_waiting() {
            result.set(RowStatus::Queued, entry, None);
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
        // Even one that differs from the row may still be paid.
        for queued in spender.queued.iter().filter(|_| spender.is_waiting()) {
            (self.payer.listener)(Event::Waiting(queued.id));
        }
        match payment.attempt(self.payer.address, spender) {
            Attempt::Paid => result.set(RowStatus::AlreadyPaid, spender, None),
            Attempt::Waiting => result.set(RowStatus::Queued, spender, None),
            Attempt::Void => {
                let next = result.attempt.saturating_add(1);
                if cancels_since(spender, self.began) {
                    result.set(RowStatus::Failed, spender, Some(batch::cancelled(spender)));
                    (result.reason, result.is_cancelled) = (Some(Reason::NonceUsed), true);
                } else if !result.is_cancelled {
                    *result = RowResult::unpaid(result.row.clone(), next);
                }
                result.attempt = next;
            }
            Attempt::Conflict => {
                let message = payment.conflict(spender, &self.assets);
                result.set(RowStatus::Conflict, spender, Some(message));
            }
        }
    }
}
