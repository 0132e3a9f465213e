//! The greatest set of payments that keeps each queue's order and leaves nobody below zero.
//!
//! This is Bech and Soramäki's method. Suppose that all settle. While somebody is short, drop that
//! payer's last payment. No feasible set can hold a payment that is dropped so, and what remains is
//! feasible. So it is the one greatest set, in whichever order the payers are taken.

use ethnum::I256;

/// One payer's queue in one asset.
#[derive(Clone, Debug)]
pub(super) struct Payer {
    pub balance: u128,
    /// Front first.
    pub payments: Vec<Payment>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Payment {
    /// The payee's index among the payers, or `None` if it has no queue and so cannot be short.
    pub to: Option<usize>,
    pub units: u128,
}

/// How many payments settle from the front of each queue.
pub(super) type Fronts = Vec<usize>;

pub(super) struct Solution {
    pub fronts: Fronts,
    /// The size of the greatest set, which may be more than `fronts` has room for.
    pub greatest: usize,
}

fn size(fronts: &Fronts) -> usize {
    fronts.iter().sum()
}

/// The greatest set if it has at most `limit` payments, and otherwise a part that is feasible by
/// itself. Settling a part never keeps the rest from settling.
pub(super) fn solve(payers: &[Payer], limit: usize) -> Solution {
    let all = payers.iter().map(|payer| payer.payments.len()).collect();
    let feasible = greatest_within(payers, all);
    let greatest = size(&feasible);
    if greatest <= limit {
        let fronts = feasible;
        return Solution { fronts, greatest };
    }
    let fronts = deepest_within(payers, feasible.clone(), limit);
    let fronts = grow_within(payers, fronts, &feasible, limit);
    Solution { fronts, greatest }
}

/// The result of the deepest look into the queues that still fits.
fn deepest_within(payers: &[Payer], mut too_large: Fronts, limit: usize) -> Fronts {
    let (mut fronts, mut depth) = (vec![0; payers.len()], 0);
    let mut too_deep = too_large.iter().copied().max().unwrap_or(0);
    while depth + 1 < too_deep {
        let middle = depth.midpoint(too_deep);
        let window = too_large.iter().map(|count| middle.min(*count)).collect();
        let found = greatest_within(payers, window);
        if size(&found) <= limit {
            (fronts, depth) = (found, middle);
        } else {
            (too_large, too_deep) = (found, middle);
        }
    }
    fronts
}

/// What each payer would have if a set settled. Sums of `u128` need wider integers.
struct Positions<'a> {
    payers: &'a [Payer],
    fronts: Fronts,
    /// After the credits alone, and after the debits too.
    credited: Vec<I256>,
    net: Vec<I256>,
}

impl<'a> Positions<'a> {
    fn new(payers: &'a [Payer], fronts: &Fronts) -> Self {
        let balances: Vec<I256> = payers.iter().map(|payer| payer.balance.into()).collect();
        let mut positions = Self {
            payers,
            fronts: vec![0; payers.len()],
            credited: balances.clone(),
            net: balances,
        };
        for (payer, count) in fronts.iter().enumerate() {
            (0..*count).for_each(|_| positions.add_next(payer));
        }
        positions
    }

    fn book(&mut self, payer: usize, payment: Payment, units: I256) {
        self.net[payer] -= units;
        if let Some(payee) = payment.to {
            self.net[payee] += units;
            self.credited[payee] += units;
        }
    }

    fn add_next(&mut self, payer: usize) {
        let payment = self.payers[payer].payments[self.fronts[payer]];
        self.fronts[payer] += 1;
        self.book(payer, payment, payment.units.into());
    }

    /// Returns its payee.
    fn drop_last(&mut self, payer: usize) -> Option<usize> {
        self.fronts[payer] -= 1;
        let payment = self.payers[payer].payments[self.fronts[payer]];
        self.book(payer, payment, -I256::from(payment.units));
        payment.to
    }

    fn is_short(&self, payer: usize) -> bool {
        self.net[payer] < 0
    }

    /// For each payer, the payments in its favour: each by its place and its payer, front first.
    fn incoming(&self, fronts: &Fronts) -> Vec<Vec<(usize, usize)>> {
        let mut incoming = vec![Vec::new(); self.payers.len()];
        for (payer, count) in fronts.iter().enumerate() {
            for (place, payment) in self.payers[payer].payments[..*count].iter().enumerate() {
                if let Some(payee) = payment.to {
                    incoming[payee].push((place, payer));
                }
            }
        }
        incoming.iter_mut().for_each(|list| list.sort_unstable());
        incoming
    }

    fn drop_while_short(&mut self, mut suspects: Vec<usize>) {
        while let Some(payer) = suspects.pop() {
            while self.is_short(payer) {
                suspects.extend(self.drop_last(payer));
            }
        }
    }

    /// The ledger posts every credit before any debit, so a balance may overflow in between. The
    /// largest credits go first, or two huge payments would stop all netting in their asset.
    fn drop_overflows(&mut self) {
        let overflows = |credited: &I256| *credited > I256::from(u128::MAX);
        if !self.credited.iter().any(overflows) {
            return;
        }
        for (payee, mut credits) in self.incoming(&self.fronts).into_iter().enumerate() {
            credits.sort_by_key(|&(place, payer)| self.payers[payer].payments[place].units);
            while overflows(&self.credited[payee])
                && let Some((place, payer)) = credits.pop()
            {
                while self.fronts[payer] > place {
                    let loser = self.drop_last(payer);
                    self.drop_while_short(Vec::from_iter(loser));
                }
            }
        }
    }
}

fn greatest_within(payers: &[Payer], fronts: Fronts) -> Fronts {
    let mut positions = Positions::new(payers, &fronts);
    positions.drop_while_short((0..payers.len()).collect());
    positions.drop_overflows();
    positions.fronts
}

/// Fills the room that `fronts` leaves with more of `feasible`, so that one large knot holds up
/// nobody else. It takes each payer's next payment, and for whoever is then short, the nearest in
/// its favour. Where that leads nowhere it steps back, and tries the next nearest.
fn grow_within(payers: &[Payer], mut fronts: Fronts, feasible: &Fronts, limit: usize) -> Fronts {
    let mut positions = Positions::new(payers, &fronts);
    let incoming = positions.incoming(feasible);
    // Those that led nowhere are not drawn in again, which bounds the work.
    let (mut is_tangled, mut room) = (vec![false; payers.len()], limit - size(&fronts));
    for first in 0..payers.len() {
        if room == 0 || fronts[first] == feasible[first] {
            continue;
        }
        positions.add_next(first);
        let (mut added, mut suspects) = (vec![first], vec![first]);
        while let Some(&short) = suspects.last() {
            if !positions.is_short(short) {
                suspects.pop();
                continue;
            }
            let is_open = |(place, payer): &&(usize, usize)| {
                *place >= positions.fronts[*payer] && !is_tangled[*payer]
            };
            match incoming[short].iter().find(is_open) {
                Some(&(_, payer)) if added.len() < room => {
                    positions.add_next(payer);
                    added.push(payer);
                    suspects.push(payer);
                }
                _ => {
                    is_tangled[short] = true;
                    while positions.fronts[short] > fronts[short]
                        && let Some(payer) = added.pop()
                    {
                        suspects.extend(positions.drop_last(payer));
                    }
                }
            }
        }
        room -= added.len();
        added.into_iter().for_each(|payer| fronts[payer] += 1);
    }
    fronts
}
