//! Fetches the blocks that this node lacks, and serves those that others lack.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    sync::Arc,
};

use super::{Disk, Fatal, Halt, Message, Replica};
use crate::{
    chain::{Block, BlockHash, CertifiedBlock, Height, Phase, head::Invalid},
    consensus::Refusal,
    crypto::PublicKey,
    ledger::PROTOCOL_VERSION,
};

/// A page ends with the block that reaches either limit.
const PAGE_BYTES: usize = 1 << 20;
pub(super) const PAGE_BLOCKS: usize = 128;
/// What each validator is served, and all other peers together, so that none can exhaust this node.
const SERVED_BYTES_PER_MS: usize = 32 << 10;

#[derive(Default)]
pub(super) struct CatchUp {
    /// Peers that owe an answer, and peers not to be asked before some time.
    asked: BTreeSet<PublicKey>,
    resting: BTreeMap<PublicKey, u64>,
    last_asked: Option<PublicKey>,
    /// When to ask the next peer without waiting for the last.
    next_ask_ms: u64,
    /// Since when a peer has claimed more than this node holds.
    behind_since_ms: Option<u64>,
    /// One for each peer, oldest first.
    requests: VecDeque<(PublicKey, Height, Option<BlockHash>)>,
    served_until_ms: BTreeMap<Option<PublicKey>, u64>,
}

impl CatchUp {
    pub fn on_progress(&mut self) {
        (self.behind_since_ms, self.next_ask_ms) = (None, 0);
    }

    pub fn forget(&mut self, peer: &PublicKey) {
        self.asked.remove(peer);
        self.resting.remove(peer);
    }

    pub fn on_request(&mut self, from: PublicKey, height: Height, block: Option<BlockHash>) {
        match self.requests.iter_mut().find(|request| request.0 == from) {
            Some(request) => *request = (from, height, block),
            None => self.requests.push_back((from, height, block)),
        }
    }
}

impl Replica {
    fn needs_upgrade(&self) -> bool {
        self.head.state.governance.protocol_version > PROTOCOL_VERSION
    }

    /// Asks one peer, in turn, for what is missing. One that does not answer delays no other for long.
    pub(super) fn fetch(&mut self) {
        let (now_ms, patience_ms) = (self.now.steady_ms, self.timeout_ms() / 4);
        let mut choices: BTreeMap<PublicKey, Option<BlockHash>> = BTreeMap::new();
        let ahead = self.peers.linked().filter(|(_, peer)| peer.height > self.head.height());
        for (key, peer) in ahead {
            let due_ms = *self.catch_up.behind_since_ms.get_or_insert(now_ms) + patience_ms;
            // A voter that is only just behind is probably about to commit by itself.
            if self.is_voting() && peer.height.0 - self.head.height().0 <= 2 && now_ms < due_ms {
                self.wake.at(due_ms);
            } else {
                choices.insert(*key, None);
            }
        }
        for (hash, holders) in self.pbft.iter().flat_map(|pbft| pbft.missing()).rev() {
            choices.extend(holders.into_iter().map(|holder| (holder, Some(hash))));
        }
        let catch_up = &mut self.catch_up;
        catch_up.resting.retain(|_, until_ms| *until_ms > now_ms);
        choices.retain(|key, _| self.peers.is_linked(key) && !catch_up.resting.contains_key(key));
        let next = choices.iter().find(|(key, _)| Some(**key) > catch_up.last_asked);
        let Some((&peer, &block)) = next.or(choices.first_key_value()) else { return };
        if now_ms < catch_up.next_ask_ms {
            return self.wake.at(catch_up.next_ask_ms);
        }
        (catch_up.last_asked, catch_up.next_ask_ms) = (Some(peer), now_ms + patience_ms);
        self.wake.at(now_ms + patience_ms);
        catch_up.asked.insert(peer);
        catch_up.resting.insert(peer, now_ms + 8 * patience_ms);
        if !self.needs_upgrade() {
            self.send_direct(peer, Message::Fetch { height: self.next_height(), block });
        }
    }

