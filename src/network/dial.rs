//! Addresses: where to listen, where to dial, and when to dial again.

use std::{
    net::{IpAddr, SocketAddr, TcpListener},
    time::Duration,
};

use libp2p::{Multiaddr, multiaddr::Protocol};
use tokio::time::Instant;

use super::NetworkError;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(800);
const REFUSED_PAUSE: Duration = Duration::from_secs(5);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

/// libp2p would share a port with another node, unnoticed.
pub(super) fn check_free(listen: &Multiaddr) -> Result<(), NetworkError> {
    let address = match listen.iter().collect::<Vec<_>>()[..] {
        [Protocol::Ip4(ip), Protocol::Tcp(port)] => SocketAddr::new(ip.into(), port),
        [Protocol::Ip6(ip), Protocol::Tcp(port)] => SocketAddr::new(ip.into(), port),
        _ => {
            return Err(NetworkError(format!(
                "cannot listen on {listen}: write it as /ip4/0.0.0.0/tcp/7500"
            )));
        }
    };
    TcpListener::bind(address).map(drop).map_err(|error| {
        NetworkError(format!(
            "cannot listen for peers on {address}: {error}; stop whatever has that port, or change `listen` in config.toml"
        ))
    })
}

/// Looks names up anew for each dial, since a peer may come back at another address.
pub(super) async fn resolve(address: Multiaddr) -> Vec<Multiaddr> {
    let parts: Vec<_> = address.iter().collect();
    let (host, port, fits): (_, _, fn(&IpAddr) -> bool) = match &parts[..] {
        [Protocol::Dns4(host), Protocol::Tcp(port), ..] => (host, *port, IpAddr::is_ipv4),
        [Protocol::Dns6(host), Protocol::Tcp(port), ..] => (host, *port, IpAddr::is_ipv6),
        [Protocol::Dns(host), Protocol::Tcp(port), ..] => (host, *port, |_| true),
        _ => return vec![address.clone()],
    };
    let found = tokio::time::timeout(
        LOOKUP_TIMEOUT,
        tokio::net::lookup_host((host.as_ref(), port)),
    )
    .await;
    let ips = found
        .into_iter()
        .flatten()
        .flatten()
        .map(|socket| socket.ip())
        .filter(fits);
    ips.map(|ip| Multiaddr::from(ip).with(Protocol::Tcp(port)))
        .collect()
}

/// A short, capped back-off.
pub(super) struct Redial {
    /// `None` while a dial or a connection is under way.
    pub due: Option<Instant>,
    pause: Duration,
}

impl Redial {
    pub fn now() -> Self {
        Self {
            due: Some(Instant::now()),
            pause: FIRST_PAUSE,
        }
    }

    /// For a peer that answers, and keeps refusing this node.
    pub fn much_later(&mut self) {
        self.later(REFUSED_PAUSE);
    }

    /// The jitter keeps nodes from dialling in step.
    pub fn later(&mut self, extra: Duration) {
        let share = 0.5 + f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
        self.due = Some(Instant::now() + self.pause.mul_f64(share) + extra);
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
    }
}
