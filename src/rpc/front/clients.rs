//! Each client address's share of connections and calls.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    num::NonZeroU32,
    sync::{Arc, Mutex, PoisonError},
};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::is_loopback;
use crate::{api::MAX_BATCH, rpc::Settings};

/// Connections past a limit that are kept just long enough to be told so; any more are closed
/// unread.
const MAX_TURNED_AWAY: usize = 64;

pub(super) struct Clients {
    max_connections: usize,
    max_connections_per_client: usize,
    places: Arc<Semaphore>,
    places_by_client: Mutex<HashMap<IpAddr, Arc<Semaphore>>>,
    refusals: Arc<Semaphore>,
    remote_rate: Arc<Rate>,
    loopback_rate: Arc<Rate>,
}

struct Rate {
    limiter: DefaultKeyedRateLimiter<IpAddr>,
    per_second: NonZeroU32,
    setting: &'static str,
}

/// One connection's claim on the limits, given up when it is dropped.
pub(super) struct Admission {
    /// Why the connection may not stay, if it may not.
    pub turned_away: Option<String>,
    client: IpAddr,
    rate: Arc<Rate>,
    _permits: Vec<OwnedSemaphorePermit>,
}

impl Clients {
    pub fn new(settings: &Settings) -> Self {
        let max_connections = settings.max_connections.get().into();
        Self {
            max_connections,
            max_connections_per_client: settings.max_connections_per_client.get().into(),
            places: Semaphore::new(max_connections).into(),
            places_by_client: Mutex::default(),
            refusals: Semaphore::new(MAX_TURNED_AWAY).into(),
            remote_rate: Rate::new(settings.calls_per_second, "calls_per_second"),
            loopback_rate: Rate::new(
                settings.loopback_calls_per_second,
                "loopback_calls_per_second",
            ),
        }
    }

    pub fn accept(&self, address: IpAddr) -> Option<Admission> {
        let client = client_of(address);
        let rate = if client.is_loopback() {
            &self.loopback_rate
        } else {
            &self.remote_rate
        }
        .clone();
        let (_permits, turned_away) = match self.admit(client) {
            Ok(permits) => (permits, None),
            Err(cause) => (
                vec![self.refusals.clone().try_acquire_owned().ok()?],
                Some(cause),
            ),
        };
        Some(Admission {
            turned_away,
            client,
            rate,
            _permits,
        })
    }

    fn admit(&self, client: IpAddr) -> Result<Vec<OwnedSemaphorePermit>, String> {
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            let most = self.max_connections;
            format!("this node has its limit of {most} connections (rpc.max_connections): try again shortly")
        })?;
        if client.is_loopback() {
            return Ok(vec![place]);
        }
        let most = self.max_connections_per_client;
        let mut places = self
            .places_by_client
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let own = places
            .entry(client)
            .or_insert_with(|| Semaphore::new(most).into())
            .clone();
        let own = own.try_acquire_owned().map_err(|_| {
            format!("your address has its limit of {most} connections (rpc.max_connections_per_client): reuse them")
        })?;
        Ok(vec![place, own])
    }

    /// Keeps the tables to the size of the recent crowd.
    pub fn forget_idle_clients(&self) {
        let mut places = self
            .places_by_client
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        places.retain(|_, places| Arc::strong_count(places) > 1);
        self.remote_rate.limiter.retain_recent();
    }
}

impl Rate {
    fn new(per_second: NonZeroU32, setting: &'static str) -> Arc<Self> {
        // However low the rate, the largest batch must be able to pass.
        let burst = per_second.max(const { NonZeroU32::new(MAX_BATCH as u32).unwrap() });
        let limiter = RateLimiter::keyed(Quota::per_second(per_second).allow_burst(burst));
        Arc::new(Self {
            limiter,
            per_second,
            setting,
        })
    }
}

impl Admission {
    pub fn spend(&self, calls: usize) -> Result<(), String> {
        let Some(calls) = NonZeroU32::new(calls.try_into().unwrap_or(u32::MAX)) else {
            return Ok(());
        };
        let Rate {
            limiter,
            per_second,
            setting,
        } = &*self.rate;
        match limiter.check_key_n(&self.client, calls) {
            Ok(Ok(())) => Ok(()),
            _ => Err(format!(
                "your address is past {per_second} calls a second (rpc.{setting}): slow down"
            )),
        }
    }
}

/// One machine commonly holds a whole IPv6 /64, and always all of loopback.
fn client_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        address if is_loopback(address) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}
