//! An account with its keys, which makes one transaction at a time and never the same one twice.

use std::{fmt, sync::Arc};

use super::{
    Batch, Deadline, Error, Event, Payment, QueueTerms,
    batch::{self, Attempt, cancels_since},
    send::{self, Listener, require_committed},
};
use crate::{
    amounts::Assets,
    api::Entry,
    chain::Height,
    client::{self, Client, Keyring},
    crypto::{Hash, Key, KeyError, PublicKey, SealingKey, SecretKey},
    ledger::{Address, Body, Nonce, Operation, Reason, Sender, Transaction},
};

/// A transaction that is proved to have committed. If it may queue a payment, ask
/// [`Entry::is_settled`] whether that has been made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Committed {
    pub hash: Hash,
    pub entry: Entry,
    /// Whether another call had done it, so that this one did nothing.
    pub is_repeat: bool,
}

impl Committed {
    fn new(entry: Entry, is_repeat: bool) -> Self {
        Self {
            hash: entry.hash.unwrap_or_default(),
            entry,
            is_repeat,
        }
    }
}

/// An account, and the keys that sign for it.
#[derive(Clone)]
#[must_use]
pub struct Payer {
    pub(super) client: Client,
    pub(super) address: Address,
    pub(super) listener: Arc<Listener<'static>>,
    pub(super) allows_repeats: bool,
    pub(super) begun_at: Option<Height>,
    pub(super) terms: Option<QueueTerms>,
    pub(super) auditors: Vec<Address>,
    pub(super) allows_public_details: bool,
    keyring: Keyring,
    keys: Arc<[Key]>,
    memo: String,
    expiry: Option<Deadline>,
}

impl Payer {
    /// Every key signs every transaction, so give only keys of this account.
    pub fn new(
        client: &Client,
        address: Address,
        keys: impl IntoIterator<Item = SecretKey>,
    ) -> Self {
        Self::with_keys(client, address, keys.into_iter().map(Key::from))
    }

    /// As [`Self::new`], for keys that may be kept elsewhere. With none, it can still
    /// [`plan`](Self::plan) a run and make a [`Bundle`](super::Bundle) of it.
    pub fn with_keys(
        client: &Client,
        address: Address,
        keys: impl IntoIterator<Item = Key>,
    ) -> Self {
        Self {
            client: client.clone(),
            address,
            listener: Arc::new(|_| ()),
            allows_repeats: false,
            begun_at: None,
            terms: None,
            auditors: Vec::new(),
            allows_public_details: false,
            keyring: Keyring::default(),
            keys: keys.into_iter().collect(),
            memo: String::new(),
            expiry: None,
        }
    }

    /// A note on each transaction, which every member can read, of at most 256 bytes.
    pub fn memo(self, memo: impl Into<String>) -> Self {
        Self {
            memo: memo.into(),
            ..self
        }
    }

    /// When each transaction lapses if it has not committed: by default, after ten minutes.
    pub fn expiry(self, expiry: Deadline) -> Self {
        Self {
            expiry: Some(expiry),
            ..self
        }
    }

    /// Has [`Self::pay`] and [`Self::plan`] queue what the balance does not cover yet. **A payment that
    /// is queued has not been made**, and the next attempt at its reference is free only once it has
    /// lapsed or been cancelled.
    pub fn queueing(self, terms: QueueTerms) -> Self {
        Self {
            terms: Some(terms),
            ..self
        }
    }

    /// Seals each text to these accounts too, of which there may be six.
    pub fn auditors(self, auditors: Vec<Address>) -> Self {
        Self { auditors, ..self }
    }

    /// Opens the payer's own earlier texts, so that [`Self::plan`] finds a conflict where a row's
    /// reference and sum have gone to another customer of the same bank.
    pub fn keyring(self, keyring: Keyring) -> Self {
        Self { keyring, ..self }
    }

    /// Whether a transaction was between the same customers as a payment. `None` if its text cannot
    /// be read.
    pub(super) fn has_same_customers(&self, payment: &Payment, earlier: &Entry) -> Option<bool> {
        let (body, own) = (earlier.transaction.as_ref()?, payment.details()?);
        let Some(opened) = self.keyring.open(&self.client.chain_id(), body, 0) else {
            return (body.memo == own.to_string()).then_some(true);
        };
        Some(own.customers() == opened.details.customers())
    }

