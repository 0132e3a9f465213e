//! Proof that a validator voted twice.

use serde::{Deserialize, Serialize};

use super::{
    FILE_FORMAT, Genesis, Link, ProofError, Trust, Vote,
    proof::{Label, ensure},
};
use crate::{
    crypto::{Hash, Verifier},
    ledger::Name,
};

/// Two votes by one validator for different blocks in one height, view and phase.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Evidence {
    pub validator: Name,
    /// An epoch in which the key belonged to that validator.
    pub epoch: u64,
    /// The vote for the lower block hash.
    pub first: Vote,
    pub second: Vote,
}

impl Evidence {
    /// Checks the votes; who holds the key is for the caller to check.
    pub(crate) fn check_votes(
        &self,
        chain_id: &Hash,
        verifier: &Verifier,
    ) -> Result<(), ProofError> {
        let slot = |vote: &Vote| (vote.key, vote.height, vote.view, vote.phase);
        let is_one_slot = slot(&self.first) == slot(&self.second);
        // Strictly ascending, so that the blocks differ and one offence has one form.
        let are_two_blocks = self.first.block < self.second.block;
        ensure(
            is_one_slot && are_two_blocks,
            "the two votes do not conflict",
        )?;
        let is_signed = |vote: &Vote| vote.is_signed(chain_id, verifier);
        ensure(
            is_signed(&self.first) && is_signed(&self.second),
            "a vote's signature is wrong, or was made for another chain",
        )
    }
}

/// [`Evidence`] that anyone can check offline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct EvidenceFile {
    /// Always `evidence`.
    pub kind: String,
    pub format: u32,
    pub chain_id: Hash,
    pub evidence: Evidence,
    /// The last header of each epoch before the evidence's.
    pub links: Vec<Link>,
}

impl EvidenceFile {
    pub(crate) fn new(chain_id: Hash, evidence: Evidence, links: Vec<Link>) -> Self {
        Self {
            kind: "evidence".into(),
            format: FILE_FORMAT,
            chain_id,
            evidence,
            links,
        }
    }

    /// Succeeds only if the validator named really voted twice on this chain.
    pub fn verify(&self, genesis: &Genesis) -> Result<(), ProofError> {
        let label = Label {
            kind: &self.kind,
            format: self.format,
            chain_id: self.chain_id,
        };
        label.check("evidence", genesis.chain_id())?;
        let mut trust = Trust::new(genesis);
        trust.follow_all(&self.links)?;
        let (evidence, validators) = (&self.evidence, trust.latest());
        let named = validators.name_of(&evidence.first.key) == Some(&evidence.validator);
        ensure(
            named && validators.epoch == evidence.epoch,
            "the key is not that validator's in that epoch",
        )?;
        evidence.check_votes(&self.chain_id, &Verifier::default())
    }
}
