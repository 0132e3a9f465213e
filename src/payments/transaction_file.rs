//! The file in which a transaction travels from signer to signer.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Deadline, Error, Event,
    facts::{Facts, OfflineReview},
    funds::explain_shortfall,
    review::{Review, explain},
    send,
};
use crate::{
    amounts::Assets,
    api::{Entry, Standing},
    chain::{FILE_FORMAT, Genesis, Signed},
    client::{self, Authority, Client},
    clock::now_ms,
    crypto::{Hash, Key, SecretKey, SignatureCheck},
    encoding::from_json,
    ledger::{Body, MAX_LIFETIME_MS, Operation, Reason, Sender, Transaction},
    words,
};

const KIND: &str = "transaction";
/// A file has this format only if it needs proofs, so that release 0.1.0 can sign all others.
const FORMAT_WITH_PROOFS: u32 = 2;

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
        if label.format != FILE_FORMAT
            && (label.kind.as_str(), label.format) != (KIND, FORMAT_WITH_PROOFS)
        {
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
    #[serde(default, skip_serializing_if = "Facts::is_empty")]
    proofs: Facts,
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
            proofs: Facts::default(),
        }))
    }

    /// Adds what [`Self::review_offline`] needs: the proofs of later assets, proposals and holds.
    pub async fn with_proofs(mut self, client: &Client) -> Result<Self, Error> {
        self.0.proofs = Facts::fetch(client, self.body().operations.iter()).await?;
        if !self.0.proofs.is_empty() {
            self.0.format = FORMAT_WITH_PROOFS;
        }
        Ok(self)
    }

    /// What the file proves of the assets, proposals and holds that it names.
    pub fn review_offline(&self, genesis: &Genesis) -> Result<OfflineReview, Error> {
        check_chain(self.chain_id(), genesis.chain_id())?;
        self.0.proofs.review(genesis, &self.body().operations)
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
        self.sign_with(&key.clone().into())
    }

    /// As [`Self::sign`], with a key that may be kept elsewhere.
    pub fn sign_with(&mut self, key: &Key) -> Result<(), Error> {
        check_unexpired(self.body().expires_at_ms)?;
        let (key, signature) = (key.public(), key.sign(&self.hash())?);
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
        check_chain(self.chain_id(), client.chain_id())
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
        let transaction = self.transaction(client, &listener).await?;

        // What a node already holds may commit, so no refusal of it could be called final.
        if known.status != Standing::Pending
            && let Err(refusal) = send::check(client, &transaction).await
        {
            return self.explain_refusal(client, refusal).await;
        }
        send::require_committed(client, send::send(client, &transaction, &listener).await).await
    }

    /// What would become of it if it were sent now. Nothing is sent, and no node sees a signature.
    /// The entry is final only if the transaction is settled already; otherwise it is a node's word.
    pub async fn dry_run(&self, client: &Client) -> Result<Entry, Error> {
        self.check_chain(client)?;
        if let Some(entry) = self.final_entry(client).await? {
            return Ok(entry);
        }
        let transaction = self.transaction(client, &|_| ()).await?;
        send::check(client, &transaction).await?;
        let keys = Vec::from_iter(transaction.signatures().iter().map(|(key, _)| *key));
        let mut entry = client.dry_run(self.body(), &keys).await?;
        explain_shortfall(client, &mut entry).await;
        Ok(entry)
    }

    /// One signature too many, such as one made offline with the wrong key, would spoil the rest.
    /// If all are stray they stay, so that the check says whose are missing.
    async fn transaction(
        &self,
        client: &Client,
        listener: &send::Listener<'_>,
    ) -> Result<Transaction, Error> {
        if self.signatures().is_empty() {
            return Err(Error::Unsigned);
        }
        let strays = self.authority(client).await?.stray_keys;
        for key in &strays {
            listener(Event::StraySignature(*key));
        }
        let mut signatures =
            Vec::from_iter(self.signatures().iter().map(|one| (one.key, one.signature)));
        if strays.len() < signatures.len() {
            signatures.retain(|(key, _)| !strays.contains(key));
        }
        Ok(Transaction::new(
            &self.chain_id(),
            self.body().clone(),
            signatures,
        )?)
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

pub(super) fn check_chain(file: Hash, client: Hash) -> Result<(), Error> {
    if file != client {
        return Err(Error::WrongChain { file, client });
    }
    Ok(())
}

pub(super) fn check_unexpired(expires_at_ms: u64) -> Result<(), Error> {
    if expires_at_ms > now_ms() {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "it expired at {}; 'quorate tx show' says whether it committed before that, and if it did \
         not, build it again",
        words::time(expires_at_ms)
    )))
}
