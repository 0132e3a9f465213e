//! The transactions that wait for a block: a queue and a share for each origin.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    iter,
};

use foldhash::HashMap;

use crate::{
    crypto::{Hash, PublicKey},
    ledger::{Reason, Sender, Transaction, Verified},
    replica::BatchNumber,
};

pub(crate) const DEFAULT_POOL_BYTES: usize = 32 << 20;
/// Charged on top of a transaction's bytes, for its bookkeeping.
const OVERHEAD_BYTES: usize = 256;
/// How many transactions may compete for one nonce.
const MAX_RIVALS: usize = 8;

/// The node that first took a transaction. All peers that are not validators are `None`, together.
pub(super) type Origin = Option<PublicKey>;

/// Rises with the order of arrival.
pub(super) type Place = u64;

/// The batch in which a transaction was sent to every validator.
#[derive(Clone, Copy)]
pub(in crate::replica) struct Batch {
    pub spreader: PublicKey,
    pub number: BatchNumber,
}

/// What one origin has in the pool.
#[derive(Default)]
struct Share {
    places: BTreeSet<Place>,
    bytes: usize,
}

pub(in crate::replica) struct Pooled {
    pub transaction: Verified,
    pub origin: Origin,
    pub batch: Option<Batch>,
    pub arrived_ms: u64,
}

pub(in crate::replica) struct Pending {
    pub capacity: usize,
    queue: BTreeMap<Place, Pooled>,
    pub next_place: Place,
    by_hash: HashMap<Hash, Place>,
    by_nonce: HashMap<Sender, Vec<Place>>,
    by_origin: BTreeMap<Origin, Share>,
    pub bytes: usize,
    /// No transaction here expires earlier.
    pub earliest_expiry_ms: u64,
}

pub(crate) fn charge(transaction_bytes: usize) -> usize {
    transaction_bytes + OVERHEAD_BYTES
}

impl Pending {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            queue: BTreeMap::new(),
            next_place: 0,
            by_hash: HashMap::default(),
            by_nonce: HashMap::default(),
            by_origin: BTreeMap::new(),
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

    pub fn pooled(&self, hash: &Hash) -> Option<&Pooled> {
        self.at(*self.by_hash.get(hash)?)
    }

    pub fn get(&self, hash: &Hash) -> Option<&Verified> {
        self.pooled(hash).map(|pooled| &pooled.transaction)
    }

    pub fn spending(&self, sender: &Sender) -> Option<&Verified> {
        self.at(*self.by_nonce.get(sender)?.first()?)
            .map(|pooled| &pooled.transaction)
    }

    pub fn at(&self, place: Place) -> Option<&Pooled> {
        self.queue.get(&place)
    }

    /// Oldest first, each with its place.
    pub fn iter(&self) -> impl Iterator<Item = (Place, &Pooled)> {
        self.queue.iter().map(|(place, pooled)| (*place, pooled))
    }

    /// One origin's transactions from a place on, oldest first.
    pub fn of_origin(&self, origin: Origin, first: Place) -> impl Iterator<Item = &Pooled> {
        let places = self
            .by_origin
            .get(&origin)
            .into_iter()
            .flat_map(move |used| used.places.range(first..));
        places.filter_map(|place| self.at(*place))
    }

    /// The oldest of each origin in turn, so that none waits for another's backlog. An origin drops
    /// out at its first transaction that is not ready.
    pub fn in_turn(
        &self,
        mut is_ready: impl FnMut(&Pooled) -> bool,
    ) -> impl Iterator<Item = &Pooled> {
        let mut shares: Vec<&Share> = self.by_origin.values().collect();
        shares.sort_by_key(|used| used.places.first());
        let mut queues: VecDeque<_> = shares.into_iter().map(|used| used.places.iter()).collect();
        iter::from_fn(move || {
            loop {
                let mut queue = queues.pop_front()?;
                if let Some(pooled) = queue
                    .next()
                    .and_then(|place| self.at(*place))
                    .filter(|p| is_ready(p))
                {
                    queues.push_back(queue);
                    return Some(pooled);
                }
            }
        })
    }

    /// What an origin with this share may still add. With nothing here, it has room for any one.
    pub fn room(&self, origin: &Origin, share: usize) -> usize {
        let own = self
            .by_origin
            .get(origin)
            .map_or(usize::MAX, |used| share.saturating_sub(used.bytes));
        own.min(self.capacity.saturating_sub(self.bytes))
    }

    /// Takes a new transaction, or refuses it. It never drops one to make room.
    pub fn insert(&mut self, pooled: Pooled, share: usize) -> Result<(), Reason> {
        let (body, bytes) = (
            pooled.transaction.body(),
            charge(pooled.transaction.as_bytes().len()),
        );
        let is_crowded = |sender| {
            self.by_nonce
                .get(sender)
                .is_some_and(|rivals| rivals.len() >= MAX_RIVALS)
        };
        if bytes > self.room(&pooled.origin, share) || body.senders.iter().any(is_crowded) {
            return Err(Reason::PoolFull);
        }
        let place = self.next_place;
        self.next_place += 1;
        self.bytes += bytes;
        let used = self.by_origin.entry(pooled.origin).or_default();
        used.places.insert(place);
        used.bytes += bytes;
        self.earliest_expiry_ms = self.earliest_expiry_ms.min(body.expires_at_ms);
        self.by_hash.insert(pooled.transaction.hash(), place);
        body.senders
            .iter()
            .for_each(|sender| self.by_nonce.entry(*sender).or_default().push(place));
        self.queue.insert(place, pooled);
        Ok(())
    }

    pub fn remove(&mut self, place: Place) {
        let Some(Pooled {
            transaction,
            origin,
            ..
        }) = self.queue.remove(&place)
        else {
            return;
        };
        let bytes = charge(transaction.as_bytes().len());
        self.bytes -= bytes;
        if let Some(used) = self.by_origin.get_mut(&origin) {
            used.places.remove(&place);
            used.bytes -= bytes;
            if used.places.is_empty() {
                self.by_origin.remove(&origin);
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

    /// Removes those that may not stay.
    pub fn retain<E>(
        &mut self,
        mut stays: impl FnMut(&Transaction) -> Result<bool, E>,
    ) -> Result<(), E> {
        let (mut leaving, mut earliest_expiry_ms) = (Vec::new(), u64::MAX);
        for (place, Pooled { transaction, .. }) in self.iter() {
            if stays(transaction)? {
                earliest_expiry_ms = earliest_expiry_ms.min(transaction.body().expires_at_ms);
            } else {
                leaving.push(place);
            }
        }
        leaving.into_iter().for_each(|place| self.remove(place));
        self.earliest_expiry_ms = earliest_expiry_ms;
        Ok(())
    }
}
