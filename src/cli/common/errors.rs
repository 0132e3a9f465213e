//! Adds to the library's errors the option or the command that mends each.

use anyhow::anyhow;

use crate::payments::Error;

pub(crate) fn with_advice(error: Error) -> anyhow::Error {
    match error {
        Error::ExpiresTooLate => anyhow!("--expires must be within 30 days"),
        Error::NotSender(_) => anyhow!("{error}; name yours with --from"),
        Error::Unsigned => anyhow!("{error}; each signer runs 'quorate tx sign'"),
        Error::WrongChain { .. } => anyhow!("{error}: check --genesis and --rpc"),
        other => other.into(),
    }
}
