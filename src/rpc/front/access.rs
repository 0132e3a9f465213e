//! Who may call, and what: the named clients, with their tokens and certificates.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use http::{
    HeaderMap,
    header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL},
};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{BindError, sources::Sources};
use crate::{
    crypto::Hash,
    files::{self, FileError},
    ledger::Name,
    rpc::Settings,
};

const TOKEN_LENGTHS: std::ops::RangeInclusive<usize> = 16..=1_024;
const MAX_CLIENTS: usize = 1_024;
/// A browser can set no header on a WebSocket but its subprotocols, and a URL would end up in logs.
const TOKEN_PROTOCOL_PREFIX: &str = "token.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Right {
    Read,
    Submit,
    Metrics,
}

impl Right {
    pub fn for_method(method: &str) -> Self {
        if method == "submit" {
            Self::Submit
        } else {
            Self::Read
        }
    }
}

/// What one client may do.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Grant {
    name: String,
    rights: Vec<Right>,
}

impl Grant {
    fn everything(name: &str) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            rights: vec![Right::Read, Right::Submit, Right::Metrics],
        })
    }

    pub fn check(&self, right: Right) -> Result<(), String> {
        if self.rights.contains(&right) {
            return Ok(());
        }
        Err(format!(
            "the client {} lacks the right \"{}\": ask the node's operator for it",
            self.name,
            format!("{right:?}").to_lowercase()
        ))
    }
}

/// What a caller has shown.
#[derive(Clone, Default)]
pub(super) struct Shown {
    /// Digests have one length, so comparing them reveals nothing of a token's.
    pub token_digest: Option<Hash>,
    /// In a certificate that the clients' authority has signed.
    pub names: Arc<[String]>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AccessFile {
    #[serde(rename = "format")]
    _format: u32,
    #[serde(default)]
    client: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: Name,
    may: Vec<Right>,
    token_file: Option<PathBuf>,
    /// As text, since an error would repeat a token that was put here by mistake.
    token_sha256: Option<String>,
    certificate_name: Option<String>,
}

#[derive(Clone, PartialEq)]
enum Proof {
    Token(Hash),
    Certificate(String),
}

#[derive(Clone, Default)]
pub(super) struct Access {
    /// Where the node asks for nothing.
    anybody: Option<Arc<Grant>>,
    clients: Vec<(Proof, Arc<Grant>)>,
}

impl Access {
    /// The second part is why some clients were left out. Deleting a token's file must revoke it.
    pub fn read(
        settings: &Settings,
        sources: &mut Sources,
    ) -> Result<(Self, Option<BindError>), BindError> {
        let (mut access, mut left_out) = (Self::default(), None);
        if let Some(file) = &settings.token_file {
            match read_token(file, sources) {
                Ok(digest) => {
                    let grant = Grant::everything("of rpc.token_file");
                    access.clients.push((Proof::Token(digest), grant));
                }
                Err(error) => left_out = Some(BindError::File("token_file", error)),
            }
        }
        let Some(file) = &settings.access_file else {
            let is_open = settings.token_file.is_none();
            access.anybody = is_open.then(|| Grant::everything("anybody"));
            return Ok((access, left_out));
        };
        let unusable = |error| BindError::File("access_file", error);
        let path = sources.path(file);
        let wrong = |cause: String| unusable(FileError::new(&path, cause));
        let AccessFile {
            client: entries, ..
        } = files::parse_toml(&sources.read(file).map_err(unusable)?).map_err(wrong)?;
        if entries.len() > MAX_CLIENTS {
            return Err(wrong(format!("it has over {MAX_CLIENTS} clients")));
        }
        for entry in entries {
            let name = entry.name.to_string();
            let wrong = |cause| wrong(format!("the client {name} {cause}"));
            let proof = match (entry.token_file, entry.token_sha256, entry.certificate_name) {
                (Some(file), None, None) => match read_token(&file, sources) {
                    Ok(digest) => Proof::Token(digest),
                    Err(error) => {
                        left_out = Some(unusable(error));
                        continue;
                    }
                },
                (None, Some(hex), None) => Proof::Token(
                    hex.parse()
                        .map_err(|_| wrong("has a token_sha256 that is not 64 hex digits"))?,
                ),
                (None, None, Some(_)) if settings.tls_client_authority_file.is_none() => {
                    return Err(wrong(
                        "has a certificate, which needs rpc.tls_client_authority_file",
                    ));
                }
                (None, None, Some(certified)) => Proof::Certificate(certified.to_lowercase()),
                _ => {
                    return Err(wrong(
                        "needs exactly one of token_file, token_sha256 and certificate_name",
                    ));
                }
            };
            if access.clients.iter().any(|(other, _)| *other == proof) {
                return Err(wrong("has the token or certificate of an earlier one"));
            }
            access.clients.push((
                proof,
                Arc::new(Grant {
                    name,
                    rights: entry.may,
                }),
            ));
        }
        Ok((access, left_out))
    }

    /// A token, where one is shown, decides alone.
    pub fn grant(&self, shown: &Shown) -> Result<Arc<Grant>, &'static str> {
        let fits = |(proof, _): &&(Proof, _)| match (proof, shown.token_digest) {
            (Proof::Token(expected), Some(digest)) => expected.0.ct_eq(&digest.0).into(),
            (Proof::Certificate(name), None) => shown.names.contains(name),
            _ => false,
        };
        let client = self.clients.iter().find(fits).map(|(_, grant)| grant);
        self.anybody.as_ref().or(client).cloned().ok_or(if shown.token_digest.is_some() {
            "that is not this node's token: ask its operator for one"
        } else if shown.names.is_empty() {
            "this node needs a token: send the header 'Authorization: Bearer TOKEN'"
        } else {
            "this node knows no client by the name in that certificate: ask its operator to add it"
        })
    }
}

/// The subprotocols that a WebSocket's opening request offers.
pub(super) fn protocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lists = headers
        .get_all(SEC_WEBSOCKET_PROTOCOL)
        .into_iter()
        .filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim)
}

pub(super) fn token_digest(headers: &HeaderMap) -> Option<Hash> {
    shown_token(headers).map(|token| Hash(Sha256::digest(token).into()))
}

fn shown_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    match headers.get(AUTHORIZATION) {
        Some(value) => {
            let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
            scheme
                .eq_ignore_ascii_case("bearer")
                .then(|| token.trim().into())
        }
        None => hex::decode(
            protocols(headers).find_map(|name| name.strip_prefix(TOKEN_PROTOCOL_PREFIX))?,
        )
        .ok(),
    }
}

fn read_token(file: &Path, sources: &mut Sources) -> Result<Hash, FileError> {
    let text = sources.read(file)?;
    let token = text.trim();
    if !TOKEN_LENGTHS.contains(&token.len()) || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        let (least, most) = TOKEN_LENGTHS.into_inner();
        let cause = format!(
            "expected one token of {least} to {most} ASCII characters without spaces: \
             make one with 'openssl rand -hex 32'"
        );
        return Err(FileError::new(&sources.path(file), cause));
    }
    Ok(Hash(Sha256::digest(token).into()))
}
