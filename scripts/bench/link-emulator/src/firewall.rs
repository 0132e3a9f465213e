//! A stateful firewall: it passes the TCP flows that it saw open, and silently drops the rest.

use std::collections::HashSet;

use crate::packet::{Flow, Packet};

#[derive(Default)]
pub struct Firewall {
    known: HashSet<Flow>,
}

impl Firewall {
    pub fn admits(&mut self, packet: &Packet) -> bool {
        let Some((flow, opens)) = packet.flow() else {
            return true;
        };
        if opens {
            self.known.insert(flow);
        }
        self.known.contains(&flow)
    }

    /// Forgets the flows of one host, or of all.
    pub fn forget(&mut self, host: Option<usize>) {
        self.known.retain(|[(one, _), (other, _)]| {
            host.is_some_and(|host| host != *one && host != *other)
        });
    }
}
