//! One connection to a peer, from its greeting to its end: the reading of its lanes, and its
//! control stream.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures::{
    AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, FutureExt, StreamExt,
    stream::FuturesUnordered,
};
use tokio::{
    sync::{Notify, Semaphore},
    time::{MissedTickBehavior, interval, timeout},
};

use super::{
    Arrival, Ended, Setup,
    flow::{Flow, LEAST_PIECE_BYTES},
    greeting::{self, Greeted},
    outbox::Outbox,
    peer::Peer,
    streams::Streams,
    transport::HANDSHAKE_TIMEOUT,
    wire::{self, Frame, MAX_FRAME_BYTES, PREFIX, Signal},
};
use crate::{
    crypto::PublicKey,
    encoding::decode,
    replica::{Dialect, Input, Lane},
};

const PING_INTERVAL: Duration = Duration::from_millis(500);
/// How often the replica is told that more of a large message has come.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// A healthy peer of any release says something every second.
const QUIET: Duration = Duration::from_secs(2);

pub(super) struct Link {
    pub outbox: Outbox,
    heard: Cell<Instant>,
    /// The bulk that has been read, how much of it the peer knows of, and whether it waits for a
    /// pong.
    taken_bytes: Cell<u64>,
    told_bytes: Cell<u64>,
    is_pinged: Cell<bool>,
    signal_due: Notify,
    /// Lets one report of progress wait for the replica.
    progress: Arc<Semaphore>,
}

/// Says that the link is down however its task ends, and after all that the link has delivered.
struct Up<'a>(&'a Setup, &'a Peer);

impl Up<'_> {
    fn announce(&self, dialect: Option<Dialect>) {
        let peer = self.1.contact.borrow().key;
        (self.0.deliver)(Arrival::Input(Input::Link { peer, dialect }, None));
    }
}

impl Drop for Up<'_> {
    fn drop(&mut self) {
        self.1.link.take();
        self.0.counters.links.fetch_sub(1, Relaxed);
        self.announce(None);
    }
}

/// Runs a link to its end, and says whether it was ever up.
pub(super) async fn run(
    setup: &Setup,
    peer: &Peer,
    mut streams: Streams,
    is_dialler: bool,
) -> (bool, Ended) {
    let greeting = match is_dialler {
        true => {
            timeout(
                HANDSHAKE_TIMEOUT,
                greeting::as_dialler(&streams, setup.chain_id),
            )
            .await
        }
        false => {
            timeout(
                HANDSHAKE_TIMEOUT,
                greeting::as_listener(&mut streams, setup.chain_id),
            )
            .await
        }
    };
    let Greeted {
        dialect,
        lanes,
        control,
    } = match greeting.unwrap_or(Err(Ended::Lost)) {
        Ok(greeted) => greeted,
        Err(ended) => return (false, ended),
    };
    let link = Rc::new(Link::new(dialect, control.is_some()));
    peer.link.replace(Some(link.clone()));
    peer.forget_sequence();
    setup.counters.links.fetch_add(1, Relaxed);
    tracing::info!("linked to {}", peer.contact.borrow().name);
    let up = Up(setup, peer);
    up.announce(Some(dialect));

    let mut jobs = FuturesUnordered::new();
    if let Some(((reader, writer), flow)) = control
        .map(AsyncReadExt::split)
        .zip(link.outbox.flow.as_ref())
    {
        jobs.push(link.read_signals(peer, flow, reader).boxed_local());
        jobs.push(link.write_signals(flow, writer).boxed_local());
    }
    for (lane, (reader, writer)) in Lane::ALL
        .into_iter()
        .zip(lanes.into_iter().map(AsyncReadExt::split))
    {
        jobs.push(link.read(setup, peer, lane, reader).boxed_local());
        jobs.push(link.outbox.write(lane, writer).boxed_local());
    }
    tokio::select! {
        biased;
        Some(Err(ended)) = jobs.next() => (true, ended),
        () = streams.closed() => (true, Ended::Lost),
    }
}

