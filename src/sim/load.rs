//! Makes the transactions of a run. Together they use every operation of protocol version 1.

use rand::{RngExt, seq::IndexedRandom};

use super::{
    Random,
    fixtures::{self, ALICE, BOB, CAROL, TREASURY, USERS, VAULT, address, asset, user},
};
use crate::{
    chain::Head,
    crypto::SecretKey,
    ledger::{Account, Address, Body, Nonce, Operation, Sender, Transaction, Units},
};

/// Later than any run ends.
pub(super) const FAR_MS: u64 = fixtures::START_MS + 7 * 24 * 3_600_000;

/// Why reading the simulator's own record of the chain cannot fail.
pub(super) const IN_MEMORY: &str = "the true chain's state is in memory";

fn account(head: &Head, address: &Address) -> Option<Account> {
    head.state.account(address).ok().flatten()
}

pub(super) fn transfer(from: usize, to: usize, code: &str, units: u128) -> Operation {
    let (from, to) = (address(user(from)), address(user(to)));
    Operation::Transfer {
        from,
        to,
        asset: asset(code),
        units: Units(units),
        reference: String::new(),
    }
}

#[derive(Default)]
pub(super) struct Load {
    /// The last one used, by whichever account.
    pub nonce: u64,
    /// Of the next transaction only.
    pub expires_at_ms: Option<u64>,
}

impl Load {
    /// Signs for each operation's actor, with the keys that it has at `head`.
    pub fn sign(&mut self, head: &Head, operations: Vec<Operation>) -> Transaction {
        self.nonce += 1;
        let mut actors: Vec<Address> = operations.iter().map(Operation::actor).collect();
        actors.sort();
        actors.dedup();
        let keys_of = |actor: &Address| match account(head, actor) {
            Some(account) => account.keys[..account.threshold.into()].to_vec(),
            None => vec![actor.0],
        };
        let holder = |key| {
            let mut known = (0..USERS)
                .map(user)
                .chain((0..fixtures::MAX_NODES).map(fixtures::admin));
            known.find(|known| known.public() == key)
        };
        let keys: Vec<&SecretKey> = actors.iter().flat_map(keys_of).filter_map(holder).collect();
        let senders = actors
            .into_iter()
            .map(|address| Sender {
                address,
                nonce: Nonce(self.nonce),
            })
            .collect();
        let body = Body::new(
            senders,
            self.expires_at_ms.take().unwrap_or(FAR_MS),
            operations,
        );
        body.sign(&head.chain_id, keys)
            .expect("the load keeps within a transaction's limits")
    }

    pub fn payment(&mut self, head: &Head, from: usize) -> Transaction {
        self.sign(head, vec![transfer(from, TREASURY, "USD", 100)])
    }

    /// About 170 bytes for each transfer, so that links have something to carry.
    pub fn bulky(&mut self, head: &Head, transfers: usize) -> Transaction {
        let (from, to) = (address(user(CAROL)), address(user(TREASURY)));
        let reference = "r".repeat(64);
        self.sign(
            head,
            vec![
                Operation::Transfer {
                    from,
                    to,
                    asset: asset("EUR"),
                    units: Units(1),
                    reference
                };
                transfers
            ],
        )
    }

    /// Most apply, some fail, some expire at once, and some compete for a nonce.
    pub fn any(&mut self, head: &Head, clock_ms: u64, random: &mut Random) -> Transaction {
        let (payer, payee) = (
            random.random_range(ALICE..=VAULT),
            random.random_range(ALICE..=TREASURY),
        );
        let (from, to, by) = (
            address(user(payer)),
            address(user(payee)),
            address(user(TREASURY)),
        );
        let (asset, units, reference) = (asset("USD"), Units(100), String::new());
        let holds = |payer| Some((payer, *account(head, &payer)?.holds.first()?));
        let open_hold = (ALICE..=VAULT).find_map(|payer| holds(address(user(payer))));
        let operations = match (random.random_range(0..16), open_hold) {
            (0, _) => vec![
                transfer(ALICE, BOB, "USD", 100),
                transfer(BOB, ALICE, "EUR", 90),
            ],
            (1, _) => vec![
                transfer(payer, payee, "USD", 100),
                transfer(payer, payee, "EUR", u128::MAX),
            ],
            (2, _) => {
                let address = address(user(random.random_range(TREASURY + 1..USERS)));
                let first = Operation::Transfer {
                    from: by,
                    to: address,
                    asset,
                    units,
                    reference,
                };
                vec![
                    Operation::Open {
                        by,
                        address,
                        registrar: false,
                    },
                    first,
                ]
            }
            (3, _) => vec![Operation::Mint {
                by,
                to,
                asset,
                units,
                reference,
            }],
            (4, _) => vec![Operation::Burn {
                by,
                asset,
                units,
                reference,
            }],
            (5, _) => {
                let mut keys: Vec<_> = [VAULT, BOB, CAROL]
                    .sample(random, 2)
                    .map(|&i| user(i).public())
                    .collect();
                keys.sort();
                let threshold = random.random_range(1..=2);
                vec![Operation::SetKeys {
                    account: address(user(VAULT)),
                    keys,
                    threshold,
                }]
            }
            (6 | 7, Some((payer, hold))) => {
                vec![Operation::Capture {
                    by: hold.payee,
                    payer,
                    hold: hold.id,
                    units: Units(60),
                    reference,
                }]
            }
            (8 | 9, Some((payer, hold))) => {
                let by = if random.random() { payer } else { hold.payee };
                vec![Operation::Release {
                    by,
                    payer,
                    hold: hold.id,
                    reference,
                }]
            }
            (6..=9, None) => {
                let deadline_ms = if random.random() {
                    clock_ms + 2_000
                } else {
                    FAR_MS
                };
                vec![Operation::Hold {
                    from,
                    to,
                    asset,
                    units,
                    deadline_ms,
                    reference,
                }]
            }
            (10, _) => {
                self.expires_at_ms = Some(clock_ms + random.random_range(1..2_000));
                vec![transfer(payer, payee, "USD", 100)]
            }
            (11 | 12, _) => {
                self.nonce = self.nonce.saturating_sub(1);
                vec![transfer(ALICE, payee, "EUR", 7)]
            }
            _ => vec![transfer(ALICE, BOB, "USD", 100)],
        };
        self.sign(head, operations)
    }
}
