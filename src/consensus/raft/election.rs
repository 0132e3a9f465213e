//! How a leader is elected: rules E1 to E4.
//!
//! Every message that gets here is from a validator, and of this node's term.

use serde::{Deserialize, Serialize};

use super::Raft;
use crate::{
    chain::View,
    consensus::{
        Refusal, Stale, Turn,
        majority::{Note, Position, Process},
    },
    crypto::PublicKey,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Election {
    RequestVote { process: Process, last: Position },
    Vote { process: Process },
}

/// A candidate's part.
impl Raft {
    /// E1.
    pub(super) fn start_election(&mut self, turn: &mut Turn) {
        let Some(term) = self.member.view().0.checked_add(1) else {
            return;
        };
        let me = self.member.context.me;
        self.member.enter_view(View(term), turn);
        self.member.vote_for(me, turn);
        self.member.leadership.back(me, turn);
        self.votes.clear();
        self.request_votes(turn);
        self.count_vote(me, turn);
    }

    /// Asks those that have not voted for it.
    pub(super) fn request_votes(&mut self, turn: &mut Turn) {
        if !self.member.is_candidate() {
            return;
        }
        let mut others = self.member.context.other_validators();
        others.retain(|key| !self.votes.contains(key));
        let request = Election::RequestVote {
            process: self.member.context.process,
            last: self.log().position(),
        };
        self.member.send(others, Note::Raft(request), turn);
    }

    pub(super) fn on_vote(
        &mut self,
        from: PublicKey,
        process: Process,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        if !self.member.is_candidate() || process != self.member.context.process {
            return Err(Stale::Unasked.into());
        }
        self.count_vote(from, turn);
        Ok(())
    }

    /// E4.
    fn count_vote(&mut self, from: PublicKey, turn: &mut Turn) {
        self.votes.insert(from);
        if self.votes.len() >= self.member.context.majority() {
            self.member.become_leader(turn);
        }
    }
}

/// A voter's part.
impl Raft {
    pub(super) fn on_request_vote(
        &mut self,
        candidate: PublicKey,
        process: Process,
        last: Position,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        // E3. This candidate may lack a block that has been committed.
        if last < self.log().position() {
            return Err(Stale::ShorterLog.into());
        }
        match self.member.voted_for() {
            None => self.member.vote_for(candidate, turn),
            // Its first reply may have been lost.
            Some(chosen) if chosen == candidate => {}
            // E2. A second vote would let the term have two leaders.
            Some(_) => return Err(Stale::AlreadyVoted.into()),
        }
        self.member.leadership.back(candidate, turn);
        self.member.send(
            vec![candidate],
            Note::Raft(Election::Vote { process }),
            turn,
        );
        Ok(())
    }
}
