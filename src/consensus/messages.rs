//! What validators say to each other to agree on a block, and why it may be refused.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    chain::{Block, BlockHash, Certificate, Height, ProofError, View, Vote, head::Invalid},
    crypto::{Claim, Hash, PublicKey, SecretKey, Signature, Verifier},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Message {
    /// A PRE-PREPARE; above view 0, a NEW-VIEW.
    Proposal(Proposal, Arc<Block>),
    Vote(Vote),
    ViewChange(ViewChange),
}

impl Message {
    pub fn height(&self) -> Height {
        match self {
            Self::Proposal(Proposal { vote, .. }, _) | Self::Vote(vote) => vote.height,
            Self::ViewChange(change) => change.signed.height,
        }
    }

    /// At least its encoded size.
    pub fn size(&self) -> usize {
        match self {
            Self::Proposal(proposal, block) => proposal.size() + block.size(),
            Self::Vote(_) => SIGNED_BYTES,
            Self::ViewChange(change) => SIGNED_BYTES + certificate_size(&change.prepared),
        }
    }
}

/// At least the size of a vote or a signed claim.
const SIGNED_BYTES: usize = 256;

fn certificate_size(prepared: &Option<Prepared>) -> usize {
    prepared.as_ref().map_or(0, |prepared| {
        64 + 96 * prepared.certificate.signatures.len()
    })
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Proposal {
    /// The primary's PREPARE.
    pub vote: Vote,
    /// Present exactly in views above 0.
    pub justification: Option<Justification>,
}

impl Proposal {
    /// At least its encoded size.
    pub fn size(&self) -> usize {
        let justification =
            |j: &Justification| 160 * j.claims.len() + certificate_size(&j.prepared);
        SIGNED_BYTES + self.justification.as_ref().map_or(0, justification)
    }
}

/// Why a NEW-VIEW may propose its block.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Justification {
    /// Exactly a quorum, by ascending key.
    pub claims: Vec<SignedClaim>,
    /// The highest certificate that they claim.
    pub prepared: Option<Prepared>,
}

/// A quorum of PREPAREs for a block.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Prepared {
    pub block: BlockHash,
    pub certificate: Certificate,
}

impl Prepared {
    pub fn claim(&self) -> (View, BlockHash) {
        (self.certificate.view, self.block)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ViewChange {
    pub signed: SignedClaim,
    /// The certificate behind the claim.
    pub prepared: Option<Prepared>,
}

/// The signed part of a VIEW-CHANGE. The signature covers the claim, so no primary can strip it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SignedClaim {
    pub height: Height,
    pub view: View,
    /// The view and block of the sender's highest prepared certificate.
    pub claim: Option<(View, BlockHash)>,
    pub key: PublicKey,
    pub signature: Signature,
}

fn digest(chain_id: &Hash, height: Height, view: View, claim: Option<(View, BlockHash)>) -> Hash {
    Hash::tagged("quorate/view-change/1", &(chain_id, height, view, claim))
}

impl SignedClaim {
    pub fn sign(
        key: &SecretKey,
        chain_id: &Hash,
        height: Height,
        view: View,
        claim: Option<(View, BlockHash)>,
    ) -> Self {
        let signature = key.sign(&digest(chain_id, height, view, claim));
        Self {
            height,
            view,
            claim,
            key: key.public(),
            signature,
        }
    }

    pub fn is_signed(&self, chain_id: &Hash, verifier: &Verifier) -> bool {
        let digest = digest(chain_id, self.height, self.view, self.claim);
        verifier.check(Claim::new(&self.key, &digest, &self.signature))
    }
}

/// Why a message was dropped. A dropped message changes nothing.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Refusal {
    /// Ordinary on any network, and no sign of a fault.
    #[error("it is late, repeated or not needed")]
    Stale,
    #[error("it is over its sender's budget")]
    OverBudget,
    #[error("its sender may not send it")]
    WrongSender,
    #[error("its signature is wrong")]
    BadSignature,
    #[error("{0}")]
    BadCertificate(#[from] ProofError),
    #[error("its claim has no matching certificate from a lower view")]
    BadClaim,
    #[error("it is not justified by a quorum of VIEW-CHANGEs for its view")]
    Unjustified,
    #[error("its block is not the one that it must carry")]
    WrongBlock,
    #[error("its block is empty, or names another proposer")]
    NotNew,
    #[error("its block's time is {0} ms from this node's clock; check both clocks")]
    Untimely(i128),
    #[error("its block is invalid: {0}")]
    InvalidBlock(#[from] Invalid),
}
