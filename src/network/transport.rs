//! TCP, Noise and yamux, over a socket that gives up once it has fallen silent.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{AsyncRead, AsyncWrite, future};
use libp2p::{
    PeerId, Transport,
    core::{
        ConnectedPoint,
        muxing::StreamMuxerBox,
        transport::{Boxed, timeout::TransportTimeout},
        upgrade::Version,
    },
    identity::Keypair,
    noise, tcp,
};
use rustix::process::{Resource, getrlimit};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, Sleep, sleep},
};

use super::certificate::Introduction;

/// A connection, or an attempt at one, from which nothing has come for this long is dead.
const SILENCE: Duration = Duration::from_secs(5);
/// For the several round trips of Noise and yamux, and again for those of the greeting.
pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) fn transport(
    keypair: &Keypair,
    introduce: impl Fn(&PeerId, &ConnectedPoint) -> Introduction + Clone + Send + Unpin + 'static,
) -> Result<Boxed<(PeerId, StreamMuxerBox)>, noise::Error> {
    let tcp = tcp::tokio::Transport::new(tcp::Config::new().nodelay(true));
    // Anybody can open a socket, so those who dial in get only the quarter of the open files that
    // the node sets aside for peers. This node's own dials always go out.
    let most_sockets = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4;
    let places = Arc::new(Semaphore::new(most_sockets.min(u32::MAX.into()) as usize));
    let sockets = TransportTimeout::new(tcp, SILENCE).and_then(move |socket, endpoint| {
        future::ready(match places.try_acquire_owned() {
            Err(_) if endpoint.is_listener() => Err(io::Error::other("too many open sockets")),
            place => Ok(Watched::new(socket, place.ok())),
        })
    });
    let secured = sockets
        .upgrade(Version::V1Lazy)
        .authenticate(noise::Config::new(keypair)?);
    let connections = secured
        .multiplex_ext(introduce)
        .map(|(id, multiplexer), _| {
            let id = multiplexer.certified_node().unwrap_or(id);
            (id, StreamMuxerBox::new(multiplexer))
        });
    Ok(TransportTimeout::new(connections, HANDSHAKE_TIMEOUT).boxed())
}

/// Fails whatever waits on a silent socket. That includes the flush with which yamux closes, which
/// on a black hole would take TCP's quarter of an hour, and keep the peer's next connection out for
/// as long.
struct Watched<S> {
    socket: S,
    heard: Instant,
    alarm: Pin<Box<Sleep>>,
    _place: Option<OwnedSemaphorePermit>,
}

impl<S: Unpin> Watched<S> {
    fn new(socket: S, _place: Option<OwnedSemaphorePermit>) -> Self {
        Self {
            socket,
            heard: Instant::now(),
            alarm: Box::pin(sleep(SILENCE)),
            _place,
        }
    }

    fn watch<T>(
        &mut self,
        context: &mut Context,
        operation: impl FnOnce(Pin<&mut S>, &mut Context) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if let Poll::Ready(result) = operation(Pin::new(&mut self.socket), context) {
            return Poll::Ready(result);
        }
        loop {
            ready!(self.alarm.as_mut().poll(context));
            if self.heard.elapsed() >= SILENCE {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            self.alarm.as_mut().reset(self.heard + SILENCE);
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let count =
            ready!(self.watch(context, |socket, context| socket.poll_read(context, buffer)))?;
        self.heard = Instant::now();
        Poll::Ready(Ok(count))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.watch(context, |socket, context| socket.poll_write(context, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.watch(context, S::poll_flush)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.watch(context, S::poll_close)
    }
}
