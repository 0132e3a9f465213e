//! Has waiting payments settled as soon as they can be.
//!
//! Every node keeps the queues and solves them. The primary puts its `settle` first in its block,
//! where nothing can make it stale. If none comes, the other validators send theirs as ordinary
//! transactions, one after the other, and so hold the primary to it or replace it.

use super::{
    Context, Fatal, Outbox, own_transaction::OwnTransaction, pool::Pool, signatures::Asker,
};
use crate::{
    chain::head::Executed,
    consensus::{Backoff, Timer},
    crypto::{Hash, Signature},
    ledger::{
        Body, Nonce, Operation, Rules, Sender, Verified,
        netting::{Book, Plan},
    },
};

const LIFETIME_MS: u64 = 3_600_000;
/// Solving may look at every waiting payment, so it then rests for a millisecond for each so many.
const WAITING_PER_MS: usize = 1_024;
/// Sets the nonce of a pooled settlement apart from that of a primary's own.
const POOLED_NONCES: u64 = 1 << 63;

#[derive(Default)]
pub(super) struct Settler {
    /// Read from the state when it is first needed.
    book: Option<Book>,
    /// What could be done when it last solved, and the ledger's time then.
    plan: Plan,
    planned_ms: u64,
    is_outdated: bool,
    rests_until_ms: u64,
    /// Counts from when this payment, the oldest, could first settle. Settling others, of which
    /// anybody can make any number, gains the primary no time.
    waiting: Option<(Option<u64>, Backoff)>,
    signing: Option<(Purpose, OwnTransaction)>,
    /// `Some(None)` if the ledger would not take it, so that it is not signed again and again.
    for_own_block: Option<Option<Verified>>,
    /// How many it has asked for at this height.
    own_signatures: u32,
    pooled: Option<Hash>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    OwnBlock,
    Pool,
}

impl Settler {
    pub fn book(&self) -> Option<&Book> {
        self.book.as_ref()
    }

