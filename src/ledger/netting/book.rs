//! A copy of all that waits, kept in step with the chain, so that solving reads no state.

use std::collections::{BTreeMap, BTreeSet};

use ethnum::U256;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::solver::{self, Payer, Payment};
use crate::ledger::{
    Address, AssetCode, MAX_SETTLED, Operation, Outcome, PaymentId, QueueStatus, QueuedPayment,
    ReadError, Reader, Reason, Settled, State, Units,
    execution::Changes,
    queue::{MAX_WAITING, QueueId},
};

/// Lapsed payments get at most this much of a settlement, so that they cannot crowd out the rest.
const MAX_LAPSED: usize = MAX_SETTLED / 2;
/// While more than this wait, the payments of frozen payers are cleared away too.
const CROWDED: usize = MAX_WAITING as usize / 2;

/// Sorts as a queue is paid: whether a payment is normal, and then its place.
type Rank = (bool, u64);

struct Waiting {
    id: PaymentId,
    to: Address,
    units: Units,
    deadline_ms: u64,
}

#[derive(Default)]
struct Queue {
    balance: Units,
    stopped: Option<Reason>,
    payments: BTreeMap<Rank, Waiting>,
    /// Their sum for each payee.
    owed: BTreeMap<Address, U256>,
}

#[derive(Default)]
pub(crate) struct Book {
    queues: BTreeMap<QueueId, Queue>,
    ranks: HashMap<PaymentId, Rank>,
    deadlines: BTreeSet<(u64, PaymentId)>,
    /// What waits in each account's favour.
    incoming: HashMap<(Address, AssetCode), U256>,
}

/// Payments that could settle together, if one `settle` had room for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gridlock {
    pub asset: AssetCode,
    pub payments: usize,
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

/// What one `settle` can do.
#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    pub payments: Vec<PaymentId>,
    pub lapsed: Vec<PaymentId>,
    /// Whether it has run out of room, so that more can be done right after it.
    pub is_partial: bool,
    pub too_large: Vec<Gridlock>,
    /// The earliest deadline of its payments.
    pub holds_until_ms: u64,
    /// The place, among all that were ever queued, of the oldest payment that it ends.
    pub oldest: Option<u64>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.payments.is_empty() && self.lapsed.is_empty()
    }

    pub fn operation(&self, by: Address, state: &State) -> Result<Operation, ReadError> {
        Ok(Operation::Settle {
            by,
            payments: self.entries(state)?,
            lapsed: self.lapsed.clone(),
        })
    }

    pub fn entries(&self, state: &State) -> Result<Vec<Settled>, ReadError> {
        let entry = |&id| {
            let missing = || ReadError(format!("the state lacks the queued payment {id}"));
            Ok(Settled::new(id, &state.get(id)?.ok_or_else(missing)?))
        };
        self.payments.iter().map(entry).collect()
    }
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

    /// What can be done in a block of this time. `turn` says which asset comes first, so that a busy
    /// one does not starve the rest.
    pub fn plan(&self, time_ms: u64, turn: u64) -> Plan {
        self.plan_lasting(time_ms, 0, turn)
    }

    /// A plan that still holds after `margin_ms`. A payment that lapses by then ends its queue.
    pub fn plan_lasting(&self, time_ms: u64, margin_ms: u64, turn: u64) -> Plan {
        let mut due = self.deadlines.iter().take_while(|(ms, _)| *ms <= time_ms);
        let mut lapsed: Vec<PaymentId> = due.by_ref().take(MAX_LAPSED).map(|(_, id)| *id).collect();
        let excess = self.len().saturating_sub(CROWDED);
        lapsed.extend(
            self.frozen(time_ms)
                .take(excess.min(MAX_LAPSED - lapsed.len())),
        );
        // What has lapsed and stays for now ends its queue, since nothing may pass it.
        let first_left = due.next().copied();
        let mut plan = Plan {
            lapsed,
            is_partial: first_left.is_some(),
            holds_until_ms: u64::MAX,
            ..Plan::default()
        };
        let queues = self
            .queues
            .iter()
            .filter(|(_, queue)| queue.stopped.is_none());
        let queues = Vec::from_iter(queues);
        let mut by_asset = Vec::from_iter(queues.chunk_by(|a, b| a.0.asset == b.0.asset));
        let first = turn % by_asset.len().max(1) as u64;
        by_asset.rotate_left(first as usize);
        let ends_its_queue = |one: &Waiting| {
            if one.deadline_ms <= time_ms {
                first_left.is_some_and(|left| (one.deadline_ms, one.id) >= left)
            } else {
                one.deadline_ms <= time_ms.saturating_add(margin_ms)
            }
        };
        for queues in by_asset {
            plan.add(&without_hopeless(queues, time_ms), time_ms, ends_its_queue);
        }
        let ended = plan.payments.iter().chain(&plan.lapsed);
        plan.oldest = ended.map(|id| self.ranks[id].1).min();
        plan
    }

    /// The payments of frozen payers that have not lapsed.
    pub fn frozen(&self, time_ms: u64) -> impl Iterator<Item = PaymentId> {
        self.queues
            .values()
            .filter(|queue| queue.stopped == Some(Reason::Frozen))
            .flat_map(|queue| queue.payments.values())
            .filter(move |one| one.deadline_ms > time_ms)
            .map(|one| one.id)
    }
}

