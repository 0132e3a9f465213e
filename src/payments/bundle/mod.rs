//! The file in which all rows of a batch travel from officer to officer.
//!
//! Each row is the transaction that [`Payer::plan`](super::Payer::plan) would send, with the same
//! nonce. So a row is paid once, whether by this bundle, by another, or with the keys at hand.

mod cancelling;
mod content;

use std::collections::{BTreeMap, HashMap};

pub use cancelling::CancelledRows;
use content::{BundleRow, Content, KIND, Signatures};

use super::{
    Batch, Error, Event, Payer, Payment, QueueTerms, Row, Run,
    facts::Facts,
    transaction_file::{Label, check_chain, check_unexpired},
};
use crate::{
    amounts::Assets,
    chain::{FILE_FORMAT, Genesis},
    client::{Authority, Client, Consent},
    crypto::{Hash, Key, PublicKey},
    encoding::from_json,
    ledger::{Address, AssetCode, Body, MAX_LIFETIME_MS, Operation, Transaction, Units},
};

/// Many payments of one account, or their cancellations, with the signatures that they have so far.
/// All of those hold.
#[derive(Clone, Debug)]
pub struct Bundle(Content);

impl Run {
    /// The rows that are still to pay, for others to sign. `None` if there are none. They expire as
    /// [`Payer::expiry`] says.
    pub async fn bundle(&self) -> Result<Option<Bundle>, Error> {
        let (payer, batch) = self.payer_and_batch();
        let mut rows = Vec::new();
        for unsigned in self.unsigned() {
            let (result, transaction) = unsigned?;
            rows.push(BundleRow {
                row: result.row.number,
                attempt: result.attempt,
                transaction,
                cancellation: None,
            });
        }
        let operations = || rows.iter().flat_map(|row| &row.transaction.operations);
        if operations().any(|operation| operation.protocol_version() > 1) {
            payer.client.require_version_2().await?;
        }
        let proofs = Facts::fetch(&payer.client, operations()).await?;
        Bundle::new(payer, batch.as_str(), rows, proofs)
    }
}

impl Bundle {
    fn new(
        payer: &Payer,
        batch: &str,
        mut rows: Vec<BundleRow>,
        proofs: Facts,
    ) -> Result<Option<Self>, Error> {
        let Some(expires_at_ms) = rows.first().map(|row| row.signed().expires_at_ms) else {
            return Ok(None);
        };
        if expires_at_ms.saturating_sub(payer.client.time_ms()) > MAX_LIFETIME_MS {
            return Err(Error::ExpiresTooLate);
        }
        for row in &mut rows {
            row.cancellation
                .as_mut()
                .unwrap_or(&mut row.transaction)
                .expires_at_ms = expires_at_ms;
        }
        let content = Content {
            kind: KIND.into(),
            format: FILE_FORMAT,
            chain_id: payer.client.chain_id(),
            batch: batch.into(),
            from: payer.address,
            rows,
            signatures: Vec::new(),
            proofs,
        };
        content.check_rows().map_err(Error::Invalid)?;
        Ok(Some(Self(content)))
    }

    /// Whether this text says that it is a bundle.
    pub fn is_in(text: &str) -> bool {
        Label::of(text).is_ok_and(|label| label.kind == KIND)
    }

