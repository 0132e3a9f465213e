//! The file in which a transaction travels from signer to signer.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Deadline, Error, Event, send};
use crate::{
    amounts::Assets,
    api::{Entry, Standing},
    chain::{FILE_FORMAT, Signed},
    client::{self, Authority, Client, Consent, now_ms},
    crypto::{Hash, PublicKey, SecretKey, SignatureCheck},
    encoding::from_json,
    ledger::{
        Address, AssetCode, Body, MAX_LIFETIME_MS, Operation, Reason, Sender, Settled, Transaction,
    },
    words,
};

const KIND: &str = "transaction";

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

/// The JSON of a [`TransactionFile`], before it has been checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Content {
    kind: String,
    format: u32,
    chain_id: Hash,
    body: Body,
    signatures: Vec<Signed>,
}

/// A transaction with the signatures that it has so far, all of which hold. Each party reads it
/// with [`Self::parse`], signs it and passes it on, and anybody submits it.
#[derive(Clone, Debug)]
pub struct TransactionFile(Content);

impl TransactionFile {
    /// A day, which gives people in other offices the time to sign.
    pub const DEFAULT_EXPIRY: Deadline = Deadline::After(Duration::from_secs(86_400));

    /// A body in which all of these operations happen or none does. Every account that they act
    /// for is a sender, with a new nonce.
    pub fn joint_body(client: &Client, operations: Vec<Operation>, expiry: Deadline) -> Body {
        let mut senders = Vec::<Sender>::new();
        for address in operations.iter().map(Operation::actor) {
            if !senders.iter().any(|sender| sender.address == address) {
                let nonce = client.next_nonce();
                senders.push(Sender { address, nonce });
            }
        }
        Body::new(senders, expiry.time_ms(client.time_ms()), operations)
    }

    /// A file for the client's network, with no signatures.
    pub fn new(client: &Client, body: Body) -> Result<Self, Error> {
        body.check()?;
        if body.expires_at_ms.saturating_sub(client.time_ms()) > MAX_LIFETIME_MS {
            return Err(Error::ExpiresTooLate);
        }
        Ok(Self(Content {
            kind: KIND.into(),
            format: FILE_FORMAT,
            chain_id: client.chain_id(),
            body,
            signatures: Vec::new(),
        }))
    }

