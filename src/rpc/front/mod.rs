//! The RPC's front: it accepts connections, guards them, and speaks JSON-RPC over HTTP and
//! WebSocket. jsonrpsee's server cannot bound the memory of all connections together, and takes
//! some valid ids for none.

mod access;
mod budget;
mod caller;
mod calls;
mod charge;
mod clients;
mod counters;
mod frames;
mod guard;
mod link;
mod message;
mod origin;
mod outbox;
mod pass;
mod response;
mod routes;
mod service;
mod sink;
mod sources;
mod subscriptions;
#[cfg(test)]
mod tests;
mod tls;
mod websocket;

use std::{
    collections::VecDeque,
    convert::Infallible,
    io,
    net::{IpAddr, SocketAddr},
    path::Path,
    sync::Arc,
    time::Duration,
};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{AbortHandle, JoinSet, yield_now},
    time::{interval, sleep, timeout},
};

#[cfg(fuzzing)]
pub(crate) use self::message::fuzz;
pub(crate) use self::{
    budget::Exhausted,
    caller::Caller,
    charge::Charge,
    counters::Counters,
    message::Params,
    service::{CallResult, Methods},
    sink::Sink,
};
use self::{
    clients::{Admission, Clients},
    guard::{Guard, Reloader},
    link::{Link, Socket},
    origin::Origins,
    pass::Pass,
};
use super::Settings;
use crate::files::FileError;

/// Connections past a limit are kept just long enough to be told so, or to ask `/health`. Past so
/// many the oldest is closed, so that idle ones cannot keep a probe out.
pub(crate) const MAX_TURNED_AWAY: usize = 64;
/// The most that is read ahead from a connection, and so the most for a request's headers.
const READ_BUFFER_BYTES: usize = 64 << 10;
/// What the kernel may hold that it has not yet sent. It would otherwise take megabytes for each
/// client that does not read, outside the budget.
#[cfg(target_os = "linux")]
const KERNEL_UNSENT_BYTES: u32 = 128 << 10;

/// What `/ready` and `/metrics` report.
pub(crate) struct Probes {
    pub ready: Box<dyn Fn() -> Result<(), String> + Send + Sync>,
    pub metrics: Box<dyn Fn() -> String + Send + Sync>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BindError {
    #[error(
        "rpc.listen is {0}, which other machines can reach: in config.toml, set rpc.access_file or rpc.token_file to demand a \
         token, or rpc.public = true to serve anyone"
    )]
    Exposed(SocketAddr),
    #[error(
        "rpc.hosts has {0:?}: write a bare DNS name such as \"ledger.example.org\", with no scheme or port"
    )]
    Host(String),
    #[error(
        "TLS needs both rpc.tls_certificate_file and rpc.tls_key_file: set the other in config.toml"
    )]
    HalfOfTls,
    #[error(
        "rpc.tls_client_authority_file keeps nobody out by itself: name the clients in rpc.access_file"
    )]
    IdleAuthority,
    #[error("rpc.{0}: {1}")]
    File(&'static str, FileError),
    #[error(
        "the RPC port {0} is already in use: stop what listens there, or change rpc.listen in config.toml"
    )]
    InUse(SocketAddr),
    #[error("cannot serve RPC on {0}: {1}; check rpc.listen in config.toml")]
    Listen(SocketAddr, io::Error),
}

/// A port that is ours, with settings that have been checked.
pub(crate) struct Server {
    listener: std::net::TcpListener,
    origins: Origins,
    reloader: Reloader,
    counters: Arc<Counters>,
    settings: Settings,
}

/// What all connections share.
struct Front {
    origins: Origins,
    guard: watch::Receiver<Guard>,
    counters: Arc<Counters>,
    probes: Probes,
    methods: Arc<dyn Methods>,
    request_timeout: Duration,
}

impl Server {
    pub fn bind(settings: &Settings, home: &Path) -> Result<Self, BindError> {
        let counters = Arc::new(Counters::new());
        let reloader = Reloader::new(settings, home, counters.clone())?;
        let origins = Origins::new(settings)?;
        let listener =
            std::net::TcpListener::bind(settings.listen).map_err(|error| match error.kind() {
                io::ErrorKind::AddrInUse => BindError::InUse(settings.listen),
                _ => BindError::Listen(settings.listen, error),
            })?;
        let has_tokens = settings.token_file.is_some() || settings.access_file.is_some();
        if has_tokens && settings.tls_key_file.is_none() && !is_loopback(settings.listen.ip()) {
            tracing::warn!(
                "the RPC token crosses the network unencrypted: set rpc.tls_certificate_file"
            );
        }
        Ok(Self {
            listener,
            origins,
            reloader,
            counters,
            settings: settings.clone(),
        })
    }

