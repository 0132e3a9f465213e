//! How transactions enter the pool, and how they leave it.

use super::{
    Fatal, Replica, Report, Source, intake,
    pool::{Batch, Origin, Pooled},
};
use crate::{
    chain::head::Executed,
    crypto::Hash,
    ledger::{Reason, Sender, Transaction, Verified, execution::Execution},
};

impl Replica {
    pub fn pending(&self, hash: &Hash) -> Option<&Verified> {
        self.pool.get(hash)
    }

    pub fn pending_with(&self, sender: &Sender) -> Option<&Verified> {
        self.pool.spending(sender)
    }

    /// The bytes in the pool, and its capacity.
    pub fn pool_bytes(&self) -> (usize, usize) {
        (self.pool.bytes, self.pool.capacity)
    }

    /// What this node's own clients may still add.
    pub fn room_for_clients(&self) -> usize {
        self.pool.room(&Some(self.me), self.share(Some(self.me)))
    }

    /// One share for each validator, and one for everybody else. A node fills only three quarters of its
    /// own, so that peers that are a block behind still have room for all that it accepts.
    fn share(&self, origin: Origin) -> usize {
        let share = self.pool.capacity / (self.head.validators.len() + 1);
        if origin == Some(self.me) {
            share / 4 * 3
        } else {
            share
        }
    }

    pub(super) fn ledger_time_ms(&self) -> u64 {
        intake::ledger_time_ms(&self.head, self.now.clock_ms)
    }

    pub(super) fn ledger(&self) -> Execution {
        Execution::new(&self.head.state, self.ledger_time_ms())
    }

    pub(super) fn on_transactions(
        &mut self,
        source: Source,
        transactions: Vec<Verified>,
    ) -> Result<(), Fatal> {
        match source {
            Source::Client(ticket) => {
                let verdicts = self.admit(Some(self.me), None, transactions)?;
                self.report(Report::Submitted { ticket, verdicts });
            }
            Source::Peer(peer, number) => {
                let batch = number.map(|number| Batch {
                    spreader: peer,
                    number,
                });
                if let Some(batch) = batch {
                    self.holdings
                        .on_batch(batch, transactions.iter().map(|t| t.as_bytes().len()).sum());
                }
                self.admit(
                    self.head.validators.contains(&peer).then_some(peer),
                    batch,
                    transactions,
                )?;
            }
        }
        Ok(())
    }

    /// Pools what is valid on the present head. What this node is the origin of, it puts in batches to spread.
    pub(super) fn admit(
        &mut self,
        origin: Origin,
        mut batch: Option<Batch>,
        transactions: Vec<Verified>,
    ) -> Result<Vec<Result<(), Reason>>, Fatal> {
        let (mut ledger, share, arrived_ms) =
            (self.ledger(), self.share(origin), self.now.steady_ms);
        let (mut verdicts, mut batch_bytes) = (Vec::with_capacity(transactions.len()), 0);
        ledger.read_ahead(
            transactions.iter().map(|transaction| &**transaction),
            [].into_iter(),
        )?;
        for transaction in transactions {
            if self.pool.contains(&transaction.hash()) {
                verdicts.push(Ok(()));
                continue;
            }
            if origin == Some(self.me) {
                batch = Some(
                    self.spreader
                        .batch_for(self.pool.next_place, &mut batch_bytes),
                );
            }
            let bytes = transaction.as_bytes().len();
            let verdict = ledger.admit(&transaction)?;
            let verdict = verdict.and_then(|()| {
                self.pool.insert(
                    Pooled {
                        transaction,
                        origin,
                        batch,
                        arrived_ms,
                    },
                    share,
                )
            });
            batch_bytes += if verdict.is_ok() { bytes } else { 0 };
            verdicts.push(verdict);
        }
        self.watch.on_arrival();
        Ok(verdicts)
    }

    /// What a block has made invalid leaves before a timer can count it.
    pub(super) fn clean_pool(&mut self, executed: &Executed) -> Result<(), Fatal> {
        if !self.pool.is_empty() {
            executed
                .transactions
                .iter()
                .flat_map(|t| &t.body().senders)
                .for_each(|sender| self.pool.spend(sender));
        }
        self.watch.on_removal();
        self.overdue.on_commit(&executed.transactions);
        if self.pool.is_empty() {
            self.holdings.on_pool_empty();
        }
        if !executed.authority_changed.is_empty() {
            // Only theirs, or any account could have the whole pool admitted again at every block.
            let is_affected = |transaction: &Transaction| {
                transaction
                    .body()
                    .senders
                    .iter()
                    .any(|sender| executed.authority_changed.contains(&sender.address))
            };
            let mut ledger = self.ledger();
            self.sweep(|transaction| {
                Ok(!is_affected(transaction) || ledger.admit(transaction)?.is_ok())
            })?;
        }
        self.revalidate_overdue()
    }

    pub(super) fn expire(&mut self) -> Result<(), Fatal> {
        let time_ms = self.ledger_time_ms();
        self.watch.on_removal();
        if self.pool.earliest_expiry_ms <= time_ms {
            self.sweep(|transaction| Ok(transaction.body().expires_at_ms > time_ms))?;
        }
        Ok(())
    }

    pub(super) fn revalidate(&mut self) -> Result<(), Fatal> {
        let mut ledger = self.ledger();
        self.sweep(|transaction| Ok(ledger.admit(transaction)?.is_ok()))?;
        self.revalidate_overdue()
    }

    fn sweep(
        &mut self,
        mut stays: impl FnMut(&Transaction) -> Result<bool, Fatal>,
    ) -> Result<(), Fatal> {
        let (mut leaving, mut earliest_expiry_ms) = (Vec::new(), u64::MAX);
        for (place, Pooled { transaction, .. }) in self.pool.iter() {
            if stays(transaction)? {
                earliest_expiry_ms = earliest_expiry_ms.min(transaction.body().expires_at_ms);
            } else {
                leaving.push(place);
            }
        }
        leaving
            .into_iter()
            .for_each(|place| self.pool.remove(place));
        self.pool.earliest_expiry_ms = earliest_expiry_ms;
        self.watch.on_removal();
        Ok(())
    }
}
