//! Verifies a statement one transaction at a time.

use std::collections::BTreeMap;

use super::{Line, Period, PeriodBalance, Statement};
use crate::{
    chain::{Header, Inclusion, ProofError, proof::ensure},
    crypto::Hash,
    encoding::encode,
    ledger::{Address, AssetCode, Balance, Movement, Units, state::Key},
};

/// A statement's verification in progress. **Nothing shows that no movement is missing until
/// [`Self::finish`] has passed.**
#[derive(Clone, Debug)]
pub struct StatementCheck {
    chain_id: Hash,
    address: Address,
    anchor: Header,
    /// The number and the time of the last movement so far, which may be from before the period.
    seq: u64,
    time_ms: Option<u64>,
    /// The opening balance and the latest, of each asset that has moved in the period.
    moved: BTreeMap<AssetCode, (Units, Units)>,
}

fn balance_before(movement: &Movement) -> Result<Units, ProofError> {
    let before = movement.delta.reversed().apply(movement.balance_after);
    before.ok_or_else(|| ProofError(format!("movement {} does not add up", movement.seq)))
}

impl StatementCheck {
    /// The caller vouches for the statement's anchor.
    pub(crate) fn new(statement: &Statement) -> Result<Self, ProofError> {
        let (header, address) = (&statement.anchor.block.header, statement.address);
        let (path, entry) = (Key::Account(address).path(), encode(&statement.account));
        ensure(
            statement
                .state
                .proves(&header.state_root, &path, Some(&entry)),
            "the state does not hold this account",
        )?;
        let mut check = Self {
            chain_id: statement.chain_id,
            address,
            anchor: header.clone(),
            seq: 0,
            time_ms: None,
            moved: BTreeMap::new(),
        };
        if let Some(before) = &statement.before {
            before.verify(&check.chain_id, header)?;
            (check.seq, check.time_ms) =
                (before.seq_range(address)?.1, Some(before.header.time_ms));
        }
        Ok(check)
    }

    /// How many movements the account had had after the last transaction so far.
    pub(crate) fn seq(&self) -> u64 {
        self.seq
    }

    pub(crate) fn has_moved(&self, asset: AssetCode) -> bool {
        self.moved.contains_key(&asset)
    }

    fn check_follows(&self, next: u64) -> Result<(), ProofError> {
        if self.seq.checked_add(1) == Some(next) {
            return Ok(());
        }
        Err(ProofError(format!(
            "the movement after number {} is missing or out of place",
            self.seq
        )))
    }

    /// The period is told by times, so no instant may have movements on both sides of an end.
    fn check_is_later(&self, next: &Inclusion) -> Result<(), ProofError> {
        ensure(
            self.time_ms
                .is_none_or(|time_ms| time_ms < next.header.time_ms),
            "an end of the period divides movements of one instant",
        )
    }

    /// Takes the next of the statement's `movements`, and gives its lines.
    pub fn push(&mut self, inclusion: &Inclusion) -> Result<Vec<Line>, ProofError> {
        inclusion.verify(&self.chain_id, &self.anchor)?;
        let (first, last) = inclusion.seq_range(self.address)?;
        self.check_follows(first)?;
        if self.moved.is_empty() {
            self.check_is_later(inclusion)?;
        }
        for movement in inclusion.movements_of(self.address) {
            let opening = balance_before(movement)?;
            self.moved
                .entry(movement.asset)
                .or_insert((opening, opening))
                .1 = movement.balance_after;
        }
        (self.seq, self.time_ms) = (last, Some(inclusion.header.time_ms));
        Ok(inclusion.lines(self.address).collect())
    }

    /// `statement` is the one that the check began with. The period lists no movements, since
    /// [`Self::push`] has given them.
    pub fn finish(&self, statement: &Statement) -> Result<Period, ProofError> {
        for inclusion in statement.after.iter().chain(&statement.witnesses) {
            inclusion.verify(&self.chain_id, &self.anchor)?;
        }
        match &statement.after {
            Some(after) => {
                self.check_follows(after.seq_range(self.address)?.0)?;
                self.check_is_later(after)?;
            }
            None => self.check_follows(statement.account.movements.saturating_add(1))?,
        }
        self.check_witnesses(statement)?;
        let balances = statement
            .account
            .balances
            .iter()
            .map(|now| self.balance(now, statement));
        let time = |inclusion: &Inclusion| inclusion.header.time_ms;
        Ok(Period {
            address: self.address,
            after_ms: statement.before.as_ref().map(time),
            before_ms: statement.after.as_ref().map(time),
            height: self.anchor.height,
            time_ms: self.anchor.time_ms,
            balances: balances.collect::<Result<_, _>>()?,
            movements: Vec::new(),
        })
    }

    /// Whether a later movement is the first in an asset that did not move in the period.
    fn ends_idle_period(&self, movement: &Movement) -> bool {
        movement.previous_seq <= self.seq && !self.has_moved(movement.asset)
    }

    fn check_witnesses(&self, statement: &Statement) -> Result<(), ProofError> {
        let mut seq = match &statement.after {
            Some(after) => after.seq_range(self.address)?.1,
            // Nothing has moved since the period, so any witness is superfluous.
            None => u64::MAX,
        };
        for witness in &statement.witnesses {
            let (first, last) = witness.seq_range(self.address)?;
            let is_needed = witness
                .movements_of(self.address)
                .any(|movement| self.ends_idle_period(movement));
            ensure(
                first > seq && is_needed,
                "a witness is superfluous or out of order",
            )?;
            seq = last;
        }
        Ok(())
    }

    fn balance(&self, now: &Balance, statement: &Statement) -> Result<PeriodBalance, ProofError> {
        let asset = now.asset;
        let (opening, closing) = match self.moved.get(&asset) {
            Some(ends) => *ends,
            None if now.last_seq <= self.seq => (now.units, now.units),
            None => {
                let later = statement.after.iter().chain(&statement.witnesses);
                let next = later
                    .flat_map(|inclusion| inclusion.movements_of(self.address))
                    .find(|movement| movement.asset == asset && self.ends_idle_period(movement));
                let unproved = || {
                    ProofError(format!(
                        "nothing proves the balance of {asset} in the period"
                    ))
                };
                let units = balance_before(next.ok_or_else(unproved)?)?;
                (units, units)
            }
        };
        // A hold's id is the number of its debit.
        let holds = statement
            .account
            .holds
            .iter()
            .filter(|hold| hold.asset == asset && hold.id <= self.seq);
        let held = Units(holds.fold(0, |sum, hold| hold.units.0.saturating_add(sum)));
        Ok(PeriodBalance {
            asset,
            opening,
            closing,
            held,
        })
    }
}
