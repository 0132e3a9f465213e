//! Transactions: their bytes, their hash, their limits and their signatures.

use std::{ops::Deref, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Address, AssetCode, Change, Load, Nonce, Units, account::MAX_KEYS, check_keys};
use crate::{
    crypto::{Claim, Hash, PublicKey, SecretKey, Signature, Verifier},
    encoding::{decode, encode, encode_into, tagged_in_json},
};

pub(crate) const MAX_TRANSACTION_BYTES: usize = 256 << 10;
pub(crate) const MAX_LIFETIME_MS: u64 = 30 * 24 * 3_600_000;
const MAX_SENDERS: usize = 16;
const MAX_OPERATIONS: usize = 1_024;
const MAX_MEMO_BYTES: usize = 256;
const MAX_REFERENCE_BYTES: usize = 64;
const VERSION: u8 = 1;

/// An account that authorises a transaction, and the nonce that it spends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sender {
    pub address: Address,
    pub nonce: Nonce,
}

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
        /// The payee takes all or part of a hold before its deadline. The rest returns to the payer.
        Capture { by: Address, payer: Address, hold: u64, units: Units, reference: String },
        /// Returns a hold to the payer: by the payee at any time, or by the payer from the deadline on.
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
            _ => "",
        }
    }

    fn check(&self, senders: &[Sender]) -> Result<(), String> {
        if !senders.iter().any(|sender| sender.address == self.actor()) {
            return Err(format!(
                "it acts for {}, which is not a sender",
                self.actor()
            ));
        }
        within(
            "bytes of reference",
            self.reference().len(),
            0,
            MAX_REFERENCE_BYTES,
        )?;
        match self {
            Self::SetKeys {
                keys, threshold, ..
            } => check_keys(keys, *threshold),
            Self::Propose { change, .. } => change.check(),
            _ => Ok(()),
        }
    }

    /// Its cost in transfers. Checking that a key is usable is curve work, and governance copies its whole entry.
    fn weight(&self) -> u64 {
        match self {
            Self::SetKeys { keys, .. } => keys.len() as u64,
            Self::Propose { .. } | Self::Approve { .. } => 16,
            _ => 1,
        }
    }
}

fn within(what: &str, count: usize, least: usize, most: usize) -> Result<(), String> {
    if (least..=most).contains(&count) {
        return Ok(());
    }
    Err(format!(
        "{count} {what}, where {least} to {most} are allowed"
    ))
}

/// Why bytes are not a transaction.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed transaction: {0}")]
pub struct Malformed(pub(crate) String);

/// What the signers agree to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Body {
    pub version: u8,
    pub senders: Vec<Sender>,
    /// Valid in blocks whose time is below this, by at most 30 days.
    pub expires_at_ms: u64,
    pub memo: String,
    /// All apply, or none does.
    pub operations: Vec<Operation>,
}

impl Body {
    /// A body with no memo.
    pub fn new(senders: Vec<Sender>, expires_at_ms: u64, operations: Vec<Operation>) -> Self {
        Self {
            version: VERSION,
            senders,
            expires_at_ms,
            memo: String::new(),
            operations,
        }
    }

    /// The transaction's hash, which each signer signs.
    pub fn hash(&self, chain_id: &Hash) -> Hash {
        hash_of(chain_id, &encode(self))
    }

    /// Checks every limit that needs no state.
    pub fn check(&self) -> Result<(), Malformed> {
        self.check_limits().map_err(Malformed)
    }

    fn check_limits(&self) -> Result<(), String> {
        if self.version != VERSION {
            return Err(format!(
                "version {}, where {VERSION} is expected",
                self.version
            ));
        }
        within("senders", self.senders.len(), 1, MAX_SENDERS)?;
        within("bytes of memo", self.memo.len(), 0, MAX_MEMO_BYTES)?;
        within("operations", self.weight() as usize, 0, MAX_OPERATIONS)?;
        for (index, sender) in self.senders.iter().enumerate() {
            if self.senders[..index]
                .iter()
                .any(|other| other.address == sender.address)
            {
                return Err(format!("the sender {} is repeated", sender.address));
            }
        }
        for (index, operation) in self.operations.iter().enumerate() {
            (operation.check(&self.senders))
                .map_err(|cause| format!("operation {index}: {cause}"))?;
        }
        Ok(())
    }

    fn weight(&self) -> u64 {
        self.operations.iter().map(Operation::weight).sum()
    }

