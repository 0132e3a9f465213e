//! The transactions that wait for a block: how they enter, reach the other validators, and leave.

mod acknowledging;
mod failures;
mod overdue;
mod pending;
mod rationing;
mod readiness;
mod room;
mod share;
mod spent;
mod spreading;
mod watch;

use std::mem;

use acknowledging::Acknowledger;
use bytes::Bytes;
use failures::Failures;
use overdue::Overdue;
pub(super) use pending::Batch;
use pending::{Choice, Origin, Pending, Pooled};
pub(crate) use pending::{DEFAULT_POOL_BYTES, charge};
use rationing::LightSenders;
use readiness::Holdings;
pub(super) use readiness::{Findings, WHOLE_BYTES, spreading_rate};
pub(crate) use room::Room;
pub(super) use share::Flow;
use spent::SpentNonces;
use spreading::{Spreader, may_overtake};
use watch::Watch;

use super::{BatchNumber, Context, Dialect, Failure, Fatal, Outbox, Report, Source};
use crate::{
    chain::{Height, head::Executed},
    consensus::Now,
    crypto::{Hash, PublicKey},
    ledger::{Load, Reason, Transaction, Verified},
};

/// How many of governance's transactions a block takes ahead of all others. After the first, they
/// must fit a quarter of it.
const GOVERNANCE_FIRST: usize = 16;

/// What a primary would put in a block now.
pub(super) struct Selection {
    pub transactions: Vec<Verified>,
    /// Whether a limit left something out, so that waiting would add little.
    pub is_full: bool,
    pub findings: Findings,
}

/// Transactions on their way into the pool.
pub(super) struct Arrival {
    pub transactions: Vec<Verified>,
    /// The height at which they were found valid, if they were.
    pub admitted_at: Option<Height>,
}

impl From<Vec<Verified>> for Arrival {
    fn from(transactions: Vec<Verified>) -> Self {
        Self {
            transactions,
            admitted_at: None,
        }
    }
}

pub(super) struct Pool {
    pending: Pending,
    spreader: Spreader,
    acknowledger: Acknowledger,
    holdings: Holdings,
    watch: Watch,
    overdue: Overdue,
    failures: Failures,
    spent: SpentNonces,
    light_senders: LightSenders,
    /// Whether the room for clients may have changed since it was last taken.
    is_room_stale: bool,
}

/// Entering and leaving.
impl Pool {
    pub fn new(capacity: usize, me: PublicKey, now: Now) -> Self {
        Self {
            pending: Pending::new(capacity),
            spreader: Spreader::new(me, now.clock_ms),
            acknowledger: Acknowledger::default(),
            holdings: Holdings::default(),
            watch: Watch::new(now.steady_ms),
            overdue: Overdue::default(),
            failures: Failures::default(),
            spent: SpentNonces::default(),
            light_senders: LightSenders::default(),
            is_room_stale: false,
        }
    }

    pub fn pending(&self) -> &Pending {
        &self.pending
    }

    /// What this node's own clients may still add.
    pub fn room_for_clients(&self, context: &Context) -> Room {
        let own = self.pending.share(&Some(context.me));
        Room::new(own, self.share(context), self.failures.allowances())
    }

    /// As [`Self::room_for_clients`], or `None` if that is what it was at the last call.
    pub fn take_changed_room(&mut self, context: &Context) -> Option<Room> {
        mem::take(&mut self.is_room_stale).then(|| self.room_for_clients(context))
    }

    /// One share for each validator, and one for everybody else.
    fn share(&self, context: &Context) -> usize {
        self.pending.capacity / (context.head.validators.len() + 1)
    }

