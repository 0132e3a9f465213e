//! The operations that a transaction can hold, and what is known of each without any state.

use super::{Address, AssetCode, Change, Units, check_keys, limits::check_count};
use crate::{crypto::PublicKey, encoding::tagged_in_json};

const MAX_REFERENCE_BYTES: usize = 64;

tagged_in_json! {
    /// One step of a transaction. The first field names the sender that it acts for.
    #[derive(Clone, Debug, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum Operation as "Operation" {
        /// Pays.
        Transfer { from: Address, to: Address, asset: AssetCode, units: Units, reference: String },
        /// A registrar opens an account, which may be a registrar too.
        Open { by: Address, address: Address, registrar: bool },
        /// The issuer creates units in any account.
        Mint { by: Address, to: Address, asset: AssetCode, units: Units, reference: String },
        /// The issuer destroys units of its own.
        Burn { by: Address, asset: AssetCode, units: Units, reference: String },
        /// Makes the account answer to `threshold` of `keys`, which are in ascending order.
        SetKeys { account: Address, keys: Vec<PublicKey>, threshold: u8 },
        /// Reserves funds for a payee until a deadline.
        Hold { from: Address, to: Address, asset: AssetCode, units: Units, deadline_ms: u64, reference: String },
        /// The payee takes all or part of a hold before its deadline. The rest returns to the
        /// payer.
        Capture { by: Address, payer: Address, hold: u64, units: Units, reference: String },
        /// Returns a hold to the payer: by the payee at any time, or by the payer from the deadline
        /// on.
        Release { by: Address, payer: Address, hold: u64, reference: String },
        /// A member's admin proposes a change, and thereby approves it.
        Propose { by: Address, change: Box<Change> },
        /// A member's admin approves a proposal.
        Approve { by: Address, proposal: u64 },
        /// A newcomer's node, sending with its own key, says that it has caught up.
        Ready { node: Address },
    }
}

impl Operation {
    /// The sender that the operation acts for.
    pub fn actor(&self) -> Address {
        match self {
            Self::Transfer { from: actor, .. }
            | Self::Open { by: actor, .. }
            | Self::Mint { by: actor, .. }
            | Self::Burn { by: actor, .. }
            | Self::SetKeys { account: actor, .. }
            | Self::Hold { from: actor, .. }
            | Self::Capture { by: actor, .. }
            | Self::Release { by: actor, .. }
            | Self::Propose { by: actor, .. }
            | Self::Approve { by: actor, .. }
            | Self::Ready { node: actor } => *actor,
        }
    }

    /// The text that its movements carry; empty if it moves nothing.
    pub fn reference(&self) -> &str {
        match self {
            Self::Transfer { reference, .. }
            | Self::Mint { reference, .. }
            | Self::Burn { reference, .. }
            | Self::Hold { reference, .. }
            | Self::Capture { reference, .. }
            | Self::Release { reference, .. } => reference,
            Self::Open { .. }
            | Self::SetKeys { .. }
            | Self::Propose { .. }
            | Self::Approve { .. }
            | Self::Ready { .. } => "",
        }
    }

    /// The two accounts that it names as moving funds between them, if it does.
    pub(crate) fn parties(&self) -> Option<[Address; 2]> {
        match *self {
            Self::Transfer { from, to, .. } | Self::Hold { from, to, .. } => Some([from, to]),
            Self::Mint { by, to, .. } => Some([by, to]),
            Self::Capture { by, payer, .. } | Self::Release { by, payer, .. } => Some([by, payer]),
            Self::Open { .. }
            | Self::Burn { .. }
            | Self::SetKeys { .. }
            | Self::Propose { .. }
            | Self::Approve { .. }
            | Self::Ready { .. } => None,
        }
    }

    /// The account, other than its actor's, that is worth reading ahead for it.
    pub(crate) fn account_to_prefetch(&self) -> Option<Address> {
        match self {
            Self::Transfer { to, .. } => Some(*to),
            Self::Open { address, .. } => Some(*address),
            Self::Mint { .. }
            | Self::Burn { .. }
            | Self::SetKeys { .. }
            | Self::Hold { .. }
            | Self::Capture { .. }
            | Self::Release { .. }
            | Self::Propose { .. }
            | Self::Approve { .. }
            | Self::Ready { .. } => None,
        }
    }

    /// Whether a node's key, which has no account, may send it as a transaction's only operation.
    pub(super) fn is_open_to_node_keys(&self) -> bool {
        match self {
            Self::Ready { .. } => true,
            Self::Transfer { .. }
            | Self::Open { .. }
            | Self::Mint { .. }
            | Self::Burn { .. }
            | Self::SetKeys { .. }
            | Self::Hold { .. }
            | Self::Capture { .. }
            | Self::Release { .. }
            | Self::Propose { .. }
            | Self::Approve { .. } => false,
        }
    }

    /// Checks the limits that need no state.
    pub(super) fn check(&self) -> Result<(), String> {
        let reference_bytes = self.reference().len();
        check_count(
            "bytes of reference",
            reference_bytes,
            0,
            MAX_REFERENCE_BYTES,
        )?;
        match self {
            Self::SetKeys {
                keys, threshold, ..
            } => check_keys(keys, *threshold),
            Self::Propose { change, .. } => change.check(),
            Self::Transfer { .. }
            | Self::Open { .. }
            | Self::Mint { .. }
            | Self::Burn { .. }
            | Self::Hold { .. }
            | Self::Capture { .. }
            | Self::Release { .. }
            | Self::Approve { .. }
            | Self::Ready { .. } => Ok(()),
        }
    }

    /// Its cost in transfers. Checking that a key is usable is curve work, and governance copies
    /// its whole entry.
    pub(super) fn weight(&self) -> u64 {
        match self {
            Self::SetKeys { keys, .. } => keys.len() as u64,
            Self::Propose { .. } | Self::Approve { .. } => 16,
            Self::Transfer { .. }
            | Self::Open { .. }
            | Self::Mint { .. }
            | Self::Burn { .. }
            | Self::Hold { .. }
            | Self::Capture { .. }
            | Self::Release { .. }
            | Self::Ready { .. } => 1,
        }
    }
}
