//! Gathers what the parts of a replica start, send and report in one step.

use std::collections::BTreeMap;

use super::{Context, Effects, Fatal, Message, Outgoing, Report, Task, signatures::Asker};
use crate::{
    consensus::{Refusal, Stale},
    crypto::{Hash, PublicKey},
    ledger::ReadError,
};

/// Each may have cost signature checks, so after this many a peer is ignored until the heartbeat.
const MAX_OFFENCES: usize = 32;

/// A peer's message was dropped, or the node must stop.
pub(super) enum Failure {
    Refused(Refusal),
    Fatal(Fatal),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Stale> for Failure {
    fn from(stale: Stale) -> Self {
        Self::Refused(stale.into())
    }
}

impl From<Fatal> for Failure {
    fn from(fatal: Fatal) -> Self {
        Self::Fatal(fatal)
    }
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        Self::Fatal(error.into())
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    pub effects: Effects,
    /// The earliest time for which the last step left something to do.
    pub wake_ms: Option<u64>,
    /// What waits for the signer.
    pub to_sign: BTreeMap<Asker, Hash>,
    /// How many of each peer's messages were such as no honest node sends, since the heartbeat.
    offences: BTreeMap<PublicKey, usize>,
}

impl Outbox {
    pub fn start(&mut self, task: Task) {
        self.effects.tasks.push(task);
    }

    /// This takes the place of whatever of the asker's still waits.
    pub fn sign(&mut self, asker: Asker, digest: Hash) {
        self.to_sign.insert(asker, digest);
    }

    pub fn push(&mut self, outgoing: Outgoing) {
        self.effects.outgoing.push(outgoing);
    }

    /// Sends over the direct links, and by gossip too if that is the only way to one of the peers.
    pub fn send(&mut self, context: &Context, mut to: Vec<PublicKey>, message: Message) {
        let gossip = to.iter().any(|key| context.is_only_heard(key));
        to.retain(|key| context.peers.is_linked(key));
        if gossip || !to.is_empty() {
            self.push(Outgoing::Message {
                to,
                gossip,
                message,
            });
        }
    }

    /// For what is too large, or too particular, to gossip.
    pub fn send_direct(&mut self, context: &Context, to: PublicKey, message: Message) {
        if context
            .peers
            .dialect(&to)
            .is_some_and(|dialect| dialect >= message.dialect())
        {
            self.send(context, vec![to], message);
        }
    }

    pub fn gossip(&mut self, message: Message) {
        self.push(Outgoing::Message {
            to: Vec::new(),
            gossip: true,
            message,
        });
    }

    pub fn report(&mut self, report: Report) {
        self.effects.reports.push(report);
    }

    /// Reports a refusal if it is a sign of a fault.
    pub fn refuse(&mut self, from: PublicKey, refusal: Refusal) {
        match refusal {
            Refusal::Stale(_) => return,
            // A slow link or a wrong clock causes these too.
            Refusal::OverBudget | Refusal::Untimely(_) | Refusal::AnotherTime(_) => {}
            _ => *self.offences.entry(from).or_default() += 1,
        }
        self.report(Report::Refused { from, refusal });
    }

    pub fn is_ignoring(&self, peer: &PublicKey) -> bool {
        let offences = self.offences.get(peer);
        offences.is_some_and(|count| *count >= MAX_OFFENCES)
    }

    pub fn forgive_peers(&mut self) {
        self.offences.clear();
    }

    /// As [`Self::refuse`], and passes on what is fatal.
    pub fn report_refusal(
        &mut self,
        from: PublicKey,
        result: Result<(), Failure>,
    ) -> Result<(), Fatal> {
        match result {
            Ok(()) => {}
            Err(Failure::Refused(refusal)) => self.refuse(from, refusal),
            Err(Failure::Fatal(fatal)) => return Err(fatal),
        }
        Ok(())
    }

    pub fn wake_at(&mut self, ms: u64) {
        self.wake_ms = Some(self.wake_ms.map_or(ms, |other| other.min(ms)));
    }
}
