//! Looks the rows of a run up on the chain, checks them, and sends them.

use std::{
    collections::{BTreeSet, HashMap},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{RowResult, RowStatus, refuse_if_any, sealing::Readers, unpaid};
use crate::{
    amounts::Assets,
    api::{Entry, Standing},
    chain::Height,
    clock::now_ms,
    ledger::{Body, Nonce, Reason, Sender, Transaction},
    payments::{
        Batch, Error, Event, Payer, Problem,
        batch::{self, Attempt, cancels_since},
    },
    words,
};

/// What all rows of a run share.
#[derive(Debug)]
pub(super) struct Context {
    pub payer: Payer,
    pub batch: Batch,
    pub assets: Assets,
    /// How far the chain had come when the run was planned.
    pub began: Height,
    pub readers: Readers,
    /// A bundle's rows, which others have signed.
    pub signed: Option<HashMap<Nonce, Transaction>>,
}

impl Context {
    fn sender(&self, result: &RowResult) -> Sender {
        let reference = result.row.payment.reference();
        self.batch
            .sender(self.payer.address, reference, result.attempt)
    }

    /// Reads what earlier runs did. A node that hides a payment gains nothing: its nonce is spent.
    pub async fn look_up(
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
    pub async fn problems(&self, results: &[RowResult]) -> Result<Vec<Problem>, Error> {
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
                problems.push(Problem::coded("AM05", message).at(number));
            } else if missing.contains(&to) {
                let cause = format!("{to} has no account; a registrar must open it first");
                problems.push(Problem::coded("AC03", cause).at(number));
            } else if let Err(cause) = conditions.check_payer(self.payer.address) {
                problems.push(Problem::coded("AC02", cause).at(number));
            } else if let (true, Err(cause)) = (result.is_unpaid(), conditions.check_date(now)) {
                problems.push(Problem::coded("DT01", cause).at(number));
            }
        }
        Ok(problems)
    }

    /// Refuses rows that the batch seems to have paid already, and gives the warnings about others.
    pub async fn check_repeats(&self, results: &[RowResult]) -> Result<Vec<Problem>, Error> {
        let owed = results.iter().filter(|result| result.is_unpaid());
        let owed = owed.map(|result| &result.row).collect();
        let all: Vec<_> = results.iter().map(|result| &result.row).collect();
        let mut repeats = self.payer.repeats(&self.batch, &all, owed).await?;
        if !self.payer.allows_repeats {
            for problem in &mut repeats.rewritten {
                problem.code = "AM05";
                problem.cause +=
                    "; restore the reference, or for a new payment give --allow-repeats";
            }
            refuse_if_any(std::mem::take(&mut repeats.rewritten))?;
        }
        repeats.rewritten.extend(repeats.warnings);
        Ok(repeats.rewritten)
    }

    pub async fn pay_chunk(
        &self,
        chunk: &mut [&mut RowResult],
        must_stop: &AtomicBool,
        on_progress: &impl Fn(usize),
    ) {
        // A row comes round again only if its attempt went to another run's failure, or to a
        // cancellation from before this run.
        while !must_stop.load(Relaxed) && chunk.iter().any(|result| result.is_unpaid()) {
            let open = chunk.iter_mut().filter(|result| result.is_unpaid());
            let mut sent: Vec<_> = open.collect();
            let transactions = match self.sign(&mut sent).await {
                Ok(transactions) => transactions,
                Err(error) => {
                    sent.iter_mut().for_each(|result| result.fail(&error));
                    return must_stop.store(true, Relaxed);
                }
            };
            // From here on its outcome is unknown.
            for (result, transaction) in sent.iter_mut().zip(&transactions) {
                (result.status, result.hash) = (RowStatus::Unknown, Some(transaction.hash()));
                (self.payer.listener)(Event::Sending(transaction));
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

    /// Of a row's present attempt.
    pub fn body(&self, result: &RowResult) -> Result<Body, Error> {
        let (row, nonce) = (&result.row, self.sender(result).nonce);
        let mut body = self
            .payer
            .payment_body(nonce, &row.payment, self.readers.of(row))?;
        if let Some(text) = self.readers.public_text(&self.payer, row) {
            body.memo = text;
        }
        Ok(body)
    }

    /// A transaction for each row. One that can have none fails, and leaves the list.
    async fn sign(&self, rows: &mut Vec<&mut &mut RowResult>) -> Result<Vec<Transaction>, Error> {
        let (mut bodies, mut ready) = (Vec::new(), Vec::new());
        rows.retain_mut(|result| {
            let made = match &self.signed {
                None => self.body(result).map(|body| bodies.push(body)),
                Some(signed) => {
                    let spent = "the attempt that was signed has failed, lapsed or been cancelled; make a new bundle";
                    let transaction = signed.get(&self.sender(result).nonce);
                    transaction.map(|one| ready.push(one.clone())).ok_or(Error::Invalid(spent.into()))
                }
            };
            made.inspect_err(|error| result.fail(error)).is_ok()
        });
        ready.extend(self.payer.sign_all(bodies).await?);
        Ok(ready)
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
        let attempt = payment.attempt(self.payer.address, spender);
        if matches!(attempt, Attempt::Paid | Attempt::Waiting) && result.row.is_for_a_bank() {
            let is_same = self.payer.has_same_customers(payment, spender);
            result.is_uncompared = is_same.is_none();
            if is_same == Some(false) {
                let message = format!(
                    "this batch has already used the reference {} for the same sum between other customers \
                     (transaction {}); give each customer's file a batch of its own",
                    words::quote(payment.reference()),
                    spender.hash.unwrap_or_default()
                );
                return result.set(RowStatus::Conflict, spender, Some(message));
            }
        }
        match attempt {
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
