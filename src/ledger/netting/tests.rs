//! Holds the solver against brute force.

use ethnum::I256;
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use super::solver::{Fronts, Payer, Payment, solve};

/// As the ledger judges it: credits first, and then debits.
fn is_feasible(payers: &[Payer], fronts: &Fronts) -> bool {
    let mut credited: Vec<I256> = payers.iter().map(|payer| payer.balance.into()).collect();
    let mut debited = vec![I256::ZERO; payers.len()];
    for (payer, count) in fronts.iter().enumerate() {
        for payment in &payers[payer].payments[..*count] {
            debited[payer] += I256::from(payment.units);
            if let Some(payee) = payment.to {
                credited[payee] += I256::from(payment.units);
            }
        }
    }
    credited
        .iter()
        .zip(debited)
        .all(|(has, owes)| (owes..=u128::MAX.into()).contains(has))
}

fn every_feasible_set(payers: &[Payer]) -> Vec<Fronts> {
    let mut sets = vec![Vec::new()];
    for payer in payers {
        let longer = |set: &Fronts| {
            (0..=payer.payments.len())
                .map(|count| [&set[..], &[count]].concat())
                .collect::<Vec<_>>()
        };
        sets = sets.iter().flat_map(longer).collect();
    }
    sets.retain(|set| is_feasible(payers, set));
    sets
}

fn draw(seed: u64, sums: &[u128]) -> Vec<Payer> {
    let random = &mut ChaCha8Rng::seed_from_u64(seed);
    let count = random.random_range(1..=5);
    let mut payer = |_| Payer {
        balance: random.random_range(0..6),
        payments: (0..random.random_range(0..=3))
            .map(|_| Payment {
                to: Some(random.random_range(0..=count)).filter(|to| *to < count),
                units: sums[random.random_range(0..sums.len())],
            })
            .collect(),
    };
    (0..count).map(&mut payer).collect()
}

const SMALL: [u128; 6] = [1, 2, 3, 5, 8, 13];

#[test]
fn the_solution_is_the_one_greatest_feasible_set() {
    let mut netted = 0;
    for seed in 0..6_000 {
        let payers = draw(seed, &SMALL);
        let (found, all) = (
            solve(&payers, usize::MAX).fronts,
            every_feasible_set(&payers),
        );
        assert!(all.contains(&found), "seed {seed}");
        let is_within = |set: &Fronts| set.iter().zip(&found).all(|(one, most)| one <= most);
        assert!(all.iter().all(is_within), "seed {seed}");
        netted +=
            usize::from(all.len() > 1 && all.iter().all(|set| set.iter().sum::<usize>() != 1));
    }
    assert!(netted > 30, "only {netted} needed netting");
}

#[test]
fn parts_are_feasible_and_lead_to_the_same_end_unless_what_is_left_is_too_large() {
    for seed in 0..3_000 {
        let (mut payers, limit) = (draw(seed, &SMALL), 1 + seed as usize % 4);
        let mut left = solve(&payers, usize::MAX).fronts;
        loop {
            let part = solve(&payers, limit).fronts;
            assert!(
                part.iter().sum::<usize>() <= limit && is_feasible(&payers, &part),
                "seed {seed}"
            );
            if part.iter().all(|count| *count == 0) {
                break;
            }
            let mut paid = Vec::new();
            for (payer, count) in part.into_iter().enumerate() {
                left[payer] -= count;
                paid.extend(
                    payers[payer]
                        .payments
                        .drain(..count)
                        .map(|one| (payer, one)),
                );
            }
            for payment in paid.iter().map(|(_, one)| one) {
                payment
                    .to
                    .into_iter()
                    .for_each(|to| payers[to].balance += payment.units);
            }
            paid.iter()
                .for_each(|(payer, one)| payers[*payer].balance -= one.units);
            assert_eq!(solve(&payers, usize::MAX).fronts, left, "seed {seed}");
        }
        // Whatever its payer can afford alone has been found.
        let sizes = every_feasible_set(&payers)
            .into_iter()
            .map(|set| set.iter().sum::<usize>());
        assert!(
            sizes.filter(|size| *size > 0).all(|size| size > 1),
            "seed {seed}"
        );
    }
}

#[test]
fn huge_sums_overflow_nothing() {
    for seed in 0..3_000 {
        let payers = draw(
            seed,
            &[1, 4, u128::MAX, u128::MAX, u128::MAX - 3, u128::MAX / 2],
        );
        for limit in [2, usize::MAX] {
            assert!(
                is_feasible(&payers, &solve(&payers, limit).fronts),
                "seed {seed}"
            );
        }
    }
}

fn payer(balance: u128, payments: &[(usize, u128)]) -> Payer {
    let payment = |&(to, units)| Payment {
        to: Some(to),
        units,
    };
    Payer {
        balance,
        payments: payments.iter().map(payment).collect(),
    }
}

#[test]
fn two_huge_payments_hold_up_nobody_else() {
    let payers = [
        payer(1, &[(1, u128::MAX)]),
        payer(1, &[(0, u128::MAX)]),
        payer(0, &[(3, 7)]),
        payer(0, &[(2, 7), (0, 1)]),
        payer(5, &[(0, 5)]),
    ];
    assert_eq!(solve(&payers, 1_024).fronts, [0, 0, 1, 1, 1]);
}

#[test]
fn a_small_ring_is_found_beside_one_that_is_too_large() {
    let mut payers: Vec<_> = (0..3_000)
        .map(|index| payer(0, &[((index + 1) % 3_000, 9)]))
        .collect();
    payers.extend([payer(0, &[(3_001, 4)]), payer(0, &[(3_000, 4)])]);
    let solution = solve(&payers, 1_024);
    assert_eq!(
        (solution.greatest, solution.fronts.iter().sum()),
        (3_002, 2)
    );
    assert_eq!(solution.fronts[3_000..], [1, 1]);
}

#[test]
fn a_knot_that_is_too_large_holds_up_no_deeper_netting_even_of_those_whom_it_pays() {
    let (a, b) = (0, 1);
    let mut payers = vec![payer(0, &[(b, 100)]), payer(0, &[(a, 60), (a, 40)])];
    payers.extend((0..1_025).map(|index| payer(0, &[(2 + (index + 1) % 1_025, 1)])));
    assert_eq!(solve(&payers, 1_024).fronts[..3], [1, 2, 0]);

    // A payment that only the whole knot can fund is the nearest in A's favour.
    payers.push(payer(0, &[(a, 1)]));
    payers[2] = payer(1, &[(3, 2), (1_027, 1)]);
    (3..1_027).for_each(|index| payers[index].payments[0].units = 2);
    assert_eq!(solve(&payers, 1_024).fronts[..3], [1, 2, 0]);
}
