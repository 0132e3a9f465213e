//! The options with which a payment may wait, and the exit status of one that has.

use anyhow::{Result, bail};

use super::{Exit, times};
use crate::{
    api::Entry,
    ledger::QueueStatus,
    payments::{Deadline, QueueTerms},
};

#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Queueing")]
pub(crate) struct Queueing {
    /// If the funds are not there yet, wait in the account's queue, where payments are netted
    #[arg(long)]
    queue: bool,
    /// Go ahead of the account's normal payments
    #[arg(long, requires = "queue")]
    urgent: bool,
    /// When it lapses if it has not settled: a length such as 2h, or a time [default: 1d]
    #[arg(long, value_name = "WHEN", requires = "queue", value_parser = times::deadline)]
    deadline: Option<Deadline>,
    /// Succeed only once it has settled, and wait up to --timeout for that
    #[arg(long, requires = "queue")]
    pub wait: bool,
}

impl Queueing {
    pub fn terms(&self) -> Option<QueueTerms> {
        self.queue.then(|| QueueTerms {
            urgent: self.urgent,
            deadline: self.deadline.unwrap_or(QueueTerms::default().deadline),
        })
    }
}

/// For a command whose success means that a committed transaction has paid.
pub(crate) fn require_settled(entry: &Entry) -> Result<()> {
    if let Some(waiting) = entry
        .queued
        .iter()
        .find(|one| one.status == QueueStatus::Waiting)
    {
        return Err(Exit::unknown(format_args!(
            "the payment is queued and may still settle, so do not send it afresh\n\
             To find out:  quorate tx show {}\n\
             To stop it:   quorate queue cancel {} --key FILE",
            waiting.id.transaction(),
            waiting.id
        )));
    }
    if !entry.is_settled() {
        bail!("the payment has lapsed or been cancelled, and is never made");
    }
    Ok(())
}