    pub fn on_transactions(
        &mut self,
        context: &Context,
        source: Source,
        arrival: Arrival,
        outbox: &mut Outbox,
    ) -> Result<(), Fatal> {
        match source {
            Source::Client(ticket) => {
                let verdicts = self.admit_own(context, arrival)?;
                outbox.report(Report::Submitted { ticket, verdicts });
            }
            Source::Peer(peer, numbered) => {
                let batch = numbered.map(|(number, _)| Batch {
                    spreader: peer,
                    number,
                });
                if let (Some(batch), Some((_, sent_bytes))) = (batch, numbered) {
                    let passed = arrival.transactions.iter().map(|t| t.as_bytes().len());
                    self.acknowledger.on_batch(batch, sent_bytes, passed.sum());
                }
                let origin = context.is_validator(&peer).then_some(peer);
                self.admit(context, origin, batch, arrival)?;
            }
        }
        Ok(())
    }

    /// Takes transactions that this node is to spread.
    pub fn admit_own(
        &mut self,
        context: &Context,
        arrival: Arrival,
    ) -> Result<Vec<Result<(), Reason>>, Fatal> {
        let (origin, share) = (Some(context.me), self.share(context));
        let (mut room, mut batch_bytes) = (self.room_for_clients(context), 0);
        self.admit_each(context, origin, arrival, |pool, mut pooled| {
            let (flow, charge) = (pooled.flow, pooled.charge());
            if !room.take(flow, charge) {
                return Err(Reason::PoolFull);
            }
            let bytes = pooled.transaction.bytes().clone();
            if may_overtake(context, pool.pending.share(&origin), &pooled) {
                pool.pending.insert(pooled, share)?;
                pool.spreader.send_ahead(bytes);
            } else {
                let place = pool.pending.next_place;
                pooled.batch = Some(pool.spreader.batch_for(place, &mut batch_bytes));
                pool.pending.insert(pooled, share)?;
                batch_bytes += bytes.len();
            }
            pool.failures.on_accepted(&flow.sender, charge);
            Ok(())
        })
    }

    /// Takes transactions that another node has accepted.
    fn admit(
        &mut self,
        context: &Context,
        origin: Origin,
        batch: Option<Batch>,
        arrival: Arrival,
    ) -> Result<(), Fatal> {
        let share = self.share(context);
        self.admit_each(context, origin, arrival, |pool, pooled| {
            pool.pending.insert(Pooled { batch, ..pooled }, share)
        })?;
        Ok(())
    }

    /// Calls `insert` with each that is new, and valid on the present head.
    fn admit_each(
        &mut self,
        context: &Context,
        origin: Origin,
        arrival: Arrival,
        mut insert: impl FnMut(&mut Self, Pooled) -> Result<(), Reason>,
    ) -> Result<Vec<Result<(), Reason>>, Fatal> {
        let Arrival {
            transactions,
            admitted_at,
        } = arrival;
        let blocks_since = admitted_at.and_then(|at| context.head.height().0.checked_sub(at.0));
        let is_still_valid = |spent: &SpentNonces, transaction: &Transaction| {
            blocks_since.is_some_and(|blocks| spent.leave_valid(transaction, blocks as usize))
                && context.ledger_time_ms() < transaction.body().expires_at_ms
        };
        let mut ledger = context.ledger();
        let all = transactions.iter().map(|transaction| &**transaction);
        let doubtful = all.filter(|transaction| !is_still_valid(&self.spent, transaction));
        ledger.read_ahead(doubtful, [].into_iter())?;
        let mut verdicts = Vec::with_capacity(transactions.len());
        for transaction in transactions {
            if self.pending.contains(&transaction.hash()) {
                verdicts.push(Ok(()));
                continue;
            }
            let flow = Flow::of(&transaction, &mut ledger)?;
            let verdict = if is_still_valid(&self.spent, &transaction) {
                Ok(())
            } else {
                ledger.admit(&transaction)?
            };
            verdicts.push(verdict.and_then(|()| {
                let pooled = Pooled {
                    flow,
                    transaction,
                    origin,
                    batch: None,
                    arrived_ms: context.now.steady_ms,
                };
                insert(self, pooled)?;
                let share = self.pending.share(&origin);
                let is_heavy = share.is_some_and(|share| share.is_heavy(&flow));
                self.light_senders
                    .on_arrival(flow, is_heavy, context.now.steady_ms);
                Ok(())
            }));
        }
        self.watch.on_arrival();
        self.is_room_stale |= origin == Some(context.me);
        Ok(verdicts)
    }

