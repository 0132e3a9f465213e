//! Runs Rust's futures for a Python caller, without the interpreter's lock and with Ctrl-C heeded.

use std::{
    process,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use pyo3::{exceptions::PyRuntimeError, prelude::*};
use tokio::{
    runtime::{Builder, Runtime},
    time::timeout,
};

use crate::failure::Answer;

const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
const THREADS: usize = 2;

/// One for each process, since a fork leaves the parent's threads behind.
fn runtime() -> PyResult<&'static Runtime> {
    static CURRENT: Mutex<Option<(u32, &Runtime)>> = Mutex::new(None);
    let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((owner, runtime)) = *current
        && owner == process::id()
    {
        return Ok(runtime);
    }
    let runtime = Builder::new_multi_thread()
        .worker_threads(THREADS)
        .thread_name("quorate")
        .enable_all()
        .build()?;
    let runtime = &*Box::leak(Box::new(runtime));
    *current = Some((process::id(), runtime));
    Ok(runtime)
}

/// An exception from a signal's handler drops the work, which then sends nothing more.
pub fn wait<T: Send + 'static>(
    py: Python<'_>,
    work: impl Future<Output = Answer<T>> + Send + 'static,
) -> PyResult<T> {
    let runtime = runtime()?;
    let mut task = runtime.spawn(work);
    loop {
        let slice = async { timeout(SIGNAL_INTERVAL, &mut task).await };
        if let Ok(ended) = py.detach(|| runtime.block_on(slice)) {
            return Ok(ended.map_err(|error| PyRuntimeError::new_err(error.to_string()))??);
        }
        py.check_signals().inspect_err(|_| task.abort())?;
    }
}

/// As [`wait`], for work that blocks its thread.
pub fn compute<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> Answer<T> + Send + 'static,
) -> PyResult<T> {
    wait(py, blocking(work))
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let ended = tokio::task::spawn_blocking(work).await;
    ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
