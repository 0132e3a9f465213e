//! Tells from a packet's addresses which hosts it travels between.
//!
//! All hosts share one network stack, whose address is 10.0.0.1. Host `a` knows host `b` as
//! `10.A.0.B`, where A and B count from 1. So the destination names both ends, and `b` must see the
//! packet come from `10.B.0.A` for its answer to find the way back.

const SOURCE: usize = 12;
const DESTINATION: usize = 16;
const TCP: u8 = 6;
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

/// The host and port at each end, the lesser first, so that both directions are one flow.
pub type Flow = [(usize, u16); 2];

pub struct Packet {
    pub from: usize,
    pub to: usize,
    bytes: Vec<u8>,
}

impl Packet {
    /// `None` unless it is IPv4, from one host to another.
    pub fn read(bytes: &[u8], hosts: usize) -> Option<Self> {
        let &[10, from, 0, to] = bytes.get(DESTINATION..DESTINATION + 4)? else {
            return None;
        };
        let host = |number: u8| {
            usize::from(number)
                .checked_sub(1)
                .filter(|index| *index < hosts)
        };
        let (from, to) = (host(from)?, host(to)?);
        (bytes[0] >> 4 == 4 && from != to).then(|| Self {
            from,
            to,
            bytes: bytes.into(),
        })
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// For TCP: its flow, and whether it is the packet that opens one.
    pub fn flow(&self) -> Option<(Flow, bool)> {
        let start = 4 * usize::from(self.bytes[0] & 0x0f);
        let header = self
            .bytes
            .get(start..start + 14)
            .filter(|_| self.bytes[9] == TCP)?;
        let port = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
        let mut flow = [(self.from, port(0)), (self.to, port(2))];
        flow.sort();
        Some((flow, header[13] & (SYN | ACK) == SYN))
    }

    /// As its receiver sees it. Bytes move by even distances only, which leaves every checksum
    /// right.
    pub fn into_delivered(mut self) -> Vec<u8> {
        self.bytes[SOURCE..DESTINATION + 4].rotate_left(4);
        self.bytes.swap(SOURCE + 1, SOURCE + 3);
        self.bytes
    }
}
