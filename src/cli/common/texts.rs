//! The options with which a command opens sealed texts.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    client::{Details, Keyring, Opened},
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
        let text = words::quote(&one.details.to_string());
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

/// Adds to a movement's JSON its `text`, and the `details` that it is part of.
pub(crate) fn add_details(movement: &mut Value, details: Option<&Details>) {
    movement["text"] = json!(details.map(|details| &details.text));
    movement["details"] = json!(details);
}
