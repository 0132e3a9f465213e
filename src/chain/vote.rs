//! Votes, and the certificates that a quorum of them makes.

use serde::{Deserialize, Serialize};

use super::{BlockHash, Height, View};
use crate::crypto::{Hash, PublicKey, SecretKey, Signature, SignatureCheck, Verifier};

/// The two kinds of vote. A primary's PRE-PREPARE is its PREPARE. Raft and Paxos have only the
/// second: an acknowledgement is a COMMIT in its term or ballot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Prepare,
    Commit,
}

/// One validator's signed vote for a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Vote {
    pub phase: Phase,
    pub height: Height,
    pub view: View,
    pub block: BlockHash,
    pub key: PublicKey,
    pub signature: Signature,
}

impl Vote {
    /// What a vote's signature covers.
    pub(crate) fn digest(
        chain_id: &Hash,
        phase: Phase,
        height: Height,
        view: View,
        block: BlockHash,
    ) -> Hash {
        Hash::tagged("quorate/vote/1", &(chain_id, phase, height, view, block))
    }

    pub(crate) fn sign(
        key: &SecretKey,
        chain_id: &Hash,
        phase: Phase,
        height: Height,
        view: View,
        block: BlockHash,
    ) -> Self {
        let signature = key.sign(&Self::digest(chain_id, phase, height, view, block));
        Self {
            phase,
            height,
            view,
            block,
            key: key.public(),
            signature,
        }
    }

    pub(crate) fn is_signed(&self, chain_id: &Hash, verifier: &Verifier) -> bool {
        let digest = Self::digest(chain_id, self.phase, self.height, self.view, self.block);
        verifier.check(SignatureCheck::new(&self.key, &digest, &self.signature))
    }
}

/// A signature with the key that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signed {
    pub key: PublicKey,
    pub signature: Signature,
}

/// A quorum's votes in one view. Where it stands says for which phase, height and block.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Certificate {
    pub view: View,
    /// Exactly a quorum, by ascending key.
    pub signatures: Vec<Signed>,
}

impl Certificate {
    pub(crate) fn signers(&self) -> impl Iterator<Item = PublicKey> {
        self.signatures.iter().map(|signed| signed.key)
    }

    pub(crate) fn votes(
        &self,
        phase: Phase,
        height: Height,
        block: BlockHash,
    ) -> impl Iterator<Item = Vote> {
        let view = self.view;
        let vote = move |&Signed { key, signature }| Vote {
            phase,
            height,
            view,
            block,
            key,
            signature,
        };
        self.signatures.iter().map(vote)
    }
}
