//! Pays many rows of one batch: finds out where each stands on the chain, checks them all, and
//! pays those that are owed.

mod result;
mod rows;
mod sealing;

use std::{
    collections::{BTreeMap, HashMap},
    sync::atomic::AtomicBool,
};

use futures::{StreamExt, TryStreamExt, stream};

pub use result::{RowResult, RowStatus};
use rows::Context;
use sealing::Readers;

use super::{Batch, Error, Payer, Problem, Row, file::repeated_references};
use crate::{
    amounts::Assets,
    api::MAX_BATCH,
    crypto::PublicKey,
    ledger::{Account, AssetCode, Body, Nonce, QueueStatus, Transaction, Units},
    words,
};

/// Rows in one request, and requests under way: enough that the next block is full when one
/// commits.
const CHUNK_ROWS: usize = 1_024;
const CHUNKS_IN_FLIGHT: usize = 4;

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
    /// Those that sign, or have signed.
    keys: Vec<PublicKey>,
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
        let mut run = self.look_up(batch, rows, on_progress).await?;
        run.context.readers = Readers::find(self, &run.results).await?;
        run.warnings = run.context.check_repeats(&run.results).await?;
        Ok(run)
    }

    /// The part of planning that a bundle goes through again when it is submitted.
    pub(super) async fn look_up(
        &self,
        batch: &Batch,
        rows: Vec<Row>,
        on_progress: impl Fn(usize) + Sync,
    ) -> Result<Run, Error> {
        refuse_if_any(repeated_references(&rows))?;
        // The balance is read first, so that rows which an earlier run is still paying cannot count
        // both as owed and as gone from it.
        let reply = self.client.account(self.address).await?;
        let context = Context {
            payer: self.clone(),
            batch: batch.clone(),
            assets: Assets::fetch(&self.client).await?,
            began: self.begun_at.unwrap_or(reply.height),
            readers: Readers::default(),
            signed: None,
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
        Ok(Run {
            warnings: Vec::new(),
            keys: self.public_keys(),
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

    /// How many unpaid rows have names or a text that their payee has no key for.
    pub fn unsealed_rows(&self) -> usize {
        let is_unsealed = |result: &&RowResult| {
            result.is_unpaid()
                && result.row.payment.details().is_some()
                && self.context.readers.of(&result.row).is_empty()
        };
        self.results.iter().filter(is_unsealed).count()
    }

    /// How many rows for banks count as sent by their reference and sum alone, since the earlier
    /// payment's customers are sealed. See [`Payer::keyring`].
    pub fn uncompared_rows(&self) -> usize {
        self.results
            .iter()
            .filter(|result| result.is_uncompared)
            .count()
    }

    /// The rows that will be paid, and look like payments of the last week. Show them to a person
    /// before [`Self::pay`].
    pub fn warnings(&self) -> &[Problem] {
        &self.warnings
    }

    /// Checks that the keys suffice for the unpaid rows, and the balance too unless they may be
    /// queued. It is the end of a dry run, and [`Self::pay`] does it if the caller has not.
    pub async fn check(&mut self) -> Result<(), Error> {
        if self.is_checked || !self.results.iter().any(RowResult::is_unpaid) {
            return Ok(());
        }
        let payer = &self.context.payer;
        let authority = payer.client.authority(&[payer.address], &self.keys).await;
        authority
            .and_then(|authority| authority.check())
            .map_err(|cause| Error::NotSent { hash: None, cause })?;
        if payer.terms.is_some() {
            payer.client.require_version_2().await?;
        }
        self.check_funds()?;
        self.is_checked = true;
        Ok(())
    }

    /// Whether the balance covers the unpaid rows, unless they may be queued.
    pub fn check_funds(&self) -> Result<(), Error> {
        let Context { payer, assets, .. } = &self.context;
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
        Ok(())
    }

    pub(super) fn payer_and_batch(&self) -> (&Payer, &Batch) {
        (&self.context.payer, &self.context.batch)
    }

    /// The rows that are still to pay, each with what would be signed for it.
    pub(super) fn unsigned(&self) -> impl Iterator<Item = Result<(&RowResult, Body), Error>> {
        let unpaid = self.results.iter().filter(|result| result.is_unpaid());
        unpaid.map(|result| Ok((result, self.context.body(result)?)))
    }

    /// It sends these, and signs nothing itself.
    pub(super) fn with_signed(
        mut self,
        keys: Vec<PublicKey>,
        signed: HashMap<Nonce, Transaction>,
    ) -> Self {
        (self.keys, self.context.signed) = (keys, Some(signed));
        self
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
