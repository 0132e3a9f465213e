//! The plain model of queues: one list of all that waits.

use super::*;

#[derive(Clone)]
pub(in crate::ledger) struct Waiting {
    pub entry: Settled,
    pub urgent: bool,
    pub deadline_ms: u64,
}

impl Model {
    /// In the order in which it is paid.
    pub fn queue(&self, payer: Address, asset: AssetCode) -> Vec<Waiting> {
        let mut queue = self.waiting.clone();
        queue.retain(|one| (one.entry.from, one.entry.asset) == (payer, asset));
        queue.sort_by_key(|one| !one.urgent);
        queue
    }

    fn is_first(&self, entry: &Settled) -> bool {
        self.queue(entry.from, entry.asset)
            .first()
            .is_some_and(|first| first.entry == *entry)
    }

    fn take(&mut self, id: PaymentId) -> Option<Waiting> {
        let place = self.waiting.iter().position(|one| one.entry.id == id)?;
        Some(self.waiting.remove(place))
    }

    fn end(&mut self, id: PaymentId, status: QueueStatus) -> Option<Waiting> {
        self.ended.insert(id, status);
        self.take(id)
    }

    pub(super) fn operate_on_queues(&mut self, operation: &Operation, id: PaymentId) -> Option<()> {
        let now_ms = self.now_ms;
        if let Operation::Queue {
            from,
            to,
            asset,
            units,
            urgent,
            deadline_ms,
            reference,
        } = operation.clone()
        {
            need(self.accounts.contains_key(&to) && self.issuers.contains_key(&asset))?;
            need(units.0 > 0 && now_ms < deadline_ms && deadline_ms - now_ms <= 30 * 86_400_000)?;
            let entry = Settled {
                id,
                from,
                to,
                asset,
                units,
                reference,
            };
            self.waiting.push(Waiting {
                entry: entry.clone(),
                urgent,
                deadline_ms,
            });
            if self.is_first(&entry) && self.accounts[&from].balances.get(&asset) >= Some(&units.0)
            {
                self.end(id, QueueStatus::Settled)?;
                self.post(from, asset, Delta::debit(units))?;
                self.post(to, asset, Delta::credit(units))?;
            }
        }
        if let Operation::CancelQueued { by, payment } = *operation {
            let waiting = self.take(payment)?;
            need(waiting.entry.from == by || self.blocker(waiting.entry.from) == Some(by))?;
            let is_late = now_ms >= waiting.deadline_ms;
            self.ended.insert(
                payment,
                if is_late {
                    QueueStatus::Lapsed
                } else {
                    QueueStatus::Cancelled
                },
            );
        }
        if let Operation::Prioritise {
            by,
            payment,
            urgent,
        } = *operation
        {
            let waiting = self
                .waiting
                .iter()
                .find(|one| one.entry.id == payment)?
                .clone();
            need(waiting.entry.from == by && now_ms < waiting.deadline_ms)?;
            if waiting.urgent != urgent {
                self.take(payment)?;
                self.waiting.push(Waiting { urgent, ..waiting });
            }
        }
        if let Operation::Settle {
            payments, lapsed, ..
        } = operation
        {
            for id in lapsed {
                let waiting = self.end(*id, QueueStatus::Lapsed)?;
                if now_ms < waiting.deadline_ms {
                    need(self.is_frozen(waiting.entry.from))?;
                    self.ended.insert(*id, QueueStatus::Cancelled);
                }
            }
            for entry in payments {
                need(self.is_first(entry) && !self.is_stopped(entry.from))?;
                need(now_ms < self.end(entry.id, QueueStatus::Settled)?.deadline_ms)?;
                self.post(entry.to, entry.asset, Delta::credit(entry.units))?;
            }
            for entry in payments {
                self.post(entry.from, entry.asset, Delta::debit(entry.units))?;
            }
        }
        Some(())
    }
}
