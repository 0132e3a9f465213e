//! Transactions: their bytes, their hash, their limits and their signatures.

use std::{ops::Deref, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Address, Load, MAX_TRANSACTION_BYTES, Nonce, Operation, account::MAX_KEYS, limits::check_count,
};
use crate::{
    crypto::{Hash, PublicKey, SecretKey, Signature, SignatureCheck, Verifier},
    encoding::{decode, encode, encode_into},
};

pub(crate) const MAX_LIFETIME_MS: u64 = 30 * 24 * 3_600_000;
const MAX_SENDERS: usize = 16;
const MAX_OPERATIONS: usize = 1_024;
pub(crate) const MAX_MEMO_BYTES: usize = 256;
const VERSION: u8 = 1;

/// An account that authorises a transaction, and the nonce that it spends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sender {
    pub address: Address,
    pub nonce: Nonce,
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
        check_count("senders", self.senders.len(), 1, MAX_SENDERS)?;
        check_count("bytes of memo", self.memo.len(), 0, MAX_MEMO_BYTES)?;
        check_count("operations", self.weight() as usize, 0, MAX_OPERATIONS)?;
        for (index, sender) in self.senders.iter().enumerate() {
            let earlier = &self.senders[..index];
            if earlier.iter().any(|other| other.address == sender.address) {
                return Err(format!("the sender {} is repeated", sender.address));
            }
        }
        for (index, operation) in self.operations.iter().enumerate() {
            self.check_operation(index, operation)
                .map_err(|cause| format!("operation {index}: {cause}"))?;
        }
        Ok(())
    }

    fn check_operation(&self, index: usize, operation: &Operation) -> Result<(), String> {
        let actor = operation.actor();
        if !self.senders.iter().any(|sender| sender.address == actor) {
            return Err(format!("it acts for {actor}, which is not a sender"));
        }
        let is_its_payment =
            |before: &Operation| before.parties().is_some() && before.actor() == actor;
        if matches!(operation, Operation::Attach { .. })
            && !self.operations[..index].last().is_some_and(is_its_payment)
        {
            return Err("a sealed text must follow a payment of the same sender".into());
        }
        operation.check()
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
        check_count("bytes", bytes.len(), 0, MAX_TRANSACTION_BYTES).map_err(Malformed)?;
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
        check_count("bytes", bytes.len(), 0, MAX_TRANSACTION_BYTES).map_err(Malformed)?;
        check_count("signatures", signatures.len(), 1, MAX_KEYS).map_err(Malformed)?;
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

    fn claims(&self) -> impl Iterator<Item = SignatureCheck<'_>> {
        (self.signatures.iter())
            .map(|(key, signature)| SignatureCheck::new(key, &self.hash, signature))
    }
}

/// A transaction whose signatures have been checked. Only checking them makes one.
#[derive(Clone, Debug)]
pub(crate) struct Verified(Arc<Transaction>);

impl Verified {
    /// Checks the signatures in one batch. `None` stands for a badly signed transaction.
    pub fn all(verifier: &Verifier, transactions: Vec<Arc<Transaction>>) -> Vec<Option<Self>> {
        let claims: Vec<SignatureCheck> = transactions.iter().flat_map(|t| t.claims()).collect();
        let mut verdicts = verifier.check_all(&claims).into_iter();
        let judge = |transaction: Arc<Transaction>| {
            let count = transaction.signatures.len();
            let valid = verdicts.by_ref().take(count).filter(|&valid| valid).count();
            (valid == count).then_some(Self(transaction))
        };
        transactions.into_iter().map(judge).collect()
    }

    /// As [`Self::all`], with no search for those that are badly signed.
    pub fn all_or_none(
        verifier: &Verifier,
        transactions: Vec<Arc<Transaction>>,
    ) -> Option<Vec<Self>> {
        let claims: Vec<SignatureCheck> = transactions.iter().flat_map(|t| t.claims()).collect();
        let all_hold = verifier.all_hold(&claims);
        all_hold.then(|| transactions.into_iter().map(Self).collect())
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
