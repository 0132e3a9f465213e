//! Decodes a certified transaction and its outcome, as far as this version understands them.

use crate::{
    api::{Entry, RawEntry, Standing},
    chain::{Height, Inclusion, Signed},
    crypto::Hash,
    encoding::decode,
    ledger::{Body, Operation, Outcome, Reason, Sender, Transaction},
};

/// An address and a nonce, in BCS.
const SENDER_BYTES: usize = 32 + 8;

/// What the inclusion says, which is true once its receipt or statement has been verified.
impl From<Inclusion> for Entry {
    fn from(inclusion: Inclusion) -> Self {
        let height = inclusion.header.height;
        Self::proved(
            inclusion.hash,
            height,
            inclusion.transaction,
            inclusion.outcome,
        )
    }
}

impl Entry {
    /// The entry of a transaction that is proved to be in a block.
    pub(crate) fn proved(hash: Hash, height: Height, body: Body, outcome: Outcome) -> Self {
        let entry = Self::in_block(hash, height, outcome.failure);
        Self {
            transaction: Some(body),
            outcome: Some(outcome),
            ..entry
        }
        .with_queued()
    }

    /// As [`Self::proved`], from bytes that a certified header covers. A quorum has executed them,
    /// so what does not decode is from a later release, and is no forgery.
    pub(super) fn decode(chain_id: &Hash, height: Height, raw: &RawEntry) -> Self {
        let mut entry = match decode::<Outcome>(&raw.outcome_bytes) {
            Ok(outcome) => {
                let entry = Self::in_block(raw.hash, height, outcome.failure);
                Self {
                    outcome: Some(outcome),
                    ..entry
                }
            }
            Err(_) => Self::with_unknown_outcome(height, raw),
        };
        if let Ok(transaction) = Transaction::from_bytes(chain_id, raw.transaction_bytes.clone()) {
            let signatures = transaction.signatures().iter();
            let signatures = signatures.map(|&(key, signature)| Signed { key, signature });
            entry.signatures = Some(signatures.collect());
            entry.transaction = Some(transaction.body().clone());
        }
        if entry.transaction.is_none() || entry.outcome.is_none() {
            entry.raw = Some(Box::new(raw.clone()));
        }
        entry.with_queued()
    }

    /// In every version, an outcome opens with whether it is a failure, and a failure with the
    /// index of its operation.
    fn with_unknown_outcome(height: Height, raw: &RawEntry) -> Self {
        let committed = Self::in_block(raw.hash, height, None);
        let [1, low, high, ..] = raw.outcome_bytes[..] else {
            return committed;
        };
        Self {
            status: Standing::Failed,
            operation: Some(u16::from_le_bytes([low, high])),
            message: Some("the reason is one that this version does not know".into()),
            ..committed
        }
    }

    /// The entry of a transaction whose nonce `other` is proved to have spent.
    pub(crate) fn superseded(hash: Hash, other: Self) -> Self {
        Self {
            is_final: true,
            spent_by: Some(Box::new(other)),
            ..Self::rejected(Some(hash), Reason::NonceUsed)
        }
    }

    /// Whether it committed these operations, whatever texts it sealed.
    pub(crate) fn has_committed(&self, operations: &[Operation]) -> bool {
        let is_same = |body: &Body| body.is_doing(operations);
        self.status == Standing::Committed && self.transaction.as_ref().is_some_and(is_same)
    }

    pub(crate) fn is_in_block(&self) -> bool {
        matches!(self.status, Standing::Committed | Standing::Failed)
    }

    pub(super) fn spends(&self, sender: &Sender) -> bool {
        match (&self.transaction, &self.raw) {
            (Some(body), _) => body.senders.contains(sender),
            (None, Some(raw)) => {
                senders(&raw.transaction_bytes).is_some_and(|senders| senders.contains(sender))
            }
            (None, None) => false,
        }
    }
}

/// The senders come after the version and before the operations, so they can be read whatever
/// those are. There are fewer than 128, so their count takes one byte.
fn senders(transaction: &[u8]) -> Option<Vec<Sender>> {
    let count = usize::from(*transaction.get(1)?);
    decode(transaction.get(1..2 + count * SENDER_BYTES)?).ok()
}
