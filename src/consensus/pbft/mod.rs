//! PBFT, one height at a time.
//!
//! Of n validators, f = ⌊(n−1)/3⌋ may be faulty, and a quorum is q = ⌈2n/3⌉. Any two quorums share
//! an honest validator. Views count from 0 at each height. The code cites these rules by name, and
//! `docs/protocol.md` states them under the same names.
//!
//! **Normal case** ([`normal`])
//! - N1. The view's primary sends a block. Its signature is its PREPARE.
//! - N2. A backup in that view checks the block in full, and PREPAREs at most one block per view.
//! - N3. With that block and q PREPAREs for it in its view, a *prepared certificate*, it COMMITs.
//! - N4. q COMMITs of one view decide the block, whichever view the validator is in itself.
//!
//! **View change** ([`view_change`], [`view_timer`])
//! - V1. When its timer ends, a validator enters the next view. However it enters a view, it signs
//!   one VIEW-CHANGE, which claims its highest prepared certificate, and never votes in a lower
//!   view again.
//! - V2. When f+1 validators ask for views above its own, it enters the (f+1)-th highest. It also
//!   enters a higher view whose NEW-VIEW has come.
//! - V3. The timer of a view above 0 starts only when q validators have asked for that view or a
//!   higher one, or its NEW-VIEW has come. So nobody runs ahead.
//! - V4. A NEW-VIEW is the proposal of a view above 0, with q VIEW-CHANGEs for exactly that view.
//!   It carries the block of the highest certificate that they claim, or a new block if they claim
//!   none.
//!
//! **Crashes** ([`vote_state`], [`lost_journal`])
//! - R1. Every vote and VIEW-CHANGE is in the journal before it leaves.
//! - R2. After a restart it resumes from its journal, and signs nothing below the journal's height.
//! - R3. Without a journal it asks q other validators for the heights of their last blocks. It
//!   signs nothing below three above the highest, nor at the height that is open. It asks again if
//!   the epoch ends first.
//!
//! **Why no two blocks are decided.** Two prepared certificates of one view share an honest
//! validator, so by N2 they name one block. If view v decides X, then by N3 q validators held X's
//! certificate before they left v. The q VIEW-CHANGEs of any later view include an honest one of
//! them, which by V1 claims view v or above. By induction every certificate from v up names X, so
//! by V4 that view proposes X. By R1 to R3, a crash makes no validator break these rules.
//! One block per height gives all the same validators at the next, so this holds at every height.
//!
//! This file takes the inputs and goes from height to height. A [`Round`] is one height.

mod context;
mod double_votes;
mod early;
mod lost_journal;
mod messages;
mod normal;
mod round;
mod schedule;
mod statement;
#[cfg(test)]
mod tests;
mod view_change;
mod view_timer;
mod vote_state;

use std::{collections::VecDeque, sync::Arc};

use context::Context;
use double_votes::DoubleVoteDetector;
pub(crate) use early::EARLY_HEIGHTS;
use early::{Arrival, EarlyMessages, HeightMessage};
pub(crate) use lost_journal::Answer;
use lost_journal::{Challenger, Responder};
pub(crate) use messages::{
    Justification, Message, PrePrepare, Prepared, SignedClaim, Subject, ViewChange,
};
use round::{Round, Step};
pub(crate) use vote_state::VoteState;

use super::{
    Backoff, Conditions, Input, Now, Output, Participation, PeerMessage, Refusal, Setup, Stale,
    Status, Timer, Timers, Turn, VoteRecord, pace::Pace,
};
use crate::{
    chain::{Certificate, Evidence, Head, Phase, View},
    crypto::{Hash, PublicKey, Signature},
};

pub(crate) struct Pbft {
    context: Arc<Context>,
    /// Present while this node votes at the open height.
    round: Option<Round>,
    /// All that it has signed at its latest height, or `None` while the journal is lost.
    vote_state: Option<VoteState>,
    /// What the signer has been asked for. It is asked for one thing at a time, so that each is
    /// checked against all that was signed before.
    signing: Option<Hash>,
    /// For each write to the journal that is under way, the message that waits for it.
    unsynced: VecDeque<Option<Message>>,
    /// Counts from when this node last sent something new.
    repeats: Backoff,
    early: EarlyMessages,
    challenger: Challenger,
    responder: Responder,
    double_votes: DoubleVoteDetector,
    pace: Pace,
}

impl Pbft {
    pub(super) fn new(setup: Setup, head: &Head, now: Now) -> Self {
        Self {
            context: Arc::new(Context::after(head, setup.me, setup.verifier)),
            round: None,
            vote_state: match setup.vote_state {
                Some(VoteRecord::Pbft(vote_state)) => Some(vote_state),
                Some(VoteRecord::Majority(_)) | None => None,
            },
            signing: None,
            unsynced: VecDeque::new(),
            repeats: Backoff::default(),
            early: EarlyMessages::default(),
            challenger: Challenger::new(setup.seed, setup.vote_without_journal, now.steady_ms),
            responder: Responder::default(),
            double_votes: DoubleVoteDetector::new(setup.evidence),
            pace: Pace::default(),
        }
    }

