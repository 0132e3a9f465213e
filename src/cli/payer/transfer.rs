//! `quorate transfer`: makes one payment.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    api::Entry,
    cli::common::{
        Output,
        money::{Money, Reference},
        output::merge,
        payee::Payee,
        queueing::{Queueing, require_settled},
        signing::{Session, Signing},
    },
    client::Details,
    ledger::{Address, Operation, PaymentId},
    payments::{Batch, Deadline, Payment},
};

/// Pay an account
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate transfer --key alice.key --to qr1... --amount 12.50 --asset USD

  Safe to repeat after a crash, and with a receipt:
  quorate transfer --key alice.key --to qr1... --amount 12.50 --asset USD \\
      --batch invoices --reference INV-7 --receipt inv-7.json

  Between banks, netted if need be, and with a text that only the two can read:
  quorate transfer --key north.key --to SOUTDEFF --amount 1000 --asset EUR \\
      --queue --wait --text 'For Ada Lovelace, invoice 7'

Exit status: 0 paid, 1 this run has not paid and never will, 2 wrong usage, 3 it may still pay.
With --queue and without --wait, 0 means paid or queued.")]
pub(crate) struct Args {
    /// The account to pay: an address, or a name from the directory
    #[arg(long, value_name = "ADDRESS")]
    to: Payee,
    #[command(flatten)]
    money: Money,
    #[command(flatten)]
    reference: Reference,
    /// Pay this reference once within this batch, however often the command is run
    #[arg(long, value_name = "NAME")]
    #[arg(requires = "reference", conflicts_with_all = ["nonce", "unsigned"])]
    batch: Option<Batch>,
    /// A text that is sealed to the payee and to you, of up to about 4,000 bytes
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    text: Option<String>,
    /// Seal the text to this account too; it may be repeated
    #[arg(long, value_name = "ADDRESS", requires = "text")]
    auditor: Vec<Payee>,
    #[command(flatten)]
    queueing: Queueing,
    #[command(flatten)]
    signing: Signing,
}

/// A transaction that has committed, with what to say of it.
struct Made {
    entry: Entry,
    more: Value,
    remark: &'static str,
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let mut session = args.signing.start(out).await?;
    let to = session.resolve(&args.to).await?;
    let mut auditors = Vec::new();
    for auditor in &args.auditor {
        auditors.push(session.resolve(auditor).await?);
    }
    let made = match &args.batch {
        Some(batch) => Some(pay_once(&args, &mut session, to, auditors, batch).await?),
        None => pay(&args, &session, to, &auditors).await?,
    };
    let Some(Made {
        mut entry,
        mut more,
        remark,
    }) = made
    else {
        return Ok(());
    };
    let submission = &session.submission;
    if args.queueing.wait {
        submission.wait_for_settlement(&mut entry).await;
    }
    if args.queueing.terms().is_some() {
        let id = entry.hash.map(|hash| PaymentId::new(hash, 0));
        more = merge(more, json!({ "id": id, "settled": entry.is_settled() }));
    }
    submission.announce(&entry, more, remark).await?;
    if entry.is_waiting() && !args.queueing.wait {
        return Ok(());
    }
    require_settled(&entry)
}

/// `None` if a file was written instead.
async fn pay(
    args: &Args,
    session: &Session<'_>,
    to: Address,
    auditors: &[Address],
) -> Result<Option<Made>> {
    let (client, from) = (&session.submission.client, session.from);
    let (asset, units) = args.money.read(&session.submission.assets)?;
    let reference = args.reference.text();
    let mut payment = Operation::Transfer {
        from,
        to,
        asset,
        units,
        reference,
    };
    if let Some(mut terms) = args.queueing.terms() {
        // A length of time counts from the first run.
        if let (Deadline::After(_), Some(Operation::Queue { deadline_ms, .. })) =
            (terms.deadline, session.earlier_operation().await?)
        {
            terms.deadline = Deadline::AtMs(deadline_ms);
        }
        payment = terms.apply(payment, client.time_ms());
    }
    let mut body = session.body(vec![payment]);
    if let Some(text) = &args.text {
        let readers = client.readers(from, to, auditors).await?;
        Details::new(text).attach(&mut body, &client.chain_id(), &readers)?;
    }
    Ok(session.commit_body(body).await?.map(|entry| Made {
        entry,
        more: json!({}),
        remark: "",
    }))
}

async fn pay_once(
    args: &Args,
    session: &mut Session<'_>,
    to: Address,
    auditors: Vec<Address>,
    batch: &Batch,
) -> Result<Made> {
    let (asset, units) = args.money.read(&session.submission.assets)?;
    let mut payment = Payment::new(to, asset, units, &args.reference.text())?;
    if let Some(text) = &args.text {
        payment = payment.with_details(Details::new(text));
    }
    let mut payer = session.payer.clone().auditors(auditors);
    if let Some(terms) = args.queueing.terms() {
        payer = payer.queueing(terms);
    }
    session.submission.cancel_options = Some(format!(
        "--batch {} --reference {}",
        shell_word(batch.as_str()),
        shell_word(payment.reference())
    ));
    let out = session.submission.out;
    let warn = |warning: &str| out.note(format_args!("warning: {warning}"));
    let paid = session
        .wait(payer.pay_with_warning(batch, &payment, Some(&warn)))
        .await?;
    let is_settled = paid.entry.is_settled();
    Ok(Made {
        remark: match (paid.is_repeat && !session.submission.has_sent(), is_settled) {
            (false, _) => "",
            (true, true) => "It was already paid, and has not been paid again.",
            (true, false) => "It was already queued, and has not been queued again.",
        },
        more: json!({ "already_paid": paid.is_repeat && is_settled }),
        entry: paid.entry,
    })
}

/// Somebody's text, for a command that is to be pasted into a shell.
fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
