//! The `[rpc]` table of config.toml.

use std::{
    net::{Ipv4Addr, SocketAddr},
    num::{NonZeroU16, NonZeroU32},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

/// Relative paths start at the node's home folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    /// Any address but loopback needs `access_file`, `token_file` or `public`.
    pub listen: SocketAddr,
    /// Names the clients, and what each may do.
    pub access_file: Option<PathBuf>,
    /// Holds one bearer token, which may do everything.
    pub token_file: Option<PathBuf>,
    /// Serve anyone who can reach `listen`, without a token.
    pub public: bool,
    /// DNS names under which a browser may use a node that has no token.
    pub hosts: Vec<String>,
    /// The certificate chain, in PEM.
    pub tls_certificate_file: Option<PathBuf>,
    pub tls_key_file: Option<PathBuf>,
    /// The authority of the clients' certificates, in PEM.
    pub tls_client_authority_file: Option<PathBuf>,
    pub max_connections: NonZeroU16,
    /// Does not apply to loopback.
    pub max_connections_per_client: NonZeroU16,
    /// For the requests and replies of all connections together.
    pub memory_mb: NonZeroU16,
    /// For each client address but loopback. Every call of a batch counts.
    pub calls_per_second: NonZeroU32,
    pub loopback_calls_per_second: NonZeroU32,
    /// The time allowed for each of the TLS handshake, a request's headers and its body.
    pub request_timeout_seconds: NonZeroU16,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 7400).into(),
            access_file: None,
            tls_client_authority_file: None,
            token_file: None,
            public: false,
            hosts: Vec::new(),
            tls_certificate_file: None,
            tls_key_file: None,
            max_connections: const { NonZeroU16::new(512).unwrap() },
            max_connections_per_client: const { NonZeroU16::new(128).unwrap() },
            memory_mb: const { NonZeroU16::new(256).unwrap() },
            calls_per_second: const { NonZeroU32::new(5_000).unwrap() },
            loopback_calls_per_second: const { NonZeroU32::new(200_000).unwrap() },
            request_timeout_seconds: const { NonZeroU16::new(10).unwrap() },
        }
    }
}
