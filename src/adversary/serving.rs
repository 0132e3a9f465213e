//! Lies to nodes that are catching up or recovering: `lie-sync`.

use std::sync::Arc;

use super::{Adversary, Letter};
use crate::{
    chain::{Block, CertifiedBlock, Height, Phase, View},
    consensus::Answer,
    replica::{Message, Progress, Replica},
};

/// The same header over other transactions.
fn swap_body(block: &mut Arc<Block>) {
    let transactions = &mut Arc::make_mut(block).transactions;
    if transactions.pop().is_none() {
        transactions.push(vec![0].into());
    }
}

impl Adversary {
    pub(super) fn lie_in_sync(&mut self, mut letter: Letter, replica: &Replica) {
        let (head, forger) = (replica.head(), &self.forger);
        let occasion = (head.height(), &letter.to);
        match &mut letter.message {
            Message::Status(status) | Message::Progress(Progress { status, .. }) => {
                let ahead = [1, 1_000, u64::MAX][forger.pick(3, head.height())];
                status.height = Height(status.height.0.saturating_add(ahead));
            }
            Message::Answer(answer) => {
                let height = Height([0, u64::MAX][forger.pick(2, occasion)]);
                *answer = Answer::sign(&forger.key, &head.chain_id, answer.challenge, height);
            }
            Message::Block(block) => swap_body(block),
            Message::Parts { transactions, .. } => drop(transactions.pop()),
            Message::Page(page) => match (forger.pick(4, occasion), page.first_mut()) {
                (0, _) => return,
                (1, Some(first)) => swap_body(&mut first.block),
                // The block is valid if it is the next, so only its certificate gives it away.
                (_, first) => {
                    let name = head.validators.validators[0].name.clone();
                    let next = || Some(head.draft(name, head.header.time_ms).seal().ok()?.block);
                    let Some(mut block) = first.map(|first| first.block.clone()).or_else(next)
                    else {
                        return;
                    };
                    Arc::make_mut(&mut block).header.time_ms += 1;
                    let (slot, way) = (
                        (block.header.height, View(0)),
                        forger.pick(4, (occasion, "way")),
                    );
                    let certificate =
                        forger.certificate(head, Phase::Commit, slot, block.hash(), way);
                    *page = vec![CertifiedBlock { block, certificate }];
                }
            },
            _ => {}
        }
        self.pass(letter);
    }
}
