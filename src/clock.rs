//! The machine's wall clock. The core is told the time, and never reads it.

use std::time::{Duration, SystemTime};

pub(crate) fn since_1970() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Milliseconds since 1970.
pub(crate) fn now_ms() -> u64 {
    since_1970().as_millis() as u64
}
