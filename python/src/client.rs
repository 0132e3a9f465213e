//! The connection to a network, and the calls that only read.

use std::{collections::BTreeMap, process, time::Duration};

use pyo3::prelude::*;
use quorate::{
    chain::Height,
    client::{self, Credentials},
    crypto::Hash,
    ledger::{Address, Alias, AssetCode, PaymentId, Units},
};
use serde::Deserialize;
use serde_json::{Value, from_str, json};

use crate::{
    documents::Document,
    failure::{Answer, Failure},
    feed::Feed,
    files,
    keys::{Key, SealingKey},
    paying, proofs,
    runtime::wait,
};

#[pyclass(frozen)]
pub struct Client {
    client: client::Client,
    process: u32,
}

#[derive(Deserialize)]
struct Settings {
    urls: Vec<String>,
    credentials: BTreeMap<String, Own>,
    timeout_ms: u64,
    min_height: u64,
}

/// What one node is shown.
#[derive(Deserialize)]
struct Own {
    token: Option<String>,
    authority: Option<String>,
    identity: Option<(String, String)>,
}

impl From<Own> for Credentials {
    fn from(own: Own) -> Self {
        let mut credentials = Self::default();
        if let Some(token) = own.token {
            credentials = credentials.token(token);
        }
        if let Some(pem) = own.authority {
            credentials = credentials.authority(pem);
        }
        if let Some((chain, key)) = own.identity {
            credentials = credentials.certificate(chain, key);
        }
        credentials
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Question {
    Assets {},
    Resolve {
        text: String,
    },
    Liars {},
    Account {
        address: Address,
    },
    Transaction {
        hash: Hash,
    },
    Payment {
        id: PaymentId,
    },
    Queue {
        address: Address,
        asset: AssetCode,
    },
    HoldsFor {
        address: Address,
    },
    Movement {
        address: Address,
        seq: u64,
    },
    Receipt {
        hash: Hash,
    },
    Statement {
        address: Address,
        times_ms: [u64; 2],
    },
}

async fn answer(client: &client::Client, question: Question) -> Answer<Value> {
    Ok(match question {
        Question::Assets {} => json!(client.assets().await?.assets),
        Question::Resolve { text } => json!(resolve(client, &text).await?),
        Question::Liars {} => {
            let liars = client.liars();
            json!(Vec::from_iter(liars.iter().map(ToString::to_string)))
        }
        Question::Account { address } => json!(client.account(address).await?.account),
        Question::Transaction { hash } => {
            let mut entry = client.transaction(hash).await?;
            client.refresh([&mut entry]).await?;
            json!(entry)
        }
        Question::Payment { id } => {
            let proved = client.payments(&[id]).await?.remove(0);
            json!(proved.value.map(|payment| {
                json!({ "status": payment.status_at(proved.time_ms), "ended_by": payment.ended_by })
            }))
        }
        Question::Queue { address, asset } => {
            json!(
                client
                    .queue(address, asset, usize::MAX)
                    .await?
                    .value
                    .payments
            )
        }
        Question::HoldsFor { address } => {
            json!(client.holds_for(address, usize::MAX).await?.value.holds)
        }
        Question::Movement { address, seq } => {
            let page = client.movements(address, seq.saturating_sub(1), 1).await?;
            json!(page.movements.first())
        }
        Question::Receipt { hash } => json!(client.receipt(hash, None).await?),
        Question::Statement {
            address,
            times_ms: [start, end],
        } => {
            client.close_period(end).await;
            json!(client.statement(address, start..end, None).await?.0)
        }
    })
}

async fn resolve(client: &client::Client, text: &str) -> Answer<Address> {
    if text.parse::<Alias>().is_ok()
        && let Some(directory) = client.directory_or_none().await?
    {
        return Ok(directory.resolve(text)?);
    }
    Ok(text.parse()?)
}

impl Client {
    /// Runs `work` with the connection and the parsed request, and returns its answer as JSON.
    fn run<R, F>(
        &self,
        py: Python<'_>,
        request: &str,
        work: impl FnOnce(client::Client, R) -> F,
    ) -> PyResult<String>
    where
        R: for<'a> Deserialize<'a>,
        F: Future<Output = Answer<Value>> + Send + 'static,
    {
        let work = work(
            self.connection()?,
            from_str(request).map_err(Failure::from)?,
        );
        wait(py, async { Ok(work.await?.to_string()) })
    }

    fn connection(&self) -> Answer<client::Client> {
        if self.process != process::id() {
            return Err(Failure::invalid(
                "this Client was made before a fork; make a new one in each process",
            ));
        }
        Ok(self.client.clone())
    }
}

#[pymethods]
impl Client {
    #[new]
    fn new(py: Python<'_>, settings: &str, genesis: Option<Vec<u8>>) -> PyResult<Self> {
        let settings: Settings = from_str(settings).map_err(Failure::from)?;
        let mut builder = client::Client::builder(settings.urls)
            .timeout(Duration::from_millis(settings.timeout_ms))
            .min_height(Height(settings.min_height));
        if let Some(file) = genesis {
            builder = builder.genesis(proofs::genesis(&file)?);
        }
        for (url, own) in settings.credentials {
            builder = builder.credentials(&url, own.into());
        }
        Ok(Self {
            client: wait(py, async { Ok(builder.connect().await?) })?,
            process: process::id(),
        })
    }

    fn ask(&self, py: Python<'_>, request: &str) -> PyResult<String> {
        self.run(py, request, async |client, question| {
            answer(&client, question).await
        })
    }

    fn act(&self, py: Python<'_>, request: &str, keys: Vec<Key>) -> PyResult<String> {
        self.run(py, request, |client, order| {
            paying::act(client, order, keys)
        })
    }

    fn pay_file(
        &self,
        py: Python<'_>,
        request: &str,
        keys: (Vec<Key>, Vec<SealingKey>),
        file: Vec<u8>,
        book: Option<Vec<u8>>,
    ) -> PyResult<String> {
        self.run(py, request, |client, order| {
            files::pay(client, order, keys, file, book)
        })
    }

    fn submit(&self, py: Python<'_>, request: &str, document: Document) -> PyResult<String> {
        self.run(py, request, |client, waits| document.submit(client, waits))
    }

    fn camt053(
        &self,
        py: Python<'_>,
        request: &str,
        book: Option<Vec<u8>>,
        keys: Vec<SealingKey>,
    ) -> PyResult<String> {
        self.run(py, request, |client, order| {
            proofs::camt053(client, order, book, keys)
        })
    }

    fn watch(&self, cursor: &str, keys: Vec<SealingKey>) -> PyResult<Feed> {
        let cursor = from_str(cursor).map_err(Failure::from)?;
        Ok(Feed::new(self.connection()?, cursor, keys))
    }
}

/// An amount such as `12.50` in an asset's smallest units. It is never rounded.
#[pyfunction]
pub fn to_units(amount: &str, decimals: u8) -> PyResult<u128> {
    Ok(Units::from_amount(amount, decimals)
        .map_err(Failure::from)?
        .0)
}
