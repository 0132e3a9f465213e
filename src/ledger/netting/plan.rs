//! Chooses from the book what one `settle` clears away and pays.

use ethnum::U256;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{
    book::{Book, Queue, Waiting},
    solver::{self, Payer, Payment},
};
use crate::ledger::{
    Address, AssetCode, MAX_SETTLED, Operation, PaymentId, ReadError, Reason, Settled, State,
    queue::{MAX_WAITING, QueueId},
};

/// Lapsed payments get at most this much of a settlement, so that they cannot crowd out the rest.
const MAX_LAPSED: usize = MAX_SETTLED / 2;
/// While more than this wait, the payments of frozen payers are cleared away too.
const CROWDED: usize = MAX_WAITING as usize / 2;

/// Payments that could settle together, if one `settle` had room for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gridlock {
    pub asset: AssetCode,
    pub payments: usize,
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
    use std::collections::BTreeMap;

    use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

    use super::*;
    use crate::{
        crypto::Hash,
        ledger::{
            Units,
            tests::{at, code},
        },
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
