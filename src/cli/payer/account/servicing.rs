//! The commands of `quorate account` between an account and its servicer.

use anyhow::{Result, bail};
use serde_json::json;

use super::new_keys::{NewKeys, warn_of_keys};
use crate::{
    cli::common::{
        Output,
        freshness::warn_if_stale,
        payee::Payee,
        signing::{Session, Signing},
        times,
    },
    ledger::{Address, Operation},
    words,
};

#[derive(clap::Subcommand)]
pub(super) enum Action {
    /// Let another account, such as your bank, block yours and replace its keys
    #[command(
        after_help = "Example:\n  quorate account set-servicer NORTDEFF --recovery-delay 3d --key dave.key"
    )]
    SetServicer {
        /// The servicer: an address, or a name from the directory
        #[arg(value_name = "ADDRESS", required_unless_present = "none")]
        servicer: Option<Payee>,
        /// Do without a servicer
        #[arg(long, conflicts_with_all = ["servicer", "recovery_delay"])]
        none: bool,
        /// How long your keys have to object before it can replace them
        #[arg(long, value_name = "WHEN", default_value = "1d", value_parser = times::delay)]
        recovery_delay: u64,
        #[command(flatten)]
        signing: Signing,
    },
    /// As its servicer, stop anything from leaving an account, at once
    Block {
        /// The account
        address: Address,
        #[command(flatten)]
        signing: Signing,
    },
    /// As its servicer, undo a block; what waits in its queues may then settle at once
    #[command(
        after_help = "Until then, 'quorate queue cancel' lets you withdraw what a thief has queued."
    )]
    Unblock {
        /// The account
        address: Address,
        #[command(flatten)]
        signing: Signing,
    },
    /// As its servicer, start to hand an account to new keys; run it again after the delay to finish
    #[command(
        after_help = "Example:\n  quorate account recover qr1... $(quorate key show new.key) --key north.key"
    )]
    Recover {
        /// The account
        address: Address,
        #[command(flatten)]
        new: NewKeys,
        #[command(flatten)]
        signing: Signing,
    },
    /// With the present keys, end a recovery of your account; this works while it is blocked
    Object {
        #[command(flatten)]
        signing: Signing,
    },
}

pub(super) async fn run(action: Action, out: &Output) -> Result<()> {
    match action {
        Action::SetServicer {
            servicer,
            recovery_delay,
            signing,
            ..
        } => {
            let session = signing.start(out).await?;
            let servicer = match servicer {
                Some(servicer) => Some(session.resolve(&servicer).await?),
                None => None,
            };
            let operation = Operation::SetServicer {
                account: session.from,
                servicer,
                recovery_delay_ms: recovery_delay,
            };
            session.run(vec![operation]).await
        }
        Action::Block { address, signing } => {
            set_blocked(address, true, &signing.start(out).await?).await
        }
        Action::Unblock { address, signing } => {
            set_blocked(address, false, &signing.start(out).await?).await
        }
        Action::Recover {
            address,
            new,
            signing,
        } => recover(address, new, &signing, out).await,
        Action::Object { signing } => {
            let session = signing.start(out).await?;
            let account = session.from;
            let customer = session.submission.client.customer(account).await?;
            if customer.value.profile.recovery.is_none() && session.earlier().await?.is_none() {
                warn_if_stale(&session.submission.client, out);
                bail!(
                    "no recovery of {account} is under way at block {}",
                    customer.height
                );
            }
            session.run(vec![Operation::Object { account }]).await
        }
    }
}

async fn set_blocked(account: Address, blocked: bool, session: &Session<'_>) -> Result<()> {
    let by = session.from;
    session
        .run(vec![Operation::SetBlocked {
            by,
            account,
            blocked,
        }])
        .await
}

/// It is safe to repeat at any stage: it never starts the same recovery's delay again.
async fn recover(account: Address, new: NewKeys, signing: &Signing, out: &Output) -> Result<()> {
    let (keys, threshold) = new.check()?;
    let session = signing.start(out).await?;
    let (submission, by) = (&session.submission, session.from);
    let client = &submission.client;
    let due_ms = async || {
        let customer = client.customer(account).await?.value;
        let recovery = customer.profile.recovery.as_ref();
        let is_this = recovery.is_some_and(|one| one.keys == keys && one.threshold == threshold);
        anyhow::Ok(
            customer
                .profile
                .recovery_due_ms(&customer.line)
                .filter(|_| is_this),
        )
    };
    let announced_ms = due_ms().await?;
    let present = client.account(account).await?.account;
    if present.is_some_and(|present| present.keys == keys && present.threshold == threshold) {
        let value = json!({ "recovery": "completed" });
        return out.print(
            value,
            format!("{account} already answers to these keys. Nothing was sent."),
        );
    }
    let operation = match announced_ms {
        Some(due_ms) if due_ms > client.time_ms() => bail!(
            "this recovery has been started, and can be completed from {}; run this again then",
            words::time(due_ms)
        ),
        Some(_) => Operation::CompleteRecovery {
            by,
            account,
            keys: keys.clone(),
            threshold,
        },
        None => Operation::StartRecovery {
            by,
            account,
            keys: keys.clone(),
            threshold,
        },
    };
    warn_of_keys(&session, &keys).await?;
    let Some(entry) = session.commit(vec![operation]).await? else {
        return Ok(());
    };
    if announced_ms.is_some() {
        let remark = "The old keys have lost control. If the account is blocked, it stays so.";
        return submission
            .announce(&entry, json!({ "recovery": "completed" }), remark)
            .await;
    }
    let due_ms = due_ms().await.unwrap_or_default();
    let when = due_ms.map_or("the delay".into(), words::time);
    let remark = format!("The keys are NOT replaced yet. Run this command again after {when}.");
    submission
        .announce(
            &entry,
            json!({ "recovery": "started", "due_ms": due_ms }),
            &remark,
        )
        .await
}
