//! Proof of an account's balances over a period, and that no movement in it is missing.

use serde::{Deserialize, Serialize};

use super::{
    Anchor, Checkpoint, FILE_FORMAT, Genesis, Height, Inclusion, ProofError,
    proof::{Label, ensure},
};
use crate::{
    crypto::Hash,
    encoding::encode,
    ledger::{
        Account, Address, AssetCode, Balance, Delta, Movement, PaymentId, StateProof, Units,
        state::Key,
    },
};

/// An account's history over a period, for checking offline. It holds no dates and no totals, since
/// no proof would cover them: [`Statement::verify`] derives them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Statement {
    /// Always `statement`.
    pub kind: String,
    pub format: u32,
    pub chain_id: Hash,
    pub address: Address,
    /// The account at the anchor, and its way to that header's `state_root`.
    pub account: Account,
    pub state: StateProof,
    /// The account's last transaction before the period, if it has one.
    pub before: Option<Inclusion>,
    /// Every transaction that moved its funds in the period, in order.
    pub movements: Vec<Inclusion>,
    /// Its first transaction after the period, if it has one.
    pub after: Option<Inclusion>,
    /// For assets that stood still in the period and moved later than `after`: their next
    /// transactions, in order.
    pub witnesses: Vec<Inclusion>,
    pub anchor: Anchor,
}

/// What a [`Statement`] proves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Period {
    pub address: Address,
    /// The period holds every movement later than this time; `None` if it starts at genesis.
    pub after_ms: Option<u64>,
    /// The period holds every movement earlier than this time; `None` if it runs to `height`.
    pub before_ms: Option<u64>,
    /// The anchor's height and time. Nothing is proved of later blocks.
    pub height: Height,
    pub time_ms: u64,
    pub balances: Vec<PeriodBalance>,
    pub movements: Vec<Line>,
}

impl Period {
    /// Whether it is proved to hold every movement before this time, from its start on. If not, the
    /// period is still open: a block that the node lacked, or one yet to come, may add to it.
    pub fn reaches(&self, time_ms: u64) -> bool {
        time_ms <= self.before_ms.unwrap_or(self.time_ms)
    }
}

/// What an account could spend of one asset at each end of a [`Period`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PeriodBalance {
    pub asset: AssetCode,
    pub opening: Units,
    pub closing: Units,
}

/// One proved movement, with what its transaction says of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Line {
    pub seq: u64,
    pub height: Height,
    pub time_ms: u64,
    pub hash: Hash,
    pub asset: AssetCode,
    pub delta: Delta,
    pub balance_after: Units,
    /// The other account that the operation names, if any.
    pub counterparty: Option<Address>,
    pub reference: String,
    /// The operation that asked for it. For a payment that waited in a queue, that is in an earlier
    /// transaction than `hash`.
    pub payment: PaymentId,
}

impl Inclusion {
    fn movements_of(&self, address: Address) -> impl Iterator<Item = &Movement> {
        self.outcome
            .movements
            .iter()
            .filter(move |movement| movement.account == address)
    }

    /// The first and last `seq` that it gave the account.
    fn seq_range(&self, address: Address) -> Result<(u64, u64), ProofError> {
        let seqs = || self.movements_of(address).map(|movement| movement.seq);
        let unrelated = || {
            ProofError(format!(
                "transaction {} moves nothing of this account",
                self.hash
            ))
        };
        seqs().min().zip(seqs().max()).ok_or_else(unrelated)
    }

    pub(crate) fn lines(&self, address: Address) -> impl Iterator<Item = Line> {
        let legs = self.transaction.legs(&self.outcome);
        let own = legs.filter(move |leg| leg.movement.account == address);
        own.map(|leg| Line {
            seq: leg.movement.seq,
            height: self.header.height,
            time_ms: self.header.time_ms,
            hash: self.hash,
            asset: leg.movement.asset,
            delta: leg.movement.delta,
            balance_after: leg.movement.balance_after,
            counterparty: leg.counterparty,
            reference: leg.reference.into(),
            payment: leg
                .settles
                .unwrap_or(PaymentId::new(self.hash, leg.movement.operation)),
        })
    }
}

fn balance_before(movement: &Movement) -> Result<Units, ProofError> {
    let before = movement.delta.reversed().apply(movement.balance_after);
    before.ok_or_else(|| ProofError(format!("movement {} does not add up", movement.seq)))
}

impl Statement {
    /// A statement with no transactions yet.
    pub(crate) fn new(
        chain_id: Hash,
        address: Address,
        account: Account,
        state: StateProof,
        anchor: Anchor,
    ) -> Self {
        Self {
            kind: "statement".into(),
            format: FILE_FORMAT,
            chain_id,
            address,
            account,
            state,
            before: None,
            movements: Vec::new(),
            after: None,
            witnesses: Vec::new(),
            anchor,
        }
    }

    /// Returns the period that the statement proves, **which the caller must compare with the one
    /// that it wanted**: a true statement of a shorter period verifies too.
    pub fn verify(
        &self,
        genesis: &Genesis,
        checkpoint: Option<Checkpoint>,
    ) -> Result<Period, ProofError> {
        let label = Label {
            kind: &self.kind,
            format: self.format,
            chain_id: self.chain_id,
        };
        label.check("statement", genesis.chain_id())?;
        self.anchor.verify(genesis, checkpoint)?;
        self.period()
    }