    /// Reads what [`Self::to_json`] wrote. A file that has changed since it was signed is refused,
    /// and so is one with an operation that this version cannot show to a signer.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let kind = Label::of(text).map_err(Error::Invalid)?.kind;
        if kind != KIND {
            return Err(Error::Invalid(format!(
                "its kind is {kind:.20?}, and 'quorate tx build' writes {KIND:?}"
            )));
        }
        let file = Self(from_json(text).map_err(Error::Invalid)?);
        file.body().check()?;
        let hash = file.hash();
        for Signed { key, signature } in file.signatures() {
            if !SignatureCheck::new(key, &hash, signature).holds() {
                return Err(Error::Invalid(format!(
                    "{key} signed something else, so the file has changed since; build it again"
                )));
            }
        }
        Ok(file)
    }

    /// The file's text.
    pub fn to_json(&self) -> String {
        // JSON refuses only maps whose keys are not text.
        serde_json::to_string_pretty(&self.0).expect("a transaction holds no map") + "\n"
    }

    /// The network that it is for.
    pub fn chain_id(&self) -> Hash {
        self.0.chain_id
    }

    /// What the signers agree to. [`words::body`] says it for people.
    pub fn body(&self) -> &Body {
        &self.0.body
    }

    /// The transaction's hash, which signing does not change.
    pub fn hash(&self) -> Hash {
        self.0.body.hash(&self.0.chain_id)
    }

    /// The signatures so far.
    pub fn signatures(&self) -> &[Signed] {
        &self.0.signatures
    }

    /// Adds a signature. This needs no network, so only [`Self::review`] can tell whether the key
    /// belongs to a sender.
    pub fn sign(&mut self, key: &SecretKey) -> Result<(), Error> {
        let expires_at_ms = self.body().expires_at_ms;
        if expires_at_ms <= now_ms() {
            let time = words::time(expires_at_ms);
            return Err(Error::Invalid(format!(
                "it expired at {time}; 'quorate tx show' says whether it committed before that, \
                 and if it did not, build it again"
            )));
        }
        let (key, signature) = (key.public(), key.sign(&self.hash()));
        self.add_signatures(&[Signed { key, signature }]);
        Ok(())
    }

    /// Adds the signatures of another copy of the same transaction.
    pub fn merge(&mut self, copy: &Self) -> Result<(), Error> {
        if copy.hash() != self.hash() {
            return Err(Error::Invalid(
                "the files hold different transactions".into(),
            ));
        }
        self.add_signatures(copy.signatures());
        Ok(())
    }

    fn add_signatures(&mut self, more: &[Signed]) {
        let signatures = &mut self.0.signatures;
        signatures.extend(more);
        signatures.sort_by_key(|signed| signed.key);
        signatures.dedup_by_key(|signed| signed.key);
    }

    /// Makes sure that the file is for the client's network.
    pub fn check_chain(&self, client: &Client) -> Result<(), Error> {
        let (file, client) = (self.chain_id(), client.chain_id());
        if file != client {
            return Err(Error::WrongChain { file, client });
        }
        Ok(())
    }

    /// Asks the chain who has yet to sign, and what else a signer should know.
    pub async fn review(&self, client: &Client, assets: &Assets) -> Result<Review, Error> {
        self.check_chain(client)?;
        let (authority, mut notes) = (self.authority(client).await?, Vec::new());
        let mut captured = Vec::new();
        for operation in &self.body().operations {
            captured.push(explain(operation, client, assets, &mut notes).await?);
        }
        if let Some(entry) = self.final_entry(client).await? {
            notes.push(format!("It is settled: it {}.", words::status(&entry)));
        }
        Ok(Review {
            authority,
            notes,
            captured,
        })
    }

    async fn authority(&self, client: &Client) -> Result<Authority, Error> {
        let senders: Vec<_> = self
            .body()
            .senders
            .iter()
            .map(|sender| sender.address)
            .collect();
        let keys: Vec<_> = self.signatures().iter().map(|signed| signed.key).collect();
        let authority = client.authority(&senders, &keys).await?;
        if let Some(address) = authority.unknown_senders.first() {
            return Err(Error::Invalid(format!(
                "the sender {address} has no account"
            )));
        }
        Ok(authority)
    }

    /// What has become of the transaction, if any of its nonces is spent.
    async fn final_entry(&self, client: &Client) -> Result<Option<Entry>, Error> {
        let hash = self.hash();
        for sender in &self.body().senders {
            match client.spent_by(*sender).await? {
                Some(spender) if spender.hash == Some(hash) => return Ok(Some(spender)),
                Some(other) => return Ok(Some(Entry::superseded(hash, other))),
                None => {}
            }
        }
        Ok(None)
    }

    /// Sends the transaction, and gives its entry once it has committed. Anybody may do this, and
    /// doing it again is safe.
    pub async fn submit(
        &self,
        client: &Client,
        listener: impl Fn(Event<'_>) + Send + Sync,
    ) -> Result<Entry, Error> {
        self.check_chain(client)?;
        // Another party may have sent it, and by now it may have expired or its keys have changed.
        let known = client.transaction(self.hash()).await?;
        if known.is_final {
            return send::require_committed(client, known).await;
        }
        if self.signatures().is_empty() {
            return Err(Error::Unsigned);
        }

        // One signature too many, such as one made offline with the wrong key, would spoil the
        // rest. If all are stray they stay, so that the check says whose are missing.
        let strays = self.authority(client).await?.stray_keys;
        for key in &strays {
            listener(Event::StraySignature(*key));
        }
        let mut signatures: Vec<_> = self
            .signatures()
            .iter()
            .map(|s| (s.key, s.signature))
            .collect();
        if strays.len() < signatures.len() {
            signatures.retain(|(key, _)| !strays.contains(key));
        }
        let transaction = Transaction::new(&self.chain_id(), self.body().clone(), signatures)?;

        // What a node already holds may commit, so no refusal of it could be called final.
        if known.status != Standing::Pending
            && let Err(refusal) = send::check(client, &transaction).await
        {
            return self.explain_refusal(client, refusal).await;
        }
        send::require_committed(client, send::send(client, &transaction, &listener).await).await
    }

    /// That it cannot be sent now does not show that nobody sent it before.
    async fn explain_refusal(&self, client: &Client, mut refusal: Error) -> Result<Entry, Error> {
        let Error::NotSent {
            cause: client::Error::Refused { reason, message },
            ..
        } = &mut refusal
        else {
            return Err(refusal);
        };
        if let Some(entry) = self.final_entry(client).await? {
            return send::require_committed(client, entry).await;
        }
        if *reason != Reason::Expired {
            return Err(refusal);
        }
        let state = client.nonce(self.body().senders[0]).await?;
        // This answer may be newer than the last.
        if state.spent
            && let Some(entry) = self.final_entry(client).await?
        {
            return send::require_committed(client, entry).await;
        }
        if state.time_ms >= self.body().expires_at_ms {
            return Err(refusal);
        }
        *message += &format!(", and is in no block up to {}", state.height);
        let Some(staleness) = client.staleness() else {
            *message += "; before you build it again, 'quorate tx cancel' makes certain that no \
                         later block holds it";
            return Err(refusal);
        };
        Err(Error::Unknown(Box::new(Entry {
            message: Some(format!("{message}, but {staleness}")),
            transaction: Some(self.body().clone()),
            ..Entry::new(Some(self.hash()), Standing::Unknown)
        })))
    }
}

