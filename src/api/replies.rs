//! The results of the methods that read the chain.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::RawEntry;
use crate::{
    chain::{
        self, BlockHash, Certified, Evidence, Header, Height, Inclusion, Link, Receipt, Signed,
        View,
    },
    crypto::Hash,
    ledger::{
        Account, Address, Asset, AssetCode, Body, Delta, Failure, Governance, Name, Outcome,
        PaymentId, QueueStatus, QueuedPayment, Reason, StateProof, Units,
    },
};

macro_rules! replies {
    ($($(#[$meta:meta])* $name:ident { $($fields:tt)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub struct $name { $($fields)* }
    )*};
}

/// Where a transaction stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// In a block, and applied.
    Committed,
    /// In a block; nothing applied, and its nonces are spent.
    Failed,
    /// This node will not take it.
    Rejected,
    /// In this node's pool. That is no promise.
    Pending,
    /// Not known to this node.
    Unknown,
}

replies! {
    /// What a node knows of one transaction.
    Entry {
        /// `None` for bytes that are no transaction, and for a nonce that nothing has spent.
        pub hash: Option<Hash>,
        pub status: Standing,
        /// Whether the status can never change.
        #[serde(rename = "final")]
        pub is_final: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub height: Option<Height>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub reason: Option<Reason>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub message: Option<String>,
        /// The index of the operation that failed.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub operation: Option<u16>,
        /// The transaction that spent this one's nonce.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub spent_by: Option<Box<Entry>>,
        /// These three come from `get_transaction` and `get_block`, and not from `submit`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub transaction: Option<Body>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub signatures: Option<Vec<Signed>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub outcome: Option<Outcome>,
        /// The payments that it has put in queues. **For those, `committed` does not mean paid.**
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub queued: Vec<Queued>,
        /// The certified bytes, if the client could not decode all of them. No node sends this.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub(crate) raw: Option<Box<RawEntry>>,
    }

    /// A payment that had to wait, and where it stood when that was last asked.
    Queued {
        pub id: PaymentId,
        pub status: QueueStatus,
        /// The transaction that settled it, cancelled it or cleared it away.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub ended_by: Option<Hash>,
        /// The block in which it was cancelled, where the client has looked that up.
        #[serde(skip)]
        pub(crate) cancelled_at: Option<Height>,
    }

    /// The result of `submit`.
    Submitted { pub results: Vec<Entry>, }

    /// Ties a state entry to a certified header.
    Proof {
        pub block: Certified,
        pub state: StateProof,
    }

    /// The result of `get_account`.
    AccountReply {
        pub address: Address,
        pub height: Height,
        pub exists: bool,
        /// What it can spend.
        pub balances: BTreeMap<AssetCode, Units>,
        pub account: Option<Account>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub proof: Option<Proof>,
    }

    /// The result of `get_nonce`.
    NonceReply {
        pub height: Height,
        pub time_ms: u64,
        pub spent: bool,
        /// The state entry: a bitmap of the 256 nonces around this one, if any of them is spent.
        pub page: Option<Hash>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub proof: Option<Proof>,
    }

    /// The result of `get_assets`.
    AssetsReply {
        pub height: Height,
        pub assets: Vec<Asset>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub proof: Option<Proof>,
    }

    /// The result of `get_governance`.
    GovernanceReply {
        pub height: Height,
        pub time_ms: u64,
        pub governance: Governance,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub proof: Option<Proof>,
    }

    /// The result of `get_block`, and an item of `subscribe_blocks`.
    BlockReply {
        pub hash: BlockHash,
        pub header: Header,
        /// Empty if they were not asked for.
        pub transactions: Vec<Entry>,
        /// With no signers for block 0.
        pub certificate: CertificateReply,
    }

    /// A commit certificate, with its signers' names.
    CertificateReply {
        pub view: View,
        /// In the order of `signatures`.
        pub signers: Vec<Name>,
        pub signatures: Vec<Signed>,
    }

    /// One line of an account's history.
    MovementReply {
        pub seq: u64,
        pub height: Height,
        pub time_ms: u64,
        pub hash: Hash,
        pub asset: AssetCode,
        pub delta: Delta,
        pub balance_after: Units,
        pub reference: String,
        /// The queued payment that it settles, if that had to wait.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub settles: Option<PaymentId>,
        /// The operation that made it, such as `transfer`. Release 0.1.0 gives neither of these.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub kind: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub counterparty: Option<Address>,
    }

    /// The result of `get_movements`.
    MovementsReply {
        pub height: Height,
        /// How many movements the account has. A page may be shorter than asked, so go on until
        /// this.
        pub total: u64,
        pub movements: Vec<MovementReply>,
    }

    /// The result of `get_receipt`.
    ReceiptReply { pub receipt: Receipt, }

    /// The result of `get_inclusions`.
    InclusionsReply {
        /// For the first one or more of the hashes, in order; ask again for the rest.
        pub inclusions: Vec<Inclusion>,
    }

    /// The result of `get_anchor`.
    AnchorReply { pub anchor: chain::Anchor, }

    /// The result of `get_epochs`.
    EpochsReply { pub links: Vec<Link>, }

    /// The result of `get_evidence`.
    EvidenceReply { pub evidence: Vec<Evidence>, }
}

