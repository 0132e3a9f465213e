//! What Raft and Multi-Paxos do alike.
//!
//! Both trust every validator not to lie, and decide by a majority, so any two majorities share a
//! validator. Both keep one height open, since a block rests on the results of its parent. A *view*
//! is Raft's term or Paxos's ballot. They differ in how a leader comes to know what it must
//! propose, and [`raft`](super::raft) and [`paxos`](super::paxos) hold that. `docs/raft-and-paxos.md`
//! states the rules under the same names.
//!
//! **Safety** ([`journal`], [`slot`], [`lost_journal`])
//! - S1. A validator that hears of a higher view enters it, and accepts nothing in a lower one.
//! - S2. A vote, a promise or an acknowledgement is in the journal before it leaves or counts.
//! - S3. After a restart it resumes from its journal, never as leader, and takes no part below the
//!   journal's height.
//! - S4. A leader proposes one block for a height. A validator checks it in full, execution
//!   included, and signs an acknowledgement of at most one block per height and view.
//! - S5. A majority's acknowledgements from one view decide the block, and are its certificate.
//! - S6. Without a journal it asks every other validator for its view and height, and a majority
//!   must know theirs. It enters the highest view as if it had voted there, and takes no part below
//!   two above the highest height.
//! - S7. Views, votes and leadership end with the epoch. The new validators start from view 0.
//!
//! **Progress** ([`leadership`])
//! - L1. A validator gives up on a leader whose link closes, that is silent for T, or that keeps a
//!   watched transaction waiting that long; and when it is behind, and no block comes for 8T.
//!   While it is behind, it gives an election at least T.
//! - L2. It then waits a random time and asks for pre-votes, which change nothing. Only one that
//!   has given up too, and is not further on, grants one. With a majority, it stands.
//! - L3. A leader that no majority has answered for 2T steps down.
//! - L4. Support counts only where the clocks agree, and a leader builds only while a majority's do.
//!
//! This file takes the inputs that need no rule of either protocol, and goes from height to height.

mod context;
mod early;
mod journal;
mod leadership;
mod lost_journal;
mod messages;
mod slot;
mod status;

use std::sync::Arc;

use context::Context;
use early::{EarlyOrders, Order};
use journal::Journal;
pub(crate) use journal::{Accepted, State};
use leadership::Leadership;
use lost_journal::Recovery;
pub(crate) use messages::{Decision, Message, Note, Position, Process, SMALL_BYTES};
use slot::{Slot, Step};

use super::{
    Conditions, EARLY_HEIGHTS, Input, Now, Outline, Output, PeerMessage, Proposal, Refusal, Setup,
    Stale, Turn,
    pace::{Pace, Wait},
    waiver::Waiver,
};
use crate::{
    chain::{Block, Certificate, Head, Header, View},
    crypto::PublicKey,
};

/// How a proposal's block has come.
pub(super) enum Offer {
    Whole(Arc<Block>),
    Outline(Outline),
}

impl Offer {
    fn header(&self) -> &Header {
        match self {
            Self::Whole(block) => &block.header,
            Self::Outline(outline) => &outline.header,
        }
    }
}

/// What Raft or Paxos must decide for itself. It comes only to a validator that takes part.
pub(super) enum Event {
    /// By L2 it is to stand for election.
    Stand,
    /// A note of the present view, after S1.
    Note(PublicKey, Note),
    /// For the open height, from the validator that it names.
    Proposal(Proposal, Offer),
    /// By S2 it may now send the proposal that it has itself accepted.
    ProposalSynced(Accepted, Arc<Block>),
    ReadyToPropose,
    Heartbeat,
}

/// One node's part in a network that decides by a majority.
pub(super) struct Member {
    pub context: Context,
    pub leadership: Leadership,
    journal: Journal,
    /// Whether it takes part at the open height. The journal is then of that height.
    is_voting: bool,
    slot: Slot,
    early: EarlyOrders,
    recovery: Recovery,
    pace: Pace,
    has_work: bool,
    /// The last leader that it has heard in this epoch, whether it votes or not.
    last_leader: Option<(View, PublicKey)>,
}

impl Member {
    pub fn new(setup: Setup, head: &Head, now: Now) -> Self {
        let context = Context {
            me: setup.me,
            process: Process(u64::from_le_bytes(setup.seed.0.as_chunks().0[0])),
            verifier: setup.verifier,
            head: head.clone(),
        };
        let waiver = Waiver::new(setup.vote_without_journal, now.steady_ms);
        Self {
            leadership: Leadership::new(setup.seed),
            journal: Journal::new(setup.vote_state),
            is_voting: false,
            slot: Slot::new(&context),
            early: EarlyOrders::default(),
            recovery: Recovery::new(setup.seed, waiver),
            pace: Pace::default(),
            has_work: false,
            last_leader: None,
            context,
        }
    }

