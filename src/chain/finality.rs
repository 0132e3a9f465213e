//! The protocols that order blocks: each one's quorum, and what its certificate proves.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{BlockHash, Certificate, Height, Phase, ProofError, ValidatorSet};
use crate::{
    crypto::{Hash, Verifier},
    encoding::ParseError,
    ledger,
};

/// How a network orders its blocks, for good.
///
/// It is part of the chain id, which every vote signs. So a certificate of one protocol never
/// passes as another's, even among the same keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Protocol {
    /// Safe while fewer than a third of the validators lie.
    #[default]
    Pbft,
    /// Safe while no validator lies.
    Raft,
    /// Multi-Paxos. Safe while no validator lies.
    Paxos,
}

impl Protocol {
    pub(crate) const ALL: [Self; 3] = [Self::Pbft, Self::Raft, Self::Paxos];

    /// The word for it in a genesis file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pbft => "pbft",
            Self::Raft => "raft",
            Self::Paxos => "paxos",
        }
    }

    /// How many of so many validators decide a block. Governance always takes two thirds.
    pub fn quorum(self, validators: usize) -> usize {
        match self {
            Self::Pbft => ledger::quorum(validators),
            Self::Raft | Self::Paxos => validators / 2 + 1,
        }
    }

    /// How many of so many validators may be faulty, while the chain goes on.
    pub fn faults_tolerated(self, validators: usize) -> usize {
        match self {
            Self::Pbft => self.liars_tolerated(validators),
            Self::Raft | Self::Paxos => validators.saturating_sub(1) / 2,
        }
    }

    /// How many of so many validators may lie, while a certificate still proves a commit.
    pub fn liars_tolerated(self, validators: usize) -> usize {
        match self {
            Self::Pbft => validators.saturating_sub(1) / 3,
            Self::Raft | Self::Paxos => 0,
        }
    }

    /// Its own words for a view and for a primary.
    pub(crate) fn terms(self) -> (&'static str, &'static str) {
        match self {
            Self::Pbft => ("view", "primary"),
            Self::Raft => ("term", "leader"),
            Self::Paxos => ("ballot", "leader"),
        }
    }

    /// What a proof rests on, as a clause to show beside it.
    pub fn assumption(self) -> &'static str {
        match self {
            Self::Pbft => "fewer than a third of the validators lie",
            Self::Raft | Self::Paxos => "no validator lies",
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Protocol {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let named = Self::ALL.into_iter().find(|one| one.name() == text);
        named.ok_or_else(|| ParseError::new(text, "a protocol", "use pbft, raft or paxos"))
    }
}

impl Certificate {
    /// The one place where a certificate is judged: live, in a view change, in catch-up and in a
    /// proof.
    pub(crate) fn check(
        &self,
        protocol: Protocol,
        chain_id: &Hash,
        validators: &ValidatorSet,
        verifier: &Verifier,
        (phase, height, block): (Phase, Height, BlockHash),
    ) -> Result<(), ProofError> {
        let refuse = |cause: String| {
            Err(ProofError(format!(
                "the certificate of block {height} {cause}"
            )))
        };
        let (count, quorum) = (self.signatures.len(), protocol.quorum(validators.len()));
        if count != quorum {
            return refuse(format!(
                "has {count} signatures, where a quorum is {quorum}"
            ));
        }
        if !self.signatures.is_sorted_by(|a, b| a.key < b.key) {
            return refuse("repeats a signer, or lists them out of order".into());
        }
        for vote in self.votes(phase, height, block) {
            let Some(name) = validators.name_of(&vote.key) else {
                return refuse(format!(
                    "is signed by {}, which is not a validator",
                    vote.key
                ));
            };
            if !vote.is_signed(chain_id, verifier) {
                return refuse(format!("has a wrong signature from {name}"));
            }
        }
        Ok(())
    }
}
