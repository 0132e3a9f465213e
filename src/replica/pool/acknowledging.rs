//! Tells the senders of batches, and the primary, which batches this node has taken.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use super::{WHOLE_BYTES, pending::Batch};
use crate::{
    crypto::PublicKey,
    replica::{BatchNumber, Context, Dialect, Message, Outbox, admitted, messages::MAX_HOLDINGS},
};

/// Once this much has come, it is acknowledged at once and not with the next status.
const ACKNOWLEDGED_BYTES: usize = WHOLE_BYTES / 2;

#[derive(Default)]
pub(super) struct Acknowledger {
    /// The last batch that this node has taken from each peer.
    taken: BTreeMap<PublicKey, BatchNumber>,
    /// Who is owed an acknowledgement, and for how much in all.
    owed: BTreeSet<PublicKey>,
    owed_bytes: usize,
    /// A batch of which nothing could be taken still fills its sender's window, but is no news for
    /// the primary.
    has_useless_batch: bool,
    /// The primary that knows `taken`, but for what is owed.
    told: Option<PublicKey>,
}

impl Acknowledger {
    pub fn on_batch(&mut self, Batch { spreader, number }: Batch, bytes: usize) {
        self.taken.insert(spreader, number);
        self.owed.insert(spreader);
        self.owed_bytes += bytes;
        self.has_useless_batch |= bytes == 0;
    }

    pub fn taken_from(&self, peer: &PublicKey) -> BatchNumber {
        self.taken.get(peer).copied().unwrap_or_default()
    }

    /// In case the primary has missed what it was told.
    pub fn tell_primary_again(&mut self) {
        self.told = None;
    }

    /// What has committed needs no acknowledgement before the next status.
    pub fn on_pool_empty(&mut self) {
        if self.owed_bytes < ACKNOWLEDGED_BYTES {
            self.owed_bytes = 0;
        }
    }

    /// The senders that should be acknowledged at once.
    pub fn take_owed(&mut self) -> BTreeSet<PublicKey> {
        let has_news = self.owed_bytes >= ACKNOWLEDGED_BYTES;
        if has_news {
            self.owed_bytes = 0;
            self.told = None;
        }
        if mem::take(&mut self.has_useless_batch) || has_news {
            mem::take(&mut self.owed)
        } else {
            BTreeSet::new()
        }
    }

    pub fn tell_primary(&mut self, context: &Context, outbox: &mut Outbox) {
        let primary = context.primary();
        let is_acknowledging =
            |key: &PublicKey| context.peers.dialect(key) == Some(Dialect::Second);
        if self.told == Some(primary) || !context.is_voting() || !is_acknowledging(&primary) {
            return;
        }
        self.told = Some(primary);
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
