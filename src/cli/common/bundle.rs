//! Writes and shows the file in which the rows of a batch travel from officer to officer.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Output, output::table, texts, times, transaction_file};
use crate::{
    amounts::Assets,
    client::{Client, Consent, Keyring},
    files,
    payments::Bundle,
    words,
};

/// So many rows are shown unasked.
const SHOWN: usize = 10;

/// What is known of a bundle beside its content, and what is asked for.
pub(crate) struct View<'a> {
    pub assets: &'a Assets,
    /// There is none offline.
    pub consent: Option<&'a Consent>,
    /// `None` for the first few, and empty for all.
    pub rows: Option<&'a [usize]>,
    pub keyring: &'a Keyring,
}

/// Writes a bundle with no signatures, and tells the user what comes next.
pub(crate) async fn create(
    client: &Client,
    bundle: &Bundle,
    path: &Path,
    assets: &Assets,
    out: &Output,
) -> Result<()> {
    transaction_file::check_unsigned(path)?;
    let (consent, _) = bundle.consent(client).await?;
    files::write_atomic(path, bundle.to_json())?;
    let view = View {
        assets,
        consent: Some(&consent),
        rows: None,
        keyring: &Keyring::default(),
    };
    print(bundle, &view, &transaction_file::next_step(path), out)
}

pub(crate) fn print(bundle: &Bundle, view: &View, remark: &str, out: &Output) -> Result<()> {
    let View {
        assets, consent, ..
    } = *view;
    let (hash, count, totals) = (bundle.hash(), bundle.rows().len(), bundle.totals());
    for number in view.rows.unwrap_or_default() {
        ensure!(
            bundle.rows().any(|(row, _)| row == *number),
            "the bundle has no row {number}"
        );
    }
    let is_shown = |(index, (row, _)): &(usize, (usize, _))| match view.rows {
        None => *index < SHOWN,
        Some(asked) => asked.is_empty() || asked.contains(row),
    };
    let sums = totals.iter().map(|(asset, (rows, units))| {
        [
            asset.to_string(),
            rows.to_string(),
            assets.amount(*asset, *units),
        ]
    });
    let mut lines = vec![
        format!("Bundle {hash} on chain {:.12}", bundle.chain_id()),
        format!(
            "It {} {} of the batch {}, from {}:",
            if bundle.is_cancellation() {
                "CANCELS"
            } else {
                "pays"
            },
            words::count(count, "row"),
            words::quote(bundle.batch()),
            bundle.from()
        ),
        format!("\n{}\n", table(["asset", ">rows", ">total"], sums)),
    ];
    let mut rows = Vec::new();
    for (_, (row, body)) in bundle.rows().enumerate().filter(is_shown) {
        let (sentences, opened) = (
            words::body(body, assets),
            view.keyring.open_all(&bundle.chain_id(), body),
        );
        lines.push(format!("Row {row}: {sentences}"));
        if !view.keyring.is_empty() {
            lines.extend(texts::describe(body, &opened));
        }
        rows.push(json!({ "row": row, "words": sentences, "transaction": body, "texts": opened }));
    }
    if rows.len() < count {
        let hidden = count - rows.len();
        lines.push(format!(
            "{hidden} more are not shown; 'quorate tx show' takes --row N or --all-rows."
        ));
    }
    let (queued, later) = (bundle.queued_rows(), bundle.later_attempts());
    if queued > 0 {
        lines.push(format!(
            "{} may wait in a queue.",
            words::count(queued, "row")
        ));
    }
    if later > 0 {
        lines.push(words::tried_before(later));
    }
    lines.push(times::expiry_line(bundle.expires_at_ms()));
    lines.push(match consent {
        Some(consent) => format!(
            "Sender {}{}",
            consent.address,
            transaction_file::describe(consent)
        ),
        None => format!("Signed by {}.", words::list(bundle.signers())),
    });
    lines.push(remark.into());
    let totals = totals
        .iter()
        .map(|(asset, (_, units))| (asset.to_string(), json!(assets.amount(*asset, *units))));
    let value = json!({
        "kind": "bundle",
        "hash": hash,
        "chain_id": bundle.chain_id(),
        "batch": bundle.batch(),
        "from": bundle.from(),
        "cancels": bundle.is_cancellation(),
        "count": count,
        "totals": serde_json::Map::from_iter(totals),
        "rows": rows,
        "later_attempts": later,
        "expires_at_ms": bundle.expires_at_ms(),
        "signers": bundle.signers(),
        "senders": consent.map(|consent| [consent]),
        "complete": consent.map(|consent| consent.missing() == 0),
    });
    out.print(value, lines.join("\n"))
}
