//! The transactions that other validators have watched for too long, which a primary puts first.
//!
//! They come by name, since nearly all are in the pool already, and the rest are asked for.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    sync::Arc,
};

use bytes::Bytes;

use super::{Pending, Room};
use crate::{
    consensus::{Backoff, Refusal, Stale, Timer},
    crypto::{Hash, PublicKey},
    ledger::{Load, Transaction, Verified},
    replica::{Context, Failure, Fatal, Message, Outbox, intake},
};

const REMEMBERED_BLOCKS: usize = 3;

/// One validator's latest batch.
#[derive(Default)]
struct Batch {
    arrived_ms: Option<u64>,
    transactions: Vec<Verified>,
    /// What it named and this node has asked it for.
    asked: BTreeSet<Hash>,
    asking: Backoff,
    /// What it has served and the present head does not admit. Asking again would only load its link.
    refused: BTreeSet<Hash>,
}

/// Held outside the pool's limits.
#[derive(Default)]
pub(super) struct Overdue {
    batches: BTreeMap<PublicKey, Batch>,
    /// The transactions of the latest blocks. A validator that is just behind still names them.
    committed: VecDeque<Vec<Hash>>,
}

impl Overdue {
    pub fn on_commit(&mut self, transactions: &[Arc<Transaction>]) {
        self.committed.truncate(REMEMBERED_BLOCKS - 1);
        self.committed.push_front(
            transactions
                .iter()
                .map(|transaction| transaction.hash())
                .collect(),
        );
    }

    /// Taking the validators in turn, from the `first`-th, and each transaction once.
    pub fn in_turn(&self, first: usize) -> impl Iterator<Item = &Verified> {
        let mut batches: Vec<_> = self
            .batches
            .values()
            .map(|batch| &batch.transactions)
            .collect();
        batches.retain(|batch| !batch.is_empty());
        let first = first % batches.len().max(1);
        batches.rotate_left(first);
        let (longest, mut seen) = (
            batches.iter().map(|batch| batch.len()).max().unwrap_or(0),
            BTreeSet::new(),
        );
        let count = batches.len();
        let all =
            (0..longest * count).filter_map(move |index| batches[index % count].get(index / count));
        all.filter(move |transaction| seen.insert(transaction.hash()))
    }

    /// Takes a validator's last batch out, to make way for a new one.
    fn replace(&mut self, context: &Context, from: PublicKey) -> Result<Batch, Stale> {
        if !context.is_validator(&from) {
            return Err(Stale::NoSeat);
        }
        let (now_ms, gap_ms) = (
            context.now.steady_ms,
            context.duration_ms(Timer::OverdueGap),
        );
        let batch = self.batches.entry(from).or_default();
        if batch
            .arrived_ms
            .is_some_and(|arrived_ms| now_ms < arrived_ms + gap_ms)
        {
            return Err(Stale::TooSoon);
        }
        Ok(mem::replace(
            batch,
            Batch {
                arrived_ms: Some(now_ms),
                ..Batch::default()
            },
        ))
    }

    pub fn on_names(
        &mut self,
        context: &Context,
        pending: &Pending,
        from: PublicKey,
        mut names: Vec<Hash>,
        outbox: &mut Outbox,
    ) -> Result<(), Stale> {
        let last = self.replace(context, from)?;
        names.truncate(limit(context).signatures.max(1) as usize);
        let earlier: BTreeMap<Hash, &Verified> =
            last.transactions.iter().map(|t| (t.hash(), t)).collect();
        let find = |hash: &Hash| pending.get(hash).or_else(|| earlier.get(hash).copied());
        let held = within(
            limit(context),
            names.iter().filter_map(find).cloned(),
            |t| t.load(),
        );
        let mut lacking: BTreeSet<Hash> = names
            .iter()
            .filter(|hash| find(hash).is_none())
            .copied()
            .collect();
        let refused = &last.refused & &lacking;
        for hash in self.committed.iter().flatten().chain(&refused) {
            lacking.remove(hash);
        }

        // What it has asked for already may be on its way.
        let (now_ms, patience_ms) = (context.now.steady_ms, context.patience_ms(&from));
        let is_silent = now_ms >= context.peers.answering_ms(&from) + patience_ms;
        let is_new = lacking.is_disjoint(&last.asked);
        let mut asking = if is_new {
            Backoff::new(now_ms)
        } else {
            last.asking
        };
        // A sender that is further behind names what has committed here and is forgotten.
        let lowest = context
            .head
            .height()
            .0
            .saturating_sub(REMEMBERED_BLOCKS as u64);
        let is_in_step = context
            .peers
            .get(&from)
            .is_some_and(|peer| peer.height.0 >= lowest);
        let longest_ms = context.duration_ms(Timer::SlowAnswer);
        let asks = !lacking.is_empty()
            && is_in_step
            && (is_new || (is_silent && asking.try_again(now_ms, patience_ms, longest_ms)));
        if asks {
            outbox.send_direct(
                context,
                from,
                Message::FetchOverdue(lacking.iter().copied().collect()),
            );
        }
        let asked = if asks || !is_new {
            lacking
        } else {
            BTreeSet::new()
        };
        self.batches.insert(
            from,
            Batch {
                arrived_ms: Some(now_ms),
                transactions: held,
                asked,
                asking,
                refused,
            },
        );
        Ok(())
    }

