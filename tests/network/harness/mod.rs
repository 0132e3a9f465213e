//! What the process tests share: a network of real nodes, the command line, a load, and waiting.

mod command;
mod load;
mod network;
mod ports;
mod tools;

use std::{
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

pub use command::{PASSPHRASE, PIN, Process, Run, quorate};
pub use load::Load;
pub use network::Network;
pub use ports::Ports;

/// Far longer than anything takes, so that a busy machine fails no test.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(40));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Runs the asynchronous client from a plain test.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    RUNTIME.block_on(future)
}