    pub(super) fn step(&mut self, input: Input, now: Now) -> Vec<Output> {
        let mut turn = Turn::new(now, self.timers());
        match (input, &mut self.round) {
            (Input::Start, _) => self.open_round(&mut turn),
            (Input::Message { from, message }, _) => {
                let result = self.on_message(from, message, &mut turn);
                turn.report_refusal(from, result);
            }
            (Input::Linked(peer), _) => self.repeat_votes(vec![peer], &mut turn),
            (
                Input::Measured {
                    sync_ms,
                    round_trip_ms,
                },
                _,
            ) => self.pace.on_measured(sync_ms, round_trip_ms),
            (Input::Tick(conditions), _) => self.on_tick(&conditions, &mut turn),
            (Input::Heartbeat, _) => self.on_heartbeat(&mut turn),
            (Input::Signed { digest, signature }, _) => {
                self.on_signed(digest, signature, &mut turn)
            }
            (
                Input::Committed {
                    head,
                    certificate,
                    conditions,
                },
                _,
            ) => {
                self.on_committed(head, certificate, &conditions, &mut turn);
            }

            (Input::Persisted, _) => self.on_persisted(&mut turn),

            (Input::ReadyToBuild, Some(round)) => round.propose_if_primary(&mut turn),
            (Input::Built { view, block }, Some(round)) => round.on_built(view, block, &mut turn),
            (Input::Rebuilt(block), Some(round)) => round.on_rebuilt(block, &mut turn),
            (Input::Judged { block, verdict }, Some(round)) => {
                round.on_judged(block, verdict, &mut turn)
            }
            (
                Input::ReadyToBuild
                | Input::Built { .. }
                | Input::Rebuilt(_)
                | Input::Judged { .. },
                None,
            ) => {}
        }
        self.ask_signer(&mut turn);
        if let Some(round) = &mut self.round {
            round.announce_decision(&mut turn);
        }
        turn.outputs
    }

    fn on_message(
        &mut self,
        from: PublicKey,
        message: PeerMessage,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        // So no observer can make this node check a signature, or keep a message.
        if !self.context.has_seat(&from) {
            return Err(Stale::NoSeat.into());
        }
        let message = match message {
            PeerMessage::Ordering(message) => HeightMessage::Whole(message),
            PeerMessage::Outline(outline) => HeightMessage::Outline(outline),
            PeerMessage::Majority(_) => return Err(Refusal::AnotherProtocol),
            // R3. One that does not vote may have lost blocks that it once held.
            PeerMessage::Challenge(_) if !self.is_voting() => {
                return Err(Stale::NotVoting.into());
            }
            PeerMessage::Challenge(challenge) => {
                return self.responder.on_challenge(&self.context, from, challenge);
            }
            PeerMessage::Answer(_) if self.vote_state.is_some() => {
                return Err(Stale::Unasked.into());
            }
            PeerMessage::Answer(answer) => {
                return self.challenger.on_answer(&self.context, from, answer);
            }
            PeerMessage::Evidence(evidence) => {
                return self.double_votes.on_conflict(
                    &self.context,
                    evidence.first,
                    evidence.second,
                    turn,
                );
            }
        };
        self.double_votes
            .on_message(&self.context, &from, &message, turn);

        let heights_ahead = message.height().0.checked_sub(self.context.height.0);
        let arrival = Arrival {
            from,
            message,
            clock_ms: turn.now.clock_ms,
        };
        match heights_ahead {
            None => Err(Stale::OldHeight.into()),
            Some(0) => self.deliver(arrival, turn),
            Some(1..=EARLY_HEIGHTS) => self.early.buffer(arrival, self.context.params()),
            Some(_) => Err(Stale::DistantHeight.into()),
        }
    }

    /// Hands a message of the open height to its round.
    fn deliver(&mut self, arrival: Arrival, turn: &mut Turn) -> Result<(), Refusal> {
        let Arrival {
            from,
            message,
            clock_ms,
        } = arrival;
        let round = self.round.as_mut().ok_or(Stale::NotVoting)?;
        assert_eq!(
            message.height(),
            self.context.height,
            "a message for another round"
        );
        self.context.check_sender(&from, &message.signer())?;
        match message {
            HeightMessage::Whole(Message::PrePrepare(pre_prepare, block)) => {
                round.on_pre_prepare(pre_prepare, block, clock_ms, turn)
            }
            HeightMessage::Outline(outline) => round.on_outline(outline, clock_ms, turn),
            HeightMessage::Whole(Message::Vote(vote)) => round.on_vote(vote),
            HeightMessage::Whole(Message::ViewChange(change)) => round.on_view_change(change, turn),
        }
    }

