//! A small ledger for tests, and short ways to write its transactions.

mod admission;
mod customers;
mod forms;
mod governance;
mod manual;
mod model;
mod payments;
mod queues;
mod random;
mod vectors;

use std::collections::{BTreeMap, BTreeSet};

use super::{
    execution::{Changes, Execution},
    *,
};
use crate::crypto::{Hash, SecretKey};

pub(crate) const START_MS: u64 = 1_800_000_000_000;
const CHAIN: Hash = Hash([7; 32]);

/// The key of anyone whom a test names.
pub(crate) fn key(who: &str) -> SecretKey {
    SecretKey::from_seed(Hash::of(&[who.as_bytes()]).0)
}

pub(crate) fn at(who: &str) -> Address {
    key(who).public().into()
}

pub(crate) fn code(text: &str) -> AssetCode {
    text.parse().unwrap()
}

pub(crate) fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub(crate) fn pay(from: &str, to: &str, asset: &str, units: u128) -> Operation {
    let (from, to, asset, units) = (at(from), at(to), code(asset), Units(units));
    Operation::Transfer {
        from,
        to,
        asset,
        units,
        reference: String::new(),
    }
}

pub(crate) fn propose(by: &str, change: Change) -> Operation {
    Operation::Propose {
        by: at(by),
        change: change.into(),
    }
}

/// Adds the validator whose node is `who` and whose admin is `who-admin`.
pub(crate) fn add_validator(who: &str) -> Change {
    let (key, admin) = (at(who).0, at(&format!("{who}-admin")));
    Change::AddValidator {
        name: name(who),
        key,
        admin,
        address: "/ip4/127.0.0.1/tcp/7500".into(),
    }
}

fn open(by: &str, who: &str) -> Operation {
    Operation::Open {
        by: at(by),
        address: at(who),
        registrar: false,
    }
}

fn set_keys(account: &str, holders: &[&str], threshold: u8) -> Operation {
    let mut keys: Vec<_> = holders.iter().map(|who| at(who).0).collect();
    keys.sort();
    Operation::SetKeys {
        account: at(account),
        keys,
        threshold,
    }
}

/// Validators `v0`, `v1`, … with admins `v0-admin`, …; `alice` and `bob` with 1,000 units each of
/// EUR and USD; and `treasury`, which issues both.
struct Bank {
    state: State,
    height: u64,
    time_ms: u64,
    nonce: u64,
    changes: Changes,
}

impl Bank {
    fn new() -> Self {
        Self::with_validators(4)
    }

    fn with_validators(count: usize) -> Self {
        Self::founded(count, 1)
    }

    fn under_version_2() -> Self {
        Self::founded(4, 2)
    }

    fn founded(count: usize, version: u32) -> Self {
        let member = |who: String| Member {
            name: name(&who),
            key: at(&who).0,
            admin: at(&format!("{who}-admin")),
            address: String::new(),
        };
        let mut members: Vec<_> = (0..count)
            .map(|index| member(format!("v{index}")))
            .collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));
        let asset = |text| Asset {
            code: code(text),
            decimals: 2,
            issuer: at("treasury"),
            supply: Units(2_000),
        };
        let assets = ["EUR", "USD"].map(asset);
        let founders = members
            .iter()
            .map(|member| member.admin)
            .chain([at("treasury")]);
        let mut accounts: BTreeMap<_, _> = founders
            .map(|address| (address, Account::new(address, true)))
            .collect();
        for address in [at("alice"), at("bob")] {
            let account = accounts
                .entry(address)
                .or_insert(Account::new(address, true));
            assets
                .iter()
                .for_each(|asset| account.balance_mut(asset.code).units = Units(1_000));
        }
        let governance = Governance::founding(members, Params::default(), version);
        let state = State::founding(&accounts, &assets, &governance).unwrap();
        Self {
            state,
            height: 0,
            time_ms: START_MS,
            nonce: 0,
            changes: Changes::default(),
        }
    }

    fn body(&mut self, senders: &[&str], operations: Vec<Operation>) -> Body {
        self.nonce += 1;
        let senders = senders.iter().map(|who| Sender {
            address: at(who),
            nonce: Nonce(self.nonce),
        });
        Body::new(senders.collect(), self.time_ms + 60_000, operations)
    }

    fn block(&mut self, transactions: &[Transaction]) -> Vec<Result<Outcome, Reason>> {
        let mut execution = Execution::new(&self.state, self.time_ms);
        let results = transactions
            .iter()
            .map(|t| execution.apply(t).unwrap())
            .collect();
        self.height += 1;
        (self.state, self.changes) = execution.finish(self.height).unwrap();
        results
    }

    /// Runs a block of one transaction. The error is a rejection.
    fn submit(&mut self, body: &Body, signers: &[&str]) -> Result<Outcome, Reason> {
        self.block(&[sign(body, signers)]).remove(0)
    }

    /// Runs one operation in a transaction that must be admitted. The error is a failure.
    #[track_caller]
    fn run(&mut self, who: &str, operation: Operation) -> Result<(), Reason> {
        let body = self.body(&[who], vec![operation]);
        self.submit(&body, &[who])
            .unwrap()
            .failure
            .map_or(Ok(()), |failure| Err(failure.reason))
    }

    /// Has the members approve in turn, until the change is carried out.
    fn enact(&mut self, change: Change) -> Result<(), Reason> {
        let governance = self.state.governance.clone();
        let admins: Vec<_> = governance
            .members
            .iter()
            .map(|member| format!("{}-admin", member.name))
            .collect();
        self.run(&admins[0], propose(&admins[0], change))?;
        (admins[1..quorum(admins.len())].iter())
            .try_for_each(|admin| self.approve(admin, governance.next_proposal))
    }

    fn approve(&mut self, admin: &str, proposal: u64) -> Result<(), Reason> {
        self.run(
            admin,
            Operation::Approve {
                by: at(admin),
                proposal,
            },
        )
    }

    fn account(&self, who: &str) -> Account {
        self.state.account(&at(who)).unwrap().unwrap()
    }

    fn balances(&self, asset: &str) -> [u128; 2] {
        ["alice", "bob"].map(|who| self.account(who).balance(code(asset)).0)
    }
}

fn sign(body: &Body, signers: &[&str]) -> Transaction {
    body.clone()
        .sign(
            &CHAIN,
            &signers.iter().map(|who| key(who)).collect::<Vec<_>>(),
        )
        .unwrap()
}
