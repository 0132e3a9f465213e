//! Tells the senders of batches, and the primary, which batches this node has taken.

use std::collections::BTreeMap;

use super::{WHOLE_BYTES, pending::Batch};
use crate::{
    crypto::PublicKey,
    replica::{BatchNumber, Context, Dialect, Message, Outbox, admitted, messages::MAX_HOLDINGS},
};

/// Once this much has come, it is acknowledged at once and not with the next status. Less fits a
/// proposal whole.
const NEWS_BYTES: usize = WHOLE_BYTES / 2;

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
    /// All that was sent fills its sender's window, but only what has passed is news.
    pub fn on_batch(&mut self, batch: Batch, sent_bytes: usize, passed_bytes: usize) {
        self.taken.insert(batch.spreader, batch.number);
        *self.owed_bytes.entry(batch.spreader).or_default() += sent_bytes;
        self.untold_bytes += passed_bytes;
        if self.untold_bytes >= NEWS_BYTES {
            self.told = None;
        }
    }

    fn taken_from(&self, peer: &PublicKey) -> BatchNumber {
        self.taken.get(peer).copied().unwrap_or_default()
    }

    /// For a status that is about to leave.
    pub fn acknowledge(&mut self, peer: &PublicKey) -> BatchNumber {
        self.owed_bytes.remove(peer);
        self.taken_from(peer)
    }

    /// The peers that should be acknowledged at once.
    pub fn owed(&self) -> Vec<PublicKey> {
        let owed = self.owed_bytes.iter();
        let due = owed.filter(|(_, bytes)| **bytes >= NEWS_BYTES);
        due.map(|(peer, _)| *peer).collect()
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
