//! A copy of all that waits, kept in step with the chain, so that solving reads no state.

use std::collections::{BTreeMap, BTreeSet};

use ethnum::U256;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::ledger::{
    Address, AssetCode, Outcome, PaymentId, QueueStatus, QueuedPayment, ReadError, Reader, Reason,
    State, Units, execution::Changes, queue::QueueId,
};

/// Sorts as a queue is paid: whether a payment is normal, and then its place.
type Rank = (bool, u64);

pub(super) struct Waiting {
    pub id: PaymentId,
    pub to: Address,
    pub units: Units,
    pub deadline_ms: u64,
}

#[derive(Default)]
pub(super) struct Queue {
    pub balance: Units,
    pub stopped: Option<Reason>,
    pub payments: BTreeMap<Rank, Waiting>,
    /// Their sum for each payee.
    pub owed: BTreeMap<Address, U256>,
}

#[derive(Default)]
pub(crate) struct Book {
    pub(super) queues: BTreeMap<QueueId, Queue>,
    pub(super) ranks: HashMap<PaymentId, Rank>,
    pub(super) deadlines: BTreeSet<(u64, PaymentId)>,
    /// What waits in each account's favour.
    incoming: HashMap<(Address, AssetCode), U256>,
}

/// What waits in one payer's queue in one asset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Debts {
    pub payer: Address,
    pub asset: AssetCode,
    pub length: usize,
    /// What the payer can spend.
    pub balance: Units,
    /// Why nothing may leave the payer: `frozen` or `blocked`.
    pub stopped: Option<Reason>,
    /// The payment at the front, which holds up the rest.
    pub first: Units,
    /// How many it owes, and the sums for the first few of them.
    pub payees: usize,
    pub owed: BTreeMap<Address, Units>,
}

/// A sum, or the most that `Units` can hold.
fn capped(sum: U256) -> Units {
    Units(sum.try_into().unwrap_or(u128::MAX))
}

impl Book {
    pub fn load(state: &State) -> Result<Self, ReadError> {
        let (mut book, mut reader) = (Self::default(), Reader::of(state));
        for id in reader.queues()? {
            let queue = reader.queue(id.payer, id.asset, None, usize::MAX)?;
            for one in queue.into_iter().flat_map(|queue| queue.payments) {
                book.insert(one.id, &one.payment);
            }
            book.read_payer(id, state)?;
        }
        Ok(book)
    }

    pub fn len(&self) -> usize {
        self.ranks.len()
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.deadlines.first().map(|(deadline_ms, _)| *deadline_ms)
    }

    /// What waits in an account's favour, or the most that `Units` can hold.
    pub fn incoming(&self, payee: Address, asset: AssetCode) -> Units {
        let sum = self.incoming.get(&(payee, asset)).copied();
        capped(sum.unwrap_or_default())
    }

    /// How many queues there are, and the first `most`, each with as many of its payees.
    pub fn debts(&self, most: usize) -> (usize, Vec<Debts>) {
        let describe = |(id, queue): (&QueueId, &Queue)| {
            let owed = queue.owed.iter().take(most);
            Some(Debts {
                payer: id.payer,
                asset: id.asset,
                length: queue.payments.len(),
                balance: queue.balance,
                stopped: queue.stopped,
                first: queue.payments.values().next()?.units,
                payees: queue.owed.len(),
                owed: owed.map(|(payee, sum)| (*payee, capped(*sum))).collect(),
            })
        };
        let listed = self.queues.iter().take(most).filter_map(describe);
        (self.queues.len(), listed.collect())
    }

    /// Follows a block, which has led to `state`. Returns whether it touched any queue or its payer.
    pub fn on_block(
        &mut self,
        state: &State,
        outcomes: &[Outcome],
        changes: &Changes,
    ) -> Result<bool, ReadError> {
        let mut touched = BTreeSet::new();
        for (id, payment) in &changes.payments {
            let was_waiting = self.remove(*id, payment.queue());
            let is_waiting = payment.status == QueueStatus::Waiting;
            if is_waiting {
                self.insert(*id, payment);
            }
            if was_waiting || is_waiting {
                touched.insert(payment.queue());
            }
        }
        if self.queues.is_empty() {
            return Ok(!touched.is_empty());
        }
        let moved = outcomes.iter().flat_map(|outcome| &outcome.movements);
        let moved = moved.map(|movement| (movement.asset, movement.account));
        let assets = || state.assets.iter().map(|asset| asset.code);
        let authority = changes.authority.iter();
        let authority = authority.flat_map(|account| assets().map(|asset| (asset, *account)));
        let affected = moved
            .chain(authority)
            .map(|(asset, payer)| QueueId { asset, payer });
        touched.extend(affected.filter(|id| self.queues.contains_key(id)));
        if changes.is_any_line_changed {
            touched.extend(self.queues.keys());
        }
        for id in &touched {
            self.read_payer(*id, state)?;
        }
        Ok(!touched.is_empty())
    }

    fn read_payer(&mut self, id: QueueId, state: &State) -> Result<(), ReadError> {
        if let Some(queue) = self.queues.get_mut(&id) {
            let account = state.account(&id.payer)?;
            queue.balance = account.map_or(Units(0), |account| account.balance(id.asset));
            queue.stopped = Reader::of(state).customer(id.payer)?.stopped;
        }
        Ok(())
    }

    fn insert(&mut self, id: PaymentId, payment: &QueuedPayment) {
        let QueuedPayment {
            to,
            asset,
            units,
            deadline_ms,
            ..
        } = *payment;
        let rank = (!payment.urgent, payment.place);
        let queue = self.queues.entry(payment.queue()).or_default();
        queue.payments.insert(
            rank,
            Waiting {
                id,
                to,
                units,
                deadline_ms,
            },
        );
        *queue.owed.entry(to).or_default() += units.0;
        self.ranks.insert(id, rank);
        self.deadlines.insert((deadline_ms, id));
        *self.incoming.entry((to, asset)).or_default() += units.0;
    }

    /// Returns whether it was here.
    fn remove(&mut self, id: PaymentId, queue_id: QueueId) -> bool {
        let Some(rank) = self.ranks.remove(&id) else {
            return false;
        };
        let queue = self
            .queues
            .get_mut(&queue_id)
            .expect("a rank is in a queue");
        let waiting = queue.payments.remove(&rank).expect("a rank is in a queue");
        let owed = queue.owed.entry(waiting.to).or_default();
        *owed -= waiting.units.0;
        if *owed == 0 {
            queue.owed.remove(&waiting.to);
        }
        if queue.payments.is_empty() {
            self.queues.remove(&queue_id);
        }
        self.deadlines.remove(&(waiting.deadline_ms, id));
        let payee = (waiting.to, queue_id.asset);
        let incoming = self.incoming.entry(payee).or_default();
        *incoming -= waiting.units.0;
        if *incoming == 0 {
            self.incoming.remove(&payee);
        }
        true
    }
}