    /// What the new head's block has made invalid leaves before a timer can count it.
    pub fn on_commit(
        &mut self,
        context: &Context,
        executed: &Executed,
        outbox: &mut Outbox,
    ) -> Result<(), Fatal> {
        let mut waits_ms = Vec::new();
        if !self.pending.is_empty() {
            for sender in executed.transactions.iter().flat_map(|t| &t.body().senders) {
                let arrived_ms = self.pending.spend(sender);
                waits_ms.extend(arrived_ms.map(|ms| context.now.steady_ms - ms));
            }
        }
        let failures = executed
            .outcomes
            .iter()
            .filter_map(|outcome| outcome.failure);
        let failures = failures.map(|failure| failure.reason).collect();
        outbox.report(Report::Committed { waits_ms, failures });
        self.watch.on_removal();
        self.overdue.on_commit(&executed.transactions);
        self.failures.on_commit(executed);
        self.spent.on_commit(executed);
        self.is_room_stale = true;
        if self.pending.is_empty() {
            self.acknowledger.on_pool_empty();
        }
        let changes = &executed.changes;
        // Only a vote changes a line.
        if changes.is_any_line_changed {
            return self.revalidate(context);
        }
        if !changes.authority.is_empty() {
            // Only theirs, or any account could have the whole pool admitted again at every block.
            let is_affected = |transaction: &Transaction| {
                let mut senders = transaction.body().senders.iter();
                senders.any(|sender| changes.authority.contains(&sender.address))
            };
            let mut ledger = context.ledger();
            self.retain(|transaction| {
                Ok(!is_affected(transaction) || ledger.admit(transaction)?.is_ok())
            })?;
        }
        self.overdue.revalidate(context)
    }

    pub fn on_heartbeat(&mut self, context: &Context) -> Result<(), Fatal> {
        self.watch.on_removal();
        self.failures.on_heartbeat(context.now.steady_ms);
        self.is_room_stale = true;
        let time_ms = context.ledger_time_ms();
        if self.pending.earliest_expiry_ms <= time_ms {
            self.retain(|transaction| Ok(transaction.body().expires_at_ms > time_ms))?;
        }
        Ok(())
    }

    /// Drops all that the present head would not admit.
    pub fn revalidate(&mut self, context: &Context) -> Result<(), Fatal> {
        let mut ledger = context.ledger();
        self.retain(|transaction| Ok(ledger.admit(transaction)?.is_ok()))?;
        self.overdue.revalidate(context)
    }

    fn retain(
        &mut self,
        stays: impl FnMut(&Transaction) -> Result<bool, Fatal>,
    ) -> Result<(), Fatal> {
        self.watch.on_removal();
        self.is_room_stale = true;
        self.pending.retain(stays)
    }
}

/// Reaching the other validators.
impl Pool {
    pub fn on_link(&mut self, context: &Context, peer: PublicKey, dialect: Option<Dialect>) {
        self.spreader.on_link(peer, dialect);
        self.holdings.on_link(&peer);
        self.acknowledger.tell_primary_again();
        if dialect.is_some() && context.is_validator(&peer) && context.is_validator(&context.me) {
            self.watch.on_link(&peer);
        }
    }

    pub fn on_acknowledged(&mut self, context: &Context, peer: PublicKey, batch: BatchNumber) {
        self.spreader
            .on_acknowledged(peer, batch, context.now.steady_ms);
    }