/// Leaves out each queue whose first payment is more than its payer has and is owed by the rest.
/// Nothing of it can settle, and finding that out here looks at no payment behind the first.
fn without_hopeless<'a>(
    queues: &[(&'a QueueId, &'a Queue)],
    time_ms: u64,
) -> Vec<(&'a QueueId, &'a Queue)> {
    struct Prospect<'a> {
        queue: &'a Queue,
        first: u128,
        most: U256,
    }
    let prospect = |&(id, queue): &(&QueueId, &'a Queue)| {
        let first = queue
            .payments
            .values()
            .find(|one| one.deadline_ms > time_ms)?;
        let (first, most) = (first.units.0, queue.balance.0.into());
        Some((id.payer, Prospect { queue, first, most }))
    };
    let mut hopeful: HashMap<Address, Prospect> = queues.iter().filter_map(prospect).collect();
    let mut to_check = Vec::from_iter(hopeful.keys().copied());
    for payer in &to_check {
        let queue = hopeful[payer].queue;
        for (payee, sum) in &queue.owed {
            hopeful.entry(*payee).and_modify(|one| one.most += *sum);
        }
    }
    while let Some(payer) = to_check.pop() {
        let Some(&Prospect { queue, .. }) = hopeful.get(&payer).filter(|one| one.most < one.first)
        else {
            continue;
        };
        hopeful.remove(&payer);
        for (payee, sum) in &queue.owed {
            hopeful.entry(*payee).and_modify(|one| one.most -= *sum);
            to_check.push(*payee);
        }
    }
    let is_hopeful = |(id, _): &(&QueueId, _)| hopeful.contains_key(&id.payer);
    queues.iter().copied().filter(is_hopeful).collect()
}

impl Plan {
    /// Adds what can settle of one asset's queues.
    fn add(
        &mut self,
        queues: &[(&QueueId, &Queue)],
        time_ms: u64,
        ends_its_queue: impl Fn(&Waiting) -> bool,
    ) {
        let has_lapsed = |one: &Waiting| one.deadline_ms <= time_ms;
        let candidates: Vec<Vec<&Waiting>> = queues
            .iter()
            .map(|(_, queue)| {
                let reachable = queue.payments.values();
                let reachable = reachable.take_while(|one| !ends_its_queue(one));
                reachable.filter(|one| !has_lapsed(one)).collect()
            })
            .collect();
        let indexes: HashMap<Address, usize> =
            queues.iter().map(|(id, _)| id.payer).zip(0..).collect();
        let payment = |one: &&Waiting| Payment {
            to: indexes.get(&one.to).copied(),
            units: one.units.0,
        };
        let payers = queues
            .iter()
            .zip(&candidates)
            .map(|((_, queue), waiting)| Payer {
                balance: queue.balance.0,
                payments: waiting.iter().map(payment).collect(),
            });
        let room = MAX_SETTLED - self.lapsed.len() - self.payments.len();
        let solution = solver::solve(&Vec::from_iter(payers), room);

        let before = self.payments.len();
        for (waiting, count) in candidates.iter().zip(solution.fronts) {
            for one in &waiting[..count] {
                self.payments.push(one.id);
                self.holds_until_ms = self.holds_until_ms.min(one.deadline_ms);
            }
        }
        let taken = self.payments.len() - before;
        if taken == 0 && solution.greatest > 0 && room == MAX_SETTLED {
            self.too_large.push(Gridlock {
                asset: queues[0].0.asset,
                payments: solution.greatest,
            });
        } else {
            // A knot that is too large always leaves something over.
            let is_crowded = 2 * (self.lapsed.len() + self.payments.len()) >= MAX_SETTLED;
            self.is_partial |= is_crowded && taken < solution.greatest;
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

    use super::*;
    use crate::{
        crypto::Hash,
        ledger::tests::{at, code},
    };

    #[test]
    fn leaving_out_hopeless_queues_changes_no_plan() {
        const NOW_MS: u64 = 1;
        let (banks, asset) = (["a", "b", "c", "d", "e"].map(at), code("EUR"));
        let mut left_out_beside_a_settlement = 0;
        for seed in 0..5_000 {
            let random = &mut ChaCha8Rng::seed_from_u64(seed);
            let mut queues = BTreeMap::<QueueId, Queue>::new();
            for index in 0..random.random_range(1..12) {
                let [payer, to] = [(); 2].map(|()| banks[random.random_range(0..banks.len())]);
                let waiting = Waiting {
                    id: PaymentId::new(Hash([0; 32]), index),
                    to,
                    units: Units(random.random_range(1..8)),
                    deadline_ms: random.random_range(NOW_MS..9),
                };
                let queue = queues.entry(QueueId { asset, payer }).or_default();
                queue.balance = Units(random.random_range(0..4));
                *queue.owed.entry(to).or_default() += waiting.units.0;
                queue.payments.insert((true, index.into()), waiting);
            }
            let all = Vec::from_iter(&queues);
            let hopeful = without_hopeless(&all, NOW_MS);
            let [expected, found] = [&all, &hopeful].map(|queues| {
                let mut plan = Plan::default();
                plan.add(queues, NOW_MS, |_| false);
                plan.payments
            });
            assert_eq!(found, expected, "seed {seed}");
            left_out_beside_a_settlement +=
                u32::from(hopeful.len() < all.len() && !found.is_empty());
        }
        assert!(left_out_beside_a_settlement > 500);
    }
}
