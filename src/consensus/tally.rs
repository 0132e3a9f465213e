//! Counts the votes of one phase.

use std::collections::BTreeMap;

use crate::{
    chain::{BlockHash, Certificate, Signed, View, Vote},
    crypto::PublicKey,
};

/// One vote per validator: its first in its highest view. So nobody counts twice, and whoever votes
/// in many views displaces only its own votes.
#[derive(Debug)]
pub(super) struct Tally {
    quorum: usize,
    votes: BTreeMap<PublicKey, Vote>,
    first_quorum: Option<(BlockHash, Certificate)>,
}

impl Tally {
    pub fn new(quorum: usize) -> Self {
        Self {
            quorum,
            votes: BTreeMap::new(),
            first_quorum: None,
        }
    }

    pub fn is_new(&self, vote: &Vote) -> bool {
        self.votes
            .get(&vote.key)
            .is_none_or(|held| held.view < vote.view)
    }

    pub fn has(&self, validator: &PublicKey, view: View) -> bool {
        self.votes
            .get(validator)
            .is_some_and(|vote| vote.view == view)
    }

    /// Takes a vote whose signer and signature have been checked.
    pub fn insert(&mut self, vote: Vote) {
        if !self.is_new(&vote) {
            return;
        }
        self.votes.insert(vote.key, vote);
        if self.first_quorum.is_none()
            && let Some(certificate) = self.certificate(vote.view, vote.block)
        {
            self.first_quorum = Some((vote.block, certificate));
        }
    }

    pub fn certificate(&self, view: View, block: BlockHash) -> Option<Certificate> {
        let matching = self
            .votes
            .values()
            .filter(|vote| vote.view == view && vote.block == block);
        let signed = |vote: &Vote| Signed {
            key: vote.key,
            signature: vote.signature,
        };
        let signatures: Vec<Signed> = matching.map(signed).take(self.quorum).collect();
        (signatures.len() == self.quorum).then_some(Certificate { view, signatures })
    }

    /// A quorum in any view, even if some of its voters have since moved on.
    pub fn first_quorum(&self) -> Option<&(BlockHash, Certificate)> {
        self.first_quorum.as_ref()
    }
}
