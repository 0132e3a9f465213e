//! Decides how each row's details travel: sealed, in public, or not at all.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};

use super::{RowResult, refuse_if_any};
use crate::{
    crypto::SealingKey,
    ledger::{Address, MAX_MEMO_BYTES},
    payments::{Error, Payer, Problem, Row, file::Need},
};

/// The keys to seal to, for each payee that has one.
#[derive(Debug, Default)]
pub(super) struct Readers(BTreeMap<Address, Vec<SealingKey>>);

impl Readers {
    /// Refuses all rows if any needs its details to arrive, and they cannot.
    pub async fn find(payer: &Payer, results: &[RowResult]) -> Result<Self, Error> {
        let rows = results
            .iter()
            .filter(|result| result.is_unpaid())
            .map(|result| &result.row);
        let rows = Vec::from_iter(rows.filter(|row| row.payment.details().is_some()));
        let (client, mut readers) = (&payer.client, Self::default());
        if !rows.is_empty() && client.has_version_2().await? {
            let mut others = Vec::from_iter(client.sealing_key(payer.address).await?);
            for &auditor in &payer.auditors {
                others.extend(client.readers(payer.address, auditor, &[]).await?);
            }
            let payees = BTreeSet::from_iter(rows.iter().map(|row| row.payment.to()));
            let keys = Vec::from_iter(payees.iter().map(|payee| client.sealing_key(*payee)));
            let keys: Vec<_> = stream::iter(keys).buffered(8).try_collect().await?;
            for (payee, key) in payees.into_iter().zip(keys) {
                if let Some(key) = key {
                    let all = BTreeSet::from_iter(others.iter().copied().chain([key]));
                    readers.0.insert(payee, Vec::from_iter(all));
                }
            }
        }
        let problems = rows
            .iter()
            .filter_map(|row| Some(readers.check(payer, row).err()?.at(row.number)));
        refuse_if_any(problems.collect())?;
        Ok(readers)
    }

    pub fn of(&self, row: &Row) -> &[SealingKey] {
        self.0.get(&row.payment.to()).map_or(&[], Vec::as_slice)
    }

    /// The row's details, if they go in its memo.
    pub fn public_text(&self, payer: &Payer, row: &Row) -> Option<String> {
        let is_public = payer.allows_public_details && self.of(row).is_empty();
        row.payment
            .details()
            .filter(|_| is_public)
            .map(ToString::to_string)
    }

    fn check(&self, payer: &Payer, row: &Row) -> Result<(), Problem> {
        if let Some(text) = self.public_text(payer, row) {
            if text.len() > MAX_MEMO_BYTES {
                return Err(format!(
                    "its names and text take {} bytes, and a memo holds {MAX_MEMO_BYTES}",
                    text.len()
                )
                .into());
            }
            return Ok(());
        }
        let to = row.payment.to();
        match (row.payment.details(), row.conditions.details) {
            (Some(details), _) if !self.of(row).is_empty() => details.padded().map(drop).map_err(|error| error.to_string().into()),
            (_, Need::Optional) => Ok(()),
            (_, Need::Asked) => Err(format!(
                "{to} could not read the text, since it has published no sealing key; it does that with 'quorate account publish-key'"
            ).into()),
            (_, Need::Beneficiary) => Err(Problem::coded("RC04", format!(
                "its bank {to} has published no sealing key, and so could not learn whom to credit; the bank runs \
                 'quorate account publish-key', or --public-text shows the beneficiary to every member"
            ))),
        }
    }
}
