//! Looks at each step of an honest node: checks the invariants, notes the marks and writes the
//! timeline.

use sha2::Digest;

use super::{
    Id,
    invariants::signing::SignedMessage,
    marks::Mark,
    net::Kind,
    world::{Conduct, World},
};
use crate::{
    chain::{Certificate, Height, Protocol, head::Invalid},
    consensus::{self, Outline, Proposal, Refusal, VoteRecord},
    crypto::PublicKey,
    ledger::Reason,
    replica::{Effects, Fatal, Message, Outgoing, Report},
};

impl World {
    fn is_honest_key(&self, key: &PublicKey) -> bool {
        self.nodes
            .iter()
            .all(|node| node.public != *key || node.conduct == Conduct::Honest)
    }

    /// An honest node has stopped.
    pub fn on_fatal(&mut self, id: Id, fatal: &Fatal) {
        match fatal {
            // It has met the other branch before any honest node has committed to that.
            Fatal::Diverged {
                cause: Invalid::Parent,
                ..
            } => self.violate(
                id,
                format_args!("stops, as a quorum forks the chain: {fatal}"),
            ),
            _ => self.violate(id, format_args!("stops: {fatal}")),
        }
    }

    fn name_of(&self, key: &PublicKey) -> String {
        self.id_of(key)
            .map_or_else(|| key.to_string(), |id| self.nodes[id].name.clone())
    }

    /// A node has stored the blocks from `first` on.
    pub fn inspect_blocks(&mut self, id: Id, first: Height) {
        if !self.is_honest(id) {
            return;
        }
        self.sightings.push((id, Kind::Block));
        for height in first.0..=self.nodes[id].disk.height().0 {
            let stored = &self.nodes[id].disk.blocks[height as usize - 1];
            let result =
                self.chain
                    .on_commit(Height(height), stored, &self.verifier, &mut self.marks);
            let own_commit = self.check_own_commit(id, Height(height), &stored.certificate);
            let (block, view) = (stored.executed.block.clone(), stored.certificate.view);
            self.trace.update(stored.executed.head.hash.0.0);
            let count = block.transactions.len();
            self.log(
                id,
                format_args!(
                    "commits {block:?}, decided in view {view}, with {count} transaction(s)"
                ),
            );
            if let Err(what) = result.and(own_commit) {
                return self.violate(id, what);
            }
        }
    }

    /// A stored certificate is served, so a signature in it has left.
    fn check_own_commit(
        &self,
        id: Id,
        height: Height,
        certificate: &Certificate,
    ) -> Result<(), String> {
        let node = &self.nodes[id];
        let is_in_it = certificate.signers().any(|key| key == node.public);
        let is_behind = |state: &VoteRecord| state.is_before_commit(height, certificate.view);
        // After a lost journal, its own old signatures come back in the others' certificates.
        if is_in_it && node.disk.journal.as_ref().is_some_and(is_behind) {
            return Err(format!(
                "stores its COMMIT at height {height} before its journal holds it"
            ));
        }
        Ok(())
    }

    pub fn inspect_step(&mut self, id: Id, effects: &Effects) {
        if !self.is_honest(id) {
            return;
        }
        effects
            .reports
            .iter()
            .for_each(|report| self.inspect_report(id, report));
        if let Err(what) = self
            .inspect_messages(id, &effects.outgoing)
            .and(self.inspect_replica(id))
        {
            self.violate(id, what);
        }
    }

    fn inspect_replica(&mut self, id: Id) -> Result<(), String> {
        let Some(replica) = self.replica(id) else {
            return Ok(());
        };
        let head = replica.head();
        let is_stored = head.height() <= self.nodes[id].disk.height();
        if !is_stored
            || self
                .chain
                .at(head.height())
                .is_none_or(|first| first.hash != head.hash)
        {
            return Err(format!(
                "stands on a block {} that is not the one on its disk",
                head.height()
            ));
        }
        let (pool, early) = (replica.pool_bytes(), replica.early_bytes());
        for (queue, (bytes, bound)) in [("pool", pool), ("queue of early messages", early)] {
            if bytes > bound {
                return Err(format!(
                    "holds {bytes} bytes in its {queue}, where the bound is {bound}"
                ));
            }
        }
        // It reads what peers claim, which may be any number. Now and then is enough to find a
        // panic.
        if self.now_ms.is_multiple_of(16) && replica.diagnose("", "").block_hash != head.hash {
            return Err("reports a block that is not its last".into());
        }
        self.marks.note((early.0 > 0).then_some(Mark::KeptEarly));
        Ok(())
    }

