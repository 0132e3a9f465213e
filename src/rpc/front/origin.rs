//! The checks that keep other sites' pages out.

use std::net::IpAddr;

use http::{
    HeaderMap, StatusCode,
    header::{HOST, ORIGIN},
    uri::Authority,
};

use super::{BindError, is_loopback, response::Refusal};
use crate::rpc::Settings;

pub(super) struct Origins {
    is_guarded: bool,
    is_public: bool,
    hosts: Vec<String>,
}

impl Origins {
    pub fn new(settings: &Settings) -> Result<Self, BindError> {
        let is_guarded = settings.token_file.is_some() || settings.access_file.is_some();
        if !is_guarded && !settings.public && !is_loopback(settings.listen.ip()) {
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
            is_guarded,
            is_public: settings.public,
            hosts: settings.hosts.clone(),
        })
    }

    /// Browsers name the calling page in `Origin` on every POST and WebSocket.
    pub fn check(&self, headers: &HeaderMap) -> Result<(), Refusal> {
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
        let is_at_risk = !self.is_guarded && (origin.is_some() || !self.is_public);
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
}
