//! The rule by which a reference is paid once within a batch, with no record but the chain.
//!
//! Each attempt has its own nonce, and the next is tried only with proof that the last was void.
//! A cancellation frees the next attempt only for a call that begins after it.

use std::str::FromStr;

use super::Error;
use crate::{
    amounts::Assets,
    api::{Entry, Standing},
    chain::Height,
    client::Client,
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
            let (spender, height) = client.spent_by_as_of(sender).await?;
            let first_height = *first_height.get_or_insert(height);
            match spender {
                Some(void) if is_cancellation(&void) => cancellation = Some(void),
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
        })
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

    /// The payer and the payment, if a transaction is one transfer and nothing else.
    pub(super) fn of(body: &Body) -> Option<(Address, Self)> {
        let [
            Operation::Transfer {
                from,
                to,
                asset,
                units,
                reference,
            },
        ] = &body.operations[..]
        else {
            return None;
        };
        let payment = Self {
            to: *to,
            asset: *asset,
            units: *units,
            reference: reference.clone(),
        };
        Some((*from, payment))
    }

    pub(super) fn operation(&self, from: Address) -> Operation {
        Operation::Transfer {
            from,
            to: self.to,
            asset: self.asset,
            units: self.units,
            reference: self.reference.clone(),
        }
    }

    /// What it means for this payment that `spender`, which is proved to be in a block, has used
    /// the nonce of one of its attempts.
    pub(super) fn attempt(&self, from: Address, spender: &Entry) -> Attempt {
        if is_void(spender) {
            return Attempt::Void;
        }
        // Whatever else committed may have moved money, so it never frees the next attempt.
        let Some((payer, paid)) = spender.transaction.as_ref().and_then(Self::of) else {
            return Attempt::Conflict;
        };
        let is_same = payer == from
            && (paid.to, paid.asset, paid.units) == (self.to, self.asset, self.units)
            && Nonce::normal_reference(&paid.reference) == Nonce::normal_reference(&self.reference);
        if is_same {
            Attempt::Paid
        } else {
            Attempt::Conflict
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
            "the reference {} was already paid in this batch with other content (transaction {}: \
             {content}); a new payment needs a new reference",
            words::quote(&self.reference),
            earlier.hash.unwrap_or_default(),
        )
    }
}

/// How an attempt at a payment ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Attempt {
    Paid,
    /// It failed or was cancelled, so the next attempt is free.
    Void,
    /// Something else was done under this reference.
    Conflict,
}

/// Whether a transaction in a block did nothing but spend its nonces.
pub(super) fn is_void(entry: &Entry) -> bool {
    entry.status == Standing::Failed || is_cancellation(entry)
}

fn is_cancellation(entry: &Entry) -> bool {
    entry.has_committed(&[])
}

/// Whether this cancels a payment that was begun when the chain stood at `began`.
pub(super) fn cancels_since(entry: &Entry, began: Height) -> bool {
    is_cancellation(entry) && entry.height > Some(began)
}

/// Explains why a payment that was under way has stopped.
pub(super) fn cancelled(cancellation: &Entry) -> String {
    format!(
        "it was cancelled in block {}, by transaction {}; to run this again would pay it afresh",
        cancellation.height.unwrap_or_default(),
        cancellation.hash.unwrap_or_default()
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