    /// All of [`Self::verify`] but the anchor.
    pub(crate) fn period(&self) -> Result<Period, ProofError> {
        let (header, address) = (&self.anchor.block.header, self.address);
        let (path, entry) = (Key::Account(address).path(), encode(&self.account));
        ensure(
            self.state.proves(&header.state_root, &path, Some(&entry)),
            "the state does not hold this account",
        )?;
        for inclusion in self.with_neighbours().chain(&self.witnesses) {
            inclusion.verify(&self.chain_id, header)?;
        }
        let last_seq = self.check_complete()?;
        self.check_witnesses(last_seq)?;
        let balances = self
            .account
            .balances
            .iter()
            .map(|balance| self.balance(balance, last_seq));
        let time = |inclusion: &Inclusion| inclusion.header.time_ms;
        Ok(Period {
            address,
            after_ms: self.before.as_ref().map(time),
            before_ms: self.after.as_ref().map(time),
            height: header.height,
            time_ms: header.time_ms,
            balances: balances.collect::<Result<_, _>>()?,
            movements: self
                .movements
                .iter()
                .flat_map(|inclusion| inclusion.lines(address))
                .collect(),
        })
    }

    /// The period's transactions, with their neighbours.
    fn with_neighbours(&self) -> impl Iterator<Item = &Inclusion> {
        self.before.iter().chain(&self.movements).chain(&self.after)
    }

    /// Returns how many movements the account had at the period's end.
    fn check_complete(&self) -> Result<u64, ProofError> {
        let follows = |seq: u64, next: u64| match seq.checked_add(1) {
            Some(expected) if expected == next => Ok(()),
            _ => Err(ProofError(format!(
                "the movement after number {seq} is missing or out of place"
            ))),
        };
        let mut seq = match &self.before {
            Some(before) => before.seq_range(self.address)?.1,
            None => 0,
        };
        for inclusion in &self.movements {
            let (first, last) = inclusion.seq_range(self.address)?;
            follows(seq, first)?;
            seq = last;
        }
        match &self.after {
            Some(after) => follows(seq, after.seq_range(self.address)?.0)?,
            None => follows(seq, self.account.movements.saturating_add(1))?,
        }

        // The period is told by times, so no instant may have movements on both sides of an end.
        let apart = |earlier: Option<&Inclusion>, later: Option<&Inclusion>| {
            earlier
                .zip(later)
                .is_none_or(|(a, b)| a.header.time_ms < b.header.time_ms)
        };
        let (before, after) = (self.before.as_ref(), self.after.as_ref());
        let clean =
            apart(before, self.movements.first().or(after)) && apart(self.movements.last(), after);
        ensure(
            clean,
            "an end of the period divides movements of one instant",
        )?;
        Ok(seq)
    }

    fn in_period(&self, asset: AssetCode) -> impl Iterator<Item = &Movement> {
        let movements = self
            .movements
            .iter()
            .flat_map(|inclusion| inclusion.movements_of(self.address));
        movements.filter(move |movement| movement.asset == asset)
    }

    /// Whether a later movement is the first in an asset that did not move in the period.
    fn ends_idle_period(&self, movement: &Movement, last_seq: u64) -> bool {
        movement.previous_seq <= last_seq && self.in_period(movement.asset).next().is_none()
    }

    fn check_witnesses(&self, last_seq: u64) -> Result<(), ProofError> {
        let mut seq = match &self.after {
            Some(after) => after.seq_range(self.address)?.1,
            // Nothing has moved since the period, so any witness is superfluous.
            None => u64::MAX,
        };
        for witness in &self.witnesses {
            let (first, last) = witness.seq_range(self.address)?;
            let needed = witness
                .movements_of(self.address)
                .any(|m| self.ends_idle_period(m, last_seq));
            ensure(
                first > seq && needed,
                "a witness is superfluous or out of order",
            )?;
            seq = last;
        }
        Ok(())
    }

    fn balance(&self, now: &Balance, last_seq: u64) -> Result<PeriodBalance, ProofError> {
        let asset = now.asset;
        let (first, last) = (self.in_period(asset).next(), self.in_period(asset).last());
        if let (Some(first), Some(last)) = (first, last) {
            return Ok(PeriodBalance {
                asset,
                opening: balance_before(first)?,
                closing: last.balance_after,
            });
        }
        let mut units = now.units;
        if now.last_seq > last_seq {
            let later = self.after.iter().chain(&self.witnesses);
            let next = later
                .flat_map(|inclusion| inclusion.movements_of(self.address))
                .filter(|movement| movement.asset == asset)
                .find(|movement| self.ends_idle_period(movement, last_seq));
            let unproved = || {
                ProofError(format!(
                    "nothing proves the balance of {asset} in the period"
                ))
            };
            units = balance_before(next.ok_or_else(unproved)?)?;
        }
        Ok(PeriodBalance {
            asset,
            opening: units,
            closing: units,
        })
    }
}