    /// Where the payee of a file's row has no sealing key, puts the row's names, accounts and text in
    /// its memo, **which every member can read for ever**.
    pub fn allow_public_details(self) -> Self {
        Self {
            allows_public_details: true,
            ..self
        }
    }

    /// Lets [`Self::plan`] accept a row that looks like a payment of the same batch under a
    /// rewritten reference. It then gets a warning, and is paid.
    pub fn allow_repeats(self) -> Self {
        Self {
            allows_repeats: true,
            ..self
        }
    }

    /// For a command, which has begun before it has read its file: a cancellation after this block
    /// stops it. Block 0 says only that no node answered in time.
    pub(crate) fn begun_at(self, height: Height) -> Self {
        Self {
            begun_at: (height > Height(0)).then_some(height),
            ..self
        }
    }

    /// Calls `listener` before each transaction is sent.
    pub fn on_event(self, listener: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self {
            listener: Arc::new(listener),
            ..self
        }
    }

    /// Makes a payment, unless its reference has been paid in this batch. It is always safe to call
    /// again: after [`Error::Unknown`] that finds out, and after [`Error::Failed`] it tries afresh.
    ///
    /// If the reference is cancelled meanwhile, it stops with [`Error::Failed`]. If it waits in a
    /// queue, and this payer is not [`queueing`](Self::queueing), the error is [`Error::Unknown`].
    pub async fn pay(&self, batch: &Batch, payment: &Payment) -> Result<Committed, Error> {
        self.pay_with_warning(batch, payment, None).await
    }

    /// As [`Self::pay`], but first tells `warn` if the payment looks like a recent one.
    pub(crate) async fn pay_with_warning(
        &self,
        batch: &Batch,
        payment: &Payment,
        warn: Option<&(dyn Fn(&str) + Sync)>,
    ) -> Result<Committed, Error> {
        let (client, from) = (&self.client, self.address);
        let attempt_from =
            |number| batch.current_attempt(client, from, payment.reference(), number);
        let mut current = attempt_from(0).await?;
        let (began, mut sent) = (self.begun_at.unwrap_or(current.first_height), None);
        // A warning that cannot be had is no reason not to pay, and paying names what is wrong.
        if let (Some(warn), None) = (warn, &current.spender)
            && let Ok(Some(warning)) = self.repeat_warning(batch, payment).await
        {
            warn(&warning);
        }
        loop {
            if let Some(earlier) = current.spender {
                match payment.attempt(from, &earlier) {
                    Attempt::Waiting if self.terms.is_none() => {
                        return Err(Error::Unknown(earlier.into()));
                    }
                    Attempt::Paid | Attempt::Waiting => return Ok(Committed::new(earlier, true)),
                    Attempt::Void | Attempt::Conflict => {}
                }
                // The conflict is proved, and without the decimals it can still be told in units.
                let assets = Assets::fetch(client).await.unwrap_or_default();
                return Err(Error::Conflict {
                    message: payment.conflict(&earlier, &assets),
                    earlier: earlier.into(),
                });
            }
            if let Some(cancellation) = current.cancellation
                && cancels_since(&cancellation, began)
            {
                return Err(stopped_by(cancellation, sent));
            }
            let readers = self.readers(payment).await?;
            let transaction = self
                .sign(self.payment_body(current.nonce, payment, &readers)?)
                .await?;
            let entry = self.check_and_send(&transaction).await?;
            match entry.spent_by {
                None => {
                    return Ok(Committed::new(
                        require_committed(client, entry).await?,
                        false,
                    ));
                }
                Some(other) if payment.attempt(from, &other) == Attempt::Paid => {
                    return Ok(Committed::new(*other, true));
                }
                // Another call took this attempt, so these bytes can never pay.
                Some(_) => sent = Some(transaction),
            }
            current = attempt_from(current.number).await?;
        }
    }

    /// Commits any operations, all or none. With a nonce of the caller's own, a repeat of the call
    /// reports the first and does nothing. **Without one, a repeat acts again.**
    pub async fn commit(
        &self,
        nonce: Option<Nonce>,
        operations: Vec<Operation>,
    ) -> Result<Committed, Error> {
        let body = self.body(
            nonce.unwrap_or_else(|| self.client.next_nonce()),
            operations,
        );
        self.commit_body(body, nonce).await
    }

