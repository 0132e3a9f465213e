//! The methods that look into the past: transactions, movements, and the proofs of both.

use std::sync::Arc;

use super::{
    Answer, Backend, Caller, Fault, Json,
    opened::{READ_BYTES, with_content},
    queries::add_queued,
};
use crate::{
    api::{
        AnchorReply, Entry, EpochsReply, InclusionsReply, MAX_INCLUSIONS, MAX_PAGE, MovementReply,
        MovementsReply, ReceiptReply, Standing,
        requests::{GetAnchor, GetEpochs, GetInclusions, GetMovements, GetReceipt, GetTransaction},
    },
    chain::{Anchor, Head, Height, Inclusion, Link, Receipt},
    crypto::{Hash, merkle},
    ledger::Sender,
    storage::{Located, Position},
};

const DEFAULT_PAGE: usize = 100;
/// A page ends early once it holds this much of transactions.
const PAGE_REPLY_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
enum Wanted {
    Hash(Hash),
    Nonce(Sender),
}

impl Backend {
    pub(super) fn locate(&self, head: &Head, hash: &Hash) -> Answer<Option<Located>> {
        Ok(self
            .node
            .chain
            .locate(hash)?
            .filter(|located| located.position.height <= head.height()))
    }

    pub(super) fn spender(&self, head: &Head, sender: &Sender) -> Answer<Option<Position>> {
        Ok(if head.state.is_spent(sender)? {
            self.node.chain.spender(sender)?
        } else {
            None
        })
    }

    async fn find(self: &Arc<Self>, wanted: Wanted, caller: &Caller) -> Answer<Option<Json>> {
        let position = self.read(|head| match wanted {
            Wanted::Hash(hash) => Ok(self.locate(head, &hash)?.map(|located| located.position)),
            Wanted::Nonce(sender) => self.spender(head, &sender),
        })?;
        let Some(position) = position else {
            return Ok(None);
        };
        let read = move |backend: &Self, head: &Head| {
            let mut entry = backend.entry_at(position)?;
            if let Some(body) = entry.transaction.clone().filter(|_| entry.is_waiting()) {
                add_queued(&mut entry, &body, head)?;
            }
            Ok(entry)
        };
        self.read_reply(caller, read).await.map(Some)
    }

    /// Proves a transaction against the header at `anchor`, and says how large its block is.
    fn inclusion(
        &self,
        head: &Head,
        hash: Hash,
        anchor: Height,
    ) -> Answer<(Inclusion, usize, usize)> {
        let located = self
            .locate(head, &hash)?
            .filter(|located| located.position.height <= anchor);
        let absent = || {
            Fault::not_found(format!(
                "transaction {hash} is in no block up to height {anchor}"
            ))
        };
        let Position { height, index } = located.ok_or_else(absent)?.position;
        let opened = self.open(height)?;
        let (transaction, outcome) = opened.transaction(index.into())?;
        let subtree = |last, level| self.node.chain.subtree(last, level);
        let inclusion = Inclusion {
            hash,
            transaction: transaction.body().clone(),
            outcome: outcome.clone(),
            index: index.into(),
            path: opened.results()?.path(index.into()),
            header: opened.stored.block.header.clone(),
            history: if height < anchor {
                merkle::path_with(height.0, anchor.0, subtree)?
            } else {
                Vec::new()
            },
        };
        Ok((
            inclusion,
            opened.stored.block.size(),
            transaction.as_bytes().len(),
        ))
    }

    fn anchor(&self, head: &Head, height: Height, checkpoint: Option<Height>) -> Answer<Anchor> {
        let block = self.certified(head, height)?;
        let mut links = self.epoch_ends(0..block.header.epoch)?;
        if let Some(checkpoint) =
            checkpoint.filter(|checkpoint| ![Height(0), height].contains(checkpoint))
        {
            let block = self.certified(head, checkpoint)?;
            if checkpoint > height {
                return Err(Fault::invalid("checkpoint_height is above height"));
            }
            if let Err(place) =
                links.binary_search_by_key(&checkpoint, |link| link.block.header.height)
            {
                links.insert(
                    place,
                    Link {
                        next_validators: self.validators(block.header.epoch)?,
                        block,
                    },
                );
            }
        }
        Ok(Anchor { links, block })
    }

    fn epoch_ends(&self, epochs: impl Iterator<Item = u64>) -> Answer<Vec<Link>> {
        epochs
            .map(|epoch| Ok(self.node.chain.epoch_end(epoch)?))
            .collect()
    }
}

pub(super) async fn transaction(
    backend: &Arc<Backend>,
    request: GetTransaction,
    caller: &Caller,
) -> Answer<Json> {
    let wanted = match (request.hash, request.sender, request.nonce) {
        (Some(hash), None, None) => Wanted::Hash(hash),
        (None, Some(address), Some(nonce)) => Wanted::Nonce(Sender { address, nonce }),
        _ => return Err(Fault::invalid("give either hash, or sender and nonce")),
    };
    if let Some(entry) = backend.find(wanted, caller).await? {
        return Ok(entry);
    }
    let pending = backend.ask(move |replica| match wanted {
        Wanted::Hash(hash) => replica.pending(&hash).cloned(),
        Wanted::Nonce(sender) => replica.pending_with(&sender).cloned(),
    });
    if let Some(pending) = pending.await? {
        let entry = Entry::new(Some(pending.hash()), Standing::Pending);
        return backend.json(&with_content(entry, &pending));
    }
    // It may have left the pool for a block between the two looks.
    match backend.find(wanted, caller).await? {
        Some(entry) => Ok(entry),
        None => backend.json(&Entry::new(request.hash, Standing::Unknown)),
    }
}

