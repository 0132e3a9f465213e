//! What the commands share: options, output, and the way to an exit status.

pub(super) mod assumption;
pub(super) mod bundle;
pub(super) mod connection;
pub(super) mod errors;
pub(super) mod freshness;
pub(super) mod money;
pub(super) mod output;
pub(super) mod payee;
mod profile;
pub(super) mod queueing;
pub(super) mod results;
pub(super) mod signing;
pub(super) mod spreadsheet;
pub(super) mod submission;
pub(super) mod texts;
pub(super) mod times;
pub(super) mod transaction_file;

use anyhow::{Context, Result};

pub(super) use connection::Connection;
pub(super) use output::{Exit, Output};

/// Runs an asynchronous command on this thread.
pub(super) fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime = runtime.context("cannot start the asynchronous runtime")?;
    let result = runtime.block_on(command);
    // A name lookup that hangs must not keep the process.
    runtime.shutdown_background();
    result
}
