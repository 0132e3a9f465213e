//! Queueing a payment, and the three ways in which it leaves its queue.
//!
//! A `settle` is checked here, and never searched for. Any that passes is as good as any other,
//! since settling a part never keeps the rest from settling.

use super::{Abort, Execution, require};
use crate::{
    crypto::Hash,
    ledger::{
        Address, Delta, MAX_LIFETIME_MS, PaymentId, QueueStatus, QueuedPayment, ReadError, Reason,
        Settled, Units,
        list::{Lane, Queues},
        queue::{MAX_IN_A_LINE, MAX_IN_A_QUEUE, MAX_WAITING, QueueId},
        state::QueueTotalsKey,
    },
};

fn lane_of(payment: &QueuedPayment) -> Lane {
    Lane {
        queue: payment.queue(),
        urgent: payment.urgent,
    }
}

impl Execution {
    /// Pays at once if the funds are there and nothing waits ahead, and otherwise joins the queue.
    pub(super) fn queue(&mut self, id: PaymentId, mut payment: QueuedPayment) -> Result<(), Abort> {
        let QueuedPayment {
            from,
            to,
            asset,
            units,
            ..
        } = payment;
        self.check_payment(&to, asset)?;
        require(units > Units(0), Reason::ZeroAmount)?;
        require(self.time_ms < payment.deadline_ms, Reason::DeadlinePassed)?;
        let wait_ms = payment.deadline_ms - self.time_ms;
        require(wait_ms <= MAX_LIFETIME_MS, Reason::DeadlineTooLate)?;
        let [urgent, normal] = self.lane_lengths(payment.queue())?;
        let ahead = if payment.urgent {
            urgent
        } else {
            urgent + normal
        };
        let has_funds = self
            .account(&from)?
            .is_some_and(|a| a.balance(asset) >= units);
        if ahead == 0 && has_funds {
            self.post(&from, asset, Delta::debit(units))?;
            self.post(&to, asset, Delta::credit(units))?;
            (payment.status, payment.ended_by) = (QueueStatus::Settled, Some(id.transaction()));
            return Ok(self.state.put(id, payment)?);
        }

        require(urgent + normal < MAX_IN_A_QUEUE, Reason::QueueFull)?;
        let line = self.line_mut(payment.line)?;
        // Its customers must not be able to shut a bank out.
        let has_room = line.waiting < MAX_IN_A_LINE || from == payment.line;
        require(has_room, Reason::QueueFull)?;
        line.waiting += 1;
        let totals = self
            .state
            .entry_mut(QueueTotalsKey)?
            .get_or_insert_default();
        require(totals.waiting < MAX_WAITING, Reason::QueueFull)?;
        totals.waiting += 1;
        if urgent + normal == 0 {
            self.state.push(Queues, payment.queue())?;
        }
        self.join_lane(id, payment)
    }

    pub(super) fn cancel_queued(
        &mut self,
        by: &Address,
        id: PaymentId,
        transaction: Hash,
    ) -> Result<(), Abort> {
        let payment = self.waiting(id)?;
        // A blocked payer cannot cancel, and what a thief has queued would settle on unblocking.
        let may_cancel = payment.from == *by || self.is_blocked_by(&payment.from, by)?;
        require(may_cancel, Reason::NotPayer)?;
        // Its payer may have been shown that it has lapsed, and a status is for good.
        let status = match payment.status_at(self.time_ms) {
            QueueStatus::Lapsed => QueueStatus::Lapsed,
            QueueStatus::Waiting | QueueStatus::Settled | QueueStatus::Cancelled => {
                QueueStatus::Cancelled
            }
        };
        self.end(id, payment, status, transaction)
    }

