//! Checks each signature once, however many ways it arrives.

use std::sync::{
    Mutex, MutexGuard, PoisonError,
    atomic::{AtomicU64, Ordering},
};

use curve25519_dalek::EdwardsPoint;

use super::{
    Hash, PublicKey, SignatureCheck, keys::key_point, recent::Recent, zip215::check_batch,
};

/// Per generation. It outlasts a full pool, so that a block finds its transactions already checked.
const CACHED_SIGNATURES: usize = 200_000;
const CACHED_KEYS: usize = 24_000;

/// Gives a verdict on each claim, by calling the second argument on parts of the first.
/// The shell's version does so on worker threads.
pub(crate) type BatchRunner =
    fn(&[SignatureCheck], &(dyn Fn(&[SignatureCheck]) -> Vec<bool> + Sync)) -> Vec<bool>;

/// The signature cache that RPC, gossip, blocks and votes share.
pub(crate) struct Verifier {
    /// Digests of the whole claim: key, message and signature.
    valid: Mutex<Recent<Hash, ()>>,
    keys: Mutex<Recent<PublicKey, EdwardsPoint>>,
    /// Batches take turns, or one signature could be in two at once. Whoever is next holds `queue`,
    /// so a block waits for one batch of the pool's and not for a stream of them.
    turn: Mutex<()>,
    queue: Mutex<()>,
    run_batch: BatchRunner,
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
        Self::new(|claims, check| check(claims))
    }
}

impl Verifier {
    pub fn new(run_batch: BatchRunner) -> Self {
        Self {
            valid: Mutex::new(Recent::new(CACHED_SIGNATURES)),
            keys: Mutex::new(Recent::new(CACHED_KEYS)),
            turn: Mutex::default(),
            queue: Mutex::default(),
            run_batch,
            batch_checks: AtomicU64::default(),
        }
    }

    /// Checks one claim without waiting for a turn: votes must not queue behind the pool.
    pub fn check(&self, claim: SignatureCheck) -> bool {
        let id = cache_key(&claim);
        if lock(&self.valid).get(&id).is_some() {
            return true;
        }
        let valid = self.compute(&[claim]) == [true];
        if valid {
            lock(&self.valid).insert(id, ());
        }
        valid
    }

    /// The verdict on each claim.
    pub fn check_all(&self, claims: &[SignatureCheck]) -> Vec<bool> {
        let ids: Vec<Hash> = claims.iter().map(cache_key).collect();
        let mut verdicts = vec![true; claims.len()];
        let mut unknown: Vec<usize> = (0..claims.len()).collect();
        let drop_known = |unknown: &mut Vec<usize>| {
            let valid = lock(&self.valid);
            unknown.retain(|&index| valid.get(&ids[index]).is_none());
        };
        drop_known(&mut unknown);
        if unknown.is_empty() {
            return verdicts;
        }
        let queue = lock(&self.queue);
        let _turn = lock(&self.turn);
        drop(queue);
        drop_known(&mut unknown);

        let batch: Vec<SignatureCheck> = unknown.iter().map(|&index| claims[index]).collect();
        self.batch_checks
            .fetch_add(batch.len() as u64, Ordering::Relaxed);
        let results = (self.run_batch)(&batch, &|part| self.compute(part));
        let mut valid = lock(&self.valid);
        for (position, index) in unknown.into_iter().enumerate() {
            verdicts[index] = results.get(position) == Some(&true);
            if verdicts[index] {
                valid.insert(ids[index], ());
            }
        }
        verdicts
    }

    /// How many signatures [`Self::check_all`] has done curve work for.
    pub fn batch_checks(&self) -> u64 {
        self.batch_checks.load(Ordering::Relaxed)
    }

    fn compute(&self, claims: &[SignatureCheck]) -> Vec<bool> {
        let point = |key: &PublicKey| {
            let cached = lock(&self.keys).get(key).copied();
            cached.or_else(|| key_point(key).inspect(|&new| lock(&self.keys).insert(*key, new)))
        };
        let with_points: Vec<_> = claims.iter().map(|&c| (c, point(c.key))).collect();
        check_batch(&with_points)
    }
}
