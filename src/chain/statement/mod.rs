//! Proof of an account's balances over a period, and that no movement in it is missing.

mod check;
mod line;

use serde::{Deserialize, Serialize};

pub use check::StatementCheck;
pub use line::Line;

use super::{
    Anchor, Checkpoint, FILE_FORMAT, Genesis, Height, Inclusion, ProofError, proof::Label,
};
use crate::{
    crypto::Hash,
    ledger::{Account, Address, AssetCode, StateProof, Units},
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
    /// Beside `closing`: what it had put on hold by the period's end, and is still held at the
    /// period's `height`. A capture moves nothing of the payer's, so no proof dates it.
    pub held: Units,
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
        let (mut check, mut lines) = (self.begin_check(genesis, checkpoint)?, Vec::new());
        for inclusion in &self.movements {
            lines.extend(check.push(inclusion)?);
        }
        Ok(Period {
            movements: lines,
            ..check.finish(self)?
        })
    }

    /// Checks all but `movements`, which the result takes one at a time. So a statement of any length
    /// can be verified in little memory.
    pub fn begin_check(
        &self,
        genesis: &Genesis,
        checkpoint: Option<Checkpoint>,
    ) -> Result<StatementCheck, ProofError> {
        let label = Label {
            kind: &self.kind,
            format: self.format,
            chain_id: self.chain_id,
        };
        label.check("statement", genesis.chain_id())?;
        self.anchor.verify(genesis, checkpoint)?;
        StatementCheck::new(self)
    }
}
