//! `quorate queue`: shows what waits, and withdraws or moves a waiting payment.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::{
    amounts::Assets,
    api::Queued,
    cli::common::{
        Connection, Output,
        freshness::AsOf,
        output::{merge, table},
        payee::Payee,
        signing::{Session, Signing},
    },
    ledger::{
        AssetCode, InQueue, Operation, PaymentId, Queue, QueueStatus, Reason, Settled, Units,
    },
    words,
};

/// List the payments that wait in an account's queues, cancel one, or move one up
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate queue list $(quorate key show north.key)
  quorate queue prioritise 5f2c...:0 --key north.key
  quorate queue cancel 5f2c...:0 --key north.key

'quorate transfer --queue' and 'quorate pay --queue' put payments there.")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show what waits, what blocks it, and how much more money would release it
    List {
        /// The payer: an address, or a name from the directory
        address: Payee,
        /// Show only so many from the front of each queue [default: all]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
        limit: Option<u16>,
        #[command(flatten)]
        connection: Connection,
    },
    /// Withdraw a waiting payment, as its payer or as the servicer that has blocked its payer
    #[command(
        after_help = "Exit status: 0 it is never paid, 1 it has settled or this was refused, 3 not known yet."
    )]
    Cancel {
        /// The payment's id, from 'quorate queue list'
        id: PaymentId,
        #[command(flatten)]
        signing: Signing,
    },
    /// As its payer, make a waiting payment urgent; it goes behind those that already are
    Prioritise {
        /// The payment's id, from 'quorate queue list'
        id: PaymentId,
        /// Make it normal instead; it goes to the end of the queue
        #[arg(long)]
        normal: bool,
        #[command(flatten)]
        signing: Signing,
    },
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    match args.action {
        Action::List {
            address,
            limit,
            connection,
        } => {
            list(
                &address,
                limit.map_or(usize::MAX, usize::from),
                &connection,
                out,
            )
            .await
        }
        Action::Cancel { id, signing } => cancel(id, &signing.start(out).await?).await,
        Action::Prioritise {
            id,
            normal,
            signing,
        } => {
            let session = signing.start(out).await?;
            let (by, urgent) = (session.from, !normal);
            session
                .run(vec![Operation::Prioritise {
                    by,
                    payment: id,
                    urgent,
                }])
                .await
        }
    }
}

async fn cancel(id: PaymentId, session: &Session<'_>) -> Result<()> {
    let submission = &session.submission;
    let reply = submission.client.payments(&[id]).await?.remove(0);
    let payment = reply.value.with_context(|| {
        format!(
            "nothing is queued as {id} at block {}; if its transaction has yet to commit, \
             'quorate tx cancel' stops it",
            reply.height
        )
    })?;
    let mut queued = Queued::waiting(id);
    queued.update(&payment, reply.time_ms);
    let content = words::settled(&Settled::new(id, &payment), &submission.assets);
    submission
        .out
        .note(format_args!("In that payment, {content}."));
    if payment.status == QueueStatus::Waiting {
        let cancel = Operation::CancelQueued {
            by: session.from,
            payment: id,
        };
        let Some(entry) = session.commit(vec![cancel]).await? else {
            return Ok(());
        };
        let more = json!({ "id": id, "cancelled": true });
        return submission.announce(&entry, more, "It is never paid.").await;
    }
    let is_cancelled = queued.status.is_void();
    let value = merge(json!(queued), json!({ "cancelled": is_cancelled }));
    submission.out.report(value, words::queued(&queued));
    if !is_cancelled {
        bail!("it has already been paid, and cannot be cancelled");
    }
    Ok(())
}

async fn list(payer: &Payee, limit: usize, connection: &Connection, out: &Output) -> Result<()> {
    let client = connection.connect(out).await?;
    let address = payer.resolve(&client, out).await?;
    let account = client.account(address).await?;
    if !account.exists {
        bail!(
            "{address} has no account at block {}, so it has no queue",
            account.height
        );
    }
    let (assets, outlook) = (
        client.assets().await?.assets,
        client.settlement(Some(address)).await?,
    );
    let (names, mut seen) = (Assets::new(&assets), (account.height, 0));
    let (mut payments, mut queues, mut parts) = (Vec::new(), Vec::new(), Vec::new());
    for asset in assets.iter().map(|asset| asset.code) {
        let reply = client.queue(address, asset, limit).await?;
        seen = (reply.height, reply.time_ms);
        if reply.value.length == 0 {
            continue;
        }
        let mut too_large = outlook.too_large.iter();
        let view = View {
            asset,
            shortfalls: shortfalls(&reply.value),
            queue: reply.value,
            incoming: outlook.incoming.get(&asset).copied().unwrap_or_default(),
            gridlock: too_large
                .find(|one| one.asset == asset)
                .map(|one| one.payments),
            assets: &names,
        };
        payments.extend(view.payments());
        queues.push(view.summary());
        parts.push(view.text());
    }
    let as_of = AsOf::new(&client, seen.0, seen.1, out);
    if parts.is_empty() {
        parts.push("Nothing waits.".into());
    }
    let value =
        json!({ "address": address, "height": seen.0, "payments": payments, "queues": queues });
    let text = format!(
        "Queues of {address} at {}\n\n{}",
        as_of.words(),
        parts.join("\n\n")
    );
    out.print(merge(value, as_of.json()), text)
}

