//! Who may call: the bearer token, and the checks that keep other sites' pages out.

use std::{net::IpAddr, path::Path};

use http::{
    HeaderMap, StatusCode,
    header::{AUTHORIZATION, HOST, ORIGIN, SEC_WEBSOCKET_PROTOCOL},
    uri::Authority,
};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{BindError, is_loopback, response::Refusal};
use crate::{
    files::{self, FileError},
    rpc::Settings,
};

const TOKEN_LENGTHS: std::ops::RangeInclusive<usize> = 16..=1_024;
/// A browser can set no header on a WebSocket but its subprotocols, and a URL would end up in logs.
const TOKEN_PROTOCOL_PREFIX: &str = "token.";

pub(super) struct Access {
    /// Digests have one length, so comparing them reveals nothing of the token's.
    token_digest: Option<[u8; 32]>,
    is_public: bool,
    hosts: Vec<String>,
}

impl Access {
    pub fn new(settings: &Settings, home: &Path) -> Result<Self, BindError> {
        let token_digest = settings
            .token_file
            .as_ref()
            .map(|file| read_token(&home.join(file)))
            .transpose();
        let token_digest = token_digest.map_err(|error| BindError::File("token_file", error))?;
        if token_digest.is_none() && !settings.public && !is_loopback(settings.listen.ip()) {
            return Err(BindError::Exposed(settings.listen));
        }
        let is_name = |host: &str| {
            !host.is_empty()
                && host
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        };
        if let Some(host) = settings.hosts.iter().find(|host| !is_name(host)) {
            return Err(BindError::Host(host.clone()));
        }
        Ok(Self {
            token_digest,
            is_public: settings.public,
            hosts: settings.hosts.clone(),
        })
    }

    /// Browsers name the calling page in `Origin` on every POST and WebSocket.
    pub fn check_origin(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let host = headers.get(HOST).map(|host| host.as_bytes());
        let origin = headers.get(ORIGIN).map(|origin| origin.as_bytes());
        if let Some(origin) = origin {
            let site = origin
                .strip_prefix(b"http://")
                .or_else(|| origin.strip_prefix(b"https://"));
            if !site
                .zip(host)
                .is_some_and(|(site, host)| site.eq_ignore_ascii_case(host))
            {
                let advice =
                    "a page from another origin may not call this node: call it from your server";
                return Err(Refusal::new(StatusCode::FORBIDDEN, advice));
            }
        }
        // A site that points its own name at this node passes the test above, but has no token.
        let is_at_risk = self.token_digest.is_none() && (origin.is_some() || !self.is_public);
        if is_at_risk && host.is_some_and(|host| !self.is_own(host)) {
            let advice = "this node does not know the name in the Host header: use its IP address, or add \
                          the name to rpc.hosts in config.toml";
            return Err(Refusal::new(StatusCode::FORBIDDEN, advice));
        }
        Ok(())
    }

    fn is_own(&self, host: &[u8]) -> bool {
        Authority::try_from(host).is_ok_and(|authority| {
            let name = authority.host();
            name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || name.eq_ignore_ascii_case("localhost")
                || self
                    .hosts
                    .iter()
                    .any(|host| host.eq_ignore_ascii_case(name))
        })
    }

    pub fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let Some(expected) = &self.token_digest else {
            return Ok(());
        };
        let advice = match shown_token(headers) {
            Some(token) if bool::from(Sha256::digest(&token)[..].ct_eq(expected)) => return Ok(()),
            Some(_) => {
                "that is not this node's token: ask its operator for the one in rpc.token_file"
            }
            None => "this node needs a token: send the header 'Authorization: Bearer TOKEN'",
        };
        Err(Refusal::new(StatusCode::UNAUTHORIZED, advice))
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

fn read_token(path: &Path) -> Result<[u8; 32], FileError> {
    let text = files::read_text(path, files::SMALL)?;
    let token = text.trim();
    if !TOKEN_LENGTHS.contains(&token.len()) || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        let (least, most) = TOKEN_LENGTHS.into_inner();
        let cause = format!(
            "expected one token of {least} to {most} ASCII characters without spaces: \
             make one with 'openssl rand -hex 32'"
        );
        return Err(FileError::new(path, cause));
    }
    Ok(Sha256::digest(token).into())
}
