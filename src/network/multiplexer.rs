//! Yamux with limits. libp2p's adapter cannot set the receive window, whose default lets one peer
//! fill a gibibyte of this node's memory.

use std::{
    collections::VecDeque,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{AsyncRead, AsyncWrite};
use libp2p::{
    PeerId,
    core::muxing::{StreamMuxer, StreamMuxerEvent},
};
use tokio::time::{Sleep, sleep};
use yamux::{Config, Connection, ConnectionError, Mode, Stream};

/// A link uses about ten. One more than this is refused, and the peer is told to go away.
const MAX_STREAMS: usize = 32;
/// What a peer may send, on all streams together, that has not been read. Each stream has 256 KiB
/// of it, and the rest goes to those that need more to fill a fast link.
const RECEIVE_WINDOW_BYTES: usize = 32 << 20;

pub(super) struct Multiplexer<S> {
    connection: Connection<S>,
    /// Streams that the peer has opened, and libp2p has yet to take.
    opened: VecDeque<Stream>,
    /// The node that has certified the peer's transport key, and the end of that certificate.
    certified: Option<(PeerId, Pin<Box<Sleep>>)>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Multiplexer<S> {
    pub fn new(socket: S, mode: Mode) -> Self {
        let mut config = Config::default();
        config
            .set_max_num_streams(MAX_STREAMS)
            .set_max_connection_receive_window(Some(RECEIVE_WINDOW_BYTES));
        Self {
            connection: Connection::new(socket, config, mode),
            opened: VecDeque::new(),
            certified: None,
        }
    }

    pub fn certified(self, node: PeerId, left: Duration) -> Self {
        let certified = Some((node, Box::pin(sleep(left))));
        Self { certified, ..self }
    }

    pub fn certified_node(&self) -> Option<PeerId> {
        self.certified.as_ref().map(|(node, _)| *node)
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
        if let Some((_, expiry)) = &mut self.certified
            && expiry.as_mut().poll(context).is_ready()
        {
            return Poll::Ready(Err(ConnectionError::Closed));
        }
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

#[cfg(test)]
mod tests {
    use std::{
        io::{self, Read},
        sync::{Arc, Mutex},
        task::Waker,
        thread,
        time::{Duration, Instant},
    };

    use futures::{AsyncReadExt, FutureExt};

    use super::*;

    const DATA: u8 = 0;
    const WINDOW_UPDATE: u8 = 1;
    const PING: u8 = 2;
    const GO_AWAY: u8 = 3;
    const SYN: u8 = 1;
    const ACK: u8 = 2;
    const FIRST_WINDOW: usize = 256 << 10;
    const FRAME_BYTES: usize = 64 << 10;

    /// The bytes on their way to the node, and those from it.
    #[derive(Clone, Default)]
    struct Socket(Arc<Mutex<(VecDeque<u8>, Vec<u8>)>>);

    type Moved<T> = Poll<io::Result<T>>;

    impl AsyncRead for Socket {
        fn poll_read(self: Pin<&mut Self>, _: &mut Context, into: &mut [u8]) -> Moved<usize> {
            match self.0.lock().unwrap().0.read(into)? {
                0 => Poll::Pending,
                count => Poll::Ready(Ok(count)),
            }
        }
    }

    impl AsyncWrite for Socket {
        fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Moved<usize> {
            self.0.lock().unwrap().1.extend(bytes);
            Poll::Ready(Ok(bytes.len()))
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Moved<()> {
            Poll::Ready(Ok(()))
        }

        fn poll_close(self: Pin<&mut Self>, _: &mut Context) -> Moved<()> {
            Poll::Ready(Ok(()))
        }
    }

    /// The test is the peer, and writes yamux's frames itself.
    struct Link {
        socket: Socket,
        node: Multiplexer<Socket>,
    }

    impl Link {
        fn new() -> Self {
            let socket = Socket::default();
            let node = Multiplexer::new(socket.clone(), Mode::Server);
            Self { socket, node }
        }

        fn send(&mut self, kind: u8, flags: u8, stream: u32, length: usize) {
            let mut frame = vec![0, kind, 0, flags];
            frame.extend(stream.to_be_bytes());
            frame.extend((length as u32).to_be_bytes());
            if kind == DATA {
                frame.append(&mut vec![0; length]);
            }
            self.socket.0.lock().unwrap().0.extend(&frame);
            self.drive();
        }

        fn drive(&mut self) {
            let context = &mut Context::from_waker(Waker::noop());
            self.node.drive(context).unwrap();
        }

        /// Takes what the node has sent, which is no data, and gives the numbers in frames of a kind.
        fn received(&mut self, kind: u8) -> Vec<usize> {
            let bytes = std::mem::take(&mut self.socket.0.lock().unwrap().1);
            let frames = bytes.chunks(12).filter(|frame| frame[1] == kind);
            let number = |frame: &[u8]| u32::from_be_bytes(frame[8..].try_into().unwrap());
            frames.map(|frame| number(frame) as usize).collect()
        }
    }

    /// Reads what the stream holds, and counts it.
    fn read_all(stream: &mut Stream) -> usize {
        let (mut bytes, mut total) = (vec![0; FRAME_BYTES], 0);
        while let Some(Ok(count @ 1..)) = stream.read(&mut bytes).now_or_never() {
            total += count;
        }
        total
    }

    #[test]
    fn one_stream_too_many_is_refused_and_its_peer_is_told_to_go_away() {
        let (mut link, mut held) = (Link::new(), Vec::new());
        let mut ids = (1..).step_by(2);
        for id in ids.by_ref().take(MAX_STREAMS) {
            link.send(WINDOW_UPDATE, SYN, id, 0);
            held.push(link.node.opened.pop_front().unwrap());
        }
        assert!(link.received(GO_AWAY).is_empty());
        link.send(WINDOW_UPDATE, SYN, ids.next().unwrap(), 0);
        assert_eq!(link.received(GO_AWAY).len(), 1);
        assert!(link.node.opened.is_empty());
    }

    #[test]
    fn data_beyond_the_window_of_an_unread_stream_is_not_kept() {
        let mut link = Link::new();
        link.send(DATA, SYN, 1, FIRST_WINDOW);
        let mut stream = link.node.opened.pop_front().unwrap();
        assert!(link.received(GO_AWAY).is_empty());
        link.send(DATA, 0, 1, FRAME_BYTES);
        assert_eq!(link.received(GO_AWAY).len(), 1);
        assert_eq!(read_all(&mut stream), FIRST_WINDOW);
    }

    #[test]
    fn a_long_round_trip_widens_the_window_up_to_the_limit_and_no_further() {
        let mut link = Link::new();
        link.send(WINDOW_UPDATE, SYN, 1, 0);
        let mut stream = link.node.opened.pop_front().unwrap();
        // A window doubles whenever half of it is used within two round trips.
        let ping = link.received(PING)[0];
        thread::sleep(Duration::from_secs(1));
        link.send(PING, ACK, 0, ping);

        let deadline = Instant::now() + Duration::from_secs(120);
        let (mut window, mut widest, mut sent) = (FIRST_WINDOW, 0, 0);
        while widest <= RECEIVE_WINDOW_BYTES / 2 || sent < 3 * RECEIVE_WINDOW_BYTES {
            assert!(Instant::now() < deadline, "it grew only to {widest}");
            link.send(DATA, 0, 1, FRAME_BYTES);
            assert_eq!(read_all(&mut stream), FRAME_BYTES);
            link.drive();
            sent += FRAME_BYTES;
            window = window - FRAME_BYTES + link.received(WINDOW_UPDATE).iter().sum::<usize>();
            widest = widest.max(window);
            assert!(window <= RECEIVE_WINDOW_BYTES, "{window}");
        }
    }
}
