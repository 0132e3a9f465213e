//! The transactions that wait for a block: first in, first out, with a share for each origin.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::{
    crypto::{Hash, PublicKey},
    ledger::{Reason, Sender, Verified},
};

pub(crate) const DEFAULT_POOL_BYTES: usize = 32 << 20;
/// Charged on top of a transaction's bytes, for its bookkeeping.
const OVERHEAD_BYTES: usize = 256;
/// How many transactions may compete for one nonce.
const MAX_RIVALS: usize = 8;

/// The node that first took a transaction. All peers that are not validators are `None`, together.
pub(super) type Origin = Option<PublicKey>;

pub(super) struct Pooled {
    pub transaction: Verified,
    pub origin: Origin,
    pub arrived_ms: u64,
}

pub(super) struct Pool {
    pub capacity: usize,
    /// By order of arrival.
    queue: BTreeMap<u64, Pooled>,
    next_place: u64,
    by_hash: HashMap<Hash, u64>,
    by_nonce: HashMap<Sender, Vec<u64>>,
    used: BTreeMap<Origin, usize>,
    pub bytes: usize,
    /// No transaction here expires earlier.
    pub earliest_expiry_ms: u64,
}

pub(crate) fn charge(transaction_bytes: usize) -> usize {
    transaction_bytes + OVERHEAD_BYTES
}

impl Pool {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            queue: BTreeMap::new(),
            next_place: 0,
            by_hash: HashMap::default(),
            by_nonce: HashMap::default(),
            used: BTreeMap::new(),
            bytes: 0,
            earliest_expiry_ms: u64::MAX,
        }
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn contains(&self, hash: &Hash) -> bool {
        self.by_hash.contains_key(hash)
    }

    pub fn get(&self, hash: &Hash) -> Option<&Verified> {
        self.by_hash.get(hash).and_then(|place| self.at(*place))
    }

    pub fn spending(&self, sender: &Sender) -> Option<&Verified> {
        self.at(*self.by_nonce.get(sender)?.first()?)
    }

    pub fn at(&self, place: u64) -> Option<&Verified> {
        self.queue.get(&place).map(|pooled| &pooled.transaction)
    }

    /// Oldest first, each with its place.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &Pooled)> {
        self.queue.iter().map(|(place, pooled)| (*place, pooled))
    }

    /// What an origin with this share may still add. With nothing here, it has room for any one.
    pub fn room(&self, origin: &Origin, share: usize) -> usize {
        let own = self.used.get(origin).map_or(usize::MAX, |used| share.saturating_sub(*used));
        own.min(self.capacity.saturating_sub(self.bytes))
    }

    /// Takes a new transaction, or refuses it. It never drops one to make room.
    pub fn insert(&mut self, pooled: Pooled, share: usize) -> Result<(), Reason> {
        let (body, bytes) = (pooled.transaction.body(), charge(pooled.transaction.as_bytes().len()));
        let is_crowded = |sender| self.by_nonce.get(sender).is_some_and(|rivals| rivals.len() >= MAX_RIVALS);
        if bytes > self.room(&pooled.origin, share) || body.senders.iter().any(is_crowded) {
            return Err(Reason::PoolFull);
        }
        let place = self.next_place;
        self.next_place += 1;
        self.bytes += bytes;
        *self.used.entry(pooled.origin).or_default() += bytes;
        self.earliest_expiry_ms = self.earliest_expiry_ms.min(body.expires_at_ms);
        self.by_hash.insert(pooled.transaction.hash(), place);
        body.senders.iter().for_each(|sender| self.by_nonce.entry(*sender).or_default().push(place));
        self.queue.insert(place, pooled);
        Ok(())
    }

    pub fn remove(&mut self, place: u64) {
        let Some(Pooled { transaction, origin, .. }) = self.queue.remove(&place) else { return };
        let bytes = charge(transaction.as_bytes().len());
        self.bytes -= bytes;
        if let Some(used) = self.used.get_mut(&origin) {
            *used -= bytes;
            if *used == 0 {
                self.used.remove(&origin);
            }
        }
        self.by_hash.remove(&transaction.hash());
        for sender in &transaction.body().senders {
            if let Some(rivals) = self.by_nonce.get_mut(sender) {
                rivals.retain(|rival| *rival != place);
                if rivals.is_empty() {
                    self.by_nonce.remove(sender);
                }
            }
        }
    }

    /// Removes whatever needed this nonce: the transaction that spent it, and its rivals.
    pub fn spend(&mut self, sender: &Sender) {
        for place in self.by_nonce.remove(sender).unwrap_or_default() {
            self.remove(place);
        }
    }
}
