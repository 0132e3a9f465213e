//! Serves the blocks, and the parts of blocks, that peers lack.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
};

use crate::{
    chain::{BlockHash, CertifiedBlock, Height},
    crypto::PublicKey,
    replica::{Context, Fatal, Message, Outbox, StoredBlocks},
};

/// A page ends with the block that reaches either limit.
pub(crate) const PAGE_BYTES: usize = 1 << 20;
pub(crate) const PAGE_BLOCKS: usize = 128;
/// What each validator is served, and all other peers together, so that none can exhaust this node.
const SERVED_BYTES_PER_MS: usize = 32 << 10;

pub(in crate::replica) enum Wanted {
    Page {
        count: usize,
        bytes: usize,
    },
    /// With a page in its place if its height has ended.
    Block(BlockHash),
    Parts(BlockHash, Vec<u16>),
}

struct Request {
    peer: PublicKey,
    height: Height,
    wanted: Wanted,
}

#[derive(Default)]
pub(in crate::replica) struct Server {
    /// Oldest first. Each peer has at most one for parts, and one other.
    requests: VecDeque<Request>,
    served_until_ms: BTreeMap<Option<PublicKey>, u64>,
    /// The block of which each peer was last served parts on its present link, and when.
    served_parts: BTreeMap<PublicKey, (BlockHash, u64)>,
}

impl Server {
    pub fn on_link(&mut self, peer: &PublicKey) {
        self.served_parts.remove(peer);
    }

    fn is_answered(&self, context: &Context, request: &Request) -> bool {
        match (&request.wanted, self.served_parts.get(&request.peer)) {
            (Wanted::Parts(block, _), Some((served, sent_ms))) => {
                block == served && context.may_be_on_its_way(&request.peer, *sent_ms)
            }
            _ => false,
        }
    }

    pub fn on_request(&mut self, peer: PublicKey, height: Height, wanted: Wanted) {
        let request = Request {
            peer,
            height,
            wanted,
        };
        let kind = |request: &Request| (request.peer, matches!(request.wanted, Wanted::Parts(..)));
        match self
            .requests
            .iter_mut()
            .find(|held| kind(held) == kind(&request))
        {
            Some(held) => *held = request,
            None => self.requests.push_back(request),
        }
    }

    /// Answers the requests that are within their budgets, and leaves the rest for later.
    pub fn serve(
        &mut self,
        context: &Context,
        disk: &impl StoredBlocks,
        outbox: &mut Outbox,
    ) -> Result<(), Fatal> {
        let now_ms = context.now.steady_ms;
        self.served_until_ms
            .retain(|_, until_ms| *until_ms > now_ms);
        for request in mem::take(&mut self.requests) {
            if self.is_answered(context, &request) {
                continue;
            }
            let budget = context.is_validator(&request.peer).then_some(request.peer);
            let busy_until = self.served_until_ms.get(&budget).copied();
            if let Some(later_ms) = busy_until {
                self.requests.push_back(request);
                outbox.wake_at(later_ms);
                continue;
            }
            let (bytes_read, answer) = answer(context, &request, disk)?;
            self.served_until_ms.insert(
                budget,
                now_ms + 1 + (bytes_read / SERVED_BYTES_PER_MS) as u64,
            );
            if let Some(Message::Parts { block, .. }) = &answer {
                self.served_parts.insert(request.peer, (*block, now_ms));
            }
            if let Some(answer) = answer {
                outbox.send_direct(context, request.peer, answer);
            }
        }
        Ok(())
    }
}

/// How many bytes it has read, and what to send.
fn answer(
    context: &Context,
    request: &Request,
    disk: &impl StoredBlocks,
) -> Result<(usize, Option<Message>), Fatal> {
    match &request.wanted {
        Wanted::Page { count, bytes } => page(disk, request.height, *count, *bytes),
        Wanted::Block(hash) => match context.consensus.block(hash) {
            Some(block) => Ok((block.size(), Some(Message::Block(block.clone())))),
            None => page(disk, request.height, 1, PAGE_BYTES),
        },
        Wanted::Parts(hash, positions) => {
            let block = match context.consensus.block(hash) {
                Some(block) => Some(block.clone()),
                None => disk.block(request.height)?.map(|certified| certified.block),
            };
            let Some(block) = block else {
                return Ok((0, None));
            };
            // In ascending order, so that none is asked for twice.
            let is_sound = block.hash() == *hash && positions.is_sorted_by(|a, b| a < b);
            let part = |position: &u16| block.transactions.get(usize::from(*position)).cloned();
            let parts = || Message::Parts {
                block: *hash,
                transactions: positions.iter().map_while(part).collect(),
            };
            Ok((block.size(), is_sound.then(parts)))
        }
    }
}

fn page(
    disk: &impl StoredBlocks,
    first: Height,
    count: usize,
    most_bytes: usize,
) -> Result<(usize, Option<Message>), Fatal> {
    let blocks = disk.page(first, count.min(PAGE_BLOCKS), most_bytes.min(PAGE_BYTES))?;
    let bytes = blocks.iter().map(CertifiedBlock::size).sum();
    Ok((bytes, Some(Message::Page(blocks))))
}
