//! Says in plain words what a transaction does and what became of it. Addresses are never
//! shortened, since a signer relies on these words. They are for people, and may change between
//! releases.

use std::fmt::Display;

use jiff::{SignedDuration, Timestamp};

use crate::{
    amounts::Assets,
    api::{Entry, Queued, Standing},
    ledger::{
        AssetCode, Body, Change, Hold, Operation, QueueStatus, Reason, Sender, Settled, Units,
    },
    text::Escaped,
};

pub(crate) const UNKNOWN_OPERATIONS: &str = "operations that this version does not know";

/// `a, b and c`, or `nobody`.
pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_last() {
        None => "nobody".into(),
        Some((only, [])) => only.clone(),
        Some((last, others)) => format!("{} and {last}", others.join(", ")),
    }
}

/// `1 row`, `2 rows`.
pub(crate) fn count(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

/// Somebody's text, which cannot close its own quotes.
pub(crate) fn quote(text: &str) -> String {
    format!(
        "\"{}\"",
        Escaped(&text.replace('\\', "\\\\").replace('"', "\\\""))
    )
}

/// RFC 3339 in UTC, with milliseconds only if there are any.
pub(crate) fn time(time_ms: u64) -> String {
    format_time(time_ms, |time| time.to_string())
}

/// As [`time`], always with milliseconds, so that times line up and sort as text.
pub(crate) fn exact_time(time_ms: u64) -> String {
    format_time(time_ms, |time| format!("{time:.3}"))
}

fn format_time(time_ms: u64, format: fn(Timestamp) -> String) -> String {
    let time = i64::try_from(time_ms)
        .ok()
        .and_then(|ms| Timestamp::from_millisecond(ms).ok());
    time.map_or_else(|| "a time after the year 9999".into(), format)
}

/// What a proposal would do, to follow "proposes to": `freeze the account qr1…`.
pub fn change(change: &Change) -> String {
    let at = |address: &str| {
        if address.is_empty() {
            String::new()
        } else {
            format!(" at {}", quote(address))
        }
    };
    match change {
        Change::AddValidator {
            name,
            key,
            admin,
            address,
        } => {
            format!(
                "add the validator {name}, with admin {admin} and node key {key}{}",
                at(address)
            )
        }
        Change::RemoveValidator { name } => format!("remove the validator {name}"),
        Change::ReplaceKey { name, key, address } => {
            format!("replace the node key of {name} with {key}{}", at(address))
        }
        Change::ReplaceAdmin { name, admin } => format!("make {admin} the admin of {name}"),
        Change::AddObserver { name, key } => {
            format!("admit the observer {name}, with node key {key}")
        }
        Change::RemoveObserver { name } => format!("remove the observer {name}"),
        Change::RegisterAsset {
            code,
            decimals,
            issuer,
        } => {
            format!("register the asset {code}, with {decimals} decimals, issued by {issuer}")
        }
        Change::Freeze { account } => format!("freeze the account {account}"),
        Change::Unfreeze { account } => format!("unfreeze the account {account}"),
        Change::SetParams { values } => {
            format!(
                "set {}",
                list(
                    values
                        .iter()
                        .map(|(name, value)| format!("{} to {value}", Escaped(name)))
                )
            )
        }
        Change::Upgrade { protocol_version } => {
            format!(
                "raise the protocol version to {protocol_version}, which stops every node that lacks it"
            )
        }
        Change::Name { name, account } => format!("give the name {name} to the account {account}"),
        Change::Unname { name } => format!("take the name {name} out of the directory"),
        Change::RevokeRegistrar { registrar } => {
            format!("stop {registrar}, and every account under it, from opening accounts")
        }
        Change::RestoreRegistrar { registrar } => {
            format!("let {registrar}, and the registrars under it, open accounts again")
        }
        Change::FreezeLine { registrar } => {
            format!("freeze {registrar} and every account under it, but for admins")
        }
        Change::UnfreezeLine { registrar } => {
            format!("end the freeze of {registrar} and the accounts under it")
        }
        Change::RemoveServicer { account } => {
            format!("free the account {account} of its servicer, and of any block or recovery")
        }
    }
}

/// One operation as a sentence: `qr1… pays 12.50 USD to qr1…, reference "INV-1"`.
pub fn operation(operation: &Operation, assets: &Assets) -> String {
    sentence(operation, None, assets)
}

/// As [`operation()`]. A capture does not name its asset, so that is `captured` if it is known.
pub(crate) fn sentence(
    operation: &Operation,
    captured: Option<AssetCode>,
    assets: &Assets,
) -> String {
    let action = match operation {
        Operation::Transfer {
            to, asset, units, ..
        } => {
            format!("pays {} to {to}", assets.money(*asset, *units))
        }
        Operation::Open {
            address,
            registrar: false,
            ..
        } => format!("opens the account {address}"),
        Operation::Open { address, .. } => {
            format!("opens the account {address}, which may open others")
        }
        Operation::Mint {
            to, asset, units, ..
        } => {
            format!("mints {} for {to}", assets.money(*asset, *units))
        }
        Operation::Burn { asset, units, .. } => format!("burns {}", assets.money(*asset, *units)),
        Operation::SetKeys {
            keys, threshold, ..
        } => {
            format!(
                "hands control of itself to any {threshold} of {}",
                list(keys)
            )
        }
        Operation::Hold {
            to,
            asset,
            units,
            deadline_ms,
            ..
        } => {
            format!(
                "reserves {} for {to} until {}",
                assets.money(*asset, *units),
                time(*deadline_ms)
            )
        }
        Operation::Capture {
            payer, hold, units, ..
        } => {
            let money = match captured {
                Some(asset) => assets.money(asset, *units),
                None => format!("{units} smallest units"),
            };
            format!("captures {money} from hold {hold} of {payer}, and returns any rest")
        }
        Operation::Release { payer, hold, .. } => format!("releases hold {hold} back to {payer}"),
        Operation::Propose {
            change: proposed, ..
        } => format!("proposes to {}", change(proposed)),
        Operation::Approve { proposal, .. } => format!("approves proposal {proposal}"),
        Operation::Ready { .. } => "says that its node has caught up".into(),
        Operation::Queue {
            to,
            asset,
            units,
            urgent,
            deadline_ms,
            ..
        } => format!(
            "queues {} for {to}{}, until {}",
            assets.money(*asset, *units),
            if *urgent { ", urgently" } else { "" },
            time(*deadline_ms)
        ),
        Operation::CancelQueued { payment, .. } => format!("cancels the queued payment {payment}"),
        Operation::Prioritise {
            payment, urgent, ..
        } => {
            let priority = if *urgent { "urgent" } else { "normal" };
            format!("makes its queued payment {payment} {priority}")
        }
        Operation::Settle {
            payments, lapsed, ..
        } => settlement(payments, lapsed.len(), assets),
        Operation::SetServicer { servicer: None, .. } => "does without a servicer".into(),
        Operation::SetServicer {
            servicer: Some(servicer),
            recovery_delay_ms,
            ..
        } => format!(
            "lets {servicer} block it, and replace its keys after a delay of {}",
            exact_length(*recovery_delay_ms)
        ),
        Operation::SetBlocked {
            account,
            blocked: true,
            ..
        } => format!("blocks the account {account}"),
        Operation::SetBlocked { account, .. } => format!("unblocks the account {account}"),
        Operation::StartRecovery {
            account,
            keys,
            threshold,
            ..
        } => {
            format!(
                "starts to hand the account {account} to any {threshold} of {}",
                list(keys)
            )
        }
        Operation::CompleteRecovery {
            account,
            keys,
            threshold,
            ..
        } => {
            format!(
                "hands the account {account} to any {threshold} of {}",
                list(keys)
            )
        }
        Operation::Object { .. } => "objects to its recovery, which ends it".into(),
        Operation::PublishKey { key, .. } => format!("publishes the sealing key {key}"),
        Operation::Attach { .. } => "adds a sealed text to that payment".into(),
    };
    match operation.reference() {
        "" => format!("{} {action}", operation.actor()),
        reference => format!(
            "{} {action}, reference {}",
            operation.actor(),
            quote(reference)
        ),
    }
}

/// With a line for each payment.
fn settlement(payments: &[Settled], lapsed: usize, assets: &Assets) -> String {
    let mut text = match (payments.len(), lapsed) {
        (0, _) => format!("clears away {}", count(lapsed, "lapsed payment")),
        (settled, 0) => format!("settles {}:", count(settled, "payment")),
        (settled, _) => format!(
            "clears away {}, and settles {settled}:",
            count(lapsed, "lapsed payment")
        ),
    };
    for payment in payments {
        text += &format!("\n    {}", settled(payment, assets));
    }
    text
}

pub(crate) fn settled(payment: &Settled, assets: &Assets) -> String {
    let Settled { id, from, to, .. } = payment;
    let money = assets.money(payment.asset, payment.units);
    let reference = quote(&payment.reference);
    format!("{from} pays {money} to {to}, reference {reference}, id {id}")
}

/// Where a payment stands that had to wait, as a sentence.
pub(crate) fn queued(queued: &Queued) -> String {
    let (id, by) = (queued.id, queued.ended_by.unwrap_or_default());
    match queued.status {
        QueueStatus::Waiting => format!("Payment {id} is QUEUED, and has not been paid."),
        QueueStatus::Settled => format!("Payment {id} has settled, in transaction {by}."),
        QueueStatus::Cancelled => {
            format!("Payment {id} was CANCELLED by transaction {by}, and is never paid.")
        }
        QueueStatus::Lapsed => format!("Payment {id} has LAPSED, and is never paid."),
    }
}

/// A length of time with nothing rounded away: `24h`, `1m 30s`.
pub(crate) fn exact_length(ms: u64) -> String {
    format!(
        "{:#}",
        SignedDuration::from_millis(ms.try_into().unwrap_or(i64::MAX))
    )
}

/// A capture does not name its asset, so its amount can be told only beside the hold.
pub(crate) fn capture(units: Units, hold: &Hold, assets: &Assets) -> String {
    let [taken, held] = [units, hold.units].map(|units| assets.money(hold.asset, units));
    format!("That is {taken} of the {held} in hold {}.", hold.id)
}

/// All that a transaction does, with one indented line for each thing.
pub fn body(body: &Body, assets: &Assets) -> String {
    sentences(body, &[], assets)
}

/// As [`body()`], given the asset that each operation captures.
pub(crate) fn sentences(body: &Body, captured: &[Option<AssetCode>], assets: &Assets) -> String {
    let say = |index: usize, each| sentence(each, captured.get(index).copied().flatten(), assets);
    let mut lines = Vec::new();
    match &body.operations[..] {
        [] => {
            for Sender { address, nonce } in &body.senders {
                lines.push(format!("{address} spends nonce {nonce} on nothing"));
            }
        }
        [only] => lines.push(say(0, only)),
        several => {
            for (index, each) in several.iter().enumerate() {
                lines.push(format!("{}. {}", index + 1, say(index, each)));
            }
            let is_queue = |operation: &Operation| matches!(operation, Operation::Queue { .. });
            lines.push(if several.iter().any(is_queue) {
                "All of these happen, or none does. But what is queued may never be paid.".into()
            } else {
                "All of these happen, or none does.".into()
            });
        }
    }
    if !body.memo.is_empty() {
        lines.push(format!("Memo: {}", quote(&body.memo)));
    }
    format!("  {}", lines.join("\n  "))
}

/// What an entry's transaction does, as [`body()`] says it. `None` if the entry leaves that out.
pub fn content(entry: &Entry, assets: &Assets) -> Option<String> {
    match &entry.transaction {
        Some(known) => {
            let mut moved = vec![None; known.operations.len()];
            for movement in entry.outcome.iter().flat_map(|outcome| &outcome.movements) {
                if let Some(asset) = moved.get_mut(usize::from(movement.operation)) {
                    *asset = Some(movement.asset);
                }
            }
            let mut lines = vec![sentences(known, &moved, assets)];
            lines.extend(entry.queued.iter().map(queued));
            if has_paid_at_once(entry, known) {
                lines.push("It has settled at once.".into());
            }
            Some(lines.join("\n"))
        }
        None if entry.is_too_new() => Some(format!("  It holds {UNKNOWN_OPERATIONS}.")),
        None => None,
    }
}

fn has_paid_at_once(entry: &Entry, body: &Body) -> bool {
    let is_queue = |operation: &Operation| matches!(operation, Operation::Queue { .. });
    entry.is_settled() && entry.queued.is_empty() && body.operations.iter().any(is_queue)
}

/// What a signer is told of a bundle in which so many rows are not first attempts.
pub fn tried_before(rows: usize) -> String {
    format!(
        "Warning: {} had an earlier attempt. Sign only if you know that it came to nothing.",
        count(rows, "row")
    )
}

/// What became of a transaction, to follow its hash: `committed in block 7`.
pub fn status(entry: &Entry) -> String {
    let height = entry.height.unwrap_or_default();
    let cause = match (entry.reason, &entry.message) {
        (Some(reason), Some(message)) => format!("{} ({})", Escaped(message), reason.code()),
        (Some(reason), None) => reason.to_string(),
        (None, message) => Escaped(message.as_deref().unwrap_or_default()).to_string(),
    };
    let aside = if cause.is_empty() {
        String::new()
    } else {
        format!(": {cause}")
    };
    match entry.status {
        Standing::Committed if entry.is_waiting() => {
            format!("is queued since block {height}, and has not paid")
        }
        Standing::Committed if !entry.is_settled() => {
            format!("was queued in block {height}, and has not paid")
        }
        Standing::Committed => format!("committed in block {height}"),
        Standing::Failed => {
            let has_several = entry
                .transaction
                .as_ref()
                .is_some_and(|body| body.operations.len() > 1);
            let step = entry
                .operation
                .filter(|_| has_several)
                .map(|index| format!(" at step {}", u32::from(index) + 1));
            format!(
                "failed in block {height}{}, and changed nothing{aside}",
                step.unwrap_or_default()
            )
        }
        Standing::Rejected => match entry.spent_by.as_ref().and_then(|other| other.hash) {
            // Whoever knows more of why the nonce was spent has put that in the message.
            Some(_)
                if entry
                    .message
                    .as_deref()
                    .is_some_and(|m| m != Reason::NonceUsed.message()) =>
            {
                format!("can never commit{aside}")
            }
            Some(other) => {
                format!("can never commit: transaction {other} has spent its nonce (nonce_used)")
            }
            None if entry.is_final => format!("can never commit{aside}"),
            None => format!("is rejected for now{aside}"),
        },
        Standing::Pending => format!("is waiting for a block{aside}"),
        Standing::Unknown => format!("is not known to be in a block{aside}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        crypto::SecretKey,
        ledger::{Address, Asset},
    };

    #[test]
    fn a_reference_cannot_pass_for_part_of_the_sentence() {
        let [from, to] = [1, 2].map(|seed| Address(SecretKey::from_seed([seed; 32]).public()));
        let (asset, units) = ("USD".parse().unwrap(), Units(1250));
        let pay = Operation::Transfer {
            from,
            to,
            asset,
            units,
            reference: "a\"\n2. refund".into(),
        };
        let assets = Assets::new(&[Asset {
            code: asset,
            decimals: 2,
            issuer: from,
            supply: units,
        }]);
        let expected = format!(r#"{from} pays 12.50 USD to {to}, reference "a\"\n2. refund""#);
        assert_eq!(operation(&pay, &assets), expected);
        assert!(operation(&pay, &Assets::default()).contains("pays 1250 units of USD"));
    }
}