    fn inspect_messages(&mut self, id: Id, outgoing: &[Outgoing]) -> Result<(), String> {
        let mut messages = Vec::new();
        for outgoing in outgoing {
            self.marks
                .note(matches!(outgoing, Outgoing::Withdraw(_)).then_some(Mark::Withdrawn));
            let Outgoing::Message { message, to, .. } = outgoing else {
                continue;
            };
            self.log_fetching(id, to, message);
            self.marks.note(Mark::of_message(message));
            match message {
                Message::Consensus(message) => messages.push(SignedMessage::of(message)),
                Message::Outline(Outline {
                    proposal: Proposal::Pbft(proposal),
                    ..
                }) => {
                    messages.push(SignedMessage::of(&consensus::Message::Vote(proposal.vote)));
                }
                Message::Outline(_) | Message::Majority(_) => {
                    self.inspect_majority(id, to, message)?
                }
                _ => {}
            }
        }
        if messages.is_empty() {
            return Ok(());
        }
        for signed @ SignedMessage {
            height,
            view,
            kind,
            subject,
        } in self.signing.on_step(id, messages, &self.nodes[id].disk)?
        {
            self.sightings.push((id, kind));
            let at = format_args!("signs {kind:?} at height {height} in view {view}");
            match subject {
                None => self.log(id, at),
                Some((_, block)) if kind != Kind::ViewChange => {
                    self.log(id, format_args!("{at} for {block:.8}"))
                }
                Some((since, block)) => self.log(
                    id,
                    format_args!("{at}, claiming {block:.8} of view {since}"),
                ),
            }
            let Some(parent) = self.chain.at(height.previous()) else {
                continue;
            };
            let faulty = parent
                .validators
                .keys()
                .filter(|key| !self.is_honest_key(key))
                .count();
            if 3 * faulty < parent.validators.len() {
                self.signing.check_quorums(
                    id,
                    signed,
                    (parent.validators.len(), faulty),
                    &mut self.marks,
                )?;
            }
        }
        Ok(())
    }

    fn log_fetching(&mut self, id: Id, to: &[PublicKey], message: &Message) {
        let what = match message {
            Message::Fetch { .. } | Message::FetchRange { .. } => "asks for blocks",
            Message::FetchParts { .. } => "asks for parts of a block",
            Message::FetchOverdue(_) => "asks for overdue transactions",
            Message::Page(_) | Message::Block(_) => "serves blocks",
            Message::Parts { .. } => "serves parts of a block",
            Message::OverdueParts(_) => "serves overdue transactions",
            _ => return,
        };
        if let ([peer], true) = (to, self.setting.keeps_timeline) {
            self.log(id, format_args!("{what}: {}", self.name_of(peer)));
        }
    }

    fn inspect_report(&mut self, id: Id, report: &Report) {
        match report {
            Report::Submitted { ticket, verdicts } => {
                self.marks.note(
                    verdicts
                        .contains(&Err(Reason::PoolFull))
                        .then_some(Mark::PoolFull),
                );
                self.verdicts.insert(*ticket, verdicts.clone());
            }
            Report::Refused { from, refusal } => {
                self.marks.note(Mark::of_refusal(refusal));
                let may_be_honest = matches!(
                    refusal,
                    Refusal::Untimely(_) | Refusal::AnotherTime(_) | Refusal::OverBudget
                );
                if self.setting.keeps_timeline {
                    self.log(
                        id,
                        format_args!("refuses a message from {}: {refusal}", self.name_of(from)),
                    );
                }
                if self.is_honest_key(from) && !may_be_honest {
                    self.violate(
                        id,
                        format!("refuses the honest {}: {refusal}", self.name_of(from)),
                    );
                }
            }
            Report::Evidence(evidence) => {
                self.marks.note([Mark::Evidence]);
                self.log(
                    id,
                    format_args!("holds evidence against {}", evidence.validator),
                );
                if self.is_honest_key(&evidence.first.key) {
                    self.violate(
                        id,
                        format_args!("holds evidence against the honest {}", evidence.validator),
                    );
                }
            }
            Report::Recovered { votes_from } => {
                let is_again = self.signing.on_recovered(id);
                self.marks.note([if is_again {
                    Mark::AskedAgain
                } else {
                    Mark::Recovered
                }]);
                self.log(id, format_args!("will vote from height {votes_from}"));
            }
            Report::EnteredView { height, view } if self.setting.protocol != Protocol::Pbft => {
                self.signing.views.insert((*height, *view));
            }
            Report::EnteredView { .. }
            | Report::Committed { .. }
            | Report::Refetched(_)
            | Report::UpgradeNeeded { .. } => {}
        }
    }
}
