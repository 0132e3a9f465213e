//! The open height, from a proposal to its certificate: rules S4 and S5.
//!
//! Whether a leader may propose a block is its protocol's business, and has been settled before
//! anything gets here.

use std::{collections::VecDeque, sync::Arc};

use super::{Accepted, Context, Decision, Member, Message, Offer, journal::Held};
use crate::{
    chain::{Block, BlockHash, Certificate, Phase, View, Vote, head::Invalid},
    consensus::{Output, PeerMessage, Refusal, Stale, Turn, tally::Tally},
    crypto::{Hash, PublicKey, Signature},
};

/// Beside the accepted block, so many others that were found valid are kept for a later view.
const SPARE_BLOCKS: usize = 2;

/// A proposal of the present view.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    leader: PublicKey,
    block: BlockHash,
    inherited_from: Option<View>,
}

/// How far this node has come in the present view.
pub(super) enum Step {
    AwaitingProposal,
    Building,
    Rebuilding(Entry),
    Judging(Entry, Arc<Block>),
    Signing(Entry, Arc<Block>),
    Accepted,
    Rejected,
}

pub(super) struct Slot {
    pub step: Step,
    valid: VecDeque<Arc<Block>>,
    acknowledgements: Tally,
    pub decision: Option<(BlockHash, Certificate)>,
    is_handed_over: bool,
}

impl Slot {
    pub fn new(context: &Context) -> Self {
        Self {
            step: Step::AwaitingProposal,
            valid: VecDeque::new(),
            acknowledgements: Tally::new(context.majority()),
            decision: None,
            is_handed_over: false,
        }
    }

    /// After a restart, with what the journal holds of this height.
    pub fn resume(&mut self, accepted: Accepted, view: View) {
        if accepted.view() == view {
            self.step = Step::Accepted;
        }
        self.acknowledgements.insert(accepted.acknowledgement);
    }

    fn keep(&mut self, block: Arc<Block>) {
        self.valid.retain(|held| held.header != block.header);
        self.valid.truncate(SPARE_BLOCKS - 1);
        self.valid.push_front(block);
    }
}

/// The leader's part.
impl Member {
    /// Whether it leads, and has yet to propose at the open height.
    pub fn may_propose(&self) -> bool {
        self.leadership.is_leader()
            && matches!(self.slot.step, Step::AwaitingProposal)
            && self.slot.decision.is_none()
    }

    pub fn build(&mut self, turn: &mut Turn) {
        if self.leadership.is_clock_confirmed(&self.context, turn) {
            self.slot.step = Step::Building;
            turn.emit(Output::Build {
                view: self.view(),
                allows_empty: false,
            });
        }
    }

    pub(super) fn on_built(&mut self, view: View, block: Option<Arc<Block>>, turn: &mut Turn) {
        if view != self.view() || !matches!(self.slot.step, Step::Building) {
            return;
        }
        self.slot.step = Step::AwaitingProposal;
        if let Some(block) = block.filter(|_| self.may_propose()) {
            self.propose(block, None, turn);
        }
    }

    /// The leader accepts its own proposal first. It leaves once that is synced.
    pub fn propose(&mut self, block: Arc<Block>, inherited_from: Option<View>, turn: &mut Turn) {
        assert!(self.may_propose(), "S4: a second proposal in one view");
        let entry = Entry {
            leader: self.context.me,
            block: block.hash(),
            inherited_from,
        };
        self.sign(entry, block, turn);
    }
}

/// A follower's part.
impl Member {
    /// S1, S4. `leaders` is the acknowledgement that came with the proposal.
    pub fn accept(
        &mut self,
        leaders: Vote,
        inherited_from: Option<View>,
        offer: Offer,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        if leaders.view < self.view() {
            return Err(Stale::OldView.into());
        }
        let header = offer.header();
        if leaders.block != header.hash() {
            return Err(Refusal::VoteForAnotherBlock);
        }
        if leaders.height != header.height {
            return Err(Refusal::AnotherHeight);
        }
        self.check_acknowledgement(&leaders)?;
        self.catch_up_with(leaders.view, turn);
        self.leadership.follow(leaders.key, turn);
        self.count(leaders, turn);

        match (&self.slot.step, &offer) {
            _ if self.slot.decision.is_some() && !self.is_missing(&leaders.block) => {
                return Err(Stale::Decided.into());
            }
            (Step::AwaitingProposal, _) => {}
            // Nothing is signed for an outline, so a whole proposal may take its place.
            (Step::Rebuilding(_), Offer::Whole(_)) => {}
            (Step::Rebuilding(_) | Step::Building | Step::Judging(..), _) => {
                return Err(Stale::SecondProposal.into());
            }
            (Step::Signing(..) | Step::Accepted, _) => return Err(Stale::AlreadyVoted.into()),
            (Step::Rejected, _) => return Err(Stale::RejectedView.into()),
        }
        let entry = Entry {
            leader: leaders.key,
            block: leaders.block,
            inherited_from,
        };
        match (self.block(&entry.block).cloned(), offer) {
            (Some(valid), _) => self.sign(entry, valid, turn),
            (None, Offer::Whole(block)) => self.judge(entry, block, turn),
            (None, Offer::Outline(outline)) => {
                self.slot.step = Step::Rebuilding(entry);
                turn.emit(Output::Rebuild(outline));
            }
        }
        Ok(())
    }