    /// It may be a few blocks old while very many payments wait.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn on_commit(&mut self, context: &Context, executed: &Executed) -> Result<(), Fatal> {
        let Some(book) = &mut self.book else {
            return Ok(());
        };
        let state = &executed.head.state;
        self.is_outdated |= book.on_block(state, &executed.outcomes, &executed.changes)?;
        let mut results = executed.transactions.iter().zip(&executed.outcomes);
        let has_settled = results.any(|(transaction, outcome)| {
            let is_settle = |operation| matches!(operation, &Operation::Settle { .. });
            outcome.failure.is_none() && transaction.body().operations.iter().any(is_settle)
        });
        // A plan that was too late for this block must not be too late for the next as well.
        if self.plan.is_partial || !(has_settled || self.plan.is_empty()) {
            self.rests_until_ms = context.now.steady_ms;
        }
        self.forget_own();
        self.own_signatures = 0;
        Ok(())
    }

    fn forget_own(&mut self) {
        self.for_own_block = None;
        self.signing
            .take_if(|(purpose, _)| *purpose == Purpose::OwnBlock);
    }

    /// Solves if anything has changed, and has the result signed if it is this node's turn.
    pub fn advance(
        &mut self,
        context: &Context,
        pool: &Pool,
        outbox: &mut Outbox,
    ) -> Result<(), Fatal> {
        if !Rules::after(&context.head.state).has_queues() || context.head.needs_upgrade().is_some()
        {
            return Ok(());
        }
        self.solve(context, outbox)?;
        if self.is_outdated || self.plan.is_empty() || self.signing.is_some() {
            return Ok(());
        }
        if let Some(purpose) = self.turn(context, pool, outbox) {
            let own = OwnTransaction::new(context, self.body(context, purpose)?);
            outbox.sign(Asker::Settler, own.digest());
            self.own_signatures += u32::from(purpose == Purpose::OwnBlock);
            self.signing = Some((purpose, own));
        }
        Ok(())
    }

    fn solve(&mut self, context: &Context, outbox: &mut Outbox) -> Result<(), Fatal> {
        if self.book.is_none() {
            self.book = Some(Book::load(&context.head.state)?);
            self.is_outdated = true;
        }
        let (now_ms, time_ms) = (context.now.steady_ms, context.ledger_time_ms());
        let next_deadline_ms = self.book.as_ref().and_then(Book::next_deadline_ms);
        self.is_outdated |= if self.plan.is_empty() {
            next_deadline_ms.is_some_and(|deadline_ms| deadline_ms <= time_ms)
        } else {
            // A clock can also be set back, to before what has lapsed.
            !(self.planned_ms..self.plan.holds_until_ms).contains(&time_ms)
        };
        if !self.is_outdated {
            return Ok(());
        }
        self.forget_own();
        if now_ms < self.rests_until_ms {
            outbox.wake_at(self.rests_until_ms);
        } else if let Some(book) = &self.book {
            self.plan =
                book.plan_lasting(time_ms, 2 * context.signer.took_ms, context.head.height().0);
            (self.planned_ms, self.is_outdated) = (time_ms, false);
            self.rests_until_ms = now_ms + (book.len() / WAITING_PER_MS) as u64;
            let has_ended =
                |watched: Option<u64>| self.plan.is_empty() || self.plan.oldest > watched;
            self.waiting.take_if(|(watched, _)| has_ended(*watched));
        }
        Ok(())
    }

    fn turn(&mut self, context: &Context, pool: &Pool, outbox: &mut Outbox) -> Option<Purpose> {
        if !context.is_voting() || context.is_behind() {
            self.waiting = None;
            return None;
        }
        if context.primary() == context.me {
            return self.for_own_block.is_none().then_some(Purpose::OwnBlock);
        }
        let mut backups = context
            .head
            .validators
            .keys()
            .filter(|key| *key != context.primary());
        let place = backups.position(|key| key == context.me)? as u64;
        let patience_ms = context.duration_ms(Timer::Settlement { place });
        let now_ms = context.now.steady_ms;
        let (_, waiting) = self
            .waiting
            .get_or_insert((self.plan.oldest, Backoff::new(now_ms)));
        if now_ms < waiting.last_ms + patience_ms {
            outbox.wake_at(waiting.last_ms + patience_ms);
        }
        let is_pending = self
            .pooled
            .is_some_and(|hash| pool.pending().contains(&hash));
        (!is_pending && waiting.try_again(now_ms, patience_ms, LIFETIME_MS))
            .then_some(Purpose::Pool)
    }

    fn body(&self, context: &Context, purpose: Purpose) -> Result<Body, Fatal> {
        // Neighbouring nonces share an entry of the state.
        let nonce = match purpose {
            Purpose::OwnBlock => context.next_height().0,
            Purpose::Pool => context.next_height().0 | POOLED_NONCES,
        };
        let sender = Sender {
            address: context.me.into(),
            nonce: Nonce(nonce),
        };
        // It expires before it could fail for a deadline.
        let expires_at_ms = context.ledger_time_ms().saturating_add(LIFETIME_MS);
        let expires_at_ms = expires_at_ms.min(self.plan.holds_until_ms);
        let settle = self.plan.operation(sender.address, &context.head.state)?;
        Ok(Body::new(vec![sender], expires_at_ms, vec![settle]))
    }

    /// Returns a settlement for the pool, if this is the signature of one.
    pub fn on_signed(
        &mut self,
        context: &Context,
        digest: Hash,
        signature: Signature,
    ) -> Option<Verified> {
        let (purpose, own) = self.signing.take_if(|(_, own)| own.digest() == digest)?;
        let signed = own.signed(context, signature);
        match purpose {
            Purpose::OwnBlock => {
                self.for_own_block = Some(signed);
                None
            }
            Purpose::Pool => {
                self.pooled = Some(digest);
                signed
            }
        }
    }

    /// Whether the next block should wait for its settlement to be signed. It waits only once, since
    /// a ladder of deadlines can outdate one settlement after another.
    pub fn is_signing_for_own_block(&self) -> bool {
        self.own_signatures == 1 && matches!(self.signing, Some((Purpose::OwnBlock, _)))
    }

    /// What goes first in this node's next block.
    pub fn for_own_block(&self) -> Option<&Verified> {
        self.for_own_block.as_ref()?.as_ref()
    }

    /// The ledger took nothing of what this node wanted in a block.
    pub fn on_nothing_built(&mut self) {
        if let Some(signed) = &mut self.for_own_block {
            *signed = None;
        }
    }
}