    fn on_tick(&mut self, conditions: &Conditions, turn: &mut Turn) {
        // R3.
        if self.vote_state.is_none()
            && let Some(votes_from) = self.challenger.safe_height(&self.context, conditions, turn)
        {
            self.persist(VoteState::recovered(votes_from, self.context.epoch()), turn);
            turn.emit(Output::Recovered { votes_from });
            self.open_round(turn);
        }
        if let Some(round) = &mut self.round {
            round.report_wait(&mut self.pace, conditions, turn);
            round.check_timer(conditions, turn);
        }
        // After the timer, or a primary could outrun it for ever with blocks that leave somebody
        // out.
        if !conditions.is_committing {
            for arrival in self.early.take_due() {
                let from = arrival.from;
                let result = self.deliver(arrival, turn);
                turn.report_refusal(from, result);
            }
        }
    }

    /// A receiver drops what comes too early, so votes are repeated while nothing new is signed.
    fn on_heartbeat(&mut self, turn: &mut Turn) {
        let first_ms = turn.timers.duration_ms(Timer::FirstRepeat);
        let longest_ms = turn.timers.duration_ms(Timer::LongestRepeat);
        if self
            .repeats
            .try_again(turn.now.steady_ms, first_ms, longest_ms)
        {
            self.repeat_votes(self.context.other_validators(), turn);
        }
        if self.vote_state.is_none() {
            self.challenger.ask(&self.context, turn);
        }
    }

    fn repeat_votes(&self, to: Vec<PublicKey>, turn: &mut Turn) {
        // R1: the vote state may hold more than the journal does.
        if !self.unsynced.is_empty() {
            return;
        }
        if let (Some(_), Some(vote_state)) = (&self.round, &self.vote_state) {
            for message in vote_state.votes() {
                turn.send(to.clone(), PeerMessage::Ordering(message));
            }
        }
    }

    /// The only place that asks for a signature.
    fn ask_signer(&mut self, turn: &mut Turn) {
        if self.signing.is_some() {
            return;
        }
        self.signing = match self.round.as_ref().and_then(Round::next_statement) {
            Some(statement) => {
                let vote_state = self.vote_state.as_ref().expect("a round has a journal");
                vote_state.assert_allows(self.context.height, statement);
                Some(statement.digest(&self.context))
            }
            None => self.responder.next_digest(),
        };
        if let Some(digest) = self.signing {
            turn.emit(Output::Sign(digest));
        }
    }

    /// A signature for a height that has ended meanwhile is dropped, and never leaves.
    fn on_signed(&mut self, digest: Hash, signature: Signature, turn: &mut Turn) {
        if self.signing != Some(digest) {
            return;
        }
        self.signing = None;
        self.responder.on_signed(digest, signature, turn);
        let (Some(round), Some(vote_state)) = (&mut self.round, &mut self.vote_state) else {
            return;
        };
        let Some(statement) = round.take_statement(digest) else {
            return;
        };
        let message = vote_state.record(statement, signature, &self.context);
        turn.emit(Output::Persist(vote_state.clone().into()));
        self.unsynced.push_back(Some(message.clone()));
        round.on_own_message(message, turn);
    }

    /// R1. The only place where something newly signed leaves.
    fn on_persisted(&mut self, turn: &mut Turn) {
        let waiting = self.unsynced.pop_front().expect("a write was under way");
        let Some(message) = waiting else {
            return;
        };
        self.repeats = Backoff::new(turn.now.steady_ms);
        match message {
            Message::PrePrepare(pre_prepare, block) => {
                let present = (self.context.height, self.status().view);
                if (pre_prepare.height(), pre_prepare.view()) == present {
                    turn.emit(Output::Propose(pre_prepare.into(), block));
                }
            }
            // Slower validators may need it even if its view or height has ended here.
            Message::Vote(_) | Message::ViewChange(_) => {
                turn.send(
                    self.context.other_validators(),
                    PeerMessage::Ordering(message),
                );
            }
        }
    }

    fn on_committed(
        &mut self,
        head: &Head,
        certificate: &Certificate,
        conditions: &Conditions,
        turn: &mut Turn,
    ) {
        assert_eq!(head.height(), self.context.height, "heights end in order");
        if let Some(round) = self.round.take() {
            round.report_wait(&mut self.pace, conditions, turn);
        }
        self.pace
            .on_commit(certificate.view, head, turn.now.steady_ms);
        self.challenger.on_commit(turn.now.steady_ms);
        for vote in certificate.votes(Phase::Commit, head.height(), head.hash) {
            self.double_votes.on_vote(&self.context, vote, turn);
        }

        let context = Context::after(head, self.context.me, self.context.verifier.clone());
        if context.primary(View(0)).key != self.context.primary(View(0)).key {
            turn.emit(Output::NewPrimary);
        }
        self.context = Arc::new(context);
        turn.timers = self.timers();
        self.open_round(turn);
        self.early
            .on_height(self.context.height, self.context.params());
    }