    pub fn on_holdings(
        &mut self,
        context: &Context,
        validator: PublicKey,
        taken: Vec<(PublicKey, BatchNumber)>,
    ) {
        if let Some((_, own)) = taken.iter().find(|(key, _)| *key == context.me) {
            self.on_acknowledged(context, validator, *own);
        }
        self.holdings.on_claim(validator, taken);
    }

    pub fn spread(&mut self, context: &Context, outbox: &mut Outbox) {
        self.spreader.spread(context, &self.pending, outbox);
        self.holdings.age_own_batches(context, &self.spreader);
    }

    /// The last batch taken from a peer, for a status that is about to leave.
    pub fn acknowledge(&mut self, peer: &PublicKey) -> BatchNumber {
        self.acknowledger.acknowledge(peer)
    }

    /// The peers that are due a status now, which opens their windows.
    pub fn owed_acknowledgements(&self) -> Vec<PublicKey> {
        self.acknowledger.owed()
    }

    /// In case the primary has missed what it was told.
    pub fn tell_primary_again(&mut self) {
        if !self.pending.is_empty() {
            self.acknowledger.tell_primary_again();
        }
    }

    pub fn tell_primary(&mut self, context: &Context, outbox: &mut Outbox) {
        self.acknowledger.tell_primary(context, outbox);
    }

    /// The batch that brought this transaction, with these very signatures.
    pub fn batch_of(&self, transaction: &Transaction) -> Option<Batch> {
        let pooled = self.pending.pooled(&transaction.hash())?;
        let is_same = pooled.transaction.bytes() == transaction.bytes();
        pooled.batch.filter(|_| is_same)
    }

    /// Whether a peer is known to hold a batch.
    pub fn is_held_by(&self, peer: &PublicKey, batch: Batch) -> bool {
        self.holdings.holds(&self.spreader, peer, batch) == Some(true)
    }
}

/// Holding the primary to account.
impl Pool {
    pub fn on_new_primary(&mut self, now: Now) {
        self.watch.on_new_primary(now.steady_ms);
    }

    pub fn refresh_watch(&mut self, context: &Context) {
        self.watch.refresh(context, &self.pending, &self.spreader);
    }

    pub fn watched_since_ms(&self) -> Option<u64> {
        self.watch.since_ms()
    }

    pub fn deadline_ms(&self, context: &Context) -> Option<u64> {
        self.watch.deadline_ms(context)
    }

    pub fn forward_overdue(&mut self, context: &Context, outbox: &mut Outbox) {
        self.refresh_watch(context);
        self.watch
            .forward(context, &self.pending, &self.spreader, outbox);
    }

    pub fn on_fetch_overdue(
        &mut self,
        context: &Context,
        from: PublicKey,
        names: Vec<Hash>,
        outbox: &mut Outbox,
    ) -> Result<(), Failure> {
        Ok(self
            .watch
            .on_fetch(context, &self.pending, from, names, outbox)?)
    }

    pub fn on_overdue_names(
        &mut self,
        context: &Context,
        from: PublicKey,
        names: Vec<Hash>,
        outbox: &mut Outbox,
    ) -> Result<(), Failure> {
        Ok(self
            .overdue
            .on_names(context, &self.pending, from, names, outbox)?)
    }

    pub fn on_overdue(
        &mut self,
        context: &Context,
        from: PublicKey,
        transactions: Vec<Bytes>,
    ) -> Result<(), Failure> {
        let passed = self.overdue.on_whole(context, from, transactions)?;
        self.admit_overdue(context, from, passed)
    }

    pub fn on_overdue_parts(
        &mut self,
        context: &Context,
        from: PublicKey,
        transactions: Vec<Bytes>,
    ) -> Result<(), Failure> {
        let passed = self.overdue.on_parts(context, from, transactions)?;
        self.admit_overdue(context, from, passed)
    }

    /// They are pooled too, where there is room, so that this node comes to watch them.
    fn admit_overdue(
        &mut self,
        context: &Context,
        from: PublicKey,
        passed: Vec<Verified>,
    ) -> Result<(), Failure> {
        Ok(self.admit(context, Some(from), None, passed.into())?)
    }
}

