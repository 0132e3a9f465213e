//! Who is at the other end of a connection, and what they were last granted.

use std::{
    future::pending,
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use http::{HeaderMap, StatusCode};
use rustls::pki_types::CertificateDer;
use tokio::{sync::watch, time::sleep};

use super::{
    access::{self, Grant, Right, Shown},
    counters::Counters,
    guard::Guard,
    response::Refusal,
    tls,
};
use crate::clock;

pub(super) struct Pass {
    peer: IpAddr,
    guard: watch::Receiver<Guard>,
    pub counters: Arc<Counters>,
    /// The authorities that its certificate was checked against, and when that expires.
    certified: Option<(Arc<Vec<CertificateDer<'static>>>, u64)>,
    /// As of its last request. A WebSocket keeps those of the request that opened it.
    last: Mutex<Identity>,
}

#[derive(Clone, Default)]
struct Identity {
    shown: Shown,
    grant: Option<Arc<Grant>>,
}

impl Pass {
    pub fn new(peer: IpAddr, guard: watch::Receiver<Guard>, counters: Arc<Counters>) -> Self {
        Self {
            peer,
            guard,
            counters,
            certified: None,
            last: Mutex::default(),
        }
    }

    pub fn on_certificate(&mut self, certificate: &CertificateDer, tls: &tls::Tls) {
        self.last().shown.names = tls::names(certificate).into();
        let expiry_s = tls::expiry_s(certificate).unwrap_or(0);
        self.certified = Some((tls.client_authorities.clone(), expiry_s));
    }

    fn last(&self) -> MutexGuard<'_, Identity> {
        self.last.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn deny(&self, cause: impl std::fmt::Display) {
        self.counters.deny(self.peer, cause);
    }

    /// Finds out who has sent this request.
    pub fn identify(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let mut last = self.last();
        last.shown.token_digest = access::token_digest(headers);
        let grant = self.guard.borrow().access.grant(&last.shown);
        last.grant = grant.clone().ok();
        grant.map(drop).map_err(|advice| {
            self.deny(advice);
            Refusal::new(StatusCode::UNAUTHORIZED, advice)
        })
    }

    pub fn check(&self, right: Right) -> Result<(), String> {
        let grant = self.last().grant.clone().ok_or("no client is known")?;
        grant.check(right).inspect_err(|cause| self.deny(cause))
    }

    /// Ends when what the connection was granted no longer holds, so that a revocation reaches an
    /// open WebSocket too.
    pub async fn revoked(&self) {
        let mut guard = self.guard.clone();
        let changed = async {
            while guard.changed().await.is_ok() {
                if !self.still_holds() {
                    return;
                }
            }
            pending().await
        };
        let Some((_, expiry_s)) = self.certified else {
            return changed.await;
        };
        let now = clock::since_1970();
        tokio::select! {
            () = changed => {}
            () = sleep(Duration::from_secs(expiry_s).saturating_sub(now)) => {}
        }
    }

    fn still_holds(&self) -> bool {
        let Identity { shown, grant } = self.last().clone();
        let guard = self.guard.borrow();
        let authorities = guard.tls.as_ref().map(|tls| &tls.client_authorities);
        self.certified
            .as_ref()
            .is_none_or(|(then, _)| Some(then) == authorities)
            && (grant.is_none() || guard.access.grant(&shown).ok() == grant)
    }
}
