//! The options with which a command opens sealed texts.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    path::PathBuf,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{
    chain::Line,
    client::{Client, Keyring, Opened},
    crypto::TextKey,
    keys,
    ledger::{Body, Operation},
    words,
};

#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Sealed texts")]
pub(crate) struct Opening {
    /// Show the texts that this key opens; it may be repeated
    #[arg(long, value_name = "FILE")]
    sealing_key: Vec<PathBuf>,
    /// Show the one text whose key somebody has revealed; 'tx show --json' gives it to its readers
    #[arg(
        long,
        value_name = "HEX",
        env = "QUORATE_TEXT_KEY",
        hide_env_values = true
    )]
    text_key: Vec<TextKey>,
}

impl Opening {
    pub fn keyring(&self) -> Result<Keyring> {
        let read = |path: &PathBuf| keys::read_sealing_secret(path);
        let secrets = self
            .sealing_key
            .iter()
            .map(read)
            .collect::<Result<_, _>>()?;
        Ok(Keyring::new(secrets, self.text_key.clone()))
    }
}

/// A line for each text of a transaction, given those that were opened with some keys.
pub(crate) fn describe(body: &Body, opened: &[Opened]) -> Vec<String> {
    let is_text = |operation: &&Operation| matches!(operation, Operation::Attach { .. });
    let closed = body.operations.iter().filter(is_text).count() - opened.len();
    let line = |one: &Opened| {
        let text = words::quote(&one.details.text);
        format!(
            "Sealed text of step {}: {text}",
            u32::from(one.operation) + 1
        )
    };
    let mut lines: Vec<_> = opened.iter().map(line).collect();
    if closed > 0 {
        let closed = words::count(closed, "sealed text");
        lines.push(format!("{closed} cannot be opened with the keys given."));
    }
    lines
}

/// The text of each line, where the keys open one. A payment that has waited has its text in the
/// transaction that queued it.
pub(crate) async fn of_lines(
    client: &Client,
    keyring: &Keyring,
    lines: &[Line],
) -> Result<Option<Vec<Option<String>>>> {
    if keyring.is_empty() {
        return Ok(None);
    }
    let (mut opened, mut texts) = (BTreeMap::new(), Vec::new());
    for line in lines {
        let hash = line.payment.transaction();
        let all = match opened.entry(hash) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let entry = client.transaction(hash).await?;
                entry
                    .height
                    .with_context(|| format!("no node that answered has transaction {hash}"))?;
                let open = |body| keyring.open_all(&client.chain_id(), &body);
                place.insert(entry.transaction.map(open).unwrap_or_default())
            }
        };
        let own = all
            .iter()
            .find(|one| one.operation == line.payment.operation());
        texts.push(own.map(|one| one.details.text.clone()));
    }
    Ok(Some(texts))
}

/// Gives each of the `movements` of a command's JSON its `text`.
pub(crate) fn add_to_movements(value: &mut Value, texts: Option<&[Option<String>]>) {
    let movements = value["movements"].as_array_mut().into_iter().flatten();
    for (movement, text) in movements.zip(texts.unwrap_or_default()) {
        movement["text"] = json!(text);
    }
}
