//! The benchmark's accounts and transfers: funds them, signs them, and knows what each must hold.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, TryStreamExt, stream};
use rayon::prelude::*;
use serde_json::{
    json,
    value::{RawValue, to_raw_value},
};

use crate::{
    api::Standing,
    chain::Height,
    cli::common::Output,
    client::Client,
    crypto::SecretKey,
    ledger::{Address, AssetCode, Body, Nonce, Operation, Sender, Units},
};

/// An `Open` and a `Transfer` each.
const FUNDED_PER_TRANSACTION: usize = 500;
/// Of more accounts than this, an even sample is checked.
const MAX_CHECKED: usize = 10_000;
const LIFETIME_MS: u64 = 6 * 3_600_000;

/// The parameters of one `submit`, and the numbers of its transactions.
pub(super) struct Request {
    pub numbers: Range<usize>,
    pub params: Box<RawValue>,
}

pub(super) struct Workload {
    client: Client,
    /// The block by which all accounts are funded.
    pub funded: Height,
    keys: Vec<SecretKey>,
    addresses: Vec<Address>,
    asset: AssetCode,
    transfers_per_transaction: usize,
    signed: usize,
    balances: Vec<i128>,
}

impl Workload {
    pub async fn fund(
        client: &Client,
        key: &SecretKey,
        count: usize,
        each: usize,
        out: &Output,
    ) -> Result<Self> {
        let funder = Address(key.public());
        let account = client
            .account(funder)
            .await?
            .account
            .filter(|account| account.registrar);
        let account = account
            .with_context(|| format!("{funder} is not a registrar, so it cannot open accounts"))?;
        let richest = account.balances.iter().max_by_key(|balance| balance.units);
        let share = |units: Units| (units.0 / 20 / count as u128).min(100 * each as u128);
        let (asset, units) = (richest.map(|balance| (balance.asset, Units(share(balance.units)))))
            .filter(|(_, units)| units.0 >= 2 * each as u128)
            .with_context(|| {
                format!("{funder} has too little to fund {count} accounts; give fewer --accounts")
            })?;

        let keys: Vec<_> = (0..count)
            .into_par_iter()
            .map(|_| SecretKey::generate())
            .collect::<Result<_, _>>()?;
        let addresses: Vec<_> = keys.iter().map(|key| Address(key.public())).collect();
        let progress = out.progress(count as u64, "accounts funded");
        let fund = async |accounts: &[Address]| {
            let open_and_pay = |&address| {
                let transfer = Operation::Transfer {
                    from: funder,
                    to: address,
                    asset,
                    units,
                    reference: String::new(),
                };
                [
                    Operation::Open {
                        by: funder,
                        address,
                        registrar: false,
                    },
                    transfer,
                ]
            };
            let body = client.body(
                funder,
                client.next_nonce(),
                accounts.iter().flat_map(open_and_pay).collect(),
            );
            let entry = client.send(&body.sign(&client.chain_id(), [key])?).await;
            let cause = entry
                .message
                .unwrap_or("it did not commit in time; see 'quorate status'".into());
            ensure!(
                entry.status == Standing::Committed,
                "cannot fund the accounts: {cause}"
            );
            progress.inc(accounts.len() as u64);
            Ok(entry.height.unwrap_or_default())
        };
        let chunks = stream::iter(addresses.chunks(FUNDED_PER_TRANSACTION));
        let heights: Vec<Height> = chunks.map(fund).buffer_unordered(8).try_collect().await?;
        let (funded, balances) = (
            heights.into_iter().max().unwrap_or_default(),
            vec![units.0 as i128; count],
        );
        Ok(Self {
            client: client.clone(),
            funded,
            keys,
            addresses,
            asset,
            transfers_per_transaction: each,
            signed: 0,
            balances,
        })
    }

    /// In each round every account pays once and is paid as much, by others each time, so none runs
    /// dry.
    fn parties(&self, number: usize) -> (usize, impl Iterator<Item = usize> + use<>) {
        let (count, each) = (self.addresses.len(), self.transfers_per_transaction);
        let (round, payer) = (number / count, number % count);
        (
            payer,
            (0..each).map(move |step| {
                (payer + 1 + (round * each + step + 1) * 7_919 % (count - 1)) % count
            }),
        )
    }

    /// The next `count` transactions, in requests of `batch`.
    pub fn sign(&mut self, count: usize, batch: usize, out: &Output) -> Result<Vec<Request>> {
        let (progress, expires_at_ms) = (
            out.progress(count as u64, "transactions signed"),
            self.client.time_ms() + LIFETIME_MS,
        );
        let (start, end) = (self.signed, self.signed + count);
        self.signed = end;
        let transaction = |number| {
            let (payer, payees) = self.parties(number);
            let (from, asset, units) = (self.addresses[payer], self.asset, Units(1));
            let pay = |to: usize| Operation::Transfer {
                from,
                to: self.addresses[to],
                asset,
                units,
                reference: String::new(),
            };
            let sender = Sender {
                address: from,
                nonce: Nonce((number / self.addresses.len()) as u64),
            };
            let body = Body::new(vec![sender], expires_at_ms, payees.map(pay).collect());
            Ok(BASE64_STANDARD.encode(
                body.sign(&self.client.chain_id(), [&self.keys[payer]])?
                    .as_bytes(),
            ))
        };
        let request = |first: usize| {
            let numbers = first..end.min(first + batch);
            let transactions: Vec<_> = numbers.clone().map(transaction).collect::<Result<_>>()?;
            progress.inc(transactions.len() as u64);
            Ok(Request {
                numbers,
                params: to_raw_value(&json!({ "transactions": transactions, "wait": true }))?,
            })
        };
        (start..end)
            .into_par_iter()
            .step_by(batch)
            .map(request)
            .collect()
    }

    pub fn on_committed(&mut self, number: usize) {
        let (payer, payees) = self.parties(number);
        for payee in payees {
            self.balances[payer] -= 1;
            self.balances[payee] += 1;
        }
    }

    /// Compares proved balances with the transfers that were said to commit, and says how many.
    pub async fn check(&self, client: &Client, out: &Output) -> Result<usize> {
        let sample = self
            .addresses
            .iter()
            .zip(&self.balances)
            .step_by(self.addresses.len().div_ceil(MAX_CHECKED));
        let count = sample.len();
        let progress = out.progress(count as u64, "balances checked");
        let check = async |(address, expected): (&Address, &i128)| {
            let held = client
                .account(*address)
                .await?
                .balances
                .get(&self.asset)
                .map_or(0, |units| units.0);
            ensure!(
                Ok(held) == u128::try_from(*expected),
                "{address} holds {held} units, and should hold {expected}"
            );
            progress.inc(1);
            Ok(())
        };
        stream::iter(sample)
            .map(check)
            .buffer_unordered(16)
            .try_collect::<()>()
            .await
            .map(|()| count)
    }
}
