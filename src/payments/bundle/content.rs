//! The JSON of a bundle, and the checks that make its totals say what its signatures allow.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::{
    crypto::{Hash, PublicKey, Signature, SignatureCheck, Verifier},
    ledger::{Address, AssetCode, Body, Nonce, Operation, PaymentId, Units},
    payments::{Batch, Payment, facts::Facts},
};

pub(super) const KIND: &str = "bundle";
const MAX_ROWS: usize = 500_000;
const MAX_SIGNERS: usize = 32;
const SIGNATURES_AT_ONCE: usize = 4_096;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Content {
    pub kind: String,
    pub format: u32,
    pub chain_id: Hash,
    pub batch: String,
    pub from: Address,
    pub rows: Vec<BundleRow>,
    pub signatures: Vec<Signatures>,
    #[serde(default, skip_serializing_if = "Facts::is_empty")]
    pub proofs: Facts,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BundleRow {
    pub row: usize,
    pub attempt: u32,
    pub transaction: Body,
    /// If there is one, it is signed in the transaction's place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cancellation: Option<Body>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Signatures {
    pub key: PublicKey,
    /// Of the bundle's hash, so that no row can be taken out unnoticed.
    pub whole: Signature,
    pub rows: Vec<Signature>,
}

impl BundleRow {
    pub fn signed(&self) -> &Body {
        self.cancellation.as_ref().unwrap_or(&self.transaction)
    }

    /// Returns its reference.
    fn check(&self, batch: &Batch, bundle: &Content) -> Result<String, String> {
        let (from, first) = (bundle.from, &bundle.rows[0]);
        for body in [&self.transaction, self.signed()] {
            body.check().map_err(|error| error.to_string())?;
        }
        let (_, payment) = Payment::of(&self.transaction).ok_or("it is not one payment")?;
        let sender = batch.sender(from, payment.reference(), self.attempt);
        if self.transaction.senders != [sender] {
            return Err("its account or nonce is not that of its batch and reference".into());
        }
        let is_like_first = self.cancellation.is_some() == first.cancellation.is_some()
            && self.signed().expires_at_ms == first.signed().expires_at_ms;
        if !is_like_first {
            return Err("it differs from the first in its purpose or its expiry".into());
        }
        if let Some(body) = &self.cancellation {
            let only_cancels = match body.operations[..] {
                [] => body.senders == [sender],
                [Operation::CancelQueued { by, payment }] => {
                    let own = PaymentId::new(self.transaction.hash(&bundle.chain_id), 0);
                    (by, payment) == (from, own) && body.senders.len() == 1
                }
                _ => false,
            };
            if !only_cancels {
                return Err("its cancellation does something else".into());
            }
        }
        Ok(Nonce::normal_reference(payment.reference()).into())
    }
}

impl Content {
    pub fn row_hashes(&self) -> Vec<Hash> {
        self.rows
            .iter()
            .map(|row| row.signed().hash(&self.chain_id))
            .collect()
    }

    pub fn digest(&self, row_hashes: &[Hash]) -> Hash {
        Hash::tagged(
            "quorate/bundle/1",
            &(self.chain_id, &self.batch, row_hashes),
        )
    }

    /// `None` if a sum overflows.
    pub fn totals(&self) -> Option<BTreeMap<AssetCode, (usize, Units)>> {
        let mut totals = BTreeMap::<_, (usize, Units)>::new();
        for row in &self.rows {
            let (_, payment) = Payment::of(&row.transaction)?;
            let (count, sum) = totals.entry(payment.asset()).or_default();
            (*count, sum.0) = (*count + 1, sum.0.checked_add(payment.units().0)?);
        }
        Some(totals)
    }

    pub fn check_rows(&self) -> Result<(), String> {
        if !(1..=MAX_ROWS).contains(&self.rows.len()) {
            return Err(format!(
                "a bundle has 1 to {MAX_ROWS} rows, and not {}",
                self.rows.len()
            ));
        }
        let batch = self
            .batch
            .parse::<Batch>()
            .map_err(|error| error.to_string())?;
        let (mut references, mut numbers) = (HashSet::new(), HashSet::new());
        for row in &self.rows {
            let reference = row.check(&batch, self);
            let reference = reference.map_err(|cause| {
                format!("row {}: {cause}, so the file has been changed", row.row)
            })?;
            if !references.insert(reference) || !numbers.insert(row.row) {
                return Err(format!(
                    "row {} repeats an earlier one, so the file has been changed",
                    row.row
                ));
            }
        }
        self.totals()
            .map(drop)
            .ok_or_else(|| "a total is more than can exist".into())
    }

    pub fn check_signatures(&self) -> Result<(), String> {
        let is_in_order = self.signatures.is_sorted_by(|a, b| a.key < b.key);
        if self.signatures.len() > MAX_SIGNERS || !is_in_order {
            return Err(format!(
                "it must have at most {MAX_SIGNERS} signers, in the order of their keys"
            ));
        }
        let hashes = self.row_hashes();
        let digest = self.digest(&hashes);
        for Signatures { key, whole, rows } in &self.signatures {
            let claims = hashes
                .iter()
                .zip(rows)
                .map(|(hash, one)| SignatureCheck::new(key, hash, one));
            let claims = Vec::from_iter(claims);
            let holds = SignatureCheck::new(key, &digest, whole).holds()
                && rows.len() == hashes.len()
                && claims
                    .chunks(SIGNATURES_AT_ONCE)
                    .all(|some| Verifier::default().all_hold(some));
            if !holds {
                return Err(format!(
                    "{key} signed something else, so the file has changed since; build it again"
                ));
            }
        }
        Ok(())
    }

    pub fn add_signatures(&mut self, more: &[Signatures]) -> Result<(), String> {
        for signatures in more {
            match self
                .signatures
                .binary_search_by_key(&signatures.key, |known| known.key)
            {
                Ok(_) => {}
                Err(_) if self.signatures.len() == MAX_SIGNERS => {
                    return Err(format!("it has {MAX_SIGNERS} signers already"));
                }
                Err(place) => self.signatures.insert(place, signatures.clone()),
            }
        }
        Ok(())
    }
}
