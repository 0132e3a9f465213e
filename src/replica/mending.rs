//! Executes a damaged chain again from its genesis, for a sound copy of all that a node stores.
//!
//! A peer serves a block and its certificate, but not its outcomes or what is derived from them.
//! Those need the state before that block, so one bad block costs a replay. It runs beside the
//! replica, which goes on voting, and it asks the replica for each block that the disk has lost.

use std::collections::VecDeque;

use super::{
    Committed, Fatal, StoredBlocks,
    catch_up::{PAGE_BLOCKS, PAGE_BYTES},
};
use crate::{
    chain::{CertifiedBlock, Head, Height},
    crypto::Verifier,
};

pub(crate) struct Mender {
    /// The last block of the copy.
    head: Head,
    /// The last page from a peer, unchecked.
    fetched: VecDeque<CertifiedBlock>,
    is_lacking: bool,
}

impl Mender {
    pub fn new(mut head: Head) -> Self {
        head.state = head.state.on_one_thread();
        Self {
            head,
            fetched: VecDeque::new(),
            is_lacking: false,
        }
    }

    /// Whether the last advance stopped at a block that is neither on the disk nor fetched. It must
    /// be asked for with [`Input::Refetch`](super::Input::Refetch).
    pub fn is_lacking(&self) -> bool {
        self.is_lacking
    }

    /// Takes a [`Report::Refetched`](super::Report::Refetched).
    pub fn on_fetched(&mut self, blocks: Vec<CertifiedBlock>) {
        self.fetched = blocks.into();
    }

    /// The copy holds the state up to this height.
    pub fn on_written_back(&mut self, height: Height) {
        self.head.state.tree = self.head.state.tree.evict(height.0);
    }

    /// The copy's next blocks, up to a page and no higher than `last`.
    pub fn advance(
        &mut self,
        stored: &impl StoredBlocks,
        verifier: &Verifier,
        last: Height,
    ) -> Result<Vec<Committed>, Fatal> {
        let (mut commits, mut bytes) = (Vec::new(), 0);
        self.is_lacking = false;
        while self.head.height() < last && commits.len() < PAGE_BLOCKS && bytes < PAGE_BYTES {
            let height = self.head.height().next();
            let own = self.follow(stored.block(height)?, verifier)?;
            let next = match own {
                Some(committed) => Some(committed),
                None => {
                    let fetched = self.take_fetched(height);
                    self.follow(fetched, verifier)?
                }
            };
            let Some(committed) = next else {
                self.fetched.clear();
                self.is_lacking = true;
                break;
            };
            bytes += committed.executed.block.size();
            self.head = committed.executed.head.clone();
            commits.push(committed);
        }
        Ok(commits)
    }

    fn take_fetched(&mut self, height: Height) -> Option<CertifiedBlock> {
        std::iter::from_fn(|| self.fetched.pop_front())
            .find(|certified| certified.block.header.height == height)
    }

    /// `None` unless this is the next block. Its transactions' signatures are not checked again:
    /// the copy is used only if it ends in this node's own head, and so is what it checked before.
    fn follow(
        &self,
        candidate: Option<CertifiedBlock>,
        verifier: &Verifier,
    ) -> Result<Option<Committed>, Fatal> {
        let (head, Some(CertifiedBlock { block, certificate })) = (&self.head, candidate) else {
            return Ok(None);
        };
        let verdict = head.check_certificate(block.hash(), &certificate, verifier);
        if verdict.is_err() {
            return Ok(None);
        }
        Ok(head.replay(&block)?.ok().map(|executed| Committed {
            executed,
            certificate,
        }))
    }
}
