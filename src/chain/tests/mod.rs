//! A chain for tests that commits and certifies whatever it is given, with no consensus.

mod blocks;
mod certificates;
mod evidence;
mod genesis;
mod light;
mod proofs;
mod statements;

use std::sync::Arc;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{head::Executed, *};
use crate::{
    crypto::{Hash, SecretKey, Verifier, merkle},
    ledger::{
        Body, Change, Nonce, Operation, Sender, Transaction, Verified,
        tests::{START_MS, at, key, name, propose},
    },
};

/// Validators `v0`, `v1`, … with admins `v0-admin`, …; `alice` and `bob` with 10.00 each of EUR and
/// USD; and `treasury`, which issues both.
pub(crate) fn genesis_json(validators: usize) -> Value {
    let card =
        |who: String| json!({ "name": who, "key": at(&who), "admin": at(&format!("{who}-admin")) });
    let asset = |code| json!({ "code": code, "decimals": 2, "issuer": at("treasury") });
    let account =
        |who| json!({ "address": at(who), "balances": { "EUR": "10.00", "USD": "10.00" } });
    json!({
        "format": 1,
        "name": "test",
        "created_at": jiff::Timestamp::from_millisecond(START_MS as i64).unwrap(),
        "validators": (0..validators).map(|index| card(format!("v{index}"))).collect::<Vec<_>>(),
        "assets": [asset("USD"), asset("EUR")],
        "accounts": [account("alice"), account("bob")],
    })
}

#[derive(Clone)]
pub(crate) struct TestChain {
    pub genesis: Genesis,
    /// From block 1 on.
    pub blocks: Vec<Executed>,
    /// From block 0 on.
    pub links: Vec<Link>,
    /// The next block's time. Each commit adds a second.
    pub time_ms: u64,
    nonce: u64,
}

impl TestChain {
    pub fn new(validators: usize) -> Self {
        let genesis = Genesis::parse(&genesis_json(validators).to_string()).unwrap();
        let block = Certified {
            header: genesis.header().clone(),
            certificate: None,
        };
        let links = vec![Link {
            block,
            next_validators: genesis.validators().clone(),
        }];
        Self {
            genesis,
            blocks: Vec::new(),
            links,
            time_ms: START_MS + 1_000,
            nonce: 0,
        }
    }

    pub fn head(&self) -> &Head {
        self.blocks
            .last()
            .map_or(self.genesis.head(), |executed| &executed.head)
    }

    pub fn sign(&mut self, who: &str, operations: Vec<Operation>) -> Transaction {
        self.nonce += 1;
        let senders = vec![Sender {
            address: at(who),
            nonce: Nonce(self.nonce),
        }];
        Body::new(senders, self.time_ms + 60_000, operations)
            .sign(&self.genesis.chain_id(), [&key(who)])
            .unwrap()
    }

    /// The next block, not yet committed.
    pub fn build(&self, transactions: &[Transaction]) -> Executed {
        let mut draft = self.head().draft(
            self.head().validators.validators[0].name.clone(),
            self.time_ms,
        );
        let shared = transactions.iter().cloned().map(Arc::new).collect();
        for verified in Verified::all(&Verifier::default(), shared) {
            draft.push(&verified.unwrap()).unwrap().unwrap();
        }
        draft.seal().unwrap()
    }

