//! The JSON that the RPC server and its clients share. Replies may gain fields in later releases.

pub(crate) mod queries;
mod raw;
mod replies;
pub(crate) mod requests;
mod status;

pub use queries::SettlementReply;
pub(crate) use raw::RawEntry;
pub use replies::{
    AccountReply, AssetsReply, BlockReply, CertificateReply, Entry, GovernanceReply, NonceReply,
    Proof, Queued, Standing,
};
pub(crate) use replies::{
    AnchorReply, EpochsReply, EvidenceReply, InclusionsReply, MovementReply, MovementsReply,
    RawBlockReply, ReceiptReply, Submitted,
};
pub use status::{Activity, Damage, LinkStatus, Role, Status, ValidatorStatus};

/// JSON-RPC error codes beyond the standard ones.
pub mod code {
    /// No such block, transaction or epoch is known to this node.
    pub const NOT_FOUND: i32 = -32001;
    /// The node has not reached the height asked for.
    pub const BEHIND: i32 = -32002;
    /// A limit was reached; try again shortly.
    pub const BUSY: i32 = -32003;
    /// The caller's token or certificate does not allow this method.
    pub const FORBIDDEN: i32 = -32004;
}

/// The message of a [`code::BUSY`] names this setting if a smaller call might be served.
pub(crate) const MEMORY_SETTING: &str = "rpc.memory_mb";

/// The most transactions in one `submit`.
pub const MAX_SUBMIT: usize = 4_096;
/// The most movements or epochs in one reply.
pub(crate) const MAX_PAGE: usize = 1_000;
/// The most hashes in one `get_inclusions`.
pub(crate) const MAX_INCLUSIONS: usize = 256;
/// The most calls in one JSON-RPC batch.
pub(crate) const MAX_BATCH: usize = 256;
/// The largest request.
pub const MAX_REQUEST_BYTES: usize = 4 << 20;
/// The largest reply: the fullest legal block, as JSON.
pub(crate) const MAX_REPLY_BYTES: usize = 64 << 20;
