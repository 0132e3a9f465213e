//! Yamux with limits. libp2p's adapter cannot set the receive window, whose default lets one peer
//! fill a gibibyte of this node's memory.

use std::{
    collections::VecDeque,
    convert::Infallible,
    future::{Ready, ready},
    pin::Pin,
    task::{Context, Poll},
};

use futures::{AsyncRead, AsyncWrite};
use libp2p::core::{
    muxing::{StreamMuxer, StreamMuxerEvent},
    upgrade::{InboundConnectionUpgrade, OutboundConnectionUpgrade, UpgradeInfo},
};
use yamux::{Config, Connection, ConnectionError, Mode, Stream};

/// A link uses about ten. One more than this closes the connection.
const MAX_STREAMS: usize = 32;
/// What a peer may send, on all streams together, that has not been read. Each stream has 256 KiB
/// of it, and the rest goes to those that need more to fill a fast link.
const RECEIVE_WINDOW_BYTES: usize = 32 << 20;

#[derive(Clone, Copy)]
pub(super) struct Yamux;

impl UpgradeInfo for Yamux {
    type Info = &'static str;
    type InfoIter = [&'static str; 1];

    fn protocol_info(&self) -> Self::InfoIter {
        ["/yamux/1.0.0"]
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> InboundConnectionUpgrade<S> for Yamux {
    type Output = Multiplexer<S>;
    type Error = Infallible;
    type Future = Ready<Result<Multiplexer<S>, Infallible>>;

    fn upgrade_inbound(self, socket: S, _: Self::Info) -> Self::Future {
        ready(Ok(Multiplexer::new(socket, Mode::Server)))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> OutboundConnectionUpgrade<S> for Yamux {
    type Output = Multiplexer<S>;
    type Error = Infallible;
    type Future = Ready<Result<Multiplexer<S>, Infallible>>;

    fn upgrade_outbound(self, socket: S, _: Self::Info) -> Self::Future {
        ready(Ok(Multiplexer::new(socket, Mode::Client)))
    }
}

pub(super) struct Multiplexer<S> {
    connection: Connection<S>,
    /// Streams that the peer has opened, and libp2p has yet to take.
    opened: VecDeque<Stream>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Multiplexer<S> {
    fn new(socket: S, mode: Mode) -> Self {
        let mut config = Config::default();
        config
            .set_max_num_streams(MAX_STREAMS)
            .set_max_connection_receive_window(Some(RECEIVE_WINDOW_BYTES));
        Self {
            connection: Connection::new(socket, config, mode),
            opened: VecDeque::new(),
        }
    }

    /// Yamux reads and writes only while it is asked for a new stream.
    fn drive(&mut self, context: &mut Context) -> Result<(), ConnectionError> {
        if let Poll::Ready(stream) = self.connection.poll_next_inbound(context) {
            if self.opened.len() >= MAX_STREAMS {
                return Err(ConnectionError::TooManyStreams);
            }
            self.opened
                .push_back(stream.ok_or(ConnectionError::Closed)??);
            context.waker().wake_by_ref();
        }
        Ok(())
    }
}

type Polled<T> = Poll<Result<T, ConnectionError>>;

impl<S: AsyncRead + AsyncWrite + Unpin> StreamMuxer for Multiplexer<S> {
    type Substream = Stream;
    type Error = ConnectionError;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Polled<StreamMuxerEvent> {
        self.drive(context)?;
        Poll::Pending
    }

    /// libp2p calls this after [`Self::poll`], on the same task, which that wakes.
    fn poll_inbound(mut self: Pin<&mut Self>, _: &mut Context) -> Polled<Stream> {
        match self.opened.pop_front() {
            Some(stream) => Poll::Ready(Ok(stream)),
            None => Poll::Pending,
        }
    }

    fn poll_outbound(mut self: Pin<&mut Self>, context: &mut Context) -> Polled<Stream> {
        self.connection.poll_new_outbound(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context) -> Polled<()> {
        self.connection.poll_close(context)
    }
}
