//! Checks proofs offline, and makes a camt.053 of a verified statement.

use encoding_rs::UTF_8;
use pyo3::prelude::*;
use quorate::{
    amounts::Assets,
    api::Entry,
    books::{AddressBook, Camt053, CamtVersion},
    chain::{EvidenceFile, Genesis, Receipt, Statement},
    client::Client,
    ledger::Address,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    failure::{Answer, Failure},
    feed::keyring,
    keys::SealingKey,
    runtime::compute,
};

pub fn genesis(file: &[u8]) -> Answer<Genesis> {
    Ok(Genesis::parse(&UTF_8.decode(file).0)?)
}

fn parse<T: DeserializeOwned>(text: &str) -> Answer<T> {
    serde_json::from_str(text)
        .map_err(|error| Failure::unproved(format_args!("it is no proof: {error}")))
}

/// What a receipt, a statement or evidence proves, with the assets of the genesis.
#[pyfunction]
pub fn verify(
    py: Python<'_>,
    proof: Vec<u8>,
    genesis_file: Vec<u8>,
    checkpoint: Option<String>,
) -> PyResult<String> {
    #[derive(Deserialize)]
    struct Label {
        kind: String,
    }
    compute(py, move || {
        let (genesis, (text, ..)) = (genesis(&genesis_file)?, UTF_8.decode(&proof));
        let checkpoint = checkpoint.map(|text| text.parse()).transpose()?;
        let Label { kind } = parse(&text)?;
        let proved = match kind.as_str() {
            "receipt" => {
                let receipt: Receipt = parse(&text)?;
                receipt.verify(&genesis, checkpoint)?;
                json!(Entry::from(receipt.inclusion))
            }
            "statement" => json!(parse::<Statement>(&text)?.verify(&genesis, checkpoint)?),
            "evidence" if checkpoint.is_none() => {
                let file: EvidenceFile = parse(&text)?;
                file.verify(&genesis)?;
                json!(file.evidence)
            }
            "evidence" => {
                return Err(Failure::invalid(
                    "evidence is in no block, so it has no checkpoint",
                ));
            }
            other => {
                return Err(Failure::unproved(format_args!(
                    "its kind is {other:.20?}, not receipt, statement or evidence"
                )));
            }
        };
        Ok(json!({ "kind": kind, "proved": proved, "assets": genesis.assets() }).to_string())
    })
}

#[derive(Deserialize)]
pub struct Order {
    address: Address,
    times_ms: [u64; 2],
    version: u8,
    asset: Option<String>,
}

pub async fn camt053(
    client: Client,
    order: Order,
    book: Option<Vec<u8>>,
    keys: Vec<SealingKey>,
) -> Answer<Value> {
    let version = match order.version {
        2 => CamtVersion::V2,
        8 => CamtVersion::V8,
        _ => return Err(Failure::invalid("the version of a camt.053 is 2 or 8")),
    };
    if client.genesis().is_none() {
        return Err(Failure::invalid(
            "a camt.053 is made only from a verified statement; give the Client a genesis",
        ));
    }
    let book = book.as_deref().map(AddressBook::read).transpose()?;
    let [start, end] = order.times_ms;
    client.close_period(end).await;
    let (_, mut period) = client.statement(order.address, start..end, None).await?;
    let lines = std::mem::take(&mut period.movements);
    let bookings = client.bookings(lines, &keyring(keys)).await?;
    let assets = Assets::fetch(&client).await?;
    let directory = client.directory_or_none().await?;

    let mut camt = Camt053::new(&period, start..end, &assets, version);
    if let Some(book) = &book {
        camt = camt.addresses(book);
    }
    if let Some(directory) = &directory {
        camt = camt.directory(directory);
    }
    if let Some(code) = &order.asset {
        camt = camt.only(assets.named(code)?.code);
    }
    let mut xml = Vec::new();
    camt.write(&mut xml, || Ok(bookings.iter().cloned().map(Ok)))?;
    Ok(json!(String::from_utf8_lossy(&xml)))
}
