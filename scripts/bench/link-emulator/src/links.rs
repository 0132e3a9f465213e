//! A packet's way: its sender's uplink, half the pair's round trip, and its receiver's downlink.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    time::{Duration, Instant},
};

use crate::{firewall::Firewall, order::Order, packet::Packet};

/// A packet that would wait longer for a line is dropped.
const QUEUE: Duration = Duration::from_millis(100);

/// One direction of one host's link.
#[derive(Clone)]
struct Line {
    bits_per_s: f64,
    free_at: Instant,
    carried_bytes: usize,
}

impl Line {
    /// When the packet has passed, unless the queue is full.
    fn carry(&mut self, packet: &Packet, now: Instant) -> Option<Instant> {
        if self.free_at > now + QUEUE {
            return None;
        }
        let busy = Duration::from_secs_f64(8.0 * packet.size() as f64 / self.bits_per_s);
        self.free_at = self.free_at.max(now) + busy;
        self.carried_bytes += packet.size();
        Some(self.free_at)
    }
}

enum Reaches {
    Downlink,
    Receiver,
}

pub struct Links {
    uplinks: Vec<Line>,
    downlinks: Vec<Line>,
    round_trips: (Duration, Duration),
    loss: f64,
    out_until: Instant,
    firewall: Firewall,
    /// By when each is due, and then by its number, which keeps packets of one instant in order.
    under_way: BTreeMap<(Instant, u64), (Reaches, Packet)>,
    packets: u64,
    dice: RandomState,
}

impl Links {
    /// They are fast and short until told otherwise.
    pub fn new(hosts: usize) -> Self {
        let line = Line {
            bits_per_s: 1e9,
            free_at: Instant::now(),
            carried_bytes: 0,
        };
        Self {
            uplinks: vec![line.clone(); hosts],
            downlinks: vec![line; hosts],
            round_trips: Default::default(),
            loss: 0.0,
            out_until: Instant::now(),
            firewall: Firewall::default(),
            under_way: BTreeMap::new(),
            packets: 0,
            dice: RandomState::new(),
        }
    }

    pub fn obey(&mut self, order: Order, now: Instant) {
        match order {
            Order::Rate { bits_per_s, host } => {
                for index in host.map_or(0..self.uplinks.len(), |host| host..host + 1) {
                    self.uplinks[index].bits_per_s = bits_per_s;
                    self.downlinks[index].bits_per_s = bits_per_s;
                }
            }
            Order::RoundTrips { least, most } => self.round_trips = (least, most),
            Order::Loss { share } => self.loss = share,
            Order::Outage { length } => self.out_until = now + length,
            Order::Forget { host } => self.firewall.forget(host),
            Order::Count => {}
        }
    }

    pub fn counters(&self) -> String {
        let bytes = |lines: &[Line]| {
            lines
                .iter()
                .map(|line| line.carried_bytes)
                .collect::<Vec<_>>()
        };
        format!(
            r#"{{"sent": {:?}, "received": {:?}}}"#,
            bytes(&self.uplinks),
            bytes(&self.downlinks)
        )
    }

    pub fn send(&mut self, packet: Packet, now: Instant) {
        self.packets += 1;
        if now < self.out_until {
            return;
        }
        let Some(sent) = self.uplinks[packet.from].carry(&packet, now) else {
            return;
        };
        let is_lost = (self.dice.hash_one(self.packets) as f64) < self.loss * u64::MAX as f64;
        if !is_lost && self.firewall.admits(&packet) {
            let due = sent + self.round_trip(packet.from, packet.to) / 2;
            self.under_way
                .insert((due, self.packets), (Reaches::Downlink, packet));
        }
    }

    /// The next packet that has reached its receiver by now.
    pub fn next_delivery(&mut self, now: Instant) -> Option<Packet> {
        loop {
            let next = self
                .under_way
                .first_entry()
                .filter(|next| next.key().0 <= now)?;
            let ((due, number), (reaches, packet)) = next.remove_entry();
            match reaches {
                _ if due < self.out_until => {}
                Reaches::Downlink => {
                    if let Some(due) = self.downlinks[packet.to].carry(&packet, due) {
                        self.under_way
                            .insert((due, number), (Reaches::Receiver, packet));
                    }
                }
                Reaches::Receiver => return Some(packet),
            }
        }
    }

    /// The pairs 0-1, 0-2, 1-2, 0-3 and so on have ever longer round trips, in even steps.
    fn round_trip(&self, one: usize, other: usize) -> Duration {
        let pairs_among = |hosts: usize| hosts * (hosts - 1) / 2;
        let place = pairs_among(one.max(other)) + one.min(other);
        let steps = (pairs_among(self.uplinks.len()) - 1).max(1);
        let (least, most) = self.round_trips;
        least + (most - least) * place as u32 / steps as u32
    }
}