impl Link {
    fn new(dialect: Dialect, has_control: bool) -> Self {
        let (taken_bytes, told_bytes, is_pinged, signal_due) = Default::default();
        let (outbox, progress) = (
            Outbox::new(dialect, has_control),
            Arc::new(Semaphore::new(1)),
        );
        Self {
            outbox,
            heard: Instant::now().into(),
            taken_bytes,
            told_bytes,
            is_pinged,
            signal_due,
            progress,
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.heard.get().elapsed() > QUIET
    }

    async fn read(
        &self,
        setup: &Setup,
        peer: &Peer,
        lane: Lane,
        mut stream: impl AsyncRead + Unpin,
    ) -> Result<(), Ended> {
        let (from, dialect) = (peer.contact.borrow().key, self.outbox.dialect);
        loop {
            let mut length = [0; PREFIX];
            stream.read_exact(&mut length).await?;
            self.on_read(lane, PREFIX);
            let length = u32::from_le_bytes(length) as usize;
            if length > MAX_FRAME_BYTES {
                return Err(Ended::Malformed);
            }
            let permit = peer.allowance(lane, length).await.ok_or(Ended::Malformed)?;
            if length > 0 {
                let bytes = self
                    .read_frame(setup, from, lane, length, &mut stream)
                    .await?;
                let is_in_place = |frame: &Frame| {
                    frame.payload.dialect() <= dialect && frame.payload.lane(dialect) == lane
                };
                let frame = decode(&bytes)
                    .ok()
                    .filter(is_in_place)
                    .ok_or(Ended::Malformed)?;
                peer.hear(&frame);
                (setup.deliver)(frame.payload.arrival(from, permit));
            }
        }
    }

    /// However slowly it comes. The replica hears that it is coming, and so does not ask for it
    /// again.
    async fn read_frame(
        &self,
        setup: &Setup,
        from: PublicKey,
        lane: Lane,
        length: usize,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> Result<Vec<u8>, Ended> {
        let (mut frame, mut bytes, mut report_due) = (vec![0; length], 0, Instant::now());
        loop {
            let count = stream.read(&mut frame[bytes..]).await?;
            self.on_read(lane, count);
            bytes += count;
            match count {
                0 => return Err(Ended::Lost),
                _ if bytes == length => return Ok(frame),
                _ if lane == Lane::Transactions || Instant::now() < report_due => {}
                _ => {
                    if let Ok(permit) = self.progress.clone().try_acquire_owned() {
                        report_due = Instant::now() + PROGRESS_INTERVAL;
                        (setup.deliver)(Arrival::Input(
                            Input::Receiving { from, bytes },
                            Some(permit),
                        ));
                    }
                }
            }
        }
    }

    fn on_read(&self, lane: Lane, bytes: usize) {
        self.heard.set(Instant::now());
        if lane != Lane::Consensus {
            self.taken_bytes.update(|taken| taken + bytes as u64);
            if self.taken_bytes.get() - self.told_bytes.get() >= LEAST_PIECE_BYTES / 2 {
                self.signal_due.notify_one();
            }
        }
    }

    async fn read_signals(
        &self,
        peer: &Peer,
        flow: &RefCell<Flow>,
        mut stream: impl AsyncRead + Unpin,
    ) -> Result<(), Ended> {
        loop {
            peer.signal_allowance().await;
            let Signal {
                taken_bytes,
                sent_us,
                ping,
                pong,
            } = wire::read_small(&mut stream).await?;
            let now = Instant::now();
            self.heard.set(now);
            flow.borrow_mut().on_signal(sent_us, now);
            if pong {
                flow.borrow_mut()
                    .on_pong(now)
                    .map_err(|_| Ended::Malformed)?;
            }
            flow.borrow_mut()
                .on_taken(taken_bytes, !self.outbox.has_bulk(), now)
                .map_err(|_| Ended::Malformed)?;
            self.outbox.wake_bulk();
            if ping {
                self.is_pinged.set(true);
                self.signal_due.notify_one();
            }
        }
    }

    async fn write_signals(
        &self,
        flow: &RefCell<Flow>,
        mut stream: impl AsyncWrite + Unpin,
    ) -> Result<(), Ended> {
        let mut ticks = interval(PING_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let ping = tokio::select! {
                _ = ticks.tick() => flow.borrow_mut().ping(Instant::now()),
                () = self.signal_due.notified() => false,
            };
            self.told_bytes.set(self.taken_bytes.get());
            let sent_us = flow.borrow().clock_us(Instant::now());
            let signal = Signal {
                taken_bytes: self.taken_bytes.get(),
                sent_us,
                ping,
                pong: self.is_pinged.take(),
            };
            stream.write_all(&wire::framed(&signal, 0)).await?;
        }
    }
}
