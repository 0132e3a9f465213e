//! One account that sends all that it can, to show what that costs the others.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::json;

use crate::{
    api::Standing,
    cli::common::{Connection, Output},
    client::{Client, Node},
    crypto::{Hash, SecretKey},
    ledger::{Address, AssetCode, Operation, Reason, Sender, Transaction, Units},
};

/// Requests under way to each node, and their size.
const REQUESTS: usize = 4;
const REQUEST_BYTES: usize = 256 << 10;
const MOST_OPERATIONS: usize = 1_024;
/// Of a forged transaction: the most that one may have, each with one key.
const FORGED_SENDERS: usize = 16;
const FORGED_PER_REQUEST: usize = 1_400;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Flood {
    /// Transactions with no operation
    Empty,
    /// Transfers of more than the account has
    Failing,
    /// Transactions of 1,024 transfers of one unit to itself
    Bulk,
    /// Transactions that open 1,024 accounts
    Accounts,
    /// Transactions with 16 senders and 16 wrong signatures
    Forged,
}

#[derive(Deserialize)]
struct Verdict {
    status: Standing,
    reason: Option<Reason>,
}

#[derive(Deserialize)]
struct Reply {
    results: Vec<Verdict>,
}

struct Flooder<'a> {
    kind: Flood,
    client: &'a Client,
    key: &'a SecretKey,
    asset: AssetCode,
    /// The accounts in whose name it forges.
    victims: Vec<SecretKey>,
}

impl Flooder<'_> {
    fn transaction(&self) -> Result<Transaction> {
        let (me, nonce) = (Address(self.key.public()), self.client.next_nonce());
        let transfer = |units| Operation::Transfer {
            from: me,
            to: me,
            asset: self.asset,
            units: Units(units),
            reference: String::new(),
        };
        let operations = match self.kind {
            Flood::Empty | Flood::Forged => Vec::new(),
            Flood::Failing => vec![transfer(u128::MAX)],
            Flood::Bulk => vec![transfer(1); MOST_OPERATIONS],
            Flood::Accounts => new_keys(nonce.0, MOST_OPERATIONS)
                .map(|key| open(me, &key))
                .collect(),
        };
        let (mut body, chain_id) = (
            self.client.body(me, nonce, operations),
            self.client.chain_id(),
        );
        if self.kind != Flood::Forged {
            return Ok(body.sign(&chain_id, [self.key])?);
        }
        let wrong = self.key.sign(&body.hash(&chain_id));
        let keys = self.victims.iter().map(SecretKey::public);
        let sender = |key| Sender {
            address: Address(key),
            nonce,
        };
        body.senders = keys.clone().map(sender).collect();
        let signatures = keys.map(|key| (key, wrong)).collect();
        Ok(Transaction::new(&chain_id, body, signatures)?)
    }

    /// What is refused is sent again at once. It returns how often each verdict came.
    async fn flood(&self, node: &Node, until: Instant) -> Result<BTreeMap<&'static str, u64>> {
        let (mut texts, mut verdicts) = (Vec::<String>::new(), BTreeMap::new());
        while Instant::now() < until {
            let mut bytes: usize = texts.iter().map(String::len).sum();
            while match self.kind {
                Flood::Forged => texts.len() < FORGED_PER_REQUEST,
                _ => bytes < REQUEST_BYTES,
            } {
                let text = BASE64_STANDARD.encode(self.transaction()?.as_bytes());
                bytes += text.len();
                texts.push(text);
            }
            let params = serde_json::value::to_raw_value(&json!({ "transactions": texts }))?;
            let reply = node.call_within::<Reply>(Duration::from_secs(30), "submit", &params);
            let Ok(Some(Reply { results })) = reply.await else {
                *verdicts.entry("no answer").or_default() += texts.len() as u64;
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            for result in &results {
                let verdict = result.reason.map_or("accepted", Reason::code);
                *verdicts.entry(verdict).or_default() += 1;
            }
            let mut results = results.iter();
            texts.retain(|_| {
                results
                    .next()
                    .is_some_and(|r| r.status == Standing::Rejected)
            });
        }
        Ok(verdicts)
    }
}

fn new_keys(salt: u64, count: usize) -> impl Iterator<Item = SecretKey> {
    (0..count as u64).map(move |index| SecretKey::from_seed(Hash::tagged("", &(salt, index)).0))
}

fn open(by: Address, key: &SecretKey) -> Operation {
    Operation::Open {
        by,
        address: Address(key.public()),
        registrar: false,
    }
}

pub(super) async fn run(
    kind: Flood,
    key: &SecretKey,
    connection: &Connection,
    seconds: u64,
    out: &Output,
) -> Result<()> {
    let (client, me) = (connection.connect(out).await?, Address(key.public()));
    let balances = client.account(me).await?.balances;
    let Some((&asset, _)) = balances.iter().max_by_key(|(_, units)| **units) else {
        anyhow::bail!("{me} has no funds; give the key of a registrar that has some");
    };
    let mut victims = Vec::new();
    if kind == Flood::Forged {
        let nonce = client.next_nonce();
        victims.extend(new_keys(nonce.0, FORGED_SENDERS));
        let body = client.body(me, nonce, victims.iter().map(|key| open(me, key)).collect());
        let entry = client.send(&body.sign(&client.chain_id(), [key])?).await;
        anyhow::ensure!(
            entry.status == Standing::Committed,
            "{me} cannot open accounts; give the key of a registrar"
        );
    }
    let flooder = Flooder {
        kind,
        client: &client,
        key,
        asset,
        victims,
    };
    let mut nodes = Vec::new();
    for url in connection.urls() {
        nodes.extend(connection.builder(&vec![url; REQUESTS])?.nodes()?);
    }
    out.note(format_args!("Sending a flood for {seconds} s"));
    let until = Instant::now() + Duration::from_secs(seconds);
    let mut verdicts = BTreeMap::<_, u64>::new();
    for counts in try_join_all(nodes.iter().map(|node| flooder.flood(node, until))).await? {
        for (verdict, count) in counts {
            *verdicts.entry(verdict).or_default() += count;
        }
    }
    let lines: Vec<_> = verdicts
        .iter()
        .map(|(verdict, count)| format!("{count:>10}  {verdict}"))
        .collect();
    out.print(json!({ "verdicts": verdicts }), lines.join("\n"))
}
