//! Why a peer's message was dropped. A dropped message changes nothing.

use crate::chain::{ProofError, head::Invalid};

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error(transparent)]
    Stale(#[from] Stale),
    #[error("it is over its sender's budget")]
    OverBudget,

    #[error("it belongs to another protocol than this network's")]
    AnotherProtocol,
    #[error("it is signed in another's name")]
    NotItsSigner,
    #[error("its sender is not a validator")]
    NotAValidator,
    #[error("its sender is not the primary of its view")]
    NotThePrimary,
    #[error("its signature is wrong")]
    BadSignature,
    #[error("{0}")]
    BadCertificate(#[from] ProofError),

    #[error("it claims a certificate that is not from a lower view")]
    ClaimNotLower,
    #[error("its certificate is not the one that it claims")]
    ClaimUnproved,
    #[error("it has a justification in view 0, or none in a later view")]
    MisplacedJustification,
    #[error("it is not justified by a quorum of VIEW-CHANGEs for its view")]
    Unjustified,
    #[error("its certificate is not the highest that its VIEW-CHANGEs claim")]
    NotTheHighestCertificate,

    #[error("its signature is not a PREPARE for its block")]
    VoteForAnotherBlock,
    #[error("its block is of another height")]
    AnotherHeight,
    #[error("its block is not the prepared one that it must carry")]
    DropsPreparedBlock,
    #[error("its block is empty, and ends no view change")]
    EmptyBlock,
    #[error("its new block names another proposer")]
    AnotherProposer,
    #[error("its block's time is {0} ms from this node's clock; check both clocks")]
    Untimely(i128),
    #[error(
        "its sender's clock is {0} ms from this node's, so it cannot support it as leader; check both clocks"
    )]
    AnotherTime(i128),
    #[error("its block is invalid: {0}")]
    InvalidBlock(#[from] Invalid),
}

/// The ways to be late, repeated or of no use. They are ordinary, and no sign of a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Stale {
    #[error("its sender has no seat in this node's epoch")]
    NoSeat,
    #[error("it is of another epoch than this node's")]
    AnotherEpoch,
    #[error("its height has ended")]
    OldHeight,
    #[error("its height is too far ahead")]
    DistantHeight,
    #[error("this node does not vote")]
    NotVoting,
    #[error("its view has ended")]
    OldView,
    #[error("its view has a proposal already")]
    SecondProposal,
    #[error("this node has voted in its view already")]
    AlreadyVoted,
    #[error("its primary has sent an invalid block in that view")]
    RejectedView,
    #[error("this node has a certificate for its view already")]
    AlreadyPrepared,
    #[error("its sender's log is behind this node's")]
    ShorterLog,
    #[error("this node has a leader")]
    HasLeader,
    #[error("its height is decided")]
    Decided,
    #[error("its sender has said as much, or something later")]
    Repeated,
    #[error("this node holds enough evidence against that key")]
    EnoughEvidence,
    #[error("it answers an earlier challenge")]
    OldChallenge,
    #[error("it answers nothing that this node is waiting for")]
    Unasked,
    #[error("it comes too soon after the last")]
    TooSoon,
}
