//! Which rules each protocol version has.

use super::{Change, Operation, State};

/// The newest protocol version that this binary knows.
pub(crate) const PROTOCOL_VERSION: u32 = 2;

/// The rules under which one block is executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rules {
    version: u32,
}

impl Rules {
    /// The rules of the block that follows `parent`.
    ///
    /// They hold for that whole block. An `upgrade` in it raises the version in the working copy
    /// at once, but the header names the parent's, and nodes that know only that must be able to
    /// execute the block to its end.
    pub fn after(parent: &State) -> Self {
        Self {
            version: parent.governance.protocol_version,
        }
    }

    /// The protocol version that the block's header names.
    pub fn version(self) -> u32 {
        self.version
    }

    pub fn allows(self, operation: &Operation) -> bool {
        self.version >= operation.protocol_version()
    }

    /// Whether accounts have lines, servicers and lists of the holds in their favour.
    pub fn has_profiles(self) -> bool {
        self.version >= 2
    }

    /// Whether an account at a key leaves that key free to be a node's.
    pub fn judges_node_keys_apart(self) -> bool {
        self.version >= 2
    }

    pub fn has_queues(self) -> bool {
        self.version >= 2
    }
}

impl Operation {
    /// The first protocol version that has this operation.
    pub fn protocol_version(&self) -> u32 {
        match self {
            Operation::Transfer { .. }
            | Operation::Open { .. }
            | Operation::Mint { .. }
            | Operation::Burn { .. }
            | Operation::SetKeys { .. }
            | Operation::Hold { .. }
            | Operation::Capture { .. }
            | Operation::Release { .. }
            | Operation::Approve { .. }
            | Operation::Ready { .. } => 1,
            Operation::Propose { change, .. } => version_of_change(change),
            Operation::Queue { .. }
            | Operation::CancelQueued { .. }
            | Operation::Prioritise { .. }
            | Operation::Settle { .. }
            | Operation::SetServicer { .. }
            | Operation::SetBlocked { .. }
            | Operation::StartRecovery { .. }
            | Operation::CompleteRecovery { .. }
            | Operation::Object { .. }
            | Operation::PublishKey { .. }
            | Operation::Attach { .. } => 2,
        }
    }
}

/// The first protocol version in which this change may be proposed.
fn version_of_change(change: &Change) -> u32 {
    match change {
        Change::AddValidator { .. }
        | Change::RemoveValidator { .. }
        | Change::ReplaceKey { .. }
        | Change::ReplaceAdmin { .. }
        | Change::AddObserver { .. }
        | Change::RemoveObserver { .. }
        | Change::RegisterAsset { .. }
        | Change::Freeze { .. }
        | Change::Unfreeze { .. }
        | Change::SetParams { .. }
        | Change::Upgrade { .. } => 1,
        Change::Name { .. }
        | Change::Unname { .. }
        | Change::RevokeRegistrar { .. }
        | Change::RestoreRegistrar { .. }
        | Change::FreezeLine { .. }
        | Change::UnfreezeLine { .. }
        | Change::RemoveServicer { .. } => 2,
    }
}
