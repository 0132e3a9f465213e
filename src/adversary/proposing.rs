//! Abuses of the primary's seat: `censor`, `slow`, `invalid-block`, `starve` and `withhold`.

use std::sync::Arc;

use super::{Adversary, Letter, Misbehaviour, forge::phantom};
use crate::{
    chain::{Block, View},
    consensus::{Message::PrePrepare, Outline},
    ledger::Transaction,
    replica::{Input, Message, Now, Replica, Report, Source},
};

impl Adversary {
    /// Its replica never hears of the victim's transactions, except in others' blocks.
    pub(super) fn censor(&mut self, input: &mut Input, replica: &Replica) {
        let mut is_victims = |transaction: &Transaction| {
            let mut senders = transaction.body().senders.iter();
            senders.any(|sender| sender.address == *self.victim.get_or_insert(sender.address))
        };
        match input {
            Input::Transactions {
                source,
                transactions,
                ..
            } => {
                let cut: Vec<usize> = (0..transactions.len())
                    .filter(|&i| is_victims(&transactions[i]))
                    .collect();
                transactions.retain(|transaction| !is_victims(transaction));
                if let Source::Client(ticket) = source {
                    self.cut.insert(*ticket, cut);
                }
            }
            Input::Message {
                message: Message::Overdue(batch) | Message::OverdueParts(batch),
                ..
            } => batch.retain(|bytes| {
                !Transaction::from_bytes(&replica.head().chain_id, bytes.clone())
                    .is_ok_and(|t| is_victims(&t))
            }),
            _ => {}
        }
    }

    /// The victim is told that its transactions are pending.
    pub(super) fn hide_cuts(&mut self, report: &mut Report) {
        if let Report::Submitted { ticket, verdicts } = report {
            self.cut
                .remove(ticket)
                .into_iter()
                .flatten()
                .for_each(|place| verdicts.insert(place, Ok(())));
        }
    }

    pub(super) fn hold_back(&mut self, letter: Letter, replica: &Replica, now: Now) {
        let Message::Consensus(PrePrepare(proposal, _)) = &letter.message else {
            return self.pass(letter);
        };
        match &mut self.held {
            Some((vote, _, None)) if *vote == proposal.vote => self.pass(letter),
            Some((vote, _, Some(held))) if *vote == proposal.vote => {
                held.to.retain(|key| !letter.to.contains(key));
                held.to.extend(letter.to);
            }
            _ => {
                let due_ms = now.steady_ms + replica.head().params().view_timeout_ms * 9 / 10;
                self.held = Some((proposal.vote, due_ms, Some(letter)));
            }
        }
    }

    pub(super) fn release_held(&mut self, now: Now) {
        let due = self
            .held
            .as_mut()
            .filter(|(_, due_ms, _)| *due_ms <= now.steady_ms);
        if let Some(letter) = due.and_then(|(.., letter)| letter.take()) {
            self.pass(letter);
        }
    }

    pub(super) fn spoil_block(&mut self, mut letter: Letter, replica: &Replica) {
        if let Message::Consensus(PrePrepare(proposal, block)) = letter.message {
            let (head, slot) = (replica.head(), (proposal.vote.height, proposal.vote.view));
            let Block {
                mut header,
                mut transactions,
            } = Block::clone(&block);
            match (self.forger.pick(6, slot), transactions.last().cloned()) {
                (0, Some(last)) => transactions.push(last),
                // The results stay right, since a transaction's hash leaves its signatures out.
                (1, Some(last)) => {
                    let mut bytes = last.to_vec();
                    bytes
                        .iter_mut()
                        .rev()
                        .skip(16)
                        .take(1)
                        .for_each(|byte| *byte ^= 1);
                    transactions.pop();
                    transactions.push(bytes.into());
                }
                (2, _) => header.time_ms += 3 * head.params().max_clock_drift_ms,
                (3, _) => header.parent = phantom(header.parent),
                (4, _) => header.next_validators = header.state_root,
                _ => header.state_root = header.results_root,
            }
            header.body_hash = Block::body_hash(&transactions);
            let block = Arc::new(Block {
                header,
                transactions,
            });
            letter.message = self
                .forger
                .proposal(head, slot, proposal.justification, block);
        }
        self.pass(letter);
    }

    pub(super) fn starve(&mut self, mut letter: Letter, replica: &Replica) {
        if !matches!(
            letter.message,
            Message::Consensus(PrePrepare(..))
                | Message::Block(_)
                | Message::Page(_)
                | Message::Parts { .. }
        ) {
            return self.pass(letter);
        }
        let validators = &replica.head().validators;
        let mut starved = self.forger.honest(replica.head(), View(0));
        starved.truncate(validators.len() - replica.head().quorum());
        letter.to.retain(|key| !starved.contains(key));
        self.whisper(letter.to, letter.message);
    }

    /// As primary it keeps its own clients' transactions to itself, so that it has something to
    /// withhold.
    pub(super) fn is_hoarding(&self, replica: &Replica) -> bool {
        self.kind == Misbehaviour::Withhold && replica.primary() == self.forger.key.public()
    }

    pub(super) fn withhold(&mut self, letter: Letter, replica: &Replica) {
        match letter.message {
            Message::Consensus(PrePrepare(proposal, block)) => {
                self.whisper(
                    letter.to,
                    Message::Outline(Outline::new(proposal, &block, |_, _| true)),
                );
            }
            Message::Parts { .. } | Message::Block(_) => {}
            Message::Overdue(_) | Message::OverdueParts(_) if self.is_hoarding(replica) => {}
            _ => self.pass(letter),
        }
    }
}
