//! Follows accounts, a page of movements at a time.

use std::sync::Arc;

use pyo3::prelude::*;
use quorate::client::{Client, Cursor, Keyring};
use serde_json::json;

use crate::{keys::SealingKey, runtime::wait};

/// After an error, Python makes a new one at the last movement that it has handed out.
#[pyclass(frozen)]
pub struct Feed(Arc<State>);

struct State {
    client: Client,
    keyring: Keyring,
    watch: tokio::sync::Mutex<quorate::client::Watch>,
}

pub fn keyring(keys: Vec<SealingKey>) -> Keyring {
    Keyring::new(keys.into_iter().map(|key| key.0).collect(), Vec::new())
}

impl Feed {
    pub fn new(client: Client, cursor: Cursor, keys: Vec<SealingKey>) -> Self {
        Self(Arc::new(State {
            watch: client.watch(cursor).into(),
            keyring: keyring(keys),
            client,
        }))
    }
}

#[pymethods]
impl Feed {
    /// An account and some of its movements; `null` if it has caught up, unless it `waits`.
    fn page(&self, py: Python<'_>, waits: bool) -> PyResult<String> {
        let state = self.0.clone();
        wait(py, async move {
            let mut watch = state.watch.lock().await;
            let page = if waits {
                Some(watch.next().await?)
            } else {
                watch.try_next().await?
            };
            let Some((account, lines)) = page else {
                return Ok("null".into());
            };
            let bookings = state.client.bookings(lines, &state.keyring).await?;
            Ok(json!([account, bookings]).to_string())
        })
    }
}
