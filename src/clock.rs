//! The machine's wall clock. The core is told the time, and never reads it.

use std::time::SystemTime;

/// Milliseconds since 1970.
pub(crate) fn now_ms() -> u64 {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed();
    since_1970.map_or(0, |since| since.as_millis() as u64)
}