/// What the chain adds to a [`TransactionFile`].
#[derive(Clone, Debug)]
pub struct Review {
    authority: Authority,
    notes: Vec<String>,
    /// For each operation, the asset of the open hold that it captures.
    pub(crate) captured: Vec<Option<AssetCode>>,
}

impl Review {
    /// Whose signatures each sender has and lacks, in the order of the senders.
    pub fn consents(&self) -> &[Consent] {
        &self.authority.consents
    }

    /// Whether every sender has signed.
    pub fn is_complete(&self) -> bool {
        self.consents().iter().all(|consent| consent.missing() == 0)
    }

    /// The keys that have signed and belong to no sender.
    pub fn stray_keys(&self) -> &[PublicKey] {
        &self.authority.stray_keys
    }

    /// Sentences on what the operations name by number alone, and on whether it is too late to
    /// sign.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}

/// Adds notes on what an operation names by its number or its key. For a capture, it gives the
/// hold's asset.
async fn explain(
    operation: &Operation,
    client: &Client,
    assets: &Assets,
    notes: &mut Vec<String>,
) -> Result<Option<AssetCode>, Error> {
    match *operation {
        Operation::Approve { proposal: id, .. } => {
            let proposals = client.governance().await?.governance.proposals;
            let mut open = proposals
                .iter()
                .filter(|p| p.expires_at_ms > client.time_ms());
            notes.push(match open.find(|proposal| proposal.id == id) {
                Some(proposal) => {
                    format!("Proposal {id} is to {}.", words::change(&proposal.change))
                }
                None => {
                    format!("Proposal {id} is NOT OPEN, so nobody can say what this would approve.")
                }
            });
        }
        Operation::Capture {
            payer,
            hold: id,
            units,
            ..
        } => {
            let account = client.account(payer).await?.account;
            let mut holds = account.iter().flat_map(|account| &account.holds);
            let hold = holds.find(|hold| hold.id == id);
            notes.extend(hold.map(|hold| words::capture(units, hold, assets)));
            return Ok(hold.map(|hold| hold.asset));
        }
        Operation::CancelQueued { payment: id, .. } | Operation::Prioritise { payment: id, .. } => {
            let payment = client
                .payments(&[id])
                .await?
                .pop()
                .and_then(|one| one.value);
            notes.push(match payment {
                Some(payment) => format!(
                    "In that payment, {}.",
                    words::settled(&Settled::new(id, &payment), assets)
                ),
                None => format!("NOTHING has been queued as {id}."),
            });
        }
        Operation::SetKeys { ref keys, .. }
        | Operation::StartRecovery { ref keys, .. }
        | Operation::CompleteRecovery { ref keys, .. } => {
            let warnings = key_warnings(client, keys).await?;
            notes.extend(warnings.iter().map(|text| format!("Warning: {text}.")));
        }
        Operation::Transfer { .. }
        | Operation::Open { .. }
        | Operation::Mint { .. }
        | Operation::Burn { .. }
        | Operation::Hold { .. }
        | Operation::Release { .. }
        | Operation::Propose { .. }
        | Operation::Ready { .. }
        | Operation::Queue { .. }
        | Operation::Settle { .. }
        | Operation::SetServicer { .. }
        | Operation::SetBlocked { .. }
        | Operation::Object { .. }
        | Operation::PublishKey { .. }
        | Operation::Attach { .. } => {}
    }
    Ok(None)
}

/// An address is its account's first key for ever, so whoever lists an address as a key may mean
/// the account's present holders. This names each key for which those are not the same.
pub(crate) async fn key_warnings(
    client: &Client,
    keys: &[PublicKey],
) -> Result<Vec<String>, Error> {
    let mut warnings = Vec::new();
    for &key in keys {
        let Some(account) = client.account(Address(key)).await?.account else {
            continue;
        };
        if !account.keys.contains(&key) {
            warnings.push(format!(
                "the key {key} is retired: the account with that address now answers to {}. \
                 Whoever holds the retired key gains control, and those keys do not",
                words::list(&account.keys)
            ));
        } else if account.threshold > 1 {
            warnings.push(format!(
                "the account {key} needs {} of its keys, but its address stands here for its first \
                 key alone",
                account.threshold
            ));
        }
    }
    Ok(warnings)
}
