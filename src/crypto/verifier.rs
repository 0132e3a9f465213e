//! Checks each signature once, however many ways it arrives.

use std::sync::{
    Mutex, MutexGuard, PoisonError,
    atomic::{AtomicU64, Ordering},
};

use curve25519_dalek::EdwardsPoint;

use super::{
    Hash, PublicKey, SignatureCheck,
    keys::key_point,
    recent::Recent,
    zip215::{Claim, check_batch, check_whole_batch},
};
use crate::workers::Workers;

/// Per generation. It outlasts a full pool, so that a block finds its transactions already checked.
const CACHED_SIGNATURES: usize = 200_000;
const CACHED_KEYS: usize = 24_000;
/// A smaller part of a batch loses more than another thread gains.
const LEAST_PART: usize = 512;

type Check = fn(&[Claim]) -> Vec<bool>;

/// The signature cache that RPC, gossip, blocks and votes share. No lock is held during curve work,
/// so a block never waits for a client's batch.
pub(crate) struct Verifier {
    /// Digests of the whole claim: key, message and signature.
    valid: Mutex<Recent<Hash, ()>>,
    keys: Mutex<Recent<PublicKey, EdwardsPoint>>,
    workers: Workers,
    batch_checks: AtomicU64,
}

/// A cache is still correct after a panic elsewhere.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn cache_key(claim: &SignatureCheck) -> Hash {
    Hash::of(&[&claim.key.0, claim.signature.as_bytes(), claim.message])
}

impl Default for Verifier {
    fn default() -> Self {
        Self::new(Workers::default())
    }
}

impl Verifier {
    pub fn new(workers: Workers) -> Self {
        Self {
            valid: Mutex::new(Recent::new(CACHED_SIGNATURES)),
            keys: Mutex::new(Recent::new(CACHED_KEYS)),
            workers,
            batch_checks: AtomicU64::default(),
        }
    }

    /// Checks one claim, on the caller's thread.
    pub fn check(&self, claim: SignatureCheck) -> bool {
        let id = cache_key(&claim);
        if lock(&self.valid).get(&id).is_some() {
            return true;
        }
        let valid = self.compute(&[claim], check_batch) == [true];
        if valid {
            lock(&self.valid).insert(id, ());
        }
        valid
    }

    /// The verdict on each claim.
    pub fn check_all(&self, claims: &[SignatureCheck]) -> Vec<bool> {
        self.check_unknown(claims, check_batch)
    }

    /// Whether every claim holds. A bad one makes this no slower.
    pub fn all_hold(&self, claims: &[SignatureCheck]) -> bool {
        !self
            .check_unknown(claims, check_whole_batch)
            .contains(&false)
    }

    fn check_unknown(&self, claims: &[SignatureCheck], check: Check) -> Vec<bool> {
        let ids: Vec<Hash> = claims.iter().map(cache_key).collect();
        let mut verdicts = vec![true; claims.len()];
        let mut unknown: Vec<usize> = (0..claims.len()).collect();
        {
            let valid = lock(&self.valid);
            unknown.retain(|&index| valid.get(&ids[index]).is_none());
        }
        if unknown.is_empty() {
            return verdicts;
        }
        let batch: Vec<SignatureCheck> = unknown.iter().map(|&index| claims[index]).collect();
        self.batch_checks
            .fetch_add(batch.len() as u64, Ordering::Relaxed);
        let results = self
            .workers
            .map_parts(&batch, LEAST_PART, &|part| self.compute(part, check));
        let mut valid = lock(&self.valid);
        for (position, index) in unknown.into_iter().enumerate() {
            verdicts[index] = results.get(position) == Some(&true);
            if verdicts[index] {
                valid.insert(ids[index], ());
            }
        }
        verdicts
    }

    /// How many threads share a large batch.
    pub fn threads(&self) -> usize {
        self.workers.threads
    }

    /// How many signatures it has done curve work for, in batches.
    pub fn batch_checks(&self) -> u64 {
        self.batch_checks.load(Ordering::Relaxed)
    }

    fn compute(&self, claims: &[SignatureCheck], check: Check) -> Vec<bool> {
        // In one pass, so that the lookups' cache misses overlap.
        let mut with_points: Vec<Claim> = {
            let keys = lock(&self.keys);
            let cached = |claim: &SignatureCheck| keys.get(claim.key).copied();
            claims.iter().map(|claim| (*claim, cached(claim))).collect()
        };
        for (claim, point) in with_points.iter_mut().filter(|(_, point)| point.is_none()) {
            let cached = lock(&self.keys).get(claim.key).copied();
            let remember = |new: &EdwardsPoint| lock(&self.keys).insert(*claim.key, *new);
            *point = cached.or_else(|| key_point(claim.key).inspect(remember));
        }
        check(&with_points)
    }
}
