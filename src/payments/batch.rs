//! The rule by which a reference is paid once within a batch, with no record but the chain.
//!
//! Each attempt has its own nonce, and the next is tried only with proof that the last was void.
//! A cancellation frees the next attempt only for a call that begins after it.

use std::str::FromStr;

use super::{Error, QueueTerms};
use crate::{
    amounts::Assets,
    api::{Entry, Standing},
    chain::Height,
    client::{Client, Details},
    crypto::Hash,
    ledger::{Address, AssetCode, Body, Nonce, Operation, Sender, Units},
    words,
};

const MAX_REFERENCE_BYTES: usize = 64;
/// A nonce does not show its batch, so that is found by trying this many attempts.
const MAX_RECOGNISED_ATTEMPTS: u32 = 256;

/// The name of a set of payments, within which each reference is paid once. **Under another name,
/// the same reference is a new payment.**
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch(String);

impl FromStr for Batch {
    type Err = Error;

    /// Refuses a name that an unset variable or a stray space may have changed.
    fn from_str(text: &str) -> Result<Self, Error> {
        if text.is_empty() || text.trim() != text {
            let cause = "a batch's name must not be empty, nor start or end with a space";
            return Err(Error::Invalid(cause.into()));
        }
        Ok(Self(text.into()))
    }
}

impl Batch {
    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The account and nonce of one attempt at a reference.
    pub(super) fn sender(&self, address: Address, reference: &str, attempt: u32) -> Sender {
        let nonce = Nonce::for_payment(&self.0, reference, attempt);
        Sender { address, nonce }
    }

    /// Goes through a reference's attempts from number `first` on, up to one that is not void.
    pub(super) async fn current_attempt(
        &self,
        client: &Client,
        address: Address,
        reference: &str,
        first: u32,
    ) -> Result<Current, Error> {
        let (mut first_height, mut cancellation) = (None, None);
        for number in first..u32::MAX {
            let sender = self.sender(address, reference, number);
            let (mut spender, height) = client.spent_by_as_of(sender).await?;
            client.refresh(&mut spender).await?;
            let first_height = *first_height.get_or_insert(height);
            match spender {
                Some(void) if cancellation_of(&void).is_some() => cancellation = Some(void),
                Some(void) if is_void(&void) => {}
                spender => {
                    return Ok(Current {
                        number,
                        nonce: sender.nonce,
                        spender,
                        cancellation,
                        first_height,
                    });
                }
            }
        }
        Err(Error::Invalid(
            "every attempt at this reference is spent".into(),
        ))
    }

    /// For each reference, the attempt that was not void, if there has been one.
    pub(super) async fn earlier(
        &self,
        client: &Client,
        address: Address,
        references: &[&str],
    ) -> Result<Vec<Option<Entry>>, Error> {
        let mut found = vec![None; references.len()];
        let (mut open, mut attempt) = (Vec::from_iter(0..references.len()), 0);
        while !open.is_empty() {
            let senders = Vec::from_iter(
                open.iter()
                    .map(|&place| self.sender(address, references[place], attempt)),
            );
            let mut spenders = client.spenders(&senders).await?;
            client
                .refresh(Vec::from_iter(spenders.iter_mut().flatten()))
                .await?;
            for (place, spender) in std::mem::take(&mut open).into_iter().zip(spenders) {
                match spender {
                    Some(entry) if is_void(&entry) => open.push(place),
                    other => found[place] = other,
                }
            }
            attempt += 1;
        }
        Ok(found)
    }

    /// Whether a transaction of this account is an attempt at a reference.
    pub(super) fn has_attempt(&self, address: Address, reference: &str, body: &Body) -> bool {
        (0..MAX_RECOGNISED_ATTEMPTS)
            .any(|number| body.senders == [self.sender(address, reference, number)])
    }
}

/// The first attempt at a reference that is not void.
pub(super) struct Current {
    pub number: u32,
    pub nonce: Nonce,
    /// The transaction that used it, if one has.
    pub spender: Option<Entry>,
    /// The last cancellation among the attempts that were passed over.
    pub cancellation: Option<Entry>,
    /// How far the chain had come when the search began.
    pub first_height: Height,
}

/// A sum for a recipient, under a reference that tells it from the other payments of its batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payment {
    to: Address,
    asset: AssetCode,
    units: Units,
    reference: String,
    details: Option<Box<Details>>,
}

impl Payment {
    /// The reference loses its outer spaces, and must then have 1 to 64 bytes.
    pub fn new(
        to: Address,
        asset: AssetCode,
        units: Units,
        reference: &str,
    ) -> Result<Self, Error> {
        let reference = trim_reference(reference).map_err(Error::Invalid)?.into();
        Ok(Self {
            to,
            asset,
            units,
            reference,
            details: None,
        })
    }

    /// Adds a text that is sealed to the payee and the payer. It is no part of what makes two
    /// payments the same.
    #[must_use]
    pub fn with_details(self, details: Details) -> Self {
        Self {
            details: Some(details.into()),
            ..self
        }
    }

    /// What is to be sealed.
    pub fn details(&self) -> Option<&Details> {
        self.details.as_deref()
    }

    pub(super) fn with_reference(self, reference: &str) -> Result<Self, String> {
        let reference = trim_reference(reference)?.into();
        Ok(Self { reference, ..self })
    }

    /// The recipient.
    pub fn to(&self) -> Address {
        self.to
    }

    /// The asset that is paid.
    pub fn asset(&self) -> AssetCode {
        self.asset
    }

