//! The one true chain of a run, and the invariants of what is committed.
//!
//! Quorums, supplies and nonces are worked out here afresh, so that a fault in the code under test
//! does not hide itself.

use std::collections::{BTreeMap, BTreeSet};

use super::queues::QueueRecord;
use crate::sim::{
    fixtures,
    marks::{Mark, Marks},
};
use crate::{
    chain::{Head, Height, Phase, Protocol, head::Executed},
    crypto::{Hash, Verifier},
    ledger::{Address, AssetCode, Operation, Sender, Verified},
    replica::Committed,
};

/// The least number of `n` that is at least two thirds of them.
pub(in crate::sim) fn quorum(n: usize) -> usize {
    n - n / 3
}

/// The least number of `n` that is more than the rest.
pub(in crate::sim) fn majority(n: usize) -> usize {
    n - (n - 1) / 2
}

pub(in crate::sim) struct ChainRecord {
    /// From the genesis on, each as the first honest node committed it, with all state in memory.
    pub heads: Vec<Head>,
    pub committed: BTreeSet<Hash>,
    pub queues: QueueRecord,
    spent: BTreeSet<Sender>,
    supply: BTreeMap<AssetCode, u128>,
    /// All that have ever held funds.
    holders: BTreeSet<Address>,
}

impl ChainRecord {
    pub fn new(genesis: &Head) -> Self {
        Self {
            heads: vec![genesis.clone()],
            committed: BTreeSet::new(),
            queues: QueueRecord::default(),
            spent: BTreeSet::new(),
            supply: genesis
                .state
                .assets
                .iter()
                .map(|asset| (asset.code, asset.supply.0))
                .collect(),
            holders: (0..=fixtures::TREASURY)
                .map(|index| fixtures::address(fixtures::user(index)))
                .collect(),
        }
    }

    pub fn head(&self) -> &Head {
        &self.heads[self.heads.len() - 1]
    }

    pub fn at(&self, height: Height) -> Option<&Head> {
        self.heads.get(height.0 as usize)
    }

    /// An honest node has stored this as its block `height`.
    pub fn on_commit(
        &mut self,
        height: Height,
        Committed {
            executed,
            certificate,
        }: &Committed,
        verifier: &Verifier,
        marks: &mut Marks,
    ) -> Result<(), String> {
        let (head, parent) = (&executed.head, &self.heads[height.0 as usize - 1]);
        if let Some(first) = self.at(height).filter(|first| first.hash != head.hash) {
            let (hash, other) = (head.hash, first.hash);
            return Err(format!(
                "forks the chain: its block {height} is {hash:.8}, where another has {other:.8}"
            ));
        }
        if head.height() != height
            || head.header.parent != parent.hash
            || !executed.block.is_whole()
        {
            return Err(format!(
                "stores a block {height} that does not follow its last, or is not whole"
            ));
        }
        let votes = certificate.votes(Phase::Commit, height, head.hash);
        let genuine = votes.filter(|v| {
            parent.validators.contains(&v.key) && v.is_signed(&head.chain_id, verifier)
        });
        let signers = genuine.map(|vote| vote.key).collect::<BTreeSet<_>>().len();
        let needed = match parent.protocol {
            Protocol::Pbft => quorum(parent.validators.len()),
            Protocol::Raft | Protocol::Paxos => majority(parent.validators.len()),
        };
        if signers < needed || signers < certificate.signatures.len() {
            return Err(format!(
                "commits block {height} on a certificate with {signers} genuine signers"
            ));
        }
        if self.at(height).is_some() {
            return Ok(());
        }
        if head.header.time_ms < parent.header.time_ms {
            return Err(format!(
                "commits block {height}, whose time is before its parent's"
            ));
        }
        if Verified::all(verifier, executed.transactions.clone())
            .iter()
            .any(Option::is_none)
        {
            return Err(format!(
                "commits block {height}, which holds a badly signed transaction"
            ));
        }
        marks.note((head.validators.epoch > head.header.epoch).then_some(Mark::Epoch));
        marks.note(executed.transactions.is_empty().then_some(Mark::EmptyBlock));
        // A node's own head reads from its disk, which later runs write over.
        let Ok(Ok(Executed { head, .. })) = parent.replay(&executed.block) else {
            return Err(format!(
                "commits block {height}, which gives other results with all state in memory"
            ));
        };
        let settled = self.queues.on_block(executed, parent, marks);
        settled.map_err(|what| format!("commits block {height}, {what}"))?;
        self.heads.push(head.clone());

        for (transaction, outcome) in executed.transactions.iter().zip(&executed.outcomes) {
            let body = transaction.body();
            if !body.senders.iter().all(|sender| self.spent.insert(*sender)) {
                return Err(format!(
                    "commits block {height}, which spends a nonce a second time"
                ));
            }
            self.committed.insert(transaction.hash());
            self.holders
                .extend(outcome.movements.iter().map(|movement| movement.account));
            if outcome.failure.is_some() {
                marks.note([Mark::Failed]);
                continue;
            }
            marks.note((body.senders.len() > 1).then_some(Mark::Swap));
            marks.note(body.operations.iter().map(Mark::of_operation));
            for operation in &body.operations {
                match operation {
                    Operation::Mint { asset, units, .. } => {
                        *self.supply.entry(*asset).or_default() += units.0
                    }
                    Operation::Burn { asset, units, .. } => {
                        *self.supply.entry(*asset).or_default() -= units.0
                    }
                    _ => {}
                }
            }
        }
        self.check_supply(&head)
    }

    fn check_supply(&self, head: &Head) -> Result<(), String> {
        let mut held: BTreeMap<AssetCode, u128> = BTreeMap::new();
        for account in self
            .holders
            .iter()
            .filter_map(|address| head.state.account(address).ok().flatten())
        {
            let balances = account
                .balances
                .iter()
                .map(|balance| (balance.asset, balance.units));
            for (asset, units) in
                balances.chain(account.holds.iter().map(|hold| (hold.asset, hold.units)))
            {
                *held.entry(asset).or_default() += units.0;
            }
        }
        for asset in head.state.assets.iter() {
            let [held, issued] =
                [&held, &self.supply].map(|sums| sums.get(&asset.code).copied().unwrap_or(0));
            if held != issued || asset.supply.0 != issued {
                let (height, code) = (head.height(), asset.code);
                return Err(format!(
                    "commits block {height}, after which {held} {code} are held of {issued} issued"
                ));
            }
        }
        Ok(())
    }
}
