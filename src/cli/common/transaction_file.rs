//! Reads, writes and shows the file in which a transaction travels from signer to signer.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Output, errors::with_advice, times};
use crate::{
    amounts::Assets,
    client::{Client, Consent},
    crypto::Hash,
    files::{self, FileError},
    ledger::Body,
    payments::{Bundle, OfflineReview, Review, TransactionFile},
    words,
};

/// What a signer may be handed.
pub(crate) enum Signable {
    One(TransactionFile),
    Many(Bundle),
}

pub(crate) fn read(path: &Path) -> Result<Signable, FileError> {
    let text = files::read_text(path, files::LARGE)?;
    let parsed = if Bundle::is_in(&text) {
        Bundle::parse(&text).map(Signable::Many)
    } else {
        TransactionFile::parse(&text).map(Signable::One)
    };
    parsed.map_err(|cause| FileError::new(path, cause))
}

impl Signable {
    pub fn hash(&self) -> Hash {
        match self {
            Self::One(file) => file.hash(),
            Self::Many(bundle) => bundle.hash(),
        }
    }
}

/// Refuses to replace what somebody has signed.
pub(crate) fn check_unsigned(path: &Path) -> Result<()> {
    let is_signed = read(path).is_ok_and(|old| match old {
        Signable::One(file) => !file.signatures().is_empty(),
        Signable::Many(bundle) => !bundle.signers().is_empty(),
    });
    ensure!(
        !is_signed,
        "{} holds a signed transaction, and you would need it to cancel that; choose another name",
        path.display()
    );
    Ok(())
}

pub(super) fn next_step(path: &Path) -> String {
    format!(
        "Wrote {0}. Each signer runs:  quorate tx sign {0} --key FILE",
        path.display()
    )
}

/// What a signer is told beside the file's content.
pub(crate) enum Known {
    Online(Assets, Review),
    Offline(OfflineReview),
}

impl Known {
    pub fn review(&self) -> Option<&Review> {
        match self {
            Self::Online(_, review) => Some(review),
            Self::Offline(_) => None,
        }
    }
}

/// Writes a file with no signatures, and tells the user what comes next.
pub(crate) async fn create(
    client: &Client,
    body: Body,
    path: &Path,
    assets: &Assets,
    out: &Output,
) -> Result<()> {
    let file = TransactionFile::new(client, body).map_err(with_advice)?;
    check_unsigned(path)?;
    let known = Known::Online(assets.clone(), file.review(client, assets).await?);
    let file = file.with_proofs(client).await?;
    files::write_atomic(path, file.to_json())?;
    print(&file, &known, &next_step(path), out)
}

/// Shows all that a signature would agree to.
pub(crate) fn print(
    file: &TransactionFile,
    known: &Known,
    remark: &str,
    out: &Output,
) -> Result<()> {
    let (hash, body) = (file.hash(), file.body());
    let (assets, notes, captured) = match known {
        Known::Online(assets, review) => (assets, review.notes(), &review.captured),
        Known::Offline(proved) => (&proved.assets, &proved.notes[..], &proved.captured),
    };
    let review = known.review();
    let consents = review.map(Review::consents);
    let mut lines = vec![
        format!("Transaction {hash} on chain {:.12}", file.chain_id()),
        words::sentences(body, captured, assets),
        times::expiry_line(body.expires_at_ms),
    ];
    for (index, sender) in body.senders.iter().enumerate() {
        let consent = consents.and_then(|consents| consents.get(index));
        let state = consent.map(describe).unwrap_or_default();
        lines.push(format!(
            "Sender {} (nonce {}){state}",
            sender.address, sender.nonce
        ));
    }
    if review.is_none() {
        let keys = file.signatures().iter().map(|signed| signed.key);
        lines.push(format!("Signed by {}.", words::list(keys)));
    }
    lines.extend_from_slice(notes);
    lines.push(remark.into());

    let sentences =
        body.operations.iter().enumerate().map(|(index, each)| {
            words::sentence(each, captured.get(index).copied().flatten(), assets)
        });
    let value = json!({
        "hash": hash,
        "chain_id": file.chain_id(),
        "transaction": body,
        "words": sentences.collect::<Vec<_>>(),
        "signatures": file.signatures(),
        "senders": consents,
        "complete": review.map(Review::is_complete),
        "notes": notes,
    });
    out.print(value, lines.join("\n"))
}

/// Whose signatures a sender lacks, to follow its address.
pub(super) fn describe(consent: &Consent) -> String {
    if consent.missing() == 0 {
        return " has signed".into();
    }
    if consent.unsigned == [consent.address.0] {
        return " has not signed".into();
    }
    let keys: String = consent
        .unsigned
        .iter()
        .map(|key| format!("\n  {key}"))
        .collect();
    format!(
        " needs {} from:{keys}",
        words::count(consent.missing(), "more signature")
    )
}
