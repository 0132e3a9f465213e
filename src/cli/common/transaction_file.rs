//! Reads, writes and shows the file in which a transaction travels from signer to signer.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Output, errors::with_advice};
use crate::{
    amounts::Assets,
    client::{Client, Consent, now_ms},
    files::{self, FileError},
    ledger::Body,
    payments::{Review, TransactionFile},
    words,
};

/// The largest transaction, as indented JSON.
const MAX_BYTES: u64 = 4 << 20;

pub(crate) fn read(path: &Path) -> Result<TransactionFile, FileError> {
    TransactionFile::parse(&files::read_text(path, MAX_BYTES)?)
        .map_err(|cause| FileError::new(path, cause))
}

/// Refuses to replace a transaction that somebody has signed.
pub(crate) fn check_unsigned(path: &Path) -> Result<()> {
    ensure!(
        !read(path).is_ok_and(|old| !old.signatures().is_empty()),
        "{} holds a signed transaction, and you would need it to cancel that; choose another name",
        path.display()
    );
    Ok(())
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
    let review = file.review(client, assets).await?;
    files::write_atomic(path, file.to_json())?;
    let next = format!(
        "Wrote {0}. Each signer runs:  quorate tx sign {0} --key FILE",
        path.display()
    );
    print(&file, Some(&review), assets, &next, out)
}

/// Shows all that a signature would agree to. There is no review offline.
pub(crate) fn print(
    file: &TransactionFile,
    review: Option<&Review>,
    assets: &Assets,
    remark: &str,
    out: &Output,
) -> Result<()> {
    let (hash, body) = (file.hash(), file.body());
    let consents = review.map(Review::consents);
    let notes = review.map(Review::notes).unwrap_or_default();
    let captured = review.map_or(&[][..], |review| &review.captured);
    let tense = if body.expires_at_ms > now_ms() {
        "expires"
    } else {
        "expired"
    };
    let mut lines = vec![
        format!("Transaction {hash} on chain {:.12}", file.chain_id()),
        words::sentences(body, captured, assets),
        format!("It {tense} at {}.", words::time(body.expires_at_ms)),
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
fn describe(consent: &Consent) -> String {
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
