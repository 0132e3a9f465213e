//! What waits for one peer's link, and the rule that keeps it short: nothing waits there twice.
//!
//! The node and the simulator both send through this queue.

use std::{collections::VecDeque, mem::Discriminant};

use crate::{
    chain::{BlockHash, Height},
    consensus::{Subject, majority::Note},
};

/// Per peer and lane. Beyond this, messages are dropped.
const QUEUE_BYTES: usize = 12 << 20;

/// A link carries three lanes, so that neither transactions nor blocks delay a vote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Consensus,
    Transactions,
    /// Whatever the peer has asked for. It goes ahead of transactions.
    Sync,
}

impl Lane {
    pub const ALL: [Self; 3] = [Self::Consensus, Self::Transactions, Self::Sync];

    pub fn name(self) -> &'static str {
        ["consensus", "transactions", "sync"][self as usize]
    }
}

/// Of two messages with one topic, the later makes the earlier useless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    Status,
    Holdings,
    Proposal,
    Vote(Subject),
    Acknowledgement,
    Decision(Height),
    Note(Discriminant<Note>),
    Overdue,
    OverdueRequest,
    OverdueAnswer,
    Challenge,
    Answer,
    BlockRequest,
    PartsRequest,
    Block,
    Page(Height),
    Parts(BlockHash),
}

/// How a message travels.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Postage {
    pub lane: Lane,
    pub topic: Option<Topic>,
    /// The proposed block that it carries all or some of.
    pub block: Option<BlockHash>,
    pub bytes: usize,
}

impl Postage {
    pub fn for_transactions(bytes: usize) -> Self {
        Self {
            lane: Lane::Transactions,
            topic: None,
            block: None,
            bytes,
        }
    }
}

pub(crate) struct SendQueue<T> {
    lanes: [VecDeque<(Postage, T)>; 3],
    bytes: [usize; 3],
}

impl<T> Default for SendQueue<T> {
    fn default() -> Self {
        Self {
            lanes: Default::default(),
            bytes: [0; 3],
        }
    }
}

impl<T> SendQueue<T> {
    /// Returns whether there was room. A message puts out a waiting one with its topic.
    pub fn push(&mut self, postage: Postage, message: T) -> bool {
        let (lane, bytes) = (
            &mut self.lanes[postage.lane as usize],
            &mut self.bytes[postage.lane as usize],
        );
        let earlier = postage
            .topic
            .and_then(|topic| lane.iter().position(|(p, _)| p.topic == Some(topic)));
        let total = *bytes + postage.bytes - earlier.map_or(0, |index| lane[index].0.bytes);
        if total > QUEUE_BYTES {
            return false;
        }
        *bytes = total;
        // At the back, since a status vouches for all that was sent before it.
        earlier.map(|index| lane.remove(index));
        lane.push_back((postage, message));
        true
    }

    pub fn pop(&mut self, lane: Lane) -> Option<(Postage, T)> {
        let (postage, message) = self.lanes[lane as usize].pop_front()?;
        self.bytes[lane as usize] -= postage.bytes;
        Some((postage, message))
    }

    /// Drops what still waits of a proposal that has failed.
    pub fn withdraw(&mut self, block: BlockHash) {
        for (lane, bytes) in self.lanes.iter_mut().zip(&mut self.bytes) {
            lane.retain(|(postage, _)| postage.block != Some(block));
            *bytes = lane.iter().map(|(postage, _)| postage.bytes).sum();
        }
    }

    pub fn bytes(&self, lane: Lane) -> usize {
        self.bytes[lane as usize]
    }
}

#[cfg(test)]
mod tests {
    use std::iter::from_fn;

    use super::*;
    use crate::{
        crypto::Hash,
        replica::{Dialect, Message},
    };

    fn postage(topic: Option<Topic>, block: Option<u8>, bytes: usize) -> Postage {
        Postage {
            lane: Lane::Sync,
            topic,
            block: block.map(|byte| BlockHash(Hash([byte; 32]))),
            bytes,
        }
    }

    fn drain(queue: &mut SendQueue<&'static str>) -> Vec<&'static str> {
        from_fn(|| queue.pop(Lane::Sync))
            .map(|(_, message)| message)
            .collect()
    }

    #[test]
    fn a_message_puts_out_a_waiting_one_with_its_topic_and_overtakes_nothing() {
        let mut queue = SendQueue::default();
        queue.push(postage(Some(Topic::Status), None, 10), "old status");
        queue.push(postage(None, None, 1), "one");
        queue.push(postage(None, None, 1), "two");
        queue.push(postage(Some(Topic::Status), None, 20), "new status");
        assert_eq!(queue.bytes(Lane::Sync), 22);
        assert_eq!(drain(&mut queue), ["one", "two", "new status"]);
        assert_eq!(queue.bytes(Lane::Sync), 0);
    }

    /// Each copy that left a crowded line would bring a whole answer.
    #[test]
    fn of_repeated_requests_only_the_last_of_each_kind_waits() {
        let (height, block) = (Height(1), BlockHash(Hash::default()));
        let parts = Message::FetchParts {
            height,
            block,
            positions: vec![0],
        };
        let whole = Message::Fetch {
            height,
            block: Some(block),
        };
        let range = Message::FetchRange {
            first: height,
            count: 2,
            bytes: 1 << 20,
        };
        let mut queue = SendQueue::default();
        for request in [&parts, &whole, &range, &parts, &range] {
            queue.push(request.postage(Dialect::Second, 1), request);
        }
        let left = from_fn(|| queue.pop(Lane::Consensus)).map(|(_, request)| request);
        assert_eq!(Vec::from_iter(left), [&parts, &range]);
    }

    #[test]
    fn a_withdrawn_block_leaves_a_full_queue_and_makes_room() {
        let mut queue = SendQueue::default();
        assert!(queue.push(postage(None, Some(1), QUEUE_BYTES - 1), "failed"));
        assert!(queue.push(postage(None, Some(2), 1), "other"));
        assert!(!queue.push(postage(None, None, 1), "too much"));
        queue.withdraw(BlockHash(Hash([1; 32])));
        assert!(queue.push(postage(None, None, 1), "next"));
        assert_eq!(drain(&mut queue), ["other", "next"]);
    }
}
