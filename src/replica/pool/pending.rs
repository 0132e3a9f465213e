//! The transactions that wait for a block: a queue and a share for each origin.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
    iter,
};

use foldhash::HashMap;

use super::share::{Flow, Share, work};
use crate::{
    crypto::{Hash, PublicKey},
    ledger::{Address, Reason, Sender, Transaction, Verified},
    replica::BatchNumber,
};

pub(crate) const DEFAULT_POOL_BYTES: usize = 32 << 20;
/// Charged on top of a transaction's bytes, for its bookkeeping.
const OVERHEAD_BYTES: usize = 256;
/// How many transactions may compete for one nonce.
const MAX_RIVALS: usize = 8;
/// How many of one member's votes, from one origin, wait ahead of everything else.
const MAX_PRIVILEGED: usize = 4;
/// Where origins tie, a transaction of more work than this comes after the smaller ones.
const LARGE_WORK: u64 = 16 << 10;
/// How many of an origin's turns are skipped in search of a light sender's: as many as a default
/// block would have taken.
const MAX_SKIPPED: usize = 2_048;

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

pub(in crate::replica) struct Pooled {
    pub transaction: Verified,
    pub origin: Origin,
    pub batch: Option<Batch>,
    pub arrived_ms: u64,
    pub flow: Flow,
}

impl Pooled {
    pub(super) fn charge(&self) -> usize {
        charge(self.transaction.as_bytes().len())
    }
}

/// What becomes of a transaction whose turn has come.
pub(in crate::replica) enum Choice {
    Take,
    /// An origin's batches arrive in order, so its later ones are passed over too.
    NotReady,
    /// It waits for a later block, and its origin's next turn comes.
    Skip,
    /// Its origin gets nothing more, and the others go on.
    NoRoom,
}

pub(in crate::replica) struct Pending {
    pub capacity: usize,
    queue: BTreeMap<Place, Pooled>,
    pub next_place: Place,
    by_hash: HashMap<Hash, Place>,
    by_nonce: HashMap<Sender, Vec<Place>>,
    by_origin: BTreeMap<Origin, Share>,
    governance: BTreeSet<Place>,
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
            governance: BTreeSet::new(),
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
        places.filter_map(|(place, _)| self.at(*place))
    }

    pub(super) fn share(&self, origin: &Origin) -> Option<&Share> {
        self.by_origin.get(origin)
    }

    /// The senders that are heavy at some origin, once for each such origin.
    pub(super) fn heavy(&self) -> impl Iterator<Item = Flow> {
        let heavy = self.by_origin.values().flat_map(Share::heavy);
        heavy.map(|(flow, _)| flow)
    }

    /// As [`Self::heavy`], for the lines of which many accounts are sending.
    pub(super) fn crowded_lines(&self) -> impl Iterator<Item = Address> {
        self.by_origin.values().flat_map(Share::crowded_lines)
    }

    /// Members' votes and nodes' notices, oldest first.
    pub fn governance(&self) -> impl Iterator<Item = (Place, &Pooled)> {
        let places = self.governance.iter();
        places.filter_map(|place| Some((*place, self.at(*place)?)))
    }

    /// Each origin's transactions in its senders' turns, and always from the origin that has had
    /// least work so far, so that none waits for another's backlog.
    pub fn in_turn(
        &self,
        mut choose: impl FnMut(&Pooled) -> Choice,
    ) -> impl Iterator<Item = (Place, &Pooled)> {
        let (mut cursors, mut next) = (Vec::new(), BinaryHeap::new());
        for share in self.by_origin.values() {
            let first = share.turns.first().map_or(0, |turn| turn.place);
            let is_large = self
                .at(first)
                .is_some_and(|pooled| work(pooled.transaction.load()) > LARGE_WORK);
            next.push(Reverse((0, (is_large, first), cursors.len())));
            cursors.push((share.turns.iter(), Place::MAX, 0));
        }
        iter::from_fn(move || {
            loop {
                let Reverse((done, rank, index)) = next.pop()?;
                let (turns, first_unready, skipped) = &mut cursors[index];
                for turn in turns {
                    if turn.is_batched && turn.place > *first_unready {
                        continue;
                    }
                    let pooled = self.at(turn.place)?;
                    match choose(pooled) {
                        Choice::Take => {
                            let done = done + work(pooled.transaction.load());
                            next.push(Reverse((done, rank, index)));
                            return Some((turn.place, pooled));
                        }
                        Choice::NotReady => *first_unready = turn.place,
                        Choice::Skip if *skipped < MAX_SKIPPED => *skipped += 1,
                        Choice::Skip | Choice::NoRoom => break,
                    }
                }
            }
        })
    }

    /// What an origin with this share may still add. With nothing here, it has room for any one.
    fn room(&self, origin: &Origin, share: usize) -> usize {
        let own = self
            .share(origin)
            .map_or(usize::MAX, |used| share.saturating_sub(used.bytes));
        own.min(self.capacity.saturating_sub(self.bytes))
    }

    /// Takes a new transaction, or refuses it. It never drops one to make room.
    pub fn insert(&mut self, pooled: Pooled, share: usize) -> Result<(), Reason> {
        let (body, bytes) = (pooled.transaction.body(), pooled.charge());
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
        used.insert(place, &pooled);
        if pooled.flow.is_governance && used.held(&pooled.flow).transactions <= MAX_PRIVILEGED {
            self.governance.insert(place);
        }
        self.earliest_expiry_ms = self.earliest_expiry_ms.min(body.expires_at_ms);
        self.by_hash.insert(pooled.transaction.hash(), place);
        body.senders
            .iter()
            .for_each(|sender| self.by_nonce.entry(*sender).or_default().push(place));
        self.queue.insert(place, pooled);
        Ok(())
    }

    pub fn remove(&mut self, place: Place) {
        let Some(pooled) = self.queue.remove(&place) else {
            return;
        };
        self.bytes -= pooled.charge();
        if let Some(used) = self.by_origin.get_mut(&pooled.origin) {
            used.remove(place, &pooled);
            if used.places.is_empty() {
                self.by_origin.remove(&pooled.origin);
            }
        }
        self.governance.remove(&place);
        let transaction = pooled.transaction;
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

    /// Removes whatever needed this nonce: the transaction that spent it, and its rivals. Returns when
    /// the first of them arrived.
    pub fn spend(&mut self, sender: &Sender) -> Option<u64> {
        let places = self.by_nonce.remove(sender)?;
        let arrived_ms = self.at(*places.first()?).map(|pooled| pooled.arrived_ms);
        for place in places {
            self.remove(place);
        }
        arrived_ms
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
