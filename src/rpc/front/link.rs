//! One connection's state and deadlines, so that a slow client cannot hold a place.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    task::{Context, Poll, ready},
    time::Duration,
};

use hyper::upgrade::OnUpgrade;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, Sleep, sleep},
};

use super::{clients::Admission, outbox::Unsent, pass::Pass};

/// How long a client may read nothing that waits for it, or leave pings unanswered.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Longer than HTTP clients commonly keep a spare connection, so that they close it first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Idle,
    Headers,
    Answering,
}

pub(super) struct Link {
    pub admission: Arc<Admission>,
    pub pass: Pass,
    pub unsent: Unsent,
    pub reading: Arc<tokio::sync::Mutex<()>>,
    /// Set once a request has been told that the connection is now a WebSocket.
    pub upgrade: OnceLock<OnUpgrade>,
    phase: Mutex<(Phase, Instant)>,
}

impl Link {
    pub fn new(admission: Admission, pass: Pass) -> Self {
        Self {
            admission: admission.into(),
            pass,
            unsent: Unsent::default(),
            reading: Arc::default(),
            upgrade: OnceLock::new(),
            phase: Mutex::new((Phase::Headers, Instant::now())),
        }
    }

    fn lock(&self) -> MutexGuard<'_, (Phase, Instant)> {
        self.phase.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn enter(&self, phase: Phase) {
        *self.lock() = (phase, Instant::now());
    }

    pub fn advance(&self, from: Phase, to: Phase) {
        let mut current = self.lock();
        if current.0 == from {
            *current = (to, Instant::now());
        }
    }

    /// Returns once the client has taken too long to begin a request or to finish its headers.
    pub async fn overdue(&self, request_timeout: Duration) {
        loop {
            sleep(Duration::from_secs(1)).await;
            match *self.lock() {
                (Phase::Idle, since) if since.elapsed() >= IDLE_TIMEOUT => return,
                (Phase::Headers, since) if since.elapsed() >= request_timeout => return,
                _ => {}
            }
        }
    }
}

/// A stream that reports to its [`Link`] and gives up on a client that has stopped reading.
pub(super) struct Socket<Io> {
    io: Io,
    link: Arc<Link>,
    stall_timeout: Duration,
    /// Runs while the client leaves no room to write.
    stall: Option<Pin<Box<Sleep>>>,
    has_given_up: bool,
}

impl<Io: Unpin> Socket<Io> {
    pub fn new(io: Io, link: Arc<Link>, stall_timeout: Duration) -> Self {
        Self {
            io,
            link,
            stall_timeout,
            stall: None,
            has_given_up: false,
        }
    }

    fn send(
        &mut self,
        context: &mut Context,
        write: impl FnOnce(Pin<&mut Io>, &mut Context) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let result = match write(Pin::new(&mut self.io), context) {
            Poll::Ready(result) => {
                self.stall = None;
                result
            }
            Poll::Pending => {
                let stall_timeout = self.stall_timeout;
                ready!(
                    self.stall
                        .get_or_insert_with(|| Box::pin(sleep(stall_timeout)))
                        .as_mut()
                        .poll(context)
                );
                self.has_given_up = true;
                Err(io::ErrorKind::TimedOut.into())
            }
        };
        if let Ok(1..) = result {
            // A long reply on its way is not idleness.
            self.link.advance(Phase::Idle, Phase::Idle);
        }
        Poll::Ready(result)
    }
}

impl<Io: AsyncRead + Unpin> AsyncRead for Socket<Io> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.has_given_up {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        ready!(Pin::new(&mut self.io).poll_read(context, buffer))?;
        self.link.advance(Phase::Idle, Phase::Headers);
        Poll::Ready(Ok(()))
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Socket<Io> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.send(context, |io, context| io.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.send(context, |io, context| {
            io.poll_write_vectored(context, slices)
        })
    }

    // Without it hyper copies each reply into a buffer of its own.
    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.send(context, |io, context| io.poll_flush(context).map_ok(|()| 0))
            .map_ok(drop)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.send(context, |io, context| {
            io.poll_shutdown(context).map_ok(|()| 0)
        })
        .map_ok(drop)
    }
}