    /// Reads what [`Self::to_json`] wrote. If a row has been changed, added or removed since anybody
    /// signed, the whole file is refused.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let content: Content = from_json(text).map_err(Error::Invalid)?;
        if (content.kind.as_str(), content.format) != (KIND, FILE_FORMAT) {
            return Err(Error::Invalid(format!(
                "it is no {KIND} of format {FILE_FORMAT}"
            )));
        }
        content
            .check_rows()
            .and_then(|()| content.check_signatures())
            .map_err(Error::Invalid)?;
        Ok(Self(content))
    }

    /// The file's text.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&self.0).expect("a bundle holds no map") + "\n"
    }

    /// Stands for all that is signed, so that officers can compare their copies. Signing does not
    /// change it.
    pub fn hash(&self) -> Hash {
        self.0.digest(&self.0.row_hashes())
    }

    /// The network that it is for.
    pub fn chain_id(&self) -> Hash {
        self.0.chain_id
    }

    /// The name of its batch.
    pub fn batch(&self) -> &str {
        &self.0.batch
    }

    /// The account that pays.
    pub fn from(&self) -> Address {
        self.0.from
    }

    /// Whether signing it cancels its rows, and pays nothing.
    pub fn is_cancellation(&self) -> bool {
        self.0.rows[0].cancellation.is_some()
    }

    /// When its signatures lapse.
    pub fn expires_at_ms(&self) -> u64 {
        self.0.rows[0].signed().expires_at_ms
    }

    /// Each row's number in the payment file, and the transaction that pays it.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = (usize, &Body)> {
        self.0.rows.iter().map(|row| (row.row, &row.transaction))
    }

    /// How many rows claim to follow an earlier attempt that came to nothing. Only the chain can show
    /// that, and [`Self::plan`] sends none for which it is untrue.
    pub fn later_attempts(&self) -> usize {
        self.0.rows.iter().filter(|row| row.attempt > 0).count()
    }

    /// How many of its rows may wait in a queue.
    pub fn queued_rows(&self) -> usize {
        let is_queued =
            |(_, body): &(_, &Body)| matches!(body.operations[0], Operation::Queue { .. });
        self.rows().filter(is_queued).count()
    }

    /// The number of rows in each asset, and their sum.
    pub fn totals(&self) -> BTreeMap<AssetCode, (usize, Units)> {
        self.0.totals().expect("the rows have been checked")
    }

    /// The keys that have signed.
    pub fn signers(&self) -> Vec<PublicKey> {
        self.0
            .signatures
            .iter()
            .map(|signatures| signatures.key)
            .collect()
    }

    /// The decimals of its assets, from the genesis file and the proofs that it carries.
    pub fn assets_offline(&self, genesis: &Genesis) -> Result<Assets, Error> {
        check_chain(self.chain_id(), genesis.chain_id())?;
        Ok(self.0.proofs.review(genesis, &[])?.assets)
    }

    /// Signs every row, and the whole. It needs no network. `on_progress` is called for each row.
    pub fn sign(&mut self, key: &Key, on_progress: impl Fn()) -> Result<(), Error> {
        check_unexpired(self.expires_at_ms())?;
        let (hashes, mut rows) = (self.0.row_hashes(), Vec::new());
        for hash in &hashes {
            rows.push(key.sign(hash)?);
            on_progress();
        }
        let whole = key.sign(&self.0.digest(&hashes))?;
        self.0
            .add_signatures(&[Signatures {
                key: key.public(),
                whole,
                rows,
            }])
            .map_err(Error::Invalid)
    }

    /// Adds the signatures of another copy of the same bundle.
    pub fn merge(&mut self, copy: &Self) -> Result<(), Error> {
        if copy.hash() != self.hash() {
            return Err(Error::Invalid("the files hold different bundles".into()));
        }
        self.0
            .add_signatures(&copy.0.signatures)
            .map_err(Error::Invalid)
    }

    /// Whose signatures the account has and lacks, and the keys that have signed and are not its.
    pub async fn consent(&self, client: &Client) -> Result<(Consent, Vec<PublicKey>), Error> {
        check_chain(self.chain_id(), client.chain_id())?;
        let Authority {
            mut consents,
            stray_keys,
            ..
        } = client.authority(&[self.from()], &self.signers()).await?;
        let unknown = || Error::Invalid(format!("the sender {} has no account", self.from()));
        Ok((consents.pop().ok_or_else(unknown)?, stray_keys))
    }

    /// The keys that count, and each row with their signatures. Any other would spoil them.
    async fn transactions(
        &self,
        payer: &Payer,
    ) -> Result<(Vec<PublicKey>, Vec<Transaction>), Error> {
        let (consent, strays) = self.consent(&payer.client).await?;
        for key in strays {
            (payer.listener)(Event::StraySignature(key));
        }
        let counts = |signatures: &&Signatures| consent.signed.contains(&signatures.key);
        let signers = Vec::from_iter(self.0.signatures.iter().filter(counts));
        // No transaction can be made without a signature.
        if signers.is_empty() {
            return Ok((consent.signed, Vec::new()));
        }
        let mut transactions = Vec::new();
        for (index, row) in self.0.rows.iter().enumerate() {
            let signatures = signers
                .iter()
                .map(|one| (one.key, one.rows[index]))
                .collect();
            transactions.push(Transaction::new(
                &self.chain_id(),
                row.signed().clone(),
                signatures,
            )?);
        }
        Ok((consent.signed, transactions))
    }

    /// Finds out which rows have been paid meanwhile, by whichever way, and sends nothing.
    /// [`Run::pay`] then sends the others. Anybody may do this, and doing it again is safe.
    pub async fn plan(
        &self,
        client: &Client,
        listener: impl Fn(Event<'_>) + Send + Sync + 'static,
        on_progress: impl Fn(usize) + Sync,
    ) -> Result<Run, Error> {
        if self.is_cancellation() {
            return Err(Error::Invalid(
                "this bundle cancels, and pays nothing".into(),
            ));
        }
        let mut payer = Payer::with_keys(client, self.from(), []).on_event(listener);
        if self.queued_rows() > 0 {
            payer = payer.queueing(QueueTerms::default());
        }
        let (keys, transactions) = self.transactions(&payer).await?;
        let payments = self
            .rows()
            .filter_map(|(number, body)| Some(Row::new(number, Payment::of(body)?.1)));
        let batch: Batch = self.batch().parse()?;
        let run = payer
            .look_up(&batch, payments.collect(), on_progress)
            .await?;
        if run.totals().values().any(|total| total.owed > Units(0)) {
            check_unexpired(self.expires_at_ms())?;
        }
        let by_nonce = transactions
            .into_iter()
            .map(|one| (one.body().senders[0].nonce, one));
        Ok(run.with_signed(keys, HashMap::from_iter(by_nonce)))
    }
}
