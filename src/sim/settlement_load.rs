//! Adds the operations of protocol version 2 to a run's load.

use rand::{RngExt, seq::IndexedRandom};

use super::{
    Random,
    fixtures::{ALICE, BOB, CAROL, TREASURY, VAULT, address, asset, user},
    load::{FAR_MS, IN_MEMORY, Load, transfer},
};
use crate::{
    chain::Head,
    crypto::SealingKey,
    encoding::{decode, encode},
    ledger::{Address, Change, InQueue, Operation, Reader, Rules, Settled, Transaction, Units},
};

/// What each user has of an asset at the start.
pub(super) const FUNDS: u128 = 100_000_000;

fn at(index: usize) -> Address {
    address(user(index))
}

pub(super) fn queue(from: usize, to: usize, units: u128, deadline_ms: u64) -> Operation {
    Operation::Queue {
        from: at(from),
        to: at(to),
        asset: asset("EUR"),
        units: Units(units),
        urgent: false,
        deadline_ms,
        reference: String::new(),
    }
}

/// As [`Load::any`], and under version 2 half of it is of that version.
pub(super) fn any(load: &mut Load, head: &Head, clock_ms: u64, random: &mut Random) -> Transaction {
    if !Rules::after(&head.state).has_queues() || random.random() {
        return load.any(head, clock_ms, random);
    }
    let operations = if random.random_ratio(2, 3) {
        queueing(head, clock_ms, random)
    } else {
        servicing(head, random)
    };
    load.sign(head, operations)
}

/// The sums are near the users' funds, so that some pay at once, some only when netted, and some
/// never.
fn queueing(head: &Head, clock_ms: u64, random: &mut Random) -> Vec<Operation> {
    let (payer, payee) = (
        random.random_range(ALICE..=VAULT),
        random.random_range(ALICE..=VAULT),
    );
    let units = FUNDS * random.random_range(3..20) / 10;
    let deadline_ms = match random.random_range(0..3) {
        0 => clock_ms + random.random_range(1..3_000),
        _ => FAR_MS,
    };
    let waiting = Reader::of(&head.state).queue(at(payer), asset("EUR"), None, 8);
    let waiting = waiting
        .expect(IN_MEMORY)
        .map_or(Vec::new(), |queue| queue.payments);
    let (by, chosen) = (at(payer), waiting.choose(random).map(|one| one.id));
    match (random.random_range(0..10), chosen) {
        (0, Some(payment)) => {
            let customer = Reader::of(&head.state).customer(by).expect(IN_MEMORY);
            let by = if customer.profile.blocked {
                at(BOB)
            } else {
                by
            };
            vec![Operation::CancelQueued { by, payment }]
        }
        (1 | 2, Some(payment)) => vec![Operation::Prioritise {
            by,
            payment,
            urgent: random.random(),
        }],
        // Most of these are out of order, overdrawn or stale.
        (3, Some(_)) => {
            let entry = |one: &InQueue| Settled::new(one.id, &one.payment);
            let payments = waiting.sample(random, 2).map(entry).collect();
            vec![Operation::Settle {
                by: at(TREASURY),
                payments,
                lapsed: Vec::new(),
            }]
        }
        (4, _) => vec![transfer(payee, payer, "EUR", units / 2)],
        (5 | 6, _) => vec![
            queue(payer, payee, units + FUNDS, deadline_ms),
            queue(payee, payer, units + FUNDS / 2 * 3, FAR_MS),
        ],
        _ => vec![queue(payer, payee, units, deadline_ms)],
    }
}

/// Bob services the vault.
fn servicing(head: &Head, random: &mut Random) -> Vec<Operation> {
    let (by, account) = (at(BOB), at(VAULT));
    let profile = Reader::of(&head.state)
        .customer(account)
        .expect(IN_MEMORY)
        .profile;
    let (keys, threshold) = (vec![user(CAROL).public()], 1);
    let recover = Operation::StartRecovery {
        by,
        account,
        keys: keys.clone(),
        threshold,
    };
    match (
        random.random_range(0..6),
        profile.servicer,
        profile.recovery,
    ) {
        (0, ..) => vec![Operation::PublishKey {
            account: at(CAROL),
            key: SealingKey(random.random()),
        }],
        (1, ..) => {
            // No node can tell it from a real one.
            let noise = encode(&([0_u8; 32], vec![1_u8; 80], vec![2_u8; 272]));
            let text = decode(&noise).expect("that is the form of a sealed text");
            vec![
                transfer(ALICE, BOB, "USD", 1),
                Operation::Attach {
                    by: at(ALICE),
                    text,
                },
            ]
        }
        (_, None, _) => vec![
            Operation::SetServicer {
                account,
                servicer: Some(by),
                recovery_delay_ms: 1_000,
            },
            recover,
        ],
        (2, ..) => vec![Operation::SetBlocked {
            by,
            account,
            blocked: !profile.blocked,
        }],
        (_, _, None) => vec![recover],
        (3, ..) => vec![Operation::Object { account }],
        _ => vec![Operation::CompleteRecovery {
            by,
            account,
            keys,
            threshold,
        }],
    }
}

/// Changes for the admins to pass, of which each undoes the one before it, if anything.
pub(super) fn business(random: &mut Random) -> Vec<Change> {
    let name = || "CAROL".parse().expect("it is a name");
    let (account, registrar) = (at(CAROL), at(TREASURY));
    match random.random_range(0..12) {
        0 => vec![
            Change::Name {
                name: name(),
                account,
            },
            Change::Unname { name: name() },
        ],
        1 => vec![
            Change::RevokeRegistrar { registrar },
            Change::RestoreRegistrar { registrar },
        ],
        2 => vec![
            Change::FreezeLine { registrar: account },
            Change::UnfreezeLine { registrar: account },
        ],
        3 => vec![Change::RemoveServicer { account: at(VAULT) }],
        _ => Vec::new(),
    }
}
