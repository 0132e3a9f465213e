//! Plays a seeded day of payments among banks on the real ledger, with netting and without.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use serde::Serialize;

use super::{
    Random,
    fixtures::{self, START_MS},
    load::IN_MEMORY,
};
use crate::{
    crypto::{Hash, Signature},
    ledger::{
        Account, Address, Asset, Body, Governance, Nonce, Operation, Outcome, PROTOCOL_VERSION,
        Params, QueueStatus, Reader, Reason, Sender, Settled, State, Transaction, Units,
        execution::Execution, netting::Book,
    },
};

const BANKS: usize = 20;
const DAY_MS: u64 = 8 * 3_600_000;
const BLOCK_MS: u64 = 5_000;
const ASSET: &str = "EUR";

/// How a day has ended.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Day {
    /// Each bank's opening funds, in thousandths of what it pays during the day.
    pub funds_per_mille: u32,
    pub is_netted: bool,
    /// The share of the payments that settled, by number and by value.
    pub settled: f64,
    pub settled_value: f64,
    /// Of those that settled.
    pub mean_delay_s: f64,
}

struct Payment {
    at_ms: u64,
    from: Address,
    to: Address,
    units: u128,
}

fn bank(index: usize) -> Address {
    fixtures::address(fixtures::admin(index))
}

/// The i-th bank is a party 1/i as often as the first. A payment is 1 to 9 times a power of ten from
/// 100 to 1,000,000, and each power is a third as common as the one before.
fn draw(seed: u64, count: usize) -> Vec<Payment> {
    let random = &mut Random::seed_from_u64(seed);
    let weighted = |weights: &mut dyn Iterator<Item = usize>| -> Vec<usize> {
        weights
            .enumerate()
            .flat_map(|(index, weight)| vec![index; weight])
            .collect()
    };
    let banks = weighted(&mut (1..=BANKS).map(|rank| 1_000 / rank));
    let powers = weighted(&mut [81, 27, 9, 3, 1].into_iter());
    let mut payments = Vec::new();
    while payments.len() < count {
        let [from, to, power] =
            [&banks, &banks, &powers].map(|all| *all.choose(random).expect("it is not empty"));
        if from != to {
            payments.push(Payment {
                at_ms: START_MS + random.random_range(0..DAY_MS),
                from: bank(from),
                to: bank(to),
                units: random.random_range(1..10) * 10_u128.pow(2 + power as u32),
            });
        }
    }
    payments.sort_by_key(|payment| payment.at_ms);
    payments
}

struct Ledger {
    state: State,
    book: Book,
    height: u64,
    nonce: u64,
    /// Of what has settled: the number, the value, and the sum of the waits.
    totals: (u64, u128, u64),
}

impl Ledger {
    fn new(payments: &[Payment], funds_per_mille: u32) -> Self {
        let code = fixtures::asset(ASSET);
        let (mut accounts, mut supply) = (BTreeMap::new(), 0);
        for address in (0..BANKS).map(bank) {
            let own = payments.iter().filter(|payment| payment.from == address);
            let funds = own.map(|payment| payment.units).sum::<u128>()
                * u128::from(funds_per_mille)
                / 1_000;
            let account = accounts
                .entry(address)
                .or_insert(Account::new(address, true));
            account.balance_mut(code).units = Units(funds);
            supply += funds;
        }
        let asset = Asset {
            code,
            decimals: 0,
            issuer: bank(0),
            supply: Units(supply),
        };
        let governance = Governance::founding(Vec::new(), Params::default(), PROTOCOL_VERSION);
        Self {
            state: State::founding(&accounts, &[asset], &governance).expect(IN_MEMORY),
            book: Book::default(),
            height: 0,
            nonce: 0,
            totals: (0, 0, 0),
        }
    }