impl Queued {
    /// As its own block has left it.
    pub(crate) fn waiting(id: PaymentId) -> Self {
        Self {
            id,
            status: QueueStatus::Waiting,
            ended_by: None,
            cancelled_at: None,
        }
    }

    /// As the state after a block of this time has it.
    pub(crate) fn update(&mut self, payment: &QueuedPayment, time_ms: u64) {
        (self.status, self.ended_by) = (payment.status_at(time_ms), payment.ended_by);
    }
}

impl Entry {
    /// Whether it has committed, and every payment in it has been made.
    pub fn is_settled(&self) -> bool {
        let has_settled = |queued: &Queued| queued.status == QueueStatus::Settled;
        self.status == Standing::Committed && self.queued.iter().all(has_settled)
    }

    /// Whether a payment of it is in a queue, as far as it knows.
    pub fn is_waiting(&self) -> bool {
        let is_waiting = |queued: &Queued| queued.status == QueueStatus::Waiting;
        self.queued.iter().any(is_waiting)
    }

    /// Lists what its transaction and outcome show to have been queued.
    pub(crate) fn with_queued(mut self) -> Self {
        if let (Some(hash), Some(body), Some(outcome)) =
            (self.hash, &self.transaction, &self.outcome)
        {
            self.queued =
                Vec::from_iter(body.queued(hash, outcome).into_iter().map(Queued::waiting));
        }
        self
    }

    /// Whether it is proved to be in a block, and holds an operation or a reason from a later
    /// release. Its `hash`, `status` and `height` are then true as always, and what this version
    /// cannot decode is `None`: `transaction` and `signatures`, or `reason` and `outcome`.
    pub fn is_too_new(&self) -> bool {
        self.raw.is_some()
    }

    pub(crate) fn new(hash: Option<Hash>, status: Standing) -> Self {
        Self {
            hash,
            status,
            is_final: false,
            height: None,
            reason: None,
            message: None,
            operation: None,
            spent_by: None,
            transaction: None,
            signatures: None,
            outcome: None,
            queued: Vec::new(),
            raw: None,
        }
    }

    /// Not final; the caller says so where it knows better.
    pub(crate) fn rejected(hash: Option<Hash>, reason: Reason) -> Self {
        Self {
            reason: Some(reason),
            message: Some(reason.message().into()),
            ..Self::new(hash, Standing::Rejected)
        }
    }

    pub(crate) fn in_block(hash: Hash, height: Height, failure: Option<Failure>) -> Self {
        let entry = match failure {
            None => Self::new(Some(hash), Standing::Committed),
            Some(failure) => Self {
                status: Standing::Failed,
                operation: Some(failure.operation),
                ..Self::rejected(Some(hash), failure.reason)
            },
        };
        Self {
            is_final: true,
            height: Some(height),
            ..entry
        }
    }
}

/// The result of `get_block`, and an item of `subscribe_blocks`, when `raw` is asked for.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RawBlockReply {
    pub hash: BlockHash,
    pub header: Header,
    pub transactions: Vec<RawEntry>,
    pub certificate: CertificateReply,
}

impl RawBlockReply {
    pub fn certified(&self) -> Certified {
        let certificate = (self.header.height > Height(0)).then(|| chain::Certificate {
            view: self.certificate.view,
            signatures: self.certificate.signatures.clone(),
        });
        Certified {
            header: self.header.clone(),
            certificate,
        }
    }
}
