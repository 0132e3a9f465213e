//! The arguments that hand an account to other keys.

use anyhow::Result;

use crate::{
    cli::common::{Exit, signing::Session},
    crypto::PublicKey,
    ledger::check_keys,
    payments::key_warnings,
};

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub(super) struct NewKeys {
    /// Each public key, as 'quorate key show' prints it
    #[arg(required = true, value_name = "PUBLIC_KEY")]
    keys: Vec<PublicKey>,
    /// How many of them must sign; required if there are several
    #[arg(long, value_name = "M")]
    threshold: Option<u8>,
}

impl NewKeys {
    /// The keys in order, and the threshold.
    pub fn check(self) -> Result<(Vec<PublicKey>, u8)> {
        let mut keys = self.keys;
        let threshold = self.threshold.or((keys.len() == 1).then_some(1));
        let threshold =
            threshold.ok_or_else(|| Exit::usage("say how many must sign: --threshold M"))?;
        keys.sort();
        if let Some(pair) = keys.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Exit::usage(format_args!(
                "the key {} is listed twice",
                pair[0]
            )));
        }
        check_keys(&keys, threshold).map_err(Exit::usage)?;
        Ok((keys, threshold))
    }
}

pub(super) async fn warn_of_keys(session: &Session<'_>, keys: &[PublicKey]) -> Result<()> {
    // A file shows these among its notes.
    if !session.is_unsigned() {
        for warning in key_warnings(&session.submission.client, keys).await? {
            session
                .submission
                .out
                .note(format_args!("warning: {warning}"));
        }
    }
    Ok(())
}