    /// R2, R3: starts or resumes voting at the open height, if this node may.
    fn open_round(&mut self, turn: &mut Turn) {
        assert!(
            self.round.is_none(),
            "a second round would forget the first one's votes"
        );
        if !self.context.is_supported {
            return;
        }
        let (height, epoch) = (self.context.height, self.context.epoch());
        match &self.vote_state {
            None => return,
            // Those who answered can speak only for their own epoch, so it must ask again.
            Some(state) if state.asked_in_epoch.is_some_and(|asked| asked < epoch) => {
                self.vote_state = None;
                return;
            }
            Some(state) if state.height > height => return,
            // The recovery is over, and no later epoch may start it again.
            Some(state) if state.asked_in_epoch.is_some() => {
                self.persist(VoteState::empty_at(height), turn)
            }
            Some(state) if state.height < height => {
                self.vote_state = Some(VoteState::empty_at(height))
            }
            // It has restarted within this height.
            Some(_) => {}
        }
        if let Some(state) = &self.vote_state
            && self.context.validators().contains(&self.context.me)
        {
            self.round = Some(Round::resume(self.context.clone(), state, turn));
        }
    }

    fn persist(&mut self, vote_state: VoteState, turn: &mut Turn) {
        self.vote_state = Some(vote_state.clone());
        self.unsynced.push_back(None);
        turn.emit(Output::Persist(vote_state.into()));
    }
}

/// What it shows of itself.
impl Pbft {
    pub(super) fn status(&self) -> Status<'_> {
        let round = self.round.as_ref();
        let view = round.map_or(View(0), |round| round.view);
        Status {
            participation: self.participation(),
            view,
            primary: self.context.primary(view),
            is_changing_primary: view > View(0),
            leaderless_since_ms: None,
            has_proposal: round.is_some_and(|round| round.step.has_proposal()),
            is_rebuilding: round.is_some_and(|round| matches!(round.step, Step::Rebuilding(_))),
            is_decided: round.is_some_and(|round| round.decided_block().is_some()),
        }
    }

    fn is_voting(&self) -> bool {
        self.round.is_some()
    }

    fn participation(&self) -> Participation {
        let Some(state) = &self.vote_state else {
            return Participation::JournalLost;
        };
        let votes_from = state.height;
        if self.is_voting() {
            Participation::Voting
        } else if state.asked_in_epoch.is_some() {
            Participation::Recovering { votes_from }
        } else if votes_from > self.context.height {
            Participation::BehindItsJournal { votes_from }
        } else {
            Participation::Following
        }
    }

    pub(super) fn deadline_ms(&self, conditions: &Conditions, now: Now) -> Option<u64> {
        self.round
            .as_ref()?
            .deadline_ms(conditions, &self.timers(), now.steady_ms)
    }

    pub(super) fn timers(&self) -> Timers {
        self.pace.timers(self.context.params())
    }

    pub(super) fn round(&self) -> Option<&Round> {
        self.round.as_ref()
    }

    pub(super) fn evidence(&self) -> &[Evidence] {
        self.double_votes.evidence()
    }

    pub(super) fn early_bytes(&self) -> (usize, usize) {
        (
            self.early.most_bytes(),
            EarlyMessages::budget(self.context.params()),
        )
    }
}

/// For the exhaustive search.
#[cfg(test)]
impl Pbft {
    /// V1, whether or not its timer runs.
    pub(super) fn time_out(&mut self, turn: &mut Turn) {
        if let Some(round) = &mut self.round {
            round.enter_view(View(round.view.0 + 1), turn);
        }
    }

    /// All on which its next signatures depend, but for what it has [`heard`](Self::heard). It
    /// leaves out the timers and the search for double votes, which no rule of safety reads.
    pub(super) fn fingerprint(&self) -> String {
        let round = self.round.as_ref().map(|round| {
            let must_justify =
                round.primary() == self.context.me && matches!(round.step, Step::AwaitingProposal);
            let mut changes = round.view_changes.clone();
            changes.retain(|_, change| must_justify || change.signed.view > round.view);
            let step = std::mem::discriminant(&round.step);
            (round.view, step, &round.prepared, changes)
        });
        format!("{:?}", (&self.vote_state, round))
    }

    pub(super) fn heard(&self) -> String {
        let round = self.round.as_ref();
        let heard = round.map(|round| (&round.prepares, &round.commits, &round.view_changes));
        format!("{heard:?}")
    }
}