    /// `own` is how far this node has come, by its protocol's measure.
    pub fn take(&mut self, input: Input, own: Position, turn: &mut Turn) -> Vec<Event> {
        let mut events = Vec::new();
        match input {
            Input::Start => self.open_height(turn),
            Input::Message { from, message } => {
                let result = self.on_message(from, message, own, turn);
                turn.report_refusal(from, result.map(|event| events.extend(event)));
            }
            Input::Linked(peer) if self.leadership.is_leader() => {
                self.send_now(vec![peer], Note::Heartbeat, turn);
            }
            Input::Linked(_) => {}
            Input::Measured {
                sync_ms,
                round_trip_ms,
            } => self.pace.on_measured(sync_ms, round_trip_ms),
            Input::Tick(conditions) => events = self.on_tick(conditions, own, turn),
            Input::Heartbeat => events.extend(self.on_heartbeat(turn)),
            Input::ReadyToBuild if self.may_propose() => events.push(Event::ReadyToPropose),
            Input::ReadyToBuild => {}
            Input::Built { view, block } => self.on_built(view, block, turn),
            Input::Rebuilt(block) => self.on_rebuilt(block, turn),
            Input::Judged { block, verdict } => self.on_judged(block, verdict, turn),
            Input::Signed { digest, signature } => self.on_signed(digest, signature, turn),
            Input::Persisted => {
                if let Some((accepted, block)) = self.on_persisted(turn) {
                    events.push(Event::ProposalSynced(accepted, block));
                }
            }
            Input::Committed {
                head,
                certificate,
                conditions,
            } => self.on_committed(head, certificate, &conditions, turn),
        }
        events
    }

    fn on_message(
        &mut self,
        from: PublicKey,
        message: PeerMessage,
        own: Position,
        turn: &mut Turn,
    ) -> Result<Option<Event>, Refusal> {
        // So no observer can make this node check a signature, or keep a message.
        if !self.context.has_seat(&from) {
            return Err(Stale::NoSeat.into());
        }
        let order = match message {
            PeerMessage::Majority(Message::Note { epoch, view, note }) => {
                // S7.
                if epoch != self.context.epoch() {
                    return Err(Stale::AnotherEpoch.into());
                }
                return self.on_note(from, view, note, own, turn);
            }
            PeerMessage::Majority(Message::Acknowledgement(vote)) => {
                if vote.height != self.context.height() {
                    return Err(Stale::OldHeight.into());
                }
                self.check_sender(&from, &vote.key)?;
                return self.on_acknowledgement(vote, turn).map(|()| None);
            }
            PeerMessage::Majority(Message::Proposal(proposal, block)) => {
                Order::Proposal(proposal, Offer::Whole(block))
            }
            PeerMessage::Outline(outline) => {
                Order::Proposal(outline.proposal.clone(), Offer::Outline(outline))
            }
            PeerMessage::Majority(Message::Decision(decision)) => Order::Decision(decision),
            PeerMessage::Ordering(_)
            | PeerMessage::Challenge(_)
            | PeerMessage::Answer(_)
            | PeerMessage::Evidence(_) => return Err(Refusal::AnotherProtocol),
        };
        match order.height().0.checked_sub(self.context.height().0) {
            None => Err(Stale::OldHeight.into()),
            Some(0) => self.deliver(from, order),
            Some(1..=EARLY_HEIGHTS) => {
                let params = self.context.head.params();
                self.early.buffer(from, order, params).map(|()| None)
            }
            Some(_) => Err(Stale::DistantHeight.into()),
        }
    }

    fn check_sender(&self, from: &PublicKey, signer: &PublicKey) -> Result<(), Refusal> {
        if !self.is_voting {
            return Err(Stale::NotVoting.into());
        }
        if from != signer {
            return Err(Refusal::NotItsSigner);
        }
        if !self.context.is_validator(signer) {
            return Err(Refusal::NotAValidator);
        }
        Ok(())
    }

    /// Takes what a leader says of the open height.
    fn deliver(&mut self, from: PublicKey, order: Order) -> Result<Option<Event>, Refusal> {
        match order {
            Order::Proposal(proposal, offer) => {
                self.check_sender(&from, &proposal.proposer())?;
                Ok(Some(Event::Proposal(proposal, offer)))
            }
            Order::Decision(decision) => {
                self.check_sender(&from, &from)?;
                self.on_decision(decision).map(|()| None)
            }
        }
    }