    /// Takes a batch in the first dialect, and returns what is valid in it.
    pub fn on_whole(
        &mut self,
        context: &Context,
        from: PublicKey,
        transactions: Vec<Bytes>,
    ) -> Result<Vec<Verified>, Failure> {
        self.replace(context, from)?;
        self.add(context, from, transactions, |_| true)
    }

    /// Takes what it has asked for, and returns what is valid in it.
    pub fn on_parts(
        &mut self,
        context: &Context,
        from: PublicKey,
        transactions: Vec<Bytes>,
    ) -> Result<Vec<Verified>, Failure> {
        let batch = self
            .batches
            .get_mut(&from)
            .filter(|batch| !batch.asked.is_empty());
        let asked = mem::take(&mut batch.ok_or(Stale::Unasked)?.asked);
        self.add(context, from, transactions, |hash| asked.contains(hash))
    }

    fn add(
        &mut self,
        context: &Context,
        from: PublicKey,
        transactions: Vec<Bytes>,
        is_wanted: impl Fn(&Hash) -> bool,
    ) -> Result<Vec<Verified>, Failure> {
        let (head, limit) = (&context.head, limit(context));
        let decode = |bytes| Transaction::from_bytes(&head.chain_id, bytes).ok();
        let mut decoded = within(
            limit,
            transactions.into_iter().map_while(decode),
            Transaction::load,
        );
        decoded.retain(|t| is_wanted(&t.hash()));
        let mut refused: BTreeSet<Hash> = decoded.iter().map(Transaction::hash).collect();
        let wanted = decoded.into_iter().map(|t| (Ok(Arc::new(t)), false));
        let wanted = wanted.collect();
        let mut screened = intake::admit(head, context.now.clock_ms, wanted, Room::default())?;
        if !intake::pass_all_or_none(&context.verifier, &mut screened) {
            return Err(Refusal::BadSignature.into());
        }
        let passed: Vec<Verified> = screened.into_iter().filter_map(|s| s.passed()).collect();

        for transaction in &passed {
            refused.remove(&transaction.hash());
        }
        let batch = self.batches.entry(from).or_default();
        batch.refused.append(&mut refused);
        let all = mem::take(&mut batch.transactions)
            .into_iter()
            .chain(passed.iter().cloned());
        batch.transactions = within(limit, all, |transaction| transaction.load());
        Ok(passed)
    }

    /// Drops all that the present head would not admit.
    pub fn revalidate(&mut self, context: &Context) -> Result<(), Fatal> {
        let mut ledger = context.ledger();
        self.batches.retain(|key, _| context.is_validator(key));
        for batch in self.batches.values_mut() {
            batch.refused.clear();
            for transaction in mem::take(&mut batch.transactions) {
                if ledger.admit(&transaction)?.is_ok() {
                    batch.transactions.push(transaction);
                }
            }
        }
        Ok(())
    }
}

/// One validator's share of a full block. Release 0.1.0 watches that much.
fn limit(context: &Context) -> Load {
    context
        .head
        .params()
        .block_limit()
        .share(context.head.validators.len())
}

/// As many as fit, and at least the first.
fn within<T>(
    limit: Load,
    items: impl IntoIterator<Item = T>,
    load_of: impl Fn(&T) -> Load,
) -> Vec<T> {
    let mut load = Load::default();
    let fits = |(index, item): &(usize, T)| {
        load = load + load_of(item);
        *index == 0 || load.fits(limit)
    };
    items
        .into_iter()
        .enumerate()
        .take_while(fits)
        .map(|(_, item)| item)
        .collect()
}
