//! `quorate movements`: pages through an account's history.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    amounts::Assets,
    api::MAX_PAGE,
    chain::Line,
    cli::common::{
        Connection, Output,
        freshness::warn_if_stale,
        output::table,
        texts::{self, Opening},
    },
    client::Details,
    ledger::Address,
    words,
};

/// List what has moved in and out of an account
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate movements qr1...
  quorate movements qr1... --after 0 --limit 1000 --json

Movements are numbered from 1 with no gap. For a period of dates, or for CSV, use 'quorate statement'.")]
pub(crate) struct Args {
    /// The account
    address: Address,
    /// Start after the movement with this number [default: show the latest]
    #[arg(long, value_name = "SEQ")]
    after: Option<u64>,
    /// How many to show, at most 1000
    #[arg(long, value_name = "N", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=MAX_PAGE as u64))]
    limit: u64,
    #[command(flatten)]
    opening: Opening,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let Args {
        address,
        after,
        limit,
        opening,
        connection,
    } = args;
    let keyring = opening.keyring()?;
    let client = connection.connect(out).await?;
    let reply = client.account(address).await?;
    let account = reply.account;
    warn_if_stale(&client, out);
    ensure!(
        account.is_some(),
        "{address} has no account at block {}, so it has no movements",
        reply.height
    );
    let after = after.unwrap_or(
        account
            .map_or(0, |account| account.movements)
            .saturating_sub(limit),
    );
    let page = client.movements(address, after, limit as usize).await?;
    let assets = Assets::fetch(&client).await?;
    let mut texts = None;
    if !keyring.is_empty() {
        let bookings = client.bookings(page.movements.clone(), &keyring).await?;
        texts = Some(Vec::from_iter(
            bookings.into_iter().map(|booking| booking.details),
        ));
    }
    let (total, height) = (page.total, page.height);
    let text = match page.movements.last().map(|line| line.seq) {
        None => format!("No movements to show; the account has had {total} up to block {height}."),
        Some(last) => {
            let more = if last < total {
                format!(" For more, add --after {last}")
            } else {
                String::new()
            };
            let lines = lines(&page.movements, texts.as_deref(), &assets);
            format!(
                "{lines}\n\nThese are {} to {last} of {total}, at block {height}.{more}",
                after + 1
            )
        }
    };
    let mut value = json!(page);
    for (index, details) in texts.iter().flatten().enumerate() {
        texts::add_details(&mut value["movements"][index], details.as_ref());
    }
    out.print(value, text)
}

fn lines(lines: &[Line], texts: Option<&[Option<Details>]>, assets: &Assets) -> String {
    let row = |(index, line): (usize, &Line)| {
        [
            line.seq.to_string(),
            words::time(line.time_ms / 1_000 * 1_000),
            assets.delta(line.asset, line.delta),
            assets.money(line.asset, line.balance_after),
            line.counterparty
                .map(|other| other.to_string())
                .unwrap_or_default(),
            line.reference.clone(),
            texts
                .and_then(|texts| texts[index].as_ref().map(Details::to_string))
                .unwrap_or_default(),
        ]
    };
    table(
        [
            ">seq",
            "time",
            ">change",
            ">balance",
            "counterparty",
            "reference",
            if texts.is_some() { "text" } else { "" },
        ],
        lines.iter().enumerate().map(row),
    )
}