    /// Signs with each key.
    pub fn sign<'a>(
        self,
        chain_id: &Hash,
        keys: impl IntoIterator<Item = &'a SecretKey>,
    ) -> Result<Transaction, Malformed> {
        let hash = self.hash(chain_id);
        let signatures = keys.into_iter().map(|key| (key.public(), key.sign(&hash)));
        Transaction::new(chain_id, self, signatures.collect())
    }
}

fn hash_of(chain_id: &Hash, body: &[u8]) -> Hash {
    Hash::of(&[b"quorate/transaction/1", &chain_id.0, body])
}

/// A well-formed transaction. Its signatures may still be wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    body: Body,
    signatures: Vec<(PublicKey, Signature)>,
    hash: Hash,
    bytes: Bytes,
}

impl Transaction {
    /// Joins a body and signatures that were made elsewhere, in any order.
    pub fn new(
        chain_id: &Hash,
        body: Body,
        mut signatures: Vec<(PublicKey, Signature)>,
    ) -> Result<Self, Malformed> {
        signatures.sort_by_key(|(key, _)| *key);
        signatures.dedup();
        let mut bytes = encode(&body);
        encode_into(&mut bytes, &signatures);
        Self::assemble(chain_id, body, signatures, bytes.into())
    }

    /// Reads a transaction's BCS bytes.
    pub fn decode(chain_id: &Hash, bytes: &[u8]) -> Result<Self, Malformed> {
        Self::from_bytes(chain_id, Bytes::copy_from_slice(bytes))
    }

    pub(crate) fn from_bytes(chain_id: &Hash, bytes: Bytes) -> Result<Self, Malformed> {
        within("bytes", bytes.len(), 0, MAX_TRANSACTION_BYTES).map_err(Malformed)?;
        let (body, signatures) = decode(&bytes).map_err(|error| Malformed(error.to_string()))?;
        Self::assemble(chain_id, body, signatures, bytes)
    }

    fn assemble(
        chain_id: &Hash,
        body: Body,
        signatures: Vec<(PublicKey, Signature)>,
        bytes: Bytes,
    ) -> Result<Self, Malformed> {
        body.check()?;
        within("bytes", bytes.len(), 0, MAX_TRANSACTION_BYTES).map_err(Malformed)?;
        within("signatures", signatures.len(), 1, MAX_KEYS).map_err(Malformed)?;
        if !signatures.is_sorted_by(|a, b| a.0 < b.0) {
            return Err(Malformed(
                "the signing keys are not strictly ascending".into(),
            ));
        }
        // The signatures end the bytes: one byte for their count, then 96 each.
        let hash = hash_of(chain_id, &bytes[..bytes.len() - 1 - 96 * signatures.len()]);
        Ok(Self {
            body,
            signatures,
            hash,
            bytes,
        })
    }

    /// What was signed.
    pub fn body(&self) -> &Body {
        &self.body
    }

    /// The signatures, by ascending key.
    pub fn signatures(&self) -> &[(PublicKey, Signature)] {
        &self.signatures
    }

    /// The hash. It leaves out the signatures.
    pub fn hash(&self) -> Hash {
        self.hash
    }

    /// The BCS bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub(crate) fn load(&self) -> Load {
        Load {
            bytes: self.bytes.len() as u64,
            signatures: self.signatures.len() as u64,
            // Each further sender is one more account and nonce to read.
            operations: self.body.weight().max(self.body.senders.len() as u64),
        }
    }

    fn claims(&self) -> impl Iterator<Item = Claim<'_>> {
        (self.signatures.iter()).map(|(key, signature)| Claim::new(key, &self.hash, signature))
    }
}

/// A transaction whose signatures have been checked. Only [`Verified::all`] makes one.
#[derive(Clone, Debug)]
pub(crate) struct Verified(Arc<Transaction>);

impl Verified {
    /// Checks the signatures in one batch. `None` stands for a badly signed transaction.
    pub fn all(verifier: &Verifier, transactions: Vec<Arc<Transaction>>) -> Vec<Option<Self>> {
        let claims: Vec<Claim> = transactions.iter().flat_map(|t| t.claims()).collect();
        let mut verdicts = verifier.check_all(&claims).into_iter();
        let judge = |transaction: Arc<Transaction>| {
            let count = transaction.signatures.len();
            let valid = verdicts.by_ref().take(count).filter(|&valid| valid).count();
            (valid == count).then_some(Self(transaction))
        };
        transactions.into_iter().map(judge).collect()
    }

    pub fn shared(&self) -> &Arc<Transaction> {
        &self.0
    }
}

impl Deref for Verified {
    type Target = Transaction;

    fn deref(&self) -> &Transaction {
        &self.0
    }
}
