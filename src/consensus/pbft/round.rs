//! One validator's state at one height. [`normal`](super::normal),
//! [`view_change`](super::view_change) and [`view_timer`](super::view_timer) hold its rules.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use super::{
    Context, Justification, Message, PrePrepare, Prepared, Turn, ViewChange, VoteState,
    statement::Statement,
};
use crate::{
    chain::{Block, BlockHash, Phase, View},
    consensus::Output,
    consensus::tally::Tally,
    crypto::{Hash, PublicKey},
};

/// How far a validator has come in its view. Each view starts again at the top.
///
/// ```text
///                   ┌───────────── carried block ──────────────┐
/// AwaitingProposal ◄┼► Building ───────────────────────────────┼─► Preparing ─► Committing
///                   ├─► Rebuilding ─┬─► Judging ─┬─────────────┘
///                   └───────────────┘            └─► Rejected
/// ```
pub(super) enum Step {
    AwaitingProposal,
    /// It is the primary, and has asked for a new block.
    Building(Option<Justification>),
    /// The proposal has come as an outline, and passed every check that its header allows.
    Rebuilding(PrePrepare),
    /// The proposal has passed those checks, and its block is being executed.
    Judging(PrePrepare, Arc<Block>),
    /// The block was invalid. The timer deals with its primary.
    Rejected,
    /// It has cast its PREPARE for this block.
    Preparing(BlockHash),
    /// It has cast its COMMIT too.
    Committing,
}

impl Step {
    pub fn has_proposal(&self) -> bool {
        !matches!(self, Self::AwaitingProposal | Self::Building(_))
    }
}

pub(in crate::consensus) struct Round {
    pub(super) context: Arc<Context>,
    pub(super) view: View,
    pub(super) step: Step,
    /// Its highest prepared certificate.
    pub(super) prepared: Option<Prepared>,
    pub(super) prepares: Tally,
    pub(super) commits: Tally,
    /// Each validator's highest.
    pub(super) view_changes: BTreeMap<PublicKey, ViewChange>,
    /// The valid blocks that a vote, a claim or the decision names.
    pub(super) blocks: BTreeMap<BlockHash, Arc<Block>>,
    /// When this view's timer started. In view 0 that is when a proposal came.
    pub(super) timer_started_ms: Option<u64>,
    /// What it has cast and the signer has yet to sign, oldest first. It counts once it is signed.
    unsigned: VecDeque<Statement>,
    has_announced_decision: bool,
}

impl Round {
    /// R2: goes on from the journal, which at a new height holds nothing.
    pub(super) fn resume(context: Arc<Context>, state: &VoteState, turn: &mut Turn) -> Self {
        assert_eq!(state.height, context.height, "R2: another height's votes");
        let step = match (state.prepare, state.commit) {
            (None, _) => Step::AwaitingProposal,
            (Some(prepare), None) => Step::Preparing(prepare.block),
            (Some(_), Some(_)) => Step::Committing,
        };
        let mut round = Self {
            view: state.view,
            // V3: a vote shows that the view had begun.
            timer_started_ms: step.has_proposal().then_some(turn.now.steady_ms),
            step,
            prepared: state.prepared.clone(),
            prepares: Tally::new(context.quorum()),
            commits: Tally::new(context.quorum()),
            view_changes: BTreeMap::new(),
            blocks: state
                .blocks
                .iter()
                .map(|block| (block.hash(), block.clone()))
                .collect(),
            unsigned: VecDeque::new(),
            has_announced_decision: false,
            context,
        };
        if let Some(pre_prepare) = &state.pre_prepare {
            round.prepares.insert(pre_prepare.vote);
            if pre_prepare.proposer() == round.context.me {
                let block = round.blocks[&pre_prepare.block()].clone();
                turn.emit(Output::Propose(pre_prepare.clone().into(), block));
            }
        }
        for message in state.votes() {
            round.count_own(message);
        }
        round.commit_if_prepared();
        round
    }

    /// From here on the validator is bound by the statement, however long the signer takes.
    /// Statements are signed in their order, so the journal goes through the same steps, later.
    pub(super) fn cast(&mut self, statement: Statement) {
        self.unsigned.push_back(statement);
    }

    pub(super) fn next_statement(&self) -> Option<&Statement> {
        self.unsigned.front()
    }

    /// The next statement, if it has this digest.
    pub(super) fn take_statement(&mut self, digest: Hash) -> Option<Statement> {
        self.unsigned
            .pop_front_if(|statement| statement.digest(&self.context) == digest)
    }

    /// A statement of its own has been signed.
    pub(super) fn on_own_message(&mut self, message: Message, turn: &mut Turn) {
        self.count_own(message);
        self.commit_if_prepared();
        self.join_higher_view(turn);
    }

    fn count_own(&mut self, message: Message) {
        match message {
            Message::PrePrepare(PrePrepare { vote, .. }, _) | Message::Vote(vote) => {
                match vote.phase {
                    Phase::Prepare => self.prepares.insert(vote),
                    Phase::Commit => self.commits.insert(vote),
                }
            }
            Message::ViewChange(change) => {
                self.view_changes.insert(self.context.me, change);
            }
        }
    }

    pub(super) fn decided_block(&self) -> Option<BlockHash> {
        self.commits.first_quorum().map(|(block, _)| *block)
    }

    /// N4, once it holds the block too.
    pub(super) fn announce_decision(&mut self, turn: &mut Turn) {
        if !self.has_announced_decision
            && let Some((hash, certificate)) = self.commits.first_quorum()
            && let Some(block) = self.blocks.get(hash)
        {
            self.has_announced_decision = true;
            turn.emit(Output::Decide(block.clone(), certificate.clone()));
        }
    }

    pub(super) fn primary(&self) -> PublicKey {
        self.context.primary(self.view).key
    }

    /// Whether it is the primary, and has yet to propose.
    pub(super) fn must_propose(&self) -> bool {
        self.primary() == self.context.me && !self.step.has_proposal()
    }

    pub fn block(&self, hash: &BlockHash) -> Option<&Arc<Block>> {
        self.blocks.get(hash)
    }

    /// The decided block, and for a new primary the claimed ones, where it lacks them.
    pub fn missing(&self) -> Vec<(BlockHash, Vec<PublicKey>)> {
        let mut needed = Vec::new();
        if let Some((block, certificate)) = self.commits.first_quorum() {
            needed.push((*block, certificate.signers().collect()));
        }
        if self.must_propose() {
            for change in self.view_changes_for_this_view() {
                if let Some(prepared) = &change.prepared {
                    let holders = prepared.certificate.signers().chain([change.signed.key]);
                    needed.push((prepared.block, holders.collect()));
                }
            }
        }
        needed.retain(|(hash, _)| !self.blocks.contains_key(hash));
        needed
    }

    pub fn has_voted(&self, validator: &PublicKey) -> bool {
        self.prepares.has(validator, self.view)
    }

    pub fn waiting_for(&self) -> Vec<PublicKey> {
        let is_awaited = |key: &PublicKey| match self.step {
            Step::Committing => !self.commits.has(key, self.view),
            Step::Preparing(_) => !self.prepares.has(key, self.view),
            _ if self.view > View(0) && self.timer_started_ms.is_none() => {
                let asked = self.view_changes.get(key);
                asked.is_none_or(|change| change.signed.view < self.view)
            }
            _ => *key == self.primary(),
        };
        self.context
            .validators()
            .keys()
            .filter(is_awaited)
            .collect()
    }
}
