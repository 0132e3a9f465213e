//! Verifies headers without the chain, by following each epoch's last header from genesis.

use std::{fmt, mem, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{
    BlockHash, Certificate, Genesis, Header, Height, Phase, ProofError, Protocol, ValidatorSet,
    proof::ensure,
};
use crate::{
    crypto::{Hash, Verifier},
    encoding::ParseError,
};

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
        let refuse = || ParseError::new(text, "a checkpoint", "write HEIGHT:HASH");
        let (height, hash) = text.split_once(':').ok_or_else(refuse)?;
        Ok(Self {
            height: height.parse().map_err(|_| refuse())?,
            hash: hash.parse().map_err(|_| refuse())?,
        })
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
        let last_link = self.links.last().map(|link| &link.block.header);
        let is_after_links = last_link.is_none_or(|last| last.height < header.height);
        // In an earlier epoch, keys that have since been retired could have certified it.
        let is_of_latest_epoch = header.epoch == trust.latest().epoch;
        ensure(
            is_after_links && is_of_latest_epoch,
            "the certified block does not follow the epochs given",
        )?;
        trust.check(&self.block)?;

        let links = self.links.iter().map(|link| &link.block.header);
        let mut verified = links.chain([genesis.header(), header]);
        if let Some(checkpoint) = checkpoint
            && !verified.any(|header| checkpoint.is(header))
        {
            return Err(ProofError(format!(
                "the proof does not pass through checkpoint {checkpoint}: either it is of another \
                 history, or it must be fetched again with that checkpoint"
            )));
        }
        Ok(header)
    }
}

/// The validator sets that have been proved so far, from genesis on.
pub(crate) struct Trust {
    protocol: Protocol,
    chain_id: Hash,
    genesis: BlockHash,
    /// The sets before the latest, by epoch.
    earlier: Vec<ValidatorSet>,
    latest: ValidatorSet,
    verifier: Verifier,
}

impl Trust {
    pub fn new(genesis: &Genesis) -> Self {
        Self {
            protocol: genesis.protocol(),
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
        let mut sets = self.earlier.iter().chain([&self.latest]);
        sets.nth(usize::try_from(epoch).ok()?)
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
        certificate.check(
            self.protocol,
            &self.chain_id,
            validators,
            &self.verifier,
            subject,
        )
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
            let ended = mem::replace(&mut self.latest, next.clone());
            self.earlier.push(ended);
        }
        Ok(())
    }

    pub fn follow_all(&mut self, links: &[Link]) -> Result<(), ProofError> {
        let ascending = links.is_sorted_by(|a, b| a.block.header.height < b.block.header.height);
        ensure(ascending, "the linking headers are out of order")?;
        links.iter().try_for_each(|link| self.follow(link))
    }
}
