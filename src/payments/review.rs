//! What the chain tells a signer about a transaction.

use super::Error;
use crate::{
    amounts::Assets,
    client::{Authority, Client, Consent},
    crypto::PublicKey,
    ledger::{Address, AssetCode, Operation, Settled},
    words,
};

/// What the chain adds to a [`TransactionFile`](super::TransactionFile).
#[derive(Clone, Debug)]
pub struct Review {
    pub(super) authority: Authority,
    pub(super) notes: Vec<String>,
    /// For each operation, the asset of the open hold that it captures.
    pub(crate) captured: Vec<Option<AssetCode>>,
}

impl Review {
    /// Whose signatures each sender has and lacks, in the order of the senders.
    pub fn consents(&self) -> &[Consent] {
        &self.authority.consents
    }

    /// Whether every sender has signed.
    pub fn is_complete(&self) -> bool {
        self.consents().iter().all(|consent| consent.missing() == 0)
    }

    /// The keys that have signed and belong to no sender.
    pub fn stray_keys(&self) -> &[PublicKey] {
        &self.authority.stray_keys
    }

    /// Sentences on what the operations name by number alone, and on whether it is too late to
    /// sign.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}

/// Adds notes on what an operation names by its number or its key. For a capture, it gives the
/// hold's asset.
pub(super) async fn explain(
    operation: &Operation,
    client: &Client,
    assets: &Assets,
    notes: &mut Vec<String>,
) -> Result<Option<AssetCode>, Error> {
    match *operation {
        Operation::Approve { proposal: id, .. } => {
            let proposals = client.governance().await?.governance.proposals;
            let mut open = proposals
                .iter()
                .filter(|p| p.expires_at_ms > client.time_ms());
            notes.push(match open.find(|proposal| proposal.id == id) {
                Some(proposal) => {
                    format!("Proposal {id} is to {}.", words::change(&proposal.change))
                }
                None => {
                    format!("Proposal {id} is NOT OPEN, so nobody can say what this would approve.")
                }
            });
        }
        Operation::Capture {
            payer,
            hold: id,
            units,
            ..
        } => {
            let account = client.account(payer).await?.account;
            let mut holds = account.iter().flat_map(|account| &account.holds);
            let hold = holds.find(|hold| hold.id == id);
            notes.extend(hold.map(|hold| words::capture(units, hold, assets)));
            return Ok(hold.map(|hold| hold.asset));
        }
        Operation::CancelQueued { payment: id, .. } | Operation::Prioritise { payment: id, .. } => {
            let payment = client
                .payments(&[id])
                .await?
                .pop()
                .and_then(|one| one.value);
            notes.push(match payment {
                Some(payment) => format!(
                    "In that payment, {}.",
                    words::settled(&Settled::new(id, &payment), assets)
                ),
                None => format!("NOTHING has been queued as {id}."),
            });
        }
        Operation::SetKeys { ref keys, .. }
        | Operation::StartRecovery { ref keys, .. }
        | Operation::CompleteRecovery { ref keys, .. } => {
            let warnings = key_warnings(client, keys).await?;
            notes.extend(warnings.iter().map(|text| format!("Warning: {text}.")));
        }
        Operation::Transfer { .. }
        | Operation::Open { .. }
        | Operation::Mint { .. }
        | Operation::Burn { .. }
        | Operation::Hold { .. }
        | Operation::Release { .. }
        | Operation::Propose { .. }
        | Operation::Ready { .. }
        | Operation::Queue { .. }
        | Operation::Settle { .. }
        | Operation::SetServicer { .. }
        | Operation::SetBlocked { .. }
        | Operation::Object { .. }
        | Operation::PublishKey { .. }
        | Operation::Attach { .. } => {}
    }
    Ok(None)
}

/// An address is its account's first key for ever, so whoever lists an address as a key may mean
/// the account's present holders. This names each key for which those are not the same.
pub(crate) async fn key_warnings(
    client: &Client,
    keys: &[PublicKey],
) -> Result<Vec<String>, Error> {
    let mut warnings = Vec::new();
    for &key in keys {
        let Some(account) = client.account(Address(key)).await?.account else {
            continue;
        };
        if !account.keys.contains(&key) {
            warnings.push(format!(
                "the key {key} is retired: the account with that address now answers to {}. \
                 Whoever holds the retired key gains control, and those keys do not",
                words::list(&account.keys)
            ));
        } else if account.threshold > 1 {
            warnings.push(format!(
                "the account {key} needs {} of its keys, but its address stands here for its first \
                 key alone",
                account.threshold
            ));
        }
    }
    Ok(warnings)
}
