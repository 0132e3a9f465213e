//! The validators of one epoch.

use serde::{Deserialize, Serialize};

use super::Protocol;
use crate::{
    crypto::{Hash, PublicKey},
    ledger::{Member, Name},
};

/// One validator, as a certificate knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Validator {
    pub name: Name,
    pub key: PublicKey,
}

/// Who certifies the blocks of an epoch, by name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ValidatorSet {
    pub epoch: u64,
    pub validators: Vec<Validator>,
}

impl ValidatorSet {
    pub(crate) fn new(epoch: u64, members: &[Member]) -> Self {
        let validator = |member: &Member| Validator {
            name: member.name.clone(),
            key: member.key,
        };
        Self {
            epoch,
            validators: members.iter().map(validator).collect(),
        }
    }

    pub(crate) fn hash(&self) -> Hash {
        Hash::tagged("quorate/validators/1", self)
    }

    pub(crate) fn len(&self) -> usize {
        self.validators.len()
    }

    /// q: how many distinct validators decide under PBFT. [`Protocol::quorum`] answers for any
    /// network.
    pub fn quorum(&self) -> usize {
        Protocol::Pbft.quorum(self.len())
    }

    /// f: how many may be faulty under PBFT. [`Protocol::faults_tolerated`] answers for any network.
    pub fn faults_tolerated(&self) -> usize {
        Protocol::Pbft.faults_tolerated(self.len())
    }

    /// The name of the validator with this key.
    pub fn name_of(&self, key: &PublicKey) -> Option<&Name> {
        self.validators
            .iter()
            .find(|v| v.key == *key)
            .map(|v| &v.name)
    }

    pub(crate) fn contains(&self, key: &PublicKey) -> bool {
        self.name_of(key).is_some()
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = PublicKey> {
        self.validators.iter().map(|validator| validator.key)
    }
}
