//! What became of a transaction, and why.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Address, AssetCode, Delta, Units};

/// The result of a transaction in a block.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Outcome {
    /// If set, the nonces are spent and nothing else happened.
    pub failure: Option<Failure>,
    pub movements: Vec<Movement>,
}

/// The operation that could not apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Failure {
    /// Its index, from 0.
    pub operation: u16,
    pub reason: Reason,
}

/// One change to one spendable balance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Movement {
    /// The index of the operation that made it.
    pub operation: u16,
    pub account: Address,
    /// Counts the account's movements from 1, with no gap.
    pub seq: u64,
    /// The `seq` of the account's previous movement in this asset, or 0. It lets a statement prove
    /// that an asset stood still.
    pub previous_seq: u64,
    pub asset: AssetCode,
    pub delta: Delta,
    pub balance_after: Units,
}

macro_rules! reasons {
    ($($variant:ident $code:literal $message:literal,)*) => {
        /// Why a transaction was rejected or failed. Outcomes hash the position, so new reasons go
        /// last.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Reason {
            $(#[doc = $message] #[serde(rename = $code)] $variant,)*
        }

        impl Reason {
            /// The stable code, such as `insufficient_funds`.
            pub fn code(self) -> &'static str {
                match self { $(Self::$variant => $code,)* }
            }

            /// The cause, for people.
            pub fn message(self) -> &'static str {
                match self { $(Self::$variant => $message,)* }
            }
        }
    };
}

reasons! {
    Malformed "malformed" "the bytes are not a valid transaction",
    BadSignature "bad_signature" "a signature is wrong, or was made for another chain",
    Expired "expired" "the transaction has expired",
    ExpiresTooLate "expires_too_late" "the expiry is more than 30 days ahead",
    NonceUsed "nonce_used" "another transaction has spent the nonce",
    UnknownSender "unknown_sender" "the sender has no account; a registrar must open it first",
    Unauthorized "unauthorized" "the keys do not satisfy every sender, or one belongs to none",
    Frozen "frozen" "the account is frozen",
    PoolFull "pool_full" "this node has no room for it now; send it again shortly",
    InsufficientFunds "insufficient_funds" "the balance is too low",
    UnknownRecipient "unknown_recipient" "the recipient has no account; a registrar must open it first",
    UnknownAsset "unknown_asset" "no such asset is registered",
    ZeroAmount "zero_amount" "the amount is zero",
    Overflow "overflow" "the supply would pass the largest number of units",
    NotRegistrar "not_registrar" "only a registrar may open accounts",
    AccountExists "account_exists" "the account is already open",
    UnusableKey "unusable_key" "no signature could ever verify with that key",
    NotIssuer "not_issuer" "only the asset's issuer may mint or burn it",
    UnknownHold "unknown_hold" "the payer has no open hold with that id",
    TooManyHolds "too_many_holds" "the account already has 64 open holds",
    NotParty "not_party" "only the payee captures a hold, and only payee or payer releases it",
    DeadlinePassed "deadline_passed" "the deadline has passed",
    DeadlineNotReached "deadline_not_reached" "it is too early: the deadline or the delay has not passed",
    ExceedsHold "exceeds_hold" "the amount is more than the hold",
    NotAdmin "not_admin" "only a member's admin account may propose or approve",
    UnknownProposal "unknown_proposal" "no such proposal is open; it may have passed or expired",
    TooManyProposals "too_many_proposals" "the member already has 4 open proposals",
    AlreadyApproved "already_approved" "the member has already approved",
    UnknownAccount "unknown_account" "the account named is not open",
    UnknownMember "unknown_member" "no such validator or observer is admitted",
    NameInUse "name_in_use" "the name or code is taken",
    KeyInUse "key_in_use" "a node key must be no other node's key and no admin's address, and under version 1 no account's",
    AdminInUse "admin_in_use" "the account is a member's admin",
    LimitReached "limit_reached" "the network holds at most 100 validators, 100 observers, 64 assets and 1,024 names",
    Unworkable "unworkable" "the change would leave no working network",
    NotJoining "not_joining" "the key is not waiting to become a validator",
    QueueFull "queue_full" "too many payments wait: 16,384 in the queue, 131,072 in the payer's line, or 1,048,576 in all",
    UnknownPayment "unknown_payment" "no payment with that id has been queued",
    NotWaiting "not_waiting" "the payment has already settled, lapsed or been cancelled",
    NotPayer "not_payer" "only its payer may cancel a queued payment or change its priority, but a servicer may cancel while it blocks the payer",
    NotAsQueued "not_as_queued" "the settlement lists a payment with other content than was queued",
    OutOfOrder "out_of_order" "the settlement passes over an earlier payment of the same queue",
    Blocked "blocked" "the account is blocked by its servicer",
    NotServicer "not_servicer" "only the servicer that the account has named may do this",
    NoRecovery "no_recovery" "no such recovery is under way",
    LineRevoked "line_revoked" "the members have stopped this line of registrars from opening accounts",
    NotTopOfLine "not_top_of_line" "the account is not at the top of its line",
    UnknownName "unknown_name" "the directory has no such name",
    DeadlineTooLate "deadline_too_late" "a payment may wait for at most 30 days",
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code(), self.message())
    }
}
