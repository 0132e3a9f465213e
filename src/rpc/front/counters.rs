//! What the front counts for the metrics, and its log of callers that were denied.

use std::{
    collections::BTreeMap,
    fmt::Display,
    net::IpAddr,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use jsonrpsee::types::{ErrorObjectOwned, error::METHOD_NOT_FOUND_CODE};

const LOGGED_A_MINUTE: u32 = 20;

pub(crate) struct Counters {
    /// By method: those that succeeded, and those that did not.
    calls: Mutex<BTreeMap<String, [u64; 2]>>,
    pub denied: AtomicU64,
    /// Zero without TLS.
    pub certificate_expiry_s: AtomicU64,
    pub is_access_broken: AtomicBool,
    log_rate: DefaultDirectRateLimiter,
}

impl Counters {
    pub(super) fn new() -> Self {
        let rate = LOGGED_A_MINUTE.try_into().expect("it is not zero");
        Self {
            calls: Mutex::default(),
            denied: 0.into(),
            certificate_expiry_s: 0.into(),
            is_access_broken: false.into(),
            log_rate: RateLimiter::direct(Quota::per_minute(rate)),
        }
    }

    pub fn calls(&self) -> BTreeMap<String, [u64; 2]> {
        self.calls
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// Unknown methods are left out, or a caller could make any number of labels.
    pub(super) fn count_call<T>(&self, method: &str, result: &Result<T, ErrorObjectOwned>) {
        if result
            .as_ref()
            .is_err_and(|error| error.code() == METHOD_NOT_FOUND_CODE)
        {
            return;
        }
        let mut calls = self.calls.lock().unwrap_or_else(PoisonError::into_inner);
        calls.entry(method.into()).or_default()[usize::from(result.is_err())] += 1;
    }

    /// The cause must hold nothing that the caller has chosen.
    pub(super) fn deny(&self, peer: IpAddr, cause: impl Display) {
        let count = self.denied.fetch_add(1, Relaxed) + 1;
        if self.log_rate.check().is_ok() {
            tracing::warn!("denied an RPC caller at {peer} ({count} since the start): {cause}");
        }
    }
}
