//! Opens the connections to one node: through a proxy if there is one, and with that node's own TLS.

use std::{env, fmt, sync::Arc, time::Duration};

use futures::{FutureExt, TryFutureExt};
use http::Uri;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::{
        legacy::connect::{HttpConnector, proxy::Tunnel},
        proxy::matcher::Matcher,
    },
    rt::TokioIo,
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, service_fn, util::BoxCloneSyncService};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) type Connector = HttpsConnector<BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>>;

/// What a client shows to one node and to no other, and whom it trusts to vouch for that node.
#[derive(Clone, Default)]
#[must_use]
pub struct Credentials {
    pub(super) token: Option<String>,
    authority: Option<String>,
    identity: Option<(String, String)>,
}

impl Credentials {
    /// A bearer token.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self {
            token: Some(token.into()),
            ..self
        }
    }

    /// Trusts these certificates, in PEM, in place of the system's authorities.
    pub fn authority(self, pem: impl Into<String>) -> Self {
        Self {
            authority: Some(pem.into()),
            ..self
        }
    }

    /// A client certificate with its chain, and its plain private key, both in PEM.
    pub fn certificate(self, chain: impl Into<String>, key: impl Into<String>) -> Self {
        Self {
            identity: Some((chain.into(), key.into())),
            ..self
        }
    }

    pub(super) fn needs_tls(&self) -> bool {
        self.authority.is_some() || self.identity.is_some()
    }

    fn tls(&self) -> Result<ClientConfig, BoxError> {
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, but jsonrpsee brings no other"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let builder = match &self.authority {
            None => builder.with_platform_verifier(),
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                for certificate in certificates(pem, "its authority")? {
                    roots.add(certificate)?;
                }
                builder.with_root_certificates(roots)
            }
        };
        let Some((chain, key)) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| "the client's key is no private key in PEM")?;
        Ok(builder.with_client_auth_cert(certificates(chain, "the client's certificate")?, key)?)
    }

    pub(super) fn connector(&self) -> Result<Connector, BoxError> {
        let variable = |name: &str| {
            env::var(name)
                .or_else(|_| env::var(name.to_lowercase()))
                .unwrap_or_default()
        };
        let proxies = Matcher::builder()
            .https(variable("HTTPS_PROXY"))
            .no(variable("NO_PROXY"));
        let proxies = Arc::new(proxies.build());
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let connect = service_fn(move |uri: Uri| {
            let Some(proxy) = proxies.intercept(&uri) else {
                return tcp.clone().oneshot(uri).err_into().boxed();
            };
            let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp.clone());
            if let Some(secret) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(secret.clone());
            }
            let explain = |error| BoxError::from(format!("HTTPS_PROXY: {error}"));
            tunnel.oneshot(uri).map_err(explain).boxed()
        });
        Ok(HttpsConnectorBuilder::new()
            .with_tls_config(self.tls()?)
            .https_or_http()
            .enable_http1()
            .wrap_connector(BoxCloneSyncService::new(connect)))
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials")
    }
}

fn certificates(pem: &str, what: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let all = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let all = all.ok().filter(|all| !all.is_empty());
    all.ok_or_else(|| format!("{what} is not PEM with a BEGIN CERTIFICATE section"))
}
