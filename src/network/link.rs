//! One connection to a peer: the greeting, and then the reading and writing of its lanes.

use std::{io, rc::Rc, sync::atomic::Ordering::Relaxed, time::Duration};

use bytes::Bytes;
use futures::{
    AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, FutureExt,
    future::{self, Either},
};
use libp2p::{PeerId, Stream};
use libp2p_stream::Control;
use tokio::{sync::mpsc, time::timeout};

use super::{
    Arrival, Batch, Lane, Permit, Setup,
    peer::Peer,
    wire::{self, Frame, KEEP_ALIVE, MAX_FRAME_BYTES, PREFIX, Payload, SILENCE},
};
use crate::{
    crypto::{Hash, PublicKey},
    encoding::decode,
    replica::Input,
};

/// The listener drops a stream that arrives together with another peer's.
const OPEN_ATTEMPTS: u32 = 5;

pub(super) type Opened = (Lane, Stream);

/// The dialler opens the streams.
pub(super) enum Side {
    Dialler(PeerId, Control),
    Listener(mpsc::Receiver<Opened>),
}

/// Why a link ended, or never came up.
#[derive(Debug, thiserror::Error)]
pub(super) enum Ended {
    #[error(
        "it is on chain {theirs:.16}, this node on {ours:.16}: compare the genesis files with 'quorate genesis check'"
    )]
    OtherChain { theirs: Hash, ours: Hash },
    #[error(
        "it hung up before greeting: it may not have admitted this node's key, or may be on another chain; \
         compare the genesis files with 'quorate genesis check'"
    )]
    NoGreeting,
    #[error("it sent a message that is malformed or too large")]
    Malformed,
    #[error("its connection closed or fell silent")]
    Lost(#[from] io::Error),
}

async fn greet(stream: &mut Stream, ours: Hash) -> Result<(), Ended> {
    let mut theirs = Hash::default();
    let exchange = async {
        stream.write_all(&ours.0).await?;
        stream.flush().await?;
        stream.read_exact(&mut theirs.0).await
    };
    exchange.await.map_err(|_| Ended::NoGreeting)?;
    if theirs == ours { Ok(()) } else { Err(Ended::OtherChain { theirs, ours }) }
}

impl Side {
    async fn open(&mut self, lane: Lane, chain_id: Hash) -> Result<Stream, Ended> {
        match self {
            Self::Dialler(id, control) => {
                for attempt in 0..OPEN_ATTEMPTS {
                    let mut stream =
                        control.open_stream(*id, lane.protocol()).await.map_err(|_| Ended::NoGreeting)?;
                    match greet(&mut stream, chain_id).await {
                        Err(Ended::NoGreeting) => {
                            tokio::time::sleep(Duration::from_millis(5 << attempt)).await
                        }
                        other => return other.map(|()| stream),
                    }
                }
                Err(Ended::NoGreeting)
            }
            Self::Listener(streams) => {
                let (_, mut stream) =
                    streams.recv().await.filter(|(l, _)| *l == lane).ok_or(Ended::NoGreeting)?;
                greet(&mut stream, chain_id).await.map(|()| stream)
            }
        }
    }
}

/// Says that the link is down however its task ends, and after all that the link has delivered.
struct Up(Rc<Setup>, Rc<Peer>);

impl Up {
    fn announce(&self, up: bool) {
        let peer = self.1.contact.borrow().key;
        (self.0.deliver)(Arrival::Input(Input::Link { peer, up }, None));
    }
}

impl Drop for Up {
    fn drop(&mut self) {
        self.1.queues.take();
        self.0.counters.links.fetch_sub(1, Relaxed);
        self.announce(false);
    }
}

/// Runs a link to its end, and says whether it was ever up. `closed` ends with the connection.
pub(super) async fn run(
    setup: Rc<Setup>,
    peer: Rc<Peer>,
    mut side: Side,
    closed: impl Future,
) -> (bool, Ended) {
    let mut closed = std::pin::pin!(closed);
    let open = async {
        let mut streams = Vec::new();
        for lane in Lane::ALL {
            streams.push(side.open(lane, setup.chain_id).await?);
        }
        Ok(streams)
    };
    let streams = match future::select(std::pin::pin!(timeout(SILENCE, open)), &mut closed).await {
        Either::Left((Ok(Ok(streams)), _)) => streams,
        Either::Left((Ok(Err(ended)), _)) => return (false, ended),
        _ => return (false, Ended::NoGreeting),
    };
    let channels = Lane::ALL.map(|_| mpsc::unbounded_channel());
    peer.queues.replace(Some(channels.each_ref().map(|(sender, _)| sender.clone())));
    peer.forget_sequence();
    peer.queued_bytes.iter().for_each(|bytes| bytes.set(0));
    setup.counters.links.fetch_add(1, Relaxed);
    tracing::info!("linked to {}", peer.contact.borrow().name);
    let up = Up(setup.clone(), peer.clone());
    up.announce(true);

    let mut jobs = futures::stream::FuturesUnordered::new();
    for ((lane, stream), (_, queue)) in Lane::ALL.into_iter().zip(streams).zip(channels) {
        let (reader, writer) = stream.split();
        jobs.push(read(&setup, &peer, lane, reader).boxed_local());
        jobs.push(write(&peer, lane, writer, queue).boxed_local());
    }
    let lost = Ended::Lost(io::ErrorKind::ConnectionAborted.into());
    match future::select(futures::StreamExt::next(&mut jobs), closed).await {
        Either::Left((Some(Err(ended)), _)) => (true, ended),
        _ => (true, lost),
    }
}

async fn write(
    peer: &Peer,
    lane: Lane,
    mut stream: impl AsyncWrite + Unpin,
    mut queue: mpsc::UnboundedReceiver<Bytes>,
) -> Result<(), Ended> {
    loop {
        match timeout(KEEP_ALIVE, queue.recv()).await {
            Ok(Some(frame)) => {
                stream.write_all(&frame).await?;
                peer.queued_bytes[lane as usize].update(|bytes| bytes - frame.len());
            }
            Ok(None) => return Ok(()),
            Err(_) if lane == Lane::Consensus => stream.write_all(&[0; PREFIX]).await?,
            Err(_) => {}
        }
    }
}

async fn read(
    setup: &Setup,
    peer: &Peer,
    lane: Lane,
    mut stream: impl AsyncRead + Unpin,
) -> Result<(), Ended> {
    let (from, watched) = (peer.contact.borrow().key, lane == Lane::Consensus);
    loop {
        let mut length = [0; PREFIX];
        wire::read(&mut stream, &mut length, watched).await?;
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(Ended::Malformed);
        }
        let permit = peer.allowance(lane, length).await.ok_or(Ended::Malformed)?;
        if length > 0 {
            let mut bytes = vec![0; length];
            wire::read(&mut stream, &mut bytes, watched).await?;
            let frame = decode::<Frame>(&bytes).ok().filter(|frame| frame.payload.lane() == lane);
            let frame = frame.ok_or(Ended::Malformed)?;
            peer.hear(&frame);
            (setup.deliver)(arrival(from, frame.payload, permit));
        }
    }
}

pub(super) fn arrival(from: PublicKey, payload: Payload, permit: Permit) -> Arrival {
    match payload {
        Payload::Message(message) => Arrival::Input(Input::Message { from, message }, Some(permit)),
        Payload::Transactions(transactions) => {
            Arrival::Transactions(Batch { from, transactions, permit, is_sound: None })
        }
    }
}
