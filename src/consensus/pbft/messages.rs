//! What validators say to each other to agree on a block.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    chain::{Block, BlockHash, Certificate, Height, Phase, View, Vote},
    crypto::{Hash, PublicKey, SecretKey, Signature, SignatureCheck, Verifier},
};

/// At least the encoded sizes: of a vote or a VIEW-CHANGE without its certificate, of one claim in
/// a justification, of a certificate without its signatures, and of each of those.
const SIGNED_BYTES: usize = 256;
const CLAIM_BYTES: usize = 160;
const CERTIFICATE_BYTES: usize = 64;
const SIGNATURE_BYTES: usize = 96;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Message {
    /// Above view 0, it is the NEW-VIEW.
    PrePrepare(PrePrepare, Arc<Block>),
    /// A PREPARE or a COMMIT.
    Vote(Vote),
    ViewChange(ViewChange),
}

/// Two of a validator's messages with one subject say the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Vote(Height, View, Phase, BlockHash),
    ViewChange(Height, View),
}

impl Message {
    pub fn proposal(&self) -> Option<&PrePrepare> {
        match self {
            Self::PrePrepare(pre_prepare, _) => Some(pre_prepare),
            Self::Vote(_) | Self::ViewChange(_) => None,
        }
    }

    pub fn height(&self) -> Height {
        match self {
            Self::PrePrepare(PrePrepare { vote, .. }, _) | Self::Vote(vote) => vote.height,
            Self::ViewChange(change) => change.signed.height,
        }
    }

    pub fn signer(&self) -> PublicKey {
        match self {
            Self::PrePrepare(PrePrepare { vote, .. }, _) | Self::Vote(vote) => vote.key,
            Self::ViewChange(change) => change.signed.key,
        }
    }

    /// `None` for a proposal.
    pub fn subject(&self) -> Option<Subject> {
        match self {
            Self::PrePrepare(..) => None,
            Self::Vote(vote) => Some(Subject::Vote(
                vote.height,
                vote.view,
                vote.phase,
                vote.block,
            )),
            Self::ViewChange(change) => Some(Subject::ViewChange(
                change.signed.height,
                change.signed.view,
            )),
        }
    }

    /// At least its encoded size.
    pub fn size(&self) -> usize {
        match self {
            Self::PrePrepare(pre_prepare, block) => pre_prepare.size() + block.size(),
            Self::Vote(_) => SIGNED_BYTES,
            Self::ViewChange(change) => SIGNED_BYTES + certificate_size(&change.prepared),
        }
    }
}

fn certificate_size(prepared: &Option<Prepared>) -> usize {
    match prepared {
        Some(prepared) => {
            CERTIFICATE_BYTES + SIGNATURE_BYTES * prepared.certificate.signatures.len()
        }
        None => 0,
    }
}

/// A proposal, without its block.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PrePrepare {
    /// The primary's PREPARE.
    pub vote: Vote,
    /// Present exactly in views above 0.
    pub justification: Option<Justification>,
}

impl PrePrepare {
    pub fn height(&self) -> Height {
        self.vote.height
    }

    pub fn view(&self) -> View {
        self.vote.view
    }

    pub fn block(&self) -> BlockHash {
        self.vote.block
    }

    pub fn proposer(&self) -> PublicKey {
        self.vote.key
    }

    /// At least its encoded size.
    pub fn size(&self) -> usize {
        match &self.justification {
            Some(Justification { claims, prepared }) => {
                SIGNED_BYTES + CLAIM_BYTES * claims.len() + certificate_size(prepared)
            }
            None => SIGNED_BYTES,
        }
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

impl SignedClaim {
    pub(super) fn digest(
        chain_id: &Hash,
        height: Height,
        view: View,
        claim: Option<(View, BlockHash)>,
    ) -> Hash {
        Hash::tagged("quorate/view-change/1", &(chain_id, height, view, claim))
    }

    pub fn sign(
        key: &SecretKey,
        chain_id: &Hash,
        height: Height,
        view: View,
        claim: Option<(View, BlockHash)>,
    ) -> Self {
        let signature = key.sign(&Self::digest(chain_id, height, view, claim));
        Self {
            height,
            view,
            claim,
            key: key.public(),
            signature,
        }
    }

    pub fn is_signed(&self, chain_id: &Hash, verifier: &Verifier) -> bool {
        let digest = Self::digest(chain_id, self.height, self.view, self.claim);
        verifier.check(SignatureCheck::new(&self.key, &digest, &self.signature))
    }
}
