//! The sending half of a link: what waits for each lane, and the writing of it.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::{AsyncWrite, AsyncWriteExt};
use tokio::{sync::Notify, time::timeout};

use super::{Ended, flow::Flow, wire::PREFIX};
use crate::{
    chain::BlockHash,
    replica::{Dialect, Gauge, Lane, Postage, SendQueue},
};

/// Release 0.1.0 closes a link whose consensus lane falls silent.
const KEEP_ALIVE: Duration = Duration::from_secs(1);

pub(super) struct Outbox {
    pub dialect: Dialect,
    queue: RefCell<SendQueue<Bytes>>,
    /// What is left of the frame that each lane is writing.
    begun_bytes: [Cell<usize>; 3],
    /// `None` without a control stream. Bulk then goes as fast as the socket takes it.
    pub flow: Option<RefCell<Flow>>,
    /// Wakes each lane's writer.
    changed: [Notify; 3],
}

impl Outbox {
    pub fn new(dialect: Dialect, has_control: bool) -> Self {
        let (queue, begun_bytes, changed) = Default::default();
        Self {
            dialect,
            queue,
            begun_bytes,
            flow: has_control.then(|| Flow::new(Instant::now()).into()),
            changed,
        }
    }

    /// Returns whether there was room.
    pub fn push(&self, postage: Postage, frame: Bytes) -> bool {
        self.changed[postage.lane as usize].notify_one();
        self.queue.borrow_mut().push(postage, frame)
    }

    pub fn withdraw(&self, block: BlockHash) {
        self.queue.borrow_mut().withdraw(block);
        self.wake_bulk();
    }

    fn waiting_bytes(&self, lane: Lane) -> usize {
        self.queue.borrow().bytes(lane) + self.begun_bytes[lane as usize].get()
    }

    pub fn has_bulk(&self) -> bool {
        self.waiting_bytes(Lane::Sync) + self.waiting_bytes(Lane::Transactions) > 0
    }

    pub fn wake_bulk(&self) {
        for lane in [Lane::Sync, Lane::Transactions]
            .into_iter()
            .filter(|lane| self.waiting_bytes(*lane) > 0)
        {
            self.changed[lane as usize].notify_one();
        }
    }

    pub fn gauge(&self) -> Gauge {
        let waiting_bytes = Lane::ALL
            .iter()
            .map(|lane| self.waiting_bytes(*lane) as u64)
            .sum();
        let Some(flow) = self.flow.as_ref().map(RefCell::borrow) else {
            return Gauge {
                backlog_bytes: waiting_bytes,
                ..Gauge::default()
            };
        };
        Gauge {
            round_trip_ms: flow
                .round_trip(Instant::now())
                .map(|time| time.as_millis() as u64),
            bytes_per_s: flow.bytes_per_s(),
            backlog_bytes: waiting_bytes + flow.unacknowledged_bytes(),
        }
    }

    /// How many of these bytes a lane may write now.
    fn credit(&self, lane: Lane, bytes: usize) -> Option<usize> {
        match (&self.flow, lane) {
            (None, _) | (_, Lane::Consensus) => Some(bytes),
            (Some(_), Lane::Transactions) if self.waiting_bytes(Lane::Sync) > 0 => None,
            (Some(flow), _) => flow.borrow_mut().spend(bytes),
        }
    }

    pub async fn write(
        &self,
        lane: Lane,
        mut stream: impl AsyncWrite + Unpin,
    ) -> Result<(), Ended> {
        let changed = &self.changed[lane as usize];
        loop {
            let next = self.queue.borrow_mut().pop(lane);
            match next {
                Some((_, frame)) => self.write_frame(lane, frame, &mut stream).await?,
                None if lane == Lane::Consensus && self.flow.is_none() => {
                    if timeout(KEEP_ALIVE, changed.notified()).await.is_err() {
                        stream.write_all(&[0; PREFIX]).await?;
                    }
                }
                None => changed.notified().await,
            }
        }
    }

    async fn write_frame(
        &self,
        lane: Lane,
        mut frame: Bytes,
        stream: &mut (impl AsyncWrite + Unpin),
    ) -> Result<(), Ended> {
        let begun_bytes = &self.begun_bytes[lane as usize];
        begun_bytes.set(frame.len());
        while !frame.is_empty() {
            match self.credit(lane, frame.len()) {
                Some(bytes) => stream.write_all(&frame.split_to(bytes)).await?,
                None => self.changed[lane as usize].notified().await,
            }
            begun_bytes.set(frame.len());
        }
        match &self.flow {
            Some(flow) if lane != Lane::Consensus && !self.has_bulk() => {
                flow.borrow_mut().on_nothing_to_send()
            }
            Some(_) if lane == Lane::Sync => self.wake_bulk(),
            _ => {}
        }
        Ok(())
    }
}
