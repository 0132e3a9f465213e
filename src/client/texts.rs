//! Seals a payment's details to its parties, and opens them.

use std::{collections::HashMap, fmt};

use serde::{Deserialize, Serialize};

use super::{
    Client, Error, ensure_honest,
    pages::{Proof, proofs},
};
use crate::{
    chain::Line,
    crypto::{
        Hash, MAX_TEXT_BYTES, SealedText, SealingKey, SealingSecret, TEXT_STEP_BYTES, TextKey,
    },
    encoding::encode,
    ledger::{Address, Body, Operation},
};

/// What a sealed text holds. Later releases may add to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Details {
    /// What the payment is for.
    #[serde(default)]
    pub text: String,
    /// The names and accounts of the customers at each end, by the payer's word.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub debtor: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub debtor_account: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub creditor: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub creditor_account: String,
    /// The debtor's own id, where the payment's reference is another.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub end_to_end_id: String,
}

impl fmt::Display for Details {
    /// The customers, if it names any, and then the text.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (role, account, name) in [
            ("for", &self.creditor_account, &self.creditor),
            ("from", &self.debtor_account, &self.debtor),
        ] {
            if !account.is_empty() || !name.is_empty() {
                write!(f, "{role} {}; ", format!("{account} {name}").trim())?;
            }
        }
        f.write_str(&self.text)
    }
}

impl Details {
    /// Free text, such as a customer's name and an invoice.
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    /// The debtor and the creditor, each by its account or else by its name.
    pub(crate) fn customers(&self) -> [&str; 2] {
        [
            (&self.debtor_account, &self.debtor),
            (&self.creditor_account, &self.creditor),
        ]
        .map(|(account, name)| if account.is_empty() { name } else { account }.as_str())
    }

    /// JSON, filled up with spaces.
    pub(crate) fn padded(&self) -> Result<Vec<u8>, Error> {
        let mut bytes = serde_json::to_vec(self).map_err(|e| Error::Invalid(e.to_string()))?;
        if bytes.len() > MAX_TEXT_BYTES {
            return Err(Error::Invalid(format!(
                "the text takes {} bytes as JSON, and the limit is {MAX_TEXT_BYTES}",
                bytes.len()
            )));
        }
        bytes.resize(bytes.len().next_multiple_of(TEXT_STEP_BYTES), b' ');
        Ok(bytes)
    }

    /// Seals it to the body's last operation, which is a payment. The body's senders must not change
    /// afterwards, or the text no longer opens.
    pub fn attach(
        &self,
        body: &mut Body,
        chain_id: &Hash,
        readers: &[SealingKey],
    ) -> Result<(), Error> {
        let no_payment = || Error::Invalid("a sealed text needs a payment by a sender".into());
        let index = body
            .operations
            .len()
            .checked_sub(1)
            .ok_or_else(no_payment)?;
        let context = context(chain_id, body, index).ok_or_else(no_payment)?;
        let text = SealedText::seal(&self.padded()?, readers, &context);
        body.operations.push(Operation::Attach {
            by: body.operations[index].actor(),
            text: text
                .map_err(|error| Error::Invalid(error.to_string()))?
                .into(),
        });
        Ok(body.check()?)
    }
}

/// Ties a text to one payment of one chain, so that a copy of it opens nowhere else.
fn context(chain_id: &Hash, body: &Body, payment: usize) -> Option<Vec<u8>> {
    let payer = body.operations.get(payment)?.actor();
    let sender = body.senders.iter().find(|sender| sender.address == payer)?;
    let place = encode(&(chain_id, sender, u16::try_from(payment).ok()?));
    Some([&b"quorate/sealed/1"[..], &place].concat())
}

/// A text that has been opened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Opened {
    /// The index of the payment that it belongs to.
    pub operation: u16,
    #[serde(flatten)]
    pub details: Details,
    /// Opens this text and no other.
    pub key: TextKey,
}

/// The keys with which somebody reads sealed texts.
#[derive(Clone, Default)]
#[must_use]
pub struct Keyring {
    secrets: Vec<SealingSecret>,
    revealed: Vec<TextKey>,
}