    pub(super) fn on_rebuilt(&mut self, block: Arc<Block>, turn: &mut Turn) {
        if let Step::Rebuilding(entry) = self.slot.step
            && entry.block == block.hash()
        {
            self.judge(entry, block, turn);
        }
    }

    fn judge(&mut self, entry: Entry, block: Arc<Block>, turn: &mut Turn) {
        self.slot.step = Step::Judging(entry, block.clone());
        turn.emit(Output::Judge(block));
    }

    /// A hash covers only the header, so a verdict holds for that very copy alone.
    pub(super) fn on_judged(
        &mut self,
        block: Arc<Block>,
        verdict: Result<(), Invalid>,
        turn: &mut Turn,
    ) {
        if verdict.is_ok() {
            self.slot.keep(block.clone());
        }
        let Step::Judging(entry, judged) = &self.slot.step else {
            return;
        };
        if !Arc::ptr_eq(judged, &block) {
            return;
        }
        match verdict {
            // The others have decided without it, so it saves a sync.
            Ok(()) if self.slot.decision.is_some() => {}
            Ok(()) => self.sign(*entry, block, turn),
            Err(invalid) => {
                turn.report_refusal(entry.leader, Err(invalid.into()));
                self.slot.step = Step::Rejected;
            }
        }
    }

    /// The leader's link may have lost it.
    pub(super) fn repeat_acknowledgement(&self, leader: PublicKey, turn: &mut Turn) {
        if let (Step::Accepted, Some((accepted, _))) = (&self.slot.step, self.accepted())
            && self.journal.is_synced()
        {
            send_acknowledgement(accepted, leader, turn);
        }
    }
}

fn send_acknowledgement(accepted: Accepted, leader: PublicKey, turn: &mut Turn) {
    let message = Message::Acknowledgement(accepted.acknowledgement);
    turn.send(vec![leader], PeerMessage::Majority(message));
}

/// Everybody's part.
impl Member {
    fn digest(&self, block: BlockHash) -> Hash {
        let (chain_id, height) = (&self.context.head.chain_id, self.context.height());
        Vote::digest(chain_id, Phase::Commit, height, self.view(), block)
    }

    fn sign(&mut self, entry: Entry, block: Arc<Block>, turn: &mut Turn) {
        turn.emit(Output::Sign(self.digest(entry.block)));
        self.slot.step = Step::Signing(entry, block);
    }

    /// A signature for a view or a height that has ended meanwhile is dropped, and never leaves.
    pub(super) fn on_signed(&mut self, digest: Hash, signature: Signature, turn: &mut Turn) {
        let Step::Signing(entry, block) = &self.slot.step else {
            return;
        };
        if digest != self.digest(entry.block) {
            return;
        }
        let accepted = Accepted {
            acknowledgement: Vote {
                phase: Phase::Commit,
                height: self.context.height(),
                view: self.view(),
                block: entry.block,
                key: self.context.me,
                signature,
            },
            inherited_from: entry.inherited_from,
        };
        self.journal
            .accept(accepted, block.clone(), entry.leader, turn);
        self.slot.step = Step::Accepted;
    }