    fn on_note(
        &mut self,
        from: PublicKey,
        view: View,
        note: Note,
        own: Position,
        turn: &mut Turn,
    ) -> Result<Option<Event>, Refusal> {
        match note {
            // Gossip brings it to newcomers too, whose answers would not count.
            Note::Challenge(_) if !self.context.is_validator(&self.context.me) => {
                return Err(Stale::NotVoting.into());
            }
            Note::Challenge(challenge) => {
                let settled = self
                    .journal
                    .state
                    .as_ref()
                    .filter(|state| !state.is_recovering);
                let height = settled.map(|state| state.height);
                self.send_now(vec![from], Note::Answer { challenge, height }, turn);
                return Ok(None);
            }
            _ if !self.context.is_validator(&from) => return Err(Refusal::NotAValidator),
            Note::Answer { .. } if self.journal.state.is_some() => {
                return Err(Stale::Unasked.into());
            }
            Note::Answer { challenge, height } => {
                self.recovery.on_answer(from, challenge, (view, height))?;
                return Ok(None);
            }
            Note::Heartbeat => self.last_leader = self.last_leader.max(Some((view, from))),
            _ => {}
        }
        if !self.is_voting {
            return Err(Stale::NotVoting.into());
        }
        // S1. This is how a deposed leader, or a candidate that has been passed, learns of it.
        if view < self.view() {
            if note != Note::Outdated {
                self.send_now(vec![from], Note::Outdated, turn);
            }
            return Err(Stale::OldView.into());
        }
        self.catch_up_with(view, turn);

        match note {
            Note::Heartbeat => {
                self.leadership.follow(from, turn);
                self.support(from, turn);
                self.repeat_acknowledgement(from, turn);
            }
            Note::PreVote(theirs) => {
                let me = (self.context.me, own);
                self.leadership.on_pre_vote((from, theirs), me, turn)?;
                self.support(from, turn);
            }
            // Gossip brings it to everybody.
            Note::Support { of, .. } if of != self.context.me => return Err(Stale::Unasked.into()),
            Note::Support { clock_ms, .. } => {
                self.leadership
                    .on_support(&self.context, from, clock_ms, turn)?;
                let has_won = self.leadership.has_won_canvass(&self.context, turn);
                return Ok(has_won.then_some(Event::Stand));
            }
            Note::Raft(_) | Note::Paxos(_) => return Ok(Some(Event::Note(from, note))),
            Note::Outdated | Note::Challenge(_) | Note::Answer { .. } => {}
        }
        Ok(None)
    }

    fn on_tick(
        &mut self,
        mut conditions: Conditions,
        own: Position,
        turn: &mut Turn,
    ) -> Vec<Event> {
        self.has_work = conditions.has_work;
        // S6.
        if self.journal.state.is_none()
            && let Some(state) = self.recovery.state(&self.context, &conditions, turn)
        {
            let votes_from = state.height;
            self.journal.write(state, turn);
            turn.emit(Output::Recovered { votes_from });
            self.open_height(turn);
        }
        let mut events = Vec::new();
        if !conditions.is_committing {
            for (from, order) in self.early.take_due(self.context.height()) {
                let result = self.deliver(from, order);
                turn.report_refusal(from, result.map(|event| events.extend(event)));
            }
        }
        if !self.is_voting {
            return events;
        }
        self.report_wait(&conditions, turn);
        conditions.is_committing |= self.is_busy();
        if self.leadership.on_tick(&conditions, turn) {
            self.send_now(self.context.other_validators(), Note::PreVote(own), turn);
            // A lone validator needs nobody's support.
            if self.leadership.has_won_canvass(&self.context, turn) {
                events.push(Event::Stand);
            }
        }
        events
    }

    /// Whether the next step is this node's own, and not its leader's.
    fn is_busy(&self) -> bool {
        self.slot.decision.is_some()
            || matches!(self.slot.step, Step::Judging(..) | Step::Signing(..))
    }

    /// Tells `pace` how long the leader has kept a watched transaction waiting so far.
    fn report_wait(&mut self, conditions: &Conditions, turn: &Turn) {
        if conditions.is_behind || !self.leadership.has_leader() {
            return self.pace.forget_wait();
        }
        if let Some(since_ms) = conditions.watched_since_ms {
            let wait = Wait {
                view: self.view(),
                primary: self.status().primary.key,
                since_ms,
                timeout_ms: self.leadership.timeout_ms(&turn.timers),
            };
            self.pace.observe(wait, turn.now.steady_ms);
        }
    }

    fn on_heartbeat(&mut self, turn: &mut Turn) -> Option<Event> {
        if self.journal.state.is_none() {
            self.recovery.ask(&self.context, turn);
        }
        if self.is_voting
            && self
                .leadership
                .on_heartbeat(&self.context, self.has_work, turn)
        {
            self.send_now(self.context.other_nodes(), Note::Heartbeat, turn);
        }
        self.is_voting.then_some(Event::Heartbeat)
    }