impl Keyring {
    /// `revealed` are the keys of single texts.
    pub fn new(secrets: Vec<SealingSecret>, revealed: Vec<TextKey>) -> Self {
        Self { secrets, revealed }
    }

    /// Whether it can open nothing at all.
    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty() && self.revealed.is_empty()
    }

    /// The text of the payment at this index, if it has one that these keys open.
    pub fn open(&self, chain_id: &Hash, body: &Body, operation: u16) -> Option<Opened> {
        let index = usize::from(operation);
        let Operation::Attach { text, .. } = body.operations.get(index + 1)? else {
            return None;
        };
        let context = context(chain_id, body, index)?;
        let own = self
            .secrets
            .iter()
            .filter_map(|secret| text.key_for(secret, &context));
        own.chain(self.revealed.iter().copied()).find_map(|key| {
            let details = serde_json::from_slice(&text.open(&key, &context)?).ok()?;
            Some(Opened {
                operation,
                details,
                key,
            })
        })
    }

    /// Every text of a transaction that these keys open.
    pub fn open_all(&self, chain_id: &Hash, body: &Body) -> Vec<Opened> {
        let indexes = (0..=u16::MAX).take(body.operations.len());
        indexes
            .filter_map(|index| self.open(chain_id, body, index))
            .collect()
    }
}

/// A movement, with what its payer has written beside it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Booking {
    pub line: Line,
    /// Its sealed text, if the reader's keys open one.
    pub details: Option<Details>,
}

impl From<Line> for Booking {
    fn from(line: Line) -> Self {
        Self {
            line,
            details: None,
        }
    }
}

impl Client {
    /// Opens the texts of verified lines. A payment that has waited has its text and its memo in the
    /// transaction that queued it, which is fetched.
    pub async fn bookings(
        &self,
        lines: Vec<Line>,
        keyring: &Keyring,
    ) -> Result<Vec<Booking>, Error> {
        let mut bookings = Vec::from_iter(lines.into_iter().map(Booking::from));
        let (mut hashes, mut places) = (Vec::new(), HashMap::<Hash, Vec<usize>>::new());
        for (place, Booking { line, .. }) in bookings.iter().enumerate() {
            let hash = line.payment.transaction();
            if hash != line.hash || (line.has_text && !keyring.is_empty()) {
                hashes.extend((!places.contains_key(&hash)).then_some(hash));
                places.entry(hash).or_default().push(place);
            }
        }
        let height = bookings
            .iter()
            .map(|one| one.line.height)
            .max()
            .unwrap_or_default();
        let (chain_id, mut rest) = (self.chain_id(), &hashes[..]);
        while !rest.is_empty() {
            let page = self.ask(|node| async move {
                let page = proofs(node, rest, height).await?;
                // A body is proved by its hash alone.
                let is_it = |(proof, hash): (&Proof, &Hash)| match proof {
                    Proof::Readable(inclusion) => inclusion.transaction.hash(&chain_id) == *hash,
                    Proof::Unreadable(..) => true,
                };
                ensure_honest(
                    page.iter().zip(rest).all(is_it),
                    "it gave another transaction",
                )?;
                page.into_iter()
                    .map(Proof::readable)
                    .collect::<Result<Vec<_>, _>>()
            });
            let page = page.await?;
            for (inclusion, hash) in page.iter().zip(rest) {
                for &place in &places[hash] {
                    let (Booking { line, details }, body) =
                        (&mut bookings[place], &inclusion.transaction);
                    *details = keyring
                        .open(&chain_id, body, line.payment.operation())
                        .map(|opened| opened.details);
                    line.memo.clone_from(&body.memo);
                }
            }
            rest = &rest[page.len()..];
        }
        Ok(bookings)
    }

    /// The key that an account has published, if it has.
    pub(crate) async fn sealing_key(&self, address: Address) -> Result<Option<SealingKey>, Error> {
        Ok(self.customer(address).await?.value.profile.sealing_key)
    }

