//! The operations that a transaction can hold, and what is known of each without any state.

use super::{
    Address, AssetCode, Change, MAX_SETTLED, PaymentId, Settled, Units, check_keys,
    limits::check_count,
};
use crate::{
    crypto::{PublicKey, SealedText, SealingKey},
    encoding::tagged_in_json,
};

const MAX_REFERENCE_BYTES: usize = 64;
const LEAST_RECOVERY_DELAY_MS: u64 = 1_000;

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

        /// Pays at once if the funds are there and nothing waits ahead of it. Otherwise it waits in
        /// the payer's queue, and **its transaction commits though it has not paid**.
        Queue { from: Address, to: Address, asset: AssetCode, units: Units, urgent: bool, deadline_ms: u64, reference: String },
        /// The payer, or the servicer that has blocked it, withdraws a waiting payment.
        CancelQueued { by: Address, payment: PaymentId },
        /// The payer moves a waiting payment to the end of its urgent payments, or of its normal
        /// ones.
        Prioritise { by: Address, payment: PaymentId, urgent: bool },
        /// Anybody clears lapsed payments away, and settles others together.
        Settle { by: Address, payments: Vec<Settled>, lapsed: Vec<PaymentId> },
        /// Names the account that may block this one and recover it, or none.
        SetServicer { account: Address, servicer: Option<Address>, recovery_delay_ms: u64 },
        /// The servicer stops anything from leaving an account, or lets it again.
        SetBlocked { by: Address, account: Address, blocked: bool },
        /// The servicer announces new keys for an account, in ascending order.
        StartRecovery { by: Address, account: Address, keys: Vec<PublicKey>, threshold: u8 },
        /// After the account's delay, the servicer hands it to the keys that it announced.
        CompleteRecovery { by: Address, account: Address, keys: Vec<PublicKey>, threshold: u8 },
        /// The present keys end a recovery. They may even while the account is blocked.
        Object { account: Address },
        /// Gives the key to which texts are to be sealed for the account.
        PublishKey { account: Address, key: SealingKey },
        /// Adds a sealed text to the payment that comes just before it.
        Attach { by: Address, text: Box<SealedText> },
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
            | Self::Ready { node: actor }
            | Self::Queue { from: actor, .. }
            | Self::CancelQueued { by: actor, .. }
            | Self::Prioritise { by: actor, .. }
            | Self::Settle { by: actor, .. }
            | Self::SetBlocked { by: actor, .. }
            | Self::StartRecovery { by: actor, .. }
            | Self::CompleteRecovery { by: actor, .. }
            | Self::Attach { by: actor, .. }
            | Self::SetServicer { account: actor, .. }
            | Self::Object { account: actor }
            | Self::PublishKey { account: actor, .. } => *actor,
        }
    }

    /// The text that its movements carry; empty if it moves nothing, and for a `settle`, whose
    /// payments each have their own.
    pub fn reference(&self) -> &str {
        match self {
            Self::Transfer { reference, .. }
            | Self::Mint { reference, .. }
            | Self::Burn { reference, .. }
            | Self::Hold { reference, .. }
            | Self::Capture { reference, .. }
            | Self::Release { reference, .. }
            | Self::Queue { reference, .. } => reference,
            Self::Open { .. }
            | Self::SetKeys { .. }
            | Self::Propose { .. }
            | Self::Approve { .. }
            | Self::Ready { .. }
            | Self::CancelQueued { .. }
            | Self::Prioritise { .. }
            | Self::Settle { .. }
            | Self::SetServicer { .. }
            | Self::SetBlocked { .. }
            | Self::StartRecovery { .. }
            | Self::CompleteRecovery { .. }
            | Self::Object { .. }
            | Self::PublishKey { .. }
            | Self::Attach { .. } => "",
        }
    }

    /// The two accounts that it names as moving funds between them, if it does.
    pub(crate) fn parties(&self) -> Option<[Address; 2]> {
        match *self {
            Self::Transfer { from, to, .. }
            | Self::Hold { from, to, .. }
            | Self::Queue { from, to, .. } => Some([from, to]),
            Self::Mint { by, to, .. } => Some([by, to]),
            Self::Capture { by, payer, .. } | Self::Release { by, payer, .. } => Some([by, payer]),
            Self::Open { .. }
            | Self::Burn { .. }
            | Self::SetKeys { .. }
            | Self::Propose { .. }
            | Self::Approve { .. }
            | Self::Ready { .. }
            | Self::CancelQueued { .. }
            | Self::Prioritise { .. }
            | Self::Settle { .. }
            | Self::SetServicer { .. }
            | Self::SetBlocked { .. }
            | Self::StartRecovery { .. }
            | Self::CompleteRecovery { .. }
            | Self::Object { .. }
            | Self::PublishKey { .. }
            | Self::Attach { .. } => None,
        }
    }

    /// The account, other than its actor's, that is worth reading ahead for it.
    pub(crate) fn account_to_prefetch(&self) -> Option<Address> {
        match self {
            Self::Transfer { to, .. } | Self::Queue { to, .. } => Some(*to),
            Self::Open { address, .. } => Some(*address),
            Self::Mint { .. }
            | Self::Burn { .. }
            | Self::SetKeys { .. }
            | Self::Hold { .. }
            | Self::Capture { .. }
            | Self::Release { .. }
            | Self::Propose { .. }
            | Self::Approve { .. }
            | Self::Ready { .. }
            | Self::CancelQueued { .. }
            | Self::Prioritise { .. }
            | Self::Settle { .. }
            | Self::SetServicer { .. }
            | Self::SetBlocked { .. }
            | Self::StartRecovery { .. }
            | Self::CompleteRecovery { .. }
            | Self::Object { .. }
            | Self::PublishKey { .. }
            | Self::Attach { .. } => None,
        }
    }

    /// Whether a node's key, which has no account, may send it as a transaction's only operation.
    pub(super) fn is_open_to_node_keys(&self) -> bool {
        match self {
            Self::Ready { .. } | Self::Settle { .. } => true,
            Self::Transfer { .. }
            | Self::Open { .. }
            | Self::Mint { .. }
            | Self::Burn { .. }
            | Self::SetKeys { .. }
            | Self::Hold { .. }
            | Self::Capture { .. }
            | Self::Release { .. }
            | Self::Propose { .. }
            | Self::Approve { .. }
            | Self::Queue { .. }
            | Self::CancelQueued { .. }
            | Self::Prioritise { .. }
            | Self::SetServicer { .. }
            | Self::SetBlocked { .. }
            | Self::StartRecovery { .. }
            | Self::CompleteRecovery { .. }
            | Self::Object { .. }
            | Self::PublishKey { .. }
            | Self::Attach { .. } => false,
        }
    }

    /// Checks the limits that need no state.
    pub(super) fn check(&self) -> Result<(), String> {
        check_reference(self.reference())?;
        match self {
            Self::SetKeys {
                keys, threshold, ..
            }
            | Self::StartRecovery {
                keys, threshold, ..
            }
            | Self::CompleteRecovery {
                keys, threshold, ..
            } => check_keys(keys, *threshold),
            Self::Settle {
                payments, lapsed, ..
            } => {
                check_count("payments", payments.len() + lapsed.len(), 1, MAX_SETTLED)?;
                payments
                    .iter()
                    .try_for_each(|one| check_reference(&one.reference))
            }
            Self::SetServicer {
                account,
                servicer,
                recovery_delay_ms,
            } => {
                // It could block itself, and then never unblock itself.
                if *servicer == Some(*account) {
                    return Err("an account cannot be its own servicer".into());
                }
                if *recovery_delay_ms < LEAST_RECOVERY_DELAY_MS {
                    return Err("the delay of a recovery is at least a second".into());
                }
                Ok(())
            }
            Self::Attach { text, .. } => text.check(),
            Self::Propose { change, .. } => change.check(),
            Self::Transfer { .. }
            | Self::Open { .. }
            | Self::Mint { .. }
            | Self::Burn { .. }
            | Self::Hold { .. }
            | Self::Capture { .. }
            | Self::Release { .. }
            | Self::Approve { .. }
            | Self::Ready { .. }
            | Self::Queue { .. }
            | Self::CancelQueued { .. }
            | Self::Prioritise { .. }
            | Self::SetBlocked { .. }
            | Self::Object { .. }
            | Self::PublishKey { .. } => Ok(()),
        }
    }

    /// Its cost in transfers. Checking that a key is usable is curve work, and governance copies
    /// its whole entry.
    pub(super) fn weight(&self) -> u64 {
        match self {
            Self::SetKeys { keys, .. }
            | Self::StartRecovery { keys, .. }
            | Self::CompleteRecovery { keys, .. } => keys.len() as u64,
            Self::Settle {
                payments, lapsed, ..
            } => (payments.len() + lapsed.len()) as u64,
            Self::Propose { .. } | Self::Approve { .. } => 16,
            Self::Transfer { .. }
            | Self::Open { .. }
            | Self::Mint { .. }
            | Self::Burn { .. }
            | Self::Hold { .. }
            | Self::Capture { .. }
            | Self::Release { .. }
            | Self::Ready { .. }
            | Self::Queue { .. }
            | Self::CancelQueued { .. }
            | Self::Prioritise { .. }
            | Self::SetServicer { .. }
            | Self::SetBlocked { .. }
            | Self::Object { .. }
            | Self::PublishKey { .. }
            | Self::Attach { .. } => 1,
        }
    }
}

fn check_reference(reference: &str) -> Result<(), String> {
    check_count(
        "bytes of reference",
        reference.len(),
        0,
        MAX_REFERENCE_BYTES,
    )
}
