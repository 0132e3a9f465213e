//! What waits to be written to one WebSocket.

use soketto::base::OpCode;
use tokio::sync::{mpsc, watch};

use super::charge::Reply;

/// Past this, a connection's new calls are refused, and those under way wait.
pub(super) const MAX_UNSENT_BYTES: usize = 16 << 20;
/// What the node says unasked waits until no more than this is unsent.
pub(super) const LOW_WATER_BYTES: usize = 64 << 10;
/// Counted for each frame, so that empty ones are bounded too.
const FRAME_BYTES: usize = 128;

#[derive(Clone, Default)]
pub(super) struct Unsent(watch::Sender<usize>);

impl Unsent {
    pub fn bytes(&self) -> usize {
        *self.0.borrow()
    }

    pub async fn fall_to(&self, most: usize) {
        // It fails only without a sender, and this is one.
        let _ = self.0.subscribe().wait_for(|&bytes| bytes <= most).await;
    }

    pub fn remove(&self, frame: &Frame) {
        self.0.send_modify(|bytes| *bytes -= frame.size());
    }
}

pub(super) enum Frame {
    Text(Reply),
    Control(OpCode, Vec<u8>),
}

impl Frame {
    pub fn parts(&self) -> (OpCode, &[u8]) {
        match self {
            Self::Text(reply) => (OpCode::Text, reply.as_ref()),
            Self::Control(opcode, payload) => (*opcode, payload),
        }
    }

    fn size(&self) -> usize {
        FRAME_BYTES + self.parts().1.len()
    }
}

/// The queue has no limit of its own: a reply is within the budget, and whoever adds anything else
/// first waits for the low water mark.
#[derive(Clone)]
pub(super) struct Outbox {
    queue: mpsc::UnboundedSender<Frame>,
    unsent: Unsent,
}

impl Outbox {
    pub fn new(unsent: Unsent) -> (Self, mpsc::UnboundedReceiver<Frame>) {
        let (queue, frames) = mpsc::unbounded_channel();
        (Self { queue, unsent }, frames)
    }

    pub fn push(&self, frame: Frame) {
        self.unsent.0.send_modify(|bytes| *bytes += frame.size());
        // It fails only once the connection is closing.
        let _ = self.queue.send(frame);
    }
}