    /// The keys to seal a payment's text to. The payee and each auditor must have published one. The
    /// payer's is included if it has.
    pub async fn readers(
        &self,
        payer: Address,
        payee: Address,
        auditors: &[Address],
    ) -> Result<Vec<SealingKey>, Error> {
        let mut keys = Vec::from_iter(self.sealing_key(payer).await?);
        for &reader in [payee].iter().chain(auditors) {
            keys.push(self.sealing_key(reader).await?.ok_or_else(|| {
                Error::Invalid(format!(
                    "{reader} could not read the text, since it has published no sealing key; it does \
                     that with 'quorate account publish-key'"
                ))
            })?);
        }
        keys.sort();
        keys.dedup();
        Ok(keys)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        encoding::decode,
        ledger::{
            Nonce, Sender,
            tests::{at, pay},
        },
    };

    const CHAIN: Hash = Hash([7; 32]);

    fn secret(seed: u8) -> SealingSecret {
        SealingSecret::from_bytes([seed; 32])
    }

    fn sealed(text: &str, readers: &[u8]) -> Body {
        let sender = Sender {
            address: at("alice"),
            nonce: Nonce(1),
        };
        let mut body = Body::new(vec![sender], 1, vec![pay("alice", "bob", "USD", 1)]);
        let readers = Vec::from_iter(readers.iter().map(|seed| secret(*seed).public()));
        Details::new(text)
            .attach(&mut body, &CHAIN, &readers)
            .unwrap();
        body
    }

    fn open(body: &Body, chain_id: &Hash, seed: u8) -> Option<Opened> {
        Keyring::new(vec![secret(seed)], Vec::new())
            .open_all(chain_id, body)
            .pop()
    }

    #[test]
    fn each_reader_opens_it_and_a_revealed_key_opens_it_alone() {
        let (body, other) = (sealed("Zoë, \"7\" ", &[1, 2]), sealed("another", &[1, 2]));
        let opened = open(&body, &CHAIN, 1).unwrap();
        assert_eq!(opened.details.text, "Zoë, \"7\" ");
        assert_eq!(open(&body, &CHAIN, 2).as_ref(), Some(&opened));
        assert_eq!(open(&body, &CHAIN, 3), None);
        let auditor = Keyring::new(Vec::new(), vec![opened.key]);
        assert_eq!(auditor.open(&CHAIN, &body, 0), Some(opened));
        assert_eq!(auditor.open(&CHAIN, &other, 0), None);
        assert_eq!(encode(&body).len(), encode(&other).len());
    }

    #[test]
    fn a_copy_opens_on_no_other_chain_nonce_or_payment() {
        let body = sealed("text", &[1]);
        assert_eq!(open(&body, &Hash([8; 32]), 1), None);
        let mut renumbered = body.clone();
        renumbered.senders[0].nonce.0 += 1;
        let mut moved = body.clone();
        moved.operations.insert(0, pay("alice", "carol", "USD", 9));
        assert_eq!(
            (open(&renumbered, &CHAIN, 1), open(&moved, &CHAIN, 1)),
            (None, None)
        );
    }

    #[test]
    fn a_key_that_decrypts_and_is_not_the_named_one_opens_nothing() {
        let mut body = sealed("text", &[1]);
        let Operation::Attach { text, .. } = &mut body.operations[1] else {
            panic!("it has no text");
        };
        let mut bytes = encode(text);
        bytes[0] ^= 1;
        *text = decode(&bytes).unwrap();
        assert_eq!(open(&body, &CHAIN, 1), None);
    }

    #[test]
    fn a_long_text_and_a_key_of_small_order_are_refused() {
        let mut body = sealed("", &[1]);
        body.operations.pop();
        let long = Details::new("x".repeat(4_096)).attach(&mut body, &CHAIN, &[secret(1).public()]);
        assert!(long.unwrap_err().to_string().contains("the limit is 4096"));
        let weak = Details::new("x").attach(&mut body, &CHAIN, &[SealingKey([0; 32])]);
        assert!(
            weak.unwrap_err()
                .to_string()
                .contains("nothing can be sealed")
        );
    }
}