/// Filling blocks.
impl Pool {
    /// This node's `settlement`, the overdue transactions, then governance's, and then the ready
    /// ones in their turns. `None` if there is nothing to choose from.
    pub fn select(
        &self,
        context: &Context,
        limit: Load,
        settlement: Option<&Verified>,
    ) -> Option<Selection> {
        // Backups hold the primary to these, so they go in however small the block should be.
        let mut chosen: Vec<_> = self
            .overdue
            .in_turn(context.head.height().0 as usize)
            .collect();
        if chosen.is_empty() && self.pending.is_empty() && settlement.is_none() {
            return None;
        }
        let mut ahead: foldhash::HashSet<_> = chosen
            .iter()
            .map(|transaction| transaction.hash())
            .collect();
        let mut load = chosen.iter().fold(Load::default(), |load, transaction| {
            load + transaction.load()
        });
        if let Some(settlement) = settlement
            && (load + settlement.load()).fits(context.head.params().block_limit())
        {
            load = load + settlement.load();
            chosen.insert(0, settlement);
        }
        let mut readiness =
            self.holdings
                .readiness(context, &self.spreader, self.watch.primary_since_ms);
        let mut pooled = Vec::new();
        for (place, vote) in self.pending.governance().take(GOVERNANCE_FIRST) {
            let with_it = load + vote.transaction.load();
            if with_it.fits(if pooled.is_empty() {
                limit
            } else {
                limit.share(4)
            }) && readiness.is_ready(vote)
                && ahead.insert(vote.transaction.hash())
            {
                load = with_it;
                pooled.push((place, &vote.transaction));
            }
        }
        let mut is_full = !load.fits(limit);
        let mut ration = self.light_senders.ration(context, &self.pending);
        let choose = |next: &Pooled| {
            if ahead.contains(&next.transaction.hash()) {
                return Choice::Take;
            }
            if ration
                .as_ref()
                .is_some_and(|ration| ration.holds_back(next))
            {
                is_full = true;
                return Choice::Skip;
            }
            if !readiness.is_ready(next) {
                return Choice::NotReady;
            }
            let (is_first, with_it) = (load.bytes == 0, load + next.transaction.load());
            is_full |= !with_it.fits(limit);
            if !with_it.fits(limit) && !is_first {
                return Choice::NoRoom;
            }
            load = with_it;
            if let Some(ration) = &mut ration {
                ration.on_taken(next);
            }
            Choice::Take
        };
        let in_turn = self.pending.in_turn(choose);
        let in_turn = in_turn.map(|(place, next)| (place, &next.transaction));
        pooled.extend(in_turn.filter(|(_, next)| !ahead.contains(&next.hash())));
        // Turns decide who is in a block. Within it, a payment still follows the one that funds it.
        pooled.sort_unstable_by_key(|(place, _)| *place);
        chosen.extend(pooled.into_iter().map(|(_, transaction)| transaction));
        Some(Selection {
            transactions: chosen.into_iter().cloned().collect(),
            is_full,
            findings: readiness.findings,
        })
    }

    /// A block is being built from a selection.
    pub fn on_selected(&mut self, context: &Context, findings: Findings) {
        self.holdings.learn(context, findings);
    }

    /// The overdue transactions and then the pool, up to so many bytes of it, in the order in which
    /// a primary is likely to have taken them.
    pub fn search(&self, mut room_bytes: u64) -> impl Iterator<Item = &Verified> {
        let pooled = self
            .pending
            .in_turn(|_| Choice::Take)
            .map(|(_, pooled)| &pooled.transaction);
        let pooled = pooled.take_while(move |transaction| {
            room_bytes = room_bytes.saturating_sub(transaction.bytes().len() as u64);
            room_bytes > 0
        });
        self.overdue.in_turn(0).chain(pooled)
    }
}