    /// COMMITs in view 0 by the validators of these names.
    pub fn certificate<'a>(
        &self,
        header: &Header,
        signers: impl IntoIterator<Item = &'a str>,
    ) -> Certificate {
        let sign = |key: SecretKey| {
            let vote = Vote::sign(
                &key,
                &self.genesis.chain_id(),
                Phase::Commit,
                header.height,
                View(0),
                header.hash(),
            );
            Signed {
                key: vote.key,
                signature: vote.signature,
            }
        };
        let mut signatures: Vec<_> = signers.into_iter().map(key).map(sign).collect();
        signatures.sort_by_key(|signed| signed.key);
        Certificate {
            view: View(0),
            signatures,
        }
    }

    pub fn commit(&mut self, transactions: &[Transaction]) {
        let (executed, validators) = (self.build(transactions), self.head().validators.clone());
        let header = executed.head.header.clone();
        let signers = validators
            .validators
            .iter()
            .take(validators.quorum())
            .map(|v| v.name.as_str());
        let block = Certified {
            certificate: Some(self.certificate(&header, signers)),
            header,
        };
        self.links.push(Link {
            block,
            next_validators: (*executed.head.validators).clone(),
        });
        self.blocks.push(executed);
        self.time_ms += 1_000;
    }

    /// Commits a block of one transaction, and returns its hash.
    pub fn run(&mut self, who: &str, operations: Vec<Operation>) -> Hash {
        let transaction = self.sign(who, operations);
        self.commit(std::slice::from_ref(&transaction));
        transaction.hash()
    }

    /// Commits one block in which a quorum proposes and approves the change.
    pub fn enact(&mut self, change: Change) {
        let Head {
            validators, state, ..
        } = self.head().clone();
        let mut block = Vec::new();
        for validator in &validators.validators[..validators.quorum()] {
            let admin = format!("{}-admin", validator.name);
            let approval = Operation::Approve {
                by: at(&admin),
                proposal: state.governance.next_proposal,
            };
            let operation = if block.is_empty() {
                propose(&admin, change.clone())
            } else {
                approval
            };
            block.push(self.sign(&admin, vec![operation]));
        }
        self.commit(&block);
    }

    /// The way to a block, through the checkpoint's height if there is one.
    pub fn anchor(&self, height: u64, checkpoint: Option<u64>) -> Anchor {
        let needed = |link: &&Link| {
            link.next_validators.epoch > link.block.header.epoch
                || Some(link.block.header.height.0) == checkpoint
        };
        let links = self.links[..height as usize]
            .iter()
            .filter(needed)
            .cloned()
            .collect();
        Anchor {
            links,
            block: self.links[height as usize].block.clone(),
        }
    }

    pub fn inclusion(&self, hash: Hash, anchor_height: u64) -> Inclusion {
        let place =
            |executed: &Executed| executed.transactions.iter().position(|t| t.hash() == hash);
        let (executed, index) = self
            .blocks
            .iter()
            .find_map(|executed| Some((executed, place(executed)?)))
            .unwrap();
        let results = executed.transactions.iter().zip(&executed.outcomes);
        let results: Vec<_> = results
            .map(|(t, outcome)| result_leaf(&t.hash(), outcome))
            .collect();
        let earlier = &self.links[..anchor_height as usize];
        let earlier: Vec<_> = earlier
            .iter()
            .map(|link| link.block.header.hash().leaf())
            .collect();
        let header = executed.head.header.clone();
        Inclusion {
            hash,
            transaction: executed.transactions[index].body().clone(),
            outcome: executed.outcomes[index].clone(),
            index: index as u64,
            path: merkle::Levels::new(results).path(index as u64),
            history: if header.height.0 < anchor_height {
                merkle::Levels::new(earlier).path(header.height.0)
            } else {
                vec![]
            },
            header,
        }
    }
}

/// Asserts that a proof is refused for this very cause, and not by some other check.
#[track_caller]
fn assert_refused<T: std::fmt::Debug>(verdict: Result<T, ProofError>, cause: &str) {
    let error = verdict.unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

/// Calls `visit` with the place and the result of every small change to a file that still parses:
/// each value altered, each list's items dropped or doubled, each object nulled or given another
/// field.
pub(crate) fn for_each_change<T: Serialize + DeserializeOwned + PartialEq>(
    file: &T,
    mut visit: impl FnMut(&str, T),
) {
    let json = serde_json::to_value(file).unwrap();
    let mut places = vec![String::new()];
    while let Some(place) = places.pop() {
        let value = json.pointer(&place).unwrap();
        match value {
            Value::Array(items) => {
                places.extend((0..items.len()).map(|index| format!("{place}/{index}")))
            }
            Value::Object(fields) => {
                places.extend(fields.keys().map(|field| format!("{place}/{field}")))
            }
            Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => {}
        }
        for other in variations(value) {
            let mut changed = json.clone();
            *changed.pointer_mut(&place).unwrap() = other;
            // A field that parses and is then ignored counts as a change, and verifies.
            let is_addition = changed.pointer(&format!("{place}/added")).is_some();
            match serde_json::from_value(changed) {
                Ok(parsed) if is_addition || parsed != *file => visit(&place, parsed),
                _ => {}
            }
        }
    }
}

fn variations(value: &Value) -> Vec<Value> {
    match value {
        Value::Null => vec![json!({ "operation": 0, "reason": "frozen" })],
        Value::Bool(truth) => vec![json!(!truth)],
        Value::Number(number) => vec![json!(number.as_u64().unwrap() ^ 1), json!(u64::MAX)],
        Value::String(text) => {
            let rest = text.get(1..).unwrap_or_default();
            let altered = [
                format!("1{rest}"),
                format!("2{rest}"),
                format!("-{text}"),
                format!("{text}0"),
            ];
            let others = [
                at("stranger").to_string(),
                "prepare".into(),
                "commit".into(),
                "frozen".into(),
            ];
            altered
                .into_iter()
                .chain(others)
                .map(Value::String)
                .collect()
        }
        Value::Array(items) => (0..items.len())
            .flat_map(|i| {
                [
                    [&items[..i], &items[i + 1..]].concat(),
                    [&items[..=i], &items[i..]].concat(),
                ]
            })
            .map(Value::Array)
            .collect(),
        Value::Object(fields) => {
            let mut added = fields.clone();
            added.insert("added".into(), json!(1));
            vec![Value::Null, Value::Object(added)]
        }
    }
}
