//! The calls that sign and send one transaction.

use std::time::Duration;

use quorate::{
    client::{Client, Details},
    crypto::Hash,
    ledger::{Address, AssetCode, Nonce, Operation, Units},
    payments::{Batch, Committed, Deadline, Payer, Payment, QueueTerms, TransactionFile},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{failure::Answer, keys::Key};

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    AtMs(u64),
    AfterMs(u64),
}

impl From<When> for Deadline {
    fn from(when: When) -> Self {
        match when {
            When::AtMs(time_ms) => Self::AtMs(time_ms),
            When::AfterMs(length_ms) => Self::After(Duration::from_millis(length_ms)),
        }
    }
}

#[derive(Deserialize)]
struct Queueing {
    urgent: bool,
    deadline: When,
}

/// Who pays, and on what terms.
#[derive(Deserialize)]
pub struct Terms {
    pub from: Address,
    queue: Option<Queueing>,
    expiry: Option<When>,
    #[serde(default)]
    memo: String,
    #[serde(default)]
    auditors: Vec<Address>,
    #[serde(default)]
    pub wait: bool,
}

impl Terms {
    pub fn payer(&self, client: &Client, keys: Vec<Key>) -> Payer {
        let mut payer = Payer::with_keys(client, self.from, keys.into_iter().map(|key| key.0))
            .memo(&self.memo)
            .auditors(self.auditors.clone());
        if let Some(queue) = &self.queue {
            let mut terms = QueueTerms::default();
            (terms.urgent, terms.deadline) = (queue.urgent, queue.deadline.into());
            payer = payer.queueing(terms);
        }
        match self.expiry {
            Some(expiry) => payer.expiry(expiry.into()),
            None => payer,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Pay {
        terms: Terms,
        batch: String,
        reference: String,
        to: Address,
        asset: AssetCode,
        units: Units,
        text: Option<String>,
    },
    Return {
        terms: Terms,
        hash: Hash,
        index: Option<u16>,
    },
    Cancel {
        terms: Terms,
        batch: String,
        reference: String,
    },
    Commit {
        terms: Terms,
        nonce: Option<Nonce>,
        operations: Vec<Operation>,
    },
    /// Sends nothing, and makes a file for the parties to sign.
    Prepare {
        operations: Vec<Operation>,
        memo: String,
        expiry: When,
    },
}

pub async fn act(client: Client, order: Order, keys: Vec<Key>) -> Answer<Value> {
    let (terms, committed) = match order {
        Order::Pay {
            terms,
            batch,
            reference,
            to,
            asset,
            units,
            text,
        } => {
            let batch: Batch = batch.parse()?;
            let mut payment = Payment::new(to, asset, units, &reference)?;
            if let Some(text) = text {
                payment = payment.with_details(Details::new(text));
            }
            let committed = terms.payer(&client, keys).pay(&batch, &payment).await?;
            (terms, committed)
        }
        Order::Return { terms, hash, index } => {
            let payer = terms.payer(&client, keys);
            let back = payer.return_of(hash, index).await?;
            let payer = payer.memo(back.memo(None));
            (terms, payer.pay(&back.batch, &back.payment).await?)
        }
        Order::Commit {
            terms,
            nonce,
            operations,
        } => {
            let committed = terms.payer(&client, keys).commit(nonce, operations).await?;
            (terms, committed)
        }
        Order::Cancel {
            terms,
            batch,
            reference,
        } => {
            let (payer, batch) = (terms.payer(&client, keys), batch.parse()?);
            let cancellation = payer.cancel_reference(&batch, &reference).await?;
            return Ok(json!(cancellation.is_cancelled));
        }
        Order::Prepare {
            operations,
            memo,
            expiry,
        } => {
            let mut body = TransactionFile::joint_body(&client, operations, expiry.into());
            body.memo = memo;
            let file = TransactionFile::new(&client, body)?;
            return Ok(json!(file.with_proofs(&client).await?.to_json()));
        }
    };
    let Committed {
        mut entry,
        is_repeat,
        ..
    } = committed;
    if terms.wait {
        // If this fails, the payment still counts as waiting.
        let _ = client.wait_for_settlement([&mut entry]).await;
    }
    Ok(json!({ "entry": entry, "is_repeat": is_repeat }))
}
