//! How long a simulated node takes to send, compute, sign and sync.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Speed {
    /// For all its peers together; `None` for no limit.
    pub uplink_bytes_per_s: Option<u64>,
    pub sync_ms: u64,
    pub execute_ns_per_byte: u64,
    /// To check a signature, and to make one.
    pub signature_us: u64,
    pub signing_ms: u64,
}

impl Speed {
    pub const INSTANT: Self = Self {
        uplink_bytes_per_s: None,
        sync_ms: 0,
        execute_ns_per_byte: 0,
        signature_us: 0,
        signing_ms: 0,
    };

    pub fn executing_us(&self, bytes: usize) -> u64 {
        bytes as u64 * self.execute_ns_per_byte / 1_000
    }

    pub fn sending_us(&self, bytes: usize) -> u64 {
        self.uplink_bytes_per_s
            .map_or(0, |rate| bytes as u64 * 1_000_000 / rate)
    }
}
