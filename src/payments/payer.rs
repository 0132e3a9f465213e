//! An account with its keys, which makes one transaction at a time and never the same one twice.

use std::{fmt, sync::Arc, time::Duration};

use super::{
    Batch, Error, Event, Payment,
    batch::{self, Attempt, cancels_since},
    send::{self, Listener, require_committed},
};
use crate::{
    amounts::Assets,
    api::Entry,
    chain::Height,
    client::{self, Client},
    crypto::{Hash, PublicKey, SecretKey},
    ledger::{Address, Body, Malformed, Nonce, Operation, Reason, Sender, Transaction},
};

/// An instant to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deadline {
    /// In milliseconds since 1970.
    AtMs(u64),
    /// This long after the moment at which it is used.
    After(Duration),
}

impl Deadline {
    /// The instant, in milliseconds since 1970. For `now_ms`, give [`Client::time_ms`].
    pub fn time_ms(self, now_ms: u64) -> u64 {
        match self {
            Self::AtMs(time_ms) => time_ms,
            Self::After(length) => {
                now_ms.saturating_add(length.as_millis().try_into().unwrap_or(u64::MAX))
            }
        }
    }
}

/// A transaction that is proved to have committed.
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
    keys: Arc<[SecretKey]>,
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
        Self {
            client: client.clone(),
            address,
            listener: Arc::new(|_| ()),
            allows_repeats: false,
            begun_at: None,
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
    /// If the reference is cancelled meanwhile, it stops with [`Error::Failed`].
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
        let is_paid_by = |spender: &Entry| payment.attempt(from, spender) == Attempt::Paid;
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
                if is_paid_by(&earlier) {
                    return Ok(Committed::new(earlier, true));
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
            let transaction = self.sign(current.nonce, vec![payment.operation(from)])?;
            let entry = self.check_and_send(&transaction).await?;
            match entry.spent_by {
                None => {
                    return Ok(Committed::new(
                        require_committed(client, entry).await?,
                        false,
                    ));
                }
                Some(other) if is_paid_by(&other) => return Ok(Committed::new(*other, true)),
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
        let transaction = self.sign(
            nonce.unwrap_or_else(|| self.client.next_nonce()),
            operations,
        )?;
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
            Some(other) if other.has_committed(&transaction.body().operations) => {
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
        self.keys.iter().map(SecretKey::public).collect()
    }

    pub(super) fn sign(
        &self,
        nonce: Nonce,
        operations: Vec<Operation>,
    ) -> Result<Transaction, Malformed> {
        self.body(nonce, operations)
            .sign(&self.client.chain_id(), self.keys.iter())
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
