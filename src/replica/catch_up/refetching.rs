//! Fetches a block again that this node has committed and can no longer read.

use super::requests::{Asked, Requests};
use crate::{
    chain::Height,
    consensus::Timer,
    crypto::PublicKey,
    replica::{Context, Outbox},
};

/// Damage seldom reaches further, and the rest of a page would cross the link for nothing.
pub(super) const REFETCHED_BLOCKS: u16 = 16;

#[derive(Default)]
pub(super) struct Refetcher {
    /// The height that the shell last asked for, and whether a page of it is still owed.
    height: Height,
    is_wanted: bool,
    /// Peers take turns, so that one which lacks the block or lies cannot keep it away.
    last_asked: Option<PublicKey>,
    next_try_ms: u64,
}

impl Refetcher {
    pub fn want(&mut self, height: Height) {
        if height != self.height {
            self.next_try_ms = 0;
        }
        (self.height, self.is_wanted) = (height, true);
    }

    /// Returns whether a page that begins at this height is the one that is wanted.
    pub fn on_page(&mut self, first: Height) -> bool {
        let is_wanted = self.is_wanted && first == self.height;
        self.is_wanted &= !is_wanted;
        is_wanted
    }

    pub fn ask(&mut self, context: &Context, requests: &mut Requests, outbox: &mut Outbox) {
        // A peer answers one request at a time, and new blocks come before old ones.
        let is_busy = || requests.awaited(context).next().is_some();
        if !self.is_wanted || context.now.steady_ms < self.next_try_ms || is_busy() {
            return;
        }
        let linked = context.peers.linked();
        let holders = linked.filter(|(_, peer)| peer.height >= self.height);
        let mut holders: Vec<PublicKey> = holders.map(|(key, _)| *key).collect();
        holders.sort_by_key(|key| (self.last_asked.is_some_and(|last| *key <= last), *key));
        for peer in holders {
            if requests.ask(context, vec![peer], Asked::Again(self.height), outbox) {
                self.last_asked = Some(peer);
                self.next_try_ms = context.now.steady_ms + context.duration_ms(Timer::Answer);
                return;
            }
        }
    }
}
