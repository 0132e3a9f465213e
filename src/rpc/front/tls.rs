//! The RPC's certificate, and the authority of its clients'.

use std::{path::Path, sync::Arc};

use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;
use x509_cert::{
    Certificate,
    der::Decode,
    ext::pkix::{SubjectAltName, name::GeneralName},
};

use super::{BindError, sources::Sources};
use crate::{files::FileError, rpc::Settings};

type Chain = Vec<CertificateDer<'static>>;

#[derive(Clone)]
pub(super) struct Tls {
    pub acceptor: TlsAcceptor,
    pub client_authorities: Arc<Chain>,
    /// When the first certificate of its chain expires, in seconds since 1970.
    pub expiry_s: u64,
}

fn read_chain(
    setting: &'static str,
    file: &Path,
    sources: &mut Sources,
) -> Result<Chain, BindError> {
    let pem = sources
        .read(file)
        .map_err(|error| BindError::File(setting, error))?;
    let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Chain, _>>();
    chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| {
        let cause = "expected PEM that has a BEGIN CERTIFICATE section";
        BindError::File(setting, FileError::new(&sources.path(file), cause))
    })
}

impl Tls {
    pub fn read(settings: &Settings, sources: &mut Sources) -> Result<Option<Self>, BindError> {
        let authority_file = settings.tls_client_authority_file.as_ref();
        let (certificate_file, key_file) =
            match (&settings.tls_certificate_file, &settings.tls_key_file) {
                _ if authority_file.is_some() && settings.access_file.is_none() => {
                    return Err(BindError::IdleAuthority);
                }
                (Some(certificate), Some(key)) => (certificate, key),
                (None, None) if authority_file.is_none() => return Ok(None),
                _ => return Err(BindError::HalfOfTls),
            };
        let chain = read_chain("tls_certificate_file", certificate_file, sources)?;
        let expiry_s = chain.iter().filter_map(expiry_s).min().unwrap_or(0);
        let key_path = sources.path(key_file);
        let bad_key =
            |cause: String| BindError::File("tls_key_file", FileError::new(&key_path, cause));
        let pem = sources
            .read(key_file)
            .map_err(|error| BindError::File("tls_key_file", error))?;
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes())
            .map_err(|_| bad_key("expected a private key in PEM, without a passphrase".into()))?;

        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, but jsonrpsee's client brings no other"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let (mut verifier, mut authorities) =
            (WebPkiClientVerifier::no_client_auth(), Chain::new());
        if let Some(file) = authority_file {
            let setting = "tls_client_authority_file";
            authorities = read_chain(setting, file, sources)?;
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(authorities.clone());
            // Probes, and clients with a token, show no certificate.
            verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .allow_unauthenticated()
                .build()
                .map_err(|error| {
                    BindError::File(setting, FileError::new(&sources.path(file), error))
                })?;
        }
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder
                    .with_client_cert_verifier(verifier)
                    .with_single_cert(chain, key)
            })
            .map_err(|error| {
                let certificate = sources.path(certificate_file);
                bad_key(format!(
                    "does not go with the certificate {}: {error}",
                    certificate.display()
                ))
            })?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Some(Self {
            acceptor: Arc::new(config).into(),
            client_authorities: authorities.into(),
            expiry_s,
        }))
    }
}

pub(super) fn expiry_s(certificate: &CertificateDer) -> Option<u64> {
    let certificate = Certificate::from_der(certificate).ok()?;
    Some(
        certificate
            .tbs_certificate()
            .validity()
            .not_after
            .to_unix_duration()
            .as_secs(),
    )
}

/// Its common name and its DNS names, in lower case.
pub(super) fn names(certificate: &CertificateDer) -> Vec<String> {
    let Ok(certificate) = Certificate::from_der(certificate) else {
        return Vec::new();
    };
    let (content, mut names) = (certificate.tbs_certificate(), Vec::new());
    if let Ok(Some(name)) = content.subject().common_name() {
        names.push(name.value().to_lowercase());
    }
    if let Ok(Some((_, SubjectAltName(others)))) = content.get_extension() {
        for other in others {
            if let GeneralName::DnsName(name) = other {
                names.push(name.as_str().to_lowercase());
            }
        }
    }
    names
}
