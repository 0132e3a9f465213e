//! What an adversary sends unprompted: `view-spam`, `flood`, and the false claims of
//! `lie-view-change`.

use std::sync::Arc;

use super::{Adversary, Letter, Misbehaviour};
use crate::{
    chain::{Block, Height, View},
    consensus::Message::ViewChange,
    replica::{Message, Replica},
};

impl Adversary {
    /// Returns how long to pause, or `None` if this misbehaviour makes no noise.
    pub(super) fn make_noise(&mut self, replica: &Replica) -> Option<u64> {
        let (head, view) = (replica.head(), replica.view().0);
        let (height, to) = (head.height().next(), self.forger.honest(head, View(0)));
        let ask = |adversary: &Self, view| {
            Message::Consensus(ViewChange(adversary.forger.view_change(
                head,
                (height, View(view)),
                None,
            )))
        };
        match self.kind {
            Misbehaviour::ViewSpam => {
                for step in [1, 1_000_000, u64::MAX] {
                    self.whisper(to.clone(), ask(self, view.saturating_add(step)));
                }
            }
            Misbehaviour::LieViewChange => {
                let message = ask(self, view.saturating_add(1));
                self.lie_in_view_change(
                    Letter {
                        to,
                        gossip: false,
                        message,
                    },
                    replica,
                );
            }
            Misbehaviour::Flood => {
                let junk = self.junk.get_or_insert_with(|| {
                    let transactions = vec![vec![0; head.params().max_block_bytes as usize].into()];
                    Arc::new(Block {
                        header: head.header.clone(),
                        transactions,
                    })
                });
                let junk = junk.clone();
                // A link's queue keeps only the last of several proposals, so each is last in turn.
                let mut ahead = [(0, 7), (1, 0), (3, 1), (1_000, 0)];
                ahead.rotate_left(self.floods % 4);
                self.floods += 1;
                for (heights, views) in ahead {
                    let slot = (Height(height.0 + heights), View(view.saturating_add(views)));
                    self.whisper(
                        to.clone(),
                        self.forger.proposal(head, slot, None, junk.clone()),
                    );
                }
                self.whisper(
                    to,
                    Message::Fetch {
                        height: Height(1),
                        block: None,
                    },
                );
            }
            _ => return None,
        }
        Some(head.params().view_timeout_ms / 2)
    }
}
