//! What a validator has signed, and so must never contradict: rules R1 and R2.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Context, Message, PrePrepare, Prepared, SignedClaim, ViewChange, statement::Statement,
};
use crate::{
    chain::{Block, BlockHash, Height, Phase, View, Vote},
    crypto::Signature,
};

/// The content of the vote journal. Its owner signs nothing below `height`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct VoteState {
    pub height: Height,
    pub view: View,
    /// These four belong to `view`.
    pub view_change: Option<ViewChange>,
    pub pre_prepare: Option<PrePrepare>,
    pub prepare: Option<Vote>,
    pub commit: Option<Vote>,
    /// The highest prepared certificate at this height.
    pub prepared: Option<Prepared>,
    /// Set while `height` rests on what the validators of this epoch said after a journal was lost.
    pub asked_in_epoch: Option<u64>,
    /// The [`named_blocks`](Self::named_blocks). The journal writes each once, apart from the rest.
    #[serde(skip)]
    pub blocks: Vec<Arc<Block>>,
}

impl VoteState {
    /// Nothing signed at `height`, and nothing to be signed below it.
    pub fn empty_at(height: Height) -> Self {
        Self {
            height,
            ..Self::default()
        }
    }

    /// R3.
    pub(super) fn recovered(votes_from: Height, epoch: u64) -> Self {
        Self {
            asked_in_epoch: Some(epoch),
            ..Self::empty_at(votes_from)
        }
    }

    /// The block voted for and the block prepared, each once.
    pub fn named_blocks(&self) -> impl Iterator<Item = BlockHash> + use<> {
        let voted = self.prepare.map(|vote| vote.block);
        let prepared = self.prepared.as_ref().map(|prepared| prepared.block);
        voted
            .into_iter()
            .chain(prepared.filter(|block| Some(*block) != voted))
    }

    /// What it has said in its view, but for a primary's block.
    pub(super) fn votes(&self) -> Vec<Message> {
        let mut messages = Vec::new();
        messages.extend(self.view_change.clone().map(Message::ViewChange));
        messages.extend(self.prepare.map(Message::Vote));
        messages.extend(self.commit.map(Message::Vote));
        messages
    }

    /// The last guard before the signer. No message of a peer can make it fail, only a bug here,
    /// and a node that stops does less harm than one that signs twice.
    pub(super) fn assert_allows(&self, height: Height, statement: &Statement) {
        assert_eq!(height, self.height, "R2: about to sign at another height");
        assert_eq!(
            self.asked_in_epoch, None,
            "R3: about to sign while recovering"
        );
        match statement {
            Statement::PrePrepare { .. } | Statement::Prepare { .. } => {
                assert_eq!(
                    statement.view(),
                    self.view,
                    "V1: about to PREPARE in another view"
                );
                assert_eq!(self.prepare, None, "N2: about to PREPARE twice in one view");
            }
            Statement::Commit(prepared) => {
                assert_eq!(
                    statement.view(),
                    self.view,
                    "V1: about to COMMIT in another view"
                );
                assert_eq!(self.commit, None, "N3: about to COMMIT twice in one view");
                let voted = self.prepare.map(|vote| vote.block);
                assert_eq!(
                    voted,
                    Some(prepared.block),
                    "N3: about to COMMIT another block"
                );
            }
            Statement::ViewChange { view, prepared } => {
                assert!(
                    *view > self.view,
                    "V1: about to enter a view that is not higher"
                );
                assert_eq!(
                    *prepared, self.prepared,
                    "V1: about to claim another certificate"
                );
            }
        }
    }