    /// Moves a payment to the end of its queue's other lane.
    pub(super) fn prioritise(
        &mut self,
        by: &Address,
        id: PaymentId,
        urgent: bool,
    ) -> Result<(), Abort> {
        let payment = self.waiting(id)?;
        require(payment.from == *by, Reason::NotPayer)?;
        require(self.time_ms < payment.deadline_ms, Reason::DeadlinePassed)?;
        if payment.urgent == urgent {
            return Ok(());
        }
        self.state.remove(lane_of(&payment), id)?;
        self.join_lane(id, QueuedPayment { urgent, ..payment })
    }

    pub(super) fn settle(
        &mut self,
        payments: &[Settled],
        lapsed: &[PaymentId],
        transaction: Hash,
    ) -> Result<(), Abort> {
        for &id in lapsed {
            let payment = self.waiting(id)?;
            let status = if self.time_ms >= payment.deadline_ms {
                QueueStatus::Lapsed
            } else {
                // A frozen payer cannot cancel, and may have been frozen for filling the queues.
                require(self.is_frozen(&payment.from)?, Reason::DeadlineNotReached)?;
                QueueStatus::Cancelled
            };
            self.end(id, payment, status, transaction)?;
        }
        for entry in payments {
            // An entry that is listed twice is no longer waiting the second time.
            let payment = self.waiting(entry.id)?;
            let is_as_queued = *entry == Settled::new(entry.id, &payment);
            require(is_as_queued, Reason::NotAsQueued)?;
            require(self.time_ms < payment.deadline_ms, Reason::DeadlinePassed)?;
            let is_first = self.front(payment.queue())? == Some(entry.id);
            require(is_first, Reason::OutOfOrder)?;
            self.check_not_stopped(&entry.from)?;
            self.end(entry.id, payment, QueueStatus::Settled, transaction)?;
        }
        // With every credit first, a debit fails only if its payer would end below zero.
        for entry in payments {
            self.post(&entry.to, entry.asset, Delta::credit(entry.units))?;
        }
        for entry in payments {
            self.post(&entry.from, entry.asset, Delta::debit(entry.units))?;
        }
        Ok(())
    }

    fn waiting(&mut self, id: PaymentId) -> Result<QueuedPayment, Abort> {
        let payment = self.state.get(id)?.ok_or(Reason::UnknownPayment)?;
        require(payment.status == QueueStatus::Waiting, Reason::NotWaiting)?;
        Ok(payment.clone())
    }

    fn lane_lengths(&mut self, queue: QueueId) -> Result<[u64; 2], ReadError> {
        let [urgent, normal] = Lane::both(queue);
        Ok([self.state.length(urgent)?, self.state.length(normal)?])
    }

    fn front(&mut self, queue: QueueId) -> Result<Option<PaymentId>, ReadError> {
        for lane in Lane::both(queue) {
            if let Some(ends) = self.state.get(lane)? {
                return Ok(Some(ends.first));
            }
        }
        Ok(None)
    }

    fn join_lane(&mut self, id: PaymentId, mut payment: QueuedPayment) -> Result<(), Abort> {
        let totals = self
            .state
            .entry_mut(QueueTotalsKey)?
            .get_or_insert_default();
        payment.place = totals.next_place;
        totals.next_place += 1;
        self.state.push(lane_of(&payment), id)?;
        Ok(self.state.put(id, payment)?)
    }

    /// Takes a waiting payment out of its queue, and records its fate.
    fn end(
        &mut self,
        id: PaymentId,
        mut payment: QueuedPayment,
        status: QueueStatus,
        transaction: Hash,
    ) -> Result<(), Abort> {
        self.state.remove(lane_of(&payment), id)?;
        if self.front(payment.queue())?.is_none() {
            self.state.remove(Queues, payment.queue())?;
        }
        self.line_mut(payment.line)?.waiting -= 1;
        let totals = self.state.entry_mut(QueueTotalsKey)?;
        totals.get_or_insert_default().waiting -= 1;
        (payment.status, payment.ended_by) = (status, Some(transaction));
        Ok(self.state.put(id, payment)?)
    }
}
