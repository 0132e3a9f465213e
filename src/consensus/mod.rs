//! PBFT for one height. It orders blocks and knows nothing of what is in them.
//!
//! Of n validators, f = ⌊(n−1)/3⌋ may be faulty, and a quorum is q = ⌈2n/3⌉. Any two quorums share
//! an honest validator. Views count from 0 at each height. The code cites these rules by name.
//!
//! **Normal case** ([`normal`])
//! - N1. The view's primary sends a block. Its signature is its PREPARE.
//! - N2. A backup in that view checks the block in full, and PREPAREs at most one block per view.
//! - N3. With that block and q PREPAREs for it in its view, a *prepared certificate*, it COMMITs.
//! - N4. q COMMITs of one view decide the block, whichever view the replica is in itself.
//!
//! **View change** ([`view_change`])
//! - V1. When its timer ends, a replica enters the next view. However it enters a view, it signs one
//!   VIEW-CHANGE, which claims its highest prepared certificate, and never votes in a lower view again.
//! - V2. When f+1 validators ask for views above its own, it enters the (f+1)-th highest.
//! - V3. The timer of a view above 0 starts only when q validators have asked for that view or a
//!   higher one, or its NEW-VIEW has come. So nobody runs ahead.
//! - V4. A NEW-VIEW is the proposal of a view above 0, with q VIEW-CHANGEs for exactly that view. It
//!   carries the block of the highest certificate that they claim, or a new block if they claim none.
//!
//! **Why no two blocks are decided.** Two prepared certificates of one view share an honest validator,
//! so by N2 they name one block. If view v decides X, then q validators held X's certificate before they
//! left v. The q VIEW-CHANGEs of any later view include an honest one of them, which by V1 claims view v
//! or above. By induction every certificate from v up names X, so by V4 that view proposes X.
//!
//! **Across a crash**, this holds because [`Promises`] are on disk before the messages that make them
//! leave.

mod messages;
mod normal;
mod promises;
mod schedule;
mod tally;
mod view_change;

use std::{collections::BTreeMap, mem, sync::Arc};

pub(crate) use messages::{
    Justification, Message, Prepared, Proposal, Refusal, SignedClaim, ViewChange,
};
pub(crate) use promises::Promises;
pub(crate) use schedule::{Schedule, Timeouts};
use tally::Tally;

use crate::{
    chain::{Block, BlockHash, Certificate, Height, Phase, View, Vote},
    crypto::{Hash, PublicKey, SecretKey, Verifier},
    ledger::Params,
};

/// What is fixed for the whole height.
pub(crate) struct Context {
    pub chain_id: Hash,
    pub height: Height,
    pub parent_time_ms: u64,
    pub schedule: Schedule,
    pub params: Params,
    pub key: Arc<SecretKey>,
    pub verifier: Arc<Verifier>,
}

impl Context {
    fn quorum(&self) -> usize {
        self.schedule.validators.quorum()
    }

    /// Nobody relays another's message, so its sender answers for it.
    fn check_sender(
        &self,
        from: &PublicKey,
        signer: &PublicKey,
        height: Height,
    ) -> Result<(), Refusal> {
        if height != self.height {
            return Err(Refusal::Stale);
        }
        if from != signer || !self.schedule.validators.contains(signer) {
            return Err(Refusal::WrongSender);
        }
        Ok(())
    }

    fn check_vote(&self, vote: &Vote) -> Result<(), Refusal> {
        vote.is_signed(&self.chain_id, &self.verifier)
            .then_some(())
            .ok_or(Refusal::BadSignature)
    }
}

/// One validator's part in agreeing on one height.
pub(crate) struct Pbft {
    context: Context,
    promises: Promises,
    /// Whether the promises have changed since they were last taken for the journal.
    promised: bool,
    outbox: Vec<Message>,
    prepares: Tally,
    commits: Tally,
    /// Each validator's highest.
    view_changes: BTreeMap<PublicKey, ViewChange>,
    /// The valid blocks that a vote, a claim or the decision names.
    blocks: BTreeMap<BlockHash, Arc<Block>>,
    timeouts: Timeouts,
    /// When this view's timer started. In view 0 that is when a proposal came.
    timer_started_ms: Option<u64>,
    /// The highest view whose primary has sent an invalid block. It gets no second execution.
    spoiled: Option<View>,
}