/// For each payment, how much more would pay it and all ahead of it, with no help from netting.
fn shortfalls(queue: &Queue) -> Vec<Units> {
    let mut owed = 0_u128;
    let shortfall = |one: &InQueue| {
        owed = owed.saturating_add(one.payment.units.0);
        Units(owed.saturating_sub(queue.balance.0))
    };
    queue.payments.iter().map(shortfall).collect()
}

/// One queue that is not empty.
struct View<'a> {
    asset: AssetCode,
    queue: Queue,
    shortfalls: Vec<Units>,
    /// These two are the node's word.
    incoming: Units,
    gridlock: Option<usize>,
    assets: &'a Assets,
}

impl View<'_> {
    fn short(&self) -> Units {
        self.shortfalls.first().copied().unwrap_or_default()
    }

    /// What it would lack for its whole queue, if all in its favour settled too.
    fn short_after_netting(&self) -> Option<Units> {
        let is_whole = self.queue.payments.len() as u64 >= self.queue.length;
        let short = self.shortfalls.last().filter(|_| is_whole)?;
        Some(Units(short.0.saturating_sub(self.incoming.0)))
    }

    fn blocked_by(&self) -> Option<Reason> {
        let lacks_funds = self.short() > Units(0);
        self.queue
            .stopped
            .or(lacks_funds.then_some(Reason::InsufficientFunds))
    }

    fn payments(&self) -> impl Iterator<Item = Value> {
        self.queue
            .payments
            .iter()
            .zip(&self.shortfalls)
            .map(|(one, short)| {
                let amount = self.assets.amount(self.asset, one.payment.units);
                merge(json!(one), json!({ "amount": amount, "short": short }))
            })
    }

    fn summary(&self) -> Value {
        json!({
            "asset": self.asset,
            "length": self.queue.length,
            "balance": self.queue.balance,
            "blocked_by": self.blocked_by(),
            "short": self.short(),
            "incoming": self.incoming,
            "short_after_netting": self.short_after_netting(),
            "gridlock": self.gridlock,
        })
    }

    fn text(&self) -> String {
        let money = |units| self.assets.money(self.asset, units);
        let row = |(InQueue { id, payment }, short): (&InQueue, &Units)| {
            [
                id.to_string(),
                money(payment.units),
                money(*short),
                if payment.urgent { "urgent" } else { "normal" }.into(),
                words::time(payment.deadline_ms / 1_000 * 1_000),
                payment.to.to_string(),
                payment.reference.clone(),
            ]
        };
        let mut lines = vec![
            table(
                [
                    "id",
                    ">amount",
                    ">short by",
                    "priority",
                    "until",
                    "to",
                    "reference",
                ],
                self.queue.payments.iter().zip(&self.shortfalls).map(row),
            ),
            format!(
                "\n{} in {}, against a balance of {}.",
                words::count(self.queue.length as usize, "payment"),
                self.asset,
                money(self.queue.balance)
            ),
            match self.blocked_by() {
                None => "The first is covered, and is about to settle.".into(),
                Some(Reason::InsufficientFunds) => {
                    format!("{} more would release the first.", money(self.short()))
                }
                Some(reason) => format!("Nothing can settle while {}.", reason.message()),
            },
        ];
        if self.incoming > Units(0) {
            let netted = match self.short_after_netting() {
                None => String::new(),
                Some(Units(0)) => {
                    " That covers the whole queue, so it waits for those payers, who may in turn wait for it.".into()
                }
                Some(short) => format!(
                    " If all that settles too, {} more covers the whole queue.",
                    money(short)
                ),
            };
            lines.push(format!(
                "The node says that {} waits in this account's favour.{netted}",
                money(self.incoming)
            ));
        }
        if let Some(count) = self.gridlock {
            lines.push(format!(
                "GRIDLOCK: {count} payments in {} could settle together, and one settlement holds \
                 1,024. More funds, or cancelling and merging payments, would break it up.",
                self.asset
            ));
        }
        lines.join("\n")
    }
}
