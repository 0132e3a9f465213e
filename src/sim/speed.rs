//! How long a simulated node takes to send, compute and sync.

/// What a step has done that takes time.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Work {
    pub syncs: u64,
    pub executed_bytes: u64,
    pub signatures: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Speed {
    /// For all its peers together; `None` for no limit.
    pub uplink_bytes_per_s: Option<u64>,
    pub sync_ms: u64,
    pub execute_ns_per_byte: u64,
    pub signature_us: u64,
}

impl Speed {
    pub const INSTANT: Self = Self {
        uplink_bytes_per_s: None,
        sync_ms: 0,
        execute_ns_per_byte: 0,
        signature_us: 0,
    };

    pub fn time_us(&self, work: Work) -> u64 {
        work.syncs * self.sync_ms * 1_000
            + work.executed_bytes * self.execute_ns_per_byte / 1_000
            + work.signatures * self.signature_us
    }

    pub fn sending_us(&self, bytes: usize) -> u64 {
        self.uplink_bytes_per_s
            .map_or(0, |rate| bytes as u64 * 1_000_000 / rate)
    }
}