impl Pbft {
    /// Starts the height, or resumes it from the journal's promises for it.
    pub fn new(context: Context, promises: Promises, timeouts: Timeouts, now_ms: u64) -> Self {
        let mut pbft = Self {
            prepares: Tally::new(context.quorum()),
            commits: Tally::new(context.quorum()),
            view_changes: promises
                .view_change
                .iter()
                .map(|own| (own.signed.key, own.clone()))
                .collect(),
            blocks: promises
                .blocks
                .iter()
                .map(|block| (block.hash(), block.clone()))
                .collect(),
            // V3: a vote shows that the view had begun.
            timer_started_ms: promises.prepare.map(|_| now_ms),
            outbox: Vec::new(),
            promised: false,
            spoiled: None,
            timeouts,
            context,
            promises,
        };
        let primarys = pbft
            .promises
            .proposal
            .as_ref()
            .map(|proposal| proposal.vote);
        primarys
            .into_iter()
            .chain(pbft.promises.prepare)
            .for_each(|vote| pbft.prepares.insert(vote));
        pbft.promises
            .commit
            .into_iter()
            .for_each(|vote| pbft.commits.insert(vote));
        pbft
    }

    pub fn view(&self) -> View {
        self.promises.view
    }

    pub fn primary(&self) -> PublicKey {
        self.context.schedule.primary(self.view()).key
    }

    /// The new messages, and the promises that must be on disk before any of them leaves.
    pub fn take_output(&mut self) -> (Option<Promises>, Vec<Message>) {
        let promises = mem::take(&mut self.promised).then(|| {
            let mut promises = self.promises.clone();
            promises.blocks = promises
                .named_blocks()
                .filter_map(|hash| self.block(&hash).cloned())
                .collect();
            promises
        });
        (promises, mem::take(&mut self.outbox))
    }

    /// What it has said in this view, to say again; a primary's block is in [`Self::own_proposal`].
    pub fn repeats(&self) -> Vec<Message> {
        let Promises {
            view_change,
            prepare,
            commit,
            ..
        } = &self.promises;
        let votes = [prepare, commit]
            .into_iter()
            .flatten()
            .map(|vote| Message::Vote(*vote));
        view_change
            .iter()
            .cloned()
            .map(Message::ViewChange)
            .chain(votes)
            .collect()
    }

    pub fn own_proposal(&self) -> Option<(Proposal, Arc<Block>)> {
        let proposal = self
            .promises
            .proposal
            .as_ref()
            .filter(|p| p.vote.key == self.context.key.public())?;
        Some((proposal.clone(), self.block(&proposal.vote.block)?.clone()))
    }

    /// Whether it has voted for this view's proposal, or found its block invalid.
    pub fn has_judged_proposal(&self) -> bool {
        self.promises.prepare.is_some() || self.spoiled.is_some_and(|view| view >= self.view())
    }

    pub fn has_prepared(&self, validator: &PublicKey) -> bool {
        self.prepares.has(validator, self.view())
    }

    /// N4: the decided block and its certificate.
    pub fn decision(&self) -> Option<(BlockHash, Certificate)> {
        self.commits.any_certificate()
    }

    pub fn block(&self, hash: &BlockHash) -> Option<&Arc<Block>> {
        self.blocks.get(hash)
    }

    /// The blocks that it needs and lacks, each with validators that should hold it.
    pub fn missing(&self) -> Vec<(BlockHash, Vec<PublicKey>)> {
        let signers = |c: &Certificate| {
            c.signatures
                .iter()
                .map(|signed| signed.key)
                .collect::<Vec<_>>()
        };
        let mut needed: Vec<_> = self
            .decision()
            .iter()
            .map(|(hash, c)| (*hash, signers(c)))
            .collect();
        if self.must_propose() {
            for change in self.view_changes_for(self.view()) {
                let holders =
                    |p: &Prepared| [signers(&p.certificate), vec![change.signed.key]].concat();
                needed.extend(
                    change
                        .prepared
                        .iter()
                        .map(|prepared| (prepared.block, holders(prepared))),
                );
            }
        }
        needed.retain(|(hash, _)| !self.blocks.contains_key(hash));
        needed
    }

    /// Takes a [`missing`](Self::missing) block that the replica has found valid.
    pub fn on_fetched(&mut self, block: Arc<Block>) {
        self.blocks.insert(block.hash(), block);
    }

    /// The validators whose messages would take it a step further.
    pub fn waiting_for(&self) -> Vec<PublicKey> {
        let view = self.view();
        let lacks = |key: &PublicKey| match (&self.promises.prepare, &self.promises.commit) {
            (Some(_), Some(_)) => !self.commits.has(key, view),
            (Some(_), None) => !self.prepares.has(key, view),
            _ if view > View(0) && self.timer_started_ms.is_none() => self
                .view_changes
                .get(key)
                .is_none_or(|change| change.signed.view < view),
            _ => *key == self.primary(),
        };
        self.context
            .schedule
            .validators
            .keys()
            .filter(lacks)
            .collect()
    }

    fn sign(&mut self, phase: Phase, block: BlockHash) -> Vote {
        let Context {
            key,
            chain_id,
            height,
            ..
        } = &self.context;
        self.promised = true;
        Vote::sign(key, chain_id, phase, *height, self.promises.view, block)
    }
}