    /// As [`Self::commit`]. `nonce` is the body's, if the caller chose it.
    pub(crate) async fn commit_body(
        &self,
        body: Body,
        nonce: Option<Nonce>,
    ) -> Result<Committed, Error> {
        let transaction = self.sign(body).await?;
        // A repeat must learn of the first call even if the account has been frozen since.
        let spender = match nonce {
            Some(nonce) => self.client.spent_by(self.sender(nonce)).await?,
            None => None,
        };
        let entry = match spender {
            Some(other) => Entry::superseded(transaction.hash(), other),
            None => self.check_and_send(&transaction).await?,
        };
        match entry.spent_by {
            Some(mut other) if other.has_committed(&transaction.body().operations) => {
                // If this fails, what it has queued still counts as waiting.
                let _ = self.client.refresh([&mut *other]).await;
                Ok(Committed::new(*other, true))
            }
            _ => Ok(Committed::new(
                require_committed(&self.client, entry).await?,
                false,
            )),
        }
    }

    /// The body that it would sign, with its memo and its expiry.
    pub fn body(&self, nonce: Nonce, operations: Vec<Operation>) -> Body {
        let mut body = self.client.body(self.address, nonce, operations);
        body.memo.clone_from(&self.memo);
        if let Some(expiry) = self.expiry {
            body.expires_at_ms = expiry.time_ms(self.client.time_ms());
        }
        body
    }

    pub(super) fn sender(&self, nonce: Nonce) -> Sender {
        Sender {
            address: self.address,
            nonce,
        }
    }

    pub(super) fn public_keys(&self) -> Vec<PublicKey> {
        self.keys.iter().map(Key::public).collect()
    }

    pub(super) async fn sign(&self, body: Body) -> Result<Transaction, Error> {
        Ok(self.sign_all(vec![body]).await?.swap_remove(0))
    }

    pub(super) async fn sign_all(&self, bodies: Vec<Body>) -> Result<Vec<Transaction>, Error> {
        let (keys, chain_id) = (self.keys.clone(), self.client.chain_id());
        let sign = move |body: Body| {
            let (hash, mut signatures) = (body.hash(&chain_id), Vec::new());
            for key in keys.iter() {
                signatures.push((key.public(), key.sign(&hash)?));
            }
            Ok(Transaction::new(&chain_id, body, signatures)?)
        };
        let sign_all = move || bodies.into_iter().map(sign).collect();
        if self.keys.iter().all(|key| key.in_memory().is_some()) {
            return sign_all();
        }
        tokio::task::spawn_blocking(sign_all)
            .await
            .map_err(KeyError::new)?
    }

    /// The keys to seal a payment's details to, if it has any.
    pub(super) async fn readers(&self, payment: &Payment) -> Result<Vec<SealingKey>, Error> {
        if payment.details().is_none() {
            return Ok(Vec::new());
        }
        Ok(self
            .client
            .readers(self.address, payment.to(), &self.auditors)
            .await?)
    }

    pub(super) fn payment_body(
        &self,
        nonce: Nonce,
        payment: &Payment,
        readers: &[SealingKey],
    ) -> Result<Body, Error> {
        let operation = payment.operation(self.address, self.terms, self.client.time_ms());
        let mut body = self.body(nonce, vec![operation]);
        if let Some(details) = payment.details().filter(|_| !readers.is_empty()) {
            details.attach(&mut body, &self.client.chain_id(), readers)?;
        }
        body.check()?;
        Ok(body)
    }

    pub(super) async fn check_and_send(&self, transaction: &Transaction) -> Result<Entry, Error> {
        send::check(&self.client, transaction).await?;
        Ok(send::send(&self.client, transaction, &*self.listener).await)
    }
}

/// The error of a payment that was cancelled while under way, with the last that it had sent.
fn stopped_by(cancellation: Entry, sent: Option<Transaction>) -> Error {
    let message = batch::cancelled(&cancellation);
    let Some(sent) = sent else {
        return Error::NotSent {
            hash: None,
            cause: client::Error::Refused {
                reason: Reason::NonceUsed,
                message,
            },
        };
    };
    Error::Failed(Box::new(Entry {
        message: Some(message),
        transaction: Some(sent.body().clone()),
        ..Entry::superseded(sent.hash(), cancellation)
    }))
}

impl fmt::Debug for Payer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Payer({})", self.address)
    }
}
