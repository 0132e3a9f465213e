//! Tells the senders of batches, and the primary, which batches this node has taken.

use std::collections::BTreeMap;

use super::{
    WHOLE_BYTES,
    pending::Batch,
    spreading::{BATCH_BYTES, WINDOW_BYTES},
};
use crate::{
    crypto::PublicKey,
    replica::{BatchNumber, Context, Dialect, Message, Outbox, admitted, messages::MAX_HOLDINGS},
};

/// Once this much has come from all peers, the primary hears of it at once. Less fits a proposal
/// whole.
const NEWS_BYTES: usize = WHOLE_BYTES / 2;
/// Once this much has come from one peer, it is acknowledged at once and not at the next heartbeat.
const URGENT_BYTES: usize = WINDOW_BYTES / 2;

#[derive(Default)]
pub(super) struct Acknowledger {
    /// The last batch that this node has taken from each peer.
    taken: BTreeMap<PublicKey, BatchNumber>,
    /// What has come from each since it was last acknowledged.
    owed_bytes: BTreeMap<PublicKey, usize>,
    /// The primary that knows `taken`, but for so many bytes.
    told: Option<PublicKey>,
    untold_bytes: usize,
}

impl Acknowledger {
    pub fn on_batch(&mut self, Batch { spreader, number }: Batch, bytes: usize) {
        self.taken.insert(spreader, number);
        // A batch of which nothing could be taken still fills its sender's window.
        *self.owed_bytes.entry(spreader).or_default() += match bytes {
            0 => BATCH_BYTES,
            _ => bytes,
        };
        self.untold_bytes += bytes;
        if self.untold_bytes >= NEWS_BYTES {
            self.told = None;
        }
    }

    pub fn taken_from(&self, peer: &PublicKey) -> BatchNumber {
        self.taken.get(peer).copied().unwrap_or_default()
    }

    /// For a status that is about to leave.
    pub fn acknowledge(&mut self, peer: &PublicKey) -> BatchNumber {
        self.owed_bytes.remove(peer);
        self.taken_from(peer)
    }

    /// Whether the next heartbeat must bring this peer a status.
    pub fn owes(&self, peer: &PublicKey) -> bool {
        let owed_bytes = self.owed_bytes.get(peer);
        owed_bytes.is_some_and(|bytes| *bytes >= BATCH_BYTES)
    }

    /// The peers that cannot wait for a heartbeat.
    pub fn urgently_owed(&self) -> Vec<PublicKey> {
        let owed = self.owed_bytes.iter();
        let urgent = owed.filter(|(_, bytes)| **bytes >= URGENT_BYTES);
        urgent.map(|(peer, _)| *peer).collect()
    }

    pub fn tell_primary_again(&mut self) {
        self.told = None;
    }

    /// What has committed is no news.
    pub fn on_pool_empty(&mut self) {
        self.untold_bytes = 0;
    }

    /// That acknowledges the primary's own batches too.
    pub fn tell_primary(&mut self, context: &Context, outbox: &mut Outbox) {
        let primary = context.primary();
        let is_acknowledging =
            |key: &PublicKey| context.peers.dialect(key) == Some(Dialect::Second);
        if self.told == Some(primary) || !context.is_voting() || !is_acknowledging(&primary) {
            return;
        }
        (self.told, self.untold_bytes) = (Some(primary), 0);
        self.owed_bytes.remove(&primary);
        let spreaders = admitted(&context.head)
            .into_iter()
            .map(|node| node.key)
            .filter(is_acknowledging);
        let taken = spreaders
            .map(|key| (key, self.taken_from(&key)))
            .take(MAX_HOLDINGS)
            .collect();
        outbox.send_direct(context, primary, Message::Holdings(taken));
    }
}
