//! The life of a transaction in a replica: into the pool, into a block, and out of the pool.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{
    Fatal, Halt, Outgoing, Replica, Report, Source, intake,
    pool::{Origin, Pooled},
};
use crate::{
    chain::head::Executed,
    consensus::Refusal,
    crypto::{Hash, PublicKey},
    ledger::{Load, Reason, Sender, Transaction, Verified, execution::Execution},
};

/// Each validator's latest batch of overdue transactions and when it came, outside the pool's limits.
#[derive(Default)]
pub(super) struct Overdue(BTreeMap<PublicKey, (u64, Vec<Verified>)>);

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
        if origin == Some(self.me) { share / 4 * 3 } else { share }
    }

    pub(super) fn ledger_time_ms(&self) -> u64 {
        intake::ledger_time_ms(&self.head, self.now.clock_ms)
    }

    fn ledger(&self) -> Execution {
        Execution::new(&self.head.state, self.ledger_time_ms())
    }

    pub(super) fn on_transactions(
        &mut self,
        source: Source,
        transactions: Vec<Verified>,
    ) -> Result<(), Fatal> {
        match source {
            Source::Client(ticket) => {
                let verdicts = self.admit(Some(self.me), transactions)?;
                self.report(Report::Submitted { ticket, verdicts });
            }
            Source::Peer(peer) => {
                self.admit(self.head.validators.contains(&peer).then_some(peer), transactions)?;
            }
        }
        Ok(())
    }

    /// Pools what is valid on the present head, and spreads what this node is the origin of.
    pub(super) fn admit(
        &mut self,
        origin: Origin,
        transactions: Vec<Verified>,
    ) -> Result<Vec<Result<(), Reason>>, Fatal> {
        let (mut ledger, share, arrived_ms) = (self.ledger(), self.share(origin), self.now.steady_ms);
        let (mut verdicts, mut spread) = (Vec::with_capacity(transactions.len()), Vec::new());
        ledger.read_ahead(transactions.iter().map(|transaction| &**transaction), [].into_iter())?;
        for transaction in transactions {
            if self.pool.contains(&transaction.hash()) {
                verdicts.push(Ok(()));
                continue;
            }
            let bytes = (origin == Some(self.me)).then(|| transaction.bytes().clone());
            let verdict = ledger.admit(&transaction)?;
            let verdict =
                verdict.and_then(|()| self.pool.insert(Pooled { transaction, origin, arrived_ms }, share));
            spread.extend(bytes.filter(|_| verdict.is_ok()));
            verdicts.push(verdict);
        }
        self.watch.on_arrival();
        if !spread.is_empty() {
            self.effects.released.outgoing.push(Outgoing::Transactions { to: None, transactions: spread });
        }
        Ok(verdicts)
    }

    /// A validator that was away has missed the gossip.
    pub(super) fn offer_pool(&mut self, to: PublicKey) {
        let own = self.pool.iter().filter(|(_, pooled)| pooled.origin == Some(self.me));
        let transactions: Vec<Bytes> = own.map(|(_, pooled)| pooled.transaction.bytes().clone()).collect();
        if !transactions.is_empty() {
            self.effects.released.outgoing.push(Outgoing::Transactions { to: Some(vec![to]), transactions });
        }
    }

    pub(super) fn on_overdue(&mut self, from: PublicKey, batch: Vec<Bytes>) -> Result<(), Halt> {
        let too_soon = |(last_ms, _): &(u64, _)| self.now.steady_ms < last_ms + self.timeout_ms() / 8;
        if !self.head.validators.contains(&from) || self.overdue.0.get(&from).is_some_and(too_soon) {
            return Err(Refusal::Stale.into());
        }
        let (limit, mut load) = (self.watch_limit(), Load::default());
        let within_share = |(index, bytes): &(usize, Bytes)| {
            Transaction::from_bytes(&self.head.chain_id, bytes.clone()).is_ok_and(|transaction| {
                load = load + transaction.load();
                *index == 0 || load.fits(limit)
            })
        };
        let batch = batch.into_iter().enumerate().take_while(within_share).map(|(_, bytes)| bytes);
        let screened = intake::screen(&self.head, &self.verifier, self.now.clock_ms, batch, usize::MAX);
        let batch: Vec<Verified> =
            screened.map_err(Fatal::from)?.into_iter().filter_map(|s| s.passed()).collect();
        self.overdue.0.insert(from, (self.now.steady_ms, batch.clone()));
        // Pooled too, where there is room, so that this node comes to watch them.
        self.admit(Some(from), batch)?;
        Ok(())
    }

    /// Builds and executes a block: overdue transactions first, taking the validators in turn.
    pub(super) fn build(&mut self, allow_empty: bool) -> Result<Option<Executed>, Fatal> {
        let mut batches: Vec<_> =
            self.overdue.0.values().map(|(_, batch)| batch).filter(|b| !b.is_empty()).collect();
        if !allow_empty && self.pool.is_empty() && batches.is_empty() {
            return Ok(None);
        }
        let first = self.head.height().0 as usize % batches.len().max(1);
        batches.rotate_left(first);
        let longest = batches.iter().map(|batch| batch.len()).max().unwrap_or(0);
        let overdue = (0..longest).flat_map(|turn| batches.iter().filter_map(move |batch| batch.get(turn)));

        let mut draft = self.head.draft(self.schedule.primary(self.view()).name.clone(), self.now.clock_ms);
        draft.read_ahead(self.pool.iter().map(|(_, pooled)| &*pooled.transaction))?;
        for transaction in overdue.chain(self.pool.iter().map(|(_, pooled)| &pooled.transaction)) {
            if !draft.has_room_for(transaction) {
                break;
            }
            // One that is rejected here leaves the pool at the commit that makes it so.
            let _ = draft.push(transaction)?;
        }
        if draft.is_empty() && !allow_empty {
            return self.revalidate().map(|()| None);
        }
        Ok(Some(draft.seal()?))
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
            self.sweep(|transaction| Ok(!is_affected(transaction) || ledger.admit(transaction)?.is_ok()))?;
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

    fn revalidate(&mut self) -> Result<(), Fatal> {
        let mut ledger = self.ledger();
        self.sweep(|transaction| Ok(ledger.admit(transaction)?.is_ok()))?;
        self.revalidate_overdue()
    }

    fn revalidate_overdue(&mut self) -> Result<(), Fatal> {
        let mut ledger = self.ledger();
        self.overdue.0.retain(|key, _| self.head.validators.contains(key));
        for (_, batch) in self.overdue.0.values_mut() {
            for transaction in std::mem::take(batch) {
                batch.extend(ledger.admit(&transaction)?.is_ok().then_some(transaction));
            }
        }
        Ok(())
    }

    fn sweep(&mut self, mut stays: impl FnMut(&Transaction) -> Result<bool, Fatal>) -> Result<(), Fatal> {
        let (mut leaving, mut earliest_expiry_ms) = (Vec::new(), u64::MAX);
        for (place, Pooled { transaction, .. }) in self.pool.iter() {
            if stays(transaction)? {
                earliest_expiry_ms = earliest_expiry_ms.min(transaction.body().expires_at_ms);
            } else {
                leaving.push(place);
            }
        }
        leaving.into_iter().for_each(|place| self.pool.remove(place));
        self.pool.earliest_expiry_ms = earliest_expiry_ms;
        self.watch.on_removal();
        Ok(())
    }
}
