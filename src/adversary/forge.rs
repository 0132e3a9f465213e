//! What a coalition can fake with its own keys: votes, claims, blocks and certificates.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use serde::Serialize;

use crate::{
    chain::{Block, BlockHash, Certificate, Head, Height, Phase, Signed, View, Vote},
    consensus::{
        self, Outline, Proposal, majority,
        pbft::{Justification, PrePrepare, Prepared, SignedClaim, ViewChange},
    },
    crypto::{Hash, PublicKey, SecretKey},
    ledger::{Transaction, Verified},
    replica::{Message, Replica},
};

pub(crate) struct Forger {
    pub key: Arc<SecretKey>,
    accomplices: Vec<Arc<SecretKey>>,
    seed: u64,
}

impl Forger {
    pub fn new(key: Arc<SecretKey>, accomplices: Vec<Arc<SecretKey>>, seed: u64) -> Self {
        Self {
            key,
            accomplices,
            seed,
        }
    }

    /// A number below `count` that is fixed by the seed and the occasion, so that a repeat of a
    /// message gets the same lie.
    pub fn pick(&self, count: usize, occasion: impl Serialize) -> usize {
        let hash = Hash::tagged("quorate/adversary", &(self.seed, occasion));
        (u64::from_le_bytes(hash.0.as_chunks().0[0]) % count.max(1) as u64) as usize
    }

    fn coalition(&self) -> impl Iterator<Item = &Arc<SecretKey>> + Clone {
        [&self.key].into_iter().chain(&self.accomplices)
    }

    /// The validators outside the coalition, starting from one that the seed and the view pick.
    pub fn honest(&self, head: &Head, view: View) -> Vec<PublicKey> {
        let is_honest = |key: &PublicKey| self.coalition().all(|ours| ours.public() != *key);
        let mut honest: Vec<_> = head.validators.keys().filter(is_honest).collect();
        let first = self.pick(honest.len(), view);
        honest.rotate_left(first);
        honest
    }

    pub fn vote(
        &self,
        head: &Head,
        phase: Phase,
        (height, view): (Height, View),
        block: BlockHash,
    ) -> Vote {
        Vote::sign(&self.key, &head.chain_id, phase, height, view, block)
    }

    pub fn proposal(
        &self,
        head: &Head,
        slot: (Height, View),
        justification: Option<Justification>,
        block: Arc<Block>,
    ) -> Message {
        let vote = self.vote(head, Phase::Prepare, slot, block.hash());
        Message::Consensus(consensus::Message::PrePrepare(
            PrePrepare {
                vote,
                justification,
            },
            block,
        ))
    }

    pub fn view_change(
        &self,
        head: &Head,
        (height, view): (Height, View),
        prepared: Option<Prepared>,
    ) -> ViewChange {
        let claim = prepared.as_ref().map(Prepared::claim);
        ViewChange {
            signed: SignedClaim::sign(&self.key, &head.chain_id, height, view, claim),
            prepared,
        }
    }

    /// A certificate that no quorum signed, in one of four ways.
    pub fn certificate(
        &self,
        head: &Head,
        phase: Phase,
        (height, view): (Height, View),
        block: BlockHash,
        way: usize,
    ) -> Certificate {
        let sign = |key: &SecretKey| {
            let Vote { key, signature, .. } =
                Vote::sign(key, &head.chain_id, phase, height, view, block);
            Signed { key, signature }
        };
        let quorum = head.quorum();
        let mut signatures: Vec<Signed> =
            self.coalition().take(quorum).map(|key| sign(key)).collect();
        let (own, lacking) = (signatures[0], quorum - signatures.len());
        match way % 4 {
            0 => signatures.resize(quorum, own),
            1 => {
                let names = self.honest(head, view).into_iter().take(lacking);
                signatures.extend(names.map(|key| Signed { key, ..own }));
            }
            2 => {
                signatures.extend((0..lacking).map(|n| sign(&SecretKey::from_seed([n as u8; 32]))))
            }
            // Too few.
            _ => {}
        }
        signatures.sort_by_key(|signed| signed.key);
        Certificate { view, signatures }
    }

    /// A valid block by this validator at the same height as `block`, if that is the next.
    pub fn rival(&self, replica: &Replica, block: &Block) -> Option<Arc<Block>> {
        let head = replica.head();
        let name = head
            .validators
            .name_of(&self.key.public())
            .filter(|_| block.header.parent == head.hash)?;
        let mut draft = head.draft(name.clone(), block.header.time_ms.saturating_add(1));
        let decode = |bytes: &Bytes| Transaction::from_bytes(&head.chain_id, bytes.clone()).ok();
        let last = block.transactions.last().and_then(decode).map(Arc::new);
        for transaction in Verified::all(replica.verifier(), Vec::from_iter(last))
            .iter()
            .flatten()
        {
            draft.push(transaction).ok()?.ok()?;
        }
        Some(draft.seal().ok()?.block)
    }
}

/// The hash of a block that does not exist.
pub(crate) fn phantom(beside: BlockHash) -> BlockHash {
    BlockHash(Hash::tagged("quorate/phantom", &beside))
}

/// Turns an outline of the replica's into its whole proposal, and returns the transactions that it
/// named.
pub(crate) fn make_whole(message: &mut Message, replica: &Replica) -> BTreeSet<Bytes> {
    let Message::Outline(outline) = message else {
        return BTreeSet::new();
    };
    let Some(block) = replica.open_block(&outline.proposal.block()) else {
        return BTreeSet::new();
    };
    let named = outline
        .parts
        .iter()
        .zip(&block.transactions)
        .filter(|(part, _)| part.whole().is_none());
    let named = named.map(|(_, bytes)| bytes.clone()).collect();
    *message = outline.proposal.clone().with(block.clone()).into();
    named
}

/// The reverse of [`make_whole`], for a proposal that may have been changed since.
pub(crate) fn make_outline(message: &mut Message, named: &BTreeSet<Bytes>) {
    let (proposal, block): (Proposal, _) = match &*message {
        Message::Consensus(consensus::Message::PrePrepare(proposal, block)) => {
            (proposal.clone().into(), block)
        }
        Message::Majority(majority::Message::Proposal(proposal, block)) => {
            (proposal.clone(), block)
        }
        _ => return,
    };
    if !named.is_empty() {
        *message = Message::Outline(Outline::new(proposal, block, |_, bytes| {
            named.contains(bytes)
        }));
    }
}
