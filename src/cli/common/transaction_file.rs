//! The file in which a transaction travels from signer to signer.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Output, assets::Assets, times, words};
use crate::{
    api::Entry,
    chain::{FILE_FORMAT, Signed},
    client::{Client, now_ms},
    crypto::{Claim, Hash, PublicKey},
    encoding::from_json,
    files::{self, FileError},
    ledger::{Address, Body, MAX_LIFETIME_MS, Operation},
};

const KIND: &str = "transaction";
/// The largest transaction, as indented JSON.
const MAX_BYTES: u64 = 4 << 20;

/// What every file of ours opens with. Reading it first lets a wrong file be named for what it is.
#[derive(Deserialize)]
pub(crate) struct Label {
    pub kind: String,
    format: u32,
}

impl Label {
    pub fn of(text: &str) -> Result<Self, String> {
        let label: Self = from_json(text).map_err(|cause| {
            format!("it is not a receipt, statement, evidence or transaction file: {cause}")
        })?;
        if label.format != FILE_FORMAT {
            return Err(format!(
                "its format is {}; this version reads {FILE_FORMAT}",
                label.format
            ));
        }
        Ok(label)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TransactionFile {
    kind: String,
    format: u32,
    pub chain_id: Hash,
    pub body: Body,
    pub signatures: Vec<Signed>,
}

/// How far one sender is from having authorised a transaction.
#[derive(Serialize)]
struct Consent {
    address: Address,
    threshold: u8,
    signed: Vec<PublicKey>,
    unsigned: Vec<PublicKey>,
}

impl Consent {
    fn missing(&self) -> usize {
        usize::from(self.threshold).saturating_sub(self.signed.len())
    }
}

/// What the chain adds to a file.
pub(crate) struct Background {
    consents: Vec<Consent>,
    /// What an operation names by number alone, and whether the file is past signing.
    notes: Vec<String>,
}

impl Background {
    pub fn is_complete(&self) -> bool {
        self.consents.iter().all(|consent| consent.missing() == 0)
    }

    /// Whether a key that has signed is one of a sender's.
    pub fn accepts(&self, key: &PublicKey) -> bool {
        self.consents
            .iter()
            .any(|consent| consent.signed.contains(key))
    }
}

async fn gloss(operation: &Operation, client: &Client, assets: &Assets) -> Result<Option<String>> {
    Ok(match *operation {
        Operation::Approve { proposal: id, .. } => {
            let proposals = client.governance().await?.governance.proposals;
            Some(match proposals.iter().find(|proposal| proposal.id == id) {
                Some(proposal) => {
                    format!("Proposal {id} is to {}.", words::change(&proposal.change))
                }
                None => {
                    format!("Proposal {id} is NOT OPEN, so nobody can say what this would approve.")
                }
            })
        }
        Operation::Capture {
            payer,
            hold: id,
            units,
            ..
        } => {
            let holds = client
                .account(payer)
                .await?
                .account
                .map(|account| account.holds)
                .unwrap_or_default();
            holds
                .iter()
                .find(|hold| hold.id == id)
                .map(|hold| words::capture(units, hold, assets))
        }
        _ => None,
    })
}

impl TransactionFile {
    /// A day from now, which gives people in other offices the time to sign.
    pub const EXPIRY: times::Future = times::Future::After(86_400_000);

    /// Writes a file with no signatures, and tells the user what comes next.
    pub async fn create(
        client: &Client,
        body: Body,
        path: &Path,
        assets: &Assets,
        out: &Output,
    ) -> Result<()> {
        body.check()?;
        ensure!(
            body.expires_at_ms.saturating_sub(client.time_ms()) <= MAX_LIFETIME_MS,
            "--expires must be within 30 days"
        );
        ensure!(
            Self::read(path)
                .ok()
                .is_none_or(|old| old.signatures.is_empty()),
            "{} holds a signed transaction, and you would need it to cancel that; choose another name",
            path.display()
        );
        let chain_id = client.chain_id();
        let file = Self {
            kind: KIND.into(),
            format: FILE_FORMAT,
            chain_id,
            body,
            signatures: Vec::new(),
        };
        let background = file.background(client, assets).await?;
        files::write_json(path, &file)?;
        let next = format!(
            "Wrote {0}. Each signer runs:  quorate tx sign {0} --key FILE",
            path.display()
        );
        file.print(Some(&background), assets, &next, out)
    }

    /// Reads a file whose signatures all hold.
    pub fn read(path: &Path) -> Result<Self, FileError> {
        Self::parse(&files::read_text(path, MAX_BYTES)?)
            .map_err(|cause| FileError::new(path, cause))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let kind = Label::of(text)?.kind;
        if kind != KIND {
            return Err(format!(
                "its kind is {kind:.20?}, and 'quorate tx build' writes {KIND:?}"
            ));
        }
        let file: Self = from_json(text)?;
        file.body.check().map_err(|error| error.to_string())?;
        let hash = file.hash();
        match file
            .signatures
            .iter()
            .find(|s| !Claim::new(&s.key, &hash, &s.signature).holds())
        {
            Some(Signed { key, .. }) => Err(format!(
                "{key} signed something else, so the file has changed since; build it again"
            )),
            None => Ok(file),
        }
    }

    pub fn hash(&self) -> Hash {
        self.body.hash(&self.chain_id)
    }

    pub fn check_chain(&self, client: &Client) -> Result<()> {
        let (theirs, ours) = (self.chain_id, client.chain_id());
        ensure!(
            theirs == ours,
            "the transaction is for chain {theirs:.12}, not {ours:.12}: check --genesis and --rpc"
        );
        Ok(())
    }

    pub fn add(&mut self, signatures: impl IntoIterator<Item = Signed>) {
        self.signatures.extend(signatures);
        self.signatures.sort_by_key(|signed| signed.key);
        self.signatures.dedup_by_key(|signed| signed.key);
    }

    pub async fn background(&self, client: &Client, assets: &Assets) -> Result<Background> {
        let (mut consents, mut notes) = (Vec::new(), Vec::new());
        for address in self.body.senders.iter().map(|sender| sender.address) {
            let account = client.account(address).await?.account;
            let account =
                account.with_context(|| format!("the sender {address} has no account"))?;
            let (signed, unsigned) = account
                .keys
                .iter()
                .partition(|key| self.signatures.iter().any(|s| s.key == **key));
            consents.push(Consent {
                address,
                threshold: account.threshold,
                signed,
                unsigned,
            });
        }
        for operation in &self.body.operations {
            notes.extend(gloss(operation, client, assets).await?);
        }
        for sender in &self.body.senders {
            let Some(spender) = client.spent_by(*sender).await? else {
                continue;
            };
            let is_this = spender.hash == Some(self.hash());
            let entry = if is_this {
                spender
            } else {
                Entry::superseded(self.hash(), spender)
            };
            notes.push(format!("It is settled: it {}.", words::fate(&entry)));
            break;
        }
        Ok(Background { consents, notes })
    }

    /// Shows all that a signature would agree to. The background is `None` offline.
    pub fn print(
        &self,
        background: Option<&Background>,
        assets: &Assets,
        remark: &str,
        out: &Output,
    ) -> Result<()> {
        let (hash, body) = (self.hash(), &self.body);
        let consents = background.map(|background| &background.consents);
        let notes = background.map_or(&[][..], |background| &background.notes);
        let tense = if body.expires_at_ms > now_ms() {
            "expires"
        } else {
            "expired"
        };
        let mut lines = vec![
            format!("Transaction {hash} on chain {:.12}", self.chain_id),
            words::deeds(body, assets),
            format!("It {tense} at {}.", times::show(body.expires_at_ms)),
        ];
        for (index, sender) in body.senders.iter().enumerate() {
            let state = match consents
                .and_then(|all| all.get(index))
                .map(|c| (c.missing(), c))
            {
                None => String::new(),
                Some((0, _)) => " has signed".into(),
                Some((_, consent)) if consent.unsigned == [sender.address.0] => {
                    " has not signed".into()
                }
                Some((missing, consent)) => {
                    let keys: String = consent
                        .unsigned
                        .iter()
                        .map(|key| format!("\n  {key}"))
                        .collect();
                    format!(
                        " needs {} from:{keys}",
                        words::count(missing, "more signature")
                    )
                }
            };
            lines.push(format!(
                "Sender {} (nonce {}){state}",
                sender.address, sender.nonce
            ));
        }
        if consents.is_none() {
            lines.push(format!(
                "Signed by {}.",
                words::list(self.signatures.iter().map(|s| s.key))
            ));
        }
        lines.extend(notes.iter().cloned().chain([remark.into()]));
        let value = json!({
            "hash": hash,
            "chain_id": self.chain_id,
            "transaction": body,
            "words": body.operations.iter().map(|each| words::operation(each, assets)).collect::<Vec<_>>(),
            "signatures": self.signatures,
            "senders": consents,
            "complete": background.map(Background::is_complete),
            "notes": notes,
        });
        out.print(value, lines.join("\n"))
    }
}

#[cfg(fuzzing)]
pub(crate) fn fuzz_transaction_file(path: &Path) {
    let _ = TransactionFile::read(path).map(|file| file.hash());
}
