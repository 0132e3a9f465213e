//! The transactions that other validators have watched for too long, which a primary puts first.
//!
//! They come by name, since nearly all are in the pool already, and the rest are asked for.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    sync::Arc,
};

use bytes::Bytes;

use super::{
    Fatal, Halt, Message, Replica, intake,
    pace::{Backoff, Timer},
};
use crate::{
    consensus::Refusal,
    crypto::{Hash, PublicKey},
    ledger::{Load, Transaction, Verified},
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

impl Replica {
    /// One validator's share of a full block. Release 0.1.0 watches that much.
    fn overdue_limit(&self) -> Load {
        self.head
            .params()
            .block_limit()
            .share(self.head.validators.len())
    }

    /// Takes a validator's last batch out, to make way for a new one.
    fn replace_overdue(&mut self, from: PublicKey) -> Result<Batch, Refusal> {
        if !self.head.validators.contains(&from) {
            return Err(Refusal::Stale);
        }
        let (now_ms, gap_ms) = (self.now.steady_ms, self.duration_ms(Timer::OverdueGap));
        let batch = self.overdue.batches.entry(from).or_default();
        if batch
            .arrived_ms
            .is_some_and(|arrived_ms| now_ms < arrived_ms + gap_ms)
        {
            return Err(Refusal::Stale);
        }
        Ok(mem::replace(
            batch,
            Batch {
                arrived_ms: Some(now_ms),
                ..Batch::default()
            },
        ))
    }

    pub(super) fn on_overdue(
        &mut self,
        from: PublicKey,
        transactions: Vec<Bytes>,
    ) -> Result<(), Halt> {
        self.replace_overdue(from)?;
        self.add_overdue(from, transactions, |_| true)
    }

    pub(super) fn on_overdue_names(
        &mut self,
        from: PublicKey,
        mut names: Vec<Hash>,
    ) -> Result<(), Halt> {
        let last = self.replace_overdue(from)?;
        names.truncate(self.overdue_limit().signatures.max(1) as usize);
        let earlier: BTreeMap<Hash, &Verified> =
            last.transactions.iter().map(|t| (t.hash(), t)).collect();
        let find = |hash: &Hash| self.pool.get(hash).or_else(|| earlier.get(hash).copied());
        let held = within(
            self.overdue_limit(),
            names.iter().filter_map(find).cloned(),
            |t| t.load(),
        );
        let mut lacking: BTreeSet<Hash> = names
            .iter()
            .filter(|hash| find(hash).is_none())
            .copied()
            .collect();
        for hash in self.overdue.committed.iter().flatten() {
            lacking.remove(hash);
        }

        // What it has asked for already may be on its way.
        let (now_ms, patience_ms, mut asking) =
            (self.now.steady_ms, self.patience_ms(&from), last.asking);
        let is_silent = now_ms >= self.peers.answering_ms(&from) + patience_ms;
        let is_new = lacking.is_disjoint(&last.asked);
        if is_new {
            asking = Backoff::new(now_ms);
        }
        // A sender that is further behind names what has committed here and is forgotten.
        let lowest = self
            .head
            .height()
            .0
            .saturating_sub(REMEMBERED_BLOCKS as u64);
        let is_in_step = self
            .peers
            .known
            .get(&from)
            .is_some_and(|peer| peer.height.0 >= lowest);
        let longest_ms = self.duration_ms(Timer::SlowAnswer);
        let asks = !lacking.is_empty()
            && is_in_step
            && (is_new || (is_silent && asking.try_again(now_ms, patience_ms, longest_ms)));
        if asks {
            self.send_direct(
                from,
                Message::FetchOverdue(lacking.iter().copied().collect()),
            );
        }
        let asked = if asks || !is_new {
            lacking
        } else {
            BTreeSet::new()
        };
        self.overdue.batches.insert(
            from,
            Batch {
                arrived_ms: Some(now_ms),
                transactions: held,
                asked,
                asking,
            },
        );
        Ok(())
    }

    pub(super) fn on_overdue_parts(
        &mut self,
        from: PublicKey,
        transactions: Vec<Bytes>,
    ) -> Result<(), Halt> {
        let batch = self
            .overdue
            .batches
            .get_mut(&from)
            .filter(|batch| !batch.asked.is_empty());
        let asked = mem::take(&mut batch.ok_or(Refusal::Stale)?.asked);
        self.add_overdue(from, transactions, |hash| asked.contains(hash))
    }

    fn add_overdue(
        &mut self,
        from: PublicKey,
        transactions: Vec<Bytes>,
        is_wanted: impl Fn(&Hash) -> bool,
    ) -> Result<(), Halt> {
        let decode = |bytes| Transaction::from_bytes(&self.head.chain_id, bytes).ok();
        let decoded = within(
            self.overdue_limit(),
            transactions.into_iter().map_while(decode),
            Transaction::load,
        );
        let wanted = decoded
            .iter()
            .filter(|t| is_wanted(&t.hash()))
            .map(|t| t.bytes().clone());
        let screened = intake::screen(
            &self.head,
            &self.verifier,
            self.now.clock_ms,
            wanted,
            usize::MAX,
        );
        let passed: Vec<Verified> = screened
            .map_err(Fatal::from)?
            .into_iter()
            .filter_map(|s| s.passed())
            .collect();

        let (limit, batch) = (
            self.overdue_limit(),
            self.overdue.batches.entry(from).or_default(),
        );
        let all = mem::take(&mut batch.transactions)
            .into_iter()
            .chain(passed.iter().cloned());
        batch.transactions = within(limit, all, |transaction| transaction.load());
        // Pooled too, where there is room, so that this node comes to watch them.
        self.admit(Some(from), None, passed)?;
        Ok(())
    }

    pub(super) fn revalidate_overdue(&mut self) -> Result<(), Fatal> {
        let mut ledger = self.ledger();
        self.overdue
            .batches
            .retain(|key, _| self.head.validators.contains(key));
        for batch in self.overdue.batches.values_mut() {
            for transaction in mem::take(&mut batch.transactions) {
                batch
                    .transactions
                    .extend(ledger.admit(&transaction)?.is_ok().then_some(transaction));
            }
        }
        Ok(())
    }
}
