//! The queues of a run, worked out afresh from what commits, and the invariants of settling them.

use std::collections::BTreeMap;

use crate::{
    chain::{Head, head::Executed},
    ledger::{Address, AssetCode, Operation, Outcome, PaymentId, Reader, Reason, Transaction},
    sim::{
        load::IN_MEMORY,
        marks::{Mark, Marks},
    },
};

#[derive(Clone, Copy)]
struct Waiting {
    id: PaymentId,
    from: Address,
    to: Address,
    asset: AssetCode,
    units: u128,
    urgent: bool,
    deadline_ms: u64,
}

/// All that wait: the urgent first, and then by age.
#[derive(Default)]
pub(in crate::sim) struct QueueRecord(Vec<Waiting>);

impl QueueRecord {
    pub fn on_block(
        &mut self,
        executed: &Executed,
        parent: &Head,
        marks: &mut Marks,
    ) -> Result<(), String> {
        let header = &executed.head.header;
        // A frozen payer's payments may be cleared away at any time.
        let is_frozen = |payer| {
            [parent, &executed.head].iter().any(|head| {
                let customer = Reader::of(&head.state).customer(payer).expect(IN_MEMORY);
                customer.stopped == Some(Reason::Frozen)
            })
        };
        let results = executed.transactions.iter().zip(&executed.outcomes);
        for (place, (transaction, outcome)) in results.enumerate() {
            let sender = transaction.body().senders[0];
            let is_settlement = matches!(
                transaction.body().operations[..],
                [Operation::Settle { .. }]
            );
            let validator = parent
                .validators
                .name_of(&sender.address.0)
                .filter(|_| is_settlement);
            let is_proposers = place == 0
                && validator == Some(&header.proposer)
                && sender.nonce.0 == header.height.0;
            if validator.is_some() && !is_proposers {
                marks.note([Mark::SettledByBackup]);
            }
            match outcome.failure {
                Some(failure) if is_proposers => {
                    return Err(format!(
                        "whose proposer's own settlement fails: {}",
                        failure.reason
                    ));
                }
                Some(_) => {}
                None => self.apply(transaction, outcome, header.time_ms, &is_frozen, marks)?,
            }
        }
        Ok(())
    }

    fn apply(
        &mut self,
        transaction: &Transaction,
        outcome: &Outcome,
        time_ms: u64,
        is_frozen: &dyn Fn(Address) -> bool,
        marks: &mut Marks,
    ) -> Result<(), String> {
        for (index, operation) in (0..).zip(&transaction.body().operations) {
            match *operation {
                Operation::Queue {
                    from,
                    to,
                    asset,
                    units,
                    urgent,
                    deadline_ms,
                    ..
                } => {
                    let (id, units) = (PaymentId::new(transaction.hash(), index), units.0);
                    let new = Waiting {
                        id,
                        from,
                        to,
                        asset,
                        units,
                        urgent,
                        deadline_ms,
                    };
                    self.join(new);
                    if outcome.movements.iter().any(|one| one.operation == index) {
                        self.pay(id, time_ms)?;
                    }
                }
                Operation::CancelQueued { payment, .. } => {
                    self.take(payment)?;
                }
                Operation::Prioritise {
                    payment, urgent, ..
                } => {
                    let changes = |one: &Waiting| one.id == payment && one.urgent != urgent;
                    if self.0.iter().any(changes) {
                        let moved = self.take(payment)?;
                        self.join(Waiting { urgent, ..moved });
                    }
                }
                Operation::Settle {
                    ref payments,
                    ref lapsed,
                    ..
                } => {
                    for id in lapsed {
                        marks.note([Mark::Lapsed]);
                        let cleared = self.take(*id)?;
                        if cleared.deadline_ms > time_ms && !is_frozen(cleared.from) {
                            return Err(format!("which clears {id} away before its deadline"));
                        }
                    }
                    for entry in payments {
                        let paid = self.pay(entry.id, time_ms)?;
                        if (paid.from, paid.to, paid.asset, paid.units)
                            != (entry.from, entry.to, entry.asset, entry.units.0)
                        {
                            return Err(format!(
                                "which settles {} otherwise than it was queued",
                                entry.id
                            ));
                        }
                    }
                    let is_netted = payments
                        .iter()
                        .any(|one| payments.iter().any(|other| one.to == other.from));
                    marks.note(is_netted.then_some(Mark::Netted));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn join(&mut self, payment: Waiting) {
        self.0.push(payment);
        self.0.sort_by_key(|one| !one.urgent);
    }

    fn take(&mut self, id: PaymentId) -> Result<Waiting, String> {
        let place = self.0.iter().position(|one| one.id == id);
        Ok(self
            .0
            .remove(place.ok_or(format!("which ends {id}, though that is not waiting"))?))
    }

    fn pay(&mut self, id: PaymentId, time_ms: u64) -> Result<Waiting, String> {
        let ahead: Vec<_> = self
            .0
            .iter()
            .take_while(|one| one.id != id)
            .copied()
            .collect();
        let paid = self.take(id)?;
        if ahead
            .iter()
            .any(|one| (one.from, one.asset) == (paid.from, paid.asset))
        {
            return Err(format!("which pays {id} out of its queue's order"));
        }
        if time_ms >= paid.deadline_ms {
            return Err(format!("which pays {id} after its deadline"));
        }
        Ok(paid)
    }

    /// Whether anything has lapsed and is not cleared away, or could settle.
    pub fn can_settle(&self, head: &Head) -> bool {
        if self
            .0
            .iter()
            .any(|one| one.deadline_ms <= head.header.time_ms)
        {
            return true;
        }
        let mut reader = Reader::of(&head.state);
        let mut set = self.0.clone();
        set.retain(|one| {
            reader
                .customer(one.from)
                .expect(IN_MEMORY)
                .stopped
                .is_none()
        });
        loop {
            let mut net: BTreeMap<_, i128> = BTreeMap::new();
            for one in &set {
                *net.entry((one.from, one.asset)).or_default() -= one.units as i128;
                *net.entry((one.to, one.asset)).or_default() += one.units as i128;
            }
            let is_short = |one: &Waiting| {
                let account = head.state.account(&one.from).expect(IN_MEMORY);
                let balance = account.map_or(0, |account| account.balance(one.asset).0);
                balance as i128 + net[&(one.from, one.asset)] < 0
            };
            match set.iter().rposition(is_short) {
                Some(last) => set.remove(last),
                None => return !set.is_empty(),
            };
        }
    }
}
