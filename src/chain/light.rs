//! Verifies headers without the chain, by following each epoch's last header from genesis.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{BlockHash, Certificate, Genesis, Header, Height, Phase, ValidatorSet};
use crate::{
    crypto::{Hash, Verifier},
    encoding::ParseError,
};

/// The format of receipts, statements, evidence files and unsigned transactions.
pub(crate) const FILE_FORMAT: u32 = 1;

/// Why a proof does not hold.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ProofError(pub(crate) String);

pub(crate) fn ensure(condition: bool, otherwise: &str) -> Result<(), ProofError> {
    if condition {
        Ok(())
    } else {
        Err(ProofError(otherwise.into()))
    }
}

/// A header with its commit certificate. Only block 0 has none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Certified {
    pub header: Header,
    pub certificate: Option<Certificate>,
}

/// A certified header with the validators that it names for the next height.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Link {
    pub block: Certified,
    pub next_validators: ValidatorSet,
}

/// A block that the verifier trusts for reasons of its own, written `HEIGHT:HASH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub height: Height,
    pub hash: BlockHash,
}

impl Checkpoint {
    pub(crate) fn is(&self, header: &Header) -> bool {
        header.height == self.height && header.hash() == self.hash
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.height, self.hash)
    }
}

impl FromStr for Checkpoint {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = |(height, hash): (&str, &str)| {
            Some(Self {
                height: height.parse().ok()?,
                hash: hash.parse().ok()?,
            })
        };
        (text.split_once(':').and_then(parse))
            .ok_or_else(|| ParseError::new(text, "a checkpoint", "write HEIGHT:HASH"))
    }
}

/// A header, and the way to it from genesis.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Anchor {
    /// The last header of each earlier epoch, and a checkpoint's header if one was asked for.
    pub links: Vec<Link>,
    pub block: Certified,
}

impl Anchor {
    /// Checks the way from genesis, which must pass through the checkpoint if there is one. From
    /// there on, keys that had been retired before it cannot forge anything.
    pub fn verify(
        &self,
        genesis: &Genesis,
        checkpoint: Option<Checkpoint>,
    ) -> Result<&Header, ProofError> {
        let mut trust = Trust::new(genesis);
        trust.follow_all(&self.links)?;
        let header = &self.block.header;
        let last_link = self.links.last().map(|link| link.block.header.height);
        let follows = last_link < Some(header.height) && header.epoch == trust.latest().epoch;
        ensure(
            follows,
            "the certified block does not follow the epochs given",
        )?;
        trust.check(&self.block)?;

        let headers = self.links.iter().map(|link| &link.block.header);
        let mut headers = headers.chain([genesis.header(), header]);
        match checkpoint {
            Some(checkpoint) if !headers.any(|header| checkpoint.is(header)) => {
                Err(ProofError(format!(
                    "the proof does not pass through checkpoint {checkpoint}: either it is of another \
                 history, or it must be fetched again with that checkpoint"
                )))
            }
            _ => Ok(header),
        }
    }
}

/// The validator sets that have been proved so far, from genesis on.
pub(crate) struct Trust {
    chain_id: Hash,
    genesis: BlockHash,
    earlier: Vec<ValidatorSet>,
    latest: ValidatorSet,
    verifier: Verifier,
}

impl Trust {
    pub fn new(genesis: &Genesis) -> Self {
        Self {
            chain_id: genesis.chain_id(),
            genesis: genesis.header().hash(),
            earlier: Vec::new(),
            latest: genesis.validators().clone(),
            verifier: Verifier::default(),
        }
    }

    pub fn latest(&self) -> &ValidatorSet {
        &self.latest
    }

    pub fn validators(&self, epoch: u64) -> Option<&ValidatorSet> {
        self.earlier
            .iter()
            .chain([&self.latest])
            .nth(usize::try_from(epoch).ok()?)
    }

    /// Checks the fields that open every proof file.
    pub fn check_label(
        &self,
        expected: &str,
        kind: &str,
        format: u32,
        chain_id: &Hash,
    ) -> Result<(), ProofError> {
        ensure(
            kind == expected,
            &format!("its kind is {kind:?}, not {expected:?}"),
        )?;
        ensure(
            format == FILE_FORMAT,
            &format!("its format is {format}; this version reads {FILE_FORMAT}"),
        )?;
        let ours = self.chain_id;
        ensure(
            *chain_id == ours,
            &format!("it is of chain {chain_id}, and the genesis file of {ours}"),
        )
    }

    /// Checks a header of an epoch that is already known.
    pub fn check(&self, block: &Certified) -> Result<(), ProofError> {
        let header = &block.header;
        let Some(certificate) = &block.certificate else {
            return ensure(
                header.hash() == self.genesis,
                "a block other than genesis has no certificate",
            );
        };
        let unknown = || {
            ProofError(format!(
                "nothing proves the validators of epoch {}",
                header.epoch
            ))
        };
        let validators = self.validators(header.epoch).ok_or_else(unknown)?;
        let subject = (Phase::Commit, header.height, header.hash());
        certificate.check(&self.chain_id, validators, &self.verifier, subject)
    }

    /// Takes a header of the latest epoch, and moves on if it ends that epoch.
    pub fn follow(&mut self, link: &Link) -> Result<(), ProofError> {
        let (header, next) = (&link.block.header, &link.next_validators);
        ensure(
            header.epoch == self.latest.epoch,
            "an epoch is missing or out of order",
        )?;
        self.check(&link.block)?;
        ensure(
            next.hash() == header.next_validators,
            "a header names other validators than those given",
        )?;
        if *next != self.latest {
            ensure(
                next.epoch == self.latest.epoch + 1,
                "an epoch does not follow the one before",
            )?;
            self.earlier
                .push(std::mem::replace(&mut self.latest, next.clone()));
        }
        Ok(())
    }

    pub fn follow_all(&mut self, links: &[Link]) -> Result<(), ProofError> {
        let ascending = links.is_sorted_by(|a, b| a.block.header.height < b.block.header.height);
        ensure(ascending, "the linking headers are out of order")?;
        links.iter().try_for_each(|link| self.follow(link))
    }
}