    /// How much, in the asset's smallest unit.
    pub fn units(&self) -> Units {
        self.units
    }

    /// The reference as it is paid.
    pub fn reference(&self) -> &str {
        &self.reference
    }

    /// The payer and the payment, if a transaction is one payment and nothing else.
    pub(super) fn of(body: &Body) -> Option<(Address, Self)> {
        let ([payment] | [payment, Operation::Attach { .. }]) = &body.operations[..] else {
            return None;
        };
        let (Operation::Transfer {
            from,
            to,
            asset,
            units,
            reference,
        }
        | Operation::Queue {
            from,
            to,
            asset,
            units,
            reference,
            ..
        }) = payment
        else {
            return None;
        };
        let payment = Self {
            to: *to,
            asset: *asset,
            units: *units,
            reference: reference.clone(),
            details: None,
        };
        Some((*from, payment))
    }

    /// A transfer, or with terms a payment that may wait. `now_ms` is what a deadline counts from.
    pub(crate) fn operation(
        &self,
        from: Address,
        terms: Option<QueueTerms>,
        now_ms: u64,
    ) -> Operation {
        let (to, asset, units, reference) =
            (self.to, self.asset, self.units, self.reference.clone());
        let transfer = Operation::Transfer {
            from,
            to,
            asset,
            units,
            reference,
        };
        match terms {
            Some(terms) => terms.apply(transfer, now_ms),
            None => transfer,
        }
    }

    /// Whether a transaction is this payment, queued or not.
    pub(super) fn is_made_by(&self, from: Address, spender: &Entry) -> bool {
        let Some((payer, paid)) = spender.transaction.as_ref().and_then(Self::of) else {
            return false;
        };
        payer == from
            && (paid.to, paid.asset, paid.units) == (self.to, self.asset, self.units)
            && Nonce::normal_reference(&paid.reference) == Nonce::normal_reference(&self.reference)
    }

    /// What it means for this payment that `spender`, which is proved to be in a block, has used
    /// the nonce of one of its attempts.
    pub(super) fn attempt(&self, from: Address, spender: &Entry) -> Attempt {
        if is_void(spender) {
            Attempt::Void
        } else if !self.is_made_by(from, spender) {
            // Whatever else committed may have moved money, so it never frees the next attempt.
            Attempt::Conflict
        } else if spender.is_settled() {
            Attempt::Paid
        } else {
            Attempt::Waiting
        }
    }

    /// Explains an [`Attempt::Conflict`].
    pub(super) fn conflict(&self, earlier: &Entry, assets: &Assets) -> String {
        let first = earlier
            .transaction
            .iter()
            .flat_map(|body| &body.operations)
            .next();
        let content = match first {
            Some(operation) => words::operation(operation, assets),
            None => words::UNKNOWN_OPERATIONS.into(),
        };
        format!(
            "the reference {} was already {} in this batch with other content (transaction {}: \
             {content}); a new payment needs a new reference",
            words::quote(&self.reference),
            if earlier.is_waiting() {
                "queued"
            } else {
                "paid"
            },
            earlier.hash.unwrap_or_default(),
        )
    }
}

/// How an attempt at a payment ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Attempt {
    Paid,
    /// It is in its queue, and may yet pay.
    Waiting,
    /// It failed, lapsed or was cancelled, so the next attempt is free.
    Void,
    /// Something else was done under this reference.
    Conflict,
}

/// Whether a transaction in a block did nothing but spend its nonces, and never will do more.
pub(super) fn is_void(entry: &Entry) -> bool {
    entry.status == Standing::Failed || entry.has_committed(&[]) || has_only_queued_in_vain(entry)
}

fn has_only_queued_in_vain(entry: &Entry) -> bool {
    is_all_queued(entry) && entry.queued.iter().all(|queued| queued.status.is_void())
}

/// Whether all that a transaction did was to put payments in queues.
pub(super) fn is_all_queued(entry: &Entry) -> bool {
    let operations = entry.transaction.iter().flat_map(|body| &body.operations);
    let acts = operations.filter(|operation| !matches!(operation, Operation::Attach { .. }));
    !entry.queued.is_empty() && acts.count() == entry.queued.len()
}

/// The block and the transaction by which this attempt was cancelled, if it was.
fn cancellation_of(entry: &Entry) -> Option<(Height, Hash)> {
    if entry.has_committed(&[]) {
        return entry.height.zip(entry.hash);
    }
    let queued = entry
        .queued
        .first()
        .filter(|_| has_only_queued_in_vain(entry))?;
    queued.cancelled_at.zip(queued.ended_by)
}

/// Whether this cancels a payment that was begun when the chain stood at `began`.
pub(super) fn cancels_since(entry: &Entry, began: Height) -> bool {
    cancellation_of(entry).is_some_and(|(height, _)| height > began)
}

/// Explains why a payment that was under way has stopped.
pub(super) fn cancelled(cancellation: &Entry) -> String {
    let (height, hash) = cancellation_of(cancellation).unwrap_or_default();
    format!(
        "it was cancelled in block {height}, by transaction {hash}; to run this again would pay it afresh"
    )
}

/// The reference as it is paid.
pub(super) fn trim_reference(text: &str) -> Result<&str, String> {
    let text = text.trim();
    match text.len() {
        0 => Err("the reference is empty, and it is what tells one payment from another".into()),
        1..=MAX_REFERENCE_BYTES => Ok(text),
        bytes => Err(format!(
            "the reference has {bytes} bytes, and the limit is {MAX_REFERENCE_BYTES}"
        )),
    }
}
