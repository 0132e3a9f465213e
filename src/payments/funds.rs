//! Says whose balance a failed transaction found too low, and by how much.

use crate::{
    amounts::Assets,
    api::Entry,
    client::Client,
    ledger::{Address, AssetCode, Operation, Reason, Units},
};

/// Adds that to the message of an entry that failed for `insufficient_funds`.
pub(crate) async fn explain_shortfall(client: &Client, entry: &mut Entry) {
    let Some((address, asset, needed)) = need(entry) else {
        return;
    };
    let assets = Assets::fetch(client).await.unwrap_or_default();
    let money = |units| assets.money(asset, units);
    let mut message = format!(
        "{}: {address} needed {}",
        Reason::InsufficientFunds.message(),
        money(needed)
    );
    // The outcome does not record the balance, so this is the present one, and is called that.
    if let Ok(reply) = client.account(address).await {
        let balance = reply.balances.get(&asset).copied().unwrap_or_default();
        message += &format!(", and at block {} has {}", reply.height, money(balance));
        if balance < needed {
            message += &format!(", which is {} short", money(Units(needed.0 - balance.0)));
        }
    }
    entry.message = Some(message);
}

/// What the account of the failed operation needed to have before the transaction.
fn need(entry: &Entry) -> Option<(Address, AssetCode, Units)> {
    if entry.reason != Some(Reason::InsufficientFunds) {
        return None;
    }
    let operations = &entry.transaction.as_ref()?.operations;
    let steps = operations.get(..=usize::from(entry.operation?))?;
    let (address, asset, _) = debit(steps.last()?)?;
    let sum = |side: fn(&Operation) -> Option<(Address, AssetCode, Units)>, steps: &[Operation]| {
        let sums = steps.iter().filter_map(side);
        let own = sums.filter(|sum| (sum.0, sum.1) == (address, asset));
        own.fold(0, |total: u128, sum| total.saturating_add(sum.2.0))
    };
    let needed = sum(debit, steps).saturating_sub(sum(credit, &steps[..steps.len() - 1]));
    Some((address, asset, Units(needed)))
}

fn debit(operation: &Operation) -> Option<(Address, AssetCode, Units)> {
    match *operation {
        Operation::Transfer { asset, units, .. }
        | Operation::Hold { asset, units, .. }
        | Operation::Burn { asset, units, .. } => Some((operation.actor(), asset, units)),
        _ => None,
    }
}

fn credit(operation: &Operation) -> Option<(Address, AssetCode, Units)> {
    match *operation {
        Operation::Transfer {
            to, asset, units, ..
        }
        | Operation::Mint {
            to, asset, units, ..
        } => Some((to, asset, units)),
        _ => None,
    }
}