    /// Adds a statement that has just been signed, and returns it as a message.
    pub(super) fn record(
        &mut self,
        statement: Statement,
        signature: Signature,
        context: &Context,
    ) -> Message {
        let (key, height, view) = (context.me, self.height, statement.view());
        let vote = |phase, block| Vote {
            phase,
            height,
            view,
            block,
            key,
            signature,
        };
        let message = match statement {
            Statement::PrePrepare {
                block,
                justification,
                ..
            } => {
                let vote = vote(Phase::Prepare, block.hash());
                let pre_prepare = PrePrepare {
                    vote,
                    justification,
                };
                self.record_prepare(pre_prepare.clone(), vote, block.clone());
                Message::PrePrepare(pre_prepare, block)
            }
            Statement::Prepare { pre_prepare, block } => {
                let vote = vote(Phase::Prepare, block.hash());
                self.record_prepare(pre_prepare, vote, block);
                Message::Vote(vote)
            }
            Statement::Commit(prepared) => {
                let vote = vote(Phase::Commit, prepared.block);
                self.commit = Some(vote);
                self.prepared = Some(prepared);
                Message::Vote(vote)
            }
            Statement::ViewChange { prepared, .. } => {
                let claim = prepared.as_ref().map(Prepared::claim);
                let signed = SignedClaim {
                    height,
                    view,
                    claim,
                    key,
                    signature,
                };
                let change = ViewChange { signed, prepared };
                self.view = view;
                self.view_change = Some(change.clone());
                self.pre_prepare = None;
                self.prepare = None;
                self.commit = None;
                Message::ViewChange(change)
            }
        };
        let held = |hash| {
            self.blocks
                .iter()
                .find(|block| block.hash() == hash)
                .cloned()
        };
        let named: Option<Vec<_>> = self.named_blocks().map(held).collect();
        self.blocks = named.expect("R1: a vote is journalled with its block");
        message
    }

    fn record_prepare(&mut self, pre_prepare: PrePrepare, vote: Vote, block: Arc<Block>) {
        self.pre_prepare = Some(pre_prepare);
        self.prepare = Some(vote);
        self.blocks.push(block);
    }
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;
    use crate::{
        chain::{Certificate, tests::TestChain},
        crypto::Hash,
    };

    const HEIGHT: Height = Height(1);

    fn prepared(view: u64, block: BlockHash) -> Prepared {
        let certificate = Certificate {
            view: View(view),
            signatures: Vec::new(),
        };
        Prepared { block, certificate }
    }

    #[test]
    fn a_node_that_is_about_to_contradict_its_journal_stops() {
        let chain = TestChain::new(4);
        let head = chain.genesis.head();
        let context = Context::after(head, head.validators.validators[0].key, Arc::default());
        let block = Arc::new(Block {
            header: head.header.clone(),
            transactions: Vec::new(),
        });
        let (voted, other) = (block.hash(), BlockHash(Hash::default()));
        let propose = |view| Statement::PrePrepare {
            view: View(view),
            block: block.clone(),
            justification: None,
        };
        let commit = |view, block| Statement::Commit(prepared(view, block));
        let change = |view, prepared| Statement::ViewChange {
            view: View(view),
            prepared,
        };

        // Each row is what may be signed next, and what may not.
        let mut state = VoteState::empty_at(HEIGHT);
        for (allowed, forbidden) in [
            (
                propose(0),
                vec![propose(1), commit(0, voted), change(0, None)],
            ),
            (
                commit(0, voted),
                vec![propose(0), commit(0, other), commit(1, voted)],
            ),
            (
                change(2, Some(prepared(0, voted))),
                vec![commit(0, voted), change(2, None)],
            ),
            (
                propose(2),
                vec![propose(0), change(1, Some(prepared(0, voted)))],
            ),
        ] {
            let stops = |height, statement| {
                catch_unwind(|| state.assert_allows(height, statement)).is_err()
            };
            assert!(forbidden.iter().all(|statement| stops(HEIGHT, statement)));
            assert!(stops(HEIGHT.next(), &allowed) && !stops(HEIGHT, &allowed));
            state.record(allowed, Signature::from_bytes([0; 64]), &context);
        }
        let recovering = VoteState::recovered(HEIGHT, 0);
        assert!(catch_unwind(|| recovering.assert_allows(HEIGHT, &change(1, None))).is_err());
    }
}