    /// Executes a block with a transaction for each operation. Execution checks no signatures.
    fn commit(&mut self, operations: Vec<Operation>, time_ms: u64) {
        let mut execution = Execution::new(&self.state, time_ms);
        let mut apply = |operation: Operation| -> Outcome {
            self.nonce += 1;
            let (address, nonce) = (operation.actor(), Nonce(self.nonce));
            let body = Body::new(
                vec![Sender { address, nonce }],
                time_ms + 1,
                vec![operation],
            );
            let unsigned = vec![(address.0, Signature::from_bytes([0; 64]))];
            let transaction = Transaction::new(&Hash::default(), body, unsigned);
            let outcome = execution
                .apply(&transaction.expect("it keeps the limits"))
                .expect(IN_MEMORY);
            let outcome = outcome.expect("it is authorised");
            // A payment that finds its queue full counts as one that did not settle.
            let reason = outcome.failure.map(|failure| failure.reason);
            assert!(matches!(reason, None | Some(Reason::QueueFull)));
            outcome
        };
        let outcomes: Vec<_> = operations.into_iter().map(&mut apply).collect();
        self.height += 1;
        let changes;
        (self.state, changes) = execution.finish(self.height).expect(IN_MEMORY);
        self.book
            .on_block(&self.state, &outcomes, &changes)
            .expect(IN_MEMORY);
        for (_, payment) in &changes.payments {
            if payment.status == QueueStatus::Settled {
                let (count, value, waited_ms) = self.totals;
                self.totals = (
                    count + 1,
                    value + payment.units.0,
                    waited_ms + time_ms - payment.queued_ms,
                );
            }
        }
    }

    /// What a node would send.
    fn netting(&self, time_ms: u64) -> Vec<Operation> {
        let plan = self.book.plan(time_ms, 0);
        let settle = (!plan.is_empty()).then(|| plan.operation(bank(0), &self.state));
        Vec::from_iter(settle.transpose().expect(IN_MEMORY))
    }

    /// Each queue's first payment, by itself, if its payer has the funds.
    fn releasing(&self) -> Vec<Operation> {
        let front = |by| {
            let queue = Reader::of(&self.state)
                .queue(by, fixtures::asset(ASSET), None, 1)
                .expect(IN_MEMORY)?;
            let first = queue
                .payments
                .first()
                .filter(|one| one.payment.units <= queue.balance)?;
            let payments = vec![Settled::new(first.id, &first.payment)];
            Some(Operation::Settle {
                by,
                payments,
                lapsed: Vec::new(),
            })
        };
        (0..BANKS).map(bank).filter_map(front).collect()
    }
}

/// Payments arrive in a block every five seconds, and all that can then settle does so.
pub(crate) fn day(seed: u64, count: usize, funds_per_mille: u32, is_netted: bool) -> Day {
    let payments = draw(seed, count);
    let mut ledger = Ledger::new(&payments, funds_per_mille);
    for block in payments.chunk_by(|a, b| a.at_ms / BLOCK_MS == b.at_ms / BLOCK_MS) {
        let time_ms = block[0].at_ms / BLOCK_MS * BLOCK_MS;
        let queue = |payment: &Payment| Operation::Queue {
            from: payment.from,
            to: payment.to,
            asset: fixtures::asset(ASSET),
            units: Units(payment.units),
            urgent: false,
            deadline_ms: START_MS + DAY_MS,
            reference: String::new(),
        };
        let mut operations: Vec<_> = block.iter().map(queue).collect();
        while !operations.is_empty() {
            ledger.commit(operations, time_ms);
            operations = if is_netted {
                ledger.netting(time_ms)
            } else {
                ledger.releasing()
            };
        }
    }
    let (settled, value, waited_ms) = ledger.totals;
    let all_value: u128 = payments.iter().map(|payment| payment.units).sum();
    Day {
        funds_per_mille,
        is_netted,
        settled: settled as f64 / count as f64,
        settled_value: value as f64 / all_value as f64,
        mean_delay_s: waited_ms as f64 / 1_000.0 / settled.max(1) as f64,
    }
}

#[test]
fn netting_settles_more_than_funds_alone_and_ample_funds_settle_all_at_once() {
    let [gross, netted] = [false, true].map(|is_netted| day(1, 3_000, 5, is_netted));
    assert!(
        netted.settled > gross.settled,
        "{netted:?} against {gross:?}"
    );
    assert_eq!(day(1, 600, 0, false).settled, 0.0);
    let ample = day(1, 600, 1_000, false);
    assert_eq!((ample.settled, ample.mean_delay_s), (1.0, 0.0));
}