    fn on_committed(
        &mut self,
        head: &Head,
        certificate: &Certificate,
        conditions: &Conditions,
        turn: &mut Turn,
    ) {
        assert_eq!(head.height(), self.context.height(), "heights end in order");
        let now_ms = turn.now.steady_ms;
        self.report_wait(conditions, turn);
        self.pace.on_commit(certificate.view, head, now_ms);
        self.recovery.waiver.on_commit(now_ms);
        // S7. Or the new validators could go on under a leader that the old ones then replace.
        if head.validators.epoch != self.context.epoch() {
            self.leadership.forget_leader();
            self.recovery.on_epoch();
            self.last_leader = None;
        }
        self.leadership.on_commit();
        self.context.head = head.clone();
        turn.timers = self.timers();
        self.early.on_height(self.context.height(), head.params());
        self.open_height(turn);
    }

    /// S3, S6, S7: starts or resumes taking part at the open height, if this node may.
    fn open_height(&mut self, turn: &mut Turn) {
        let (height, epoch) = (self.context.height(), self.context.epoch());
        self.slot = Slot::new(&self.context);
        match self.journal.state.clone() {
            None => {}
            // Those who answered can speak only for their own epoch, so it must ask again.
            Some(state) if state.is_recovering && state.epoch < epoch => self.journal.state = None,
            Some(state) if state.height > height => {}
            Some(state) if state.epoch < epoch => {
                self.journal.state = Some(State::empty(epoch, height))
            }
            // The recovery is over, and no later epoch may start it again.
            Some(state) if state.is_recovering => self.journal.write(state.at(height), turn),
            Some(state) if state.height < height => self.journal.state = Some(state.at(height)),
            // It has restarted within this height.
            Some(_) => {}
        }
        let is_of_this_height = |state: &State| state.height == height;
        self.is_voting = self.journal.state.as_ref().is_some_and(is_of_this_height)
            && self.context.is_validator(&self.context.me)
            && self.context.head.needs_upgrade().is_none();
        if !self.is_voting {
            self.leadership.forget_leader();
        }
        if let Some((accepted, _)) = self.accepted() {
            self.slot.resume(accepted, self.view());
        }
    }

    fn voters_state(&self) -> Option<&State> {
        self.journal.state.as_ref().filter(|_| self.is_voting)
    }

    /// For what binds this node to nothing, and so need not wait for a slow disk.
    fn send_now(&self, to: Vec<PublicKey>, note: Note, turn: &mut Turn) {
        turn.emit(self.context.note(to, self.view(), note));
    }

    fn support(&self, of: PublicKey, turn: &mut Turn) {
        let clock_ms = turn.now.clock_ms;
        self.send_now(vec![of], Note::Support { of, clock_ms }, turn);
    }

    /// S1.
    fn catch_up_with(&mut self, view: View, turn: &mut Turn) {
        if view > self.view() {
            self.enter_view(view, turn);
        }
    }
}

/// What the protocols' own rules are made of.
impl Member {
    pub fn view(&self) -> View {
        self.journal
            .state
            .as_ref()
            .map_or(View(0), |state| state.view)
    }

    pub fn enter_view(&mut self, view: View, turn: &mut Turn) {
        let state = self
            .voters_state()
            .expect("only a voter has a view")
            .clone();
        assert!(view > state.view, "S1: views only rise");
        let state = State {
            view,
            voted_for: None,
            ..state
        };
        self.journal.write(state, turn);
        self.slot.step = Step::AwaitingProposal;
        self.leadership.on_view(turn);
        // An epoch's first election replaces nobody.
        if self.last_leader.is_some() {
            turn.emit(Output::EnteredView(view));
        }
    }

    pub fn voted_for(&self) -> Option<PublicKey> {
        self.voters_state()?.voted_for
    }

    pub fn vote_for(&mut self, candidate: PublicKey, turn: &mut Turn) {
        let state = self.voters_state().expect("only a voter votes").clone();
        assert_eq!(state.voted_for, None, "about to vote twice in one view");
        let voted_for = Some(candidate);
        self.journal.write(State { voted_for, ..state }, turn);
    }

    /// S2: it leaves once the journal holds all that this node has done.
    pub fn send(&mut self, to: Vec<PublicKey>, note: Note, turn: &mut Turn) {
        let send = self.context.note(to, self.view(), note);
        self.journal.send_once_synced(send, turn);
    }

    pub fn is_candidate(&self) -> bool {
        self.leadership.is_candidate(&self.context.me)
    }

    pub fn become_leader(&mut self, turn: &mut Turn) {
        assert!(self.is_candidate(), "only a candidate wins");
        self.last_leader = Some((self.view(), self.context.me));
        self.leadership.lead(turn);
        self.send(self.context.other_nodes(), Note::Heartbeat, turn);
    }
}
