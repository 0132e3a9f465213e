//! The files that several parties sign: one transaction, or a bundle of payments.

use encoding_rs::UTF_8;
use pyo3::prelude::*;
use quorate::{
    amounts::Assets,
    client::Client,
    payments::{Bundle, TransactionFile},
    words,
};
use serde_json::{Value, json};

use crate::{
    failure::{Answer, Failure},
    files,
    keys::Key,
    proofs,
    runtime::compute,
};

#[derive(Clone)]
enum Kind {
    Transaction(TransactionFile),
    Bundle(Bundle),
}

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Document(Kind);

#[pymethods]
impl Document {
    #[new]
    fn new(py: Python<'_>, file: Vec<u8>) -> PyResult<Self> {
        compute(py, move || {
            let (text, ..) = UTF_8.decode(&file);
            Ok(Self(if Bundle::is_in(&text) {
                Kind::Bundle(Bundle::parse(&text)?)
            } else {
                Kind::Transaction(TransactionFile::parse(&text)?)
            }))
        })
    }

    fn is_bundle(&self) -> bool {
        matches!(self.0, Kind::Bundle(_))
    }

    fn to_json(&self) -> String {
        match &self.0 {
            Kind::Transaction(file) => file.to_json(),
            Kind::Bundle(bundle) => bundle.to_json(),
        }
    }

    fn hash(&self) -> String {
        match &self.0 {
            Kind::Transaction(file) => file.hash().to_string(),
            Kind::Bundle(bundle) => bundle.hash().to_string(),
        }
    }

    fn signers(&self) -> Vec<String> {
        let keys = match &self.0 {
            Kind::Transaction(file) => file.signatures().iter().map(|one| one.key).collect(),
            Kind::Bundle(bundle) => bundle.signers(),
        };
        keys.iter().map(ToString::to_string).collect()
    }

    /// What a signer agrees to, from the file and the genesis alone.
    fn describe(&self, genesis: &[u8]) -> PyResult<Vec<String>> {
        Ok(self.sentences(genesis)?)
    }

    fn signed(&self, py: Python<'_>, key: Key) -> PyResult<Self> {
        let mut copy = self.clone();
        compute(py, move || {
            match &mut copy.0 {
                Kind::Transaction(file) => file.sign_with(&key.0)?,
                Kind::Bundle(bundle) => bundle.sign(&key.0, || ())?,
            }
            Ok(copy)
        })
    }

    fn merged(&self, py: Python<'_>, other: Self) -> PyResult<Self> {
        let mut copy = self.clone();
        compute(py, move || {
            match (&mut copy.0, &other.0) {
                (Kind::Transaction(file), Kind::Transaction(other)) => file.merge(other)?,
                (Kind::Bundle(bundle), Kind::Bundle(other)) => bundle.merge(other)?,
                _ => return Err(Failure::invalid("one is a bundle, and the other is not")),
            }
            Ok(copy)
        })
    }
}

impl Document {
    fn sentences(&self, genesis: &[u8]) -> Answer<Vec<String>> {
        let genesis = proofs::genesis(genesis)?;
        Ok(match &self.0 {
            Kind::Transaction(file) => {
                let review = file.review_offline(&genesis)?;
                let mut sentences = vec![words::body(file.body(), &review.assets)];
                sentences.extend_from_slice(&review.notes);
                sentences
            }
            Kind::Bundle(bundle) => {
                let (assets, from) = (bundle.assets_offline(&genesis)?, bundle.from());
                let batch = bundle.batch();
                if bundle.is_cancellation() {
                    let rows = bundle.rows().len();
                    return Ok(vec![format!(
                        "{from} cancels rows of batch {batch:?}: {rows}"
                    )]);
                }
                let total = |(asset, (rows, units))| {
                    let money = assets.money(asset, units);
                    format!("{from} pays {money} in batch {batch:?}; rows: {rows}")
                };
                let mut sentences = Vec::from_iter(bundle.totals().into_iter().map(total));
                if let later @ 1.. = bundle.later_attempts() {
                    sentences.push(words::tried_before(later));
                }
                sentences
            }
        })
    }

    pub async fn submit(self, client: Client, waits: bool) -> Answer<Value> {
        match self.0 {
            Kind::Transaction(file) => {
                let mut entry = file.submit(&client, |_| ()).await?;
                if waits {
                    // If this fails, the payments still count as waiting.
                    let _ = client.wait_for_settlement([&mut entry]).await;
                }
                Ok(json!({ "entry": entry, "is_repeat": false }))
            }
            Kind::Bundle(bundle) if bundle.is_cancellation() => Err(Failure::invalid(
                "this bundle cancels rows; 'quorate tx submit' sends it",
            )),
            Kind::Bundle(bundle) => {
                let assets = Assets::fetch(&client).await?;
                let mut run = bundle.plan(&client, |_| (), |_| ()).await?;
                files::complete(&mut run, waits).await?;
                Ok(files::results(&run, &assets))
            }
        }
    }
}
