//! Each client address's share of connections, calls and memory.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    num::NonZeroU32,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{budget::Account, is_loopback};
use crate::{api::MAX_BATCH, rpc::Settings};

pub(super) struct Clients {
    max_connections: usize,
    max_connections_per_client: usize,
    places: Arc<Semaphore>,
    memory_left: Arc<AtomicUsize>,
    remote: Mutex<HashMap<IpAddr, Arc<Client>>>,
    last_id: AtomicU64,
    remote_rate: Arc<Rate>,
    loopback_rate: Arc<Rate>,
}

/// An address, or one connection from loopback, where every caller has the same address.
pub(super) struct Client {
    pub id: u64,
    pub reading: Arc<tokio::sync::Mutex<()>>,
    places: Arc<Semaphore>,
    memory_taken: Arc<AtomicUsize>,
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
    pub client: Arc<Client>,
    pub memory: Account,
    address: IpAddr,
    rate: Arc<Rate>,
    _permits: Vec<OwnedSemaphorePermit>,
}

impl Clients {
    pub fn new(settings: &Settings) -> Self {
        let max_connections = settings.max_connections.get().into();
        let memory_bytes = usize::from(settings.memory_mb.get()) << 20;
        Self {
            max_connections,
            max_connections_per_client: settings.max_connections_per_client.get().into(),
            places: Semaphore::new(max_connections).into(),
            memory_left: AtomicUsize::new(memory_bytes).into(),
            remote: Mutex::default(),
            last_id: AtomicU64::default(),
            remote_rate: Rate::new(settings.calls_per_second, "calls_per_second"),
            loopback_rate: Rate::new(
                settings.loopback_calls_per_second,
                "loopback_calls_per_second",
            ),
        }
    }

    pub fn accept(&self, address: IpAddr) -> Admission {
        let address = client_of(address);
        let (client, rate) = if address.is_loopback() {
            (self.new_client(), &self.loopback_rate)
        } else {
            let mut remote = self.remote.lock().unwrap_or_else(PoisonError::into_inner);
            let new = || self.new_client();
            (
                remote.entry(address).or_insert_with(new).clone(),
                &self.remote_rate,
            )
        };
        let (_permits, turned_away) = match self.admit(&client) {
            Ok(permits) => (permits, None),
            Err(cause) => (Vec::new(), Some(cause)),
        };
        Admission {
            turned_away,
            memory: Account::new(self.memory_left.clone(), client.memory_taken.clone()),
            client,
            address,
            rate: rate.clone(),
            _permits,
        }
    }

    fn new_client(&self) -> Arc<Client> {
        Arc::new(Client {
            id: self.last_id.fetch_add(1, Relaxed),
            reading: Arc::default(),
            places: Semaphore::new(self.max_connections_per_client).into(),
            memory_taken: Arc::default(),
        })
    }

    fn admit(&self, client: &Client) -> Result<Vec<OwnedSemaphorePermit>, String> {
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            let most = self.max_connections;
            format!("this node has its limit of {most} connections (rpc.max_connections): try again shortly")
        })?;
        let most = self.max_connections_per_client;
        let own = client.places.clone().try_acquire_owned().map_err(|_| {
            format!("your address has its limit of {most} connections (rpc.max_connections_per_client): reuse them")
        })?;
        Ok(vec![place, own])
    }

    /// Keeps the tables to the size of the recent crowd.
    pub fn forget_idle_clients(&self) {
        let mut remote = self.remote.lock().unwrap_or_else(PoisonError::into_inner);
        remote.retain(|_, client| Arc::strong_count(client) > 1);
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
        match limiter.check_key_n(&self.address, calls) {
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
