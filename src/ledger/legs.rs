//! Reads an outcome beside its transaction: what each movement was for, and what is still unpaid.

use super::{Address, Body, Movement, Operation, Outcome, PaymentId};
use crate::crypto::Hash;

pub(crate) const UNKNOWN_KIND: &str = "unknown";

/// A movement, with what its transaction says of it.
pub(crate) struct Leg<'a> {
    pub movement: &'a Movement,
    /// The operation that made it, such as `transfer`.
    pub kind: &'static str,
    pub counterparty: Option<Address>,
    pub reference: &'a str,
    /// The queued payment that it settles, if that was made by another transaction.
    pub settles: Option<PaymentId>,
}

impl Body {
    pub(crate) fn legs<'a>(&'a self, outcome: &'a Outcome) -> impl Iterator<Item = Leg<'a>> {
        let by_operation = outcome
            .movements
            .chunk_by(|a, b| a.operation == b.operation);
        let numbered = by_operation.flat_map(|movements| movements.iter().enumerate());
        numbered.map(|(number, movement)| self.leg(number, movement))
    }

    /// `number` counts the movements of its operation.
    fn leg<'a>(&'a self, number: usize, movement: &'a Movement) -> Leg<'a> {
        let operation = self.operations.get(usize::from(movement.operation));
        let other = |parties: [Address; 2]| parties.into_iter().find(|p| *p != movement.account);
        // A settlement's movements are a credit for each payment, and then a debit for each.
        if let Some(Operation::Settle { payments, .. }) = operation
            && let Some(payment) = payments.get(number % payments.len().max(1))
        {
            return Leg {
                movement,
                kind: "settle",
                counterparty: other([payment.from, payment.to]),
                reference: &payment.reference,
                settles: Some(payment.id),
            };
        }
        Leg {
            movement,
            kind: operation.map_or(UNKNOWN_KIND, kind),
            counterparty: operation.and_then(Operation::parties).and_then(other),
            reference: operation.map_or("", Operation::reference),
            settles: None,
        }
    }

    /// The payments that the transaction with this hash and outcome has put in queues, **and so has
    /// not paid**.
    pub fn queued(&self, hash: Hash, outcome: &Outcome) -> Vec<PaymentId> {
        if outcome.failure.is_some() {
            return Vec::new();
        }
        let has_moved = |index| {
            let movements = &outcome.movements;
            movements
                .binary_search_by_key(&index, |m| m.operation)
                .is_ok()
        };
        let numbered = (0..=u16::MAX).zip(&self.operations);
        numbered
            .filter(|(index, one)| matches!(one, Operation::Queue { .. }) && !has_moved(*index))
            .map(|(index, _)| PaymentId::new(hash, index))
            .collect()
    }

    /// Whether it has these operations. Sealed texts are left out, since they come out differently
    /// each time.
    pub(crate) fn is_doing(&self, operations: &[Operation]) -> bool {
        let counts = |operation: &&Operation| !matches!(operation, Operation::Attach { .. });
        (self.operations.iter().filter(counts)).eq(operations.iter().filter(counts))
    }
}

fn kind(operation: &Operation) -> &'static str {
    match operation {
        Operation::Transfer { .. } => "transfer",
        Operation::Queue { .. } => "queue",
        Operation::Mint { .. } => "mint",
        Operation::Burn { .. } => "burn",
        Operation::Hold { .. } => "hold",
        Operation::Capture { .. } => "capture",
        Operation::Release { .. } => "release",
        Operation::Open { .. }
        | Operation::SetKeys { .. }
        | Operation::Propose { .. }
        | Operation::Approve { .. }
        | Operation::Ready { .. }
        | Operation::CancelQueued { .. }
        | Operation::Prioritise { .. }
        | Operation::Settle { .. }
        | Operation::SetServicer { .. }
        | Operation::SetBlocked { .. }
        | Operation::StartRecovery { .. }
        | Operation::CompleteRecovery { .. }
        | Operation::Object { .. }
        | Operation::PublishKey { .. }
        | Operation::Attach { .. } => UNKNOWN_KIND,
    }
}