pub(super) async fn movements(
    backend: &Arc<Backend>,
    request: GetMovements,
    caller: &Caller,
) -> Answer<Json> {
    let GetMovements {
        address,
        after_seq,
        limit,
        min_height,
    } = request;
    let limit = limit.unwrap_or(DEFAULT_PAGE);
    if !(1..=MAX_PAGE).contains(&limit) {
        return Err(Fault::invalid(format!(
            "limit must be 1 to {MAX_PAGE}, not {limit}"
        )));
    }
    backend.wait_for_height(min_height).await?;
    let read = move |backend: &Backend, head: &Head| {
        let total = head
            .state
            .account(&address)?
            .map_or(0, |account| account.movements);
        let count = total.saturating_sub(after_seq).min(limit as u64);
        let mut positions = backend
            .node
            .chain
            .movements(&address, after_seq, count as usize)?;
        positions.dedup();
        let (mut movements, mut bytes) = (Vec::new(), 0);
        for in_block in positions.chunk_by(|a, b| a.height == b.height) {
            let opened = backend.open(in_block[0].height)?;
            let block = &opened.stored.block;
            for position in in_block {
                let (transaction, outcome) = opened.transaction(position.index.into())?;
                for leg in transaction.body().legs(outcome) {
                    let movement = leg.movement;
                    let is_asked_for =
                        after_seq < movement.seq && movement.seq - after_seq <= count;
                    if movement.account != address || !is_asked_for {
                        continue;
                    }
                    movements.push(MovementReply {
                        seq: movement.seq,
                        height: position.height,
                        time_ms: block.header.time_ms,
                        hash: transaction.hash(),
                        asset: movement.asset,
                        delta: movement.delta,
                        balance_after: movement.balance_after,
                        reference: leg.reference.into(),
                        settles: leg.settles,
                        kind: Some(leg.kind.into()),
                        counterparty: leg.counterparty,
                    });
                }
            }
            bytes += block.size();
            if bytes >= READ_BYTES {
                break;
            }
        }
        Ok(MovementsReply {
            height: head.height(),
            total,
            movements,
        })
    };
    backend.read_reply(caller, read).await
}

/// The latest header vouches for the transaction, whatever has become of the keys that signed its
/// block.
pub(super) async fn receipt(
    backend: &Arc<Backend>,
    request: GetReceipt,
    caller: &Caller,
) -> Answer<Json> {
    let read = move |backend: &Backend, head: &Head| {
        let (inclusion, ..) = backend.inclusion(head, request.hash, head.height())?;
        let anchor = backend.anchor(head, head.height(), request.checkpoint_height)?;
        Ok(ReceiptReply {
            receipt: Receipt::new(head.chain_id, inclusion, anchor),
        })
    };
    backend.read_reply(caller, read).await
}

pub(super) async fn inclusions(
    backend: &Arc<Backend>,
    request: GetInclusions,
    caller: &Caller,
) -> Answer<Json> {
    if request.hashes.len() > MAX_INCLUSIONS {
        return Err(Fault::invalid(format!(
            "at most {MAX_INCLUSIONS} hashes are allowed"
        )));
    }
    backend.wait_for_height(Some(request.anchor_height)).await?;
    let read = move |backend: &Backend, head: &Head| {
        let (mut inclusions, mut read_bytes, mut reply_bytes) = (Vec::<Inclusion>::new(), 0, 0);
        for hash in &request.hashes {
            let (inclusion, block_bytes, bytes) =
                backend.inclusion(head, *hash, request.anchor_height)?;
            if inclusions
                .last()
                .is_none_or(|last| last.header.height != inclusion.header.height)
            {
                read_bytes += block_bytes;
            }
            reply_bytes += bytes;
            inclusions.push(inclusion);
            if read_bytes >= READ_BYTES || reply_bytes >= PAGE_REPLY_BYTES {
                break;
            }
        }
        Ok(InclusionsReply { inclusions })
    };
    backend.read_reply(caller, read).await
}

pub(super) async fn anchor(
    backend: &Arc<Backend>,
    request: GetAnchor,
    caller: &Caller,
) -> Answer<Json> {
    let read = move |backend: &Backend, head: &Head| {
        let anchor = backend.anchor(head, request.height, request.checkpoint_height)?;
        Ok(AnchorReply { anchor })
    };
    backend.read_reply(caller, read).await
}

pub(super) async fn epochs(
    backend: &Arc<Backend>,
    request: GetEpochs,
    caller: &Caller,
) -> Answer<Json> {
    let read = move |backend: &Backend, head: &Head| {
        let epochs = (request.from_epoch..head.validators.epoch).take(MAX_PAGE);
        let links = backend.epoch_ends(epochs)?;
        Ok(EpochsReply { links })
    };
    backend.read_reply(caller, read).await
}