    /// Takes a peer's answer. One that helped may be asked again at once; one that lied is passed over.
    fn answered(
        &mut self,
        from: PublicKey,
        take: impl FnOnce(&mut Self) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        if !self.catch_up.asked.remove(&from) {
            return Err(Refusal::Stale.into());
        }
        let result = take(self);
        let rest_ms = match result {
            Ok(()) => 0,
            Err(Halt::Refused(Refusal::Stale)) => self.timeout_ms() / 4,
            Err(_) => self.timeout_ms() * 5,
        };
        self.catch_up.resting.insert(from, self.now.steady_ms + rest_ms);
        if self.catch_up.last_asked == Some(from) {
            self.catch_up.next_ask_ms = 0;
        }
        result
    }

    pub(super) fn on_page(&mut self, from: PublicKey, blocks: Vec<CertifiedBlock>) -> Result<(), Halt> {
        self.answered(from, |replica| {
            let before = replica.head.height();
            for CertifiedBlock { block, certificate } in blocks {
                if block.header.height != replica.next_height() || replica.needs_upgrade() {
                    continue;
                }
                let (head, subject) = (&replica.head, (Phase::Commit, block.header.height, block.hash()));
                certificate
                    .check(&head.chain_id, &head.validators, &replica.verifier, subject)
                    .map_err(Refusal::from)?;
                if !block.is_whole() {
                    return Err(Refusal::from(Invalid::Body).into());
                }
                replica.commit(&block, certificate)?;
            }
            if replica.head.height() > before { Ok(()) } else { Err(Refusal::Stale.into()) }
        })
    }

    pub(super) fn on_block(&mut self, from: PublicKey, block: Arc<Block>) -> Result<(), Halt> {
        self.answered(from, |replica| {
            let (hash, height) = (block.hash(), block.header.height);
            if !replica.pbft.iter().flat_map(|pbft| pbft.missing()).any(|(missing, _)| missing == hash) {
                return Err(Refusal::Stale.into());
            }
            match replica.validate(&block)? {
                Ok(()) => replica.pbft.iter_mut().for_each(|pbft| pbft.on_fetched(block.clone())),
                // A quorum voted for this header, so any fault but a swapped body is this node's.
                Err(cause) if block.is_whole() => return Err(Fatal::Diverged { height, cause }.into()),
                Err(_) => return Err(Refusal::from(Invalid::Body).into()),
            }
            Ok(())
        })
    }

    /// Answers the requests that are within their budgets, and leaves the rest for later.
    pub(super) fn serve(&mut self, disk: &impl Disk) -> Result<(), Fatal> {
        let now_ms = self.now.steady_ms;
        self.catch_up.served_until_ms.retain(|_, until_ms| *until_ms > now_ms);
        for request @ (peer, height, hash) in mem::take(&mut self.catch_up.requests) {
            let budget = self.head.validators.contains(&peer).then_some(peer);
            // Blocks of this very step are not on the disk yet.
            let unstored = self.effects.commits.first().is_some_and(|c| c.executed.head.height() <= height);
            let busy_until = self.catch_up.served_until_ms.get(&budget).copied();
            if let Some(later_ms) = busy_until.or(unstored.then_some(now_ms)) {
                self.catch_up.requests.push_back(request);
                self.wake.at(later_ms);
                continue;
            }
            let held = hash.and_then(|hash| self.pbft.as_ref()?.block(&hash).cloned());
            let (bytes, answer) = match held {
                Some(block) => (block.size(), Message::Block(block)),
                None => page(disk, height)?,
            };
            self.catch_up.served_until_ms.insert(budget, now_ms + 1 + (bytes / SERVED_BYTES_PER_MS) as u64);
            self.send_direct(peer, answer);
        }
        Ok(())
    }
}

fn page(disk: &impl Disk, mut height: Height) -> Result<(usize, Message), Fatal> {
    let (mut blocks, mut bytes) = (Vec::new(), 0);
    while bytes < PAGE_BYTES
        && blocks.len() < PAGE_BLOCKS
        && let Some(certified) = disk.block(height)?
    {
        bytes += certified.block.size() + 96 * certified.certificate.signatures.len();
        blocks.push(certified);
        height = height.next();
    }
    Ok((bytes, Message::Page(blocks)))
}
