//! Finds out where each row of a batch stands on the chain, and pays those that are owed.

use std::cell::Cell;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use serde::Serialize;

use super::file::Row;
use crate::{
    api::{Entry, MAX_BATCH, Standing},
    chain::Height,
    cli::common::{
        assets::Assets,
        batch::{self, Spent},
        words,
    },
    client::Client,
    crypto::{Hash, SecretKey},
    ledger::{Address, Nonce, Operation, Reason, Sender},
};

/// Rows in one request, and requests under way: enough that the next block is full when one commits.
const CHUNK_ROWS: usize = 1_024;
const CHUNKS_IN_FLIGHT: usize = 4;

/// Where a row stands, from the best news to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    Paid,
    AlreadyPaid,
    /// This run has not sent it.
    Unpaid,
    /// This run's transaction is proved never to pay.
    Failed,
    /// Its reference was paid with other content.
    Conflict,
    /// It was sent, and may still pay.
    Unknown,
}

impl State {
    pub const ALL: [Self; 6] = [
        Self::Paid,
        Self::AlreadyPaid,
        Self::Unpaid,
        Self::Failed,
        Self::Conflict,
        Self::Unknown,
    ];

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
pub(super) struct Payment {
    pub row: Row,
    pub state: State,
    pub hash: Option<Hash>,
    pub height: Option<Height>,
    pub reason: Option<Reason>,
    pub message: Option<String>,
    attempt: u32,
}

impl Payment {
    pub fn new(row: Row) -> Self {
        Self {
            row,
            state: State::Unpaid,
            hash: None,
            height: None,
            reason: None,
            message: None,
            attempt: 0,
        }
    }

    fn set(&mut self, state: State, entry: &Entry, message: Option<String>) {
        (self.state, self.hash, self.height) = (state, entry.hash, entry.height);
        (self.reason, self.message) = (entry.reason, message);
    }
}

pub(super) struct Run<'a> {
    pub client: &'a Client,
    pub assets: &'a Assets,
    pub batch: &'a str,
    pub from: Address,
}

fn unpaid(payments: &mut [Payment]) -> Vec<&mut Payment> {
    payments
        .iter_mut()
        .filter(|payment| payment.state == State::Unpaid)
        .collect()
}

impl Run<'_> {
    fn operation(
        &self,
        Row {
            reference,
            to,
            asset,
            units,
            ..
        }: &Row,
    ) -> Operation {
        Operation::Transfer {
            from: self.from,
            to: *to,
            asset: *asset,
            units: *units,
            reference: reference.clone(),
        }
    }

    fn sender(&self, payment: &Payment) -> Sender {
        Sender {
            address: self.from,
            nonce: Nonce::for_payment(self.batch, &payment.row.reference, payment.attempt),
        }
    }

    /// Takes in that another transaction is proved to have spent a row's current attempt.
    fn note_spender(&self, payment: &mut Payment, spender: &Entry) {
        let operation = self.operation(&payment.row);
        match Spent::by(spender, &operation) {
            Spent::Paid => payment.set(State::AlreadyPaid, spender, None),
            Spent::Void => {
                *payment = Payment {
                    attempt: payment.attempt.saturating_add(1),
                    ..Payment::new(payment.row.clone())
                };
            }
            Spent::Otherwise => {
                payment.set(
                    State::Conflict,
                    spender,
                    Some(batch::conflict(&operation, spender, self.assets)),
                );
            }
        }
    }

    /// Reads what earlier runs did. A node that hides a payment gains nothing: its nonce is spent.
    pub async fn survey(&self, payments: &mut [Payment], bar: &ProgressBar) -> Result<()> {
        let pages = payments.chunks_mut(MAX_BATCH).map(|page| async move {
            let (count, mut open) = (page.len(), unpaid(page));
            while !open.is_empty() {
                let senders: Vec<_> = open.iter().map(|payment| self.sender(payment)).collect();
                let spenders = self.client.spenders(&senders).await?;
                let spent = open
                    .into_iter()
                    .zip(spenders)
                    .filter_map(|(payment, spender)| {
                        self.note_spender(payment, &spender?);
                        (payment.state == State::Unpaid).then_some(payment)
                    });
                open = spent.collect();
            }
            bar.inc(count as u64);
            anyhow::Ok(())
        });
        stream::iter(pages)
            .buffered(CHUNKS_IN_FLIGHT)
            .try_collect()
            .await
    }

    /// Pays every unpaid row, until one conflicts or has no outcome. Dropping this leaves each row's
    /// state true.
    pub async fn pay(&self, payments: &mut [Payment], keys: &[SecretKey], bar: &ProgressBar) {
        let (stop, mut open) = (&Cell::new(false), unpaid(payments));
        let chunks = stream::iter(open.chunks_mut(CHUNK_ROWS));
        chunks
            .for_each_concurrent(CHUNKS_IN_FLIGHT, |chunk| {
                self.pay_chunk(chunk, keys, stop, bar)
            })
            .await;
    }

    async fn pay_chunk(
        &self,
        chunk: &mut [&mut Payment],
        keys: &[SecretKey],
        stop: &Cell<bool>,
        bar: &ProgressBar,
    ) {
        // A row comes round again only if an earlier run's transaction took its attempt, and failed.
        while !stop.get() && chunk.iter().any(|payment| payment.state == State::Unpaid) {
            let (mut sent, mut transactions) = (Vec::new(), Vec::new());
            for payment in chunk
                .iter_mut()
                .filter(|payment| payment.state == State::Unpaid)
            {
                let body = self.client.body(
                    self.from,
                    self.sender(payment).nonce,
                    vec![self.operation(&payment.row)],
                );
                match body.sign(&self.client.chain_id(), keys) {
                    Ok(transaction) => {
                        (payment.state, payment.hash) = (State::Unknown, Some(transaction.hash()));
                        transactions.push(transaction);
                        sent.push(payment);
                    }
                    Err(error) => {
                        (payment.state, payment.message) = (State::Failed, Some(error.to_string()))
                    }
                }
            }
            for (payment, entry) in sent
                .into_iter()
                .zip(self.client.send_all(&transactions).await)
            {
                match &entry.spent_by {
                    Some(spender) => self.note_spender(payment, spender),
                    None if entry.status == Standing::Committed => {
                        payment.set(State::Paid, &entry, None)
                    }
                    None => {
                        let state = if entry.is_final {
                            State::Failed
                        } else {
                            State::Unknown
                        };
                        payment.set(
                            state,
                            &entry,
                            Some(format!("its transaction {}", words::fate(&entry))),
                        );
                    }
                }
                stop.set(stop.get() || matches!(payment.state, State::Conflict | State::Unknown));
                bar.inc(u64::from(payment.state != State::Unpaid));
            }
        }
    }
}
