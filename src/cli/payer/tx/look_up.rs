//! `quorate tx show HASH`: says what became of a transaction, and who signed it.

use anyhow::{Result, bail};
use serde_json::json;

use crate::{
    amounts::Assets,
    api::Standing,
    cli::common::{
        Connection, Exit, Output, freshness::warn_if_stale, output::merge,
        queueing::require_settled, texts,
    },
    client::{self, Keyring},
    crypto::Hash,
    payments::explain_shortfall,
    words,
};

pub(super) async fn run(
    hash: Hash,
    keyring: &Keyring,
    connection: &Connection,
    out: &Output,
) -> Result<()> {
    // This is the command that settles a doubt, so no answer must not read as "it failed".
    let still_unknown = |error: anyhow::Error| match error.downcast_ref() {
        Some(client::Error::Unanswered(_) | client::Error::TooNew(_)) => Exit::unknown(error),
        _ => error,
    };
    let asked = async {
        let client = connection.connect(out).await?;
        let mut entry = client.transaction(hash).await?;
        client.refresh([&mut entry]).await?;
        Ok((entry, client))
    };
    let (mut entry, client) = asked.await.map_err(still_unknown)?;
    // The outcome is known, and without the decimals it can still be told in units.
    let assets = Assets::fetch(&client).await.unwrap_or_default();
    explain_shortfall(&client, &mut entry).await;
    let mut lines = vec![format!("Transaction {hash} {}", words::status(&entry))];
    lines.extend(words::content(&entry, &assets));
    // A receipt leaves the signatures out, and the block has them.
    if entry.is_in_block() {
        match client.block(entry.height).await {
            Ok(Some(block)) => {
                let own = block
                    .transactions
                    .into_iter()
                    .find(|one| one.hash == Some(hash));
                entry.signatures = own.and_then(|own| own.signatures);
            }
            Ok(None) | Err(_) => {
                out.note("warning: its block cannot be had, so its signers are not shown")
            }
        }
    }
    if let Some(signatures) = &entry.signatures {
        lines.push(format!(
            "Signed by {}.",
            words::list(signatures.iter().map(|signed| signed.key))
        ));
    }
    let verified = entry.is_final && connection.genesis().is_some();
    let mut value = merge(
        json!(entry),
        json!({ "verified": verified, "settled": entry.is_settled() }),
    );
    if let Some(body) = entry.transaction.as_ref().filter(|_| !keyring.is_empty()) {
        let opened = keyring.open_all(&client.chain_id(), body);
        lines.extend(texts::describe(body, &opened));
        value["texts"] = json!(opened);
    }
    out.report(value, lines.join("\n"));
    match entry.status {
        Standing::Committed => require_settled(&entry),
        Standing::Failed => bail!("the transaction failed"),
        Standing::Rejected | Standing::Pending | Standing::Unknown => {
            warn_if_stale(&client, out);
            Err(Exit::unknown(format_args!(
                "the nodes that answered have it in no block yet, up to block {}, and a later one \
                 may hold it; 'quorate tx cancel' settles that",
                client.height()
            )))
        }
    }
}
