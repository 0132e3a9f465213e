//! What one transaction moved in one account.

use serde::{Deserialize, Serialize};

use crate::{
    chain::{Height, Inclusion, ProofError},
    crypto::Hash,
    ledger::{Address, AssetCode, Delta, Movement, Operation, PaymentId, Units},
};

/// One proved movement, with what its transaction says of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Line {
    pub seq: u64,
    pub height: Height,
    pub time_ms: u64,
    pub hash: Hash,
    pub asset: AssetCode,
    pub delta: Delta,
    pub balance_after: Units,
    /// The other account that the operation names, if any.
    pub counterparty: Option<Address>,
    pub reference: String,
    /// The operation that asked for it. For a payment that waited in a queue, that is in an earlier
    /// transaction than `hash`.
    pub payment: PaymentId,
    /// The operation that moved it, such as `transfer`, `settle` or `mint`.
    pub kind: String,
    /// Of its transaction, which every member can read.
    pub memo: String,
    /// Whether a sealed text follows its operation.
    #[serde(skip)]
    pub(crate) has_text: bool,
}

impl Inclusion {
    pub(super) fn movements_of(&self, address: Address) -> impl Iterator<Item = &Movement> {
        self.outcome
            .movements
            .iter()
            .filter(move |movement| movement.account == address)
    }

    /// The first and last `seq` that it gave the account.
    pub(super) fn seq_range(&self, address: Address) -> Result<(u64, u64), ProofError> {
        let seqs = || self.movements_of(address).map(|movement| movement.seq);
        let unrelated = || {
            ProofError(format!(
                "transaction {} moves nothing of this account",
                self.hash
            ))
        };
        seqs().min().zip(seqs().max()).ok_or_else(unrelated)
    }

    pub(crate) fn lines(&self, address: Address) -> impl Iterator<Item = Line> {
        let legs = self.transaction.legs(&self.outcome);
        let own = legs.filter(move |leg| leg.movement.account == address);
        let operation = |index: usize| self.transaction.operations.get(index);
        own.map(move |leg| Line {
            kind: leg.kind.into(),
            memo: self.transaction.memo.clone(),
            has_text: matches!(
                operation(usize::from(leg.movement.operation) + 1),
                Some(Operation::Attach { .. })
            ),
            seq: leg.movement.seq,
            height: self.header.height,
            time_ms: self.header.time_ms,
            hash: self.hash,
            asset: leg.movement.asset,
            delta: leg.movement.delta,
            balance_after: leg.movement.balance_after,
            counterparty: leg.counterparty,
            reference: leg.reference.into(),
            payment: leg
                .settles
                .unwrap_or(PaymentId::new(self.hash, leg.movement.operation)),
        })
    }
}
