//! Reads a payment file, and pays it or makes a bundle of it.

use std::collections::BTreeMap;

use quorate::{
    amounts::Assets,
    books::AddressBook,
    client::Client,
    ledger::Directory,
    payments::{DecimalMark, FileReader, Run, StatusReport, Table},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    failure::{Answer, Failure},
    feed::keyring,
    keys::{Key, SealingKey},
    paying::Terms,
    runtime::blocking,
};

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Purpose {
    Check,
    Pay,
    Bundle,
}

#[derive(Deserialize)]
pub struct Order {
    terms: Terms,
    batch: String,
    purpose: Purpose,
    layout: Layout,
    allow_repeats: bool,
    public_text: bool,
}

#[derive(Deserialize)]
struct Layout {
    columns: BTreeMap<String, String>,
    asset: Option<String>,
    decimal_mark: Option<char>,
    encoding: Option<String>,
    sheet: Option<String>,
}

impl Layout {
    fn reader<'a>(
        &self,
        assets: &'a Assets,
        directory: Option<&'a Directory>,
        book: Option<&'a AddressBook>,
    ) -> Answer<FileReader<'a>> {
        let mut reader = FileReader::new(assets);
        if let Some(directory) = directory {
            reader = reader.directory(directory);
        }
        if let Some(book) = book {
            reader = reader.addresses(book);
        }
        for (column, heading) in &self.columns {
            reader = reader.column(column.parse()?, heading);
        }
        if let Some(code) = &self.asset {
            reader = reader.asset(assets.named(code)?.code);
        }
        if let Some(label) = &self.encoding {
            reader = reader.encoding(label)?;
        }
        if let Some(name) = &self.sheet {
            reader = reader.sheet(name);
        }
        match self.decimal_mark {
            None => Ok(reader),
            Some('.') => Ok(reader.decimal_mark(DecimalMark::Point)),
            Some(',') => Ok(reader.decimal_mark(DecimalMark::Comma)),
            Some(_) => Err(Failure::invalid("the decimal mark is '.' or ','")),
        }
    }
}

pub async fn pay(
    client: Client,
    order: Order,
    (keys, sealing_keys): (Vec<Key>, Vec<SealingKey>),
    file: Vec<u8>,
    book: Option<Vec<u8>>,
) -> Answer<Value> {
    let (batch, layout, from) = (order.batch.parse()?, order.layout, order.terms.from);
    let mut payer = order
        .terms
        .payer(&client, keys)
        .keyring(keyring(sealing_keys));
    if order.allow_repeats {
        payer = payer.allow_repeats();
    }
    if order.public_text {
        payer = payer.allow_public_details();
    }
    let assets = Assets::fetch(&client).await?;
    let directory = client.directory_or_none().await?;
    let known = assets.clone();
    let read = move || -> Answer<Table> {
        let book = book.as_deref().map(AddressBook::read).transpose()?;
        let reader = layout.reader(&known, directory.as_ref(), book.as_ref())?;
        Ok(reader.paying_from(from).read_table(&file)?)
    };
    let table = blocking(read).await?;

    let mut run = payer.plan(&batch, table.rows, |_| ()).await?;
    match order.purpose {
        Purpose::Bundle => return Ok(json!(run.bundle().await?.map(|bundle| bundle.to_json()))),
        Purpose::Check => run.check().await?,
        Purpose::Pay => complete(&mut run, order.terms.wait).await?,
    }
    let mut answer = results(&run, &assets);
    if let Some(message) = &table.message {
        let mut xml = Vec::new();
        StatusReport::of_run(message, run.results(), order.purpose == Purpose::Check)
            .write(&mut xml)?;
        answer["report"] = json!(String::from_utf8_lossy(&xml));
    }
    Ok(answer)
}

pub async fn complete(run: &mut Run, waits: bool) -> Answer<()> {
    run.pay(|_| ()).await?;
    if waits {
        // If this fails, the rows still count as queued.
        let _ = run.wait().await;
    }
    Ok(())
}

/// It asks no node, so nothing can fail once money has moved.
pub fn results(run: &Run, assets: &Assets) -> Value {
    let rows = run.results().iter().map(|result| {
        let payment = &result.row.payment;
        json!({
            "number": result.row.number,
            "reference": payment.reference(),
            "to": payment.to(),
            "asset": payment.asset(),
            "amount": assets.amount(payment.asset(), payment.units()),
            "status": result.status,
            "hash": result.hash,
            "id": result.queued.as_ref().map(|queued| queued.id),
            "reason": result.reason,
            "message": result.message,
        })
    });
    json!({ "rows": Vec::from_iter(rows), "warnings": run.warnings(), "uncompared": run.uncompared_rows() })
}
