//! `quorate account show` and `names`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    amounts::Assets,
    cli::common::{
        Connection, Output,
        freshness::AsOf,
        output::{merge, table},
        payee::Payee,
    },
    client::Client,
    ledger::{Account, Address, Customer, IncomingHold, IncomingHolds, Listing, Reason},
    words,
};

/// The most holds in an account's favour that are shown.
const MAX_INCOMING_HOLDS: usize = 4_096;

pub(super) async fn show(account: &Payee, connection: &Connection, out: &Output) -> Result<()> {
    let client = connection.connect(out).await?;
    let address = account.resolve(&client, out).await?;
    let mut reply = client.account(address).await?;
    let time_ms = reply
        .proof
        .take()
        .map_or(0, |proof| proof.block.header.time_ms);
    let as_of = AsOf::new(&client, reply.height, time_ms, out);
    let assets = Assets::fetch(&client).await?;
    let at = format!("at {}", as_of.words());
    let mut text = match &reply.account {
        Some(account) => format!(
            "Account {address} {at}\n{}",
            describe(address, account, &assets)
        ),
        None => format!(
            "{address} has no account {at}.\nA registrar opens it with 'quorate account open'."
        ),
    };
    let amounts: BTreeMap<_, _> = reply
        .balances
        .iter()
        .map(|(asset, units)| (*asset, assets.amount(*asset, *units)))
        .collect();
    let mut value = merge(
        json!(reply),
        merge(as_of.json(), json!({ "amounts": amounts })),
    );
    if reply.exists && client.has_version_2().await? {
        let (fields, lines) = more(&client, address, &assets).await?;
        (value, text) = (
            merge(value, fields),
            format!("{text}\n\n{}", lines.trim_start()),
        );
    }
    out.print(value, text)
}

fn describe(address: Address, account: &Account, assets: &Assets) -> String {
    let mut parts = Vec::new();
    if account.frozen {
        parts.push("It is frozen: it can receive, and nothing can leave it.".into());
    }
    if account.registrar {
        parts.push("It is a registrar.".into());
    }
    if account.keys != [address.0] {
        parts.push(format!(
            "It answers to any {} of these keys:",
            account.threshold
        ));
        parts.extend(account.keys.iter().map(|key| format!("  {key}")));
    }
    parts.push(format!(
        "It has had {}.\n",
        words::count(account.movements as usize, "movement")
    ));
    let balances = account
        .balances
        .iter()
        .map(|b| [b.asset.to_string(), assets.amount(b.asset, b.units)]);
    parts.push(match account.balances.len() {
        0 => "It holds nothing.".into(),
        _ => table(["asset", ">spendable"], balances),
    });
    if !account.holds.is_empty() {
        let holds = account.holds.iter().map(|hold| {
            let money = assets.money(hold.asset, hold.units);
            [
                hold.id.to_string(),
                money,
                hold.payee.to_string(),
                words::time(hold.deadline_ms),
            ]
        });
        parts.push(format!(
            "\n{}",
            table([">hold", ">reserved", "for", "until"], holds)
        ));
    }
    parts.join("\n")
}

/// What protocol version 2 adds.
async fn more(client: &Client, address: Address, assets: &Assets) -> Result<(Value, String)> {
    let customer = client.customer(address).await?.value;
    let directory = client.directory().await?.value;
    let incoming = client.holds_for(address, MAX_INCOMING_HOLDS).await?.value;
    let names = Vec::from_iter(directory.names_of(address));
    let mut lines = describe_customer(address, &customer);
    if !names.is_empty() {
        lines.insert(
            0,
            format!("The directory lists it as {}.", words::list(&names)),
        );
    }
    lines.extend(describe_incoming(&incoming, assets));
    let value = json!({
        "names": names,
        "recovery_due_ms": customer.profile.recovery_due_ms(&customer.line),
        "incoming_holds": incoming.holds,
        "incoming_holds_total": incoming.length,
    });
    Ok((merge(value, json!(customer)), lines.join("\n")))
}

fn describe_customer(address: Address, customer: &Customer) -> Vec<String> {
    let Customer {
        profile,
        top,
        line,
        stopped,
    } = customer;
    let mut lines = Vec::new();
    if *top != address {
        lines.push(format!("It is in the line of the registrar {top}."));
    }
    if line.frozen && *stopped == Some(Reason::Frozen) {
        lines.push("Its line is FROZEN: it can receive, and nothing can leave it.".into());
    }
    if line.revoked {
        lines.push("Its line is REVOKED: no account in it may open accounts.".into());
    }
    if let Some(servicer) = profile.servicer {
        let (address, delay) = (
            servicer.address,
            words::exact_length(servicer.recovery_delay_ms),
        );
        lines.push(format!(
            "Its servicer is {address}, with a recovery delay of {delay}."
        ));
    }
    if profile.blocked {
        lines.push(
            "It is BLOCKED by its servicer: it can receive, and nothing can leave it.".into(),
        );
    }
    if let Some((recovery, due_ms)) = profile.recovery.as_ref().zip(profile.recovery_due_ms(line)) {
        lines.push(format!(
            "It is being RECOVERED: from {} its servicer can hand it to any {} of {}.\n\
             The present keys stop that with 'quorate account object'.",
            words::time(due_ms),
            recovery.threshold,
            words::list(&recovery.keys)
        ));
    }
    if let Some(key) = profile.sealing_key {
        lines.push(format!("Its sealing key is {key}."));
    }
    lines
}

fn describe_incoming(incoming: &IncomingHolds, assets: &Assets) -> Option<String> {
    let row = |IncomingHold { payer, hold }: &IncomingHold| {
        [
            hold.id.to_string(),
            assets.money(hold.asset, hold.units),
            payer.to_string(),
            words::time(hold.deadline_ms),
        ]
    };
    (incoming.length > 0).then(|| {
        format!(
            "\n{} in its favour:\n{}",
            words::count(incoming.length as usize, "hold"),
            table(
                [">hold", ">reserved", "by", "until"],
                incoming.holds.iter().map(row)
            )
        )
    })
}

pub(super) async fn names(connection: &Connection, out: &Output) -> Result<()> {
    let client = connection.connect(out).await?;
    let reply = client.directory().await?;
    let as_of = AsOf::new(&client, reply.height, reply.time_ms, out);
    let row = |one: &Listing| [one.name.to_string(), one.account.to_string()];
    let text = match &reply.value.names[..] {
        [] => "The directory is empty. The members fill it with 'quorate gov propose name'.".into(),
        names => table(["name", "account"], names.iter().map(row)),
    };
    let value = json!({ "height": reply.height, "names": reply.value.names });
    out.print(
        merge(value, as_of.json()),
        format!("{text}\n\nThis is at {}.", as_of.words()),
    )
}