    pub fn counters(&self) -> Arc<Counters> {
        self.counters.clone()
    }

    /// Ends only on failure. Dropping the future closes the port and its connections.
    pub async fn serve(self, methods: Arc<dyn Methods>, probes: Probes) -> io::Error {
        let Self {
            listener,
            origins,
            reloader,
            counters,
            settings,
        } = self;
        let listener = match listener
            .set_nonblocking(true)
            .and_then(|()| TcpListener::from_std(listener))
        {
            Ok(listener) => listener,
            Err(error) => return error,
        };
        let request_timeout = Duration::from_secs(settings.request_timeout_seconds.get().into());
        let front = Arc::new(Front {
            origins,
            guard: reloader.guard.subscribe(),
            counters,
            probes,
            methods,
            request_timeout,
        });
        let clients = Clients::new(&settings);
        let mut connections = JoinSet::new();
        connections.spawn(reloader.run());
        let mut turned_away = VecDeque::<AbortHandle>::new();
        let mut tidy = interval(Duration::from_secs(10));
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((stream, peer)) => {
                        let admission = clients.accept(peer.ip());
                        let is_turned_away = admission.turned_away.is_some();
                        let task = connections.spawn(front.clone().greet(stream, peer.ip(), admission));
                        if is_turned_away {
                            turned_away.retain(|task| !task.is_finished());
                            turned_away.push_back(task);
                        }
                        if turned_away.len() > MAX_TURNED_AWAY {
                            turned_away.pop_front().inspect(AbortHandle::abort);
                            // Its descriptor is closed only when its task next runs.
                            yield_now().await;
                        }
                    }
                    // Such as too many open files, which passes.
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept an RPC connection");
                        sleep(Duration::from_secs(1)).await;
                    }
                },
                Some(_) = connections.join_next() => {}
                _ = tidy.tick() => clients.forget_idle_clients(),
            }
        }
    }
}

impl Front {
    async fn greet(self: Arc<Self>, stream: TcpStream, peer: IpAddr, admission: Admission) {
        // These fail only on a connection that is already gone.
        let _ = stream.set_nodelay(true);
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(KERNEL_UNSENT_BYTES);
        let mut pass = Pass::new(peer, self.guard.clone(), self.counters.clone());
        let tls = self.guard.borrow().tls.clone();
        let Some(tls) = tls else {
            return self.converse(stream, Link::new(admission, pass)).await;
        };
        match timeout(self.request_timeout, tls.acceptor.accept(stream)).await {
            Ok(Ok(stream)) => {
                if let Some([certificate, ..]) = stream.get_ref().1.peer_certificates() {
                    pass.on_certificate(certificate, &tls);
                }
                self.converse(stream, Link::new(admission, pass)).await
            }
            Ok(Err(error)) if is_bad_certificate(&error) => pass.deny(
                "its certificate has expired, is not for a client, or is of another authority",
            ),
            Ok(Err(error)) => tracing::debug!(%error, "an RPC client failed the TLS handshake"),
            Err(_) => tracing::debug!("an RPC client did not finish the TLS handshake in time"),
        }
    }

    /// Returns when the connection closes.
    async fn converse(
        self: Arc<Self>,
        io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        link: Link,
    ) {
        let link = Arc::new(link);
        let service = service_fn(|request| {
            let (front, link) = (self.clone(), link.clone());
            async move { Ok::<_, Infallible>(front.respond(request, &link).await) }
        });
        let socket = Socket::new(io, link.clone(), link::STALL_TIMEOUT);
        let http = http1::Builder::new()
            .max_buf_size(READ_BUFFER_BYTES)
            .header_read_timeout(None)
            .serve_connection(TokioIo::new(socket), service)
            .with_upgrades();
        tokio::select! {
            _ = http => {}
            () = link.overdue(self.request_timeout) => return,
            () = link.pass.revoked() => return,
        }
        if let Some(upgrade) = link.upgrade.get().cloned()
            && let Ok(socket) = upgrade.await
        {
            tokio::select! {
                () = websocket::serve(TokioIo::new(socket), self.methods.clone(), link.clone()) => {}
                () = link.pass.revoked() => {}
            }
        }
    }
}

fn is_bad_certificate(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|inner| inner.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}
