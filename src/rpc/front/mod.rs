//! The RPC's HTTP front: it accepts connections, guards them, and hands calls to jsonrpsee.

mod access;
mod calls;
mod clients;
mod link;
mod outbox;
mod response;
mod routes;
#[cfg(test)]
mod tests;

use std::{
    convert::Infallible,
    future::pending,
    io,
    net::{IpAddr, SocketAddr},
    path::Path,
    sync::Arc,
    time::Duration,
};

use jsonrpsee::{
    Methods,
    core::middleware::RpcServiceBuilder,
    server::{
        BatchRequestConfig, PingConfig, ServerBuilder, ServerConfig, StopHandle,
        TowerServiceBuilder, serve_with_graceful_shutdown, stop_channel,
    },
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{interval, sleep, timeout},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        self,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use tower::layer::util::Identity;

pub(super) use self::outbox::Outbox;
use self::{
    access::Access,
    calls::Metered,
    clients::{Admission, Clients},
    link::{Link, Socket},
};
use super::Settings;
use crate::{
    api::{MAX_BATCH, MAX_REPLY_BYTES, MAX_REQUEST_BYTES},
    files::{self, FileError},
};

const MAX_SUBSCRIPTIONS_PER_SOCKET: u32 = 16;
/// Their bytes are bounded by the connection's [`Outbox`].
const BUFFERED_MESSAGES_PER_SOCKET: u32 = 64;
const PING_INTERVAL: Duration = Duration::from_secs(20);

/// What `/ready` and `/metrics` report.
pub(crate) struct Probes {
    pub ready: Box<dyn Fn() -> Result<(), String> + Send + Sync>,
    pub metrics: Box<dyn Fn() -> String + Send + Sync>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BindError {
    #[error(
        "rpc.listen is {0}, which other machines can reach: in config.toml, set rpc.token_file to demand a \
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
    access: Access,
    tls: Option<TlsAcceptor>,
    settings: Settings,
}

/// What all connections share.
struct Front {
    access: Access,
    probes: Probes,
    methods: Methods,
    tls: Option<TlsAcceptor>,
    request_timeout: Duration,
    builder: TowerServiceBuilder<Identity, Identity>,
    stop: StopHandle,
}

impl Server {
    pub fn bind(settings: &Settings, home: &Path) -> Result<Self, BindError> {
        let access = Access::new(settings, home)?;
        let tls = match (&settings.tls_certificate_file, &settings.tls_key_file) {
            (Some(certificate), Some(key)) => {
                Some(acceptor(&home.join(certificate), &home.join(key))?)
            }
            (None, None) => None,
            _ => return Err(BindError::HalfOfTls),
        };
        let listener =
            std::net::TcpListener::bind(settings.listen).map_err(|error| match error.kind() {
                io::ErrorKind::AddrInUse => BindError::InUse(settings.listen),
                _ => BindError::Listen(settings.listen, error),
            })?;
        if settings.token_file.is_some() && tls.is_none() && !is_loopback(settings.listen.ip()) {
            tracing::warn!(
                "the RPC token crosses the network unencrypted: set rpc.tls_certificate_file"
            );
        }
        Ok(Self {
            listener,
            access,
            tls,
            settings: settings.clone(),
        })
    }

    /// Ends only on failure. Dropping the future closes the port and its connections.
    pub async fn serve(self, methods: Methods, probes: Probes) -> io::Error {
        let Self {
            listener,
            access,
            tls,
            settings,
        } = self;
        let listener = match listener
            .set_nonblocking(true)
            .and_then(|()| TcpListener::from_std(listener))
        {
            Ok(listener) => listener,
            Err(error) => return error,
        };
        let (stop, _stops_when_dropped) = stop_channel();
        let request_timeout = Duration::from_secs(settings.request_timeout_seconds.get().into());
        let builder = ServerBuilder::with_config(config()).to_service_builder();
        let front = Arc::new(Front {
            access,
            probes,
            methods,
            tls,
            request_timeout,
            builder,
            stop,
        });
        let clients = Clients::new(&settings);
        let mut connections = JoinSet::new();
        let mut tidy = interval(Duration::from_secs(10));
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((stream, peer)) => {
                        if let Some(admission) = clients.accept(peer.ip()) {
                            connections.spawn(front.clone().greet(stream, admission));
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
    async fn greet(self: Arc<Self>, stream: TcpStream, admission: Admission) {
        // It fails only on a connection that is already gone.
        let _ = stream.set_nodelay(true);
        let Some(tls) = &self.tls else {
            return self.converse(stream, admission).await;
        };
        match timeout(self.request_timeout, tls.accept(stream)).await {
            Ok(Ok(stream)) => self.converse(stream, admission).await,
            Ok(Err(error)) => tracing::debug!(%error, "an RPC client failed the TLS handshake"),
            Err(_) => tracing::debug!("an RPC client did not finish the TLS handshake in time"),
        }
    }

    /// Returns when the connection closes or becomes a WebSocket, which jsonrpsee then owns.
    async fn converse(
        self: Arc<Self>,
        io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        admission: Admission,
    ) {
        let (link, request_timeout) = (Arc::new(Link::new(admission)), self.request_timeout);
        let metered = link.clone();
        let middleware =
            RpcServiceBuilder::new().layer_fn(move |inner| Metered::new(inner, metered.clone()));
        let rpc = self
            .builder
            .clone()
            .set_rpc_middleware(middleware)
            .build(self.methods.clone(), self.stop.clone());
        let routed = link.clone();
        let service = tower::service_fn(move |request| {
            let (front, link, rpc) = (self.clone(), routed.clone(), rpc.clone());
            async move { Ok::<_, Infallible>(front.respond(request, &link, rpc).await) }
        });
        let socket = Socket::new(io, link.clone(), link::STALL_TIMEOUT);
        tokio::select! {
            _ = serve_with_graceful_shutdown(socket, service, pending()) => {}
            () = link.overdue(request_timeout) => {}
        }
    }
}

fn config() -> ServerConfig {
    ServerConfig::builder()
        // Connections are counted as they are accepted; jsonrpsee would miss the idle ones.
        .max_connections(u16::MAX.into())
        .max_request_body_size(MAX_REQUEST_BYTES as u32)
        .max_response_body_size(MAX_REPLY_BYTES as u32)
        .set_batch_request_config(BatchRequestConfig::Limit(MAX_BATCH as u32))
        .max_subscriptions_per_connection(MAX_SUBSCRIPTIONS_PER_SOCKET)
        .set_message_buffer_capacity(BUFFERED_MESSAGES_PER_SOCKET)
        .enable_ws_ping(
            PingConfig::new()
                .ping_interval(PING_INTERVAL)
                .inactive_limit(link::STALL_TIMEOUT),
        )
        .build()
}

fn acceptor(certificate_file: &Path, key_file: &Path) -> Result<TlsAcceptor, BindError> {
    let bad_certificate = |error| BindError::File("tls_certificate_file", error);
    let bad_key = |error| BindError::File("tls_key_file", error);

    let pem = files::read_text(certificate_file, files::SMALL).map_err(bad_certificate)?;
    let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| {
            bad_certificate(FileError::new(
                certificate_file,
                "expected PEM that has a BEGIN CERTIFICATE section",
            ))
        })?;
    let pem = files::read_text(key_file, files::SMALL).map_err(bad_key)?;
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| {
        bad_key(FileError::new(
            key_file,
            "expected a private key in PEM, without a passphrase",
        ))
    })?;

    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, but jsonrpsee's client brings no other"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let mut config = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| {
            let cause = format!(
                "does not go with the certificate {}: {error}",
                certificate_file.display()
            );
            bad_key(FileError::new(key_file, cause))
        })?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}
