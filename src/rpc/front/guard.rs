//! Keeps the tokens and certificates in step with their files.

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{sync::watch, task::spawn_blocking, time::sleep};

use super::{BindError, access::Access, counters::Counters, sources::Sources, tls::Tls};
use crate::rpc::Settings;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// What callers are held to at present.
#[derive(Clone)]
pub(super) struct Guard {
    pub access: Access,
    pub tls: Option<Tls>,
}

pub(super) struct Reloader {
    settings: Settings,
    pub guard: watch::Sender<Guard>,
    counters: Arc<Counters>,
    /// Apart, so that a broken certificate holds up no revocation.
    access_sources: Sources,
    tls_sources: Sources,
    is_access_broken: bool,
    is_tls_broken: bool,
}

impl Reloader {
    pub fn new(
        settings: &Settings,
        home: &Path,
        counters: Arc<Counters>,
    ) -> Result<Self, BindError> {
        let (mut access_sources, mut tls_sources) = (Sources::new(home), Sources::new(home));
        let (access, left_out) = Access::read(settings, &mut access_sources)?;
        if let Some(error) = left_out {
            return Err(error);
        }
        let tls = Tls::read(settings, &mut tls_sources)?;
        let reloader = Self {
            settings: settings.clone(),
            guard: watch::Sender::new(Guard { access, tls }),
            counters,
            access_sources,
            tls_sources,
            is_access_broken: false,
            is_tls_broken: false,
        };
        reloader.update_counters();
        Ok(reloader)
    }

    pub async fn run(mut self) {
        loop {
            sleep(RELOAD_INTERVAL).await;
            match spawn_blocking(|| self.reloaded()).await {
                Ok(reloader) => self = reloader,
                Err(_) => return,
            }
        }
    }

    /// What cannot be used leaves the last good version in force.
    fn reloaded(mut self) -> Self {
        if self.access_sources.take_change() {
            let result =
                Access::read(&self.settings, &mut self.access_sources).map(|(access, left_out)| {
                    self.guard.send_modify(|guard| guard.access = access);
                    left_out
                });
            self.is_access_broken = !log_reading("tokens and clients", result);
        }
        if self.tls_sources.take_change() {
            let result = Tls::read(&self.settings, &mut self.tls_sources).map(|tls| {
                self.guard.send_modify(|guard| guard.tls = tls);
                None
            });
            self.is_tls_broken = !log_reading("certificates", result);
        }
        self.update_counters();
        self
    }

    fn update_counters(&self) {
        let expiry_s = self
            .guard
            .borrow()
            .tls
            .as_ref()
            .map_or(0, |tls| tls.expiry_s);
        self.counters.certificate_expiry_s.store(expiry_s, Relaxed);
        let is_broken = self.is_access_broken || self.is_tls_broken;
        self.counters.is_access_broken.store(is_broken, Relaxed);
    }
}

/// Returns whether all of it could be used.
fn log_reading(what: &str, result: Result<Option<BindError>, BindError>) -> bool {
    match &result {
        Ok(None) => tracing::info!("the RPC's {what} are read anew"),
        Ok(Some(error)) => {
            tracing::warn!("the RPC's {what} are read anew, and a client is shut out: {error}")
        }
        Err(error) => tracing::error!("the RPC keeps its earlier {what}: {error}"),
    }
    matches!(result, Ok(None))
}