    /// S2. Returns this node's own proposal, if that may now leave.
    pub fn on_persisted(&mut self, turn: &mut Turn) -> Option<(Accepted, Arc<Block>)> {
        let mut own_proposal = None;
        for held in self.journal.on_persisted() {
            match held {
                Held::Send(send) => turn.emit(send),
                Held::Acknowledgement { accepted, leader } => {
                    if leader == self.context.me {
                        own_proposal = self.accepted().filter(|(latest, _)| {
                            *latest == accepted && accepted.view() == self.view()
                        });
                    } else {
                        send_acknowledgement(accepted, leader, turn);
                    }
                    if accepted.acknowledgement.height == self.context.height() {
                        self.count(accepted.acknowledgement, turn);
                    }
                }
            }
        }
        own_proposal
    }

    fn check_acknowledgement(&self, vote: &Vote) -> Result<(), Refusal> {
        if vote.phase != Phase::Commit {
            return Err(Refusal::AnotherProtocol);
        }
        if !vote.is_signed(&self.context.head.chain_id, &self.context.verifier) {
            return Err(Refusal::BadSignature);
        }
        Ok(())
    }

    pub(super) fn on_acknowledgement(
        &mut self,
        vote: Vote,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        if self.slot.decision.is_some() {
            return Err(Stale::Decided.into());
        }
        if !self.slot.acknowledgements.is_new(&vote) {
            return Err(Stale::Repeated.into());
        }
        self.check_acknowledgement(&vote)?;
        self.count(vote, turn);
        Ok(())
    }

    /// S5. Among three, a follower's own and its leader's are a majority already.
    fn count(&mut self, acknowledgement: Vote, turn: &mut Turn) {
        self.slot.acknowledgements.insert(acknowledgement);
        if self.slot.decision.is_some() {
            return;
        }
        self.slot.decision = self.slot.acknowledgements.first_quorum().cloned();
        if let Some((block, certificate)) = self.slot.decision.clone()
            && self.leadership.is_leader()
        {
            let decision = Message::Decision(Decision {
                height: self.context.height(),
                block,
                certificate,
            });
            turn.send(
                self.context.other_validators(),
                PeerMessage::Majority(decision),
            );
        }
    }

    /// S5.
    pub(super) fn on_decision(&mut self, decision: Decision) -> Result<(), Refusal> {
        if self.slot.decision.is_some() {
            return Err(Stale::Decided.into());
        }
        let Context { head, verifier, .. } = &self.context;
        head.check_certificate(decision.block, &decision.certificate, verifier)?;
        self.slot.decision = Some((decision.block, decision.certificate));
        Ok(())
    }

    /// Has the decided block committed, once it is here.
    pub fn hand_over_decision(&mut self, turn: &mut Turn) {
        if !self.slot.is_handed_over
            && let Some((hash, certificate)) = &self.slot.decision
            && let Some(block) = self.block(hash)
        {
            turn.emit(Output::Decide(block.clone(), certificate.clone()));
            self.slot.is_handed_over = true;
        }
    }

    /// What it last accepted at the open height, in any view.
    pub fn accepted(&self) -> Option<(Accepted, Arc<Block>)> {
        let state = self.voters_state()?;
        state.accepted.zip(state.block.clone())
    }

    pub fn block(&self, hash: &BlockHash) -> Option<&Arc<Block>> {
        let accepted = self.voters_state().and_then(|state| state.block.as_ref());
        let signing = match &self.slot.step {
            Step::Signing(_, block) => Some(block),
            _ => None,
        };
        let mut held = accepted.into_iter().chain(signing).chain(&self.slot.valid);
        held.find(|block| block.hash() == *hash)
    }

    /// The decided block if it lacks that, with the validators that hold it.
    pub fn missing(&self) -> Option<(BlockHash, Vec<PublicKey>)> {
        let (hash, certificate) = self.slot.decision.as_ref()?;
        let holders = certificate.signers().filter(|key| *key != self.context.me);
        self.is_missing(hash).then(|| (*hash, holders.collect()))
    }

    fn is_missing(&self, hash: &BlockHash) -> bool {
        let is_decided = |(decided, _): &(BlockHash, Certificate)| decided == hash;
        self.slot.decision.as_ref().is_some_and(is_decided) && self.block(hash).is_none()
    }

    pub fn has_acknowledged(&self, validator: &PublicKey) -> bool {
        self.slot.acknowledgements.has(validator, self.view())
    }
}

#[cfg(test)]
impl Slot {
    pub fn fingerprint(&self) -> String {
        let step = std::mem::discriminant(&self.step);
        let tally = self.decision.is_none().then_some(&self.acknowledgements);
        let decided = self.decision.as_ref().map(|(block, _)| block);
        format!("{:?}", (step, tally, decided))
    }
}
